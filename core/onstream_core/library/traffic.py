"""Keeps what the API knows of each camera's traffic, for a restart and for the commands."""

from contextlib import suppress

import msgspec

from onstream_core.config.limits import Limits
from onstream_core.doubt.traffic import MAX_CAMERAS, Summary
from onstream_core.errors import NoLibraryError
from onstream_core.library.reading import Library, read_fact, require
from onstream_core.library.transaction import writing

FACT = "traffic"


class Served(msgspec.Struct, frozen=True):
    target_precision: float | None = None  # None if no API has served this state
    summaries: list[Summary] = []
    max_miss: float | None = None


def read_served(library: Library | None) -> Served:
    with suppress(NoLibraryError), require(library).database.reading() as (connection, _):
        return msgspec.convert(read_fact(connection, FACT) or {}, Served)
    return Served()


def write_served(library: Library, served: Served) -> None:
    """Of two replicas' summaries of one camera, the one with the newer photo stays."""
    with writing(library, Limits()) as transaction:
        stored = msgspec.convert(transaction.fact(FACT) or {}, Served).summaries
        by_time = sorted([*stored, *served.summaries], key=lambda summary: summary.seen_at)
        newest = sorted({s.camera: s for s in by_time}.values(), key=lambda s: s.seen_at)
        served = msgspec.structs.replace(served, summaries=newest[-MAX_CAMERAS:])
        transaction.set_fact(FACT, msgspec.to_builtins(served))
