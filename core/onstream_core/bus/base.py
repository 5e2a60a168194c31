"""What every bus offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, TypeVar

from onstream_core.messages import Message, Topic
from onstream_core.records import Record

M = TypeVar("M", bound=Message)


class Bus(ABC):
    """Safe to share between threads. Any method may raise `BusError`."""

    identity: str  # differs for a log that was made anew, whose offsets mean other records

    @abstractmethod
    def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        """Append `records`, and return once they are durable."""

    @abstractmethod
    def read(self, topic: Topic, offset: int, limit: int) -> list[Record]:
        """Up to `limit` records from `offset` on, without waiting for more."""

    @abstractmethod
    def offsets(self, topic: Topic) -> range:
        """The offsets that can be read. Its `stop` is the next one to be written."""

    @abstractmethod
    def commit(self, read: int, saved: int) -> None:
        """The learner has read `samples` up to `read`, and will never go back before `saved`."""

    @abstractmethod
    def close(self) -> None: ...

    def send(self, message: Message) -> None:
        self.publish(message.topic, [message.record()])

    def latest(self, kind: type[M]) -> M | None:
        offsets = self.offsets(kind.topic)
        return kind.parse(self.read(kind.topic, offsets[-1], 1)[0]) if offsets else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
