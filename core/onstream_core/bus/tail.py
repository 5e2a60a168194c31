"""Follows the end of a topic of messages, and reads each message once."""

from typing import Generic, TypeVar

from onstream_core.bus.base import Bus
from onstream_core.errors import OffsetError
from onstream_core.wire.messages import Message

M = TypeVar("M", bound=Message)


class Tail(Generic[M]):
    def __init__(self, bus: Bus, kind: type[M], length: int = 1) -> None:
        self._bus, self._kind, self._length = bus, kind, length
        self._offset = 0
        self._last: M | None = None

    def read_new(self) -> list[M]:
        """The messages that have come since the previous call, up to the newest `length`."""
        (held,) = self._bus.offsets(self._kind.topic)
        if self._offset > held.stop:  # The topic was deleted and created again.
            self.rewind()
        offset, messages = max(self._offset, held.start, held.stop - self._length), []
        while offset < held.stop:
            try:
                entries = self._bus.read(self._kind.topic, {0: offset}, self._length).entries
            except OffsetError:  # Newer messages may just have pushed that one out.
                (held,) = self._bus.offsets(self._kind.topic)
                if held.start <= offset:
                    raise
                offset = held.start
                continue
            messages += [self._kind.parse(entry.record) for entry in entries]
            offset = entries[-1].offset + 1 if entries else held.stop
        self._offset = offset
        return [message for message in messages if message is not None]

    def latest(self) -> M | None:
        self._last = [self._last, *self.read_new()][-1]
        return self._last

    def rewind(self) -> None:
        self._offset, self._last = 0, None
