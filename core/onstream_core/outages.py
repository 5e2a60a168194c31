"""Telling the log about trouble once, however often it recurs."""

import logging

log = logging.getLogger(__name__)


class Outage:
    def __init__(self, meanwhile: str, recovery: str | None = None) -> None:
        self._meanwhile, self._recovery = meanwhile, recovery
        self.ongoing = False

    def note(self, error: Exception) -> None:
        if not self.ongoing:
            log.warning("%s. %s", error, self._meanwhile)
        self.ongoing = True

    def end(self) -> None:
        if self.ongoing and self._recovery:
            log.warning("%s", self._recovery)
        self.ongoing = False
