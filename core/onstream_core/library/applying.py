"""Carries out on the library's rows what the rules decide for one record of `samples`."""

import time
from typing import Any

from msgspec.structs import replace

from onstream_core import images
from onstream_core.corrections.rules import Decision, decide
from onstream_core.errors import SampleError
from onstream_core.library import scoring
from onstream_core.library.files import sha256_of
from onstream_core.library.rows import Action, ClassChange, Kind, SampleRow
from onstream_core.library.transaction import Transaction
from onstream_core.wire.feedback import Served
from onstream_core.wire.origin import Origin
from onstream_core.wire.receipts import Outcome
from onstream_core.wire.records import (
    Correction,
    Entry,
    Marker,
    Relabel,
    Remove,
    Rename,
    Retire,
    Sample,
    Split,
    Unmerge,
    id_key,
    parse,
)

THUMBNAIL_SIDE = 128

ClassCorrection = Rename | Retire | Unmerge


def apply(transaction: Transaction, entry: Entry, log: str, offsets: dict[int, int]) -> Decision:
    """`offsets` are those just after the entry, in the log of the identity `log`."""
    origin, history = Origin.of(entry.record), transaction.history
    when = entry.stamp / 1000 if entry.stamp and entry.stamp > 0 else time.time()
    action = history.open(origin.action, Kind.TEACH, when) if origin.action else None
    transaction.action = action
    served = Served.of(entry.record)
    try:
        if isinstance(item := parse(entry.record, transaction.limits), Marker):
            return Decision()
        decision = decide(item, transaction, checked=origin.checked)
        if action:
            _describe(action, item, decision, origin, is_late=served is not None)
        if decision.change:
            Application(transaction, entry, origin, when, offsets).carry_out(item, decision.change)
        if isinstance(decision.change, Sample) and served:
            scoring.score(transaction, key := id_key(decision.change.id), key, served)
    except SampleError as error:
        decision = Decision.refusal(error)
    finally:
        transaction.action = None
    if action:
        action.log, action.offsets = log, action.offsets | {entry.partition: entry.offset + 1}
        transaction.has_changed = True
        action.awaited.pop(name := (entry.record.key or b"").decode(errors="replace"), None)
        if decision.detail and decision.outcome not in (Outcome.LEARNED, Outcome.CORRECTED):
            history.refuse(action, name or None, decision.detail)
    return decision


def thumbnail_of(image: bytes, transaction: Transaction) -> bytes:
    """Empty if the library has one. Raises `SampleError` for a file that is no usable image."""
    if transaction.images.has_thumbnail(sha256_of(image)):
        return b""
    return images.shrink(image, THUMBNAIL_SIDE, transaction.limits)


class Application:
    def __init__(
        self,
        transaction: Transaction,
        entry: Entry,
        origin: Origin,
        when: float,
        offsets: dict[int, int],
    ) -> None:
        self._transaction, self._names = transaction, transaction.names
        self._entry, self._origin, self._time, self._offsets = entry, origin, when, offsets

    def carry_out(self, item: Sample | Correction, change: Sample | Correction) -> None:
        """`item` has the label as it was given."""
        if isinstance(change, ClassCorrection):
            self._change_class(change)
        elif isinstance(item, Sample | Relabel):
            self._transaction.put(id_key(item.id), self._labelled(item))
        elif isinstance(item, Remove):
            self._remove(item)

    def _labelled(self, item: Sample | Relabel) -> SampleRow:
        transaction = self._transaction
        old, restored = transaction.get(key := id_key(item.id)), self._state_to_restore(key)
        if old and old.retired and not item.image:  # The learner has dropped it.
            raise SampleError(
                f"{item.id!r} is retired: only a relabel with its image brings it back"
            )
        row = old or self._new_row(item)
        given = self._names.number(item.label)
        labels: dict[str, Any] = {"given": given, "label": self._names.resolve(given)}
        if restored and restored.image == row.image:
            place = {"partition": row.partition, "offset": row.offset}
            return replace(restored, **labels, **place, split=row.split)
        if not old:
            was_merged = labels["label"] != given
            return replace(row, **labels, past=((item.label, self._time),) * was_merged)
        if labels["label"] != old.label:
            row = replace(row, past=(*old.past, (transaction.name_of(old), self._time)))
            if given == old.given and not old.retired:  # It only follows its class.
                return replace(row, **labels)
        is_confirmation = isinstance(item, Relabel) and item.was == item.label
        revision = transaction.next_number()
        return replace(row, **labels, retired=False, confirmed=is_confirmation, revision=revision)

    def _new_row(self, item: Sample | Relabel) -> SampleRow:
        """A sample without a split counts as a training one, until the learner holds it out."""
        transaction, entry = self._transaction, self._entry
        fits = transaction.store_image(item.id, item.image, thumbnail_of(item.image, transaction))
        return SampleRow(
            number=(number := transaction.next_number()),
            revision=number,
            id=item.id,
            label=0,
            given=0,
            split=item.split or Split.TRAIN,
            split_was_drawn=item.split_was_drawn or not item.split,
            group=item.group,
            time=self._time,
            image=sha256_of(item.image),
            partition=None if fits else entry.partition,
            offset=None if fits else entry.offset,
        )

    def _remove(self, remove: Remove) -> None:
        key, offsets = id_key(remove.id), self._offsets
        if remove.undo and self._origin.undoes:  # The history keeps the image, for a redo.
            self._transaction.put(key, self._state_to_restore(key))
        else:
            in_order = [offsets.get(partition, 0) for partition in range(max(offsets) + 1)]
            self._transaction.erase(key, in_order, for_good=not remove.undo)

    def _state_to_restore(self, key: int) -> SampleRow | None:
        """A record of an undo puts the sample back as it was, unless that has changed since."""
        history, now = self._transaction.history, self._transaction.get(key)
        undone = history.get(self._origin.undoes) if self._origin.undoes else None
        change = history.change(undone, key) if undone else None
        return change.before if change and change.holds_for(now) else None

    def _change_class(self, change: ClassCorrection) -> None:
        transaction, names = self._transaction, self._names
        number = -1 if isinstance(change, Unmerge) else names.number(change.label)
        members = transaction.of_class(number) if isinstance(change, Retire) else []
        labels = change.label, change.into or change.label, *names.aliases()
        before = {label: names.target(label) for label in labels}
        names.apply(change)
        for row in members:
            if change.into:
                past = *row.past, (change.label, self._time)
                new = replace(row, label=names.number(change.into), past=past)
            else:
                new = replace(row, retired=True, revision=transaction.next_number())
            transaction.put(id_key(row.id), new)
        if action := transaction.action:
            aliases = {label: n for label, n in before.items() if n != names.target(label)}
            after = {label: names.target(label) for label in aliases}
            action.class_changes.append(
                ClassChange(_kind_of(change), number, change.label, change.into, aliases, after)
            )
            action.undone_by = None


def _describe(
    action: Action, item: Sample | Correction, decided: Decision, origin: Origin, *, is_late: bool
) -> None:
    """An action is named after its first record."""
    change = decided.change or item
    label = item.label if isinstance(item, ClassCorrection) else decided.label
    if not action.offsets and not action.photos:
        action.kind = Kind.UNDO if origin.undoes else Kind.LABEL if is_late else _kind_of(change)
        action.label = label
        action.into = change.into if isinstance(change, ClassCorrection) else None
    elif label != action.label and not action.class_changes and decided.change:
        action.label = None


def _kind_of(item: Sample | Correction) -> Kind:
    match item:
        case Relabel():
            return Kind.CONFIRM if item.was == item.label else Kind.RELABEL
        case Retire():
            return Kind.MERGE if item.into else Kind.RETIRE
    kinds = {Sample: Kind.TEACH, Remove: Kind.REMOVE, Rename: Kind.RENAME, Unmerge: Kind.UNMERGE}
    return kinds[type(item)]
