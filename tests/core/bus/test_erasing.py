"""Erasing from the embedded log leaves no piece of a value in any of its files."""

import hashlib
import random
import sqlite3
import subprocess
from contextlib import closing

import pytest
from msgspec import msgpack

import support
from onstream_core.bus.log_file import SCHEMA
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record
from support import bus_at


def photo(n):
    """A file of which every piece can be recognised."""
    return b"<photo %05d>" % n * random.Random(n).choice([5, 10, 15, 25, 70, 700])


def digests(*numbers):
    return [hashlib.sha256(photo(n)).hexdigest() for n in numbers]


def found(folder, numbers):
    """Which of these photos have a piece in the bus's files, on disk or in memory."""
    # In another process, because closing a file here would drop SQLite's locks on it.
    folders = folder, support.memory_of(folder)
    files = [file for each in folders for file in each.glob("*.sqlite*")]
    content = subprocess.check_output(["cat", *files])
    return [n for n in numbers if b"<photo %05d>" % n in content]


def test_only_the_value_is_blanked_in_every_topic(bus, place, storage):
    records = [Record(photo(n), b"id", {"label": b"cat"}) for n in range(2)]
    topics = Topic.SAMPLES, Topic.PREDICTIONS, Topic.REJECTS, Topic.FRAMES
    with bus_at(place) as other:
        for topic in topics:
            other.publish(topic, records)
        other.publish_answers(records)
        bus.erase(digests(0))
        left = [Record(b"", b"id", {"label": b"cat"}), records[1]]
        assert [support.read_all(other, topic) for topic in topics] == [left, left * 2, left, left]
        assert found(storage.bus_folder, range(2)) == [1]


def test_a_photo_that_is_taught_again_later_or_under_another_prefix_survives(bus, place):
    with bus_at(place | {"topic_prefix": "other"}) as other:
        for each in bus, other:
            each.publish(Topic.SAMPLES, [Record(photo(0))] * 3)
        bus.erase(digests(0), before=[2])
        assert [record.value for record in support.read_all(bus)] == [b"", b"", photo(0)]
        assert support.read_all(other) == [Record(photo(0))] * 3


def test_no_piece_is_left_where_trimming_has_moved_or_deleted_rows(place, storage):
    chance = random.Random(0)
    with bus_at(place | {"retain_mb": 0.2}) as bus:
        for n in range(600):
            topic = chance.choice([Topic.SAMPLES, Topic.REJECTS, Topic.REJECTS])
            bus.publish(topic, [Record(photo(n))])
        order = chance.sample(range(600), 600)
        for start in range(0, 600, 100):
            bus.erase(digests(*(erased := order[start : start + 100])))
            assert found(storage.bus_folder, erased) == []


@pytest.mark.parametrize("page_size", [2048, 4096])
def test_what_format_1_held_or_left_in_free_pages_is_erased_too(place, storage, page_size):
    storage.bus_folder.mkdir(parents=True)
    name, headers = storage.topic(Topic.SAMPLES), msgpack.encode({})
    with closing(sqlite3.connect(storage.bus_folder / "log.sqlite")) as db:
        db.execute("PRAGMA secure_delete = OFF")
        db.executescript(SCHEMA.format(identity="old").replace("2048", str(page_size)))
        with db:
            db.execute("INSERT INTO topics VALUES (?, 300, 300, 0)", (name,))
            rows = [(name, n, n, headers, photo(n)) for n in range(300)]
            db.executemany("INSERT INTO records VALUES (?, ?, ?, NULL, ?, ?)", rows)
        with db:
            db.execute("DELETE FROM records WHERE offset < 290")
    assert (storage.bus_folder / "log.sqlite").read_bytes().count(b"<photo 001") > 100
    with bus_at(place) as bus:
        bus.erase(digests(*range(295)))
        assert found(storage.bus_folder, range(300)) == [*range(295, 300)]
        entries = bus.read(Topic.SAMPLES, {0: 295}, 9).entries
        assert [(e.record.value, e.stamp) for e in entries] == [
            (photo(n), None) for n in range(295, 300)
        ]
