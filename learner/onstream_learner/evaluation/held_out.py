"""The held-out samples, which are used for evaluation and never trained on."""

import json
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onstream_core.doubt.copies import fingerprint
from onstream_learner.state import State

Numbers = NDArray[np.int64]

COLUMNS = ("labels", "keys", "arrivals", "fingerprints")


class View(NamedTuple):
    """The held-out samples as they were at one moment, for another thread to read."""

    images: list[NDArray[Any]]
    labels: Numbers
    keys: Numbers
    arrivals: Numbers  # serial numbers, which are unique even if an id comes back


class HeldOut:
    """When the set is full, a new sample replaces the oldest sample of the largest class."""

    def __init__(self, capacity: int) -> None:
        self.images: list[NDArray[Any]] = []  # by slot: pixels, or a frozen backbone's features
        self._table = np.zeros((len(COLUMNS), capacity), np.int64)
        self.changes = 0  # tells a checkpoint whether the set must be written again
        self.test_ids: list[str | None] = []  # by slot: the id, if it came with split=test
        self.test_changes = 0  # tells the publisher that the test split must be scored again
        self.copies: dict[int, str] = {}  # from key to id: test photos that were also trained on
        self.new_copies: deque[str] = deque(maxlen=capacity)  # ids, until the user has been told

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

    @property
    def is_test(self) -> NDArray[np.bool]:
        return np.array([name is not None for name in self.test_ids], bool)

    def view(self) -> View:
        return View([*self.images], *self._table[:3, : len(self)].copy())

    def add(
        self,
        image: NDArray[Any],
        label: int,
        key: int,
        fingerprint: int = 0,
        test_id: str | None = None,
    ) -> None:
        labels, _, arrivals, _ = self._table
        if (slot := len(self)) < len(labels):
            self.images.append(image)
            self.test_ids.append(test_id)
        else:
            class_size = np.bincount(np.append(labels, label))[labels]
            largest = np.flatnonzero(class_size == class_size.max())
            slot = int(largest[arrivals[largest].argmin()])
            self.images[slot], self.test_ids[slot] = image, test_id
        self._table[:, slot] = label, key, self.changes, fingerprint
        self.changes += 1
        self.test_changes += test_id is not None

    def note_copy(self, key: int, test_id: str) -> None:
        self.copies[key] = test_id
        if len(self.copies) > self._table.shape[1]:
            del self.copies[next(iter(self.copies))]
        self.new_copies.append(test_id)
        self.changes += 1
        self.test_changes += 1

    def drop_copies(self, fingerprint: int, of_its_group: list[int]) -> bool:
        """Drop the copies of a photo that is to be trained on. Returns whether there were any."""
        chosen = (self._table[3, : len(self)] == fingerprint) | np.isin(self.keys, of_its_group)
        for slot in np.flatnonzero(chosen):
            if test_id := self.test_ids[slot]:
                self.note_copy(int(self.keys[slot]), test_id)
        self.drop(chosen)
        return bool(chosen.any())

    def relabel(self, chosen: NDArray[np.bool], label: int) -> None:
        self.labels[chosen] = label
        self.changes += 1

    def remove(self, key: int) -> None:
        self.drop(self.keys == key)
        if self.copies.pop(key, None):
            self.changes += 1

    def drop(self, chosen: NDArray[np.bool]) -> None:
        if chosen.any():
            kept = np.flatnonzero(~chosen)
            self._table[:, : len(kept)] = self._table[:, kept]
            self.images = [self.images[slot] for slot in kept]
            self.test_ids = [self.test_ids[slot] for slot in kept]
            self.changes += 1

    def state(self) -> State:
        columns = zip(COLUMNS, self._table[:, : len(self)], strict=True)
        return {name: column.copy() for name, column in columns} | {
            "images": np.array(self.images),
            "changes": self.changes,
            "test_ids": json.dumps(self.test_ids),
            "copies": json.dumps([*self.copies.items()]),
        }

    def restore(self, state: State, holdout: float = 1.0) -> None:
        """If the capacity is now smaller, the oldest samples of the largest classes are dropped.

        `holdout` is the share of samples that the saved learner held out by their keys.
        """
        if "test_ids" not in state:
            state = state | _inferred_origins(state, holdout)
        test_ids, self.copies = json.loads(state["test_ids"]), dict(json.loads(state["copies"]))
        images, self.changes = state["images"], state["changes"]
        table = np.stack([state[name] for name in COLUMNS])
        if len(images) > (capacity := self._table.shape[1]):
            kept = newest_of_each_class(table[0], table[2], capacity)
            images, table = images[kept], table[:, kept]
            test_ids = [test_ids[slot] for slot in kept]
            self.changes += 1
        self.images, self.test_ids = list(images), test_ids
        self._table[:, : len(self)] = table


def _inferred_origins(state: State, holdout: float) -> State:
    """For a set that was stored without them. A key that `holdout` rejects shows a test split."""
    images, keys = state["images"], state["keys"]
    test_id = "a test photo" if (keys >= holdout * 2**63).any() else None
    return {
        "fingerprints": np.array([*map(fingerprint, images)], np.int64),
        "test_ids": json.dumps([test_id] * len(keys)),
        "copies": "[]",
    }


def newest_of_each_class(labels: Numbers, arrivals: Numbers, count: int) -> Numbers:
    """The slots of `count` samples: every class's newest, then its second newest, and so on."""
    by_class = np.lexsort((-arrivals, labels))
    sorted_labels, newer_in_class = labels[by_class], np.empty_like(labels)
    newer_in_class[by_class] = np.arange(len(labels)) - sorted_labels.searchsorted(sorted_labels)
    return np.sort(np.lexsort((-arrivals, newer_in_class))[:count])
