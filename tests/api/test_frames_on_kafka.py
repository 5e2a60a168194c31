"""Whole APIs that answer the topic `frames`, on a real broker."""

import threading
from contextlib import contextmanager

import httpx2
import pytest

import support
from api_client import BLUE, Api
from commands import TIMEOUT, options, wait_for
from local_kafka import PASSWORD
from onstream_api import address, service
from onstream_api.serving import frames
from onstream_api.settings import ApiConfig
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import REQUIRED, SHARED, Topic
from onstream_core.wire.records import content_id

pytestmark = pytest.mark.kafka


@contextmanager
def serving(values):
    config, stop = ApiConfig.of(values | {"port": 0}), threading.Event()
    listener = address.listen(config.server)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    (thread := threading.Thread(target=service.serve, args=(config, stop, listener))).start()
    try:
        with httpx2.Client(base_url=url, timeout=TIMEOUT, trust_env=False) as client:
            yield client
    finally:
        stop.set()
        thread.join()


def as_bob(kafka):
    return {
        "bus": kafka.url("SASL_PLAINTEXT"),
        "kafka_security_protocol": "SASL_PLAINTEXT",
        "kafka_username": "bob",
        "kafka_password": PASSWORD,
    }


def answered(client):
    (line,) = (line for line in client.get("/metrics").text.splitlines() if '"answered"' in line)
    return float(line.split()[-1])


def published(bus):
    return sum(map(len, bus.offsets(Topic.PREDICTIONS)))


@pytest.mark.processes
def test_two_replicas_answer_5000_frames_from_kcat_though_one_is_killed(
    kafka, api, bus, place, storage, model, start, tmp_path
):
    def send(files):
        # kcat would otherwise put each burst of keyless records in one partition.
        spread = "-Xsticky.partitioning.linger.ms=0"
        kafka.kcat(storage.topic(Topic.FRAMES), spread, *files, cwd=tmp_path)

    api.announce(1, model)
    replicas = [start("serve", "--port=0", *options(place)) for _ in range(2)]
    colours, files = {}, [f"{n}.png" for n in range(5000)]
    for n, name in enumerate(files):
        image = support.png(colour := [*support.COLOURS][n % 3], n)
        (tmp_path / name).write_bytes(image)
        colours[content_id(image)] = colour
    survivor, victim = (replica.client() for replica in replicas)
    wait_for(lambda: kafka.members(storage.topic("api")) == 2)

    send(files[:1000])
    wait_for(lambda: answered(survivor) and answered(victim))
    send(files[1000:4000])
    replicas[1].kill()
    send(files[4000:])
    wait_for(lambda: not bus.frames_lag())

    answers = support.read_all(bus, Topic.PREDICTIONS)
    assert {r.key.decode(): r.headers["answer"].decode() for r in answers} == colours
    assert len(answers) < 6000  # Only batches in hand are answered again.
    with survivor.stream("GET", "/predictions") as stream:
        bus.publish(Topic.FRAMES, [Frame("last", BLUE).record()])
        assert next(lines := stream.iter_lines()).startswith('data: {"id":"last","label":"blue"')
        replicas[0].terminate()
        assert not any(lines)
    assert replicas[0].finish() == 0


@pytest.mark.parametrize("lacks", ["the topic", "reading it", "the group"])
def test_where_frames_are_not_allowed_all_else_works_and_one_line_says_so(
    kafka, bus, place, storage, model, lacks, caplog, monkeypatch
):
    monkeypatch.setattr(frames, "REFUSAL_PAUSE", 0.05)
    bus.offsets(Topic.SAMPLES if lacks == "the topic" else Topic.FRAMES)
    for topic in *REQUIRED, *SHARED:
        bus.offsets(topic)
        kafka.grant("topic", storage.topic(topic), "read", "write")
    if lacks != "the topic":
        kafka.grant(
            "topic", storage.topic(Topic.FRAMES), "read" if lacks == "the group" else "write"
        )
    if lacks != "the group":
        kafka.grant("group", storage.topic("api"), "read")
    Api(bus, storage).announce(1, model)
    with serving(place | as_bob(kafka)) as client:
        wait_for(lambda: caplog.messages)
        name = client.post("/predict", content=BLUE).json()["id"]
        wait_for(lambda: [item["id"] for item in client.get("/review").json()] == [name])
        assert client.post("/learn?label=blue", content=BLUE).status_code == 202
        assert client.get("/status").json()["bus_alive"]
        (line,) = caplog.messages
        assert "grant this user" in line
        assert line.endswith("Frames are not answered; all else works.")

        bus.publish(Topic.FRAMES, [Frame("later", BLUE).record()])
        kafka.grant("topic", storage.topic(Topic.FRAMES), "read")
        kafka.grant("group", storage.topic("api"), "read")
        wait_for(lambda: published(bus) == 2)


def test_without_the_topics_of_sensors_all_else_works(kafka, bus, place, storage, model, caplog):
    for topic in *REQUIRED, Topic.FRAMES:
        bus.offsets(topic)
        kafka.grant("topic", storage.topic(topic), "read", "write")
    kafka.grant("group", storage.topic("api"), "read")
    Api(bus, storage).announce(1, model)
    with serving(place | as_bob(kafka)) as client:
        bus.publish(Topic.FRAMES, [Frame("a", BLUE, "belt").record()])
        assert wait_for(lambda: client.get("/cameras").json())[0]["label"] == "blue"
        assert "layout is missing" in client.post("/classifiers", json={"name": "a"}).text
        (line,) = wait_for(lambda: caplog.messages)
        assert line.endswith("Sensors and other classifiers are off; all else works.")


def test_a_record_that_cannot_be_parsed_is_rejected(kafka, api, bus, storage, model, tmp_path):
    api.announce(1, model)
    bus.offsets(Topic.FRAMES)
    (file := tmp_path / "blue.png").write_bytes(BLUE)
    for partition in "0123":
        for key, header in ("a", b"camera=belt"), ("b", b"\xff=1"), ("c", b"camera=belt"):
            if partition in "12" or key != "b":
                where = f"-p{partition}", f"-k{key}{partition}"
                kafka.kcat(storage.topic(Topic.FRAMES), *where, "-H", header, file)
    api.answer()
    answers, rejects = (support.read_all(bus, t) for t in (Topic.PREDICTIONS, Topic.REJECTS))
    assert sorted(r.key.decode() for r in answers) == [key + n for key in "ac" for n in "0123"]
    assert sorted(r.headers["place"] for r in rejects) == [b"1:1", b"2:1"]
