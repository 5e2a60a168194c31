"""The records of the `samples` topic, plain enough for any client to write."""

import hashlib
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from onstream_core.config.limits import Limits
from onstream_core.config.settings import MB, Names
from onstream_core.errors import SampleError, TooLargeError

MAX_REJECT_BYTES = 950_000  # With its added headers, a reject must fit Kafka's 1 MB limit.
KINDS = ("end", "boundary", "relabel", "remove", "undo", "rename", "retire", "unmerge")
CONTROLS = ("Cc", "Cs", "Zl", "Zp")  # Unicode's categories, with surrogates and line breaks
LOOKALIKES = str.maketrans(
    "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}",
    "  ",
    "\N{BYTE ORDER MARK}\N{ZERO WIDTH SPACE}\N{WORD JOINER}",
)


@dataclass(frozen=True, slots=True)
class Record:
    """What the bus carries, on any topic."""

    value: bytes = b""
    key: bytes | None = None
    headers: dict[str, bytes] = field(default_factory=dict)

    @property
    def size(self) -> int:
        size = len(self.value) + len(self.key or b"")
        for name, value in self.headers.items():
            size += len(name) + len(value)
        return size


class Entry(NamedTuple):
    """A record, with its partition and offset."""

    record: Record
    partition: int
    offset: int
    stamp: int | None = None  # in milliseconds; it differs if an offset has been used again

    def rejected(self, reason: str) -> Record:
        """The record for `rejects`. If it is too large to copy, only its position is given."""
        place = f"{self.partition}:{self.offset}".encode()
        record = self.record if self.record.size <= MAX_REJECT_BYTES else Record()
        headers = record.headers | {"reason": reason.encode(), "place": place}
        return Record(record.value, record.key or place, headers)


class Fetch(NamedTuple):
    entries: list[Entry]
    offsets: dict[int, int]  # where to read next; a log may have offsets that hold no record

    @classmethod
    def of(cls, records: list[Record], offset: int) -> "Fetch":
        """Builds the fetch of a log that has one partition, and a record at every offset."""
        entries = [Entry(record, 0, n) for n, record in enumerate(records, offset)]
        return cls(entries, {0: offset + len(records)})


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


SPLITS = {split.value: split for split in Split}


class Marker(StrEnum):
    END = "end"
    BOUNDARY = "boundary"

    def record(self) -> Record:
        return Record(headers={"kind": self.encode()})

    @classmethod
    def of(cls, record: Record) -> "Marker | None":
        if not (kind := record.headers.get("kind", b"").strip().lower()):
            return None
        return next((marker for marker in cls if marker.encode() == kind), None)


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    image: bytes
    label: str
    split: Split | None = None
    split_was_drawn: bool = False  # by a learner, when the sample was first taught
    group: str = ""  # shared by the photos that show the same thing

    def record(self) -> Record:
        headers = {"label": self.label.encode()} | _split_headers(self)
        return Record(self.image, self.id.encode(), headers)


@dataclass(frozen=True, slots=True)
class Relabel:
    """With its `image` and the label that it `was`, a sample that has left memory is relearned."""

    id: str
    label: str
    image: bytes = b""
    was: str = ""
    split: Split | None = None
    split_was_drawn: bool = False
    group: str = ""

    def record(self) -> Record:
        headers = {"kind": b"relabel", "label": self.label.encode()} | _split_headers(self)
        if self.image or self.was:
            headers["was"] = self.was.encode()
        return Record(self.image, self.id.encode(), headers)


@dataclass(frozen=True, slots=True)
class Remove:
    """The id is ignored from then on. With `undo`, it can be taught again instead.

    With the label that it `was` trained on, its class shrinks even if the sample has left memory.
    """

    id: str
    undo: bool = False
    was: str = ""

    def record(self) -> Record:
        headers = {"kind": b"undo" if self.undo else b"remove"}
        if self.was:
            headers["was"] = self.was.encode()
        return Record(b"", self.id.encode(), headers)


@dataclass(frozen=True, slots=True)
class Rename:
    """Unlike a merge into it, this takes the name `into` away from a class that it stood for."""

    label: str
    into: str

    def record(self) -> Record:
        names = {"label": self.label.encode(), "into": self.into.encode()}
        return Record(headers={"kind": b"rename"} | names)


@dataclass(frozen=True, slots=True)
class Retire:
    """Ends a class. Its samples move to the class `into`, or are dropped if that is None."""

    label: str
    into: str | None = None

    def record(self) -> Record:
        headers = {"kind": b"retire", "label": self.label.encode()}
        return Record(headers=headers | ({} if self.into is None else {"into": self.into.encode()}))


@dataclass(frozen=True, slots=True)
class Unmerge:
    """Frees a merged label, or makes it stand for the class `into` instead. No sample moves.

    The merged labels in `along` then stand for whatever `label` does.
    """

    label: str
    into: str | None = None
    along: Names = ()

    def record(self) -> Record:
        headers = {"kind": b"unmerge", "label": self.label.encode()}
        if self.along:
            headers["along"] = "\n".join(self.along).encode()
        return Record(headers=headers | ({} if self.into is None else {"into": self.into.encode()}))


Correction = Relabel | Remove | Rename | Retire | Unmerge


def parse(record: Record, limits: Limits) -> Sample | Marker | Correction:
    """Read a record of `samples`, or raise `SampleError`. The image is not decoded."""
    if "refused" in record.headers:  # The join tells a label's action why it made no sample.
        raise SampleError(header(record, "refused"))
    is_drawn = "drawn" in record.headers
    match kind := _choice(record, "kind", KINDS):
        case None:
            label, split = clean_label(header(record, "label"), limits), _split(record)
            check_upload_size(len(record.value), limits)
            name = id_of(record) if record.key else content_id(record.value)
            return Sample(name, record.value, label, split, is_drawn, _group(record, limits))
        case "relabel" if "was" in record.headers:
            label, was = clean_label(header(record, "label"), limits), header(record, "was")
            check_upload_size(len(record.value), limits)
            name, split, group = id_of(record), _split(record), _group(record, limits)
            return Relabel(name, label, record.value, normal_form(was), split, is_drawn, group)
        case "relabel":
            return Relabel(id_of(record), clean_label(header(record, "label"), limits))
        case "remove" | "undo":
            was = as_text(record.headers.get("was", b""), "was")
            return Remove(id_of(record), kind == "undo", normal_form(was))
        case "rename" | "retire" | "unmerge":
            label = clean_name(header(record, "label"), "label", limits)
            has_target = kind == "rename" or "into" in record.headers
            into = clean_label(header(record, "into"), limits) if has_target else None
            if into == label:
                raise SampleError(f"{label!r} cannot be merged into itself: name another class")
            if kind == "unmerge":
                along = as_text(record.headers.get("along", b""), "along")
                return Unmerge(label, into, tuple(along.splitlines()))
            return Rename(label, into) if kind == "rename" and into else Retire(label, into)
    return Marker(kind)


def header(record: Record, name: str) -> str:
    if name not in record.headers:
        raise SampleError(f"the record has no {name}: add a `{name}` header")
    return as_text(record.headers[name], name)


def id_of(record: Record) -> str:
    if not (name := normal_form(as_text(record.key or b"", "id"))):
        raise SampleError("the record has no id: give it as the key")
    return name


def content_id(image: bytes) -> str:
    """The id of a sample that came without one."""
    return hashlib.blake2b(image, digest_size=16).hexdigest()


def id_key(sample_id: str) -> int:
    """An id's hash, uniform in [0, 2⁶³)."""
    digest = hashlib.blake2b(sample_id.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def normal_form(text: str) -> str:
    """Normalises Unicode and spaces, so that names which look the same are equal."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.translate(LOOKALIKES)).strip()


def clean_name(text: str, what: str, limits: Limits) -> str:
    """Returns a label or an id in normal form, or raises `SampleError`. `what` says which."""
    name = normal_form(text)
    if not name:
        raise SampleError(f"the {what} is empty: give it at least one character")
    if len(name) > limits.max_label_length:
        raise SampleError(
            f"the {what} has {len(name)} characters and the limit is {limits.max_label_length}: "
            "shorten it, or raise max_label_length"
        )
    if "\N{REPLACEMENT CHARACTER}" in name:
        raise SampleError(f"the {what} is not UTF-8: encode it as UTF-8")
    if not name.isprintable() and any(unicodedata.category(char) in CONTROLS for char in name):
        raise SampleError(f"the {what} holds a line break or a control character: remove it")
    return name


def clean_label(text: str, limits: Limits) -> str:
    """Like `clean_name`, and also checks the label against `allowed_labels`."""
    label = clean_name(text, "label", limits)
    if limits.allowed_labels and label not in (allowed := _normal_forms(limits.allowed_labels)):
        (nearest,) = get_close_matches(label, allowed, n=1, cutoff=0)
        raise SampleError(f"{label!r} is not among the allowed labels: did you mean {nearest!r}?")
    return label


def clean_group(text: str, limits: Limits) -> str:
    """Like `clean_name`, but a blank is no group."""
    return normal_form(text) and clean_name(text, "group", limits)


def check_upload_size(size: int, limits: Limits) -> None:
    if size > limits.max_upload_mb * MB:
        raise upload_too_large(limits)


def upload_too_large(limits: Limits) -> TooLargeError:
    return TooLargeError(
        f"the upload is over {limits.max_upload_mb:g} MB: "
        "send a smaller image, or raise max_upload_mb"
    )


def check_class_count(count: int, limits: Limits) -> None:
    if count > limits.max_classes:
        raise SampleError(
            f"there can be no more than {limits.max_classes} classes: "
            "use a known label, or raise max_classes"
        )


def as_text(raw: bytes, what: str) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise SampleError(f"the {what} is not UTF-8: encode it as UTF-8") from None


@cache
def _normal_forms(names: Names) -> frozenset[str]:
    return frozenset(map(normal_form, names))


def _split_headers(item: Sample | Relabel) -> dict[str, bytes]:
    drawn = {"drawn": b"1"} if item.split_was_drawn else {}
    group = {"group": item.group.encode()} if item.group else {}
    return ({"split": item.split.encode()} | drawn if item.split else {}) | group


def _group(record: Record, limits: Limits) -> str:
    return clean_group(as_text(record.headers.get("group", b""), "group"), limits)


def _split(record: Record) -> Split | None:
    return SPLITS[word] if (word := _choice(record, "split", SPLITS)) else None


def _choice(record: Record, name: str, choices: Collection[str]) -> str | None:
    if not record.headers.get(name):
        return None
    if (word := (text := header(record, name)).strip().lower()) not in choices:
        raise SampleError(f"unknown {name} {text[:40]!r}: use {', '.join(choices)}")
    return word
