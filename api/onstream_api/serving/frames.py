"""Answers the topic `frames`, in batches, and writes the answers to `predictions`."""

import dataclasses
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from onstream_api.serving.batcher import Batcher, Result
from onstream_api.serving.judging import Judges
from onstream_api.serving.recorder import image_to_record
from onstream_api.settings import ServerSettings
from onstream_core import images
from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.doubt import pixel_features
from onstream_core.doubt.verdicts import NO_MODEL, Judge
from onstream_core.errors import BusDownError, OnstreamError, SampleError, StateError
from onstream_core.networks.model import CHUNK
from onstream_core.outages import REFUSAL_PAUSE, RETRY_SECONDS, OutageLog
from onstream_core.wire import feedback
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Entry, Record

PASSES_PER_THREAD = 16  # through the model, between two commits
MAX_BATCH = 256
MAX_LOGGED_REJECTS = 20
# In seconds:
MAX_YIELD = 1  # that a pass waits for requests, so that a saturated API still answers some frames
MEASURE_LAG_EVERY = 1

log = logging.getLogger(__name__)


class Outcome(StrEnum):
    ANSWERED = "answered"
    NO_MODEL = "no_model"
    REJECTED = "rejected"


class Serving(NamedTuple):
    judge: Judge
    version: int


class Replies(NamedTuple):
    answers: list[Record]
    rejects: list[Record]


class FrameAnswerer:
    """A batch is committed only once its answers are written, so a kill can only repeat some.

    `serving` returns None if no model exists, and raises `StateError` if frames should wait.
    """

    def __init__(
        self,
        bus: Bus,
        serving: Callable[[], Serving | None],
        judges: Judges,
        batcher: Batcher,
        settings: ServerSettings,
        limits: Limits,
    ) -> None:
        self.lag: int | None = None  # of all replicas together, as last measured
        self.outcomes = Counter[Outcome]()
        self._bus, self._serving, self._judges, self._batcher = bus, serving, judges, batcher
        self._settings, self._limits = settings, limits
        self._pool_of = cache(partial(ThreadPoolExecutor, thread_name_prefix="frames"))
        self._measured_at = -math.inf

    def run(self, stop: threading.Event) -> None:
        refusal = OutageLog("Frames are not answered; all else works.", "frames are answered again")
        outage, pause = OutageLog("Frames wait on their topic."), 0.0
        while not stop.wait(pause):
            try:
                self.answer_batch()
            except StateError:  # The model cache reports it.
                pause = RETRY_SECONDS
            except BusDownError as error:
                outage.note(error)
                pause = RETRY_SECONDS
            except Exception as error:  # Even an unforeseen failure must not end this thread.
                refusal.note(error if isinstance(error, OnstreamError) else Exception(repr(error)))
                pause = REFUSAL_PAUSE
            else:
                outage.end()
                refusal.end()
                pause = 0

    def answer_batch(self) -> int:
        """Returns the number of records that it has dealt with."""
        if time.monotonic() - self._measured_at >= MEASURE_LAG_EVERY:
            self.lag, self._measured_at = self._bus.frames_lag(), time.monotonic()
        per_pass, threads = CHUNK, self._settings.decoders
        if serving := self._serving():
            model = serving.judge.model
            per_pass, threads = model.batch_size, max(threads, model.workers)
        limit = min(PASSES_PER_THREAD * threads * per_pass, MAX_BATCH)
        with self._bus.take_frames(limit) as entries:
            passes = (entries[n : n + per_pass] for n in range(0, len(entries), per_pass))
            replies = [*self._pool_of(threads).map(partial(self._reply, serving), passes)]
            if answers := [record for part in replies for record in part.answers]:
                self._bus.publish_answers(answers)
            if rejects := [record for part in replies for record in part.rejects]:
                self._bus.publish(Topic.REJECTS, rejects)
        self.outcomes[Outcome.ANSWERED if serving else Outcome.NO_MODEL] += len(answers)
        self._count_rejects(rejects)
        return len(entries)

    def _reply(self, serving: Serving | None, entries: list[Entry]) -> Replies:
        """Decode some frames, and pass them through the model together."""
        side = serving.judge.model.size if serving else pixel_features.SIDE
        frames, pixels, rejects, deadline = [], [], [], time.monotonic() + MAX_YIELD
        for entry in entries:
            self._let_requests_go_first(deadline)
            try:
                frame = Frame.parse(entry, self._limits, time.time())
                decoded = images.decode(frame.image, side, self._limits)
                frames.append(self._as_recorded(frame, side))
                pixels.append(decoded)
            except SampleError as error:
                rejects.append(entry.rejected(f"on frames: {error}"))
        self._let_requests_go_first(deadline)
        results = self._results(frames, np.stack(pixels), serving) if pixels else ()
        pairs = zip(frames, results, strict=True)
        return Replies([self._record(*pair, serving) for pair in pairs], rejects)

    def _let_requests_go_first(self, deadline: float) -> None:
        self._batcher.idle.wait(deadline - time.monotonic())

    def _as_recorded(self, frame: Frame, side: int) -> Frame:
        keeps = self._settings.record_predictions
        image = image_to_record(frame.image, side, self._limits) if keeps else b""
        return dataclasses.replace(frame, image=image)

    def _results(
        self, frames: list[Frame], pixels: images.Pixels, serving: Serving | None
    ) -> Iterator[Result]:
        if not serving:
            yield from (Result(image, [], pixel_features.of(image), NO_MODEL) for image in pixels)
            return
        model = serving.judge.model
        outputs = model.run(pixels)
        judgements = self._judges.answer(serving.judge, outputs, [frame.camera for frame in frames])
        for image, row, features, judgement in zip(pixels, *outputs[:2], judgements, strict=True):
            yield Result(image, model.likeliest(row, feedback.GUESSES), features, judgement)

    def _record(self, frame: Frame, result: Result, serving: Serving | None) -> Record:
        label, version, space = "", 0, pixel_features.SPACE
        if serving:
            label, version, space = result.likeliest[0][0], serving.version, serving.judge.space
        details = result.details(space)
        if not self._settings.record_predictions:
            details = replace(details, features=b"")
        record = feedback.prediction(frame.id, frame.image, label, version, time.time(), details)
        record.headers.update(frame.answer_headers())
        return record

    def _count_rejects(self, rejects: list[Record]) -> None:
        for reject in rejects:
            self.outcomes[Outcome.REJECTED] += 1
            if self.outcomes[Outcome.REJECTED] <= MAX_LOGGED_REJECTS:
                place, reason = (reject.headers[name].decode() for name in ("place", "reason"))
                log.warning("rejected the record %s %s", place, reason)
