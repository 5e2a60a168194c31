"""Holds the model that is being served, and swaps in the next one."""

import math
import time

from onstream_core.control import Catalogue
from onstream_core.errors import OnstreamError, StateError
from onstream_core.outages import OutageLog
from onstream_core.snapshots.store import Snapshot, SnapshotStore
from onstream_core.wire.messages import Announcement

# After a failed load the cache waits this many times as long as the attempt took, so that a store
# which is slow to fail leaves the polling thread time to read reports.
BACKOFF_FACTOR = 4


class ModelCache:
    """A snapshot is loaded completely and then swapped in by one assignment.

    A request that has read `snapshot` keeps that model until it is done. If a load fails, the
    previous model stays in service.
    """

    def __init__(self, store: SnapshotStore) -> None:
        self.snapshot: Snapshot | None = None
        self.announcement: Announcement | None = None  # of `snapshot`
        self.problem: str | None = None  # why the model that should be served is not
        self.is_withdrawn = False  # whether every class has been taken back
        self._store = store
        self._outage = OutageLog("The API keeps trying.", "the API serves the right model again")
        self._retry_at = -math.inf

    def update(self, catalogue: Catalogue) -> None:
        """Load the pinned model, or else the newest, unless it is already loaded."""
        wanted, started = catalogue.in_service, time.monotonic()
        self.is_withdrawn = catalogue.is_withdrawn
        if self.is_withdrawn:
            self.snapshot = self.announcement = None
        elif wanted and wanted != self.announcement:
            if started < self._retry_at:
                return
            self.problem = self.problem or f"model {wanted.version} is loading: try again soon"
            try:
                self.snapshot, self.announcement = self._load(wanted), wanted
            except Exception as error:  # Even an unforeseen failure must not end the API.
                self.problem = _explain(error, wanted.version, pinned=bool(catalogue.pinned))
                self._outage.note(StateError(self.problem))
                self._retry_at = time.monotonic() + BACKOFF_FACTOR * (time.monotonic() - started)
                return
        self.problem = None
        self._outage.end()

    def _load(self, wanted: Announcement) -> Snapshot:
        snapshot = self._store.load(wanted)
        if snapshot.model.runtime == "torch":
            import torch

            torch.set_num_threads(1)  # Training needs the other cores.
        return snapshot


def _explain(error: Exception, version: int, *, pinned: bool) -> str:
    cause = str(error) if isinstance(error, OnstreamError) else repr(error)
    if pinned:
        return f"the pinned model {version} cannot be loaded: {cause}, or run `onstream unpin`"
    return f"model {version} cannot be loaded: {cause}"
