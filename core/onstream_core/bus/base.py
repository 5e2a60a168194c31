"""The interface that Kafka and the embedded log share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Self, TypeVar

from onstream_core.config.storage import Storage
from onstream_core.errors import OffsetError
from onstream_core.wire.messages import Message, Topic
from onstream_core.wire.records import Entry, Fetch, Record

M = TypeVar("M", bound=Message)


class Retention(NamedTuple):
    """The limits beyond which a partition deletes records, read or not. None is no limit."""

    size: int | None = None  # bytes
    seconds: float | None = None


class Bus(ABC):
    """A set of topics. Threads may share a bus, and every call ends in bounded time.

    A call raises `BusDownError` if trying again later may help, and `BusError` if it will not.
    Only the `PARTITIONED` topics can have more than one partition.
    """

    identity: str  # Two buses with different identities hold different records at an offset.
    fleeting_answers: int | None = None  # the partition of `predictions` that is only in memory

    @abstractmethod
    def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        """Append `records`, and return once they are durable. A marker goes to each partition.

        The embedded log keeps frames and heartbeats in memory, so a power cut loses those.
        """

    @abstractmethod
    def read(self, topic: Topic, offsets: Mapping[int, int], limit: int) -> Fetch:
        """Read up to `limit` records from these offsets. An empty result means the topic's end.

        Raises `OffsetError` for an offset that the topic does not hold.
        """

    @abstractmethod
    def offsets(self, topic: Topic) -> list[range]:
        """The offsets that each partition holds. A range's `stop` is the next to be written."""

    @abstractmethod
    def commit(self, read: Sequence[int], saved: Sequence[int], wanted: Sequence[int] = ()) -> None:
        """Record that the learner has read `samples` up to `read`, and saved it up to `saved`.

        The library may still need the records from `wanted` on.
        """

    @abstractmethod
    def take_frames(self, limit: int) -> AbstractContextManager[list[Entry]]:
        """Lend the next records of `frames` to a block, after a short wait if there are none.

        All callers share the topic. If the block fails or is killed, one of them gets the same
        records again. On each bus, only one thread may call this.
        """

    @abstractmethod
    def frames_lag(self) -> int:
        """The number of records in `frames` that no such block has finished."""

    @abstractmethod
    def close(self) -> None: ...

    def publish_answers(self, records: Sequence[Record]) -> None:
        """Append frames' answers to `predictions`.

        The embedded log keeps only the latest, in memory, as that topic's partition 1.
        """
        self.publish(Topic.PREDICTIONS, records)

    def check_writable(self) -> None:  # noqa: B027
        """Raise `BusDownError` if the bus can be read but not written, as on a full disk."""

    def erase(self, sha256s: Collection[str], before: Sequence[int] = ()) -> None:  # noqa: B027
        """Blank each record's value that has one of these hex digests, and leave no copy of it.

        The records of `samples` from the offsets `before` on are left alone. Kafka cannot erase.
        """

    def delete_topics(self, storage: Storage) -> None:  # noqa: B027
        """Delete a classifier's topics from a cluster. An embedded log goes with its folder."""

    def erasure_note(self) -> str | None:
        """For a bus that cannot erase: how long it keeps a removed image."""
        return None

    def retention(self) -> Retention:
        """The limits at which `samples` deletes records that the learner has not read."""
        return Retention()

    def send(self, message: Message) -> None:
        self.publish(message.topic, [message.record()])

    def latest(self, kind: type[M]) -> M | None:
        """The last message of `kind`'s topic, or None if the last record is absent or invalid."""
        (held,) = self.offsets(kind.topic)
        while True:
            try:
                entries = self.read(kind.topic, {0: held[-1]}, 1).entries if held else []
            except OffsetError:  # A newer message may just have pushed that one out.
                asked, (held,) = held, self.offsets(kind.topic)
                if held == asked:
                    raise
            else:
                return kind.parse(entries[0].record) if entries else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
