"""How a writer finds out what the learner did with its record.

The writer puts a ticket in the record's headers. For a while after the learner has acted on that
record, its reports carry a receipt for the ticket.
"""

import uuid
from dataclasses import replace
from enum import StrEnum

from msgspec import Struct

from onstream_core.wire.records import Record

TICKET = "ticket"
LONGEST_TICKET = 64  # bytes
KEPT_SECONDS = 30  # in reports. A request waits no longer, so a busy API still finds its receipt.


class Outcome(StrEnum):
    LEARNED = "learned"
    HELD_OUT = "held_out"
    REPEATED = "repeated"
    CORRECTED = "corrected"
    UNKNOWN = "unknown"  # It names a sample or a class that the learner does not know.
    CONFLICT = "conflict"  # Its id or its image was already taught with another label.
    REFUSED = "refused"


class Receipt(Struct, frozen=True, omit_defaults=True):
    ticket: str
    outcome: Outcome
    label: str | None = None  # the sample's label now, or the class that a merge went into
    detail: str | None = None  # the reason for a refusal, or something that the writer should know


def with_ticket(record: Record) -> tuple[Record, str]:
    ticket = uuid.uuid4().hex[:16]
    return replace(record, headers=record.headers | {TICKET: ticket.encode()}), ticket


def ticket_of(record: Record) -> str:
    """Empty if the record has none."""
    return record.headers.get(TICKET, b"")[:LONGEST_TICKET].decode(errors="replace")
