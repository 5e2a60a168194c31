"""The API's view of the bus: the newest model, the newest report and the lag.

One thread refreshes it. Requests only read it, so none of them waits on a broker that is away.
"""

import math
import threading
import time

from onstream_core.bus import Bus
from onstream_core.errors import BusDownError, BusError, SettingError, StateError
from onstream_core.messages import Announcement, Report, Topic
from onstream_core.outages import Outage
from onstream_core.records import Record, Sample
from onstream_core.snapshots import Snapshot, SnapshotStore

PATIENCE = 3  # seconds for which a question to the bus may go unanswered
PAUSE_FACTOR = 4


class Follower:
    """A snapshot is loaded whole and then swapped in by one assignment. A request that has read
    `snapshot` keeps that model until it is done."""

    def __init__(self, bus: Bus, store: SnapshotStore, learner_timeout: float) -> None:
        self.snapshot: Snapshot | None = None
        self.report = Report()
        self.informed = False  # whether the bus has ever been read
        self._bus, self._store, self._learner_timeout = bus, store, learner_timeout
        self.announced: Announcement | None = None  # of the snapshot in hand
        self._bus_outage = Outage("The API goes on answering.", "the API has the bus again")
        self._store_outage = Outage("The API goes on answering.", "loading models again")
        self._asked_at, self._retry_at = math.inf, -math.inf
        self._ends: list[int] = []
        self._taught = self._taught_before_ends = 0
        self._counting = threading.Lock()

    @property
    def learner_alive(self) -> bool:
        return self.report.running and time.time() - self.report.time < self._learner_timeout

    @property
    def bus_alive(self) -> bool:
        return not self._bus_outage.ongoing and time.monotonic() - self._asked_at < PATIENCE

    def lag(self) -> int | None:
        """Records that the learner has yet to report as read, or None while the bus is down."""
        unread = max(sum(self._ends) - sum(self.report.offsets), 0)
        return unread + self._taught - self._taught_before_ends if self.bus_alive else None

    def teach(self, sample: Sample) -> None:
        if not self.bus_alive:
            raise BusDownError("the bus is down, so the sample was not taken: send it again later")
        self._bus.publish(Topic.SAMPLES, [sample.record()])
        with self._counting:  # It counts as lag from now on, not just from the next refresh.
            self._taught += 1

    def newest_records(self, count: int) -> list[Record]:
        """From the end of each partition of `samples`. Unlike the rest, this asks the bus."""
        held = self._bus.offsets(Topic.SAMPLES)
        starts = {n: max(offsets.start, offsets.stop - count) for n, offsets in enumerate(held)}
        return [entry.record for entry in self._bus.read(Topic.SAMPLES, starts, count).entries]

    def refresh(self) -> None:
        """Catch up with the bus. If that fails, the model in hand goes on serving."""
        taught, self._asked_at = self._taught, time.monotonic()
        try:
            # In this order, so that a report never runs ahead of the model published before it.
            report, announced = self._bus.latest(Report), self._bus.latest(Announcement)
            ends = [held.stop for held in self._bus.offsets(Topic.SAMPLES)]
        except BusError as error:
            self._bus_outage.note(error)
            return
        finally:
            self._asked_at = math.inf
        self._bus_outage.end()
        self._ends, self._taught_before_ends = ends, taught
        if announced and announced != self.announced:
            self._load(announced)
        self.report, self.informed = report or self.report, True

    def _load(self, announced: Announcement) -> None:
        if (started := time.monotonic()) < self._retry_at:
            return
        try:
            self.snapshot, self.announced = self._store.load(announced), announced
        except (StateError, SettingError) as error:
            self._store_outage.note(error)
            # A store that is slow to fail must not keep the reports from being read.
            self._retry_at = started + PAUSE_FACTOR * (time.monotonic() - started)
        else:
            self._store_outage.end()
