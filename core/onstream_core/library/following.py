"""Brings the library up to the end of `samples`. Any process may, since writers take turns.

The library's cursor is committed with its rows, so each record is applied exactly once.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa
from msgspec.structs import replace

from onstream_core.bus import Bus
from onstream_core.bus.truncation import resume_offset
from onstream_core.config.limits import Limits
from onstream_core.corrections.rules import Decision
from onstream_core.errors import BusError, LibraryError, OffsetError, SampleError, UnreadableError
from onstream_core.library import schema
from onstream_core.library.applying import apply, thumbnail_of
from onstream_core.library.files import sha256_of
from onstream_core.library.reading import Library, read_cursors
from onstream_core.library.rows import Cursor, SampleRow
from onstream_core.library.schema import is_waiting
from onstream_core.library.transaction import Transaction, writing
from onstream_core.wire.messages import Topic
from onstream_core.wire.receipts import Outcome, ticket_of
from onstream_core.wire.records import Entry, Record, id_key

FETCH = 64  # records
TURN_SECONDS = 0.5  # of applying records, before other writers get their turn
CHECK_EVERY = 5  # seconds, for records that have taken the place of lost ones
# The fact that the library has records which its log lacks. It holds the library's last offsets.
AHEAD_OF_LOG = "ahead of log"

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, bus: Bus, skipped: tuple[int, int] | None = None) -> None:
        """The record at the partition and offset `skipped` is passed over."""
        self.bus, self._skipped = bus, skipped
        self.cursors: dict[int, Cursor] = {}  # as of this follower's last turn that was committed
        self._checked_at = -math.inf

    @contextmanager
    def turn(self, library: Library, limits: Limits) -> Iterator[tuple[Transaction, bool]]:
        """A transaction that begins by applying records, and whether it has reached their end."""
        with writing(library, limits) as transaction:
            yield transaction, self.follow(transaction)
            self._publish_rejects(transaction.rejects)
        self.cursors = transaction.cursors

    def follow(self, transaction: Transaction) -> bool:
        """Apply records for a short while. Returns whether that reached the end of the log."""
        deadline, held = time.monotonic() + TURN_SECONDS, self.bus.offsets(Topic.SAMPLES)
        stored = read_cursors(transaction.connection, self.bus.identity)
        cursors = self._locate(transaction, stored, held)
        while (unread := _unread(cursors, held)) and time.monotonic() < deadline:
            entries, reached = self._read(unread)
            transaction.look_up([_key_of(entry.record) for entry in entries])
            transaction.images.look_up([sha256_of(entry.record.value) for entry in entries])
            for entry in entries:
                cursors[entry.partition] = cursors[entry.partition].after(entry)
                decision = self._apply(transaction, entry, cursors)
                transaction.decisions[ticket_of(entry.record)] = decision
                if time.monotonic() >= deadline:
                    break
            if not entries:  # The rest are markers of Kafka's transactions, or in an open one.
                cursors |= {n: cursors[n]._replace(offset=at) for n, at in reached.items()}
                held = []
        if cursors != stored:
            self._write_cursors(transaction.connection, cursors)
        transaction.cursors = cursors
        return not unread

    def store_waiting_images(self, transaction: Transaction) -> bool:
        """Store the oldest images that a full library had no room for. Returns whether any was.

        A sample whose image has left the log meanwhile is dropped.
        """
        before = transaction.waiting
        for row in transaction.select(is_waiting, limit=FETCH) if before else ():
            if not (image := self._image_of(row)):
                transaction.put(id_key(row.id), None)
                transaction.lost, transaction.partial = transaction.lost + 1, True
                continue
            thumbnail = b""
            with suppress(SampleError):  # The limits may have been lowered since it was taught.
                thumbnail = thumbnail_of(image, transaction)
            if not transaction.store_image(row.id, image, thumbnail):
                break
            transaction.put(id_key(row.id), replace(row, partition=None, offset=None))
        return transaction.waiting < before

    def _locate(
        self, transaction: Transaction, stored: dict[int, Cursor], held: list[range]
    ) -> dict[int, Cursor]:
        """The cursors, moved back if the log has lost its end, and on if it has lost its start."""
        cursors, is_due = {}, time.monotonic() - self._checked_at >= CHECK_EVERY
        is_ahead = not stored and transaction.samples > 0
        for partition, offsets in enumerate(held):
            cursor = stored.get(partition, Cursor())
            if is_due or cursor.offset > offsets.stop:
                offset = resume_offset(self.bus, Topic.SAMPLES, partition, *cursor[:2])
                if offset < cursor.offset:
                    cursor, is_ahead = Cursor(offset, cursor.newest_stamp), True
            if cursor.offset < offsets.start:
                transaction.lost += (offsets.start - cursor.offset) * (partition in stored)
                cursor, transaction.partial = Cursor(offsets.start, cursor.newest_stamp), True
            cursors[partition] = cursor
        if is_ahead:
            log.warning("the library has samples that the log has lost, and keeps them")
            transaction.set_fact(AHEAD_OF_LOG, [stored[n].offset for n in sorted(stored)])
        self._checked_at = time.monotonic() if is_due else self._checked_at
        return cursors

    def _read(self, offsets: dict[int, int]) -> tuple[list[Entry], dict[int, int]]:
        try:
            return self.bus.read(Topic.SAMPLES, offsets, FETCH)
        except UnreadableError:
            if self._skipped and self._skipped in offsets.items():
                return [Entry(Record(), *self._skipped)], {}
            raise

    def _apply(self, transaction: Transaction, entry: Entry, at: dict[int, Cursor]) -> Decision:
        if (entry.partition, entry.offset) == self._skipped:
            return Decision()
        offsets = {partition: cursor.offset for partition, cursor in at.items()}
        decision = apply(transaction, entry, self.bus.identity, offsets)
        # The learner rejects every other bad record, but does not know each id's image and label.
        if decision.outcome is Outcome.CONFLICT:
            transaction.rejects.append(entry.rejected(str(decision.detail)))
        return decision

    def _publish_rejects(self, rejects: list[Record]) -> None:
        for record in rejects:
            try:
                self.bus.publish(Topic.REJECTS, [record])
            except BusError as error:  # A writer's own records may be durable by now.
                raise LibraryError(f"the library cannot write to `rejects`: {error}") from error
            log.warning("skipped a sample: %s", record.headers["reason"].decode())

    def _image_of(self, row: SampleRow) -> bytes | None:
        with suppress(OffsetError):
            place = {row.partition or 0: row.offset or 0}
            for entry in self.bus.read(Topic.SAMPLES, place, 1).entries:
                return entry.record.value if sha256_of(entry.record.value) == row.image else None
        return None

    def _write_cursors(self, connection: sa.Connection, cursors: dict[int, Cursor]) -> None:
        name, table = self.bus.identity, schema.cursors
        connection.execute(table.delete().where(table.c.log == name))
        rows = [{"log": name, "partition": n, **at._asdict()} for n, at in cursors.items()]
        connection.execute(table.insert(), rows)


def _unread(cursors: dict[int, Cursor], held: list[range]) -> dict[int, int]:
    return {n: cursors[n].offset for n, offsets in enumerate(held) if cursors[n].offset in offsets}


def _key_of(record: Record) -> int:
    return id_key((record.key or b"").decode(errors="replace"))
