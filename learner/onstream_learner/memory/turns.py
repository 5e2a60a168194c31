"""Replay in turn: classes share a draw evenly, and each gives the samples that have waited longest.

Drawn at random from a large tier, many samples would be evicted unlearned, and a new class would
be seen too seldom until it had filled its place.
"""

import numpy as np
from numpy.typing import NDArray

from onstream_learner.memory.policies import Indices

FULL_SHARE_AT = 0.25  # of the largest class's size. A few samples, drawn as often, would overfit.


def shares(labels: Indices, classes: int = 0) -> NDArray[np.float64]:
    """Of a draw, by class."""
    sizes = np.bincount(labels, minlength=classes)
    weights = np.minimum(sizes, FULL_SHARE_AT * sizes.max())
    return np.asarray(weights / weights.sum())


def next_up(queue: Indices, count: int, rng: np.random.Generator) -> Indices:
    """`count` positions in this queue of labels, shuffled. They repeat only in a tiny class."""
    sizes = np.bincount(queue)
    order = np.flatnonzero(sizes)
    if len(order) > count:  # Evenly spaced picks would keep bringing the same classes together.
        rng.shuffle(order)
    edges = shares(queue)[order].cumsum()[:-1]
    picks = edges.searchsorted((np.arange(count) + rng.random()) / count, side="right")
    labels, turns = order[picks], np.arange(count) - picks.searchsorted(picks)
    firsts = sizes.cumsum() - sizes
    by_class = queue.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")  # by radix
    return rng.permutation(by_class[firsts[labels] + turns % sizes[labels]])
