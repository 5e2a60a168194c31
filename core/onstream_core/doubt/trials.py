"""Answers on taught photos, which stand in for the answers on traffic that resembles them.

This is nearest-neighbour distance matching (Milà et al., 2022).
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from onstream_core.doubt.accuracy import places_in_group
from onstream_core.networks.model import Floats

Numbers = NDArray[np.int64]

MOST_OF_A_GROUP = 6


class Outcomes(NamedTuple):
    """Answers whose labels are known. Those of one group are worth one together."""

    answers: Numbers = np.empty(0, np.int64)
    margins: Floats = np.empty(0, np.float32)
    right: NDArray[np.bool] = np.empty(0, bool)
    groups: Numbers = np.empty(0, np.int64)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(cls(), *parts, strict=True)))

    def take(self, chosen: NDArray[Any]) -> Self:
        return type(self)(*(column[chosen] for column in self))

    def thinned(self) -> Self:
        """The last few of each group, so that one common scene does not outweigh all others."""
        return self.take(places_in_group(self.groups[::-1])[::-1] < MOST_OF_A_GROUP)

    def by_margin(self) -> Self:
        return self.take(np.argsort(-self.margins, kind="stable"))


class Trials(NamedTuple):
    """Each reference's answers from heads that were not fitted on it, nor on its group.

    Each rung also leaves out more of its class, so it can stand in for a photo that is further
    from all that was taught.
    """

    keys: Numbers  # of the samples, rising
    groups: Numbers
    labels: Numbers
    reach: Floats  # [references, rungs]: to the nearest photo of its class that was fitted on
    answers: Numbers  # the same shape; −1 if there is no such photo, or no other class
    margins: Floats  # the same shape

    def find(self, keys: Numbers) -> Numbers:
        """The row of each key, or −1."""
        rows = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[rows] == keys, rows, -1)

    def at(self, keys: Numbers, distances: Floats) -> Outcomes:
        """How these photos are answered when nothing of their class is within their distances."""
        rows = self.find(keys)
        rungs = (self.reach[rows, :-1] < distances[:, None]).sum(1)
        answers = self.answers[rows, rungs]
        right = answers == self.labels[rows]
        outcomes = Outcomes(answers, self.margins[rows, rungs], right, self.groups[rows])
        return outcomes.take((rows >= 0) & (answers >= 0))
