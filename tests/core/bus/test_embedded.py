"""The embedded log's caps and its file."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from subprocess import PIPE

import pytest

from onstream_core.bus import Bus
from onstream_core.bus.tail import Tail
from onstream_core.errors import BusError, BusFullError
from onstream_core.wire.messages import Claim, Report, Topic
from onstream_core.wire.records import Record
from support import bus_at

KILOBYTE = Record(bytes(1000))


def test_writers_are_refused_while_too_much_is_unread(place):
    with bus_at(place | {"max_unread_mb": 0.003}) as bus:
        bus.publish(Topic.SAMPLES, [KILOBYTE] * 3)
        with pytest.raises(BusFullError, match="max_unread_mb"):
            bus.publish(Topic.SAMPLES, [KILOBYTE])
        bus.commit(read=[1], saved=[])
        bus.publish(Topic.SAMPLES, [KILOBYTE])
        assert bus.offsets(Topic.SAMPLES) == [range(4)]


def test_samples_are_trimmed_only_behind_what_is_saved(place):
    with bus_at(place | {"retain_mb": 0.003}) as bus:
        bus.publish(Topic.SAMPLES, [KILOBYTE] * 10)
        bus.commit(read=[10], saved=[4])
        assert bus.offsets(Topic.SAMPLES) == [range(4, 10)]
        bus.commit(read=[10], saved=[10])
        assert bus.offsets(Topic.SAMPLES) == [range(7, 10)]


def test_other_topics_always_keep_their_latest_record(place):
    with bus_at(place | {"retain_mb": 0}) as bus:
        for _ in range(5):
            bus.publish(Topic.REPORTS, [KILOBYTE])
        assert bus.offsets(Topic.REPORTS) == [range(4, 5)]


def test_renewed_claims_do_not_pile_up(bus):
    for time in range(50):
        bus.send(claim := Claim(learner="host:/state", start="0" * 32, time=float(time)))
    assert 2 <= len(bus.offsets(Topic.CLAIMS)[0]) < 20
    assert bus.latest(Claim) == claim


def test_stamps_are_milliseconds_and_never_decrease(bus, monkeypatch):
    for now in 1000.5, 900.0, 1001.0:
        monkeypatch.setattr("time.time", lambda now=now: now)
        bus.publish(Topic.SAMPLES, [KILOBYTE])
    stamps = [entry.stamp for entry in bus.read(Topic.SAMPLES, {0: 0}, 9).entries]
    assert stamps == [1_000_500, 1_000_500, 1_001_000]


def test_a_log_from_a_newer_version_or_a_foreign_file_is_refused(place, storage):
    storage.bus_folder.mkdir(parents=True)
    file = storage.bus_folder / "log.sqlite"
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(BusError, match="upgrade onstream"):
        bus_at(place)
    file.write_bytes(b"not a database" * 100)
    with pytest.raises(BusError, match=r"log\.sqlite"):
        bus_at(place)


def test_frames_are_kept_until_they_are_answered_and_writers_then_wait(place):
    frames = [KILOBYTE] * 3
    with bus_at(place | {"retain_mb": 0, "max_unread_mb": 0.005}) as bus:
        for _ in range(2):
            bus.publish(Topic.FRAMES, frames)
        with pytest.raises(BusFullError, match="frames are unread: let the API catch up"):
            bus.publish(Topic.FRAMES, frames)
        with bus.take_frames(4):
            assert bus.offsets(Topic.FRAMES) == [range(6)]
        assert bus.offsets(Topic.FRAMES) == [range(4, 6)]
        bus.publish(Topic.FRAMES, frames)


@pytest.mark.processes
@pytest.mark.slow
def test_processes_take_turns_at_frames_and_a_killed_one_loses_none(bus, place):
    hold = (
        "from onstream_core.bus import BusConfig, open_bus\n"
        f"with open_bus(BusConfig.of({place!r})).take_frames(2) as entries:\n"
        "    print(len(entries), flush=True), input()"
    )
    bus.publish(Topic.FRAMES, [Record(b"a"), Record(b"b"), Record(b"c")])
    with subprocess.Popen([sys.executable, "-c", hold], stdin=PIPE, stdout=PIPE) as holder:
        assert holder.stdout.readline() == b"2\n"
        with bus.take_frames(9) as entries:
            assert entries == []
        holder.kill()
    with bus.take_frames(9) as entries:
        assert [entry.offset for entry in entries] == [0, 1, 2]


@pytest.mark.parametrize("latest", [Bus.latest, lambda bus, kind: Tail(bus, kind).latest()])
def test_the_latest_message_is_found_while_its_topic_is_trimmed(place, monkeypatch, latest):
    with bus_at(place | {"retain_mb": 0}) as bus:
        bus.send(Report(samples_seen=1))
        read = bus.read

        def read_too_late(*args):
            monkeypatch.undo()
            bus.send(Report(samples_seen=2))
            return read(*args)

        monkeypatch.setattr(bus, "read", read_too_late)
        assert latest(bus, Report).samples_seen == 2
