"""Each kind of stored data has its own version, and is migrated when it is opened."""

import json
import sqlite3
from contextlib import closing

import pytest
import torch

import support
from onstream_core import formats
from onstream_core.errors import BusError, StateError
from onstream_core.snapshots import archive
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record
from support import bus_at


def test_an_archive_runs_the_migrations_after_its_own_version_in_order(monkeypatch):
    monkeypatch.setitem(formats.MIGRATIONS, "snapshot", migrations := [])
    files, backbone = [], archive.encode("backbone", {"steps": []})
    for step in "first", "second":
        files.append(archive.encode("snapshot", {"steps": [], "weights": torch.ones(1)}))
        migrations.append(lambda tree, step=step: tree["steps"].append(step))
    files.append(archive.encode("snapshot", {"steps": []}))
    steps = [archive.decode(file, "snapshot", "it")["steps"] for file in files]
    assert steps == [["first", "second"], ["second"], []]
    assert archive.encode("backbone", {"steps": []}).count(b'"format":"1"') == 1
    assert archive.decode(backbone, "backbone", "it") == {"steps": []}

    migrations.pop()
    with pytest.raises(StateError, match="it has format 3, newer than 2: upgrade onstream"):
        archive.decode(files[-1], "snapshot", "it")


def test_the_embedded_log_is_migrated_once_and_completely_or_not_at_all(
    place, storage, monkeypatch
):
    def columns():
        with closing(sqlite3.connect(storage.bus_folder / "log.sqlite")) as db:
            return [row[1] for row in db.execute("PRAGMA table_info(log)")]

    def add_column(db):
        db.execute("ALTER TABLE log ADD COLUMN note TEXT")

    with bus_at(place) as bus:
        bus.publish(Topic.SAMPLES, [Record(b"kept")])
    migrations = [*formats.MIGRATIONS["embedded log"], add_column, add_column]
    monkeypatch.setitem(formats.MIGRATIONS, "embedded log", migrations)
    with pytest.raises(BusError, match="duplicate column"):
        bus_at(place)
    assert columns() == ["identity"]
    formats.MIGRATIONS["embedded log"].pop()
    for _ in range(2):
        with bus_at(place) as bus:
            assert support.read_all(bus) == [Record(b"kept")]
    assert columns() == ["identity", "note"]


def test_the_guard_s_file_is_migrated(learn, storage, monkeypatch):
    file, seen = storage.state_folder / "guard.json", []
    storage.state_folder.mkdir()
    file.write_text('{"references": []}')
    monkeypatch.setitem(formats.MIGRATIONS, "guard", [seen.append])
    learn([*support.stream()[:14], support.END], max_accuracy_drop=0.5)
    assert (seen, json.loads(file.read_text())["format"]) == ([{"references": []}], 2)
