"""What every reader returns: labelled images, in splits."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from onstream_core.errors import DataError
from onstream_core.wire.records import Split
from onstream_producer.readers.buckets import ranks

Indices = NDArray[np.int64]

TEST_SHARE = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """Items are numbered from 0, and a split is a list of those numbers."""

    name: str  # a hash of the content, which does not depend on where it is kept
    classes: list[str]
    labels: Indices  # by item; they index `classes`
    image: Callable[[int], bytes]  # returns an item's encoded file
    id: Callable[[int, bytes], str]  # returns an item's id, given that file
    train: Indices
    val: Indices
    test: Indices
    buckets: Indices  # by item: the rank of its time bucket, or 0 where they were not asked for
    times: NDArray[np.float64]  # by item, or 0
    groups: Sequence[str]  # by item: a name that photos of the same thing share, or ""
    # For data that may grow. Items with the lowest keys are held out, so that few change sides.
    holdout_key: Callable[[int], str] | None = None
    strata: Indices | None = None  # by item: parts that each give a tenth; by default, the classes
    layout: str = ""  # in words, for the user

    @classmethod
    def of(
        cls,
        name: str,
        *,
        labels: Sequence[str],
        splits: Sequence[Split],
        buckets: Sequence[Any],
        times: Sequence[float | None],
        groups: Sequence[str],
        image: Callable[[int], bytes],
        id: Callable[[int, bytes], str],
    ) -> Self:
        classes, numbers = np.unique(np.array(labels, object), return_inverse=True)
        train, val, test = (np.flatnonzero(np.array(splits) == split) for split in Split)
        if not len(train):
            raise DataError("the data has no training images: add some, or leave out the splits")
        moments = np.array([time or 0.0 for time in times])
        order = np.array(ranks(buckets))
        return cls(
            name, list(classes), numbers, image, id, train, val, test, order, moments, groups
        )

    def evaluated_on(self, split: str) -> Self:
        """Returns the data with `split` as its test split.

        A missing split is made from a tenth of each class's training items, whatever the seed.
        The tenth for `val` is taken after the one for `test`, so that the two never overlap.
        """
        if split == "val" and len(self.val):
            return replace(self, test=self.val)
        data = self if len(self.test) else self._tenth_as_test()
        return data._tenth_as_test() if split == "val" else data

    def limited(self, limit: int, rng: np.random.Generator) -> Self:
        """Keeps at most `limit` items in each split, drawn evenly from the classes."""

        def draw(split: Indices) -> Indices:
            items = rng.permutation(split)
            return np.sort(
                items[np.argsort(_rank_in_class(self.labels[items]), kind="stable")[:limit]]
            )

        return replace(self, train=draw(self.train), test=draw(self.test))

    def _tenth_as_test(self) -> Self:
        if self.holdout_key is None:
            items = np.random.default_rng(0).permutation(self.train)
        else:
            items = self.train[
                np.argsort([*map(self.holdout_key, self.train.tolist())], kind="stable")
            ]
        strata = (self.labels if self.strata is None else self.strata)[items].tolist()
        groups = [self.groups[item] or item for item in items.tolist()]
        drawn = _draw_groups(groups, strata)
        if not drawn and any(self.groups):
            log.warning("no group can be held out, since each is all that a class has: add more")
        is_test = np.array([group in drawn for group in groups])
        return replace(self, train=np.sort(items[~is_test]), test=np.sort(items[is_test]))


def _draw_groups(groups: list[str | int], strata: list[int]) -> set[str | int]:
    """Takes groups in order until each stratum has given its share, but never all of a stratum.

    Both lists are by item. Groups that exceed a share by themselves come last, the smallest first.
    """
    sizes, taken, drawn = Counter(strata), Counter[int](), set()
    share = {stratum: math.ceil(size * TEST_SHARE) for stratum, size in sizes.items()}
    parts = defaultdict(list)  # by group: each of its strata, with the number of its items there
    for (group, stratum), count in Counter(zip(groups, strata, strict=True)).items():
        parts[group].append((stratum, count))
    for group in sorted(parts, key=lambda g: max(1, *(n / share[s] for s, n in parts[g]))):
        is_needed = any(taken[s] < share[s] for s, _ in parts[group])
        if is_needed and all(taken[s] + n < sizes[s] for s, n in parts[group]):
            taken.update(dict(parts[group]))
            drawn.add(group)
    return drawn


def _rank_in_class(labels: Indices) -> Indices:
    """Counts, for each element, the earlier ones of the same class."""
    order = np.argsort(labels, kind="stable")
    counts = np.empty_like(labels)
    counts[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return counts
