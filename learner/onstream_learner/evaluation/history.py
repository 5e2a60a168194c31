"""The accuracy curve and the running means of the scores, in bounded space."""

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

    def scaled(self, factor: float) -> "Mean":
        """The same mean, with `factor` times the weight."""
        return Mean(self.total * factor, self.weight * factor)

    @property
    def value(self) -> float | None:
        return self.total / self.weight if self.weight else None


class History(Struct):
    """The means count every evaluation, however much the curve has been thinned."""

    curve: list[Point] = []
    spacing: int = 0  # the fewest samples between two points that are kept
    regular_accuracy: Mean = field(default_factory=Mean)  # A weight of 1 is `eval_every` samples.
    early_accuracy: Mean = field(default_factory=Mean)  # A weight of 1 is one sample.
    # Set by a change of `eval_every`: the sample count that `regular_accuracy` covers so far.
    regular_until: int | None = None
    mean_klr: Mean = field(default_factory=Mean)
    mean_kgr: Mean = field(default_factory=Mean)
    tasks: Tasks = field(default_factory=Tasks)
    scored: int = 0  # samples behind the latest accuracy
    recall: dict[str, float] = {}
    klr: float | None = None
    kgr: float | None = None
    a_last: float | None = None
    calibration_error: float | None = None

    @property
    def accuracy(self) -> float | None:
        return self.curve[-1].accuracy if self.curve else None

    @property
    def evaluated_at(self) -> int:
        """The sample count at the latest evaluation, or 0."""
        return self.curve[-1].samples_seen if self.curve else 0

    @property
    def gain(self) -> float | None:
        """The rise in accuracy since there were half as many samples."""
        earlier = [p.accuracy for p in self.curve if 2 * p.samples_seen <= self.evaluated_at]
        if not earlier or earlier[-1] is None or self.accuracy is None:
            return None
        return self.accuracy - earlier[-1]

    @property
    def a_auc(self) -> float | None:
        """Until the first regular evaluation, the area under the early ones stands in for it."""
        return (
            self.regular_accuracy if self.regular_accuracy.weight else self.early_accuracy
        ).value

    def add(self, point: Point, eval_every: int, max_points: int) -> None:
        """Count a new evaluation towards A_AUC, and add it to the curve."""
        if point.samples_seen % eval_every:
            self.early_accuracy.add(point.accuracy, point.samples_seen - self.evaluated_at)
        elif self.regular_until is None:
            self.regular_accuracy.add(point.accuracy)
        else:
            weight = (point.samples_seen - self.regular_until) / eval_every
            self.regular_accuracy.add(point.accuracy, weight)
            self.regular_until = None
        self._plot(point, max_points)

    def withdraw_accuracy(self) -> None:
        self.scored, self.recall, self.a_last = 0, {}, None
        if self.curve:
            self.curve[-1].accuracy = None

    def change_eval_every(self, old: int, new: int) -> None:
        """Reweight the past, so that each evaluation still counts for the samples that it spans."""
        if self.regular_accuracy.weight:
            self.regular_accuracy = self.regular_accuracy.scaled(old / new)
            if self.regular_until is None:
                self.regular_until = self.evaluated_at // old * old
        elif self.evaluated_at >= new:
            self.regular_accuracy = self.early_accuracy.scaled(1 / new)
            self.regular_until = self.evaluated_at

    def limit_curve(self, max_points: int) -> None:
        """Thin the curve down to `max_points`, keeping its first and last points."""
        while len(self.curve) > max_points:
            del self.curve[1:-1:2]
            self.spacing = self.evaluated_at // len(self.curve)

    def _plot(self, point: Point, max_points: int) -> None:
        """The newest point is always kept, and older ones get sparser as they pile up."""
        curve = self.curve
        if len(curve) >= 2 and curve[-1].samples_seen - curve[-2].samples_seen < self.spacing:
            curve.pop()
        if len(curve) >= max_points:
            del curve[1::2]
            self.spacing = point.samples_seen // len(curve)
        curve.append(point)
