"""What is particular to Kafka, on a real broker."""

import asyncio
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewPartitions
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

import support
from commands import options, status, wait_for
from local_kafka import PASSWORD, cut_log
from onstream_core.bus import kafka_settings
from onstream_core.errors import BusDownError, BusError, OffsetError, UnreadableError
from onstream_core.wire.messages import Announcement, Report, Topic
from onstream_core.wire.records import Marker
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.publishing import publisher
from onstream_learner.runtime import reader
from support import END, bus_at

pytestmark = pytest.mark.kafka


def login(kafka, protocol="SASL_PLAINTEXT", **settings):
    settings = {"security_protocol": protocol} | settings
    if "SASL" in protocol:
        settings = {"username": "alice", "password": PASSWORD} | settings
    if "SSL" in protocol:
        settings = {"ca_file": str(kafka.folder / "ca.pem")} | settings
    return {"bus": kafka.url(protocol)} | {f"kafka_{k}": v for k, v in settings.items()}


def config_of(kafka, topic):
    resource = ConfigResource(ConfigResourceType.TOPIC, topic)
    (reply,) = kafka.admin(lambda admin: admin.describe_configs([resource]))
    return {name: value for name, value, *_ in reply.resources[0][-1]}


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_is_written_and_read(kafka, learn, place, storage, tmp_path, codec):
    topic = storage.topic(Topic.SAMPLES)
    kafka.create(topic, **{"compression.type": codec})
    (tmp_path / "image").write_bytes(support.encode(support.pixels("red") * 0, "BMP"))
    kafka.kcat(topic, "-z", codec, "-H", "label=black", tmp_path / "image")
    with bus_at(place | {"kafka_compression": codec}) as bus:
        bus.publish(Topic.SAMPLES, support.records(3))
    assert learn([END])["classes"] == ("black", *support.COLOURS)


def test_only_committed_records_are_learned_and_lag_tools_see_no_lag(kafka, learn, bus, storage):
    topic = storage.topic(Topic.SAMPLES)
    kafka.create(topic)

    async def transact():
        async with AIOKafkaProducer(bootstrap_servers=kafka.address(), transactional_id=topic) as p:
            for records, finish in (
                ([support.record("red", 0)], p.abort_transaction),
                ([support.record("blue", 1), END], p.commit_transaction),
            ):
                await p.begin_transaction()
                for r in records:
                    await p.send_and_wait(topic, r.value, r.key, headers=[*r.headers.items()])
                await finish()

    asyncio.run(transact())
    assert learn()["classes"] == ("blue",)
    group = f"{storage.topic_prefix}.learner"
    committed = kafka.admin(lambda admin: admin.list_consumer_group_offsets(group))
    assert committed[TopicPartition(topic, 0)].offset == 5  # three records and two markers
    assert bus.latest(Report).offsets == (bus.offsets(Topic.SAMPLES)[0].stop,)


def test_any_number_of_partitions(kafka, learn, bus, place, storage, caplog):
    topic = storage.topic(Topic.SAMPLES)
    kafka.create(topic, partitions=3)
    stream = support.stream()
    result = learn([*stream[:30], Marker.BOUNDARY.record(), *stream[30:]])
    assert (result["samples_seen"], result["samples_rejected"]) == (50, 0)
    assert result["a_last"] is not None
    assert support.read_all(bus).count(END) == 3
    assert all(len(held) > 5 for held in bus.offsets(Topic.SAMPLES))
    assert "3 partitions" in caplog.text

    kafka.admin(lambda admin: admin.create_partitions({topic: NewPartitions(5)}))
    wait_for(lambda: len(bus.offsets(Topic.SAMPLES)) == 5)
    assert learn([*stream[12:], *support.records(30, start=200), END], holdout=0.1)["updates"] > 12
    assert bus.latest(Report).samples_repeated == 50
    assert bus.latest(Report).offsets == tuple(held.stop for held in bus.offsets(Topic.SAMPLES))


def test_topics_are_created_with_retention_or_used_as_found(kafka, bus, storage):
    kafka.create(storage.topic(Topic.REJECTS), **{"retention.ms": "123456789"})
    bus.offsets(Topic.SAMPLES)
    assert config_of(kafka, storage.topic(Topic.REJECTS))["retention.ms"] == "123456789"
    assert config_of(kafka, storage.topic(Topic.SAMPLES))["retention.ms"] == str(7 * 86_400_000)
    assert config_of(kafka, storage.topic(Topic.MODELS))["cleanup.policy"] == "compact"
    assert len(bus.offsets(Topic.FRAMES)) == 4
    assert config_of(kafka, storage.topic(Topic.FRAMES))["retention.bytes"] == "500000000"


def test_a_broker_that_refuses_a_size_gives_its_own_and_its_reason(
    kafka, bus, storage, monkeypatch, caplog
):
    monkeypatch.setattr(kafka_settings, "MAX_MESSAGE", -5)
    bus.send(report := Report(samples_seen=1))
    assert bus.latest(Report) == report
    assert config_of(kafka, storage.topic(Topic.REPORTS))["cleanup.policy"] == "compact"
    assert "Invalid value -5 for configuration max.message.bytes" in caplog.text

    monkeypatch.setattr(kafka_settings, "DAY_MS", -5)
    with pytest.raises(BusError, match=r"frames is missing.*value -35 .* retention\.ms"):
        bus.offsets(Topic.FRAMES)


def test_a_compacted_samples_topic_is_not_taken_for_an_outage(kafka, bus, storage):
    kafka.create(storage.topic(Topic.SAMPLES), **{"cleanup.policy": "compact"})
    with pytest.raises(BusError, match=r"refused.*not compacted"):
        bus.publish(Topic.SAMPLES, [END])


def test_a_user_who_may_not_create_topics_works_once_they_are_made(kafka, learn, place, storage):
    kafka.grant("topic", storage.topic_prefix, "read", "write")
    kafka.grant("group", storage.topic_prefix, "read")
    as_bob = login(kafka, username="bob")
    with (
        bus_at(place | as_bob) as bus,
        pytest.raises(BusError, match=r"is missing.*`onstream topics`"),
    ):
        bus.offsets(Topic.SAMPLES)
    assert learn(support.stream(), **as_bob)["samples_seen"] == 50  # The fixture makes them.
    with bus_at(place | as_bob) as bus:
        with pytest.raises(BusError, match=r"frames is missing.*`onstream topics`"):
            bus.offsets(Topic.FRAMES)
        assert bus.offsets(Topic.SAMPLES)[0]


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        ("SASL_PLAINTEXT", "PLAIN"),
        ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
        ("SASL_SSL", "SCRAM-SHA-512"),
        ("SSL", "PLAIN"),
    ],
)
def test_tls_and_sasl(kafka, learn, storage, caplog, protocol, mechanism):
    certificate = {"cert_file": str(kafka.folder / "client.pem")} if protocol == "SSL" else {}
    secure = login(kafka, protocol, sasl_mechanism=mechanism, **certificate)
    assert learn([*support.records(3), END], **secure)["samples_seen"] == 3
    written = [path.read_bytes() for path in storage.state_folder.rglob("*") if path.is_file()]
    assert PASSWORD.encode() not in b"".join(written) + caplog.text.encode()


@pytest.mark.processes
@pytest.mark.parametrize(
    ("command", "settings", "reason"),
    [
        ("produce --data=demo", {"password": "wrong-horse"}, "refused the login"),
        ("serve --port=0", {"password": "wrong-horse", "sasl_mechanism": "SCRAM-SHA-256"}, "login"),
        ("learn", {"ca_file": None}, "not trusted"),
    ],
)
def test_a_refusal_is_not_waited_out(kafka, start, place, command, settings, reason):
    given = {name: value for name, value in login(kafka, "SASL_SSL", **settings).items() if value}
    process = start(*command.split(), *options(place | given))
    assert process.finish() == 2
    assert reason in process.output.splitlines()[-1]
    assert "horse" not in process.output


@pytest.mark.parametrize("refill", [2, 9], ids=["shorter", "longer"])
@pytest.mark.parametrize(
    "remedy", [{}, {"library": "off", "skip_gap": True}], ids=["the library", "skip_gap"]
)
def test_a_topic_made_anew_is_noticed(kafka, learn, place, storage, refill, remedy):
    learn([*support.records(3), END])
    kafka.delete(storage.topic(Topic.SAMPLES))
    with bus_at(place) as bus:
        bus.publish(Topic.SAMPLES, [*support.records(refill, start=3), END])
    with pytest.raises(OffsetError, match=r"made anew.*--skip-gap"):
        learn(library="off")
    assert learn(**remedy)["samples_seen"] == 3 + refill


@pytest.mark.usefixtures("in_step")
def test_a_topic_made_anew_under_a_running_learner_is_noticed(
    kafka, learn, place, storage, monkeypatch
):
    monkeypatch.setattr(reader, "CHECK_EVERY", 1)
    swapped = []

    def swap(report):  # The learner is held here, so it sees no moment without the topic.
        if report.samples_seen == 3 and not swapped:
            swapped.append(kafka.delete(storage.topic(Topic.SAMPLES)))
            with bus_at(place) as bus:
                bus.publish(Topic.SAMPLES, [*support.records(9, start=3), END])

    with pytest.raises(OffsetError, match="made anew"):
        learn(support.records(3), on_report=swap)
    assert learn()["samples_seen"] == 12


def test_a_log_that_lost_its_end_is_read_on_from_what_survives(
    kafka, learn, place, storage, caplog, monkeypatch, request
):
    request.addfinalizer(kafka.start)
    monkeypatch.setattr(reader, "CHECK_EVERY", 0)
    for start in 0, 3, 6:
        learn([*support.records(3, start=start), END])
    kafka.kill()
    cut_log(kafka.folder / "data", storage.topic(Topic.SAMPLES), offset=8)
    kafka.start()
    with bus_at(place) as bus:  # The log grows past the checkpoint before the learner is back.
        wait_for(lambda: reaches(bus))
        bus.publish(Topic.SAMPLES, [*support.records(6, start=9), END])
        result = service.learn(
            LearnerConfig.of(support.OFTEN | place), threading.Event(), until_end=True
        )
        assert bus.latest(Report).samples_repeated == 0
    assert result["samples_seen"] == 15
    assert "reading again from offset 8" in caplog.text


def reaches(bus):
    with suppress(BusDownError):
        return bus.offsets(Topic.SAMPLES)


def test_a_write_that_failed_in_an_outage_is_not_delivered_afterwards(kafka, place, request):
    request.addfinalizer(kafka.start)
    with bus_at(place) as bus:
        wait_for(lambda: reaches(bus))
        bus.publish(Topic.SAMPLES, support.records(1))
        kafka.kill()
        with pytest.raises(BusDownError):
            bus.publish(Topic.SAMPLES, support.records(1, start=1))
        wait_for(lambda: not asyncio.all_tasks(bus._loop))
        kafka.start()
        assert wait_for(lambda: reaches(bus)) == [range(1)]


def test_a_record_that_the_client_cannot_parse_can_be_skipped(kafka, learn, bus, storage):
    bus.publish(Topic.SAMPLES, support.records(2))
    kafka.kcat(storage.topic(Topic.SAMPLES), "-H", b"\xff=1", input=b"x")
    with pytest.raises(UnreadableError, match=r"0:2 .*--skip-record"):
        learn([*support.records(2, start=2), END])
    result = learn(skip_record="0:2")
    assert (result["samples_seen"], result["samples_rejected"]) == (4, 1)


def test_an_announcement_that_expires_is_made_again(kafka, learn, bus, storage, monkeypatch):
    monkeypatch.setattr(publisher, "HEARTBEAT_EVERY", 0.2)
    models, stop = storage.topic(Topic.MODELS), threading.Event()
    kafka.create(models)
    with ThreadPoolExecutor() as pool:
        pool.submit(learn, support.records(1), stop)
        try:
            first = wait_for(lambda: bus.latest(Announcement))
            kafka.expire(models, before=1)
            wait_for(lambda: bus.offsets(Topic.MODELS) == [range(1, 2)])
            assert bus.latest(Announcement) == first
        finally:
            stop.set()


@pytest.mark.processes
def test_services_wait_for_a_broker_that_is_late_hangs_or_dies(
    kafka, start, place, storage, colours, tmp_path, request
):
    request.addfinalizer(kafka.start)
    kafka.kill()
    shared, image = options(place | {"kafka_timeout": 3}), support.png("red", 999)
    serve = start("serve", "--port=0", *shared)
    learner = start("learn", "--until-end", *shared, *options(support.TINY))
    # So slow that the stream outlasts both outages.
    producer = start("produce", "--data", colours, "--rate=0.5", *shared)
    client = serve.client()
    assert status(client)["bus_alive"] is False
    learner.printed("The learner is waiting")
    producer.printed("The producer is waiting")
    kafka.start()
    wait_for(lambda: status(client)["model_version"])

    def survive(outage, recovery):
        outage()
        try:
            wait_for(lambda: not status(client)["bus_alive"])
            assert client.post("/learn?label=red", content=image).status_code == 503
            assert client.post("/predict", content=image).status_code == 200
            assert "\nonstream_bus_up 0" in client.get("/metrics").text
            before = status(client)
        finally:
            recovery()
        wait_for(lambda: status(client)["samples_seen"] > before["samples_seen"] + 2)
        wait_for(lambda: status(client)["model_version"] > before["model_version"])
        wait_for(lambda: status(client)["bus_alive"])

    signal_broker = kafka.process.send_signal
    survive(lambda: signal_broker(signal.SIGSTOP), lambda: signal_broker(signal.SIGCONT))
    survive(kafka.kill, kafka.start)
    producer.terminate()
    assert producer.finish() == 130
    the_rest = start("produce", "--data", colours, *shared)
    run = start("run", "--data", colours, "--out=out", *options(support.TINY))
    assert the_rest.finish() == learner.finish() == run.finish() == 0
    direct, by_bus = (
        json.loads((tmp_path / f / "result.json").read_text()) for f in ("out", "state")
    )
    assert by_bus["weights_sha256"] == direct["weights_sha256"]

    waiting = start("learn", *shared, *options(support.TINY))
    waiting.printed("Learning with")
    wait_for(lambda: status(client)["learner_alive"])
    kafka.kill()
    for service_ in serve, waiting:  # They can be stopped in an outage, too.
        service_.terminate()
        assert service_.finish() == 0
