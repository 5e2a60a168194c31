"""Counts of late labels, and the accuracy of the predictions that they score."""

from bisect import bisect_left
from collections.abc import Iterable
from statistics import fmean, median

import msgspec
from msgspec import Struct, field

from onstream_core.wire.messages import Message, Topic
from onstream_core.wire.records import Record

OUTCOMES = ("right", "wrong", "repeated", "changed", "rejected")
DELAYS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 72 * 3600)  # seconds
RECENT = 200  # the latest labels, which give the accuracy
MAX_AUDITS = 400
TALLIES_AT_START = 256  # that a reader takes, to include one from every partition
DEFAULT_WINDOW = 72 * 3600.0  # seconds


class Audit(Struct, array_like=True):
    """A prediction that was drawn at random for review, and whether its label agreed."""

    number: int
    right: bool
    margin: float
    distance: float
    space: str
    key: int = -1  # of its sample
    time: float = 0.0  # of its prediction
    camera: str = ""


class Counts(Struct):
    """`outcomes` only rises. `revisions` holds what later corrections have changed in it.

    The library scores answers. A join's counts have scores only if its table is older than that.
    """

    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    by_delay: list[int] = field(default_factory=lambda: [0] * (len(DELAYS) + 1))
    total_delay: float = 0.0
    recent: list[tuple[bool, float]] = []  # whether the answer was right, and the label's delay
    revisions: dict[str, int] = field(default_factory=lambda: {"right": 0, "wrong": 0})
    audits: list[Audit] = []
    reviewed: int = 0  # labels that were asked for out of doubt, and so score no prediction

    def match(self, *, right: bool, delay: float) -> None:
        self.outcomes["right" if right else "wrong"] += 1
        self.by_delay[bisect_left(DELAYS, delay)] += 1
        self.total_delay += delay

    def revise(self, *, was_right: bool, right: bool | None) -> None:
        """Score a prediction by its corrected label or, with None, no longer score it."""
        self.revisions["right" if was_right else "wrong"] -= 1
        if right is not None:
            self.revisions["right" if right else "wrong"] += 1

    @classmethod
    def total(cls, parts: Iterable["Counts"]) -> "Counts":
        """Give the parts with the latest scores last."""
        whole = cls()
        for part in parts:
            whole.outcomes = {name: n + part.outcomes[name] for name, n in whole.outcomes.items()}
            whole.by_delay = [*map(sum, zip(whole.by_delay, part.by_delay, strict=True))]
            whole.total_delay += part.total_delay
            whole.recent = [*whole.recent, *part.recent][-RECENT:]
            whole.revisions = {
                name: n + part.revisions[name] for name, n in whole.revisions.items()
            }
            whole.audits = [*whole.audits, *part.audits][-MAX_AUDITS:]
            whole.reviewed += part.reviewed
        return whole

    @property
    def revised_outcomes(self) -> dict[str, int]:
        return {name: n + self.revisions.get(name, 0) for name, n in self.outcomes.items()}

    @property
    def accuracy(self) -> float | None:
        return fmean(right for right, _ in self.recent) if self.recent else None

    @property
    def median_delay(self) -> float | None:
        return median(delay for _, delay in self.recent) if self.recent else None


class Tally(Message, frozen=True, kw_only=True):
    """The counts of one partition. A tally is also the heartbeat of that partition's worker."""

    topic = Topic.TALLIES

    partition: int
    time: float
    pending: int  # ids in the join's table
    counts: Counts
    # How far back `predictions` reaches, in seconds, if that is less than the join's window.
    short_window: float | None = None
    window: float = DEFAULT_WINDOW  # how long a prediction waits for its label, in seconds

    def record(self) -> Record:
        return Record(msgspec.json.encode(self), key=str(self.partition).encode())
