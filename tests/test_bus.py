"""The contract of a bus."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from onstream_core.bus import open_bus
from onstream_core.errors import BusError, BusFullError
from onstream_core.messages import Progress, Topic
from onstream_core.records import Record

KILOBYTE = Record(b"x" * 999)  # and one byte for having no headers


def test_records_are_read_in_order_from_any_offset(bus):
    records = [Record(b"a", b"key", {"label": b"\xff"}), Record(), Record(b"c", b"")]
    assert (bus.offsets(Topic.SAMPLES), bus.read(Topic.SAMPLES, 0, 9)) == (range(0), [])
    bus.publish(Topic.SAMPLES, records[:2])
    bus.publish(Topic.SAMPLES, records[2:])
    assert bus.offsets(Topic.SAMPLES) == range(3)
    assert bus.read(Topic.SAMPLES, 0, 9) == records
    assert bus.read(Topic.SAMPLES, 1, 1) == records[1:2]
    assert bus.read(Topic.SAMPLES, 3, 9) == bus.read(Topic.REJECTS, 0, 9) == []
    with pytest.raises(BusError, match="4 is needed"):
        bus.read(Topic.SAMPLES, 4, 9)


def test_another_client_finds_the_latest_message_unless_its_prefix_differs(bus, storage):
    for sent in 1, 2:
        bus.send(Progress(stream="s", sent=sent))
    with open_bus(storage) as same, open_bus(replace(storage, topic_prefix="b")) as other:
        assert (same.latest(Progress).sent, other.latest(Progress)) == (2, None)
        assert bus.identity == same.identity != other.identity


def test_writers_that_start_together_lose_nothing(storage):
    def write(writer):
        with open_bus(storage) as bus:
            for n in range(20):
                bus.publish(Topic.SAMPLES, [Record(bytes([n]), bytes([writer]))])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    with open_bus(storage) as bus:
        records = bus.read(Topic.SAMPLES, 0, 999)
    for writer in range(4):
        assert [r.value[0] for r in records if r.key[0] == writer] == list(range(20))


def test_writers_are_refused_while_too_much_is_unread(storage):
    with open_bus(replace(storage, max_unread_mb=0.003)) as bus:
        bus.publish(Topic.SAMPLES, [KILOBYTE] * 3)
        with pytest.raises(BusFullError, match="max_unread_mb"):
            bus.publish(Topic.SAMPLES, [KILOBYTE])
        bus.commit(read=1, saved=0)
        bus.publish(Topic.SAMPLES, [KILOBYTE])
        assert bus.offsets(Topic.SAMPLES) == range(4)


def test_samples_are_trimmed_only_behind_what_is_saved(storage):
    with open_bus(replace(storage, retain_mb=0.003)) as bus:
        bus.publish(Topic.SAMPLES, [KILOBYTE] * 10)
        bus.commit(read=10, saved=4)
        assert bus.offsets(Topic.SAMPLES) == range(4, 10)
        bus.commit(read=10, saved=10)
        assert bus.offsets(Topic.SAMPLES) == range(7, 10)
        with pytest.raises(BusError, match="offsets 7 to 10"):
            bus.read(Topic.SAMPLES, 0, 1)


def test_other_topics_always_keep_their_latest_record(storage):
    with open_bus(replace(storage, retain_mb=0)) as bus:
        for _ in range(5):
            bus.publish(Topic.REPORTS, [KILOBYTE])
        assert bus.offsets(Topic.REPORTS) == range(4, 5)


def test_a_log_from_a_newer_version_or_a_foreign_file_is_refused(storage):
    storage.bus_folder.mkdir(parents=True)
    file = storage.bus_folder / "log.sqlite"
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(BusError, match="upgrade onstream"):
        open_bus(storage)
    file.write_bytes(b"not a database" * 100)
    with pytest.raises(BusError, match=r"log\.sqlite"):
        open_bus(storage)
