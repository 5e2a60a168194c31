"""Builds the parts that the routes of one classifier share."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeVar

from anyio import to_thread

from onstream_api.http.access import Access
from onstream_api.http.bodies import BodyReader
from onstream_api.http.ignored import IgnoredParameters
from onstream_api.http.upload_budget import UploadBudget
from onstream_api.monitoring.answer_feed import AnswerFeed
from onstream_api.monitoring.bus_monitor import BusMonitor
from onstream_api.monitoring.doubt_metrics import DoubtMetrics
from onstream_api.monitoring.frame_metrics import FrameMetrics
from onstream_api.monitoring.late_labels import LateLabels
from onstream_api.monitoring.metrics import (
    ApiMetrics,
    FeedbackMetrics,
    LearningMetrics,
    LibraryMetrics,
)
from onstream_api.monitoring.request_metrics import RequestMetrics
from onstream_api.monitoring.shifts import OnReport, ShiftWatch
from onstream_api.monitoring.views import Views
from onstream_api.review.queue import ReviewQueue
from onstream_api.serving.batcher import Batcher
from onstream_api.serving.frames import FrameAnswerer, Serving
from onstream_api.serving.judging import Judges
from onstream_api.serving.model_cache import ModelCache
from onstream_api.serving.recorder import Recorder
from onstream_api.settings import ApiConfig, ServerSettings
from onstream_api.waiting import Waiter
from onstream_api.write_gate import WriteGate
from onstream_core.actions.writer import Writer
from onstream_core.background import in_background
from onstream_core.bus import Bus, open_bus
from onstream_core.config.limits import Limits
from onstream_core.control import NOTHING_TAUGHT
from onstream_core.doubt.report import ModelReport
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.doubt.verdicts import Judge
from onstream_core.errors import StateError
from onstream_core.library.following import Follower
from onstream_core.library.reading import Library, open_library
from onstream_core.snapshots.store import Snapshot, SnapshotStore

T = TypeVar("T")

POLL_SECONDS = 0.1
OUTAGE_POLL_SECONDS = 0.5


class Context:
    """`frames_bus` is a second client, so that its refusals and reads never hold up a request."""

    def __init__(
        self,
        bus: Bus,
        frames_bus: Bus,
        store: SnapshotStore,
        library: Library | None,
        settings: ServerSettings,
        verdicts: VerdictSettings,
        limits: Limits,
    ) -> None:
        self.library, self.settings, self.limits = library, settings, limits
        self.access = Access(settings)
        self.ignored = IgnoredParameters()
        self.bodies = BodyReader(self.ignored)
        self.uploads = UploadBudget(limits)
        self.models = ModelCache(store)
        self.monitor = BusMonitor(bus, settings.learner_timeout, self.models.update)
        self.write_gate, self.waiter = WriteGate(bus, self.monitor), Waiter(self.monitor)
        self.recorder = Recorder(bus, limits)
        self.bus, self._follower, self.erasure_note = bus, Follower(bus), bus.erasure_note
        self.request_metrics = RequestMetrics()
        self.judges = Judges(verdicts.target_precision, verdicts.max_miss)
        self.review = ReviewQueue(bus, library, self.judge_in_service, self.judges.cameras, limits)
        self.late_labels = LateLabels(self.monitor, library)
        self.shifts = ShiftWatch(self.judges, library, self.report_in_service)
        self.decoders = ThreadPoolExecutor(settings.decoders, "decoder")
        self.batcher = Batcher(self.decoders, self.judges, settings.max_waiting, limits)
        self.frames = FrameAnswerer(
            frames_bus, self._serving, self.judges, self.batcher, settings, limits
        )
        self.views = Views(library, self._serving, self.judges, limits)
        self.feed = AnswerFeed(frames_bus, self.views)
        self.collectors = (
            ApiMetrics(self.monitor, self.recorder),
            LearningMetrics(self.monitor, self.models, settings.max_metric_classes),
            FeedbackMetrics(self.monitor, self.late_labels),
            LibraryMetrics(self.monitor),
            DoubtMetrics(
                self.monitor, self.late_labels, self.judges, self.review, self.report_in_service
            ),
            FrameMetrics(self.frames),
            self.request_metrics,
        )

    def working(self, on_report: OnReport = lambda _: None) -> AbstractContextManager[None]:
        """Runs the threads that work beside the routes."""
        return in_background(
            recorder=self.recorder.run,
            review=self.review.run,
            shifts=partial(self.shifts.run, on_report=on_report),
            frames=self.frames.run,
            feed=self.feed.run,
        )

    def poll_until(self, is_done: Callable[[], bool]) -> None:
        """Polls the bus, and loads models."""
        while not is_done():
            self.monitor.poll()
            time.sleep(POLL_SECONDS if self.monitor.health.readable else OUTAGE_POLL_SECONDS)

    async def write(self, action: str | None, edit: Callable[[Writer], T]) -> T:
        """Call `edit` on another thread, to write a part of the action of this id, or a new one."""

        def write() -> T:
            writer = Writer(self._follower, self.library, self.limits, action, self.monitor.report)
            with self.write_gate.open(samples=True):
                result = edit(writer)
            self.monitor.lag_counter.add_published(writer.published)
            return result

        return await to_thread.run_sync(write)

    def end_waits(self) -> None:
        """End the streams and the waits for the learner, so that the server can stop."""
        self.feed.close()
        self.waiter.is_closed = True

    def judge(self, snapshot: Snapshot) -> Judge:
        return self.judges.of(snapshot, self.late_labels.audits)

    def judge_in_service(self) -> Judge | None:
        return self.judge(snapshot) if (snapshot := self.models.snapshot) else None

    def report(self, snapshot: Snapshot) -> ModelReport:
        counts = self.late_labels.counts()  # It also renews the judge's audits.
        return ModelReport.on(self.judge(snapshot), snapshot.version, counts, self.judges.cameras)

    def report_in_service(self) -> ModelReport | None:
        return self.report(snapshot) if (snapshot := self.models.snapshot) else None

    def require_snapshot(self) -> Snapshot:
        """Return the snapshot being served, or raise `StateError` with the reason there is none."""
        problem = self.models.problem  # Read first: a load that ends now clears it.
        if snapshot := self.models.snapshot:
            return snapshot
        if self.models.is_withdrawn:
            problem = NOTHING_TAUGHT
        if not problem and not self.monitor.health.readable:
            problem = "no model is loaded, because the bus cannot be read: see the API's log"
        raise StateError(problem or "there is no model yet: teach an image, or try again soon")

    def _serving(self) -> Serving | None:
        """None only if it is certain that there is no model, rather than one yet to be loaded."""
        if self.monitor.has_read_bus and not (self.models.problem or self.models.snapshot):
            return None
        snapshot = self.require_snapshot()
        return Serving(self.judge(snapshot), snapshot.version)


@contextmanager
def open_context(config: ApiConfig) -> Iterator[Context]:
    with open_bus(config) as bus, open_bus(config) as frames_bus:
        store, library = SnapshotStore(config.storage), open_library(config)
        yield Context(
            bus, frames_bus, store, library, config.server, config.verdicts, config.limits
        )
    if library:
        library.database.close()
