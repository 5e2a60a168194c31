"""Correcting samples and classes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import TypeVar, cast

from onstream_core.actions.writer import Writer, Written
from onstream_core.config.limits import Limits
from onstream_core.corrections.rules import decide
from onstream_core.errors import ChoiceError, ConflictError, DamagedImageError, SampleError
from onstream_core.library.rows import SampleRow
from onstream_core.library.transaction import Transaction
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import (
    Correction,
    Record,
    Relabel,
    Remove,
    Rename,
    Retire,
    Split,
    id_key,
    normal_form,
    parse,
)

C = TypeVar("C", bound=Correction)

MAX_ID_BYTES = 4096  # A producer's ids hold a path, so they can be longer than the API's.


def relabel(writer: Writer, sample_id: str, label: str) -> Written:
    given = _as_parsed(Relabel(sample_id, label), writer.limits)

    def edit(transaction: Transaction) -> Written:
        row = transaction.get(id_key(given.id))
        # A library that began late lacks samples that the learner may still know.
        decide(_as_parsed(given, transaction.limits), transaction, checked=transaction.partial)
        if row:
            return writer.publish(transaction, [relabel_record(transaction, row, given.label)])
        return writer.publish(None, [given.record()], checked=False)

    return writer.write(edit, given.record)


def confirm(writer: Writer, sample_id: str) -> Written:
    def edit(transaction: Transaction) -> Written:
        if not (row := transaction.get(id_key(normal_form(sample_id)))):
            raise ChoiceError(f"the library has no sample {sample_id!r}: check its id")
        label = transaction.name_of(row)
        if row.retired:
            raise ConflictError(f"{label!r} is retired: relabel {row.id!r} to bring it back")
        return writer.publish(transaction, [relabel_record(transaction, row, label)])

    return writer.transact(edit)


def remove(writer: Writer, sample_id: str, *, undo: bool = False) -> Written:
    given = _as_parsed(Remove(sample_id, undo), writer.limits)

    def edit(transaction: Transaction) -> Written:
        row = transaction.get(id_key(given.id))
        item = replace(given, was=trained_label(transaction, row)) if row else given
        return writer.publish(transaction, [item.record()], checked=bool(row))

    return writer.write(edit, given.record)


def end_class(writer: Writer, label: str, into: str | None = None) -> Written:
    """Retire a class, or merge it `into` another. If that is no class, this renames it."""
    given = _as_parsed(Retire(label, into), writer.limits)

    def edit(transaction: Transaction) -> Written:
        names, item = transaction.names, _as_parsed(given, transaction.limits)
        known = [*(names.names[number] for number in transaction.sizes), *names.aliases()]
        if transaction.partial:
            known += _learned_labels(writer.bus.latest(Report) or Report())
        _require_class(item.label, known)
        is_free = item.into in names.former and names.target(item.label) is None
        change = Rename(item.label, item.into) if item.into and is_free else item
        decide(change, transaction, checked=True)
        return writer.publish(transaction, [change.record()])

    def unchecked() -> Record:
        report, held = writer.bus.latest(Report) or Report(), writer.bus.offsets(Topic.SAMPLES)
        has_unread = sum(offsets.stop for offsets in held) > sum(report.offsets)
        if not (has_unread or report.relearning):
            _require_class(given.label, _learned_labels(report))
        return given.record()

    return writer.write(edit, unchecked)


def relabel_record(transaction: Transaction, row: SampleRow, label: str) -> Record:
    """The image goes with it, since the learner trains only on the log."""
    image = b""
    with suppress(DamagedImageError):  # The learner may still have it.
        image = transaction.image(row)
    was = "" if row.retired else transaction.name_of(row)
    return Relabel(row.id, label, image, was, row.split, row.split_was_drawn, row.group).record()


def trained_label(transaction: Transaction, row: SampleRow) -> str:
    """The class that the learner counts this sample in, if any."""
    return transaction.name_of(row) if row.split is Split.TRAIN and not row.retired else ""


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    nearest = get_close_matches(name, known, n=1, cutoff=0)
    return f"did you mean {nearest[0]!r}?" if nearest else otherwise


def _require_class(label: str, known: list[str]) -> None:
    if label not in known:
        fix = did_you_mean(label, known, "none has been taught yet")
        raise ChoiceError(f"there is no class {label!r}: {fix}")


def _learned_labels(report: Report) -> list[str]:
    return [*(entry.name for entry in report.classes), *report.other_labels]


def _as_parsed(correction: C, limits: Limits) -> C:
    """Returns it as its readers will see it, or raises `SampleError`."""
    try:
        record = correction.record()
    except UnicodeEncodeError:
        raise SampleError("a label or an id is not UTF-8: encode it as UTF-8") from None
    if len(record.key or b"") > MAX_ID_BYTES:
        raise SampleError(f"the id has over {MAX_ID_BYTES:,} bytes, and so is no sample's")
    return cast(C, parse(record, limits))
