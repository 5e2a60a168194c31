"""The samples that are kept from training."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from onstream_learner.state import State


class HeldOut:
    """When it is full, a newcomer replaces the oldest sample of the largest class."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.images: list[NDArray[Any]] = []  # by slot: pixels, or a frozen backbone's features
        self._labels = np.zeros(capacity, np.int64)
        self._arrivals = np.zeros(capacity, np.int64)
        self.added = 0

    def __len__(self) -> int:
        return len(self.images)

    @property
    def labels(self) -> NDArray[np.int64]:
        return self._labels[: len(self)]

    def add(self, image: NDArray[Any], label: int) -> int:
        """Returns the slot that the sample took."""
        if (slot := len(self)) < self._capacity:
            self.images.append(image)
        else:
            class_size = np.bincount(np.append(self._labels, label))[self._labels]
            largest = np.flatnonzero(class_size == class_size.max())
            slot = int(largest[self._arrivals[largest].argmin()])
            self.images[slot] = image
        self._labels[slot], self._arrivals[slot] = label, self.added
        self.added += 1
        return slot

    def state(self) -> State:
        return {
            "images": torch.from_numpy(np.array(self.images)),
            "labels": torch.from_numpy(self._labels),
            "arrivals": torch.from_numpy(self._arrivals),
            "added": self.added,
        }

    def restore(self, state: State) -> None:
        self.images = list(state["images"].numpy())
        self._labels, self._arrivals = state["labels"].numpy(), state["arrivals"].numpy()
        self.added = state["added"]
