"""The aiokafka clients of one connection to a cluster, and what the bus asks of them."""

import asyncio
import logging
import ssl
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.conn import create_conn

from onstream_core.bus.base import Retention
from onstream_core.bus.kafka_group import GROUP_OPTIONS, UNPARSABLE, GroupMember, entry_of
from onstream_core.bus.kafka_settings import FRAME_PARTITIONS, MAX_MESSAGE, KafkaSettings
from onstream_core.bus.task_owner import TaskOwner
from onstream_core.config.storage import Storage
from onstream_core.errors import BusError, OffsetError, UnreadableError
from onstream_core.wire.messages import JOINED, PARTITIONED, REQUIRED, Topic
from onstream_core.wire.records import Entry, Fetch, Marker, Record

FETCH_WAIT_MS = 100
RECOUNT_EVERY = 5  # seconds between looks for new partitions
# The join reads single predictions at scattered offsets, so a large fetch would be wasted.
FETCH_BYTES: dict[str, int] = {Topic.PREDICTIONS: 64 * 1024}
DEFAULT_PORT = 9092
BROKER_DEFAULT = -1
PROBE, COMMITTER = "probe", "committer"  # consumers that read no records
MEMBER = "member"  # the consumer that shares `frames` with other processes
# Hosted brokers bound these settings of a topic, each in its own way. onstream works without them.
TUNING = ("max.message.bytes", "segment.bytes", "segment.ms")

log = logging.getLogger(__name__)


class Connection:
    """An admin client, a producer and consumers, each started when it is first needed."""

    def __init__(self, storage: Storage, settings: KafkaSettings, options: dict[str, Any]) -> None:
        self._storage, self._settings, self._options = storage, settings, options
        self._shared = {"bootstrap_servers": storage.brokers, **options}
        self._admin = AIOKafkaAdminClient(**self._shared)
        self._producer: AIOKafkaProducer | None = None
        self._consumers: dict[str, AIOKafkaConsumer] = {}  # by topic, or by role
        self._member: GroupMember | None = None
        self._positions: dict[TopicPartition, int] = {}
        self._locks: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._counts: dict[Topic, int] = {}  # of partitions
        self._counted_at = time.monotonic()
        self.tasks = TaskOwner()

    async def open(self) -> None:
        """Connect, and create the required topics that are missing. Later calls do nothing."""
        if self._counts:
            return
        try:
            await self._admin.start()
        except errors.KafkaConnectionError:
            await self._raise_if_refused()
            raise
        await self._require(REQUIRED)

    async def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        name, partitions = self._storage.topic(topic), await self._partitions(topic)
        sends = []
        async with self._locks["producer"]:
            producer = self._producer or await self._start_producer()
            if len(await producer.partitions_for(name)) < len(partitions):
                await producer.client.force_metadata_update()
            for record in records:
                everywhere = (topic is Topic.SAMPLES and Marker.of(record)) or len(partitions) == 1
                # Otherwise the key chooses, so that an id and its repeats stay in order.
                for partition in [p.partition for p in partitions] if everywhere else [None]:
                    headers = list(record.headers.items())
                    send = producer.send(name, record.value, record.key, partition, headers=headers)
                    sends.append(await send)
        await asyncio.gather(*sends)

    async def read(self, topic: Topic, offsets: Mapping[int, int], limit: int) -> Fetch:
        name = self._storage.topic(topic)
        wanted = [TopicPartition(name, number) for number in offsets]
        async with self._locks[topic]:
            consumer = await self._assigned(topic)
            for partition in wanted:
                # A seek throws away what was fetched ahead, so it is made only when needed.
                if self._positions.pop(partition, None) != offsets[partition.partition]:
                    consumer.seek(partition, offsets[partition.partition])
            while True:
                entries = await self._poll(consumer, wanted, limit)
                reached = {partition: await consumer.position(partition) for partition in wanted}
                # An outage looks like an idle stream, until the broker is asked where it ends.
                ends = {} if entries else await self._ends(wanted)
                if all(reached[partition] == end for partition, end in ends.items()):
                    self._positions |= reached
                    return Fetch(entries, {p.partition: offset for p, offset in reached.items()})

    async def offsets(self, topic: Topic) -> list[range]:
        partitions = await self._partitions(topic)
        starts = await (await self._probe()).beginning_offsets(partitions)
        ends = await self._ends(partitions)
        return [range(starts[partition], ends[partition]) for partition in partitions]

    async def commit(self, offsets: Sequence[int]) -> None:
        """Commit with a consumer of its own, so that only the learner needs access to the group."""
        async with self._locks[COMMITTER]:
            consumer = self._consumers.get(COMMITTER) or await self._start_consumer(
                COMMITTER, group_id=self._settings.kafka_group or self._storage.topic("learner")
            )
            if consumer.assignment() != set(partitions := await self._partitions(Topic.SAMPLES)):
                consumer.assign(partitions)
                consumer.pause(*partitions)
            await consumer.commit(dict(zip(partitions, offsets, strict=False)))

    async def take_frames(self, limit: int) -> list[Entry]:
        return await (await self._group_member()).take(limit)

    async def commit_frames(self) -> None:
        await (await self._group_member()).commit()

    async def frames_lag(self) -> int:
        return await (await self._group_member()).lag(await self.offsets(Topic.FRAMES))

    async def retention(self) -> Retention:
        """The limits of `samples`. There are none to see without the right to describe them."""
        topic = ConfigResource(ConfigResourceType.TOPIC, self._storage.topic(Topic.SAMPLES))
        (reply,) = await self._admin.describe_configs([topic])
        config = {name: value for name, value, *_ in reply.resources[0][-1]}
        size, age = (int(config.get(f"retention.{unit}", -1)) for unit in ("bytes", "ms"))
        return Retention(size if size > 0 else None, age / 1000 if age > 0 else None)

    async def delete_topics(self, names: set[str]) -> None:
        if present := names.intersection(await self._admin.list_topics()):
            for _, code, *_ in (await self._admin.delete_topics([*present])).topic_error_codes:
                if code:
                    raise errors.for_code(code)()

    async def close(self, seconds: float) -> None:
        clients = [*self._consumers.values(), *([self._producer] if self._producer else [])]
        stops = [asyncio.create_task(client.stop()) for client in clients]
        _, stuck = await asyncio.wait(
            [*stops, asyncio.create_task(self._admin.close())], timeout=seconds
        )
        if stuck:  # An idempotent producer retries a batch for ever, and `stop` waits for that.
            for task in stuck:
                task.cancel()
            self.tasks.cancel_all()
            if self._producer:
                await self._producer.client.close()

    async def _raise_if_refused(self) -> None:
        """Raise if the login or certificate was refused: aiokafka reports that as an outage."""
        for broker in str(self._storage.brokers).split(","):
            address = urlsplit(f"//{broker}")
            host, port = address.hostname, address.port or DEFAULT_PORT
            try:
                (await create_conn(host, port, **self._options)).close()
            except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError):
                raise BusError(
                    f"Kafka at {host}:{port} refused the login: "
                    "check kafka.username, kafka.password and kafka.sasl_mechanism"
                ) from None
            except ssl.SSLCertVerificationError as error:
                raise BusError(
                    f"Kafka at {host}:{port} has a certificate that is not trusted "
                    f"({error.verify_message}): check kafka.ca_file and the host's name"
                ) from None
            except (errors.KafkaError, OSError):
                continue

    async def _require(self, topics: Sequence[Topic]) -> None:
        while await self._create_topics(topics):
            await asyncio.sleep(0.05)  # Brokers hear of a new topic a moment after it is made.
        self._counts |= await self._describe([topic for topic in topics if topic in PARTITIONED])

    async def _create_topics(self, topics: Sequence[Topic]) -> bool:
        """Create the missing topics, and return whether there were any."""
        present = set(await self._admin.list_topics())
        names = {topic: self._storage.topic(topic) for topic in topics}
        found = await self._describe([topic for topic in JOINED if names.get(topic) in present])
        joined = max(found.values(), default=self._settings.kafka_join_partitions)
        partitions = dict.fromkeys(JOINED, joined) | {Topic.FRAMES: FRAME_PARTITIONS}
        missing = [topic for topic, name in names.items() if name not in present]
        await asyncio.gather(*(self._create(t, partitions.get(t, 1)) for t in missing))
        return bool(missing)

    async def _create(self, topic: Topic, partitions: int) -> None:
        name, wanted = self._storage.topic(topic), self._settings.topic_config(topic, self._storage)
        needed = {key: value for key, value in wanted.items() if key not in TUNING}

        async def ask(config: dict[str, str]) -> tuple[Any, str | None]:
            # aiokafka accepts the default replication factor only with an assignment, even empty.
            new = NewTopic(name, partitions, BROKER_DEFAULT, {}, config)
            ((_, code, reason, *_),) = (await self._admin.create_topics([new])).topic_errors
            return errors.for_code(code), reason

        error, reason = await ask(wanted)
        if error in (errors.PolicyViolationError, errors.InvalidConfigurationError):
            objection, (error, reason) = reason, await ask(needed)
            if error is errors.NoError:
                log.warning(
                    "%s has the broker's own message and segment sizes: %s", name, objection
                )
        if error.retriable:
            raise error()
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise BusError(
                f"the topic {name} is missing and cannot be created ({reason or error.__name__}): "
                "create those that `onstream topics` lists, and grant this user access"
            )

    async def _describe(self, topics: Sequence[Topic]) -> dict[Topic, int]:
        """The number of partitions of each topic."""
        by_name, counts = {self._storage.topic(topic): topic for topic in topics}, {}
        for found in await self._admin.describe_topics([*by_name]) if topics else []:
            if found["error_code"]:
                raise errors.for_code(found["error_code"])()
            counts[by_name[found["topic"]]] = len(found["partitions"])
        return counts

    async def _partitions(self, topic: Topic) -> list[TopicPartition]:
        if topic not in REQUIRED and topic not in self._counts:
            await self._require([topic])
        if topic in PARTITIONED and time.monotonic() - self._counted_at >= RECOUNT_EVERY:
            self._counts |= await self._describe([*self._counts])
            self._counted_at = time.monotonic()
        count = self._counts.get(topic, 1)
        return [TopicPartition(self._storage.topic(topic), number) for number in range(count)]

    async def _ends(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        ends: dict[TopicPartition, int] = await (await self._probe()).end_offsets(partitions)
        return ends

    async def _poll(
        self, consumer: AIOKafkaConsumer, partitions: list[TopicPartition], limit: int
    ) -> list[Entry]:
        starts = {partition: await consumer.position(partition) for partition in partitions}
        try:
            batches = await consumer.getmany(
                *partitions, timeout_ms=FETCH_WAIT_MS, max_records=limit
            )
        except errors.OffsetOutOfRangeError:
            raise OffsetError(f"{partitions[0].topic} does not hold the offset asked for") from None
        except UNPARSABLE as error:
            if limit > 1:  # The good records of this fetch were lost too, so read one at a time.
                for partition, offset in starts.items():
                    consumer.seek(partition, offset)
                return await self._poll(consumer, partitions, 1)
            places = " or ".join(f"{p.partition}:{offset}" for p, offset in starts.items())
            raise UnreadableError(
                f"{partitions[0].topic} cannot be read at {places} ({type(error).__name__}): "
                "pass over that record with --skip-record"
            ) from error
        return [entry_of(message) for batch in batches.values() for message in batch]

    async def _probe(self) -> AIOKafkaConsumer:
        async with self._locks[PROBE]:
            return self._consumers.get(PROBE) or await self._start_consumer(PROBE)

    async def _group_member(self) -> GroupMember:
        if not self._member:
            await self._partitions(Topic.FRAMES)  # creates the topic
            consumer = await self._start_consumer(
                MEMBER, group_id=self._storage.topic("api"), **GROUP_OPTIONS
            )
            self._member = GroupMember(consumer, self._storage.topic(Topic.FRAMES))
        return self._member

    async def _assigned(self, topic: Topic) -> AIOKafkaConsumer:
        """The topic's consumer. It joins no group, which would evict it during a long step."""
        consumer = self._consumers.get(topic) or await self._start_consumer(topic)
        if consumer.assignment() != set(partitions := await self._partitions(topic)):
            consumer.assign(partitions)
            for partition in partitions:
                self._positions.pop(partition, None)
        return consumer

    async def _start_consumer(self, role: str, **options: Any) -> AIOKafkaConsumer:
        # The other choices jump over expired offsets in silence.
        options.setdefault("auto_offset_reset", "none")
        self._consumers[role] = consumer = AIOKafkaConsumer(
            enable_auto_commit=False,
            isolation_level="read_committed",
            fetch_max_wait_ms=FETCH_WAIT_MS,
            max_partition_fetch_bytes=FETCH_BYTES.get(role, 1024 * 1024),
            **options,
            **self._shared,
        )
        await consumer.start()
        return consumer

    async def _start_producer(self) -> AIOKafkaProducer:
        codec = self._settings.kafka_compression
        self._producer = AIOKafkaProducer(
            enable_idempotence=True,
            compression_type=None if codec == "none" else codec,
            max_batch_size=256 * 1024,
            max_request_size=MAX_MESSAGE,
            **self._shared,
        )
        await self._producer.start()
        return self._producer
