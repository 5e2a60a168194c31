"""Labelled images, in splits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

TEST_SHARE = 0.1


@dataclass(frozen=True)
class Dataset:
    """Items are numbered from 0, and a split is a list of those numbers."""

    name: str  # the same for the same content, wherever it is kept
    classes: list[str]
    labels: Indices  # by item; they index `classes`
    image: Callable[[int], bytes]  # an item's encoded file
    train: Indices
    val: Indices
    test: Indices
    buckets: Indices  # by item: the rank of its time bucket, or 0 where they were not asked for

    def evaluated_on(self, split: str) -> Self:
        """With that split as `test`. One that is missing is a tenth of each class's training items.

        No seed changes which tenth, and `val` is taken after `test`, so that nothing leaks.
        """
        if split == "val" and len(self.val):
            return replace(self, test=self.val)
        data = self if len(self.test) else self._tenth_as_test()
        return data._tenth_as_test() if split == "val" else data

    def limited(self, limit: int, rng: np.random.Generator) -> Self:
        """At most `limit` items in each split, drawn evenly from the classes."""

        def draw(split: Indices) -> Indices:
            items, ranks = self._ranked(split, rng)
            return np.sort(items[np.argsort(ranks, kind="stable")[:limit]])

        return replace(self, train=draw(self.train), test=draw(self.test))

    def _tenth_as_test(self) -> Self:
        items, ranks = self._ranked(self.train, np.random.default_rng(0))
        class_size = np.bincount(self.labels[items])[self.labels[items]]
        is_test = ranks < np.minimum(np.ceil(class_size * TEST_SHARE), class_size - 1)
        return replace(self, train=np.sort(items[~is_test]), test=np.sort(items[is_test]))

    def _ranked(self, items: Indices, rng: np.random.Generator) -> tuple[Indices, Indices]:
        """`items` shuffled, and for each, how many of its class come before it."""
        items = rng.permutation(items)
        by_class = np.argsort(self.labels[items], kind="stable")
        labels = self.labels[items][by_class]
        ranks = np.empty_like(items)
        ranks[by_class] = np.arange(len(items)) - np.searchsorted(labels, labels)
        return items, ranks
