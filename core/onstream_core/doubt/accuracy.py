"""An accuracy that says how far it can be trusted."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onstream_core.wire.messages import Announcement, Report

Z_95 = 1.96  # for a two-sided interval of 95%
FEWEST_SCORED, WIDEST_INTERVAL = 10, 0.4  # of an accuracy that is worth showing


class Source(StrEnum):
    AUDITS = "audits"
    CROSS_VALIDATION = "cross-validation"
    HELD_OUT = "held-out"
    LATE_LABELS = "late labels"
    SIMILAR_PHOTOS = "similar photos"
    TEST_SET = "test set"


def wilson(share: Any, count: Any, z: float) -> Any:
    """The upper end of Wilson's score interval, or its lower end if `z` is negative."""
    spread = z * np.sqrt(share * (1 - share) / count + (z / count) ** 2 / 4)
    return (share + z**2 / count / 2 + spread) / (1 + z**2 / count)


def places_in_group(groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each item, how many of its group come before it."""
    order, places = groups.argsort(kind="stable"), np.empty(len(groups), np.int64)
    places[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    return places


def effective_sizes(groups: NDArray[np.int64]) -> NDArray[np.float64]:
    """How many independent items each prefix is worth, if a group counts once (Kish, 1965)."""
    return np.arange(1, len(groups) + 1) ** 2 / np.cumsum(2 * places_in_group(groups) + 1)


@dataclass(frozen=True)
class Accuracy:
    """`low` and `high` bound its 95% interval. `count` is the number of photos scored."""

    value: float
    count: int
    low: float
    high: float
    source: Source

    @classmethod
    def of(
        cls, right: ArrayLike, source: Source, groups: NDArray[np.int64] | None = None
    ) -> Self | None:
        count = np.size(right)
        independent = effective_sizes(groups)[-1] if groups is not None and count else None
        return cls.of_share(np.count_nonzero(right) / (count or 1), count, source, independent)

    @classmethod
    def of_share(
        cls, share: float | None, count: int, source: Source, independent: float | None = None
    ) -> Self | None:
        if share is None or not count:
            return None
        share = float(share)
        ends = (float(wilson(share, independent or count, z)) for z in (-Z_95, Z_95))
        low, high = (min(max(end, 0.0), 1.0) for end in ends)
        return cls(share, count, min(low, share), max(high, share), source)

    def __str__(self) -> str:
        return (
            f"{self.value:.1%} ({self.low:.0%} to {self.high:.0%}; {self.source}, n={self.count:,})"
        )


def if_telling(found: Accuracy | None) -> Accuracy | None:
    """None for a figure that has too little evidence to be shown."""
    is_telling = (
        found and found.count >= FEWEST_SCORED and found.high - found.low <= WIDEST_INTERVAL
    )
    return found if is_telling else None


def held_out_accuracy(of: Report | Announcement) -> Accuracy | None:
    if isinstance(of, Report) and len(of.classes) == 1:  # It cannot be wrong.
        return None
    return if_telling(Accuracy.of_share(of.accuracy, of.scored, Source.HELD_OUT))
