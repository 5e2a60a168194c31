"""With `--watch`, each photo that appears in a folder is published once."""

import os
import shutil
import threading
import time
from pathlib import Path

import pytest

import support
from commands import wait_for
from onstream_core.config.limits import Limits
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Sample
from onstream_producer.service import Producer
from onstream_producer.settings import ProducerConfig, StreamSettings
from onstream_producer.watching import Watcher, finder, polling, watcher
from support import bus_at


def test_a_photo_is_published_once_and_only_when_it_is_whole(folder, bus, caplog):
    whole, jpeg = support.png("red", 1), support.encode(support.pixels("red", side=64), "JPEG")
    folder.put("red/1.png", whole[:100])
    folder.put("red/unfilled.jpg", jpeg[:-200] + bytes(200))
    with folder.watched():
        assert folder.put_and_wait("blue/a") == []
        assert caplog.text.count("skipped 'red/1.png' until it changes") == 1
        folder.put("red/1.png", whole)
        folder.wait_for("red/1.png")
    last = support.read_all(bus)[-1]
    assert (last.headers["label"], last.value) == (b"red", whole)
    before = sorted(folder.published())
    with folder.watched():
        assert folder.put_and_wait("blue/b") == before
    with folder.watched(resend=True):
        folder.wait_for("red/1.png", times=2)


def test_a_file_that_has_not_settled_is_not_published(folder, monkeypatch):
    monkeypatch.setattr(watcher, "SETTLE_SECONDS", 3600)
    folder.put("red/1.png")
    stop, rounds = threading.Event(), []

    def stop_after_five_rounds(published):
        rounds.append(published)
        if len(rounds) == 5:
            stop.set()

    settings = StreamSettings(data=str(folder.root))
    Watcher(settings, folder.bus, folder.state, Limits()).run(stop, stop_after_five_rounds)
    assert folder.published() == []


def test_a_whole_photo_that_ends_in_zeros_is_published_after_a_longer_wait(folder, monkeypatch):
    monkeypatch.setattr(watcher, "LONG_WAIT_SECONDS", 0.1)
    folder.put("black/1.bmp", support.encode(0 * support.pixels("red"), "BMP"))
    with folder.watched():
        folder.wait_for("black/1.bmp")


@pytest.mark.parametrize("source", ["notifications", "polling"])
def test_new_photos_and_classes_are_found_without_routine_scans(
    folder, bus, source, monkeypatch, caplog
):
    monkeypatch.setattr(finder, "SCAN_CPU_SHARE", 1e-12)
    monkeypatch.setattr(polling, "POLL_CPU_SHARE", 1e-12 if source == "notifications" else 0.2)
    folder.put("train/red/1.png")
    with folder.watched():
        folder.wait_for("train/red/1.png")
        if source == "polling":
            folder.put(os.fsdecode(b"train/red/.caf\xe9"))  # watchfiles fails on this name.
            wait_for(lambda: "cannot get change notifications" in caplog.text)
        for name in "train/red/.hidden.png", "train/red/notes.txt", "train/red/2.png.part":
            folder.put(name)
        for name in "train/red/2.png", "train/blue/1.png", "test/blue/1.png":
            folder.put(name)
            folder.wait_for(name)
    assert [(r.headers["label"], r.headers["split"]) for r in support.read_all(bus)] == [
        (b"red", b"train"),
        (b"red", b"train"),
        (b"blue", b"train"),
        (b"blue", b"test"),
    ]


def test_the_pause_between_scans_follows_their_cost(folder, monkeypatch):
    monkeypatch.setattr(finder, "SCAN_CPU_SHARE", 1e-12)  # which makes any scan a costly one
    folder.put("red/1.png")
    photos = finder.PhotoFinder(folder.root, StreamSettings(data=str(folder.root)))
    assert [photo.name for photo in photos.find([]).photos] == ["red/1.png"]
    folder.put("red/unnotified.png")
    time.sleep(0.1)
    found = photos.find([folder.put("red/notified.png")])
    assert [photo.name for photo in found.photos] == ["red/notified.png"]


def test_a_change_that_sends_no_notification_is_found_by_a_scan(folder, tmp_path):
    # Like a network mount, a hard link lets a file change without a word to its folder.
    (link := tmp_path / "link").hardlink_to(folder.put("red/1.png", b""))
    with folder.watched():
        assert folder.put_and_wait("red/a") == []
        link.write_bytes(support.png("red"))
        folder.wait_for("red/1.png")


def test_an_ambiguous_layout_is_reported_once_and_watching_resumes_after_the_fix(folder, caplog):
    folder.put("train/red/1.png")
    stray = folder.put("blue/1.png")
    with folder.watched():
        wait_for(lambda: "like a split" in caplog.text)
        assert folder.published() == []
        stray.parent.rename(folder.root / "train" / "blue")
        assert folder.put_and_wait("train/red/a") == ["train/blue/1.png", "train/red/1.png"]
    assert caplog.text.count("like a split") == 1


def test_the_deepest_folders_can_be_the_classes(folder, bus):
    with folder.watched(class_level="deepest"):
        folder.put_and_wait("fruit/apple/a")
    assert {record.headers["label"] for record in support.read_all(bus)} == {b"apple"}


def test_a_raw_file_is_left_out_beside_its_jpeg(folder, monkeypatch):
    monkeypatch.setattr(finder, "SCAN_CPU_SHARE", 1e-12)
    folder.put("red/1.jpg"), folder.put("red/2.dng"), folder.put("red/3.png")
    photos = finder.PhotoFinder(folder.root, StreamSettings(data=str(folder.root)))
    assert len(photos.find([]).photos) == 3
    found = photos.find([folder.put("red/1.dng"), folder.put("red/2.jpg")])
    assert {photo.name for photo in found.photos} == {"red/1.jpg", "red/2.jpg"}
    assert photos.left_out == {"red/1.dng", "red/2.dng"}


def test_a_label_file_is_watched_and_parquet_is_published_once(folder, place, bus, colours, caplog):
    config = ProducerConfig.of(place | {"data": str(folder.root), "watch": True})
    assert "no photos yet" in Producer(config).summary
    folder.put("images/1.png"), folder.put("images/2.png")
    folder.put("metadata.csv", b"file_name,label\nimages/1.png,cat\nimages/2.png,dog\n")
    assert "a label file, watched" in Producer(config).summary
    config = ProducerConfig.of(place | {"data": str(colours), "watch": True})
    for _ in range(2):
        assert Producer(config).run(threading.Event())
    assert "is published once" in caplog.text
    assert len(support.read_all(bus)) == 151  # with the end marker


def test_a_full_bus_is_waited_for(folder, place, caplog):
    with bus_at(place | {"max_unread_mb": 1e-3}) as folder.bus:
        names = [f"red/{n}.png" for n in range(9)]
        for name in names:
            folder.put(name)
        with folder.watched():
            wait_for(lambda: "samples are unread" in caplog.text)
            assert len(folder.published()) < len(names)

            def learn_everything():
                folder.bus.commit([len(folder.published())], [0])
                return len(folder.published()) >= len(names)

            wait_for(learn_everything)
        assert sorted(folder.published()) == names


# What release 0.1 wrote for the two files below.
RELEASED = b"18aa7dc234694abddd8bcca9\n8d8c040e3af6b9088c13fb16\n"


@pytest.mark.parametrize(
    ("text", "sent_again"),
    [
        (RELEASED, 0),
        (RELEASED.replace(b"\n", b"\r\n"), 0),
        (RELEASED[:-1] + bytes(30), 0),
        (b"\xff\xfe12ab" + RELEASED, 0),
        (RELEASED[:-9], 1),
        (bytes(50), 2),
    ],
    ids=["whole", "windows", "zeros at the end", "garbage", "cut short", "only zeros"],
)
def test_the_release_s_record_is_honoured_even_when_damaged(folder, bus, text, sent_again):
    for n, name in enumerate(["red/1.png", "grün/2.png"]):
        os.utime(folder.put(name, support.png("red", n).ljust(500)), ns=(10**18, 10**18))
    bus.publish(Topic.SAMPLES, [Sample("0:earlier:0", support.png("red"), "red").record()])
    folder.record_file.write_bytes(text)
    with folder.watched():
        assert len(folder.put_and_wait("red/a")) == 1 + sent_again
    before = sorted(folder.published())
    with folder.watched():
        assert folder.put_and_wait("red/b") == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_stops_nothing_and_the_record_catches_up(folder, caplog):
    with folder.watched():
        folder.put_and_wait("red/a")
        wait_for(lambda: folder.recorded() == 2)
        kept = folder.record_file.rename(folder.state / "kept")
        folder.record_file.symlink_to("/dev/full")
        folder.put_and_wait("red/b")
        wait_for(lambda: "No space left" in caplog.text)
        kept.replace(folder.record_file)
        wait_for(lambda: folder.recorded() == 4)
    assert caplog.text.count("No space left") == 1
    before = sorted(folder.published())
    with folder.watched():
        assert folder.put_and_wait("red/c") == before


def test_deleted_files_are_forgotten_and_the_others_are_not(folder):
    paths = folder.put_photos(*(f"red/{n}.png" for n in range(5)))
    with folder.watched():
        wait_for(lambda: len(folder.published()) == 5)
    for path in paths[1:]:
        path.unlink()
    with folder.watched():
        assert len(folder.put_and_wait("red/a")) == 5
        wait_for(lambda: folder.recorded() == 3)


def test_photos_that_the_bus_lost_in_a_power_cut_are_sent_again(folder, place, tmp_path):
    with folder.watched():
        folder.put_and_wait("red/kept")
    shutil.copytree(place["bus"], tmp_path / "bus on disk")
    with folder.watched():
        folder.put_and_wait("red/lost")
    expected = sorted(folder.published())
    with bus_at({"bus": str(tmp_path / "bus on disk")}) as folder.bus, folder.watched():
        assert folder.put_and_wait("red/new") == expected
