"""Checkpoints, and resuming from them."""

import errno
import json
import os
import random
import threading
import time

import numpy as np
import pytest

import support
from commands import options, wait_for
from libraries import contents, eventful_stream, library_at
from onstream import fresh
from onstream_core.errors import OffsetError, StateError
from onstream_core.snapshots import archive
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement, Report, Topic
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.persistence import folder
from onstream_learner.publishing import publisher
from support import END, timeless

STREAM = support.stream()


def checkpoints(storage):
    return sorted((storage.state_folder / "checkpoints").glob("*.safetensors"))


def saved(storage):
    return [int(path.stem) for path in checkpoints(storage)]


@support.both_buses
@pytest.mark.usefixtures("in_step")
def test_stopping_again_and_again_changes_nothing(learn, tmp_path, storage, monkeypatch):
    unbroken = learn(STREAM, state=str(tmp_path / "unbroken"))
    monkeypatch.setattr(publisher, "REPORT_EVERY", 0)
    for offset in 5, 13, 31, 62:
        stop = threading.Event()
        assert not learn((), stop, lambda r, s=stop, n=offset: r.offsets == (n,) and s.set())
        assert saved(storage)[-1] == offset
    assert timeless(learn()) == timeless(unbroken) == timeless(learn())
    assert None not in (unbroken["klr_avg"], unbroken["a_auc"], unbroken["a_last"])


@pytest.mark.kills
@pytest.mark.processes
@support.both_buses
def test_a_learner_killed_at_random_moments_ends_as_one_left_alone(
    learn, start, bus, place, storage, library, tmp_path, request
):
    kills, rng = request.config.getoption("--kills"), random.Random(0)
    # Checkpoints and snapshots are so frequent that many kills land inside a write.
    values = support.OFTEN | {"checkpoint_every": 7, "publish_seconds": 0.01, "threads": 1}
    stream = [*eventful_stream(200 * (kills + 1)), END]
    calm = {"state": str(tmp_path / "alone"), "checkpoint_every": 9999, "publish_seconds": 60}
    calm["topic_prefix"] = f"{storage.topic_prefix}-alone"  # Its removals erase from its log.
    with support.bus_at(place | calm) as own:
        own.publish(Topic.SAMPLES, stream)
    alone = learn(stream, **values | calm)
    args = "learn", "--until-end", *options(values | place)
    span = len(stream) // (kills + 1)  # The stream also has corrections and bad records.
    for kill in range(kills):
        learner, moment = start(*args), span * kill + rng.randrange(span)
        begun = time.time()
        wait_for(lambda t=begun: (bus.latest(Report) or Report()).time > t)
        wait_for(lambda n=moment: max(saved(storage), default=0) >= n)
        time.sleep(rng.uniform(0, 0.05))
        learner.kill()
        assert learner.finish() == -9
        assert not (storage.state_folder / "result.json").exists()
    assert start(*args).finish() == 0
    result = json.loads((storage.state_folder / "result.json").read_text())
    for key in "weights_sha256", "samples_seen", "a_auc", "curve", "stream_sha256":
        assert result[key] == alone[key]
    assert contents(library) == contents(library_at(place | calm))
    assert library.totals().samples > 190 * kills
    versions = [Announcement.parse(r).version for r in support.read_all(bus, Topic.MODELS)]
    assert versions == sorted(set(versions))


@pytest.mark.processes
@pytest.mark.slow
def test_sigterm_saves(start, bus, place, storage):
    bus.publish(Topic.SAMPLES, support.records(3))
    learner = start("learn", *options(support.TINY | place))
    wait_for(lambda: (bus.latest(Report) or Report()).samples_seen == 3)
    assert saved(storage) == []
    learner.terminate()
    assert (learner.finish(), saved(storage), bus.latest(Report).running) == (0, [3], False)


def test_a_slow_stream_is_saved_by_the_clock(learn, storage):
    stop = threading.Event()
    deadline = threading.Timer(60, stop.set)
    deadline.start()
    saved_while_running = []

    def watch(report):
        if report.running and saved(storage)[-1:] == [3]:
            saved_while_running.append(True)
            stop.set()

    learn(support.records(3), stop, watch, checkpoint_seconds=0.05)
    deadline.cancel()
    assert saved_while_running


def test_a_class_that_comes_after_a_restart_joins_the_old_ones(learn, storage, bus):
    learn([*(support.record(c, n) for n in range(20) for c in ("red", "green")), END])
    result = learn([*(support.record("blue", n) for n in range(60)), END])
    model = SnapshotStore(storage).load(bus.latest(Announcement)).model
    assert result["classes"] == model.classes == ("red", "green", "blue")
    unseen = np.stack([support.pixels(colour, 999) for colour in model.classes])
    assert model.predict(unseen).argmax(1).tolist() == [0, 1, 2]


def test_learning_goes_on_past_an_end_marker_that_more_records_follow(learn):
    assert learn([*support.records(3), END, *support.records(3, start=3), END])["samples_seen"] == 6


def test_two_checkpoints_are_kept_and_unchanged_held_out_samples_are_not_rewritten(
    learn, storage, bus, monkeypatch
):
    kinds, save = [], archive.save
    monkeypatch.setattr(archive, "save", lambda *args: (kinds.append(args[1]), save(*args)))
    learn(STREAM, retain_mb=0)
    assert saved(storage) == [60, 63]
    assert (kinds.count("checkpoint"), kinds.count("held-out set")) == (4, 2)
    assert bus.offsets(Topic.SAMPLES) == [range(60, 63)]


@pytest.mark.parametrize("which", [0, 1])
def test_a_damaged_copy_of_the_held_out_samples_loses_nothing(learn, storage, which):
    first = learn(STREAM)
    sorted((storage.state_folder / "checkpoints" / "held-out").iterdir())[which].write_bytes(b"")
    assert timeless(learn()) == timeless(first)


@pytest.mark.parametrize("damage", [lambda d: d[:-9], lambda d: d[:-1] + bytes([d[-1] ^ 1])])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(learn, storage, caplog, damage):
    first = learn(STREAM, retain_mb=0)
    newest = checkpoints(storage)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    assert timeless(learn()) == timeless(first)
    assert "is damaged" in caplog.text
    for path in checkpoints(storage):
        path.write_bytes(b"")
    with pytest.raises(StateError, match="--fresh"):
        learn(library="off")


@pytest.mark.usefixtures("in_step")
def test_when_the_disk_fills_the_last_checkpoint_is_kept(learn, storage, tmp_path, monkeypatch):
    expected = learn([*STREAM[:30], END, *STREAM[30:]], state=str(tmp_path / "roomy"))
    fsync, reports = os.fsync, []

    def fill_up(descriptor):
        if saved(storage)[:1] == [20] and os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        patch.setattr(publisher, "REPORT_EVERY", 0)
        with pytest.raises(StateError, match="No space left on device"):
            learn(on_report=reports.append, keep_days=0)
    assert reports[-1].samples_seen == 50
    assert reports[-1].checkpoint_failures in (1, 2)  # The second may still be being written.
    assert {path.name for path in checkpoints(storage)[0].parent.iterdir()} == {
        "00000020.safetensors",
        "held-out",
    }
    assert timeless(learn()) == timeless(expected)


def test_state_that_does_not_fit_is_refused(learn, storage, tmp_path):
    learn(STREAM)
    with pytest.raises(StateError, match=r"memory=40 \(now 50\)"):
        learn(memory=50)
    with pytest.raises(OffsetError, match="another stream"):
        learn(bus=str(tmp_path / "another"), library="off")
    with folder.claim(storage.state_folder), pytest.raises(StateError, match="another learner"):
        learn()


def test_starting_anew_keeps_the_old_state_and_versions_go_on_rising(
    learn, place, storage, bus, caplog
):
    learn(STREAM, retain_mb=0)
    old, version = [path.name for path in checkpoints(storage)], bus.latest(Announcement).version
    config = LearnerConfig.of(support.OFTEN | place | {"memory": 50})
    fresh.start_service_anew(config)
    (aside,) = storage.state_folder.glob("old-*")
    assert service.learn(config, threading.Event(), until_end=True, fresh=True)["samples_seen"] == 2
    assert "starting at offset 60" in caplog.text
    assert bus.latest(Announcement).version > version
    assert all((aside / "checkpoints" / name).exists() for name in old)
