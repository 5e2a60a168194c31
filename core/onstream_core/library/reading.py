"""Reads the library. Any number of threads and processes may do so while another writes."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

import msgspec
import sqlalchemy as sa

from onstream_core.config.storage import Storage
from onstream_core.corrections.names import ClassNames
from onstream_core.errors import ChoiceError, DamagedImageError, NoLibraryError
from onstream_core.library import schema
from onstream_core.library.database import Database, Info, chunks
from onstream_core.library.files import ImageFiles, file_name
from onstream_core.library.rows import Change, Cursor
from onstream_core.library.schema import samples
from onstream_core.library.settings import LibraryConfig, LibrarySettings
from onstream_core.wire.records import Split, id_key

SCAN_BATCH = 2000  # rows

Condition = sa.ColumnElement[bool]


class PastLabel(NamedTuple):
    label: str
    until: float


class StoredSample(NamedTuple):
    number: int  # in order of arrival
    id: str
    label: str
    split: Split
    split_was_drawn: bool
    group: str
    retired: bool
    time: float
    file: str | None  # None while the library has no room for the image
    confirmed: bool
    past_labels: tuple[PastLabel, ...]  # oldest first


class Totals(NamedTuple):
    samples: int
    size: int  # bytes
    waiting: int  # samples whose images are only in the log, because the library is full
    lost: int  # records that left the log before the library could store them

    @classmethod
    def of(cls, info: Info) -> Self:
        return cls(info.samples, info.size, info.waiting, info.lost)


class Library:
    """Opening connects to nothing. Each method raises `LibraryError` if the library is away."""

    def __init__(self, settings: LibrarySettings, storage: Storage) -> None:
        self.settings = settings
        self.database, self.files = Database(settings, storage), ImageFiles(settings, storage)

    def get(self, sample_id: str) -> StoredSample | None:
        return self.get_many([sample_id]).get(sample_id)

    def find(self, sample_id: str) -> StoredSample:
        """Like `get`, for an id that a user gave."""
        if sample := self.get(sample_id):
            return sample
        raise ChoiceError(f"the library has no sample {sample_id!r}: check its id")

    def get_many(self, ids: Collection[str]) -> dict[str, StoredSample]:
        batches = (self._select(samples.c.key.in_(keys)) for keys in chunks([*map(id_key, ids)]))
        return {sample.id: sample for batch in batches for sample in batch}

    def page(
        self,
        *,
        label: str | None = None,
        split: Split | None = None,
        retired: bool = False,
        after: str | None = None,
        limit: int,
    ) -> list[tuple[StoredSample, bytes | None]]:
        """Samples with their JPEG thumbnails, newest first. `after` is the last id already seen."""
        with self.database.reading() as (connection, info):
            query = _with_thumbnails(samples.c.retired == retired, *_matching(label, split, info))
            if after is not None:
                query = query.where(samples.c.number < _number_of(connection, after))
            rows = connection.execute(query.order_by(samples.c.number.desc()).limit(limit))
            return [(_stored(row, info), row.thumbnail or None) for row in rows]

    def unconfirmed(
        self, keys: Collection[int], *, label: str | None = None, split: Split | None = None
    ) -> dict[int, tuple[StoredSample, bytes | None]]:
        """Of these samples, those whose labels nobody has confirmed, with their thumbnails."""
        # Written as `IS NOT`, these conditions leave the query planner only the keys' index.
        is_open = samples.c.retired.is_not(True), samples.c.confirmed.is_not(True)
        with self.database.reading() as (connection, info):
            wanted = samples.c.key.in_(keys), *is_open, *_matching(label, split, info)
            rows = connection.execute(_with_thumbnails(*wanted))
            return {row.key: (_stored(row, info), row.thumbnail or None) for row in rows}

    def scan(self) -> Iterator[StoredSample]:
        """Every sample that is not retired, oldest first. No transaction stays open meanwhile."""
        number, last = samples.c.number, 0
        while batch := self._select(
            ~samples.c.retired, number > last, order=number, limit=SCAN_BATCH
        ):
            yield from batch
            last = batch[-1].number

    def image(self, sample: StoredSample) -> bytes:
        """The file, exactly as it came onto the bus."""
        if sample.file is None:
            raise DamagedImageError(
                f"the image of {sample.id!r} is waiting for room in the library: "
                "raise max_library_gb, or remove samples"
            )
        return self.files.read(sample.file)

    def has_image(self, sha256: str) -> bool:
        """Whether a row names this file, which may yet be missing."""
        query = sa.select(schema.images.c.size).where(schema.images.c.sha256 == sha256)
        return bool(self._rows(query))

    def is_partial(self) -> bool:
        """Whether a learner may have samples that it lacks."""
        with self.database.reading() as (_, info):
            return bool(info.partial)

    def counts(self) -> dict[str, int]:
        """By label, the number of samples that are not retired."""
        with self.database.reading() as (_, info):
            return {info.classes["names"][n]: size for n, size in class_sizes(info).items()}

    def removed_keys(self) -> list[int]:
        """The keys of the ids that have been removed, oldest first."""
        query = sa.select(schema.removed.c.key).order_by(schema.removed.c.number)
        return [key for (key,) in self._rows(query)]

    def names(self) -> ClassNames:
        with self.database.reading() as (_, info):
            return class_names(info)

    def version(self) -> int:
        """It rises with every change."""
        with self.database.reading() as (_, info):
            return int(info.version)

    def fact(self, name: str) -> Any:
        with self.database.reading() as (connection, _):
            return read_fact(connection, name)

    def totals(self) -> Totals:
        with self.database.reading() as (_, info):
            return Totals.of(info)

    def first_waiting(self) -> dict[int, int]:
        """By partition, the oldest record whose image waits for room."""
        query = sa.select(samples.c.partition, sa.func.min(samples.c.offset))
        return dict(self._rows(query.where(schema.is_waiting).group_by(samples.c.partition)))

    def cursors(self, log: str) -> dict[int, Cursor]:
        """By partition, how far the library has followed the log of this identity."""
        with self.database.reading() as (connection, _):
            return read_cursors(connection, log)

    def _select(
        self, *conditions: Condition, order: sa.Column[int] | None = None, limit: int | None = None
    ) -> list[StoredSample]:
        query = samples.select().where(*conditions).limit(limit)
        with self.database.reading() as (connection, info):
            rows = connection.execute(query.order_by(order))
            return [_stored(row, info) for row in rows]

    def _rows(self, query: sa.Executable) -> list[Any]:
        with self.database.reading() as (connection, _):
            return [*connection.execute(query)]


def open_library(config: LibraryConfig) -> Library | None:
    """The library that the settings name, or None if it is turned off."""
    return Library(config.library, config.storage) if config.library.enabled else None


def require(library: Library | None) -> Library:
    if library is None:
        raise NoLibraryError("the library is turned off: leave out --library off")
    return library


def read_cursors(connection: sa.Connection, log: str) -> dict[int, Cursor]:
    rows = connection.execute(schema.cursors.select().where(schema.cursors.c.log == log))
    return {row.partition: Cursor(row.offset, row.newest_stamp, row.at_end) for row in rows}


def read_fact(connection: sa.Connection, name: str) -> Any:
    return connection.scalar(sa.select(schema.facts.c.value).where(schema.facts.c.name == name))


def class_names(info: Info) -> ClassNames:
    return msgspec.convert(info.classes, ClassNames, str_keys=True)


def class_sizes(info: Info) -> dict[int, int]:
    return {int(number): size for number, size in info.class_sizes.items()}


def _with_thumbnails(*conditions: Condition) -> sa.Select[Any]:
    images = schema.images
    query = sa.select(samples, images.c.thumbnail).where(*conditions)
    return query.outerjoin(images, images.c.sha256 == samples.c.image)


def _matching(label: str | None, split: Split | None, info: Info) -> Iterator[Condition]:
    if label is not None:  # A retired class may share its name with another.
        names = enumerate(class_names(info).names)
        yield samples.c.label.in_([number for number, name in names if name == label])
    if split is not None:
        yield samples.c.split == split.value


def _number_of(connection: sa.Connection, sample_id: str) -> int:
    """The sample may have been removed or undone since it ended a page."""
    key, removed, changes = id_key(sample_id), schema.removed.c, schema.changes.c
    for query in (
        sa.select(samples.c.number).where(samples.c.key == key),
        sa.select(removed.sample).where(removed.key == key),
    ):
        if number := connection.scalar(query):
            return int(number)
    history = sa.select(changes.details).where(changes.key == key).order_by(changes.action.desc())
    for change in msgspec.convert(connection.scalars(history).all(), list[Change]):
        if row := change.after or change.before:
            return row.number
    raise ChoiceError(f"there is no sample {sample_id!r}: give the last id of the page before")


def _stored(row: sa.Row[Any], info: Info) -> StoredSample:
    file = file_name(info.identity, row.image) if row.offset is None else None
    return StoredSample(
        row.number,
        row.id.decode(),
        info.classes["names"][row.label],
        Split(row.split),
        row.split_was_drawn,
        row.group,
        row.retired,
        row.time,
        file,
        row.confirmed,
        tuple(PastLabel(*entry) for entry in row.past),
    )
