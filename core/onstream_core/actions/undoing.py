"""Takes an action back: puts back what it changed, and names what has been changed again since.

An undo is records on the log, like any other action. A large one takes several transactions. If it
is cut short, the library and the learner still agree, and doing it again finishes it.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from onstream_core.actions.correcting import did_you_mean, relabel_record, trained_label
from onstream_core.actions.writer import Writer, Written
from onstream_core.config.settings import MB
from onstream_core.corrections.rules import Decision
from onstream_core.errors import ChoiceError, ConflictError, DamagedImageError
from onstream_core.library.history import no_such_action
from onstream_core.library.rows import Action, Change, ClassChange, Kind, SampleRow
from onstream_core.library.schema import samples
from onstream_core.library.transaction import Transaction
from onstream_core.wire.receipts import Outcome
from onstream_core.wire.records import (
    Correction,
    Record,
    Remove,
    Rename,
    Retire,
    Sample,
    Unmerge,
    clean_name,
    id_key,
)

BATCH_BYTES = 2 * MB
BATCH_RECORDS = 200
NAMED = 5  # of what was changed again, in one line
UNREAD_BYTES = 100 * MB  # After sending this much, an undo waits for the learner.

Step = Callable[[Transaction], Record | None]
Wait = Callable[[Written], object]  # returns once the learner has acted, or cannot be waited for


class Changed(NamedTuple):
    """A sample or a class that was changed again after the action, and is left as it is."""

    id: str | None  # None for a class
    label: str | None  # None for a sample that is gone
    detail: str


class Undo:
    def __init__(self, writer: Writer, wait: Wait) -> None:
        self.restored = 0  # photos
        self.changed: list[Changed] = []
        self.was_undone = False  # already
        self._writer, self._wait = writer, wait
        self._undoes = ""
        self._steps: deque[Step] = deque()

    def of_action(self, action_id: str) -> Written:
        self._writer.transact(partial(self._plan, action_id))
        return self._finish()

    def of_merge(self, label: str) -> Written:
        """Make a merged or former label a class again, with the samples that were taught as it."""
        label = clean_name(label, "label", self._writer.limits)
        self._writer.transact(partial(self._plan_unmerge, label))
        return self._finish()

    def note(self) -> str | None:
        """One line on what was not undone."""
        if not self.changed:
            return "it was already undone" if self.was_undone else None
        reasons = [f"{c.id!r} ({c.detail})" if c.id else c.detail for c in self.changed]
        more = f", and {len(reasons) - NAMED:,} more" if len(reasons) > NAMED else ""
        return f"left as it is now: {'; '.join(reasons[:NAMED])}{more}"

    def _plan(self, action_id: str, transaction: Transaction) -> None:
        if not (action := transaction.history.get(action_id)):
            raise no_such_action(action_id)
        if action.id == self._writer.action:
            raise ConflictError("an action cannot undo itself: leave out ?action=")
        if action.kind is Kind.REMOVE:
            raise ConflictError("a removal erases the image, and cannot be undone")
        if action.undone_by:
            self.was_undone = True
            return
        own = transaction.history.get(self._writer.action)
        if own and own.undoes not in (None, action.id):
            raise ConflictError(f"{own.id!r} has undone another action: leave out ?action=")
        self._undoes = action.id
        for name, until in action.awaited.items():
            if time.time() < until:
                self._leave(name, None, "its label is still waiting for its prediction")
        for change in reversed(action.class_changes):
            self._send(transaction, *self._inverse(change, transaction))
        changes = dict(transaction.history.changes(action))
        self._steps += (partial(self._restore, key, change) for key, change in changes.items())
        for change in action.class_changes:
            if change.kind is Kind.MERGE:
                strays = _strays(transaction, change.number)
                self._steps += (partial(self._follow, key) for key in strays if key not in changes)
        self._steps.append(self._close)

    def _plan_unmerge(self, label: str, transaction: Transaction) -> None:
        names = transaction.names
        number = names.find(label)
        strays = [] if number is None else _strays(transaction, number)
        if number is None or not (strays or names.target(label) is not None):
            fix = did_you_mean(label, names.aliases(), "there is no merge to undo")
            raise ChoiceError(f"{label!r} is not merged into another class: {fix}")
        if number in names.merged:
            self._send(transaction, _unmerge(number, transaction))
        if (name := names.names[number]) != label:
            self._send(transaction, Rename(name, label), Unmerge(name))
            self.restored += transaction.sizes[number]
        self._steps += (partial(self._follow, key) for key in _strays(transaction, number))

    def _inverse(self, change: ClassChange, transaction: Transaction) -> list[Correction]:
        """The records that put a class's name, and the aliases, back as they were."""
        names, label, number = transaction.names, change.label, change.number
        if change.kind is Kind.RENAME:
            return self._rename_back(change, transaction)
        if change.kind is not Kind.MERGE:
            return [*self._put_aliases_back(change, transaction)]
        if number in names.merged and names.find(label) != number:
            self._leave(None, label, f"another class is named {label!r} now")
        elif number in names.merged and not self._leads_elsewhere(label, change, transaction):
            return [_unmerge(number, transaction)]
        return []

    def _put_aliases_back(
        self, change: ClassChange, transaction: Transaction
    ) -> Iterator[Correction]:
        """An unmerged label is merged again. Any other that is a class by now stays one."""
        for alias, target in change.aliases.items():
            if self._leads_elsewhere(alias, change, transaction):
                continue
            name = None if target is None else _name(target, transaction)
            if target is not None and not name:
                self._leave(None, alias, f"the class that {alias!r} stood for has lost its name")
            elif name != alias and not transaction.has_class(alias):
                yield Unmerge(alias, name)
            elif name and name != alias == change.label:
                yield Retire(alias, name)

    def _leads_elsewhere(self, label: str, change: ClassChange, transaction: Transaction) -> bool:
        """Whether a later action has made `label` stand for another class. If so, it is named."""
        names, ends = (
            transaction.names,
            (change.aliases.get(label), change.aliases_after.get(label)),
        )
        known = {number for end in ends if end is not None for number in names.path(end)}
        if is_moved := names.target(label) not in {None, *known}:
            self._leave(None, label, f"{label!r} stands for {names.canonical(label)!r} now")
        return is_moved

    def _rename_back(self, change: ClassChange, transaction: Transaction) -> list[Correction]:
        names, old, new = transaction.names, change.label, str(change.into)
        if names.names[change.number] == old:
            return []
        if names.find(new) != change.number or names.canonical(new) != new:
            self._leave(None, new, f"{new!r} has been renamed or merged")
        elif transaction.has_class(old) or names.canonical(old) not in (old, new):
            self._leave(None, new, f"another class has the name {old!r} now")
        else:
            target = change.aliases.get(new)  # what the new name stood for until the renaming
            meant = None if target is None else _name(target, transaction)
            return [Rename(new, old), Unmerge(new, old if meant == new else meant)]
        return []

    def _restore(self, key: int, change: Change, transaction: Transaction) -> Record | None:
        before, now = change.before, transaction.get(key)
        if change.skipped is not None and not (before or change.after or now):
            own = self._own(transaction)
            self.restored += transaction.set_skipped(key, not change.skipped, own)
            return None
        if _is_as(before, now, transaction):
            return None
        if change.holds_for(now) and not transaction.is_removed(key):
            return self._put_back(before, now, transaction)
        if not (record := self._follow(key, transaction)):
            label = transaction.name_of(now) if now else None
            what = "was retired" if now and now.retired else f"is labelled {label!r}"
            self._leave(change.id, label, f"it {what}" if now else "it was removed")
        return record

    def _put_back(
        self, before: SampleRow | None, now: SampleRow | None, transaction: Transaction
    ) -> Record | None:
        record = None
        if now and (not before or before.retired):
            record = Remove(now.id, undo=True, was=trained_label(transaction, now)).record()
        elif before and (label := _given_label(before, transaction)):
            try:
                record = _labelled(before, now, label, transaction)
            except DamagedImageError:
                self._leave(before.id, None, "its image was erased")
        elif before:
            name = transaction.names.names[before.given]
            self._leave(before.id, name, f"the name {name!r} stands for another class now")
        self.restored += record is not None
        return record

    def _follow(self, key: int, transaction: Transaction) -> Record | None:
        """Move a sample that was given a merged label to the class that the label is now."""
        row = transaction.get(key)
        if row and _is_astray(row, transaction) and (label := _given_label(row, transaction)):
            self.restored += 1
            return relabel_record(transaction, row, label)
        return None

    def _close(self, transaction: Transaction) -> None:
        """An action of which nothing could be put back stays open to another try."""
        is_done = self.restored or self._writer.published or not self.changed
        if is_done and (action := transaction.history.get(self._undoes)):
            transaction.history.mark_undone(action, self._own(transaction))
            transaction.has_changed = True

    def _own(self, transaction: Transaction) -> Action:
        return transaction.history.open(self._writer.action, Kind.UNDO, time.time())

    def _leave(self, sample_id: str | None, label: str | None, why: str) -> None:
        self.changed.append(Changed(sample_id, label, why))

    def _send(self, transaction: Transaction, *items: Correction) -> None:
        if items:
            records = [item.record() for item in items]
            self._writer.publish(transaction, records, undoes=self._undoes)

    def _finish(self) -> Written:
        unread = 0
        while self._steps:
            if unread >= UNREAD_BYTES:
                self._wait(self._writer.written)
                unread = 0
            unread += self._writer.transact(self._send_batch)
        written = self._writer.written
        return written if written.ticket else written._replace(decision=Decision(Outcome.CORRECTED))

    def _send_batch(self, transaction: Transaction) -> int:
        """Returns its size in bytes. The last step has a batch to itself, after all the others."""
        records: list[Record] = []
        size = 0
        while self._steps and size < BATCH_BYTES and len(records) < BATCH_RECORDS:
            if records and len(self._steps) == 1:
                break
            if record := self._steps.popleft()(transaction):
                records.append(record)
                size += record.size
        if records:
            self._writer.publish(transaction, records, undoes=self._undoes)
        return size


def _labelled(
    before: SampleRow, now: SampleRow | None, label: str, transaction: Transaction
) -> Record:
    if now:
        return relabel_record(transaction, now, label)
    side = before.split, before.split_was_drawn, before.group
    return Sample(before.id, transaction.image(before), label, *side).record()


def _unmerge(number: int, transaction: Transaction) -> Unmerge:
    names = transaction.names
    return Unmerge(names.names[number], along=tuple(names.aliases_of(number)))


def _name(number: int, transaction: Transaction) -> str | None:
    """The name of the class that this one is now a part of, unless another class has taken it."""
    name = transaction.names.names[transaction.names.resolve(number)]
    return name if _leads_to(name, number, transaction) else None


def _given_label(row: SampleRow, transaction: Transaction) -> str | None:
    """A label that leads to the class that the sample was given, if there still is one."""
    own = transaction.names.names[row.given]
    return own if _leads_to(own, row.given, transaction) else _name(row.given, transaction)


def _leads_to(label: str, number: int, transaction: Transaction) -> bool:
    names, found = transaction.names, transaction.names.find(label)
    return found is not None and names.resolve(found) == names.resolve(number)


def _is_astray(row: SampleRow, transaction: Transaction) -> bool:
    return not row.retired and row.label != transaction.names.resolve(row.given)


def _is_as(before: SampleRow | None, now: SampleRow | None, transaction: Transaction) -> bool:
    if before and now:
        return before.revision == now.revision and not _is_astray(now, transaction)
    return before is now


def _strays(transaction: Transaction, number: int) -> list[int]:
    """The keys of the samples that belong in this class by their given label, and are not in it."""
    names = transaction.names
    given = [n for n in range(len(names.names)) if number in names.path(n)]
    rows = transaction.select(samples.c.given.in_(given), samples.c.label != names.resolve(number))
    return [id_key(row.id) for row in rows if not row.retired]
