"""Teaching a sample."""

from onstream_core.actions.correcting import relabel
from onstream_core.actions.writer import Writer, Written
from onstream_core.corrections.rules import Decision, decide
from onstream_core.errors import ConflictError, LibraryFullError
from onstream_core.library.files import sha256_of
from onstream_core.library.schema import samples
from onstream_core.library.transaction import Transaction
from onstream_core.wire.receipts import Outcome
from onstream_core.wire.records import Record, Sample, id_key, parse

MAX_COPIES = 100  # of one image, under other ids, that are compared with a new sample


def teach(writer: Writer, sample: Sample) -> Written:
    """A sample needs nothing from the library, so it does not wait for a backlog."""

    def edit(transaction: Transaction) -> Written:
        if repeat := check_sample(sample, transaction):
            return Written(writer.action, None, repeat)
        return writer.publish(transaction, [sample.record()])

    def unchecked() -> Record:
        writer.check_reported_room(sample.label)
        return sample.record()

    return writer.write(edit, unchecked, patience=0)


def teach_or_relabel(writer: Writer, sample: Sample) -> Written:
    """For a person who has the image in view, and so overrules an earlier label."""
    try:
        return teach(writer, sample)
    except ConflictError as error:
        return relabel(writer, error.sample_id or sample.id, sample.label)


def check_sample(sample: Sample, transaction: Transaction) -> Decision | None:
    """Raises `SampleError` if it must be refused, and returns a decision if it is a repeat."""
    parse(sample.record(), transaction.limits)
    decision, label = decide(sample, transaction), transaction.names.canonical(sample.label)
    if decision.outcome is Outcome.REPEATED and decision.detail:
        raise ConflictError(decision.detail, sample.id)
    copies = transaction.select(samples.c.image == sha256_of(sample.image), limit=MAX_COPIES)
    known = transaction.get(id_key(sample.id))
    for row in [known] if known else [copy for copy in copies if not copy.retired]:
        if (name := transaction.name_of(row)) != label or row.retired:
            state = f"{name!r}, a class that is retired" if row.retired else repr(name)
            why = f"this was already taught as {state}: relabel that sample instead"
            raise ConflictError(why, row.id)
    if known:
        return Decision(Outcome.REPEATED, label)
    if not transaction.has_room_for(sample):
        raise LibraryFullError(
            "the library is full, so nothing was taught: raise max_library_gb, or remove samples"
        )
    return None
