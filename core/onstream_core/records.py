"""The records of the `samples` topic, plain enough for any client to write."""

import hashlib
import unicodedata
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, TypeVar

from onstream_core.errors import SampleError, TooLargeError
from onstream_core.settings import MB, Limits

Choice = TypeVar("Choice", bound=StrEnum)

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
        headers = sum(len(name) + len(value) for name, value in self.headers.items())
        return len(self.value) + len(self.key or b"") + headers


class Entry(NamedTuple):
    """A record in its place."""

    record: Record
    partition: int
    offset: int
    stamp: int | None = None  # tells it from what a later topic of the same name has at this offset


class Fetch(NamedTuple):
    entries: list[Entry]
    offsets: dict[int, int]  # where to read next; a log may have offsets that hold no record

    @classmethod
    def of(cls, records: list[Record], offset: int) -> "Fetch":
        """For a log of one partition, with a record at every offset."""
        entries = [Entry(record, 0, n) for n, record in enumerate(records, offset)]
        return cls(entries, {0: offset + len(records)})


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


class Marker(StrEnum):
    END = "end"
    BOUNDARY = "boundary"

    def record(self) -> Record:
        return Record(headers={"kind": self.encode()})

    @classmethod
    def of(cls, record: Record) -> "Marker | None":
        kind = record.headers.get("kind", b"").strip().lower()
        return next((marker for marker in cls if marker.encode() == kind), None)


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    image: bytes
    label: str
    split: Split | None = None

    def record(self) -> Record:
        headers = {"label": self.label.encode()}
        if self.split:
            headers["split"] = self.split.encode()
        return Record(self.image, self.id.encode(), headers)


def parse(record: Record, limits: Limits) -> Sample | Marker:
    """Read a record of `samples`, or raise `SampleError`. The image is not looked at."""
    if kind := record.headers.get("kind"):
        return _member(Marker, kind, "kind")
    if "label" not in record.headers:
        raise SampleError("the record has no label: add a `label` header")
    check_upload_size(len(record.value), limits)
    label = clean_name(_text(record.headers["label"], "label"), "label", limits)
    key = _text(record.key, "id") if record.key else content_id(record.value)
    split = record.headers.get("split")
    return Sample(key, record.value, label, _member(Split, split, "split") if split else None)


def content_id(image: bytes) -> str:
    """The id of a sample that came without one."""
    return hashlib.blake2b(image, digest_size=16).hexdigest()


def normal_form(text: str) -> str:
    """The one form that all spellings which look the same share."""
    return unicodedata.normalize("NFC", text.translate(LOOKALIKES)).strip()


def clean_name(text: str, what: str, limits: Limits) -> str:
    """A label or an id."""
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
    if any(unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") for char in name):
        raise SampleError(f"the {what} holds a line break or a control character: remove it")
    return name


def check_upload_size(size: int, limits: Limits) -> None:
    if size > limits.max_upload_mb * MB:
        raise TooLargeError(
            f"the upload is over {limits.max_upload_mb:g} MB: "
            "send a smaller image, or raise max_upload_mb"
        )


def check_class_count(count: int, limits: Limits) -> None:
    if count > limits.max_classes:
        raise SampleError(
            f"there can be no more than {limits.max_classes} classes: "
            "use a known label, or raise max_classes"
        )


def _text(raw: bytes, what: str) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise SampleError(f"the {what} is not UTF-8: encode it as UTF-8") from None


def _member(choices: type[Choice], raw: bytes, what: str) -> Choice:
    text = _text(raw, what)
    try:
        return choices(text.strip().lower())
    except ValueError:
        raise SampleError(f"unknown {what} {text[:40]!r}: use {', '.join(choices)}") from None
