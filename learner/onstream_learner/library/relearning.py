"""`--relearn`: a new learner reads the library as records, and then the log from where that ends.

Nothing is written to the library meanwhile, so these records are the same after any restart. New
records wait on the bus, and cannot overtake an older one.
"""

import logging

from onstream_core.errors import DamagedImageError, LibraryError, NoLibraryError
from onstream_core.library.reading import Library, require
from onstream_core.outages import OutageLog
from onstream_core.wire.records import Entry, Marker, Sample, id_key
from onstream_learner.learner import Learner
from onstream_learner.persistence.position import Cursor, Position
from onstream_learner.runtime.reader import FETCH, Log, Reader

LIBRARY_PARTITION = -1  # of entries that come from the library, whose offsets are their ids' keys
END_KEY = 2**63  # the offset of the end marker that follows them

log = logging.getLogger(__name__)


def begin(learner: Learner, library: Library, samples: Log) -> Position:
    """Give a new learner the library's merges and removals, and return its first position."""
    position = Position(samples.identity, records=1)  # A checkpoint needs a record to be written.
    try:
        totals, cursors = library.totals(), library.cursors(samples.identity)
    except NoLibraryError:
        if any(held.start for held in samples.offsets()):
            raise NoLibraryError(
                f"there is no library at {library.database.name}, and the log has lost its oldest "
                "records: check --library, or use --fresh to learn only what the log still has"
            ) from None
        log.warning("there is no library at %s, so only the log is learned", library.database.name)
        return position
    if totals.waiting:
        raise LibraryError(
            f"the library is full, so relearning would lose {totals.waiting:,} samples: raise "
            "max_library_gb, and start once without --relearn so that their images are stored"
        )
    learner.inherit(library.names().aliases(), library.retired_keys(), library.removed_keys())
    for partition, held in enumerate(samples.offsets()):
        cursor = cursors.get(partition)
        if cursor and held.start <= cursor.offset <= held.stop:
            position.cursors.append(Cursor(cursor.offset, at_end=cursor.at_end))
        else:
            position.cursors.append(Cursor(held.start))
    position.relearn_from = 0
    return position


class RelearningReader(Reader):
    """Reads the library for as long as `position.relearn_from` is set, and then the log."""

    def __init__(
        self, library: Library | None, samples: Log, position: Position, *, skip_gap: bool
    ) -> None:
        super().__init__(samples, position, skip_gap=skip_gap)
        self._library = library
        self._outage = OutageLog("Relearning is waiting.", "relearning goes on")

    def fetch(self, skipped: tuple[int, int] | None) -> list[Entry]:
        if (first_key := self._position.relearn_from) is None:
            return super().fetch(skipped)
        library = require(self._library)
        try:
            entries = _read_library(library, first_key)
        except LibraryError as error:
            self._outage.note(error)
            return []
        self._outage.end()
        return entries

    def is_copy(self, entry: Entry) -> bool:
        return entry.partition != LIBRARY_PARTITION and super().is_copy(entry)

    def advance(self, entry: Entry) -> None:
        if entry.partition != LIBRARY_PARTITION:
            super().advance(entry)
            return
        self._position.records += 1
        self._position.relearn_from = entry.offset + 1 if entry.offset < END_KEY else None


def _read_library(library: Library, first_key: int) -> list[Entry]:
    """The next samples, or else an end marker. A lost image is sent empty, to be rejected."""
    entries = []
    for sample in library.shuffled(first_key, FETCH) if first_key < END_KEY else ():
        try:
            image = library.image(sample)
        except DamagedImageError as error:
            log.warning("%s", error)
            image = b""
        record = Sample(
            sample.id, image, sample.label, sample.split, sample.split_was_drawn
        ).record()
        entries.append(Entry(record, LIBRARY_PARTITION, id_key(sample.id)))
    return entries or [Entry(Marker.END.record(), LIBRARY_PARTITION, END_KEY)]
