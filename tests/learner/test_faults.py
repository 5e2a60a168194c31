"""What the learner promises when things go wrong, on any bus."""

import sqlite3
import subprocess
import threading
import tracemalloc
from contextlib import closing
from unittest.mock import Mock

import pytest

import support
from onstream_core.errors import OffsetError
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement, Report, Topic
from onstream_core.wire.records import Record, Sample
from onstream_learner.learner import Learner
from onstream_learner.persistence.position import Cursor, Position
from onstream_learner.publishing import publisher
from onstream_learner.runtime.reader import Reader
from support import END, bus_at


@support.both_buses
def test_bad_records_are_set_aside_and_counted(learn, bus):
    bad = {
        "not an image": Record(b"text", b"7", {"label": b"x"}),
        "no label": Record(support.png("red"), b"8"),
        "megapixels": Sample("9", support.png_claiming(20_000, 10_000), "x").record(),
        "characters": support.record("red", 10, label="x" * 300),
        "over 0.5 MB": Record(bytes(600_000), b"11", {"label": b"x"}),
    }
    nearly_a_megabyte = Record(bytes(1_048_400), None, {"label": b"x"})
    stream = [*bad.values(), nearly_a_megabyte, *support.records(2), END]
    result = learn(stream, max_upload_mb=0.5)
    assert (result["samples_seen"], result["samples_rejected"]) == (2, 6)
    assert bus.latest(Report).samples_rejected == 6
    *rejects, cut_down = support.read_all(bus, Topic.REJECTS)
    for offset, ((reason, record), reject) in enumerate(zip(bad.items(), rejects, strict=True)):
        assert reason in reject.headers.pop("reason").decode()
        assert reject.headers.pop("place").decode() == f"0:{offset}"
        assert reject == record
    assert (cut_down.value, cut_down.headers["place"]) == (b"", b"0:5")


def test_a_record_that_crashes_the_learner_is_named_and_can_be_skipped(learn, bus, monkeypatch):
    stream, apply = [*support.records(5), END], Learner.apply

    def crash(self, record, decoded):
        if record in (stream[3], stream[4]):
            raise RuntimeError("a bug")
        return apply(self, record)

    monkeypatch.setattr(Learner, "apply", crash)
    with pytest.raises(RuntimeError, match="--skip-record 0:3"):
        learn(stream)
    with pytest.raises(RuntimeError, match="--skip-record 0:4"):
        learn(skip_record="3")
    result = learn(skip_record="0:4")
    assert (result["samples_seen"], result["samples_rejected"]) == (3, 2)
    assert support.read_all(bus, Topic.REJECTS)[0].value == stream[3].value


@support.both_buses
def test_expired_records_stop_the_learner_unless_it_is_told_to_skip(
    learn, place, request, tmp_path
):
    learn([*support.records(3), END])
    more = [*support.records(9, start=3), END]
    if "topic_prefix" in place:
        request.getfixturevalue("bus").publish(Topic.SAMPLES, more)
        request.getfixturevalue("kafka").expire(f"{place['topic_prefix']}.samples", before=10)
    else:  # Another learner reads on, and the log is trimmed behind it.
        learn(more, state=str(tmp_path / "other"), checkpoint_every=10, retain_mb=0)
    with pytest.raises(OffsetError, match=r"6 records of partition 0 expired.*--skip-gap"):
        learn()
    assert learn(skip_gap=True)["samples_seen"] == 6


@pytest.mark.parametrize(("now", "cause"), [(range(0), "made anew"), (range(5, 9), "2 records")])
def test_a_topic_that_changes_during_the_check_is_explained(now, cause):
    log = Mock(identity="log")
    log.offsets.side_effect = [[range(3)], [now]]
    log.read.side_effect = OffsetError("samples does not hold offset 2")
    reader = Reader(log, Position("log", [Cursor(3, last=(2, 1234))]), skip_gap=False)
    with pytest.raises(OffsetError, match=cause):
        reader.check()


@pytest.mark.parametrize("more", [2, 9], ids=["shorter", "longer"])
def test_a_log_that_was_copied_before_its_checkpoint_loses_nothing_that_is_taught_later(
    learn, bus, storage, tmp_path, more
):
    bus.publish(Topic.SAMPLES, support.records(3))
    subprocess.run(["cp", "-r", storage.bus_folder, copy := tmp_path / "copy"], check=True)
    learn([*support.records(4, start=3), END])
    with bus_at({"bus": str(copy)}) as copied:
        copied.publish(Topic.SAMPLES, [*support.records(more, start=7), END])
    assert learn(bus=str(copy))["samples_seen"] == 7 + more


@pytest.mark.usefixtures("in_step")
def test_weights_that_have_diverged_are_never_served(learn, bus, storage, caplog, monkeypatch):
    monkeypatch.setattr(publisher, "WRITING_SHARE", 1e9)
    result = learn(
        support.stream(),
        learning_rate=1e30,
        optimizer="sgd",
        publish_seconds=0.01,
        keep_snapshots=99,
    )
    assert result["updates_dropped"] == bus.latest(Report).updates_dropped > 0
    assert caplog.text.count("training has diverged") == 1
    assert bus.latest(Announcement).samples_seen < 12
    store = SnapshotStore(storage)
    announced = map(Announcement.parse, support.read_all(bus, Topic.MODELS))
    assert all(store.load(announcement).model.is_finite() for announcement in announced)


@support.both_buses
def test_a_backlog_is_left_on_the_bus(learn, bus):
    learn([*support.records(8), END])  # Whatever is imported on first use is now loaded.
    photo = support.encode(support.pixels("red", side=100), "BMP")
    for batch in range(20):  # 60 MB
        bus.publish(
            Topic.SAMPLES, [Sample(f"{batch}-{n}", photo, "red").record() for n in range(100)]
        )
    stop = threading.Event()
    tracemalloc.start()
    try:
        learn(
            (), stop, lambda report: report.samples_seen > 100 and stop.set(), checkpoint_every=999
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20e6
    assert 100 < bus.latest(Report).offsets[0] < 2000


@pytest.mark.slow
def test_disk_use_stays_flat_far_past_every_cap(learn, tmp_path):
    caps = {"retain_mb": 0.002, "max_held_out": 5, "id_window": 20, "max_curve": 4}
    caps |= {"keep_snapshots": 2, "memory": 10, "holdout": 0.5, "updates_per_sample": 0.05}
    caps |= {"max_library_gb": 1e-4, "max_unread_mb": 0.002}
    sizes = []
    for lap in range(6):
        junk = [Record(bytes(500), None, {"label": b"x"})] * 10
        learn([*support.records(100, start=100 * lap), *junk, END], checkpoint_every=50, **caps)
        for path in tmp_path.rglob("*.sqlite"):
            with closing(sqlite3.connect(path)) as database:
                database.execute("PRAGMA wal_checkpoint")
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        # SQLite caps its write-ahead file by itself, at 4 MB.
        sizes.append(sum(path.stat().st_size for path in files if "-wal" not in path.name))
    assert sizes[-1] - sizes[2] < 10_000  # A lap publishes over 35,000 bytes.


def test_a_skipped_gap_stays_skipped(learn, tmp_path):
    learn([*support.records(3), END])
    stop, new_bus = threading.Event(), str(tmp_path / "new")
    learn((), stop, lambda report: report.running and stop.set(), bus=new_bus, skip_gap=True)
    with bus_at({"bus": new_bus}) as bus:
        bus.publish(Topic.SAMPLES, [*support.records(2, start=3), END])
    assert learn(bus=new_bus)["samples_seen"] == 5
