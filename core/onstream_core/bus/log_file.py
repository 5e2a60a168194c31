"""One SQLite file of topics, which several processes read and write."""

import errno
import hashlib
import sqlite3
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import msgpack

from onstream_core import formats
from onstream_core.bus.reserve import DiskReserve
from onstream_core.config.settings import MB
from onstream_core.errors import BusDownError, BusError, DiskFullError, OffsetError, StateError
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Entry, Record

FILE = "log.sqlite"
TIMEOUT = 10  # seconds to wait for another writer
RETRY_SECONDS = 0.05
WRITE_AHEAD_BYTES = 4 * MB
# SQLite moves rows between pages, and even with `secure_delete` may leave copies behind. It never
# moves the part of a row that overflows its page, so these topics' rows are padded to a whole page
# before their value.
WITH_IMAGES = tuple(
    f".{topic}" for topic in (Topic.SAMPLES, Topic.PREDICTIONS, Topic.FRAMES, Topic.REJECTS)
)

# Format 1, which a new log migrates from as an old one does. A topic's `size` counts every byte
# ever written to it, and a record's `start` is the size before that record, so the bytes between
# two records are one subtraction.
SCHEMA = """
PRAGMA page_size = 2048;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE log (identity TEXT NOT NULL);
CREATE TABLE topics (
    name TEXT PRIMARY KEY,
    stop INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL DEFAULT 0,
    read INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE records (
    topic TEXT NOT NULL,
    offset INTEGER NOT NULL,
    start INTEGER NOT NULL,
    key BLOB,
    headers BLOB NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (topic, offset)
);
CREATE INDEX records_by_start ON records (topic, start, offset);
INSERT INTO log VALUES ('{identity}');
PRAGMA user_version = 1;
COMMIT;
"""


class LogFile:
    """Call the methods inside `reading` or `writing`, except `erase`, `checkpoint` and `close`.

    Only one process at a time may construct one for a folder: SQLite fails, rather than waits, if
    two switch a new file to WAL at once.
    """

    def __init__(self, folder: Path, *, durable: bool) -> None:
        self.path, self._lock = folder / FILE, threading.Lock()
        with translating_errors(self.path):
            self._db = sqlite3.connect(
                self.path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False
            )
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
            self._db.execute("PRAGMA secure_delete = ON")
            self._create_or_migrate()
            self.page_size = self._number("PRAGMA page_size")
            self._db.execute(f"PRAGMA wal_autocheckpoint = {WRITE_AHEAD_BYTES // self.page_size}")
            self._db.execute(f"PRAGMA journal_size_limit = {2 * WRITE_AHEAD_BYTES}")
            (self.identity,) = self._db.execute("SELECT identity FROM log").fetchone()

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._lock, translating_errors(self.path), self._db:
            self._db.execute("BEGIN")
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._lock, translating_errors(self.path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def names(self, topic: Topic) -> list[str]:
        """The topic's name under each prefix that has used it."""
        rows = self._db.execute("SELECT name FROM topics WHERE name GLOB ?", (f"*.{topic}",))
        return [name for (name,) in rows]

    def offsets(self, name: str) -> range:
        start, stop = self._db.execute(
            "SELECT (SELECT min(offset) FROM records WHERE topic = :name),"
            "       coalesce((SELECT stop FROM topics WHERE name = :name), 0)",
            {"name": name},
        ).fetchone()
        return range(stop if start is None else start, stop)

    def unread(self, name: str) -> range:
        row = self._db.execute("SELECT read, stop FROM topics WHERE name = ?", (name,)).fetchone()
        return range(*row or (0, 0))

    def unread_bytes(self, name: str) -> int:
        return self._number(
            "SELECT coalesce(max(size - start), 0) FROM topics "
            "JOIN records ON topic = name AND offset = read WHERE name = ?",
            name,
        )

    def used_bytes(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self.page_size

    def read(self, name: str, offset: int, limit: int, partition: int = 0) -> list[Entry]:
        held = self.offsets(name)
        if not held.start <= offset <= held.stop:
            raise OffsetError(f"{name} does not hold offset {offset}")
        rows = self._db.execute(
            "SELECT value, key, headers, offset, stamp FROM records "
            "WHERE topic = ? AND offset >= ? ORDER BY offset LIMIT ?",
            (name, offset, limit),
        )
        return [
            Entry(Record(value, key, msgpack.decode(headers)), partition, at, stamp)
            for value, key, headers, at, stamp in rows
        ]

    def append(self, name: str, records: Sequence[Record]) -> None:
        self._db.execute("INSERT OR IGNORE INTO topics (name) VALUES (?)", (name,))
        stop, size, stamp = self._db.execute(
            "SELECT stop, size, max(stamp, ?) FROM topics WHERE name = ?",
            (round(time.time() * 1000), name),
        ).fetchone()
        padded_to = self.page_size if name.endswith(WITH_IMAGES) else 0
        for record in records:
            headers, digest = msgpack.encode(record.headers), hashlib.sha256(record.value).digest()
            content = record.key, headers, padded_to - len(headers), record.value
            self._db.execute(
                "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, zeroblob(?), ?)",
                (name, stop, size, stamp, digest, *content),
            )
            stop, size = stop + 1, size + record.size
        self._db.execute(
            "UPDATE topics SET stop = ?, size = ?, stamp = ? WHERE name = ?",
            (stop, size, stamp, name),
        )

    def skip(self, name: str, count: int) -> None:
        """Use up offsets of a topic that holds no records."""
        self._db.execute("INSERT OR IGNORE INTO topics (name) VALUES (?)", (name,))
        self._db.execute("UPDATE topics SET stop = stop + ? WHERE name = ?", (count, name))

    def mark_read(self, name: str, offset: int) -> None:
        self._db.execute(
            "UPDATE topics SET read = ?1 WHERE name = ?2 AND read != ?1", (offset, name)
        )

    def trim(self, name: str, retain: float, before: int) -> None:
        """Delete all but the topic's last `retain` bytes, up to the offset `before`."""
        self._db.execute(
            "DELETE FROM records INDEXED BY records_by_start "
            "WHERE topic = :name AND offset < :before "
            "AND start < (SELECT size FROM topics WHERE name = :name) - :retain",
            {"name": name, "before": before, "retain": retain},
        )

    def delete_oldest(self, name: str, size: int, before: int) -> None:
        """Delete `size` bytes of the topic's oldest records, up to the offset `before`."""
        self._db.execute(
            "DELETE FROM records INDEXED BY records_by_start "
            "WHERE topic = :name AND offset < :before "
            "AND start < (SELECT min(start) FROM records WHERE topic = :name) + :size",
            {"name": name, "before": before, "size": size},
        )

    def shrink(self, topic: Topic, size: int) -> None:
        """Delete the topic's oldest records, under any prefix, until `size` bytes are in use."""
        query = (
            "DELETE FROM records WHERE rowid = "
            "(SELECT rowid FROM records NOT INDEXED WHERE topic GLOB ? ORDER BY rowid LIMIT 1)"
        )
        while self.used_bytes() > size and self._db.execute(query, (f"*.{topic}",)).rowcount:
            pass

    def erase(
        self, digests: Collection[bytes], ends: Mapping[str, int | None] | None = None
    ) -> None:
        """Blank the values with these digests in each topic of `ends`, up to its offset if any."""
        with self.writing():
            ends = ends or dict(self._db.execute("SELECT name, NULL FROM topics"))
            self._db.create_function("is_erased", 1, digests.__contains__)
            self._db.executemany(
                "UPDATE records SET value = x'', padding = NULL, sha256 = NULL WHERE rowid IN "
                "(SELECT rowid FROM records INDEXED BY records_by_start "
                "WHERE topic = ? AND offset < coalesce(?, offset + 1) AND is_erased(sha256))",
                ends.items(),
            )
        deadline = time.monotonic() + TIMEOUT
        while not self.checkpoint("TRUNCATE"):
            if time.monotonic() > deadline:
                raise BusDownError(
                    f"cannot erase from {self.path}: close the program that reads it"
                )
            time.sleep(RETRY_SECONDS)

    def checkpoint(self, mode: str) -> bool:
        """Copy the write-ahead file into the database. False if another process prevents it."""
        with self._lock, translating_errors(self.path):
            return not self._number(f"PRAGMA wal_checkpoint({mode})")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _number(self, query: str, *values: object) -> int:
        return int(self._db.execute(query, values).fetchone()[0])

    def _create_or_migrate(self) -> None:
        if not (version := self._number("PRAGMA user_version")):
            self._db.executescript(SCHEMA.format(identity=uuid.uuid4().hex))
            version = 1
        if version != (current := formats.current_version("embedded log")):
            with self.writing():
                try:
                    formats.migrate("embedded log", version, self._db, str(self.path))
                except StateError as error:
                    raise BusError(str(error)) from None
                self._db.execute(f"PRAGMA user_version = {current}")


@contextmanager
def translating_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise _translate(error, path) from error
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise disk_full_error(path) from error
        raise


def disk_full_error(path: Path) -> DiskFullError:
    return DiskFullError(f"the disk that holds {path} is full: free some space")


def _translate(error: sqlite3.Error, path: Path) -> BusError:
    code = getattr(error, "sqlite_errorname", "")
    # SQLite says only "disk I/O error" when there is no space to create, map or sync a file.
    is_io_error = code.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
    if code == "SQLITE_FULL" or (is_io_error and DiskReserve(path.parent).disk_is_full()):
        return disk_full_error(path)
    if code == "SQLITE_IOERR_WRITE":
        return DiskFullError(f"cannot write {path}: its disk is over a quota, or failing")
    # An operational error, such as a lock that is held for too long, may pass.
    kind = BusDownError if isinstance(error, sqlite3.OperationalError) else BusError
    return kind(f"cannot use the embedded log {path}: {error}")
