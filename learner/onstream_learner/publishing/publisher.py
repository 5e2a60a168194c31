"""Passes on what the learner does: as snapshots, reports and heartbeats, and to the library.

It never changes the learner.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from onstream_core.background import BackgroundJob
from onstream_core.bus import Bus
from onstream_core.corrections.rules import Decision
from onstream_core.errors import DiskFullError, StateError
from onstream_core.outages import OutageLog
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement, Report, Topic
from onstream_core.wire.receipts import Outcome, Receipt, ticket_of
from onstream_core.wire.records import Entry
from onstream_learner.evaluation.assessing import Material
from onstream_learner.learner import Learner
from onstream_learner.library.keeper import LibraryKeeper
from onstream_learner.publishing import results
from onstream_learner.publishing.assessor import Assessor
from onstream_learner.publishing.lease import Lease
from onstream_learner.publishing.receipts import RecentReceipts
from onstream_learner.publishing.rejects import RejectLog
from onstream_learner.publishing.snapshots import Candidate, SnapshotPublisher
from onstream_learner.runtime.loop import Loop

# In seconds:
REPORT_EVERY = 1.0
RECEIPTS_EVERY = 0.05  # between reports, while writers are waiting
HEARTBEAT_EVERY = 5.0
IDLE_AFTER = 0.3

WRITING_SHARE = 0.2  # Snapshots take at most this share of the time, so slow ones are rarer.


class Steps(NamedTuple):
    """The weights, and their score on the test split, change only when one of these does."""

    samples: int = 0
    updates: int = 0
    corrections: int = 0
    test_changes: int = 0

    @classmethod
    def of(cls, learner: Learner) -> "Steps":
        tests = learner.scoreboard.held_out.test_changes
        return cls(learner.samples_seen, learner.updates, learner.corrections, tests)


class Publisher:
    """Decides on the learner's thread, and leaves writes to the bus and the store to `job`."""

    def __init__(
        self,
        bus: Bus,
        store: SnapshotStore,
        library: LibraryKeeper | None,
        lease: Lease,
        on_report: Callable[[Report], None],
        job: BackgroundJob,
    ) -> None:
        self._bus, self._store, self._lease, self._on_report = bus, store, lease, on_report
        self._library, self._job = library, job
        self._rejects, self._receipts = RejectLog(), RecentReceipts()
        self._assessor = Assessor()
        self._samples_at_start = 0  # seen by the model that was in service at the start
        self._store_outage = OutageLog(
            "The model in service is unchanged.", "publishing models again"
        )
        self._activity, self._active_at = (-1, False, 0.0), -math.inf
        self._reported_activity, self._reported_at = self._activity, -math.inf
        self._last_report = b""  # as it was sent, but without its time
        self._evaluations, self._evaluated_steps = 0, Steps()
        self._published_steps = Steps()
        self._next_model_at = self._published_at = -math.inf

    def ready(self, loop: Loop) -> bool:
        if self._lease.held:
            return True
        loop.reader.check()  # A learner that cannot read its log must not displace another.
        self._loop = loop
        self._snapshots = SnapshotPublisher(
            self._bus, self._store, self._lease, loop.folder, loop.settings
        )
        announced = self._snapshots.announced
        self._samples_at_start = announced.samples_seen if announced else 0
        if self._lease.acquire() and self._library:
            self._library.start(loop.learner)
        return self._lease.held

    def applied(self, loop: Loop, entry: Entry, decision: Decision) -> None:
        if self._library:
            self._library.note(decision, loop.learner)
        elif decision.outcome is Outcome.CONFLICT:  # A library would reject it.
            self.reject(entry, str(decision.detail))
        if decision.outcome and (ticket := ticket_of(entry.record)):
            self._receipts.add(Receipt(ticket, decision.outcome, decision.label, decision.detail))

    def before_checkpoint(self) -> None:
        if self._library:
            self._library.wait()

    def tick(self, loop: Loop, now: float) -> None:
        board = loop.learner.scoreboard
        if board.evaluations != self._evaluations:  # The record that was just applied started one.
            self._evaluations, self._evaluated_steps = board.evaluations, Steps.of(loop.learner)
        activity = loop.position.records, loop.reader.caught_up, board.seconds
        if activity != self._activity:
            self._activity, self._active_at = activity, now
        if self._library:
            self._library.eraser.tick(loop, partial(loop.save, self), now)
        if not self._job.is_free():
            return
        idle = now - self._active_at >= IDLE_AFTER
        model_due = idle or now - self._published_at >= loop.settings.publish_seconds
        with_model = model_due and now >= self._next_model_at and self._has_new_model(loop)
        if self._receipts.has_unsent:
            report_interval = RECEIPTS_EVERY
        elif activity == self._reported_activity:
            report_interval = HEARTBEAT_EVERY
        else:
            report_interval = 0 if idle else REPORT_EVERY
        if with_model or now - self._reported_at >= report_interval:
            self._start_publishing(loop, now, with_model=with_model, running=True, idle=idle)
            self._reported_activity, self._reported_at = activity, now

    def reject(self, entry: Entry, reason: str) -> None:
        try:
            self._bus.publish(Topic.REJECTS, [entry.rejected(reason)])
        except DiskFullError:
            # The loop retries this record without ticking, but reports can still be written.
            self.tick(self._loop, time.monotonic())
            raise
        self._rejects.note(entry, reason)

    def sign_off(self, loop: Loop) -> None:
        """Publish the final model, and a report that the learner has stopped."""
        if self._lease.held:
            self._job.wait()
            with_model = self._has_new_model(loop)
            self._start_publishing(loop, time.monotonic(), with_model=with_model, running=False)
            self._job.wait()
            if self._library:
                self._library.eraser.erase(loop, partial(loop.save, self))

    def _has_new_model(self, loop: Loop) -> bool:
        learner = loop.learner
        # After a crash, the model in service is better than this one until the replay passes it.
        replaying = learner.samples_seen < self._samples_at_start and not loop.reader.caught_up
        relearning = self._samples_at_start and loop.position.relearn_from is not None
        changed = Steps.of(learner) != self._published_steps or self._assessor.is_stale
        if not learner.known.rows:  # The model is withdrawn once its last class is taken back.
            announced = self._snapshots.announced
            changed = bool(learner.corrections and announced and not announced.empty)
            replaying = bool(self._samples_at_start) and not loop.reader.caught_up
        return changed and not (replaying or relearning)

    def _start_publishing(
        self, loop: Loop, now: float, *, with_model: bool, running: bool, idle: bool = False
    ) -> None:
        started, settings, steps = time.monotonic(), loop.settings, Steps.of(loop.learner)
        candidate = self._candidate(loop) if with_model and loop.learner.known.rows else None
        action_start = loop.position.last_action.start
        # A learner with nothing more to learn has time for a new assessment.
        is_resting = idle or not running or steps == self._published_steps
        is_assessed = candidate and (is_resting or self._assessor.is_due(now))
        material = loop.learner.material() if is_assessed else None
        is_awaited = self._receipts.has_unsent or not running
        report = replace(results.report(loop, running=running), receipts=self._receipts.take())
        saved = loop.checkpoints.oldest_offsets(loop.position.log)

        def publish() -> None:
            if candidate:
                self._publish_model(
                    candidate, material, steps, now, started, settings.publish_seconds
                )
            elif with_model:
                self._snapshots.withdraw(action_start)
                self._published_steps = steps
            if is_awaited and self._library:  # A writer that has its receipt may look there next.
                self._library.wait()
            self._publish_report(replace(report, models=self._snapshots.kept), saved)
            # A topic that someone else created may let its last record expire.
            if idle and self._snapshots.announced and not self._bus.latest(Announcement):
                self._bus.send(self._snapshots.announced)

        self._job.start(publish)

    def _candidate(self, loop: Loop) -> Candidate:
        learner, board = loop.learner, loop.learner.scoreboard
        is_evaluated = Steps.of(learner) == self._evaluated_steps and board.job.is_free()
        accuracy = board.history.accuracy if is_evaluated else None
        guarded = loop.settings.max_accuracy_drop is not None
        return Candidate.of(learner, loop.position, accuracy, guarded=guarded)

    def _publish_model(
        self,
        candidate: Candidate,
        material: Material | None,
        steps: Steps,
        now: float,
        started: float,
        retry_after: float,
    ) -> None:
        try:
            # A backbone is written only once, and assessments have their own share of the time.
            uncounted_from = time.monotonic()
            self._store.save_backbone(candidate.model)
            assessment = self._assessor.assessment_for(candidate.model, material)
            started += time.monotonic() - uncounted_from
            self._snapshots.publish(candidate, assessment)
        except StateError as error:
            self._store_outage.note(error)
        else:
            self._store_outage.end()
            self._published_steps, self._published_at, self._samples_at_start = steps, now, 0
        pause = (time.monotonic() - started) / WRITING_SHARE
        self._next_model_at = now + max(pause, retry_after if self._store_outage.ongoing else 0)

    def _publish_report(self, report: Report, saved: tuple[int, ...]) -> None:
        wanted: tuple[int, ...] = ()
        if self._library:
            report = replace(report, library=self._library.status(report.offsets))
            wanted = self._library.needed_offsets(len(report.offsets))
        content = replace(report, time=0.0).record().value
        is_repeat = content == self._last_report
        if is_repeat and any(self._bus.offsets(Topic.REPORTS)):  # It may have expired.
            self._lease.renew()
        else:
            self._lease.confirm()
            self._bus.send(report)
            self._last_report = content
            self._on_report(report)
        self._bus.commit(report.offsets, saved, wanted)
