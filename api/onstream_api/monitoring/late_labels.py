"""The counts and scores of late labels, from the join and the library together."""

from contextlib import suppress

from onstream_api.monitoring.bus_monitor import BusMonitor
from onstream_core.errors import LibraryError
from onstream_core.library.reading import Library, require
from onstream_core.library.scoring import read_counts
from onstream_core.wire.tally import Audit, Counts


class LateLabels:
    def __init__(self, monitor: BusMonitor, library: Library | None) -> None:
        self._monitor, self._library = monitor, library
        self._scored, self._version = Counts(), -1
        self.audits: list[Audit] = []  # as of the latest `counts`; replaced only when they change

    def counts(self) -> Counts:
        """While the library is away, its part stays as it last was."""
        with suppress(LibraryError):
            if (version := (library := require(self._library)).version()) != self._version:
                self._scored, self._version = read_counts(library), version
        joined = (tally.counts for tally in self._monitor.tallies.values())
        counts = Counts.total([*joined, self._scored])
        if counts.audits != self.audits:
            self.audits = counts.audits
        return counts
