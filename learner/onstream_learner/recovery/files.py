"""Sets aside each SQLite file that is damaged, before any service opens it. It needs no torch."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from onstream_core.bus import log_file
from onstream_core.errors import StateError
from onstream_core.library import settings as library
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.messages import Topic
from onstream_learner.persistence import folder

UNFINISHED_BACKUP = "unfinished-backup"  # in a backup's folder, until the backup is whole
SIDE_FILES = ("-wal", "-shm")

# A copy may pair a database with the write-ahead file of another moment, and yet have sound pages.
LIBRARY_ADDS_UP = "SELECT samples = (SELECT count(*) FROM samples) FROM info"
LOG_ADDS_UP = (
    "SELECT NOT EXISTS (SELECT topic FROM records GROUP BY topic "
    "HAVING count(*) + min(offset) IS NOT (SELECT stop FROM topics WHERE name = topic))"
)

log = logging.getLogger(__name__)


def set_aside_damaged(config: LibraryConfig) -> None:
    """What is set aside counts as lost from then on, and `starting.py` decides what follows."""
    state = config.storage.state_folder
    if (state / UNFINISHED_BACKUP).exists():
        raise StateError(f"{state} is a backup that was cut short: delete it, and make another")
    with folder.claim(state):
        if not config.storage.brokers:
            _check_bus(config, state)
        if config.library.enabled and not config.library.url:
            _check_library(config.library.folder(state), state)


def _check_bus(config: LibraryConfig, state: Path) -> None:
    bus = config.storage.bus_folder
    table = bus / f"{config.storage.topic(Topic.PENDING)}.sqlite"
    damaged = _damaged(bus / log_file.FILE, LOG_ADDS_UP)
    # The join's table refers to the log's offsets.
    is_lost = log_file.FILE in damaged or not _has_content(bus / log_file.FILE)
    damaged += _with_side_files(table) if is_lost else _damaged(table, "SELECT 1")
    if aside := folder.move_aside(bus, damaged, into=state, subfolder="bus"):
        log.warning("what could not be used of %s is now in %s", bus, aside)


def _check_library(home: Path, state: Path) -> None:
    file = home / library.DATABASE_FILE
    damaged = _damaged(file, LIBRARY_ADDS_UP)
    if file.name in damaged or (not _has_content(file) and (home / library.IMAGES).exists()):
        damaged = [*library.ENTRIES]
    if aside := folder.move_library_aside(home, state, damaged):
        log.warning("the library in %s is damaged, and what cannot be used is in %s", home, aside)


def _damaged(file: Path, adds_up: str) -> list[str]:
    """The names of the files to give up: none, only the write-ahead file, or all."""
    if not _has_content(file) or _is_sound(file, "mode=ro", adds_up):
        return []
    names = _with_side_files(file)
    return names[1:] if _is_sound(file, "immutable=1", adds_up) else names


def _is_sound(file: Path, options: str, adds_up: str) -> bool:
    """It writes nothing, since a wrong write-ahead file would spoil the database."""
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?{options}", uri=True)) as db:
            db.execute("BEGIN")
            if db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                return False
            return all(is_true for (is_true,) in db.execute(adds_up))
    except sqlite3.Error as error:  # Whoever opens the file reports any other trouble.
        return not getattr(error, "sqlite_errorname", "").endswith(("CORRUPT", "NOTADB"))


def _with_side_files(file: Path) -> list[str]:
    return [file.name + suffix for suffix in ("", *SIDE_FILES)]


def _has_content(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0
