"""Reads a log from the learner's position, and notices when records are missing from it."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Protocol

from onstream_core.bus import Bus
from onstream_core.errors import BusDownError, OffsetError, UnreadableError
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Entry, Fetch, Marker, Record
from onstream_learner.persistence.position import Cursor, Landmark, Position

FETCH = 64
CHECK_EVERY = 5  # seconds
LANDMARKS_KEPT = 100  # one from each check: minutes more than a power cut loses

log = logging.getLogger(__name__)


class Log(Protocol):
    """The `samples` topic of a bus, or a data set's stream."""

    identity: str

    def offsets(self) -> list[range]: ...

    def read(self, offsets: Mapping[int, int], limit: int) -> Fetch: ...


class SamplesLog:
    """The bus's `samples` topic, as a log."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.identity = bus.identity

    def offsets(self) -> list[range]:
        return self._bus.offsets(Topic.SAMPLES)

    def read(self, offsets: Mapping[int, int], limit: int) -> Fetch:
        return self._bus.read(Topic.SAMPLES, offsets, limit)


class Reader:
    def __init__(self, log: Log, position: Position, *, skip_gap: bool) -> None:
        self._log, self._position, self._skip_gap = log, position, skip_gap
        self._checked_at = -math.inf
        self.caught_up = False

    @property
    def ended(self) -> bool:
        """Whether each partition's last record is an end marker, and all have been read."""
        return self.caught_up and all(cursor.at_end for cursor in self._position.cursors)

    def fetch(self, skipped: tuple[int, int] | None) -> list[Entry]:
        """The next records. An unreadable one at the `skipped` place is returned empty."""
        self.caught_up = False
        if time.monotonic() - self._checked_at >= CHECK_EVERY:
            self.check()
        offsets = dict(enumerate(self._position.offsets))
        try:
            fetch = self._log.read(offsets, FETCH)
        except BusDownError:
            self._checked_at = -math.inf  # The broker may come back with a shorter log.
            raise
        except OffsetError:
            self.check()
            return []
        except UnreadableError:
            if skipped and skipped in offsets.items():
                return [Entry(Record(), *skipped)]
            raise
        if not fetch.entries:
            self.caught_up = True
            for partition, offset in fetch.offsets.items():
                self._position.cursors[partition].offset = offset
        return fetch.entries

    def is_copy(self, entry: Entry) -> bool:
        """Whether `entry` is a spare copy of a marker, which is written to every partition.

        An end counts when its last copy is read, and a boundary in the first partition.
        """
        match Marker.of(entry.record):
            case Marker.END:
                cursors = enumerate(self._position.cursors)
                return not all(cursor.at_end for n, cursor in cursors if n != entry.partition)
            case Marker.BOUNDARY:
                return entry.partition > 0
        return False

    def advance(self, entry: Entry) -> None:
        cursor = self._position.cursors[entry.partition]
        cursor.offset, cursor.at_end = entry.offset + 1, Marker.of(entry.record) is Marker.END
        cursor.last = None if entry.stamp is None else (entry.offset, entry.stamp)
        cursor.landmark = cursor.landmark or cursor.last
        self._position.records += 1

    def check(self) -> None:
        """Compare the position with what the log holds. Raises `OffsetError` at a gap."""
        position = self._position
        held, cursors = self._locate()
        if cursors is None:
            self._gap(
                "the saved state was learned from another stream, or from a topic since made anew",
                "give the same one, start anew with --fresh, or read this one too with --skip-gap",
            )
            position.log, cursors = self._log.identity, []
        for partition, (before, now) in enumerate(zip(position.cursors, cursors, strict=False)):
            if now is not before:
                log.warning(
                    "partition %d of samples has lost records that were already learned, as after "
                    "a power cut; reading again from offset %d",
                    partition,
                    now.offset,
                )
                position.records += 1
        position.cursors = cursors
        if len(held) > max(len(cursors), 1):
            log.warning("samples has %d partitions, so runs will not repeat exactly", len(held))
        for partition, offsets in enumerate(held):
            if partition == len(cursors):
                cursors.append(Cursor(offsets.start))
                if offsets.start:
                    log.warning("starting at offset %d; older samples have expired", offsets.start)
            if (lost := offsets.start - cursors[partition].offset) > 0:
                self._gap(
                    f"{lost:,} records of partition {partition} expired before they were learned",
                    "raise the topic's retention, and go on without them with --skip-gap",
                )
                cursors[partition] = Cursor(offsets.start)
            _add_landmark(cursors[partition])
        self._checked_at = time.monotonic()

    def _locate(self, retries: int = 3) -> tuple[list[range], list[Cursor] | None]:
        """The offsets that the log holds, and the cursors in it. None if it is another log."""
        held, saved = self._log.offsets(), self._position.cursors
        if self._position.log != self._log.identity or len(held) < len(saved):
            return held, None
        try:
            cursors = [self._find(n, cursor, held[n]) for n, cursor in enumerate(saved)]
        except OffsetError:  # The topic changed after its offsets were read.
            if not retries:
                raise
            return self._locate(retries - 1)
        return held, None if None in cursors else [cursor for cursor in cursors if cursor]

    def _find(self, partition: int, cursor: Cursor, held: range) -> Cursor | None:
        """`cursor` if the partition is intact, or else a cursor after the last surviving landmark.

        A partition that lost its end, or was replaced, may have grown past the cursor since. So
        known records are looked up: the last one read, and one from before the previous check.
        """

        def survives(mark: Landmark) -> bool:
            entries = self._log.read({partition: mark[0]}, 1).entries if mark[0] in held else []
            return [(entry.offset, entry.stamp) for entry in entries] == [mark]

        newest = {mark for mark in (cursor.landmark, cursor.last) if mark and mark[0] >= held.start}
        if cursor.offset <= held.stop and all(map(survives, newest)):
            return cursor
        marks = [mark for mark in (*cursor.earlier, cursor.landmark) if mark]
        while marks and not survives(marks[-1]):
            marks.pop()
        if not marks:
            return None
        return Cursor(marks[-1][0] + 1, last=marks[-1], landmark=marks[-1], earlier=marks[:-1])

    def _gap(self, cause: str, fix: str) -> None:
        if not self._skip_gap:
            raise OffsetError(f"{cause}: {fix}")
        log.warning("%s; going on from what the log holds", cause)
        self._position.records += 1


def _add_landmark(cursor: Cursor) -> None:
    if cursor.landmark and cursor.landmark != cursor.last:
        cursor.earlier = [*cursor.earlier[1 - LANDMARKS_KEPT :], cursor.landmark]
    cursor.landmark = cursor.last
