"""One transaction on the library. It keeps the counts, the history and the images in step."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from onstream_core.config.limits import Limits
from onstream_core.corrections.rules import Decision
from onstream_core.library import schema
from onstream_core.library.database import Info, chunks
from onstream_core.library.files import file_name, sha256_of
from onstream_core.library.history import History
from onstream_core.library.reading import Library, Totals, class_names, class_sizes, read_fact
from onstream_core.library.rows import Action, Change, Cursor, SampleRow
from onstream_core.library.schema import queue, removed, samples
from onstream_core.library.stored_images import StoredImages
from onstream_core.wire.records import Record, Sample, id_key

ROW_BYTES = 600  # a sample's row and its index entries, apart from its id
LARGEST_THUMBNAIL = 30_000  # bytes


class Transaction:
    """Samples are read and written in batches. It is what the rules call `Taught`."""

    def __init__(
        self, library: Library, connection: sa.Connection, info: Info, limits: Limits
    ) -> None:
        self.library, self.connection, self._info = library, connection, info
        # The library must accept what the learner does, whichever process writes it.
        self.limits = Limits.pick(saved) if (saved := self.fact("limits")) else limits
        self.names, self.sizes = class_names(info), Counter(class_sizes(info))
        self.images = StoredImages(connection, info.identity, info.size, library.settings.max_bytes)
        self.history = History(connection, self.images)
        self.action: Action | None = None  # Changes to samples go into its history.
        self.cursors: dict[int, Cursor] = {}  # by partition, once it has followed the log
        self.decisions: dict[str, Decision] = {}  # on the records that it has applied, by ticket
        self.rejects: list[Record] = []  # for those that it refused, to publish if it commits
        self.version, self.partial = info.version + 1, info.partial
        self.samples, _, self.waiting, self.lost = Totals.of(info)
        self.has_changed = self.has_unused_files = self._has_made_room = False
        self._last_number: int = info.last_number
        self._rows: dict[int, SampleRow | None] = {}  # by key
        self._unwritten: dict[int, SampleRow | None] = {}  # as they are in the table
        self._removed: dict[int, bool] = {}
        self._erasing: dict[str, dict[str, Any]] = {}

    # What the rules ask.

    def class_count(self) -> int:
        return len(self.sizes)

    def has_class(self, label: str) -> bool:
        return self.names.numbers.get(label) in self.sizes

    def has_sample(self, key: int) -> bool:
        return self.get(key) is not None

    def is_removed(self, key: int) -> bool:
        self.look_up([key])
        return self._removed[key]

    def contradicts(self, sample: Sample) -> str | None:
        """A sample that is sent again after it was relabelled contradicts nothing."""
        if not (row := self.get(id_key(sample.id))):
            return None
        label = self.name_of(row)
        labels = label, *(self.names.canonical(past) for past, _ in row.past)
        agrees = self.names.canonical(sample.label) in labels
        return None if agrees and row.image == sha256_of(sample.image) else label

    # Samples.

    def look_up(self, keys: Collection[int]) -> None:
        """Read many samples in one query."""
        for batch in chunks([*{*keys} - self._removed.keys()]):
            self._read(samples.select().where(samples.c.key.in_(batch)))
            query = sa.select(removed.c.key).where(removed.c.key.in_(batch))
            gone = {*self.connection.scalars(query)}
            for key in batch:
                self._rows.setdefault(key, None)
                self._removed[key] = key in gone

    def get(self, key: int) -> SampleRow | None:
        if key not in self._rows:
            self.look_up([key])
        return self._rows[key]

    def select(self, *where: sa.ColumnElement[bool], limit: int | None = None) -> list[SampleRow]:
        """Oldest first."""
        self._flush()
        return self._read(samples.select().where(*where).order_by(samples.c.number).limit(limit))

    def keys_of_images(self, sha256s: Collection[str]) -> set[int]:
        """The photos that have one of these images, or had it before an action."""
        self._flush()
        queries = (
            sa.select(table.c.key).where(table.c.image.in_(batch))
            for table in (samples, queue, schema.changes)
            for batch in chunks([*sha256s])
        )
        return {key for query in queries for key in self.connection.scalars(query)}

    def of_class(self, number: int) -> list[SampleRow]:
        return self.select(~samples.c.retired, samples.c.label == number)

    def name_of(self, row: SampleRow) -> str:
        return self.names.names[row.label]

    def image(self, row: SampleRow) -> bytes:
        """Raises `DamagedImageError` if the library cannot give it."""
        return self.images.read(row.image, self.library.files)

    def has_room_for(self, sample: Sample) -> bool:
        return self._make_room(sample.image, _row_size(sample.id) + LARGEST_THUMBNAIL)

    def store_image(self, sample_id: str, image: bytes, thumbnail: bytes) -> bool:
        """Returns False if there is no room for the image and its sample."""
        self._make_room(image, len(thumbnail) + (spare := _row_size(sample_id)))
        return self.images.store(sha256_of(image), image, thumbnail, spare)

    def next_number(self) -> int:
        """For a sample or a revision."""
        self._last_number += 1
        return self._last_number

    def put(self, key: int, row: SampleRow | None) -> None:
        """Add or replace a sample or, with None, delete it."""
        if (old := self.get(key)) == row or not (either := old or row):
            return
        self._unwritten.setdefault(key, old)
        self._rows[key], self.has_changed = row, True
        self._count(old, -1)
        self._count(row, 1)
        if old and (not row or row.image != old.image):
            self.images.release([old.image])
        if self.action:
            self.history.note(self.action, key, Change(either.id, old, row))

    def erase(self, key: int, offsets: list[int], *, for_good: bool) -> None:
        """Delete a photo and every copy of its image, unless another sample has that image too.

        `offsets` are those of the log, just after the removal.
        """
        execute, row = self.connection.execute, self.get(key)
        self.put(key, None)
        self._flush()
        hashes = self.history.erase(key, row.image if row else None)
        is_asked = (queue.c.key == key) | (queue.c.original_key == key)
        copies = sa.select(queue.c.image).where(is_asked | queue.c.original.in_(hashes))
        hashes |= {*self.connection.scalars(copies)}
        for table in schema.UNLABELLED:
            execute(table.delete().where(table.c.image.in_(hashes)))
        self.images.release(hashes)
        self._erasing |= {sha256: {"key": key, "offsets": offsets} for sha256 in hashes}
        if for_good and not self.is_removed(key):
            execute(removed.insert(), {"key": key, "sample": row.number if row else None})
        elif not for_good:
            execute(removed.delete().where(removed.c.key == key))
        self._removed[key], self.has_changed = for_good, True

    # Waiting photos.

    def set_skipped(self, key: int, skipped: bool, action: Action) -> bool:
        """Take a waiting photo off the queue, or put a skipped one back. Returns whether it did."""
        is_other = queue.c.closed.is_(None) if skipped else queue.c.closed.is_not(None)
        update = queue.update().where(queue.c.key == key, is_other).returning(queue.c.id)
        update = update.values(closed=self.version if skipped else None)
        if self.has_sample(key) or not (name := self.connection.scalar(update)):
            return False
        self.history.note(action, key, Change(name.decode(), skipped=skipped))
        self.has_changed = True
        return True

    # Facts.

    def fact(self, name: str) -> Any:
        return read_fact(self.connection, name)

    def set_fact(self, name: str, value: Any) -> None:
        """None deletes it."""
        if msgspec.json.encode(value) != msgspec.json.encode(self.fact(name)):
            self.connection.execute(schema.facts.delete().where(schema.facts.c.name == name))
            if value is not None:
                self.connection.execute(schema.facts.insert(), {"name": name, "value": value})

    def finish(self) -> None:
        self._flush()
        self.history.flush()
        unused = self.images.finish(self.library.files)
        self.has_unused_files = bool(unused)
        for sha256 in unused & self._erasing.keys():
            row = {"sha256": sha256} | self._erasing[sha256]
            self.connection.execute(schema.erased.insert(), row)
        totals = Totals(self.samples, self.images.size, self.waiting, self.lost)
        values = totals._asdict() | {
            "last_number": self._last_number,
            "partial": self.partial,
            "classes": msgspec.to_builtins(self.names, str_keys=True),
            "class_sizes": {str(number): size for number, size in self.sizes.items()},
        }
        new = {name: value for name, value in values.items() if value != getattr(self._info, name)}
        if new.keys() == {"size"} and not self.has_changed:  # Only waiting photos came or went.
            self.connection.execute(schema.info.update().values(**new))
        elif new or self.has_changed:
            self.connection.execute(schema.info.update().values(version=self.version, **new))

    def _make_room(self, image: bytes, spare: int) -> bool:
        """A full library gives up the images that only a redo could need."""
        has_room = partial(self.images.has_room, sha256_of(image), image, spare)
        if not (has_room() or self._has_made_room):
            self._flush()
            self.images.drop_undone()
            self._has_made_room = True
        return has_room()

    def _read(self, query: sa.Select[Any]) -> list[SampleRow]:
        found = self.connection.execute(query)
        rows = (self._rows.setdefault(row.key, SampleRow.of(row)) for row in found)
        return [*filter(None, rows)]

    def _count(self, row: SampleRow | None, sign: int) -> None:
        if row:
            self.samples += sign
            self.waiting += sign * (not row.has_image)
            self.images.size += sign * row.has_image * _row_size(row.id)
        if row and not row.retired:
            self.sizes[row.label] += sign
            if not self.sizes[row.label]:
                del self.sizes[row.label]

    def _flush(self) -> None:
        """A photo leaves the review queue with its label, and returns when that is undone."""
        execute, stored, self._unwritten = self.connection.execute, self._unwritten, {}
        for keys in chunks([*stored]):
            if replaced := [key for key in keys if stored[key]]:
                execute(samples.delete().where(samples.c.key.in_(replaced)))
            if rows := [row.columns() for key in keys if (row := self._rows[key])]:
                execute(samples.insert(), rows)
            if added := [key for key in keys if self._rows[key] and not stored[key]]:
                execute(queue.update().where(queue.c.key.in_(added)).values(closed=self.version))
            if deleted := [key for key in keys if stored[key] and not self._rows[key]]:
                execute(queue.update().where(queue.c.key.in_(deleted)).values(closed=None))


@contextmanager
def writing(library: Library, limits: Limits) -> Iterator[Transaction]:
    """All of the block's changes are durable when it ends, or else none is made."""
    with library.database.writing() as (connection, info):
        yield (transaction := Transaction(library, connection, info, limits))
        transaction.finish()
    if transaction.has_unused_files:
        delete_unused_files(library)


def delete_unused_files(library: Library) -> None:
    with library.database.writing() as (connection, info):
        if unused := connection.scalars(schema.unused_files.select()).all():
            library.files.delete(file_name(info.identity, sha256) for sha256 in unused)
            connection.execute(schema.unused_files.delete())


def _row_size(sample_id: str) -> int:
    return ROW_BYTES + len(sample_id.encode())
