"""Finds the margins from which answers can be `sure`."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onstream_core.doubt.accuracy import effective_sizes, wilson
from onstream_core.doubt.trials import Outcomes
from onstream_core.networks.model import Floats

Z_90 = 1.28  # A threshold must reach its precision with a one-sided confidence of 90%.
SIGNIFICANCE = 0.05


class Promise(NamedTuple):
    precision: float

    def proven_from(self, outcomes: Outcomes) -> float:
        """The lowest margin from which they show that answers keep the promise, or infinity."""
        ranked = outcomes.thinned().by_margin()
        lows = wilson(_running_share(ranked.right), effective_sizes(ranked.groups), -Z_90)
        return _last_margin(ranked.margins, lows >= self.precision)

    def kept_from(self, outcomes: Outcomes) -> float:
        """The lowest margin from which these answers themselves keep it, or infinity."""
        ranked = outcomes.by_margin()
        return _last_margin(ranked.margins, _running_share(ranked.right) >= self.precision)

    def is_broken(self, right: NDArray[np.bool]) -> bool:
        """Whether so many wrong answers are unlikely to be chance, by a binomial test."""
        count, p = len(right), self.precision
        terms = (
            math.comb(count, n) * p**n * (1 - p) ** (count - n) for n in range(right.sum() + 1)
        )
        return sum(terms) <= SIGNIFICANCE


def _running_share(right: NDArray[np.bool]) -> NDArray[np.float64]:
    return np.cumsum(right) / np.arange(1, len(right) + 1)


def _last_margin(margins: Floats, is_enough: NDArray[np.bool]) -> float:
    ends_tie = margins > np.append(margins[1:], 0)  # A margin of 0 is never enough.
    return float(margins[is_enough & ends_tie].min(initial=math.inf))
