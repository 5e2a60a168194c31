"""Until library format 2, only the topic `labels` said which predictions had left the queue."""

from contextlib import suppress

from onstream_core.bus import Bus
from onstream_core.errors import OffsetError, SampleError, UnreadableError
from onstream_core.wire.feedback import time_of
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import id_of

BATCH = 2000


def closing_times(bus: Bus, before: float) -> dict[str, float]:
    """By id, when each prediction was labelled or skipped, unless that was taken back."""
    times: dict[str, float] = {}
    offsets = {n: held.start for n, held in enumerate(bus.offsets(Topic.LABELS)) if held}
    with suppress(OffsetError, UnreadableError):
        while offsets and (fetch := bus.read(Topic.LABELS, offsets, BATCH)).entries:
            offsets = fetch.offsets
            for entry in fetch.entries:
                notice, when = entry.record.headers.get("notice"), time_of(entry, before)
                with suppress(SampleError):
                    if notice in (None, b"skip", b"removed") and when < before:
                        times[id_of(entry.record)] = when
                    elif notice in (b"undo", b"undone"):
                        times.pop(id_of(entry.record), None)
    return times
