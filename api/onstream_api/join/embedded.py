"""The join on the embedded bus, with its table in a SQLite file beside the log."""

import sqlite3
import time
from contextlib import closing, suppress
from functools import partial

from filelock import FileLock, Timeout

from onstream_api.join.matcher import Changes
from onstream_api.join.worker import SOURCES
from onstream_api.join.workshop import Workshop
from onstream_core.bus import Bus
from onstream_core.errors import BusDownError, BusError, OffsetError
from onstream_core.messages import Topic
from onstream_core.records import Entry

FETCH = 200
POLL = 0.1  # seconds


def run(workshop: Workshop) -> None:
    storage = workshop.storage
    path = storage.bus_folder / f"{storage.topic(Topic.PENDING)}.sqlite"
    try:
        with (
            FileLock(path.with_suffix(".lock"), timeout=0),
            closing(sqlite3.connect(path)) as table,
        ):
            table.execute("PRAGMA journal_mode = WAL")
            table.execute("CREATE TABLE IF NOT EXISTS pending (id TEXT PRIMARY KEY, row BLOB)")
            _follow(workshop, table)
    except Timeout:
        raise BusError(f"another join is using {storage.bus_folder}, and one is enough") from None
    except sqlite3.Error as error:
        raise BusError(f"cannot use the join's table {path}: {error}") from error


def _follow(workshop: Workshop, table: sqlite3.Connection) -> None:
    worker = workshop.worker(0, dict(table.execute("SELECT id, row FROM pending")))
    while not workshop.stop.is_set():
        for topic in SOURCES:
            fetch = partial(_fetch, workshop.bus, topic, worker.read[topic])
            worker.take(topic, workshop.insist(fetch))
        if changes := workshop.insist(worker.flush):
            workshop.insist(partial(_store, table, changes))
        else:
            time.sleep(POLL)


def _fetch(bus: Bus, topic: Topic, offset: int) -> list[Entry]:
    (held,) = bus.offsets(topic)
    with suppress(OffsetError):  # It was trimmed just now.
        return bus.read(topic, {0: max(offset, held.start)}, FETCH).entries
    return []


def _store(table: sqlite3.Connection, changes: Changes) -> None:
    gone = [(name,) for name, row in changes.items() if row is None]
    try:
        with table:
            table.executemany("REPLACE INTO pending VALUES (?, ?)", changes.items())
            table.executemany("DELETE FROM pending WHERE id = ?", gone)
    except sqlite3.OperationalError as error:  # such as a full disk
        raise BusDownError(f"cannot write the join's table: {error}") from error
