"""Transactions on the library's database. All that differs between the two kinds is here."""

import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.schema import CreateSchema, DropSchema

from onstream_core import formats
from onstream_core.config.settings import hide_secrets
from onstream_core.config.storage import Storage
from onstream_core.errors import LibraryError, NoLibraryError, SettingError
from onstream_core.library import schema
from onstream_core.library.settings import DATABASE_FILE, LibrarySettings

TIMEOUT = 3  # seconds to wait for a connection, or for a lock
LONGEST_TURN = 15  # seconds that a writer waits for the other threads of its process
LONGEST_SCHEMA_NAME = 63

ONE_MOMENT = "REPEATABLE READ"
MAX_PARAMETERS = 1000  # of one query
FORMAT = sa.select(schema.info.c.format)

T = TypeVar("T")
Info = sa.Row[Any]  # the row of the table `info`


class Database:
    """No connection outlives a restart of the server, or a library that was set aside."""

    def __init__(self, settings: LibrarySettings, storage: Storage) -> None:
        self.sqlite_file = settings.folder(storage.state_folder).absolute() / DATABASE_FILE
        self._schema = storage.topic_prefix if settings.url else None
        self._turn = threading.Lock()  # SQLite's own lock is not fair.
        self.name = hide_secrets(settings.url or str(self.sqlite_file.parent))
        if settings.url:
            self._writer = _postgresql(settings.url, storage.topic_prefix)
            self._reader: sa.Engine = self._writer.execution_options(isolation_level=ONE_MOMENT)
        else:
            self._reader = _sqlite(self.sqlite_file, "ro")
            self._writer = _sqlite(self.sqlite_file, "rw")

    def create(self) -> None:
        """Create the library, or bring an existing one up to the current format."""
        with self._explained():
            if not self._schema:
                self.sqlite_file.parent.mkdir(parents=True, exist_ok=True)
                self.sqlite_file.touch()
            with self._writer.begin() as connection:
                if self._schema:  # Several services may find it missing at once.
                    lock = sa.func.pg_advisory_xact_lock(sa.func.hashtext(self._schema))
                    connection.execute(sa.select(lock))
                if not self._has_tables(connection):
                    self._create_tables(connection)
                version = connection.execute(FORMAT.with_for_update()).scalar_one()
                if version != (current := formats.current_version(schema.FORMAT)):
                    name = f"the library at {self.name}"
                    formats.migrate(schema.FORMAT, version, connection, name)
                    connection.execute(schema.info.update().values(format=current))

    @contextmanager
    def reading(self) -> Iterator[tuple[sa.Connection, Info]]:
        """The block sees the library as it is at one moment."""
        with self._transaction(self._reader, schema.info.select()) as opened:
            yield opened

    @contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, Info]]:
        """Writers take turns, and the transaction is durable when the block ends."""
        if not self._turn.acquire(timeout=LONGEST_TURN):
            raise LibraryError(f"the library at {self.name} is busy: try again")
        try:
            with self._transaction(self._writer, schema.info.select().with_for_update()) as opened:
                yield opened
        finally:
            self._turn.release()

    def empty_write_ahead_file(self) -> None:
        """SQLite's holds earlier versions of pages, and so what has been deleted since."""
        if not self._schema:
            with self._explained(), self._writer.connect() as connection:
                try:
                    cursor = connection.connection.cursor()
                    cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                    is_done = not any(is_busy for is_busy, *_ in cursor.fetchall())
                except sqlite3.Error:
                    is_done = False
            if not is_done:
                raise LibraryError(f"the library at {self.name} is busy: try again")

    def renew_sequence(self, connection: sa.Connection, table: sa.Table) -> None:
        """PostgreSQL does not notice the numbers of rows that were copied into a table."""
        if self._schema and (column := table.autoincrement_column) is not None:
            name = f"{connection.dialect.identifier_preparer.quote(self._schema)}.{table.name}"
            sequence = sa.func.pg_get_serial_sequence(name, column.name)
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))

    def close(self) -> None:
        """The writer closes last, since only it can fold the write-ahead file into the database."""
        self._reader.dispose()
        self._writer.dispose()

    def rename_schema(self) -> str | None:
        """Set a PostgreSQL library aside. Returns its new schema, or None if there is none."""
        if not self._schema:
            return None
        suffix = time.strftime("-old-%Y%m%d-%H%M%S-") + uuid.uuid4().hex[:4]
        aside = self._schema[: LONGEST_SCHEMA_NAME - len(suffix)] + suffix
        with self._explained(), self._writer.begin() as connection:
            if not self._has_tables(connection):
                return None
            quote = connection.dialect.identifier_preparer.quote_identifier
            connection.execute(
                sa.text(f"ALTER SCHEMA {quote(self._schema)} RENAME TO {quote(aside)}")
            )
        return aside

    def drop_schema(self) -> None:
        """Delete a PostgreSQL library."""
        if self._schema:
            with self._explained(), self._writer.begin() as connection:
                connection.execute(DropSchema(self._schema, cascade=True, if_exists=True))

    def _has_tables(self, connection: sa.Connection) -> bool:
        return sa.inspect(connection).has_table(schema.info.name, self._schema)

    def _create_tables(self, connection: sa.Connection) -> None:
        if self._schema and not sa.inspect(connection).has_schema(self._schema):
            connection.execute(CreateSchema(self._schema))
        schema.tables.create_all(connection, checkfirst=False)
        version = formats.current_version(schema.FORMAT)
        connection.execute(schema.info.insert().values(format=version, identity=uuid.uuid4().hex))

    @contextmanager
    def _transaction(
        self, engine: sa.Engine, info: sa.Select[Any]
    ) -> Iterator[tuple[sa.Connection, Info]]:
        while True:
            with self._explained(), engine.begin() as connection:
                if not self._has_tables(connection):
                    raise self._missing()
                if connection.scalar(FORMAT) == formats.current_version(schema.FORMAT):
                    yield connection, connection.execute(info).one()
                    return
            self.create()

    def _missing(self) -> NoLibraryError:
        return NoLibraryError(
            f"there is no library at {self.name}: "
            "start the learner, which creates it, or check --state and --library"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            if not (self._schema or self.sqlite_file.exists()):
                raise self._missing() from None
            cause = str(error.orig).strip().partition("\n")[0]
            if getattr(error.orig, "sqlite_errorname", "").endswith(("CORRUPT", "NOTADB")):
                cause = "it is damaged, so stop the services and run `onstream repair`"
            raise LibraryError(f"cannot use the library at {self.name}: {cause}") from None
        except OSError as error:
            raise LibraryError(f"cannot use the library at {self.name}: {error.strerror}") from None


def chunks(items: Sequence[T], size: int = MAX_PARAMETERS) -> Iterator[Sequence[T]]:
    return (items[n : n + size] for n in range(0, len(items), size))


class _FullDiskConnection(sqlite3.Connection):
    """Reads with the index of the write-ahead file in memory, where SQLite cannot write that."""


def _sqlite(file: Path, mode: str) -> sa.Engine:
    """Connections are kept, since opening and closing one writes to the disk."""

    uri = f"{file.as_uri()}?mode={mode}"
    opened = partial(
        sqlite3.connect, uri=True, timeout=TIMEOUT, isolation_level=None, check_same_thread=False
    )

    def connect() -> sqlite3.Connection:
        connection = opened(uri)
        if mode == "ro":
            try:
                connection.execute("PRAGMA schema_version")
            except sqlite3.Error as error:
                connection.close()
                if not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
                    raise
                return opened(f"{uri}&readonly_shm=1", factory=_FullDiskConnection)
        else:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")  # for a removed sample's thumbnail
        return connection

    def drop_if_moved(_: object, entry: sa.pool.ConnectionPoolEntry, __: object) -> None:
        inode = file.stat().st_ino if file.exists() else None
        if entry.info.setdefault("inode", inode) != inode:
            raise sa.exc.DisconnectionError

    def close_if_disk_was_full(connection: object, entry: sa.pool.ConnectionPoolEntry) -> None:
        if isinstance(connection, _FullDiskConnection):  # This process cannot write until then.
            entry.close()

    engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, max_overflow=-1)
    begin = "BEGIN IMMEDIATE" if mode == "rw" else "BEGIN"
    sa.event.listen(engine, "checkout", drop_if_moved)
    sa.event.listen(engine, "checkin", close_if_disk_was_full)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    return engine


def _postgresql(address: str, schema_name: str) -> sa.Engine:
    if len(schema_name) > LONGEST_SCHEMA_NAME:
        raise SettingError(
            f"topic_prefix names the library's schema: shorten it to {LONGEST_SCHEMA_NAME} letters"
        )
    try:
        url = sa.make_url(address).set(drivername="postgresql+psycopg")
    except (ValueError, sa.exc.ArgumentError):
        raise SettingError(
            "--library is not a valid URL: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        ) from None
    limits = {"connect_timeout": TIMEOUT, "keepalives_idle": TIMEOUT, "tcp_user_timeout": 15_000}
    engine = sa.create_engine(
        url,
        poolclass=sa.NullPool,
        # Behind a pooler, clients share a session, where their prepared statements would collide.
        connect_args={"prepare_threshold": None}
        | {name: value for name, value in limits.items() if name not in url.query},
        execution_options={"schema_translate_map": {None: schema_name}},
    )
    set_timeout = f"SET LOCAL lock_timeout = '{TIMEOUT}s'"
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(set_timeout))
    return engine
