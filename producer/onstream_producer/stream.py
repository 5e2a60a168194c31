"""Turns a data set into records: the test split, the training samples in order, and an end."""

import hashlib
import sys
from contextlib import suppress

import numpy as np

from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.errors import SampleError, SettingError
from onstream_core.wire.records import Marker, Record, Sample, Split
from onstream_producer.readers import summaries
from onstream_producer.readers.datasets import Dataset, Indices
from onstream_producer.readers.sources import open_data
from onstream_producer.schedules import schedule
from onstream_producer.settings import StreamSettings

BOUNDARY = -1  # stands between two tasks, in place of an item's number


class Stream:
    """A looping stream has no end: each lap repeats the training samples under new ids."""

    def __init__(
        self, settings: StreamSettings, limits: Limits, data: Dataset | None = None
    ) -> None:
        """Pass `data` if the data set that the settings name is already open."""
        if settings.watch:
            raise SettingError("a watched folder has no end: use --watch with up or produce")
        rng = np.random.default_rng([settings.seed, 1])  # independent of the learner's generator
        data = data or open_data(settings)
        self._is_split_made = not len(data.val if settings.eval_split == "val" else data.test)
        data = data.evaluated_on(settings.eval_split)
        if settings.limit:
            data = data.limited(settings.limit, rng)
        tasks = schedule(data, settings, rng)
        self._lap: Indices = np.concatenate([np.append(task, BOUNDARY) for task in tasks])[:-1]
        self._boundaries = np.flatnonzero(self._lap == BOUNDARY)
        self.settings, self._data, self._limits = settings, data, limits
        self.test_samples = len(data.test)
        self.train_samples = None if settings.loop else len(data.train)
        content = data.name.encode() + data.test.tobytes() + self._lap.tobytes()
        self.identity = hashlib.sha256(content + b"loop" * settings.loop).hexdigest()

    def __len__(self) -> int:
        return sys.maxsize if self.settings.loop else self.test_samples + len(self._lap) + 1

    def summary(self) -> str:
        """Returns two lines for the user: the layout, the size of each split, and the classes."""
        data, evaluated = self._data, Split(self.settings.eval_split)
        sizes = {Split.TRAIN: len(data.train), Split.VAL: len(data.val), evaluated: len(data.test)}
        notes = {Split.VAL: "not used", evaluated: "held out" if self._is_split_made else ""}
        name = self.settings.data or ""
        return summaries.describe(name, data.layout, data.classes, sizes, notes)

    def record(self, position: int) -> Record:
        if position == len(self) - 1:
            return Marker.END.record()
        is_boundary = self._item(position)[0] == BOUNDARY
        return (Marker.BOUNDARY if is_boundary else self.sample(position)).record()

    def sample(self, position: int) -> Sample:
        data, (item, lap) = self._data, self._item(position)
        image = data.image(item)
        name, split = (
            data.id(item, image),
            Split.TEST if position < self.test_samples else Split.TRAIN,
        )
        if self.settings.loop and split is Split.TRAIN:
            name = f"{self.identity[:6]}-{name}"  # Two looping streams share no ids.
        with suppress(SampleError):  # The learner rejects a bad image, and counts it.
            image = images.fit_record(image, self._limits)
        label = data.classes[data.labels[item]]
        return Sample(f"{name}:{lap}", image, label, split, group=data.groups[item])

    def train_samples_before(self, offset: int) -> int:
        """Counts the training samples among the first `offset` records."""
        played = min(max(offset, self.test_samples), len(self) - 1) - self.test_samples
        laps, place = divmod(played, len(self._lap))
        return laps * len(self._data.train) + place - int((self._boundaries < place).sum())

    def arrivals(self) -> tuple[list[str], Indices]:
        """Returns the class names, and each training sample's class in the order of one lap."""
        return self._data.classes, self._data.labels[self._lap[self._lap != BOUNDARY]]

    def _item(self, position: int) -> tuple[int, int]:
        """Returns the item at a position, and its lap."""
        if position < self.test_samples:
            return int(self._data.test[position]), 0
        lap, place = divmod(position - self.test_samples, len(self._lap))
        return int(self._lap[place]), lap
