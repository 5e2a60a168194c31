"""The join as a Faust app. Faust assigns the partitions, and recovers each one's table.

A record is acknowledged only after its samples, and then its rows of the table, are durable.
After a crash a sample may be published again, and the learner recognises it by its id.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

import faust
from aiokafka.errors import GroupAuthorizationFailedError, TopicAuthorizationFailedError
from faust.exceptions import ConsistencyError

from onstream_core.bus import Bus, KafkaSettings
from onstream_core.bus.truncation import EndOffsets, TruncatedError
from onstream_core.config.storage import Storage
from onstream_core.errors import BusDownError, BusError
from onstream_core.outages import RETRY_SECONDS, retry_until_bus_returns
from onstream_core.wire.messages import JOINED, Topic
from onstream_core.wire.records import Entry, Record
from onstream_join.matcher import SOURCES, Changes, Rows
from onstream_join.worker import Worker, WorkerFactory

T = TypeVar("T")

BATCH_RECORDS = 500
POLL_SECONDS = 0.2
SESSION_SECONDS = 10  # until a killed process's partitions go to another
STUCK_SECONDS = 30  # of a rebalance in which no row of the table arrives
TRUNCATION_CHECK_SECONDS = 2
CANCELLING_SECONDS = 2

log = logging.getLogger(__name__)


def run(
    bus: Bus,
    storage: Storage,
    kafka: KafkaSettings,
    new_worker: WorkerFactory,
    stop: threading.Event,
) -> None:
    for name in "faust", "mode":  # They log each retry. This module reports failures itself.
        logging.getLogger(name).setLevel(logging.CRITICAL)

    async def run_app(partitions: int) -> None:  # Faust needs a running loop to create an app.
        await FaustJoin(
            _create_app(storage, kafka, partitions), bus, storage, new_worker, stop
        ).run()

    while not stop.is_set():
        # This also waits for the broker, creates the topics, and explains a refused login.
        partitions = retry_until_bus_returns(partial(_count_partitions, bus), stop, "join")
        try:
            _run_on_new_loop(run_app(partitions))
        except (TruncatedError, BusDownError) as error:
            log.warning("%s. The join is loading its table again.", error)
            time.sleep(RETRY_SECONDS)


def _run_on_new_loop(work: Coroutine[None, None, None]) -> None:
    """`asyncio.run` would wait for ever, since some tasks of a crashed app ignore cancellation."""
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_exception_handler(lambda *_: None)
        try:
            loop.run_until_complete(work)
        finally:
            if left := asyncio.all_tasks(loop):
                for task in left:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(left, timeout=CANCELLING_SECONDS))
            loop.run_until_complete(loop.shutdown_default_executor())


def _count_partitions(bus: Bus) -> int:
    counts = {topic: len(bus.offsets(topic)) for topic in JOINED}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{topic} has {count}" for topic, count in counts.items())
        raise BusError(f"the join's topics need equally many partitions, but {listed}")
    return counts[Topic.LABELS]


class App(faust.App):  # type: ignore[misc]
    async def on_first_start(self) -> None:
        """Faust would make a folder in the working directory, though its table is in memory."""


def _create_app(storage: Storage, kafka: KafkaSettings, partitions: int) -> Any:
    return App(
        storage.topic("join"),
        broker=[f"kafka://{address}" for address in str(storage.brokers).split(",")],
        broker_credentials=_credentials(kafka.connection()),
        broker_session_timeout=SESSION_SECONDS,
        broker_heartbeat_interval=1,
        broker_commit_interval=1,
        consumer_auto_offset_reset="earliest",
        key_serializer="raw",
        value_serializer="raw",
        store="memory://",
        stream_wait_empty=False,  # Stopping would wait for a batch that has failed.
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        topic_partitions=partitions,
        web_enabled=False,
    )


class FaustJoin:
    """Runs a `Worker` for each partition that Faust assigns to this process."""

    def __init__(
        self, app: Any, bus: Bus, storage: Storage, new_worker: WorkerFactory, stop: threading.Event
    ) -> None:
        self._app, self._bus, self._new_worker, self._stop = app, bus, new_worker, stop
        self._topics = {storage.topic(topic): topic for topic in SOURCES}
        self._table = app.Table(
            "pending",
            key_type=bytes,
            value_type=bytes,
            changelog_topic=app.topic(storage.topic(Topic.PENDING), acks=False),
            on_changelog_event=self._on_row_read,
            on_recover=self._on_recovered,
        )
        app.agent(app.topic(*self._topics), name="match")(self._enqueue)
        app.on_partitions_revoked.connect(self._on_revoked)
        self._events: asyncio.Queue[Any] = asyncio.Queue(BATCH_RECORDS)
        self._assigned: set[int] = set()
        self._workers: dict[int, Worker] = {}
        self._batch_lock = asyncio.Lock()  # The assignment changes only between batches.
        self._stuck_at = math.inf
        self._ends, self._ends_checked_at = EndOffsets(), -math.inf

    async def run(self) -> None:
        """Run until told to stop.

        Raises `TruncatedError` if Kafka has lost records meanwhile, and `BusDownError` if a broker
        that fails or restarts has made Faust crash, or a rebalance is stuck. A new app recovers.
        """
        app, processing = self._app, asyncio.create_task(self._process_batches())
        app.finalize()
        starting = asyncio.create_task(app.start())
        try:
            while not (self._stop.is_set() or processing.done()):
                if error := app.crash_reason or (starting.done() and starting.exception()):
                    raise self._explained(error)
                if time.monotonic() >= self._stuck_at:  # Faust itself would wait for ever.
                    raise BusDownError("the join's partitions did not come back after a rebalance")
                await asyncio.sleep(POLL_SECONDS)
            if processing.done():
                processing.result()
        finally:
            # In an outage, aiokafka's clients never finish closing. After a crash, stopping fails.
            await asyncio.wait([asyncio.create_task(app.stop())], timeout=SESSION_SECONDS)

    def _explained(self, error: BaseException) -> Exception:
        name = type(error).__name__
        if isinstance(error, ConsistencyError):
            return TruncatedError(Topic.PENDING)
        if isinstance(error, GroupAuthorizationFailedError | TopicAuthorizationFailedError):
            return BusError(
                f"Kafka refused the join ({name}): grant this user the group {self._app.conf.id}, "
                "and the topics that `onstream topics` lists"
            )
        return BusDownError(f"the join's connection to Kafka has failed ({name})")

    async def _enqueue(self, stream: Any) -> None:
        """Faust skips a record on which an agent fails, so this agent does nothing that can."""
        async for event in stream.noack().events():
            await self._events.put((stream, event))

    async def _on_row_read(self, _: object) -> None:
        self._stuck_at = max(self._stuck_at, time.monotonic() + STUCK_SECONDS)

    async def _on_recovered(self) -> None:
        async with self._batch_lock:
            self._assigned = {active.partition for active in self._app.assignor.assigned_actives()}
            self._workers, self._stuck_at = {}, math.inf

    async def _on_revoked(self, *_: object, **__: object) -> None:
        async with self._batch_lock:
            self._assigned, self._stuck_at = set(), time.monotonic() + STUCK_SECONDS

    async def _process_batches(self) -> None:
        while True:
            batch = []
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    batch.append(await self._events.get())
            batch += [self._events.get_nowait() for _ in range(self._events.qsize())]
            messages = [event.message for _, event in batch]
            if batch or time.monotonic() - self._ends_checked_at >= TRUNCATION_CHECK_SECONDS:
                await asyncio.to_thread(self._check_ends)
            async with self._batch_lock:
                for partition in self._assigned:
                    changes = await asyncio.to_thread(self._advance, partition, messages)
                    await self._store(partition, changes)
                for stream, event in batch:
                    if event.message.partition in self._assigned:
                        await stream.ack(event)

    def _check_ends(self) -> None:
        for topic in JOINED:
            for partition, held in enumerate(self._retry(partial(self._bus.offsets, topic))):
                self._ends.update(topic, partition, held.stop)
        self._ends_checked_at = time.monotonic()

    def _advance(self, partition: int, messages: list[Any]) -> Changes:
        if partition not in self._workers:
            new_worker = partial(self._new_worker, partition, self._rows(partition))
            self._workers[partition] = self._retry(new_worker)
        worker = self._workers[partition]
        for name, topic in self._topics.items():
            entries = [_entry(message) for message in messages if message.tp == (name, partition)]
            self._retry(partial(worker.receive, topic, entries))
        return self._retry(worker.flush)

    def _rows(self, partition: int) -> Rows:
        prefix = f"{partition}/".encode()
        return {
            key.removeprefix(prefix).decode(): row
            for key, row in [*self._table.data.items()]
            if key.startswith(prefix)
        }

    async def _store(self, partition: int, changes: Changes) -> None:
        """Assigning to a Faust table needs a current event, and does not wait for the broker."""
        sends = []
        for name, row in changes.items():
            key = f"{partition}/{name}".encode()
            if row is None:
                self._table.data.pop(key, None)
            else:
                self._table.data[key] = row
            sends.append(self._table.send_changelog(partition, key, row))
        try:
            offsets = [written.offset for written in await asyncio.gather(*sends)]
        except Exception as error:  # Faust and aiokafka each have their own types.
            raise self._explained(error) from error
        if offsets:
            self._ends.update(Topic.PENDING, partition, min(offsets))
            self._ends.update(Topic.PENDING, partition, max(offsets) + 1)

    def _retry(self, action: Callable[[], T]) -> T:
        return retry_until_bus_returns(action, self._stop, "join")


def _entry(message: Any) -> Entry:
    headers = {name: value or b"" for name, value in message.headers or ()}
    record = Record(message.value or b"", message.key, headers)
    return Entry(record, message.partition, message.offset, round(1000 * message.timestamp))


def _credentials(options: dict[str, Any]) -> Any:
    if options["security_protocol"].startswith("SASL"):
        return faust.SASLCredentials(
            username=options["sasl_plain_username"],
            password=options["sasl_plain_password"],
            ssl_context=options["ssl_context"],
            mechanism=options["sasl_mechanism"],
        )
    return faust.SSLCredentials(options["ssl_context"]) if options["ssl_context"] else None
