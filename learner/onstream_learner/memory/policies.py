"""What a full long-term tier does with a newcomer.

A policy gets the labels held, the newcomer's label, and how many samples were ever offered, the
newcomer included. It returns the position to replace. Any position past the end drops the newcomer.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Policy = Callable[[Indices, int, int, np.random.Generator], int]


def reservoir(held: Indices, newcomer: int, offered: int, rng: np.random.Generator) -> int:
    """Every sample ever offered is equally likely to be held."""
    return int(rng.integers(offered))


def balanced(held: Indices, newcomer: int, offered: int, rng: np.random.Generator) -> int:
    """Evict a random sample of the largest class, counting the newcomer."""
    return int(rng.choice(largest_classes(np.append(held, newcomer))))


def largest_classes(labels: Indices) -> Indices:
    """The positions of the samples whose class is as large as any."""
    class_size = np.bincount(labels)[labels]
    return np.flatnonzero(class_size == class_size.max())


POLICIES: dict[str, Policy] = {"reservoir": reservoir, "balanced": balanced}
