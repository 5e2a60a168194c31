"""Writes an action's records: first to the log, and then to the library, which follows the log.

A writer holds the library's lock, and brings the library up to the log's end before it decides. So
it decides on all that was acknowledged before, and the library and the learner see one order.
"""

import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.corrections.rules import Decision
from onstream_core.errors import BusError, LibraryError, NoLibraryError, SampleError
from onstream_core.library.following import Follower
from onstream_core.library.reading import Library, require
from onstream_core.library.transaction import Transaction
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.origin import LONGEST_ACTION_ID, Origin
from onstream_core.wire.receipts import with_ticket
from onstream_core.wire.records import Record, check_class_count, clean_name

T = TypeVar("T")

PATIENCE = 20  # seconds that a writer spends on a backlog of records


class Written(NamedTuple):
    action: str
    ticket: str | None = None  # of its last record, or None if it needed none
    decision: Decision | None = None  # the library's, or None if it has yet to see the record


class Writer:
    """One for each request. Its writes are all a part of one action."""

    def __init__(
        self,
        follower: Follower,
        library: Library | None,
        limits: Limits,
        action: str | None = None,
        report: Report | None = None,
    ) -> None:
        self.bus: Bus = follower.bus
        self._report = report or Report()
        self.limits, self._follower, self._library = limits, follower, library
        self.action = action_id(action, limits) if action else uuid.uuid4().hex[:16]
        self.published = 0  # records
        self.written = Written(self.action)  # the latest write

    def transact(self, edit: Callable[[Transaction], T], patience: float = PATIENCE) -> T:
        """Call `edit` on a library that is up to date, or raise `LibraryError`."""
        library, deadline = require(self._library), time.monotonic() + patience
        create_if_missing(library, self.bus)
        while True:
            with self._follower.turn(library, self.limits) as (transaction, at_end):
                if at_end:
                    return edit(transaction)
            if time.monotonic() >= deadline:
                raise LibraryError("the library is still catching up with the log: try again soon")

    def write(
        self,
        edit: Callable[[Transaction], Written],
        unchecked: Callable[[], Record],
        patience: float = PATIENCE,
    ) -> Written:
        """Like `transact`, but without the library, the `unchecked` record is left on the log."""
        published = self.published
        try:
            return self.transact(edit, patience)
        except LibraryError:
            if self.published > published:
                return self.written._replace(decision=None)
        return self.publish(None, [unchecked()], checked=False)

    def check_reported_room(self, label: str) -> None:
        """Without the library, only the learner's last report says how many classes there are."""
        known = {entry.name for entry in self._report.classes}
        if label not in known and label not in self._report.other_labels:
            check_class_count(len(known) + 1, self.limits)

    def publish(
        self,
        transaction: Transaction | None,
        records: Sequence[Record],
        *,
        checked: bool = True,
        undoes: str = "",
    ) -> Written:
        """Put records on the log, and then apply them in `transaction`."""
        *others, last = map(Origin(self.action, undoes, checked).mark, records)
        last, ticket = with_ticket(last)
        self.bus.publish(Topic.SAMPLES, [*others, last])
        self.published += len(records)
        self.written, deadline = Written(self.action, ticket), time.monotonic() + PATIENCE
        if transaction:
            at_end = False
            while not (at_end or ticket in transaction.decisions or time.monotonic() > deadline):
                try:
                    at_end = self._follower.follow(transaction)
                except BusError as error:  # The records are durable, so this is no refusal.
                    raise LibraryError(f"the library cannot read the log: {error}") from error
            self.written = self.written._replace(decision=transaction.decisions.get(ticket))
        return self.written


def create_if_missing(library: Library, bus: Bus) -> None:
    """Only a whole log can fill a new library. Otherwise it is left to the learner."""
    with suppress(NoLibraryError):
        library.version()
        return
    if not any(offsets.start for offsets in bus.offsets(Topic.SAMPLES)):
        library.database.create()


def action_id(text: str, limits: Limits) -> str:
    if len(name := clean_name(text, "action's id", limits)) > LONGEST_ACTION_ID:
        raise SampleError(f"an action's id has at most {LONGEST_ACTION_ID} characters: shorten it")
    return name
