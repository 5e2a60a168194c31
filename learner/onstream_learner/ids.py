"""Recognising a sample that was seen before."""

import hashlib
from collections import deque

import numpy as np
import torch


def id_key(sample_id: str) -> int:
    """An id's hash, uniform in [0, 2⁶³)."""
    return int.from_bytes(hashlib.blake2b(sample_id.encode(), digest_size=8).digest()) >> 1


class RecentIds:
    def __init__(self, window: int) -> None:
        self.order: deque[int] = deque(maxlen=window)
        self._members: set[int] = set()

    def __contains__(self, key: int) -> bool:
        return key in self._members

    def add(self, key: int) -> None:
        if key in self:
            return
        if len(self.order) == self.order.maxlen:
            self._members.remove(self.order[0])
        self.order.append(key)
        self._members.add(key)

    def state(self) -> torch.Tensor:
        return torch.from_numpy(np.array(self.order, np.int64))

    def restore(self, keys: torch.Tensor) -> None:
        for key in keys.tolist():
            self.add(key)
