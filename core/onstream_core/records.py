"""The records of the `samples` topic, plain enough for any client to write."""

import hashlib
import unicodedata
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from onstream_core.errors import SampleError
from onstream_core.settings import Limits

Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True, slots=True)
class Record:
    """What the bus carries, on any topic."""

    value: bytes = b""
    key: bytes | None = None
    headers: dict[str, bytes] = field(default_factory=dict)


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


class Marker(StrEnum):
    END = "end"
    BOUNDARY = "boundary"

    def record(self) -> Record:
        return Record(headers={"kind": self.encode()})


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
    label = clean_name(_text(record.headers["label"], "label"), "label", limits)
    key = _text(record.key, "id") if record.key else content_id(record.value)
    split = record.headers.get("split")
    return Sample(key, record.value, label, _member(Split, split, "split") if split else None)


def content_id(image: bytes) -> str:
    """The id of a sample that came without one."""
    return hashlib.blake2b(image, digest_size=16).hexdigest()


def clean_name(text: str, what: str, limits: Limits) -> str:
    """A label or an id, in the one form that all spellings which look the same share."""
    name = unicodedata.normalize("NFC", text).strip()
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
