"""Data that one release wrote opens completely in every later one. Never change a zip: add one."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import keep_formats
import onstream
import support
from libraries import labels, library_at
from onstream.comparison.runs import Run
from onstream.comparison.summary import NAMES
from onstream_core import formats, images
from onstream_core.config.limits import Limits
from onstream_core.config.storage import Storage
from onstream_core.networks import classifier
from onstream_core.snapshots import archive
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement, Report, Topic
from onstream_core.wire.records import Marker, Retire, Split, id_key
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.config.settings import LoopSettings
from onstream_learner.persistence.checkpoints import DailyCheckpoints
from onstream_learner.persistence.position import Position
from onstream_learner.publishing.lease import Lease
from onstream_learner.publishing.snapshots import Candidate, SnapshotPublisher
from support import bus_at

ZIPS = sorted((support.ROOT / "tests" / "released").glob("format-*.zip"))
FROZEN_ZIPS = sorted((support.ROOT / "tests" / "released").glob("frozen-*.zip"))
LIBRARY_ZIPS = sorted((support.ROOT / "tests" / "released").glob("library-*.zip"))
LOG_ZIPS = sorted((support.ROOT / "tests" / "released").glob("log-*.zip"))
SETTINGS = keep_formats.SETTINGS
TASK_SCORES = "forgetting", "backward_transfer", "plasticity", "stability"


@pytest.fixture(params=ZIPS, ids=lambda path: path.stem)
def state(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "state")
    return tmp_path / "state"


@pytest.fixture(params=FROZEN_ZIPS, ids=lambda path: path.stem)
def frozen(request, tmp_path, monkeypatch):
    monkeypatch.setitem(classifier.BACKBONES, "convnet", keep_formats.sparse_convnet)
    shutil.unpack_archive(request.param, tmp_path / "state")
    return tmp_path / "state"


def resume_frozen(state, *items):
    values = keep_formats.FROZEN_SETTINGS | {"state": str(state)}
    with bus_at(values) as bus:
        bus.publish(Topic.SAMPLES, [item.record() for item in items])
    return service.learn(LearnerConfig.of(values), threading.Event(), until_end=True)


def read(path):
    return json.loads(path.read_bytes())


def assert_holds(tree, stored, path=""):
    """Assert that `tree` has everything that `stored` has. It may have more."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(tree[key], value, f"{path}/{key}")
    elif isinstance(stored, np.ndarray):
        np.testing.assert_array_equal(np.asarray(tree), stored, path, strict=True)
    else:
        assert tree == stored, path


def stored_versions(folder):
    """Yields the kind and the format version of each file in a state folder."""
    for path in folder.rglob("*.safetensors"):
        metadata = archive.read_metadata(path.read_bytes())
        yield metadata["kind"], int(metadata["format"])
    for kind in "result", "guard":
        for path in folder.glob(f"{kind}.json"):
            yield kind, read(path).get("format", 1)
    for kind, name, query in (
        ("embedded log", "log.sqlite", "PRAGMA user_version"),
        ("library", "library.sqlite", "SELECT format FROM info"),
    ):
        for path in folder.rglob(name):
            with closing(sqlite3.connect(path)) as db:
                yield kind, *db.execute(query).fetchone()


def test_every_version_of_every_kind_is_in_a_zip(tmp_path):
    found = set()
    for path in *ZIPS, *FROZEN_ZIPS, *LIBRARY_ZIPS, *LOG_ZIPS:
        shutil.unpack_archive(path, tmp_path / path.stem)
        found |= {*stored_versions(tmp_path / path.stem)}
    newest = {kind: formats.current_version(kind) for kind in formats.MIGRATIONS}
    assert found == {(kind, n + 1) for kind in newest for n in range(newest[kind])}


@pytest.mark.parametrize("file", ["", "learner.safetensors"], ids=["checkpoint", "saved"])
def test_a_learner_opens_whole_and_answers_as_it_did(state, file, tmp_path):
    learner = onstream.Learner.load(state / file, device="cpu")
    answer = learner.predict_proba_one(state / "question.png")
    assert answer == pytest.approx(read(state / "answer.json"), abs=1e-5)
    learner.save(tmp_path / "again")
    stored = archive.load(state / "learner.safetensors", "learner")
    assert_holds(archive.load(tmp_path / "again", "learner"), stored)


def test_the_daily_checkpoint_opens(state):
    assert DailyCheckpoints(state).load("latest").learner["samples_seen"] == 50


def assert_snapshot_answers_as_it_did(state, samples_seen):
    place = {"state": str(state)}
    with bus_at(place) as bus:
        model = SnapshotStore(Storage.pick(place)).load(bus.latest(Announcement)).model
        assert bus.latest(Report).samples_seen == samples_seen
    (answer,) = model.predict(
        images.decode((state / "question.png").read_bytes(), 8, Limits())[None]
    )
    expected = read(state / "answer.json")
    assert dict(zip(model.classes, answer, strict=True)) == pytest.approx(expected, abs=1e-5)


def test_the_announced_snapshot_answers_as_it_did(state):
    assert_snapshot_answers_as_it_did(state, 50)


def test_a_snapshot_with_a_stored_backbone_answers_as_it_did(frozen):
    assert_snapshot_answers_as_it_did(frozen, 40)


def test_task_scores_are_kept_and_survive_a_later_retirement(frozen):
    before, after = read(frozen / "result.json"), resume_frozen(frozen)
    assert before["forgetting"] > 0
    assert [after[name] for name in TASK_SCORES] == [before[name] for name in TASK_SCORES]
    after = resume_frozen(frozen, Retire("red"), Marker.END)
    assert after["recall"] == {"green": 1, "blue": 1, "grey": 1}
    assert [after[name] for name in TASK_SCORES] == [0, 0, 1, 0]


def test_the_guard_still_compares_with_the_models_that_it_admitted(frozen, caplog):
    place, settings = {"state": str(frozen)}, LoopSettings(max_accuracy_drop=0.5)
    names = [*keep_formats.COLOURS]
    mislabelled = [replace(keep_formats.sample(n), label=names[n % 4 - 1]) for n in range(8, 16)]
    samples = [*map(keep_formats.sample, range(8)), *mislabelled]
    learner = support.learner([sample.record() for sample in samples], method="frozen")
    with bus_at(place) as bus:
        (lease := Lease(bus, frozen)).acquire()
        publisher = SnapshotPublisher(
            bus, SnapshotStore(Storage.pick(place)), lease, frozen, settings
        )
        publisher.publish(Candidate.of(learner, Position("log"), None, guarded=True))
    assert f"points below that of model {publisher.announced.version}" in caplog.text


def test_the_log_holds_the_stream_that_was_learned(state):
    with bus_at({"state": str(state)}) as bus:
        records = support.read_all(bus)
    removed = keep_formats.sample(56).record()  # Since format 4, the log has erased its image.
    whole = [
        removed if (r.key, r.value, r.headers) == (removed.key, b"", removed.headers) else r
        for r in records
    ]
    learner = support.learner(whole, updates_per_sample=0)
    assert learner.stream_sha256 == read(state / "result.json")["stream_sha256"]
    assert (learner.corrections, learner.classes) == (3, ("red", "green", "blue"))


@pytest.mark.parametrize("path", LOG_ZIPS, ids=lambda path: path.stem)
def test_a_log_keeps_its_stamps_and_what_was_not_erased(path, tmp_path):
    shutil.unpack_archive(path, tmp_path)
    records = [keep_formats.sample(n).record() for n in range(4)]
    records[1] = replace(records[1], value=b"")
    with bus_at({"state": str(tmp_path)}) as bus:
        entries = bus.read(Topic.SAMPLES, {0: 0}, 9).entries
    assert [entry.record for entry in entries if entry.stamp] == records


def test_the_log_takes_frames(state):
    with bus_at({"state": str(state)}) as bus:
        bus.publish(Topic.FRAMES, frames := support.records(2))
        with bus.take_frames(9) as entries:
            assert [entry.record for entry in entries] == frames
        assert bus.frames_lag() == 0


def test_the_service_resumes_and_its_result_keeps_every_key(state):
    before, values = read(state / "result.json"), SETTINGS | {"state": str(state)}
    with bus_at(values) as bus:
        bus.publish(Topic.SAMPLES, [*support.records(14, split="train"), support.END])
    after = service.learn(LearnerConfig.of(values), threading.Event(), until_end=True)
    assert (after["samples_seen"], after["updates_dropped"]) == (64, 0)
    assert after["updates"] > before["updates"]
    assert after["curve"][: len(before["curve"])] == before["curve"]
    assert after.keys() >= before.keys()


def test_a_state_without_a_library_gets_one_from_its_log(state, caplog):
    place = {"state": str(state)}
    service.learn(LearnerConfig.of(SETTINGS | place), threading.Event(), until_end=True)
    taught = {str(n): keep_formats.sample(n).label.replace("grey", "blue") for n in range(58)}
    del taught["56"]
    assert labels(library_at(place)) == taught | {"57": "red"}
    assert len(library_at(place).page(label="red", split=Split.TEST, limit=9)) == 2


@pytest.mark.parametrize("path", LIBRARY_ZIPS, ids=lambda path: path.stem)
def test_a_library_opens_whole(path, tmp_path):
    shutil.unpack_archive(path, tmp_path)
    library = library_at({"state": str(tmp_path)})
    assert labels(library) == {
        "4": "red",
        "6": "blue",
        "7": "blue",
        "8": "red",
        "9": "red",
        "11": "blue",
    }
    assert library.image(relabelled := library.get("9")) == keep_formats.sample(9).image
    assert [past.label for past in relabelled.past_labels] == ["green"]
    assert (library.get("5").retired, library.removed_keys()) == (True, [id_key("10")])
    assert library.names().aliases() == {"grey": "blue"}


def test_compare_takes_the_result_as_finished(state):
    class Stream:
        identity = read(state / "result.json")["log"]

    run = Run("column", "row", 0, SETTINGS, state)
    assert run.change_since(run.result(), Stream) is None
    assert run.result().keys() >= NAMES.keys()
