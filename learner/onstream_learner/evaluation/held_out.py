"""The samples that are kept from training."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from onstream_learner.state import State

Numbers = NDArray[np.int64]

COLUMNS = ("labels", "keys", "arrivals")


class View(NamedTuple):
    """The samples as they were at one moment, for another thread to read."""

    images: list[NDArray[Any]]
    labels: Numbers
    keys: Numbers
    arrivals: Numbers  # which, unlike keys, never repeat


class HeldOut:
    """When it is full, a newcomer replaces the oldest sample of the largest class."""

    def __init__(self, capacity: int) -> None:
        self.images: list[NDArray[Any]] = []  # by slot: pixels, or a frozen backbone's features
        self._table = np.zeros((len(COLUMNS), capacity), np.int64)
        self.changes = 0

    def __len__(self) -> int:
        return len(self.images)

    def __contains__(self, key: int) -> bool:
        return key in self.keys

    @property
    def labels(self) -> Numbers:
        return self._table[0, : len(self)]

    @property
    def keys(self) -> Numbers:
        return self._table[1, : len(self)]

    def view(self) -> View:
        return View([*self.images], *self._table[:, : len(self)].copy())

    def add(self, image: NDArray[Any], label: int, key: int) -> None:
        labels, _, arrivals = self._table
        if (slot := len(self)) < len(labels):
            self.images.append(image)
        else:
            class_size = np.bincount(np.append(labels, label))[labels]
            largest = np.flatnonzero(class_size == class_size.max())
            slot = int(largest[arrivals[largest].argmin()])
            self.images[slot] = image
        self._table[:, slot] = label, key, self.changes
        self.changes += 1

    def relabel(self, chosen: NDArray[np.bool], label: int) -> None:
        self.labels[chosen] = label
        self.changes += 1

    def remove(self, key: int) -> None:
        self.drop(self.keys == key)

    def drop(self, chosen: NDArray[np.bool]) -> None:
        if chosen.any():
            kept = np.flatnonzero(~chosen)
            self._table[:, : len(kept)] = self._table[:, kept]
            self.images = [self.images[slot] for slot in kept]
            self.changes += 1

    def state(self) -> State:
        columns = zip(COLUMNS, self._table[:, : len(self)], strict=True)
        return {name: torch.tensor(column) for name, column in columns} | {
            "images": torch.from_numpy(np.array(self.images)),
            "changes": self.changes,
        }

    def restore(self, state: State) -> None:
        self.images, self.changes = list(state["images"].numpy()), state["changes"]
        self._table[:, : len(self)] = [state[name].numpy() for name in COLUMNS]
