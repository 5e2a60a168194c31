"""Polls the bus for what the learner, the join and the operator last published."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from onstream_api.monitoring.bus_health import BusHealth
from onstream_api.monitoring.lag import LagCounter
from onstream_core.bus import Bus
from onstream_core.bus.backlog import Backlog
from onstream_core.bus.tail import Tail
from onstream_core.control import Catalogue
from onstream_core.errors import BusError
from onstream_core.wire.messages import Announcement, Claim, Pin, Report
from onstream_core.wire.receipts import Receipt
from onstream_core.wire.tally import DEFAULT_WINDOW, TALLIES_AT_START, Tally

SLOW_CHECK_SECONDS = 1  # between checks that cost the bus more than a poll
LEARNER_START_SECONDS = 300  # which may include downloading a backbone
LEARNER_RESTART_SECONDS = 60


class BusMonitor:
    """One thread calls `poll`. Requests only read the result, so they never wait for a broker."""

    def __init__(
        self, bus: Bus, heartbeat_timeout: float, on_catalogue: Callable[[Catalogue], None]
    ) -> None:
        self.health, self.lag_counter = BusHealth(), LagCounter()
        self.has_read_bus = False
        self.report = Report()
        self.receipts: dict[str, Receipt] = {}  # of the latest report, by ticket
        self.catalogue = Catalogue.of(None, None, None)
        self.tallies: dict[int, Tally] = {}  # by partition
        self._bus, self._timeout, self._on_catalogue = bus, heartbeat_timeout, on_catalogue
        self._reports, self._claims = Tail(bus, Report), Tail(bus, Claim)
        self._models, self._pins = Tail(bus, Announcement), Tail(bus, Pin)
        self._tallies = Tail(bus, Tally, TALLIES_AT_START)
        self._claim_time, self._created_at, self._has_met_learner = 0.0, time.monotonic(), False
        self._restarts_by = -math.inf
        self._backlog, self._checked_at = Backlog(bus), -math.inf
        # The shares of the topic's retention that unread samples take: by size, and by size or age.
        self.retention_size_used = 0.0
        self.retention_used: float | None = None

    @property
    def learner_alive(self) -> bool:
        """A busy learner sends reports. An idle one only renews its claim."""
        heartbeat = max(self.report.time, self._claim_time)
        return self.report.running and time.time() - heartbeat < self._timeout

    @property
    def learner_starting(self) -> bool:
        """Whether this API is new and has yet to hear from a learner, or expects a restart."""
        now = time.monotonic()
        is_new = now - self._created_at < LEARNER_START_SECONDS and not self._has_met_learner
        return (is_new or now < self._restarts_by) and not self.learner_alive

    def expect_restart(self) -> None:
        if self.learner_alive:
            self._restarts_by = time.monotonic() + LEARNER_RESTART_SECONDS

    def has_learned(self, log: str, offsets: Mapping[int, int]) -> bool:
        """Whether the learner has read up to these offsets. Another log has been replaced."""
        read = dict(enumerate(self.report.offsets))
        return log != self._bus.identity or all(read.get(n, 0) >= at for n, at in offsets.items())

    @property
    def join_alive(self) -> bool:
        """Whether every partition has a live join worker."""
        heartbeats = [tally.time for tally in self.tallies.values()]
        return time.time() - min(heartbeats, default=0) < self._timeout

    @property
    def join_window(self) -> float:
        return min((tally.window for tally in self.tallies.values()), default=DEFAULT_WINDOW)

    @property
    def lag(self) -> int | None:
        """Records that the learner has not read yet, or None while the bus cannot be read."""
        return self.lag_counter.unread(self.report) if self.health.readable else None

    def poll(self) -> None:
        """Read what is new. If the bus fails, the values from the last good poll remain."""
        try:
            with self.health.reading():
                # The report is read first, so that it is never newer than the model.
                report, newest = self._reports.latest(), self._models.latest()
                catalogue = Catalogue.of(report, newest, self._pins.latest())
                claim, tallies = self._claims.latest(), self._tallies.read_new()
                self.lag_counter.poll(self._bus)
        except BusError:
            for tail in self._reports, self._claims, self._models, self._pins, self._tallies:
                tail.rewind()
            return
        # The model is loaded before the report is shown, so a lag of zero means it is served.
        self._on_catalogue(catalogue)
        if report and report is not self.report:
            self.receipts = {receipt.ticket: receipt for receipt in report.receipts}
        self.report, self.catalogue = report or self.report, catalogue
        self.tallies = self.tallies | {tally.partition: tally for tally in tallies}
        self._claim_time = claim.time if claim else 0.0
        self.has_read_bus = True
        self._has_met_learner |= self.learner_alive
        if time.monotonic() - self._checked_at >= SLOW_CHECK_SECONDS:
            self._check_writable()
            self._measure_backlog()
            self._checked_at = time.monotonic()

    def _check_writable(self) -> None:
        with suppress(BusError), self.health.writing():
            self._bus.check_writable()

    def _measure_backlog(self) -> None:
        backlog = self._backlog
        with suppress(BusError):  # The next poll reports an outage.
            backlog.update(self.report.offsets)
            self.retention_size_used = backlog.size_share
            expires = any(backlog.retention)
            self.retention_used = max(backlog.size_share, backlog.age_share) if expires else None
