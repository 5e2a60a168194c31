"""A bus in one SQLite file, shared by the processes of one machine."""

import errno
import hashlib
import sqlite3
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout
from msgspec import msgpack

from onstream_core import formats
from onstream_core.bus.base import Bus
from onstream_core.bus.reserve import DiskReserve
from onstream_core.config.settings import MB
from onstream_core.config.storage import Storage
from onstream_core.errors import (
    BusDownError,
    BusError,
    BusFullError,
    DiskFullError,
    OffsetError,
    StateError,
)
from onstream_core.wire.messages import STATUS_TOPICS, Topic
from onstream_core.wire.records import Entry, Fetch, Record

FILE = "log.sqlite"
TIMEOUT = 10  # seconds to wait for another writer
# A few claims fit in one page, so an idle learner's heartbeat rewrites few pages.
RETAIN_CLAIMS_MB = 0.001
MIGRATION_TIMEOUT = 600  # seconds to wait for another process, which may rewrite the whole log
IMAGE_TOPICS = (Topic.SAMPLES, Topic.PREDICTIONS, Topic.FRAMES, Topic.REJECTS)
FRAMES_POLL_SECONDS = 0.05
READERS = {Topic.SAMPLES: "learner", Topic.FRAMES: "API"}  # of the topics that are kept until read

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


class EmbeddedBus(Bus):
    """On a full disk it refuses data, but still takes status messages, so that the fault is seen.

    The space for those comes from a `DiskReserve`, which the learner's bus keeps while it is open.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._path = storage.bus_folder / FILE
        self._lock = threading.Lock()
        self._reserve, self._owns_reserve = DiskReserve(storage.bus_folder), False
        with self._translating_errors():
            storage.bus_folder.mkdir(parents=True, exist_ok=True)
            # SQLite fails, rather than waits, if two processes switch a new file to WAL at once.
            with FileLock(self._path.with_suffix(".lock"), timeout=MIGRATION_TIMEOUT):
                self._db = sqlite3.connect(
                    self._path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False
                )
                self._db.execute("PRAGMA synchronous = FULL")
                self._db.execute("PRAGMA secure_delete = ON")
                self._create_or_migrate()
            (self._page_size,) = self._db.execute("PRAGMA page_size").fetchone()
            self._db.execute(f"PRAGMA wal_autocheckpoint = {4 * MB // self._page_size}")
            (log,) = self._db.execute("SELECT identity FROM log").fetchone()
        self.identity = f"{log}/{storage.topic_prefix}"

    def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        if topic is Topic.REPORTS:  # Only the learner reports.
            self._reserve.create()
            self._owns_reserve = True
        if topic in STATUS_TOPICS:
            self._append_using_reserve(topic, records)
        else:
            # SQLite stores each page twice: in its write-ahead file, and then in the database.
            self._check_space(2 * sum(record.size for record in records))
            self._append(topic, records)

    def check_writable(self) -> None:
        """Costs a few `stat` calls. It writes only to grow back a reserve that has been used."""
        self._check_space(0)

    def read(self, topic: Topic, offsets: Mapping[int, int], limit: int) -> Fetch:
        name, offset = self._storage.topic(topic), offsets[0]
        with self._transaction() as db:
            held = self._offsets(name)
            if not held.start <= offset <= held.stop:
                raise OffsetError(f"{name} does not hold offset {offset}")
            rows = db.execute(
                "SELECT value, key, headers, offset, stamp FROM records "
                "WHERE topic = ? AND offset >= ? ORDER BY offset LIMIT ?",
                (name, offset, limit),
            )
            entries = [
                Entry(Record(value, key, msgpack.decode(headers)), 0, at, stamp)
                for value, key, headers, at, stamp in rows
            ]
        return Fetch(entries, {0: offset + len(entries)})

    def offsets(self, topic: Topic) -> list[range]:
        with self._transaction():
            return [self._offsets(self._storage.topic(topic))]

    def commit(self, read: Sequence[int], saved: Sequence[int], wanted: Sequence[int] = ()) -> None:
        if self._reserve.disk_is_full():
            return  # Deleting rows takes space too. The learner commits again at each heartbeat.
        name = self._storage.topic(Topic.SAMPLES)
        with self._transaction("IMMEDIATE") as db:
            db.execute("UPDATE topics SET read = ? WHERE name = ?", (sum(read), name))
            self._trim(Topic.SAMPLES, before=min([sum(saved), *wanted]))
            self._trim(Topic.SAMPLES, before=sum(saved), at_least_mb=self._storage.max_unread_mb)

    def erase(self, sha256s: Collection[str], before: Sequence[int] = ()) -> None:
        digests = {bytes.fromhex(digest) for digest in sha256s}
        if not digests:
            return
        with self._transaction("IMMEDIATE") as db:
            db.create_function("is_erased", 1, digests.__contains__)
            for topic in Topic:
                db.execute(
                    "UPDATE records SET value = x'', padding = NULL, sha256 = NULL WHERE rowid IN "
                    "(SELECT rowid FROM records INDEXED BY records_by_start "
                    "WHERE topic = ? AND offset < coalesce(?, offset + 1) AND is_erased(sha256))",
                    (
                        self._storage.topic(topic),
                        before[0] if before and topic is Topic.SAMPLES else None,
                    ),
                )
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            with self._lock, self._translating_errors():
                if not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    return
            time.sleep(FRAMES_POLL_SECONDS)
        raise BusDownError(f"cannot erase from {self._path}: close the program that is reading it")

    @contextmanager
    def take_frames(self, limit: int) -> Iterator[list[Entry]]:
        """The topic has one partition, so processes take turns. A kill ends a turn at once."""
        name, entries = self._storage.topic(Topic.FRAMES), []
        with ExitStack() as turn:
            if self.frames_lag():
                with self._translating_errors(), suppress(Timeout):
                    turn.enter_context(FileLock(self._path.with_name(f"{name}.lock"), timeout=0))
                    entries = self.read(Topic.FRAMES, {0: self._unread(name).start}, limit).entries
            yield entries
            if entries:
                read = entries[-1].offset + 1
                # If a power cut undoes this, the frames are only answered again.
                with self._transaction("IMMEDIATE", sync=False) as db:
                    db.execute("UPDATE topics SET read = ? WHERE name = ?", (read, name))
                    self._trim(Topic.FRAMES, before=read)
        if not entries:
            time.sleep(FRAMES_POLL_SECONDS)

    def frames_lag(self) -> int:
        return len(self._unread(self._storage.topic(Topic.FRAMES)))

    def close(self) -> None:
        with self._lock:
            if self._owns_reserve:
                self._reserve.delete()
            self._db.close()

    def _create_or_migrate(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            self._db.executescript(SCHEMA.format(identity=uuid.uuid4().hex))
            version = 1
        if version != (current := formats.current_version("embedded log")):
            with self._transaction("IMMEDIATE") as db:
                try:
                    formats.migrate("embedded log", version, db, str(self._path))
                except StateError as error:
                    raise BusError(str(error)) from None
                db.execute(f"PRAGMA user_version = {current}")

    def _check_space(self, needed: int) -> None:
        if self._reserve.disk_is_full(needed):
            raise self._disk_full_error()
        try:
            self._reserve.refill()
        except OSError as error:
            raise DiskFullError(
                f"cannot write in {self._path.parent} ({error.strerror}): free some space"
            ) from error

    def _append(self, topic: Topic, records: Sequence[Record], *, may_grow: bool = True) -> None:
        name = self._storage.topic(topic)
        # A claim need not outlive a power cut, which also ends the learner that made it.
        with self._transaction("IMMEDIATE", sync=topic is not Topic.CLAIMS) as db:
            db.execute("INSERT OR IGNORE INTO topics (name) VALUES (?)", (name,))
            stop, size, read, stamp = db.execute(
                "SELECT stop, size, read, max(stamp, ?) FROM topics WHERE name = ?",
                (round(time.time() * 1000), name),
            ).fetchone()
            if topic in READERS:
                self._refuse_if_too_much_unread(topic, size, read)
            if not may_grow:
                self._delete_oldest(name, sum(record.size for record in records), before=stop - 1)
            rows = []
            for offset, record in enumerate(records, stop):
                headers = msgpack.encode(record.headers)
                digest = hashlib.sha256(record.value).digest()
                padding = self._page_size - len(headers) if topic in IMAGE_TOPICS else 0
                rows.append(
                    (name, offset, size, stamp, digest, record.key, headers, padding, record.value)
                )
                size += record.size
            stop += len(rows)
            db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, zeroblob(?), ?)", rows)
            db.execute(
                "UPDATE topics SET stop = ?, size = ?, stamp = ? WHERE name = ?",
                (stop, size, stamp, name),
            )
            if topic not in READERS:
                self._trim(topic, before=stop - 1)

    def _append_using_reserve(self, topic: Topic, records: Sequence[Record]) -> None:
        """On a full disk, new records replace the topic's oldest, so the reserve never runs out."""
        with suppress(DiskFullError):
            self.check_writable()
            return self._append(topic, records)
        while True:
            with suppress(DiskFullError), self._lock, self._translating_errors():
                # This lets SQLite reuse its write-ahead file instead of extending it.
                self._db.execute("PRAGMA wal_checkpoint(RESTART)")
            try:
                return self._append(topic, records, may_grow=False)
            except DiskFullError:
                if not self._reserve.release_some():
                    raise

    def _offsets(self, name: str) -> range:
        start, stop = self._db.execute(
            "SELECT (SELECT min(offset) FROM records WHERE topic = :name),"
            "       coalesce((SELECT stop FROM topics WHERE name = :name), 0)",
            {"name": name},
        ).fetchone()
        return range(stop if start is None else start, stop)

    def _unread(self, name: str) -> range:
        with self._transaction() as db:
            row = db.execute("SELECT read, stop FROM topics WHERE name = ?", (name,)).fetchone()
        return range(*row or (0, 0))

    def _refuse_if_too_much_unread(self, topic: Topic, size: int, read: int) -> None:
        name = self._storage.topic(topic)
        first_unread = self._db.execute(
            "SELECT start FROM records WHERE topic = ? AND offset = ?", (name, read)
        ).fetchone()
        if first_unread and size - first_unread[0] >= self._storage.max_unread_mb * MB:
            raise BusFullError(
                f"{self._storage.max_unread_mb:g} MB of {topic} are unread: "
                f"let the {READERS[topic]} catch up, or raise max_unread_mb"
            )

    def _trim(self, topic: Topic, before: int, at_least_mb: float = 0) -> None:
        """Delete the records that are past the topic's retention, up to the offset `before`."""
        storage = self._storage
        retain = {
            Topic.PREDICTIONS: storage.max_predictions_mb,
            Topic.CLAIMS: RETAIN_CLAIMS_MB,
        }.get(topic, storage.retain_mb)
        self._db.execute(
            "DELETE FROM records INDEXED BY records_by_start "
            "WHERE topic = :name AND offset < :before "
            "AND start < (SELECT size FROM topics WHERE name = :name) - :retain",
            {
                "name": storage.topic(topic),
                "before": before,
                "retain": max(retain, at_least_mb) * MB,
            },
        )

    def _delete_oldest(self, name: str, size: int, before: int) -> None:
        """Delete `size` bytes of the topic's oldest records, up to the offset `before`."""
        self._db.execute(
            "DELETE FROM records INDEXED BY records_by_start "
            "WHERE topic = :name AND offset < :before "
            "AND start < (SELECT min(start) FROM records WHERE topic = :name) + :size",
            {"name": name, "before": before, "size": size},
        )

    @contextmanager
    def _transaction(
        self, mode: str = "DEFERRED", *, sync: bool = True
    ) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translating_errors(), self._db:
            if mode == "IMMEDIATE":
                self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._db.execute(f"BEGIN {mode}")
            yield self._db

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._translate(error) from error
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise self._disk_full_error() from error
            raise

    def _translate(self, error: sqlite3.Error) -> BusError:
        code = getattr(error, "sqlite_errorname", "")
        # SQLite says only "disk I/O error" when there is no space to create, map or sync a file.
        is_io_error = code.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
        if code == "SQLITE_FULL" or (is_io_error and self._reserve.disk_is_full()):
            return self._disk_full_error()
        if code == "SQLITE_IOERR_WRITE":
            return DiskFullError(f"cannot write {self._path}: its disk is over a quota, or failing")
        # An operational error, such as a lock that is held for too long, may pass.
        kind = BusDownError if isinstance(error, sqlite3.OperationalError) else BusError
        return kind(f"cannot use the embedded log {self._path}: {error}")

    def _disk_full_error(self) -> DiskFullError:
        return DiskFullError(f"the disk that holds {self._path} is full: free some space")
