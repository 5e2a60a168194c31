"""Recognises a sample that was seen before, by its id."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray


class RecentIds:
    """A set of the last `window` keys that were added."""

    def __init__(self, window: int) -> None:
        self._order: deque[int] = deque(maxlen=window)
        self._members: set[int] = set()

    def __contains__(self, key: int) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[int]:
        """Oldest first."""
        return iter(self._order)

    def add(self, key: int) -> None:
        if key in self:
            return
        if len(self._order) == self._order.maxlen:
            self._members.remove(self._order[0])
        self._order.append(key)
        self._members.add(key)

    def discard(self, key: int) -> None:
        if key in self:
            self._members.remove(key)
            self._order.remove(key)

    def state(self) -> NDArray[np.int64]:
        return np.array(self._order, np.int64)

    def restore(self, keys: NDArray[np.int64]) -> None:
        for key in keys.tolist():
            self.add(key)
