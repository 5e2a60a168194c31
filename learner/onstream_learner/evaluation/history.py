"""Scores over time, in bounded space."""

from msgspec import Struct, field

from onstream_learner.evaluation.tasks import Tasks


class Point(Struct):
    samples_seen: int
    accuracy: float | None
    klr: float | None = None
    kgr: float | None = None


class Mean(Struct):
    total: float = 0.0
    weight: float = 0.0

    def add(self, value: float | None, weight: float = 1.0) -> None:
        if value is not None:
            self.total += value * weight
            self.weight += weight

    @property
    def value(self) -> float | None:
        return self.total / self.weight if self.weight else None


class History(Struct):
    """The means count every evaluation, however much the curve has been thinned."""

    curve: list[Point] = []
    spacing: int = 0  # the fewest samples between two points that are kept
    regular_accuracy: Mean = field(default_factory=Mean)
    early_accuracy: Mean = field(default_factory=Mean)
    mean_klr: Mean = field(default_factory=Mean)
    mean_kgr: Mean = field(default_factory=Mean)
    tasks: Tasks = field(default_factory=Tasks)
    recall: dict[str, float] = {}
    klr: float | None = None
    kgr: float | None = None
    a_last: float | None = None
    calibration_error: float | None = None

    @property
    def accuracy(self) -> float | None:
        return self.curve[-1].accuracy if self.curve else None

    @property
    def a_auc(self) -> float | None:
        """Until the first regular evaluation, the area under the early ones stands in for it."""
        return (
            self.regular_accuracy if self.regular_accuracy.weight else self.early_accuracy
        ).value

    def plot(self, point: Point, max_points: int) -> None:
        """Add a point. The newest is always kept, and older ones get sparser as they pile up."""
        curve = self.curve
        if len(curve) >= 2 and curve[-1].samples_seen - curve[-2].samples_seen < self.spacing:
            curve.pop()
        if len(curve) >= max_points:
            del curve[1::2]
            self.spacing = point.samples_seen // len(curve)
        curve.append(point)
