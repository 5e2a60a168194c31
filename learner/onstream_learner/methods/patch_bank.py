"""The patch tokens of recent samples, from which the detector of abnormal photos is fitted."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from onstream_core.networks.model import Patches
from onstream_learner.state import State

MOST_BYTES = 70_000_000  # 712 photos at 224 pixels
FEWEST_PHOTOS, MOST_PHOTOS = 150, 1000


class PatchBank:
    """The normal class has two thirds of it, and more if the other classes leave room."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.patches: dict[int, Patches] = {}  # by key, oldest first
        self._capacity = min(max(MOST_BYTES // math.prod(shape), FEWEST_PHOTOS), MOST_PHOTOS)

    @property
    def nbytes(self) -> int:
        return sum(patches.nbytes for patches in self.patches.values())

    def add(
        self, key: int, patches: Patches, row_of: Callable[[int], int | None], normal: int | None
    ) -> None:
        """If it is full, the oldest sample of the class that is most over its share leaves."""
        self.patches[key] = patches
        if len(self.patches) > self._capacity:
            sizes = Counter(map(row_of, self.patches))
            is_over = normal is not None and sizes.pop(normal, 0) > 2 / 3 * self._capacity
            row = normal if is_over else sizes.most_common(1)[0][0]
            del self.patches[next(old for old in self.patches if row_of(old) == row)]

    def state(self) -> State:
        keys, patches = [*self.patches], [*self.patches.values()]
        return {"keys": np.array(keys, np.int64), "patches": np.array(patches, np.uint8)}

    def restore(self, state: State) -> None:
        self.patches = dict(
            zip(state["keys"].tolist(), map(np.copy, state["patches"]), strict=True)
        )
