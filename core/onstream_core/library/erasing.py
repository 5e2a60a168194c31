"""Erases a removed image from where it outlives the library's file: logs and older libraries."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from onstream_core.bus import Bus
from onstream_core.bus.log_file import FILE, LogFile
from onstream_core.config.limits import Limits
from onstream_core.config.storage import EXAMPLE_IMAGE, Storage
from onstream_core.errors import BusError, LibraryError
from onstream_core.library import schema
from onstream_core.library.database import chunks
from onstream_core.library.files import sha256_of
from onstream_core.library.reading import Library, read_cursors
from onstream_core.library.schema import erased, samples
from onstream_core.library.settings import DATABASE_FILE, IMAGES, LibrarySettings
from onstream_core.library.transaction import writing

SET_ASIDE = "old-*"


class Erasures(NamedTuple):
    """The images that have left the library, and are yet to be erased everywhere else."""

    keys: set[int]  # of their samples
    sha256s: set[str]  # without those that have been taught again since
    ends: dict[int, list[int]]  # by row: the offsets just after its removal
    followed: list[int]  # Records from here on may teach an image again.


def has_erasures(library: Library) -> bool:
    with library.database.reading() as (connection, _):
        return bool(connection.scalar(sa.select(erased.select().exists())))


def read_erasures(library: Library, bus: Bus) -> Erasures:
    is_back = sa.or_(
        sa.exists().where(samples.c.image == erased.c.sha256),
        sa.exists().where(schema.images.c.sha256 == erased.c.sha256),
    )
    with library.database.reading() as (connection, _):
        rows = connection.execute(sa.select(erased, is_back.label("is_back"))).all()
        followed = [at.offset for _, at in sorted(read_cursors(connection, bus.identity).items())]
    gone = [row for row in rows if not row.is_back]
    # A removal's offsets may be those of a log that has been lost since.
    ends = {row.number: [*map(min, row.offsets, followed)] for row in rows}
    return Erasures({row.key for row in gone}, {row.sha256 for row in gone}, ends, followed)


def erase_copies(
    library: Library, bus: Bus, state: Path, sha256s: set[str], before: list[int]
) -> None:
    """Records of `samples` from the offsets `before` on are left alone."""
    bus.erase(sha256s, before or [0])
    library.database.empty_write_ahead_file()
    if (example := state / EXAMPLE_IMAGE).exists() and sha256_of(example.read_bytes()) in sha256s:
        example.unlink()
    for aside in state.glob(SET_ASIDE):
        if (aside / "bus" / FILE).exists():
            _erase_from_old_log(aside / "bus", sha256s)
    for folder in old_libraries(library, state):
        _erase_from_old_library(folder, sha256s)


def forget_erasures(library: Library, rows: list[int]) -> None:
    with library.database.writing() as (connection, _):
        for numbers in chunks(rows):
            connection.execute(erased.delete().where(erased.c.number.in_(numbers)))


def old_libraries(library: Library, state: Path) -> Iterator[Path]:
    """The folders of libraries that were set aside."""
    yield from state.glob(f"{SET_ASIDE}/library")
    yield from library.settings.folder(state).glob(SET_ASIDE)


def _erase_from_old_log(folder: Path, sha256s: set[str]) -> None:
    try:
        with closing(LogFile(folder, durable=True)) as old:
            old.erase({*map(bytes.fromhex, sha256s)})
    except BusError:  # It is damaged, so nothing can be erased from it, or read.
        for file in folder.glob(f"{FILE}*"):
            file.unlink()


def _erase_from_old_library(folder: Path, sha256s: set[str]) -> None:
    old = Library(LibrarySettings(library=str(folder)), Storage())
    with suppress(LibraryError):  # A damaged database keeps its thumbnails.
        if (folder / DATABASE_FILE).exists():
            with writing(old, Limits()) as transaction:
                for key in transaction.keys_of_images(sha256s):
                    transaction.erase(key, [], for_good=False)
            old.database.empty_write_ahead_file()
    old.database.close()
    for sha256 in sha256s:
        for file in folder.glob(f"{IMAGES}/*/{sha256[:2]}/{sha256}"):
            file.unlink()
