"""Tells the world what the learner knows. It follows the clock, and never changes the learner."""

import math
import time
from collections.abc import Callable

from onstream_core.bus import Bus
from onstream_core.messages import Announcement, Report, Topic
from onstream_core.records import Record
from onstream_core.snapshots import Snapshot, SnapshotStore
from onstream_learner import results
from onstream_learner.loop import Loop

# In seconds:
REPORT_EVERY = 1.0
HEARTBEAT_EVERY = 5.0
IDLE_AFTER = 0.3

WRITING_SHARE = 0.05  # of the learner's time; large weights go out less often


class Publisher:
    def __init__(self, bus: Bus, store: SnapshotStore, on_report: Callable[[Report], None]) -> None:
        self._bus = bus
        self._store = store
        self._on_report = on_report
        announced = bus.latest(Announcement)
        self._version = max([announced.version if announced else 0, *store.numbers()])
        self._offset, self._moved_at = -1, -math.inf
        self._reported, self._reported_at = -1, -math.inf
        self._published, self._published_at = (0, 0), -math.inf
        self._rest = 0.0

    def tick(self, loop: Loop, now: float) -> None:
        if loop.position.offset != self._offset:
            self._offset, self._moved_at = loop.position.offset, now
        idle = now - self._moved_at >= IDLE_AFTER
        wait = max(0 if idle else loop.settings.publish_seconds, self._rest)
        published = now - self._published_at >= wait and self._publish_model(loop, now)
        unreported = self._offset != self._reported
        wait = (0 if idle else REPORT_EVERY) if unreported else HEARTBEAT_EVERY
        if published or now - self._reported_at >= wait:
            self._report(loop, running=True)
            self._reported, self._reported_at = self._offset, now

    def reject(self, record: Record, offset: int, reason: str) -> None:
        headers = record.headers | {"reason": reason.encode(), "offset": str(offset).encode()}
        self._bus.publish(Topic.REJECTS, [Record(record.value, record.key, headers)])

    def sign_off(self, loop: Loop) -> None:
        self._publish_model(loop, time.monotonic())
        self._report(loop, running=False)

    def _publish_model(self, loop: Loop, now: float) -> bool:
        """Returns whether there was anything new."""
        learner, started = loop.learner, time.monotonic()
        if (learned := (learner.samples_seen, learner.updates)) == self._published:
            return False
        self._version += 1
        self._store.save(Snapshot(self._version, learner.samples_seen, learner.model()))
        self._bus.send(
            Announcement(version=self._version, samples_seen=learner.samples_seen, time=time.time())
        )
        self._store.keep(self._store.numbers()[-loop.settings.keep_snapshots :])
        self._published, self._published_at = learned, now
        self._rest = (time.monotonic() - started) / WRITING_SHARE
        return True

    def _report(self, loop: Loop, *, running: bool) -> None:
        report = results.report(loop, running=running)
        self._bus.send(report)
        self._bus.commit(read=loop.position.offset, saved=loop.checkpoints.oldest_offset)
        self._on_report(report)
