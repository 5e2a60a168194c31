"""The library's rows, as plain data."""

from enum import StrEnum
from typing import Any, NamedTuple, Self

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from onstream_core.wire.records import Entry, Marker, Split, id_key


class SampleRow(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A row of `samples`. Its labels are numbers in `ClassNames`."""

    number: int
    id: str
    label: int
    given: int
    split: Split
    time: float
    image: str
    revision: int
    split_was_drawn: bool = False
    group: str = ""
    retired: bool = False
    confirmed: bool = False
    id_is_reused: bool = False
    past: tuple[tuple[str, float], ...] = ()
    partition: int | None = None
    offset: int | None = None

    @classmethod
    def of(cls, row: sa.Row[Any]) -> Self:
        columns = {name: getattr(row, name) for name in cls.__struct_fields__}
        return msgspec.convert(columns | {"id": row.id.decode()}, cls)

    def columns(self) -> dict[str, Any]:
        stored = {"key": id_key(self.id), "id": self.id.encode(), "split": self.split.value}
        return msgspec.structs.asdict(self) | stored

    @property
    def has_image(self) -> bool:
        """False while the library has no room for it."""
        return self.offset is None


class Kind(StrEnum):
    """What an action did."""

    TEACH = "teach"
    LABEL = "label"
    RELABEL = "relabel"
    CONFIRM = "confirm"
    SKIP = "skip"
    REMOVE = "remove"
    RENAME = "rename"
    MERGE = "merge"
    UNMERGE = "unmerge"
    RETIRE = "retire"
    UNDO = "undo"


class ClassChange(Struct, frozen=True):
    kind: Kind
    number: int  # of the class, or −1 if only an alias changed
    label: str
    into: str | None
    aliases: dict[str, int | None]  # where those that it changed led before, if anywhere
    aliases_after: dict[str, int | None]


class Change(Struct, frozen=True, omit_defaults=True):
    """What an action did to a photo. None stands for no sample."""

    id: str
    before: SampleRow | None = None
    after: SampleRow | None = None
    skipped: bool | None = None  # True if it skipped a waiting photo, and False if it put one back

    def holds_for(self, row: SampleRow | None) -> bool:
        """Whether this is still the last word on the sample, which is now `row`."""
        return (row and row.revision) == (self.after and self.after.revision)


class Refusal(Struct, frozen=True):
    id: str | None  # None for a correction of a class
    detail: str


class Action(Struct, kw_only=True):
    """What a person did once."""

    number: int
    id: str
    kind: Kind
    time: float
    photos: int = 0
    label: str | None = None  # the one that was given to every photo, or the class acted on
    into: str | None = None
    undoes: str | None = None
    undone_by: str | None = None
    class_changes: list[ClassChange] = []
    refused: list[Refusal] = []
    awaited: dict[str, float] = {}  # by id, until when the join looks for a label's prediction
    log: str = ""  # The learner has all of the action once it has read this log up to `offsets`.
    offsets: dict[int, int] = {}


class Cursor(NamedTuple):
    """How far the library has followed one partition of a log."""

    offset: int = 0  # of the next record
    newest_stamp: int = 0
    at_end: bool = False

    def after(self, entry: Entry) -> "Cursor":
        stamp = max(self.newest_stamp, entry.stamp or 0)
        return Cursor(entry.offset + 1, stamp, Marker.of(entry.record) is Marker.END)
