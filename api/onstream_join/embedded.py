"""The join on the embedded bus, with its table in a SQLite file beside the log.

The topic `pending` says how far the join has published, so a lost table repeats no old label.
"""

import sqlite3
import threading
import time
from contextlib import closing
from functools import partial

from filelock import FileLock, Timeout
from msgspec import json

from onstream_core.bus import Bus
from onstream_core.config.storage import Storage
from onstream_core.errors import BusDownError, BusError
from onstream_core.outages import retry_until_bus_returns
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record
from onstream_join.matcher import SOURCES, Changes
from onstream_join.worker import Worker, WorkerFactory

POLL_SECONDS = 0.2


def run(bus: Bus, storage: Storage, new_worker: WorkerFactory, stop: threading.Event) -> None:
    path = storage.bus_folder / f"{storage.topic(Topic.PENDING)}.sqlite"
    try:
        with (
            FileLock(path.with_suffix(".lock"), timeout=0),
            closing(sqlite3.connect(path)) as table,
        ):
            table.execute("PRAGMA journal_mode = WAL")
            table.execute("CREATE TABLE IF NOT EXISTS pending (id TEXT PRIMARY KEY, row BLOB)")
            _follow(bus, table, new_worker, stop)
    except Timeout:
        raise BusError(f"another join is using {storage.bus_folder}: run only one") from None
    except sqlite3.Error as error:
        raise BusError(f"cannot use the join's table {path}: {error}") from error


def _follow(
    bus: Bus, table: sqlite3.Connection, new_worker: WorkerFactory, stop: threading.Event
) -> None:
    worker = retry_until_bus_returns(partial(_start, bus, table, new_worker), stop, "join")
    noted = worker.published_up_to
    while not stop.is_set():
        for topic in SOURCES:
            retry_until_bus_returns(partial(worker.fetch, topic), stop, "join")
        if changes := retry_until_bus_returns(worker.flush, stop, "join"):
            if noted != (noted := worker.published_up_to):
                note = partial(bus.publish, Topic.PENDING, [Record(json.encode(noted))])
                retry_until_bus_returns(note, stop, "join")
            retry_until_bus_returns(partial(_store, table, changes), stop, "join")
        else:
            time.sleep(POLL_SECONDS)


def _start(bus: Bus, table: sqlite3.Connection, new_worker: WorkerFactory) -> Worker:
    worker = new_worker(0, rows := dict(table.execute("SELECT id, row FROM pending")))
    if not rows and (notes := bus.offsets(Topic.PENDING)[0]):
        (note,) = bus.read(Topic.PENDING, {0: notes[-1]}, 1).entries
        worker.replay(json.decode(note.record.value, type=dict[Topic, int]))
    return worker


def _store(table: sqlite3.Connection, changes: Changes) -> None:
    deleted = [(key,) for key, row in changes.items() if row is None]
    try:
        with table:
            table.executemany("REPLACE INTO pending VALUES (?, ?)", changes.items())
            table.executemany("DELETE FROM pending WHERE id = ?", deleted)
    except sqlite3.OperationalError as error:  # such as a full disk
        raise BusDownError(f"cannot write the join's table: {error}") from error
