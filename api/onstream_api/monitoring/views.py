"""The newest frame of each camera and sensor, with the answer of the model in service."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from onstream_api.serving.frames import Serving
from onstream_api.serving.judging import Judges
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.errors import LibraryError, SampleError, StateError
from onstream_core.library.cameras import View, read_views, write_views
from onstream_core.library.reading import Library, require
from onstream_core.library.transaction import writing
from onstream_core.networks.model import Floats, Outputs
from onstream_core.wire.feedback import Answer, Details
from onstream_core.wire.layout import MAX_SENSORS
from onstream_core.wire.records import Record

MAX_VIEWS = MAX_SENSORS + 32
# In seconds:
SAVE_EVERY = 600
ANSWER_FOR = 0.1  # at a time, so that new frames do not wait
REORDERED_WITHIN = 10  # Partitions can deliver one camera's frames out of order.
NO_ANSWER = dict.fromkeys(
    ["label", "confidence", "verdict", "novelty", "abnormal", "abnormality", "model_version"]
)


@dataclass(frozen=True, eq=False)
class Seen:
    answer: Answer
    image: bytes  # empty if it was not recorded
    space: str = ""
    features: Floats | None = None
    distance: float = 1.0  # to the nearest photo that was taught

    @classmethod
    def of(cls, answer: Answer, record: Record) -> "Seen":
        """Any client can write to the topic, so the features may be missing or damaged."""
        with suppress(ValueError):
            if (details := Details.of(record)) and details.features:
                features = np.nan_to_num(np.frombuffer(details.features, "<f2")).astype(np.float32)
                return cls(answer, record.value, details.space, features, details.distance)
        return cls(answer, record.value)


class Views:
    """One thread changes it, and any may call `current`. `serving` is as for `FrameAnswerer`."""

    def __init__(
        self,
        library: Library | None,
        serving: Callable[[], Serving | None],
        judges: Judges,
        limits: Limits,
    ) -> None:
        self._library, self._serving, self._judges, self._limits = library, serving, judges, limits
        self._seen: OrderedDict[str, Seen] = OrderedDict()  # the least recently heard first
        self._saved: set[View] | None = None  # None until the library has been read
        self._saved_at = -math.inf

    def current(self) -> dict[str, Seen]:
        """By the name of the sensor, or else of the camera."""
        return self._seen.copy()

    def hear(self, answer: Answer, record: Record) -> None:
        """An answer from another time always counts, since a clock may have been set back."""
        name = answer.sensor or str(answer.camera)
        old = self._seen[name].answer if name in self._seen else answer
        if answer.taken >= old.taken or abs(answer.time - old.time) > REORDERED_WITHIN:
            self._seen[name] = Seen.of(answer, record)
            self._seen.move_to_end(name)
            if len(self._seen) > MAX_VIEWS:
                self._seen.popitem(last=False)

    def answer_again(self) -> Iterator[Answer]:
        """Renew some answers that another model gave. Yields those that say something new."""
        try:
            serving, deadline = self._serving(), time.monotonic() + ANSWER_FOR
        except StateError:
            return
        for name, old in self.current().items():
            is_stale = old.answer.model_version != (serving and serving.version)
            if is_stale and old.image and time.monotonic() < deadline:
                self._seen[name] = self._answered(old, serving)
                new = self._seen[name].answer
                if (new.label, new.verdict) != (old.answer.label, old.answer.verdict):
                    yield new

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= SAVE_EVERY:
            self.save()

    def save(self) -> None:
        """Keep the frames in the library, so that a quiet camera's outlasts a restart."""
        with suppress(LibraryError):
            library = require(self._library)
            if self._saved is None:
                self._saved = {*(stored := read_views(library))}
                earlier = {view.name: Seen(*view) for view in stored}
                self._seen = OrderedDict([*(earlier | self._seen).items()][-MAX_VIEWS:])
            if (views := {View(s.answer, s.image) for s in self._seen.values()}) != self._saved:
                with writing(library, self._limits) as transaction:
                    write_views(transaction, views)
                self._saved, self._saved_at = views, time.monotonic()

    def _answered(self, seen: Seen, serving: Serving | None) -> Seen:
        blank = replace(seen, answer=msgspec.structs.replace(seen.answer, **NO_ANSWER))
        if not serving:
            return blank
        judge, model, features = serving.judge, serving.judge.model, seen.features
        lasts = model.frozen and not model.uses_patches and seen.space == judge.space
        if lasts and features is not None and len(features) == model.width:
            outputs = Outputs(model.classify(features[None]), features[None])
        else:
            try:
                outputs = model.run(images.decode(seen.image, model.size, self._limits)[None])
            except SampleError:
                return replace(blank, image=b"")
        ((label, confidence),) = model.likeliest(outputs.probabilities[0], 1)
        camera, (sighting,) = str(seen.answer.camera), judge.look(outputs)
        judgement = self._judges.cameras.verdict(camera, judge, sighting)
        answer = msgspec.structs.replace(
            seen.answer,
            label=label,
            confidence=confidence,
            verdict=judgement.verdict,
            novelty=judgement.novelty,
            abnormal=judgement.abnormal,
            abnormality=judgement.abnormality,
            model_version=serving.version,
        )
        return Seen(answer, seen.image, judge.space, outputs.features[0], judgement.distance)
