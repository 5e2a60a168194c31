"""What the embedded bus keeps in memory: its bounds, and how long it lasts."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import full_disk
import support
from onstream_core.bus import embedded, shared_memory
from onstream_core.errors import BusError, BusFullError
from onstream_core.wire.messages import Claim, Topic
from onstream_core.wire.records import Record
from onstream_core.wire.tally import Counts, Tally
from support import bus_at, memory_of

FRAME = Record(bytes(100_000))
TALLY = Tally(partition=0, time=1, pending=7, counts=Counts())


@pytest.fixture(autouse=True)
def memory(tmp_path, monkeypatch):
    (folder := tmp_path / "shm").mkdir()
    monkeypatch.setattr(shared_memory, "SHARED_MEMORY", folder)
    return folder


def answer(bus, limit=256):
    with bus.take_frames(limit) as entries:
        bus.publish_answers(records := [entry.record for entry in entries])
    return records


def test_frames_answers_and_an_idle_learner_write_nothing_to_the_disk(bus, storage):
    def files():
        stats = {path.name: path.stat() for path in storage.bus_folder.iterdir()}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def work():
        bus.publish(Topic.FRAMES, [FRAME])
        assert answer(bus) == [FRAME]
        bus.send(Claim(learner="a", start="1"))
        bus.send(TALLY)
        bus.commit([1], [1], [1])

    bus.publish(Topic.SAMPLES, [FRAME])
    work()
    before = files()
    work()
    assert files() == before


def test_predictions_has_a_partition_for_answers_and_neither_starves_the_other(bus, monkeypatch):
    for now, value in enumerate([b"a", b"b", b"c"], 1):
        monkeypatch.setattr("time.time", lambda now=now: now)
        if value == b"b":
            bus.publish_answers([Record(value)])
        else:
            bus.publish(Topic.PREDICTIONS, [Record(value)])
    assert bus.offsets(Topic.PREDICTIONS) == [range(2), range(1)]
    entries, reached = bus.read(Topic.PREDICTIONS, {0: 0, 1: 0}, 2)
    assert [(e.record.value, e.partition) for e in entries] == [(b"a", 0), (b"b", 1)]
    assert reached == {0: 1, 1: 1}


@pytest.mark.parametrize("size", [10, 20_000])
def test_all_prefixes_together_stay_within_the_cap(place, storage, monkeypatch, size):
    monkeypatch.setattr(embedded, "MEMORY_BYTES", cap := 500_000)
    with bus_at(place) as first, bus_at(place | {"topic_prefix": "other"}) as second:
        for bus in first, second:
            for _ in range(30):
                bus.publish_answers([Record(bytes(size))] * 10)
        first.erase(["00"])  # empties the write-ahead file
        assert cap / 2 < (memory_of(storage.bus_folder) / "log.sqlite").stat().st_size < 1.1 * cap
        assert not first.offsets(Topic.PREDICTIONS)[1]
        assert second.offsets(Topic.PREDICTIONS)[1].stop == 300


def test_the_last_to_close_saves_unanswered_frames_and_counts_and_leaves_nothing(place, memory):
    frames = [Record(bytes([n])) for n in range(4)]
    with bus_at(place) as bus:
        bus.publish(Topic.FRAMES, frames[:3])
        bus.send(TALLY)
        answer(bus, 1)
        bus_at(place).close()
        (folder,) = memory.iterdir()
        assert (folder.stat().st_mode & 0o777, bus.frames_lag()) == (0o700, 2)
    assert [*memory.iterdir()] == []
    with bus_at(place) as bus:
        bus.publish(Topic.FRAMES, frames[3:])
        assert (bus.frames_lag(), bus.latest(Tally)) == (3, TALLY)
        assert answer(bus) + answer(bus) == frames[1:]
        assert bus.offsets(Topic.PREDICTIONS)[1].start > 1  # No offset is used again.


def test_a_copy_of_an_open_bus_has_a_memory_of_its_own(bus, storage, tmp_path):
    bus.publish(Topic.FRAMES, [FRAME])
    subprocess.run(["cp", "-r", storage.bus_folder, tmp_path / "copy"], check=True)
    with bus_at({"bus": str(tmp_path / "copy")}) as copy:
        assert copy.frames_lag() == 0
    with bus_at({"bus": str(storage.bus_folder)}) as same:
        assert answer(same) == [FRAME]


def test_without_shared_memory_it_is_beside_the_log(place, storage, memory):
    memory.rmdir()
    with bus_at(place) as bus, bus_at(place) as other:
        bus.publish(Topic.FRAMES, [FRAME])
        assert answer(other) == [FRAME]
        assert (folder := memory_of(storage.bus_folder)).parent == storage.bus_folder
    assert not folder.exists()


def test_a_process_that_cannot_see_the_others_memory_is_told(bus, place, storage):
    shutil.rmtree(memory_of(storage.bus_folder))
    with pytest.raises(BusError, match="their user and in their container"):
        bus_at(place)


@pytest.mark.processes
def test_what_killed_processes_left_is_deleted_by_the_next_bus(place, memory, tmp_path):
    code = (
        "import os, pathlib\n"
        "from onstream_core.bus import BusConfig, open_bus, shared_memory\n"
        f"shared_memory.SHARED_MEMORY = pathlib.Path({str(memory)!r})\n"
        f"bus = open_bus(BusConfig.of({place!r})); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len([*memory.iterdir()]) == 1
    bus_at({"bus": str(tmp_path / "another")}).close()
    assert [*memory.iterdir()] == []


def flood(folder, shm):
    """Two states in one container, with APIs that fall behind."""
    shared_memory.SHARED_MEMORY = shm
    with bus_at({"bus": str(folder / "a")}) as one, bus_at({"bus": str(folder / "b")}) as other:
        for bus in [one] * 7 + [other, one] * 4:
            with pytest.raises(BusFullError):  # noqa: PT012
                while True:
                    bus.publish(Topic.FRAMES, [FRAME])
            assert len(answer(bus)) > (50 if bus is one else 0)
            bus.send(Claim(learner="a", start="1"))
        assert len(support.read_all(one, Topic.PREDICTIONS)) > 120


@pytest.mark.processes
@pytest.mark.slow
def test_a_flood_fits_the_shared_memory_of_a_container(tmp_path):
    with full_disk.small_disk(tmp_path / "disk", 64) as disk:
        code = f"import runpy, sys; sys.path.append({str(Path(full_disk.__file__).parent)!r}); "
        code += f"runpy.run_path({__file__!r}, run_name='__main__')"
        subprocess.run([*disk.python, "-c", code, tmp_path, disk.path], check=True)


if __name__ == "__main__":  # inside the small disk's namespace
    flood(*map(Path, sys.argv[1:]))
