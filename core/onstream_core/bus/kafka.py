"""Apache Kafka as a bus: blocking calls with a deadline, which reconnect after any failure.

aiokafka runs on a thread of its own, so a long training step cannot stall it.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from aiokafka import errors

from onstream_core.bus import task_owner
from onstream_core.bus.base import Bus, Retention
from onstream_core.bus.kafka_connection import Connection
from onstream_core.bus.kafka_settings import KafkaSettings
from onstream_core.config.settings import MB
from onstream_core.config.storage import Storage
from onstream_core.errors import BusDownError, BusError
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Entry, Fetch, Record

T = TypeVar("T")

DAY = 86_400  # seconds

CLOSING = 2  # seconds; in an outage, aiokafka's clients never finish closing

# The errors that a retry cannot fix, each with its fix. Any other failure counts as an outage.
REFUSALS: dict[type[BaseException], str] = {
    errors.TopicAuthorizationFailedError: "grant this user the topics that `onstream topics` lists",
    errors.GroupAuthorizationFailedError: (
        "grant this user the group, which is kafka.group for the learner and PREFIX.api for the API"
    ),
    errors.CommitFailedError: "another program consumes in this group, so set kafka.group",
    errors.ClusterAuthorizationFailedError: "allow this user idempotent writes",
    errors.UnknownError: "see the broker's log, and check that `samples` is not compacted",
    errors.MessageSizeTooLargeError: "raise the topic's max.message.bytes",
}


class KafkaBus(Bus):
    def __init__(self, storage: Storage, settings: KafkaSettings) -> None:
        # aiokafka logs each retry, many times a second. Failures are reported here, once.
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
        self.identity = f"kafka/{storage.topic_prefix}"
        self._storage, self._settings, self._options = storage, settings, settings.connection()
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(task_owner.create_task)
        # Closing a broken connection makes its background tasks fail, which is not worth logging.
        self._loop.set_exception_handler(lambda *_: None)
        self._thread = threading.Thread(target=self._loop.run_forever, name="kafka", daemon=True)
        self._thread.start()

    def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        self._call(lambda connection: connection.publish(topic, records))

    def read(self, topic: Topic, offsets: Mapping[int, int], limit: int) -> Fetch:
        return self._call(lambda connection: connection.read(topic, offsets, limit))

    def offsets(self, topic: Topic) -> list[range]:
        return self._call(lambda connection: connection.offsets(topic))

    def commit(self, read: Sequence[int], saved: Sequence[int], wanted: Sequence[int] = ()) -> None:
        """Commit offsets for lag tools to see. The learner itself resumes from its checkpoint."""
        if read:
            self._call(lambda connection: connection.commit(read))

    @contextmanager
    def take_frames(self, limit: int) -> Iterator[list[Entry]]:
        entries = self._call(lambda connection: connection.take_frames(limit))
        try:
            yield entries
        except BaseException:
            # Leaving the group gives back whatever has not been committed.
            self._loop.call_soon_threadsafe(lambda: self._drop(self._connection))
            raise
        self._call(lambda connection: connection.commit_frames())

    def frames_lag(self) -> int:
        return self._call(lambda connection: connection.frames_lag())

    def delete_topics(self, storage: Storage) -> None:
        self._call(lambda connection: connection.delete_topics({*map(storage.topic, Topic)}))

    def erasure_note(self) -> str:
        try:
            size, seconds = self.retention()
        except BusError:
            size = seconds = None
        limits = [f"it is over {seconds / DAY:,.6g} days old"] if seconds else []
        limits += [f"over {size / MB:,.0f} MB of samples are newer"] if size else []
        until = " or ".join(limits) or "you or the broker's retention delete its record"
        return f"Kafka cannot erase, and keeps the image at least until {until}"

    def retention(self) -> Retention:
        return self._call(lambda connection: connection.retention())

    def close(self) -> None:
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _call(self, action: Callable[[Connection], Awaitable[T]]) -> T:
        if not self._thread.is_alive():
            raise BusDownError("the bus is closed")
        return asyncio.run_coroutine_threadsafe(self._attempt(action), self._loop).result()

    async def _attempt(self, action: Callable[[Connection], Awaitable[T]]) -> T:
        connection = None
        try:
            async with asyncio.timeout(self._settings.kafka_timeout):
                async with self._connecting:
                    self._connection = connection = self._connection or Connection(
                        self._storage, self._settings, self._options
                    )
                    connection.tasks.adopt_new_tasks()
                    await connection.open()
                return await action(connection)
        except (Exception, asyncio.CancelledError) as error:
            # A connection that another call has just dropped can fail in any way at all.
            dropped = connection is not self._connection
            if not (dropped or isinstance(error, errors.KafkaError | OSError)):  # or TimeoutError
                raise
            # An open producer would keep retrying records that the caller was told had failed.
            self._drop(connection)
            name = type(error).__name__
            if fix := REFUSALS.get(type(error)):
                reason = ": ".join([name, *map(str, error.args)])
                raise BusError(f"Kafka refused a request ({reason}): {fix}") from error
            raise BusDownError(
                f"Kafka at {self._storage.brokers} is not answering ({name}): "
                "check that it is up, and kafka.security_protocol"
            ) from error

    def _drop(self, connection: Connection | None) -> None:
        if connection and connection is self._connection:
            self._connection = None
            task = asyncio.create_task(connection.close(CLOSING))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _shut_down(self) -> None:
        self._drop(self._connection)
        await asyncio.gather(*self._closing)
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=CLOSING)
