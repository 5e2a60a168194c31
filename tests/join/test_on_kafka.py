"""The join as a Faust app, on a real broker."""

import asyncio
import importlib.util
import os
import random
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from aiokafka.errors import KafkaError, NotLeaderForPartitionError
from faust.tables.recovery import Recovery

import support
from commands import options, status, wait_for
from late_labels import label, predict, taught
from local_kafka import PASSWORD
from onstream_core.errors import BusError
from onstream_core.outages import retry_until_bus_returns
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.tally import Tally
from onstream_join import on_kafka, service
from onstream_join.matcher import SOURCES
from onstream_join.settings import JoinConfig
from support import bus_at


@pytest.mark.kafka
@pytest.mark.processes
def test_shuffled_labels_teach_once_each_while_workers_come_and_are_killed(start, place):
    count, rng = 200, random.Random(0)
    values = place | support.TINY | {"kafka_join_partitions": 3, "updates_per_sample": 0.02}
    args = options(values | {"holdout": 0})
    start("learn", *args)
    join, api = start("join", *args), start("serve", "--port=0", *args).client()
    api.post("/learn?label=first", content=support.png("red")).raise_for_status()
    wait_for(lambda: api.get("/readyz").is_success and api.get("/feedback").json()["join_alive"])
    colours = {f"photo {n}": rng.choice([*support.COLOURS]) for n in range(count)}
    events = [(name, kind) for name in colours for kind in ("predict", "label")]
    events += [(name, "label") for name in rng.sample([*colours], count // 4)]
    rng.shuffle(events)

    def send(event):
        name, colour = event[0], colours[event[0]]
        if event[1] == "label":
            api.post("/feedback", json={"id": name, "label": colour}).raise_for_status()
        else:
            image = support.png(colour, int(name[6:]))
            api.post("/predict", params={"id": name}, content=image).raise_for_status()

    def matched():
        return sum(api.get("/feedback").json()[outcome] for outcome in ("right", "wrong"))

    with ThreadPoolExecutor(4) as pool:
        for part in range(3):
            before, sending = matched(), pool.map(send, events[part::3])
            wait_for(lambda n=before: matched() > n + 5)
            if part == 1:
                start("join", *args)  # It takes some partitions, and then the others too.
            else:
                join.kill()
                join = start("join", *args) if part == 0 else None
            list(sending)
    wait_for(lambda: status(api)["samples_seen"] > count)
    wait_for(lambda: status(api)["lag"] == 0)
    with bus_at(values) as bus:
        seen = {entry.name: entry.samples_seen for entry in bus.latest(Report).classes}
        assert seen == Counter(colours.values()) | Counter(first=1)
        taught = {record.key: record.value for record in support.read_all(bus)[1:]}
        assert taught == {n.encode(): support.png(c, int(n[6:])) for n, c in colours.items()}
        assert support.read_all(bus, Topic.REJECTS) == []
        table = b"".join(record.value or b"" for record in support.read_all(bus, Topic.PENDING))
        assert b"green" in table
        assert not any(png in table for png in (b"\x89PNG", b"iVBORw0K"))  # plain, and in base64


@pytest.mark.kafka
@pytest.mark.processes
def test_labels_from_another_client_find_their_partition_over_sasl_and_tls(kafka, start, place):
    values, names = place | {"kafka_join_partitions": 4}, [f"id-{n}" for n in range(12)]
    login = {
        "bus": kafka.url("SASL_SSL"),
        "kafka_security_protocol": "SASL_SSL",
        "kafka_sasl_mechanism": "SCRAM-SHA-512",
        "kafka_username": "alice",
        "kafka_password": PASSWORD,
        "kafka_ca_file": kafka.folder / "ca.pem",
    }
    with bus_at(values) as bus:
        for name in names:
            predict(bus, name)
        join = start("join", *options(values | login))
        kcat = ["kcat", "-P", "-b", kafka.address(), "-t", f"{place['topic_prefix']}.labels"]
        lines = "".join(f"{name}:\n" for name in names).encode()
        subprocess.run([*kcat, "-K:", "-H", "label=dog"], input=lines, check=True)
        wait_for(lambda: join.poll() is not None or len(support.read_all(bus)) == len(names))
        join.terminate()
        assert (join.finish(), PASSWORD in join.output) == (0, False), join.output
        assert {record.headers["label"] for record in support.read_all(bus)} == {b"dog"}


@pytest.mark.kafka
def test_topics_with_unequal_partition_counts_are_refused(kafka, place):
    kafka.create(f"{place['topic_prefix']}.labels", 2)
    kafka.create(f"{place['topic_prefix']}.predictions", 3)
    with pytest.raises(BusError, match="predictions has 3, labels has 2"):
        service.join(JoinConfig.of(place), threading.Event())


def wait_until_committed(kafka, bus, place):
    """Waits until the join's consumer group has acknowledged every prediction and label."""
    prefix = place["topic_prefix"]

    def committed():
        found = {}
        with suppress(KafkaError):  # A broker that has just started has no coordinator yet.
            found = kafka.admin(lambda admin: admin.list_consumer_group_offsets(f"{prefix}.join"))
        return {partition.topic: position.offset for partition, position in found.items()}

    ends = {f"{prefix}.{topic}": bus.offsets(topic)[0].stop for topic in SOURCES}
    wait_for(lambda: committed().items() >= ends.items())


@pytest.mark.kafka
@pytest.mark.processes
@pytest.mark.skipif(not psutil.LINUX, reason="reads the process's memory maps")
def test_the_join_works_on_faust_s_pure_python_build(kafka, bus, start, place, monkeypatch):
    """Linux on ARM has no Faust wheel. `NO_CYTHON` selects the code that runs there."""

    def compiled_modules(process):
        paths = [Path(mapped.path) for mapped in process.memory_maps()]
        return {
            path for path in paths if path.suffix == ".so" and {"faust", "mode"} & {*path.parts}
        }

    names, has_cython = (
        [f"id-{n}" for n in range(20)],
        importlib.util.find_spec("faust._cython.streams"),
    )
    for name in names:
        predict(bus, name)
    label(bus, names[0])
    monkeypatch.delenv("NO_CYTHON", raising=False)
    usual = start("join", *options(place))
    wait_until_committed(kafka, bus, place)
    assert bool(compiled_modules(usual)) == bool(has_cython)
    usual.terminate()
    assert usual.finish() == 0

    monkeypatch.setenv("NO_CYTHON", "1")
    pure = start("join", *options(place))
    predict(bus, "new")
    for name in [*names[1:], "new"]:
        label(bus, name)
    wait_until_committed(kafka, bus, place)  # which shows that Faust's own stream delivered them
    assert sorted(record.key.decode() for record in support.read_all(bus)) == sorted(
        [*names, "new"]
    )
    assert compiled_modules(pure) == set()
    pure.terminate()
    assert pure.finish() == 0


@pytest.mark.kafka
@pytest.mark.processes
@pytest.mark.parametrize(
    ("cut_topics", "join_survives", "new_pairs"),
    [
        (SOURCES, False, 2),
        (SOURCES, False, 8),
        ([Topic.PENDING], False, 2),
        ([*SOURCES, Topic.PENDING], True, 2),
    ],
    ids=["shorter sources", "refilled sources", "shorter table", "under a running join"],
)
def test_the_join_recovers_after_a_power_cut(
    kafka, bus, start, place, cut_topics, join_survives, new_pairs
):
    join = start("join", *options(place))
    predict(bus, "first"), label(bus, "first"), predict(bus, "waiting")
    wait_until_committed(kafka, bus, place)
    logs = [kafka.folder / "data" / f"{place['topic_prefix']}.{topic}-0" for topic in cut_topics]
    on_disk = {file: file.stat().st_size for log in logs for file in log.glob("*.log")}
    for n in range(5):
        predict(bus, f"unsynced-{n}"), label(bus, f"unsynced-{n}")
    predict(bus, "unsynced and waiting")
    wait_until_committed(kafka, bus, place)

    if not join_survives:
        join.kill()
    kafka.kill()
    for file, size in on_disk.items():
        os.truncate(file, size)
    kafka.start()

    new = {f"new-{n}" for n in range(new_pairs)}
    with bus_at(place) as bus:
        retry_until_bus_returns(lambda: bus.offsets(Topic.LABELS), threading.Event(), "test")
        for name in new:
            predict(bus, name), label(bus, name)
        waiting = (
            {"waiting"} if Topic.PREDICTIONS in cut_topics else {"waiting", "unsynced and waiting"}
        )
        for name in waiting:
            label(bus, name)
        join = join if join_survives else start("join", *options(place))
        wait_for(lambda: join.poll() is not None or taught(bus) >= new | waiting)
        assert join.poll() is None, join.output
        join.terminate()
        assert join.finish() == 0, join.output
        assert taught(bus) >= new | waiting
        assert ("loading its table again" in join.output) == join_survives
        assert support.read_all(bus, Topic.REJECTS) == []
        assert bus.latest(Tally).counts.outcomes["repeated"] == 0


@pytest.mark.kafka
@pytest.mark.parametrize("failing", ["the app", "a write to the table"])
def test_the_join_starts_again_after_faust_fails_and_makes_no_folder(
    bus, place, monkeypatch, caplog, failing, tmp_path
):
    monkeypatch.chdir(tmp_path)
    store, faults = on_kafka.FaustJoin._store, [NotLeaderForPartitionError()]

    async def store_or_fail(join, partition, changes):
        if changes and faults and failing == "the app":
            await join._app.crash(faults.pop())
        elif changes and faults:
            (refused := asyncio.Future()).set_exception(faults.pop())
            monkeypatch.setattr(join._table, "send_changelog", lambda *_: refused)
        await store(join, partition, changes)

    monkeypatch.setattr(on_kafka.FaustJoin, "_store", store_or_fail)
    predict(bus, "before")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(service.join, JoinConfig.of(place), stop := threading.Event())
        try:
            wait_for(lambda: running.done() or "loading its table again" in caplog.text)
            label(bus, "before")
            wait_for(lambda: running.done() or taught(bus))
        finally:
            stop.set()
        running.result()
    assert taught(bus) == {"before"}
    assert "NotLeaderForPartitionError" in caplog.text
    assert [*tmp_path.iterdir()] == []


@pytest.mark.kafka
def test_the_join_starts_again_if_faust_never_recovers_its_table(bus, place, monkeypatch, caplog):
    async def hang(*_):
        await asyncio.Event().wait()

    predict(bus, "a"), label(bus, "a")
    with ThreadPoolExecutor() as pool:
        stop = threading.Event()
        try:
            with monkeypatch.context() as stuck:
                stuck.setattr(on_kafka, "STUCK_SECONDS", 1)
                stuck.setattr(Recovery, "on_recovery_completed", hang)
                running = pool.submit(service.join, JoinConfig.of(place), stop)
                wait_for(lambda: running.done() or "after a rebalance" in caplog.text)
            wait_for(lambda: running.done() or taught(bus))
        finally:
            stop.set()
        running.result()
    assert taught(bus) == {"a"}
