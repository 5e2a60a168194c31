"""The learner on a bus: checkpoints, resuming and publishing."""

import errno
import os
import threading

import numpy as np
import pytest

import support
from onstream_core import archive
from onstream_core.errors import StateError
from onstream_core.messages import Announcement, Report, Topic
from onstream_core.records import Marker, Record, Split
from onstream_core.snapshots import SnapshotStore
from onstream_learner import folder, publisher, service
from onstream_learner.loop import Loop
from onstream_learner.publisher import Publisher

END = Marker.END.record()
STREAM = [*support.records(12, start=100, split=Split.TEST), *support.records(50), END]
SETTINGS = support.TINY | {"checkpoint_every": 20, "eval_every": 10, "knowledge_every": 20}


@pytest.fixture
def learn(bus, storage):
    def learn(records=(), stop=None, on_report=lambda report: None, **values):
        bus.publish(Topic.SAMPLES, records)
        values = SETTINGS | {"state": storage.state, "bus": str(storage.bus_folder)} | values
        return service.learn(values, stop or threading.Event(), on_report, until_end=True)

    return learn


def timeless(result):
    return {key: value for key, value in result.items() if not key.endswith("seconds")}


def checkpoints(storage):
    return sorted((storage.state_folder / "checkpoints").glob("*.safetensors"))


def test_stopping_again_and_again_changes_nothing(learn, tmp_path, monkeypatch):
    unbroken = learn(STREAM, state=str(tmp_path / "unbroken"))
    monkeypatch.setattr(publisher, "REPORT_EVERY", 0)
    for offset in 5, 13, 31, 62:
        stop = threading.Event()
        assert not learn((), stop, lambda r, s=stop, n=offset: r.offset == n and s.set())
    assert timeless(learn()) == timeless(unbroken) == timeless(learn())
    assert None not in (unbroken["klr_avg"], unbroken["a_auc"], unbroken["a_last"])


def test_a_class_that_comes_after_a_restart_joins_the_old_ones(learn, storage, bus):
    learn([*(support.record(c, n) for n in range(20) for c in ("red", "green")), END])
    result = learn([*(support.record("blue", n) for n in range(60)), END])
    model = SnapshotStore(storage.snapshot_folder).load(bus.latest(Announcement).version).model
    assert result["classes"] == model.classes == ("red", "green", "blue")
    unseen = np.stack([support.pixels(colour, 999) for colour in model.classes])
    assert model.predict(unseen).argmax(1).tolist() == [0, 1, 2]


def test_an_end_that_something_follows_is_not_the_end(learn):
    assert learn([*support.records(3), END, *support.records(3, start=3), END])["samples_seen"] == 6


def test_a_bad_record_is_set_aside_whole(learn, bus):
    result = learn([*support.records(2), Record(b"text", b"7", {"label": b"x"}), END])
    (reject,) = bus.read(Topic.REJECTS, 0, 9)
    assert (result["samples_seen"], result["samples_rejected"]) == (2, 1)
    assert (reject.value, reject.key, reject.headers["offset"]) == (b"text", b"7", b"2")
    assert reject.headers["reason"].startswith(b"not an image")


def test_two_checkpoints_are_kept_and_share_unchanged_held_out_samples(learn, storage, bus):
    learn(STREAM, holdout=0, retain_mb=0)
    assert [int(path.stem) for path in checkpoints(storage)] == [60, 63]
    assert len(list((storage.state_folder / "checkpoints" / "held-out").iterdir())) == 1
    assert bus.offsets(Topic.SAMPLES) == range(60, 63)


@pytest.mark.parametrize("damage", [lambda d: d[:-9], lambda d: d[:-1] + bytes([d[-1] ^ 1])])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(learn, storage, caplog, damage):
    first = learn(STREAM)
    newest = checkpoints(storage)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    assert timeless(learn()) == timeless(first)
    assert "is damaged" in caplog.text
    for path in checkpoints(storage):
        path.write_bytes(b"")
    with pytest.raises(StateError, match="--fresh"):
        learn()


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    archive.save(tmp_path / "file", "test", {"n": 1})

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        archive.save(tmp_path / "file", "test", {"n": 2})
    assert [archive.load(path, "test") for path in tmp_path.iterdir()] == [{"n": 1}]


def test_state_that_does_not_fit_is_refused(learn, storage, tmp_path):
    learn(STREAM)
    with pytest.raises(StateError, match=r"memory=40 \(now 50\)"):
        learn(memory=50)
    with pytest.raises(StateError, match="another stream or bus"):
        learn(bus=str(tmp_path / "another"))
    with folder.claim(storage.state_folder), pytest.raises(StateError, match="another learner"):
        learn()


def test_starting_anew_keeps_the_old_state_and_versions_go_on_rising(learn, storage, bus):
    learn(STREAM)
    old, version = [path.name for path in checkpoints(storage)], bus.latest(Announcement).version
    aside = folder.set_aside(storage.state_folder)
    assert learn(memory=50)["config"]["memory"] == 50
    assert bus.latest(Announcement).version > version
    assert all((aside / "checkpoints" / name).exists() for name in old)


def test_publishing_follows_the_clock(bus, storage, monkeypatch):
    monkeypatch.setattr(publisher, "WRITING_SHARE", 1e9)
    store = SnapshotStore(storage.snapshot_folder)
    loop = Loop(service.Samples(bus), storage.state_folder, SETTINGS | {"keep_snapshots": 2})
    clock = Publisher(bus, store, lambda report: None)

    def at(now, record=None):
        if record:
            loop.learner.apply(record)
            loop.position.offset += 1
        clock.tick(loop, now)
        return store.numbers(), bus.latest(Report).samples_seen

    stream = iter(support.records(9))
    assert at(0) == ([], 0)
    assert at(1, next(stream)) == ([1], 1)
    assert at(1.1, next(stream)) == ([1], 1)
    assert at(3, next(stream)) == ([1], 3)
    assert at(6, next(stream)) == ([1, 2], 4)
    assert at(6.1, next(stream)) == ([1, 2], 4)
    assert at(6.5) == ([2, 3], 5)  # idle
    reports = bus.offsets(Topic.REPORTS).stop
    assert at(8) == at(12) == ([2, 3], 5)
    assert bus.offsets(Topic.REPORTS).stop == reports + 1  # a heartbeat
    image = support.pixels("red")[None]
    np.testing.assert_allclose(
        store.load(3).model.predict(image), loop.learner.model().predict(image), rtol=1e-5
    )
