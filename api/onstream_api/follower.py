"""The API's view of the learner: its newest model and its newest report."""

import logging
import time

from onstream_core.bus import Bus
from onstream_core.errors import BusError, StateError
from onstream_core.messages import Announcement, Report, Topic
from onstream_core.snapshots import Snapshot, SnapshotStore

log = logging.getLogger(__name__)


class Follower:
    """A snapshot is loaded whole and then swapped in by one assignment. A request that has read
    `snapshot` keeps that model until it is done."""

    def __init__(self, bus: Bus, store: SnapshotStore, learner_timeout: float) -> None:
        self.bus = bus
        self.snapshot: Snapshot | None = None
        self.report = Report()
        self._store = store
        self._learner_timeout = learner_timeout
        self._trouble = ""

    @property
    def learner_alive(self) -> bool:
        return self.report.running and time.time() - self.report.time < self._learner_timeout

    def lag(self) -> int | None:
        """Records that the learner has yet to report as read, or None if the bus is down."""
        try:
            return max(self.bus.offsets(Topic.SAMPLES).stop - self.report.offset, 0)
        except BusError:
            return None

    def refresh(self) -> None:
        """Catch up with the bus. If that fails, the model in hand goes on serving."""
        try:
            # In this order, so that a report never runs ahead of the model published before it.
            report = self.bus.latest(Report) or self.report
            try:
                self._follow(self.bus.latest(Announcement))
            finally:
                self.report = report
        except (BusError, StateError) as error:
            if str(error) != self._trouble:
                log.warning("cannot follow the learner: %s; check --bus and --state", error)
            self._trouble = str(error)
        else:
            self._trouble = ""

    def _follow(self, announced: Announcement | None) -> None:
        if announced and (self.snapshot is None or announced.version > self.snapshot.version):
            self.snapshot = self._store.load(announced.version)
