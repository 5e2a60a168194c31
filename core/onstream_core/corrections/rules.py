"""Decides what a sample or a correction does, given what has been taught. It changes nothing."""

from dataclasses import replace
from typing import NamedTuple, Protocol, Self

from onstream_core.config.limits import Limits
from onstream_core.corrections.names import ClassNames
from onstream_core.errors import ConflictError, NotFoundError, SampleError
from onstream_core.wire.receipts import Outcome
from onstream_core.wire.records import (
    Correction,
    Relabel,
    Remove,
    Rename,
    Retire,
    Sample,
    Unmerge,
    check_class_count,
    id_key,
)


class Taught(Protocol):
    """What the rules ask of the library, which knows everything, or of the learner."""

    names: ClassNames
    limits: Limits

    def class_count(self) -> int: ...

    def has_class(self, label: str) -> bool: ...

    def has_sample(self, key: int) -> bool: ...

    def is_removed(self, key: int) -> bool: ...

    def contradicts(self, sample: Sample) -> str | None:
        """The label of the sample that has this id, if that is known to be a different sample."""


class Decision(NamedTuple):
    outcome: Outcome | None = None  # None for a marker
    label: str | None = None  # the sample's label now, or the class that a merge went into
    change: Sample | Correction | None = None  # to carry out, with its aliases resolved
    detail: str | None = None

    @classmethod
    def refusal(cls, error: SampleError) -> Self:
        outcomes = {NotFoundError: Outcome.UNKNOWN, ConflictError: Outcome.CONFLICT}
        return cls(outcomes.get(type(error), Outcome.REFUSED), detail=str(error))


def decide(item: Sample | Correction, taught: Taught, *, checked: bool = False) -> Decision:
    """Raises `SampleError` for an item that must be refused.

    The writer of a `checked` item has made sure that what it names exists.
    """
    match item:
        case Sample():
            return _sample(item, taught)
        case Relabel():
            return _relabel(item, taught, checked)
        case Remove():
            return _remove(item, taught, checked)
        case Unmerge():
            return _unmerge(item, taught)
    return _end_class(item, taught, checked)


def check_room(labels: set[str], taught: Taught) -> None:
    """Raise `SampleError` if these labels would make more than `max_classes` classes."""
    if new := {name for name in map(taught.names.canonical, labels) if not taught.has_class(name)}:
        check_class_count(taught.class_count() + len(new), taught.limits)


def _sample(sample: Sample, taught: Taught) -> Decision:
    if taught.is_removed(key := id_key(sample.id)):
        why = f"{sample.id!r} has been removed: to teach it again, give it another id"
        return Decision(Outcome.REPEATED, detail=why)
    if not taught.has_sample(key):
        return _labelled(Outcome.LEARNED, sample, taught)
    if label := taught.contradicts(sample):
        raise ConflictError(
            f"the id {sample.id!r} was already taught as {label!r}: "
            "relabel that sample, or give this one another id",
            sample.id,
        )
    return Decision(Outcome.REPEATED)


def _relabel(relabel: Relabel, taught: Taught, checked: bool) -> Decision:
    if taught.is_removed(key := id_key(relabel.id)):
        raise NotFoundError(f"{relabel.id!r} has been removed: teach it under another id")
    if not (checked or relabel.image or taught.has_sample(key)):
        raise NotFoundError(f"there is no sample {relabel.id!r}: check its id")
    return _labelled(Outcome.CORRECTED, relabel, taught)


def _labelled(outcome: Outcome, item: Sample | Relabel, taught: Taught) -> Decision:
    check_room({item.label}, taught)
    if (label := taught.names.canonical(item.label)) == item.label:
        return Decision(outcome, label, item)
    note = f"{item.label!r} stands for {label!r}, until you unmerge it"
    return Decision(outcome, label, replace(item, label=label), note)


def _remove(remove: Remove, taught: Taught, checked: bool) -> Decision:
    """The sample may not have arrived yet, so even an unknown id is removed."""
    key = id_key(remove.id)
    if checked or (taught.has_sample(key) and not taught.is_removed(key)):
        return Decision(Outcome.CORRECTED, None, remove)
    effect = "" if remove.undo else ", and one that arrives with this id will be ignored"
    return Decision(Outcome.UNKNOWN, None, remove, f"there is no sample {remove.id!r}{effect}")


def _unmerge(unmerge: Unmerge, taught: Taught) -> Decision:
    label, names = unmerge.label, taught.names
    into = names.canonical(unmerge.into) if unmerge.into else None
    is_alias = names.canonical(label) != label
    if not is_alias and (into in (None, label) or taught.has_class(label)):
        return Decision(Outcome.CORRECTED, label)
    return Decision(Outcome.CORRECTED, into or label, unmerge)


def _end_class(item: Retire | Rename, taught: Taught, checked: bool) -> Decision:
    label, into, names = item.label, item.into, taught.names
    is_alias = (current := names.canonical(label)) != label
    if is_alias and into is None:
        return Decision(Outcome.CORRECTED, None, Unmerge(label))
    if is_alias and into == current:
        return Decision(Outcome.CORRECTED, into)  # The same merge was sent twice.
    if is_alias or not (checked or taught.has_class(label)):
        raise NotFoundError(f"there is no class {label!r}: check its name")
    if into is None:
        return Decision(Outcome.CORRECTED, None, item)
    if isinstance(item, Retire) and names.canonical(into) != label:
        into = names.canonical(into)
    is_merge = taught.has_class(into) and names.canonical(into) == into
    return Decision(Outcome.CORRECTED, into, (Retire if is_merge else Rename)(label, into))
