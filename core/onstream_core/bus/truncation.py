"""Copes with a topic that has lost its newest records, as after a power cut or a plain copy.

The bus then gives their offsets to new records, which a reader must not take for old ones.
"""

from bisect import bisect_left

from onstream_core.bus import Bus
from onstream_core.errors import OffsetError
from onstream_core.wire.messages import Topic


class TruncatedError(Exception):
    """A topic became shorter while it was being read."""

    def __init__(self, topic: Topic) -> None:
        super().__init__(f"the topic {topic} has lost its newest records")


def resume_offset(
    bus: Bus, topic: Topic, partition: int, next_offset: int, newest_timestamp: int | None
) -> int:
    """Where to resume after reading up to `next_offset`: earlier than that if records were lost.

    Records that took the place of lost ones are newer than the newest one that had been read.
    """
    held = bus.offsets(topic)[partition]
    if newest_timestamp is None:
        return next_offset if next_offset <= held.stop else held.start

    def is_new(offset: int) -> bool:
        try:
            entries = bus.read(topic, {partition: offset}, 1).entries
        except OffsetError:  # Retention has just removed it.
            return False
        return any(e.offset == offset and (e.stamp or 0) > newest_timestamp for e in entries)

    passed = range(held.start, min(next_offset, held.stop))
    if not (passed and is_new(passed[-1])):
        return passed.stop
    return passed[bisect_left(passed, True, key=is_new)]


class EndOffsets:
    """How far each partition is known to have reached."""

    def __init__(self) -> None:
        self._ends: dict[tuple[Topic, int], int] = {}

    def update(self, topic: Topic, partition: int, end: int) -> None:
        """Record where the partition ends now. Raises `TruncatedError` if it has shrunk."""
        if end < self._ends.get((topic, partition), 0):
            raise TruncatedError(topic)
        self._ends[topic, partition] = end
