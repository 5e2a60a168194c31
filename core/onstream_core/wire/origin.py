"""The headers that say where a record of `samples` came from."""

from dataclasses import replace
from typing import NamedTuple, Self

from onstream_core.wire.records import Record

LONGEST_ACTION_ID = 64  # characters


class Origin(NamedTuple):
    action: str = ""  # the id of the action that the record is a part of
    undoes: str = ""  # the id of the action that this one takes back
    checked: bool = False  # whether the writer has made sure that what the record names exists

    @classmethod
    def of(cls, record: Record) -> Self:
        def text(name: str) -> str:
            given = record.headers.get(name, b"").decode(errors="replace")
            return given.replace("\0", "")[:LONGEST_ACTION_ID]

        return cls(text("action"), text("undoes"), "checked" in record.headers)

    def mark(self, record: Record) -> Record:
        texts = {"action": self.action, "undoes": self.undoes, "checked": "1" * self.checked}
        headers = {name: text.encode() for name, text in texts.items() if text}
        return replace(record, headers=record.headers | headers)
