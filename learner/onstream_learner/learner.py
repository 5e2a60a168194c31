"""The learner: a function of the records that it is given. It has no clock and does no I/O."""

import hashlib
from dataclasses import asdict
from typing import Self

import msgspec
import numpy as np
import torch

from onstream_core import images
from onstream_core.images import Pixels
from onstream_core.model import Model
from onstream_core.records import Marker, Record, Sample, Split, check_class_count, parse
from onstream_core.settings import Limits
from onstream_learner.evaluation import Scoreboard
from onstream_learner.evaluation.trend import Trend
from onstream_learner.ids import RecentIds, id_key
from onstream_learner.methods import find_method, own
from onstream_learner.methods.strategy import Encoded
from onstream_learner.settings import LearnerSettings
from onstream_learner.state import State

NEVER_HELD_OUT = 5  # the first samples of each class are too precious
PLAIN_STATE = ("samples_seen", "samples_repeated", "stream_sha256", "method_sha256")


class Learner:
    def __init__(self, settings: LearnerSettings, limits: Limits) -> None:
        self.settings = settings
        self.limits = limits
        self.method = find_method(settings.method)(settings)
        self.scoreboard = Scoreboard(settings)
        self.trend = Trend(widest=settings.eval_every)
        self.class_numbers: dict[str, int] = {}  # of the classes trained on, by first appearance
        self.class_samples: list[int] = []
        self.samples_seen = 0
        self.samples_repeated = 0
        self.stream_sha256 = hashlib.sha256().hexdigest()
        self.method_sha256 = own.source_sha256(settings.method)  # as it was when learning began
        self._labels: set[str] = set()  # held-out classes too
        self._ids = RecentIds(settings.id_window)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.class_numbers)

    @property
    def updates(self) -> int:
        return self.method.updates

    def model(self) -> Model:
        return self.method.model(self.classes)

    def apply(self, record: Record) -> None:
        """Take the log's next record. A bad one raises `SampleError`, and changes nothing."""
        match parse(record, self.limits):
            case Sample() as sample:
                self._receive(sample)
            case Marker.BOUNDARY:
                self.method.end_task()
                self._evaluate(Marker.BOUNDARY)
            case Marker.END:
                self.method.finish()
                self._evaluate(Marker.END)

    def take(self, pixels: Pixels, label: str, key: int, split: Split | None = None) -> None:
        """Learn a decoded sample, or hold it out. Without a `split`, its id's `key` decides."""
        self.check_room({label})
        image = self.method.encode(pixels)
        self._labels.add(label)
        if split is None:
            known = label in self.class_numbers
            spare = known and self.class_samples[self.class_numbers[label]] >= NEVER_HELD_OUT
            split = Split.TEST if spare and key < self.settings.holdout * 2**63 else Split.TRAIN
        if split is Split.TEST:
            self.scoreboard.hold(image, label)
        elif split is Split.TRAIN:
            self._learn(image, label, key)

    def check_room(self, labels: set[str]) -> None:
        if new := labels - self._labels:
            check_class_count(len(self._labels) + len(new), self.limits)

    def state(self) -> State:
        """All but the held-out samples, which change less often and are saved apart."""
        return {name: getattr(self, name) for name in PLAIN_STATE} | {
            "settings": asdict(self.settings),
            "classes": self.classes,
            "class_samples": self.class_samples,
            "labels": sorted(self._labels),
            "ids": torch.from_numpy(np.array(self._ids.order, np.int64)),
            "method": self.method.state(),
            "scoreboard": self.scoreboard.state(),
            "trend": msgspec.to_builtins(self.trend, str_keys=True),
        }

    def restore(self, state: State, held_out: State) -> Self:
        for name in PLAIN_STATE:
            setattr(self, name, state[name])
        self.class_numbers = {name: number for number, name in enumerate(state["classes"])}
        self.class_samples = state["class_samples"]
        self._labels = set(state["labels"])
        for key in state["ids"].tolist():
            self._ids.add(key)
        self.method.restore(state["method"])
        self.scoreboard.restore(state["scoreboard"])
        self.scoreboard.held_out.restore(held_out)
        self.trend = msgspec.convert(state["trend"], Trend, str_keys=True)
        return self

    def _receive(self, sample: Sample) -> None:
        key = id_key(sample.id)
        if key in self._ids:
            self.samples_repeated += 1
            return
        pixels = images.decode(sample.image, self.settings.image_size, self.limits)
        self.take(pixels, sample.label, key, sample.split)
        self._ids.add(key)
        link = f"{self.stream_sha256}\n{sample.split or ''}\n{sample.label}\n".encode()
        self.stream_sha256 = hashlib.sha256(link + sample.image).hexdigest()

    def _learn(self, image: Encoded, label: str, key: int) -> None:
        number = self.class_numbers.setdefault(label, len(self.class_numbers))
        if number == len(self.class_samples):
            self.class_samples.append(0)
        self.class_samples[number] += 1
        self.samples_seen += 1
        self.trend.arrive(number)
        self.method.learn(image, number, key)
        if self.scoreboard.due(self.samples_seen):
            self._evaluate()

    def _evaluate(self, marker: Marker | None = None) -> None:
        if self.samples_seen and len(self.scoreboard.held_out):
            self.method.evaluate(self.scoreboard, self.classes, marker)
            self.trend.score(self.scoreboard.history)
