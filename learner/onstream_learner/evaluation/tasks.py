"""Scores for streams that have task boundaries (UCL, appendix C)."""

from statistics import fmean
from typing import Any

from msgspec import Struct
from numpy.typing import NDArray


class Task(Struct):
    """The classes that first appeared between two boundaries, and the accuracy on them."""

    start: int
    stop: int
    learned: float  # at its own end
    best: float  # at any end before the latest
    latest: float


class Tasks(Struct):
    scored: list[Task] = []
    classes: int = 0  # at the latest boundary

    @property
    def count(self) -> int:
        return len(self.scored)

    def close(self, hits: NDArray[Any], totals: NDArray[Any]) -> None:
        """End a task, given each class's held-out samples and right answers, in class order."""

        def accuracy(start: int, stop: int) -> float:
            return float(hits[start:stop].sum() / max(totals[start:stop].sum(), 1))

        for task in self.scored:
            task.best, task.latest = max(task.best, task.latest), accuracy(task.start, task.stop)
        start, self.classes = self.classes, len(totals)
        if totals[start:].any():
            score = accuracy(start, self.classes)
            self.scored.append(Task(start, self.classes, score, score, score))

    def scores(self) -> dict[str, float | None]:
        """Plasticity and stability add up to the mean of the tasks' accuracies at the end."""
        earlier = self.scored[:-1]
        if not earlier:
            return dict.fromkeys(("forgetting", "backward_transfer", "plasticity", "stability"))
        transfer = fmean(task.latest - task.learned for task in earlier)
        return {
            "forgetting": fmean(task.best - task.latest for task in earlier),
            "backward_transfer": transfer,
            "plasticity": fmean(task.learned for task in self.scored),
            "stability": transfer * len(earlier) / self.count,
        }
