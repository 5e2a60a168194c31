"""The way that a request writes to the bus."""

from collections.abc import Iterator
from contextlib import contextmanager

from onstream_api.monitoring.bus_monitor import BusMonitor
from onstream_core.bus import Bus
from onstream_core.errors import BusDownError, BusFullError

MAX_RETENTION_USED = 0.95


class WriteGate:
    """Refuses a write at once in an outage, or if it would push out unread samples."""

    def __init__(self, bus: Bus, monitor: BusMonitor) -> None:
        self._bus, self._monitor = bus, monitor

    @contextmanager
    def open(self, *, samples: bool = False) -> Iterator[Bus]:
        """Lend the bus to a block that writes to it: with `samples`, to that topic."""
        # A bus that can only be read is still tried, since its own error names the cause.
        if not self._monitor.health.readable:
            raise BusDownError("the bus is down, so nothing was done: send it again later")
        if samples and self._monitor.retention_size_used >= MAX_RETENTION_USED:
            raise BusFullError(
                "the topic is full of samples that the learner has not read, so nothing was done: "
                "send it again once the learner has caught up"
            )
        yield self._bus
