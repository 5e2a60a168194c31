"""Waits out an outage, and logs it once however often the same call fails."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from onstream_core.errors import BusDownError, BusFullError

T = TypeVar("T")

RETRY_SECONDS = 0.5
REFUSAL_PAUSE = 30  # seconds before a topic that Kafka has refused is tried again
LOG_FULL_EVERY = 600  # seconds; behind a slow learner, the bus is full again after each write

log = logging.getLogger(__name__)


class StoppedError(Exception):
    """The service was told to stop while it waited for the bus."""


class OutageLog:
    """Logs an outage's first error with what happens `meanwhile`, and `recovery` at its end."""

    def __init__(self, meanwhile: str, recovery: str | None = None) -> None:
        self._meanwhile, self._recovery = meanwhile, recovery
        self._logged, self._full_logged_at = False, -math.inf
        self.ongoing = False

    @classmethod
    def for_bus(cls, service: str) -> Self:
        return cls(f"The {service} is waiting.", f"the {service} can use the bus again")

    def note(self, error: Exception) -> None:
        self.ongoing, now = True, time.monotonic()
        if isinstance(error, BusFullError):
            if now - self._full_logged_at >= LOG_FULL_EVERY:
                self._full_logged_at = now
                log.warning("%s. %s", error, self._meanwhile)
        elif not self._logged:
            self._logged = True
            log.warning("%s. %s", error, self._meanwhile)

    def end(self) -> None:
        if self._logged and self._recovery:
            log.warning("%s", self._recovery)
        self.ongoing = self._logged = False


def retry_until_bus_returns(
    action: Callable[[], T], stop: threading.Event, service: str | OutageLog
) -> T:
    """Call `action` until it no longer raises `BusDownError`.

    Raises `StoppedError` if `stop` is set while the bus is still down.
    """
    outage = OutageLog.for_bus(service) if isinstance(service, str) else service
    while True:
        try:
            result = action()
        except BusDownError as error:
            if stop.is_set():
                raise StoppedError from None
            outage.note(error)
            time.sleep(RETRY_SECONDS)
        else:
            outage.end()
            return result
