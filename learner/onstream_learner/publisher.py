"""Tells the world what the learner knows. It follows the clock, and never changes the learner."""

import math
import time
from collections.abc import Callable

from onstream_core.bus import Bus
from onstream_core.errors import StateError
from onstream_core.images import RECORD_BYTES
from onstream_core.messages import Announcement, Report, Topic
from onstream_core.model import Model
from onstream_core.outages import Outage
from onstream_core.records import Entry, Record
from onstream_core.snapshots import Snapshot, SnapshotStore
from onstream_learner import results
from onstream_learner.lease import Lease
from onstream_learner.loop import Loop
from onstream_learner.rejects import RejectLog

# In seconds:
REPORT_EVERY = 1.0
HEARTBEAT_EVERY = 5.0
IDLE_AFTER = 0.3

WRITING_SHARE = 0.05  # of the learner's time; large weights or a slow store get fewer snapshots
HEADROOM = 50_000  # bytes for a reject's key and headers


class Publisher:
    def __init__(
        self, bus: Bus, store: SnapshotStore, lease: Lease, on_report: Callable[[Report], None]
    ) -> None:
        self._bus, self._store, self._lease, self._on_report = bus, store, lease, on_report
        self._announced: Announcement | None = None
        self._rejects = RejectLog()
        self._inherited = 0  # samples seen by the model that was in service at the start
        self._withheld = Outage("The last good model stays in service.", "publishing models again")
        self._seen, self._moved_at = (-1, False), -math.inf
        self._reported, self._reported_at = self._seen, -math.inf
        self._published, self._next_model_at, self._published_at = (0, 0), -math.inf, -math.inf

    def ready(self, loop: Loop) -> bool:
        if self._lease.held:
            return True
        loop.reader.check()  # A learner that cannot go on should not displace anyone.
        self._announced = self._bus.latest(Announcement)
        self._inherited = self._announced.samples_seen if self._announced else 0
        return self._lease.acquire()

    def tick(self, loop: Loop, now: float) -> None:
        if (seen := (loop.position.records, loop.reader.caught_up)) != self._seen:
            self._seen, self._moved_at = seen, now
        idle = now - self._moved_at >= IDLE_AFTER
        due = idle or now - self._published_at >= loop.settings.publish_seconds
        published = due and now >= self._next_model_at and self._publish_model(loop, now)
        wait = HEARTBEAT_EVERY if seen == self._reported else 0 if idle else REPORT_EVERY
        if published or now - self._reported_at >= wait:
            self._report(loop, running=True)
            self._reported, self._reported_at = seen, now
            # A topic that was made beforehand may not keep its last record.
            if idle and self._announced and not self._bus.latest(Announcement):
                self._bus.send(self._announced)

    def reject(self, entry: Entry, reason: str) -> None:
        record, place = entry.record, f"{entry.partition}:{entry.offset}".encode()
        if record.size > RECORD_BYTES + HEADROOM:  # It might not fit; its place still finds it.
            record = Record()
        headers = record.headers | {"reason": reason.encode(), "place": place}
        self._bus.publish(Topic.REJECTS, [Record(record.value, record.key or place, headers)])
        self._rejects.note(entry, reason)

    def sign_off(self, loop: Loop) -> None:
        if self._lease.held:
            self._publish_model(loop, time.monotonic())
            self._report(loop, running=False)

    def _publish_model(self, loop: Loop, now: float) -> bool:
        """Returns whether a new model went out."""
        learner, started = loop.learner, time.monotonic()
        learned = (learner.samples_seen, learner.updates)
        # After a crash, the model in service is better than this one until the replay passes it.
        behind = learner.samples_seen < self._inherited and not loop.reader.caught_up
        if behind or learned == self._published:
            return False
        try:
            model, made = learner.model(), time.monotonic()
            if model.frozen:
                self._store.save_backbone(model)
                started += time.monotonic() - made  # That cost does not recur.
            self._announce(loop, model)
        except StateError as error:
            self._withheld.note(error)
        else:
            self._withheld.end()
            self._published, self._published_at, self._inherited = learned, now, 0
        rest = (time.monotonic() - started) / WRITING_SHARE
        failed = self._withheld.ongoing
        self._next_model_at = now + max(rest, loop.settings.publish_seconds if failed else 0)
        return not failed

    def _announce(self, loop: Loop, model: Model) -> None:
        if not model.is_finite():
            raise StateError("training has diverged: start anew with a lower learning_rate")
        self._lease.confirm()
        # A version in the store may have been announced, even if the bus never confirmed it.
        version = max([self._announced.version if self._announced else 0, *self._store.versions()])
        announcement = self._store.save(Snapshot(version + 1, loop.learner.samples_seen, model))
        self._bus.send(announcement)
        self._announced = announcement
        self._store.prune(loop.settings.keep_snapshots)

    def _report(self, loop: Loop, *, running: bool) -> None:
        self._lease.confirm()
        report = results.report(loop, running=running)
        self._bus.send(report)
        self._bus.commit(report.offsets, saved=loop.checkpoints.oldest_offsets(loop.position.log))
        self._on_report(report)
