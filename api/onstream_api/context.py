"""Builds the parts that the routes share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from anyio import to_thread

from onstream_api.http.access import Access
from onstream_api.http.bodies import BodyReader
from onstream_api.http.ignored import IgnoredParameters
from onstream_api.http.upload_budget import UploadBudget
from onstream_api.monitoring.answer_feed import AnswerFeed
from onstream_api.monitoring.bus_monitor import BusMonitor
from onstream_api.monitoring.late_labels import LateLabels
from onstream_api.monitoring.request_metrics import RequestMetrics
from onstream_api.monitoring.shifts import ShiftWatch
from onstream_api.review.queue import ReviewQueue
from onstream_api.serving.batcher import Batcher
from onstream_api.serving.frames import FrameAnswerer, Serving
from onstream_api.serving.judging import Judges
from onstream_api.serving.model_cache import ModelCache
from onstream_api.serving.recorder import Recorder
from onstream_api.settings import ServerSettings
from onstream_api.waiting import Waiter
from onstream_api.write_gate import WriteGate
from onstream_core.actions.writer import Writer
from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.control import NOTHING_TAUGHT
from onstream_core.doubt.report import ModelReport
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.doubt.verdicts import Judge
from onstream_core.errors import StateError
from onstream_core.library.following import Follower
from onstream_core.library.reading import Library
from onstream_core.snapshots.store import Snapshot, SnapshotStore

T = TypeVar("T")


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
        self._follower, self.erasure_note = Follower(bus), bus.erasure_note
        self.request_metrics = RequestMetrics()
        self.judges = Judges(verdicts.target_precision)
        self.review = ReviewQueue(bus, library, self.judge_in_service, self.judges.cameras, limits)
        self.late_labels = LateLabels(self.monitor, library)
        self.shifts = ShiftWatch(self.judges, library, self.report_in_service)
        self.decoders = ThreadPoolExecutor(settings.decoders, "decoder")
        self.batcher = Batcher(self.decoders, self.judges, settings.max_waiting, limits)
        self.frames = FrameAnswerer(
            frames_bus, self._serving, self.judges, self.batcher, settings, limits
        )
        self.feed = AnswerFeed(frames_bus, library, limits)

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
