"""Follows a topic, with no consumer group."""

from collections.abc import Callable

from onstream_core.bus import Bus
from onstream_core.errors import OffsetError, UnreadableError
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Entry

MAX_BEHIND = 100_000  # records in one partition; older ones are passed over


class Follower:
    def __init__(
        self,
        bus: Bus,
        batch: int,
        follows: Callable[[int], bool] = lambda partition: True,
        topic: Topic = Topic.PREDICTIONS,
    ) -> None:
        self._bus, self._batch, self._follows, self._topic = bus, batch, follows, topic
        self.offsets: dict[int, int] = {}  # of the next records, by partition
        self.held: dict[int, range] = {}  # as of the latest call

    def unread(self, max_behind: int = MAX_BEHIND) -> int:
        partitions = enumerate(self._bus.offsets(self._topic))
        self.held = {n: held for n, held in partitions if self._follows(n)}
        for partition, held in self.held.items():
            offset = self.offsets.get(partition, 0)
            offset = 0 if offset > held.stop else offset  # The topic was created again.
            self.offsets[partition] = max(offset, held.start, held.stop - max_behind)
        return sum(held.stop - self.offsets[n] for n, held in self.held.items())

    def read(self, max_behind: int = MAX_BEHIND) -> list[Entry]:
        """The next batch, which is empty at the topic's end."""
        if not self.unread(max_behind):
            return []
        unread = {n: at for n, held in self.held.items() if (at := self.offsets[n]) < held.stop}
        try:
            entries, reached = self._bus.read(self._topic, unread, self._batch)
        except OffsetError:  # Retention has just removed that record.
            return []
        except UnreadableError:
            entries, reached = [], {n: offset + 1 for n, offset in unread.items()}
        self.offsets |= reached
        return entries
