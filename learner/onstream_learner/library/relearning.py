"""Relearning: a new learner reads the library as of one position in the log, and then the log.

The library goes on changing, so its samples at that position are listed in a file beside the
checkpoint. Later corrections are records of the log, and the learner meets them there.
"""

import hashlib
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
from msgspec import json

from onstream_core.errors import DamagedImageError, LibraryError
from onstream_core.library import schema
from onstream_core.library.files import file_name
from onstream_core.library.reading import Library, class_names, read_cursors, require
from onstream_core.library.schema import samples
from onstream_core.outages import OutageLog
from onstream_core.wire.records import Entry, Marker, Record, Remove, Sample, Split
from onstream_learner.learner import Learner
from onstream_learner.persistence.position import Cursor, Position
from onstream_learner.runtime.reader import FETCH, Log, Reader

LIST = "checkpoints/relearning.jsonl"  # in the state folder
LIBRARY_PARTITION = -1  # of entries from the list, whose offsets are those of the next lines
END_OFFSET = 2**63  # of the end marker that follows them


class Listed(NamedTuple):
    id: str
    file: str
    label: str
    split: Split
    split_was_drawn: bool
    group: str = ""


def begin(learner: Learner, library: Library, log: str) -> tuple[Position, bytes]:
    """Give a new learner the library's merges and removals. Returns its position and its list."""
    with library.database.reading() as (connection, info):
        names, removed = class_names(info), schema.removed.c
        learner.inherit(
            names.aliases(),
            [*connection.scalars(_keys(samples.c).where(samples.c.retired))],
            [*connection.scalars(_keys(removed))],
        )
        # Keys are hashes, so their order mixes the classes.
        query = samples.select().where(~samples.c.retired).order_by(samples.c.key)
        listing = bytearray()
        for row in connection.execute(query.execution_options(yield_per=1000)):
            file, label = file_name(info.identity, row.image), names.names[row.label]
            side = Split(row.split), row.split_was_drawn, row.group
            listing += json.encode(Listed(row.id.decode(), file, label, *side)) + b"\n"
        cursors = sorted(read_cursors(connection, log).items())
    position = Position(log, [Cursor(at.offset, at_end=at.at_end) for _, at in cursors])
    position.relearn_from, position.relearn_sha256 = 0, hashlib.sha256(listing).hexdigest()
    return position, bytes(listing)


def has_list(state: Path, position: Position) -> bool:
    """Whether the list is the one that this position is in."""
    if not (state / LIST).exists():
        return False
    with (state / LIST).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == position.relearn_sha256


class RelearningReader(Reader):
    """Reads the list for as long as `position.relearn_from` is set, and then the log."""

    def __init__(
        self,
        library: Library | None,
        state: Path,
        samples: Log,
        position: Position,
        *,
        skip_gap: bool,
    ) -> None:
        super().__init__(samples, position, skip_gap=skip_gap)
        self._library, self._list = library, state / LIST
        self._outage = OutageLog("Relearning is waiting.", "relearning goes on")

    def fetch(self, skipped: tuple[int, int] | None) -> list[Entry]:
        if (offset := self._position.relearn_from) is None:
            return super().fetch(skipped)
        library, entries = require(self._library), []
        with self._list.open("rb") as file:
            file.seek(offset)
            try:
                for line in islice(file, FETCH):
                    record, offset = _record(library, line), offset + len(line)
                    entries.append(Entry(record, LIBRARY_PARTITION, offset))
            except LibraryError as error:
                self._outage.note(error)
                return entries
        self._outage.end()
        return entries or [Entry(Marker.END.record(), LIBRARY_PARTITION, END_OFFSET)]

    def is_copy(self, entry: Entry) -> bool:
        return entry.partition != LIBRARY_PARTITION and super().is_copy(entry)

    def advance(self, entry: Entry) -> None:
        if entry.partition != LIBRARY_PARTITION:
            super().advance(entry)
            return
        self._position.records += 1
        self._position.relearn_from = entry.offset if entry.offset < END_OFFSET else None


def _keys(columns: sa.sql.ColumnCollection[str, sa.Column[int]]) -> sa.Select[int]:
    return sa.select(columns.key).order_by(columns.number)


def _record(library: Library, line: bytes) -> Record:
    """A sample that has been erased since is removed now, so that no class counts it."""
    name, file, label, split, was_drawn, group = json.decode(line, type=Listed)
    try:
        return Sample(name, library.files.read(file), label, split, was_drawn, group).record()
    except DamagedImageError:
        if library.has_image(file.rpartition("/")[2]):
            raise
        return Remove(name).record()
