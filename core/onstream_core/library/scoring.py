"""Scores served answers by their late labels.

An answer is compared with the label that its sample has now, so the scores follow every correction.
"""

from typing import Any

import msgspec
import sqlalchemy as sa

from onstream_core.corrections.names import ClassNames
from onstream_core.library.reading import Library, class_names, read_fact
from onstream_core.library.schema import answers, queue, samples
from onstream_core.library.transaction import Transaction
from onstream_core.wire.feedback import Prediction, Reason, Served
from onstream_core.wire.records import id_key
from onstream_core.wire.tally import MAX_AUDITS, RECENT, Audit, Counts

FACT = "late labels"  # `Counts`, with the revisions of the answers that are no longer kept
KEPT = 2000  # answers, besides audits
TRIM_EVERY = 100  # answers

# A photo that had been taught before scores by that sample, until an undo puts it back to wait.
WAITS_AGAIN = sa.exists().where(queue.c.key == answers.c.key, queue.c.closed.is_(None))
IS_ITS_SAMPLE = (samples.c.key == answers.c.sample) & (samples.c.image == answers.c.image)
WITH_LABELS = sa.select(answers, samples.c.label).select_from(
    answers.outerjoin(samples, IS_ITS_SAMPLE & ~WAITS_AGAIN.correlate(answers))
)


def score(transaction: Transaction, key: int, sample_key: int, served: Served) -> None:
    """`key` is the prediction's. The sample's differs if the image had been taught before."""
    connection, names, counts = transaction.connection, transaction.names, _stored(transaction)
    forget = answers.delete().where(answers.c.key == key).returning(answers.c.was_right)
    for was_right in connection.scalars(forget):  # Its first label was taken back.
        counts.revise(was_right=was_right, right=None)
    sample = transaction.get(sample_key)
    if served.was_doubted or not (served.answer and sample):
        counts.reviewed += 1
    else:
        answer, number = names.number(served.answer), 1 + _last_number(connection)
        counts.match(right=(right := _agree(answer, sample.label, names)), delay=served.delay)
        row = {"number": number, "key": key, "sample": sample_key, "image": sample.image}
        audit = _as_audit(connection, key, served)
        scored = {"answer": answer, "was_right": right, "delay": served.delay, "audit": audit}
        connection.execute(answers.insert(), row | scored)
        if number % TRIM_EVERY == 0:
            _trim(transaction, counts, number - KEPT)
    _store(transaction, counts)


def count(transaction: Transaction, outcome: str) -> None:
    """Count a label that scores no answer."""
    counts = _stored(transaction)
    counts.outcomes[outcome] += 1
    _store(transaction, counts)


def has_scored(transaction: Transaction, key: int) -> bool:
    return bool(transaction.connection.scalar(sa.exists().where(answers.c.key == key).select()))


def read_counts(library: Library) -> Counts:
    with library.database.reading() as (connection, info):
        counts, names = (
            msgspec.convert(read_fact(connection, FACT) or {}, Counts),
            class_names(info),
        )
        rows = connection.execute(WITH_LABELS.order_by(answers.c.number)).all()
    for row in rows:
        if (right := _revise(counts, row, names)) is not None:
            counts.recent.append((right, round(row.delay, 2)))
            if row.audit:
                counts.audits.append(Audit(row.number, right, *row.audit))
    del counts.recent[:-RECENT], counts.audits[:-MAX_AUDITS]
    return counts


def _as_audit(connection: sa.Connection, key: int, served: Served) -> list[Any] | None:
    is_audit = queue.c.key == key, queue.c.reason == Reason.AUDIT.value
    stored = connection.scalar(sa.select(queue.c.prediction).where(*is_audit))
    if not (stored and served.scores):
        return None
    asked = msgspec.msgpack.decode(stored, type=Prediction)
    return [*served.scores, id_key(asked.id), asked.time, asked.camera]


def _trim(transaction: Transaction, counts: Counts, last: int) -> None:
    """Forget the answers up to the number `last`, except the latest audits."""
    audits = sa.select(answers.c.number).where(answers.c.audit.is_not(None))
    latest = audits.order_by(answers.c.number.desc()).limit(MAX_AUDITS).correlate(None)
    old = answers.c.number <= last, answers.c.number.not_in(latest)
    for row in transaction.connection.execute(WITH_LABELS.where(*old)).all():
        _revise(counts, row, transaction.names)
    transaction.connection.execute(answers.delete().where(*old))


def _revise(counts: Counts, row: sa.Row[Any], names: ClassNames) -> bool | None:
    """Returns whether the answer is right, or None if its sample is gone."""
    right = None if row.label is None else _agree(row.answer, row.label, names)
    counts.revise(was_right=row.was_right, right=right)
    return right


def _agree(answer: int, label: int, names: ClassNames) -> bool:
    return names.names[names.resolve(answer)] == names.names[label]


def _last_number(connection: sa.Connection) -> int:
    return connection.scalar(sa.func.max(answers.c.number)) or 0


def _stored(transaction: Transaction) -> Counts:
    return msgspec.convert(transaction.fact(FACT) or {}, Counts)


def _store(transaction: Transaction, counts: Counts) -> None:
    transaction.set_fact(FACT, msgspec.to_builtins(counts))
    transaction.has_changed = True
