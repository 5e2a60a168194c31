"""A data set as a finite log: the test split, the training samples as they arrive, and an end."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from onstream_core import images
from onstream_core.errors import DataError, SampleError, SettingError
from onstream_core.records import Marker, Record, Sample, Split
from onstream_core.settings import Limits
from onstream_producer import parquet
from onstream_producer.datasets import Dataset
from onstream_producer.schedules import arrival_order, arrival_times
from onstream_producer.settings import StreamSettings

DEMO = Path(__file__).parent / "demo"
LAP = 0  # the last part of an id; a stream that repeated its data would count up from here


class Stream:
    def __init__(self, settings: StreamSettings, limits: Limits) -> None:
        rng = np.random.default_rng([settings.seed, 1])  # not the numbers that the learner draws
        data = _open(settings).with_test_split()
        if settings.limit:
            data = data.limited(settings.limit, rng)
        periods = settings.periods if settings.stream == "periodic" else 1
        times = arrival_times(data.labels[data.train], settings.sigma, periods, rng)
        self._items = np.concatenate([data.test, data.train[arrival_order(times, rng)]])
        self.settings, self._data, self._limits = settings, data, limits
        self.test_samples, self.train_samples = len(data.test), len(data.train)
        self.identity = hashlib.sha256(data.name.encode() + self._items.tobytes()).hexdigest()

    def __len__(self) -> int:
        return len(self._items) + 1

    def record(self, position: int) -> Record:
        return (self.sample(position) if position < len(self._items) else Marker.END).record()

    def sample(self, position: int) -> Sample:
        data, item = self._data, int(self._items[position])
        image = data.image(item)
        with suppress(SampleError):  # The learner is the one to set a bad image aside and count it.
            image = images.fit_record(image, self._limits)
        split = Split.TEST if position < self.test_samples else Split.TRAIN
        return Sample(f"{data.name}:{item}:{LAP}", image, data.classes[data.labels[item]], split)

    def train_samples_before(self, offset: int) -> int:
        return min(max(offset - self.test_samples, 0), self.train_samples)


def _open(settings: StreamSettings) -> Dataset:
    if not settings.data:
        raise SettingError("no data was given: add --data FOLDER, or --data demo")
    path = DEMO if settings.data == "demo" else Path(settings.data).expanduser()
    if not path.exists():
        raise DataError(f"{path} does not exist: give --data a folder of Parquet files, or demo")
    return parquet.read(path, settings.label_column)
