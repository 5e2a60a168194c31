"""Replay in turn: classes share a draw evenly, and each gives the samples that have waited longest.

If a large tier were drawn from at random, many samples would be evicted before they were trained
on, and a new class would be drawn too seldom until it was as large as the others.
"""

import numpy as np
from numpy.typing import NDArray

from onstream_learner.memory.policies import Indices

# A class gets its full share once it is this large, relative to the largest class. A smaller class
# would be overfitted if it were drawn as often.
FULL_SHARE_AT = 0.1


def shares(rows: Indices, classes: int = 0) -> NDArray[np.float64]:
    """Returns each class's share of a draw, given the row of every sample."""
    sizes = np.bincount(rows, minlength=classes)
    weights = np.minimum(sizes, FULL_SHARE_AT * sizes.max())
    return np.asarray(weights / weights.sum())


def next_in_turn(queue: Indices, count: int, rng: np.random.Generator) -> Indices:
    """Returns `count` shuffled positions in `queue`, which holds each waiting sample's class.

    A position repeats only if its class has fewer samples than its share of the draw.
    """
    sizes = np.bincount(queue)
    order = np.flatnonzero(sizes)
    if len(order) > count:  # Evenly spaced picks would keep bringing the same classes together.
        rng.shuffle(order)
    edges = shares(queue)[order].cumsum()[:-1]
    picks = edges.searchsorted((np.arange(count) + rng.random()) / count, side="right")
    rows, turns = order[picks], np.arange(count) - picks.searchsorted(picks)
    firsts = sizes.cumsum() - sizes
    # With a small integer type, NumPy sorts by radix, in linear time.
    by_class = queue.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")
    return rng.permutation(by_class[firsts[rows] + turns % sizes[rows]])
