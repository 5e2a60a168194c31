"""The frames whose answers the embedded log keeps only in memory, for a few minutes."""

from contextlib import suppress
from typing import NamedTuple

from onstream_api.review.follower import Follower
from onstream_core.bus import Bus
from onstream_core.errors import OffsetError, SampleError
from onstream_core.library.waiting import WaitingPhoto
from onstream_core.wire.feedback import Prediction
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Entry

BATCH = 64  # predictions that are stored in one transaction, while other writers wait


class Place(NamedTuple):
    partition: int
    offset: int


class RecentFrames:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._places = bus, dict[str, Place]()  # oldest first
        self._follower = Follower(bus, BATCH, lambda partition: partition == bus.fleeting_answers)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def read(self, now: float) -> list[WaitingPhoto]:
        """The next few that have come. Those that have left the log are forgotten."""
        frames = []
        for entry in self._follower.read() if self._bus.fleeting_answers else ():
            if frame := photo_of(entry, now):
                self._places.pop(frame.prediction.id, None)
                self._places[frame.prediction.id] = Place(entry.partition, entry.offset)
                frames.append(frame)
        held = self._follower.held
        self._places = {name: at for name, at in self._places.items() if at[1] in held[at[0]]}
        return frames

    def find(self, name: str, now: float) -> WaitingPhoto | None:
        if place := self._places.get(name):
            with suppress(OffsetError):
                for entry in self._bus.read(Topic.PREDICTIONS, dict([place]), 1).entries:
                    return photo_of(entry, now)
        return None


def photo_of(entry: Entry, now: float) -> WaitingPhoto | None:
    """None for a record that the join rejects."""
    with suppress(SampleError):
        return WaitingPhoto(Prediction.of(entry, now), entry.record.value)
    return None
