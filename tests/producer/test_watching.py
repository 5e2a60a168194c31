"""`--watch`, on real folders and a real bus. Only its waiting times are shortened."""

import hashlib
import os
import shutil
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import support
from commands import wait_for
from image_files import mask
from onstream_core.config.limits import Limits
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Relabel, Sample, parse
from onstream_producer.service import Producer
from onstream_producer.settings import ProducerConfig, StreamSettings
from onstream_producer.watching import Watcher, events, finder, following, polling, watcher
from support import bus_at


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(events, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(polling, "MIN_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(finder, "SCAN_CPU_SHARE", 0.2)
    monkeypatch.setattr(watcher, "SETTLE_SECONDS", 0.02)
    monkeypatch.setattr(following, "DELETED_AFTER_SECONDS", 0.1)


class Folder:
    def __init__(self, tmp_path, bus):
        self.root, self.state, self.bus = tmp_path / "photos", tmp_path / "state", bus
        self.root.mkdir()

    def put(self, name, image=None):
        """Returns the file's path. It appears whole, so that no test depends on timing."""
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        own = support.png("red", zlib.crc32(os.fsencode(name)))
        (draft := self.root.parent / "draft").write_bytes(own if image is None else image)
        return draft.replace(path)

    @contextmanager
    def watched(self, **settings):
        settings, stop = StreamSettings(**{"data": str(self.root)} | settings), threading.Event()
        with ThreadPoolExecutor() as pool:
            self.running = pool.submit(Watcher(settings, self.bus, self.state, Limits()).run, stop)
            try:
                yield
            finally:
                stop.set()
                self.running.result()

    def published(self):
        return [record.key.decode().split(":")[1] for record in support.read_all(self.bus)]

    def wait_for(self, name, times=1):
        wait_for(lambda: self.running.done() or self.published().count(name) == times)
        assert self.published().count(name) == times

    def put_and_wait(self, name):
        """Once this photo is on the bus, so is every earlier one that is going to be."""
        for path in f"{name} first.png", f"{name}.png":  # A scan's photos go out in any order.
            self.put(path)
            self.wait_for(path)
        return sorted(found for found in self.published() if not found.startswith(name))

    def recorded(self):
        return len(self.record_file.read_text().strip().splitlines())

    @property
    def record_file(self):
        name = hashlib.sha256(bytes(self.root.resolve()) + self.bus.identity.encode()).hexdigest()
        (self.state / "watched").mkdir(parents=True, exist_ok=True)
        return self.state / "watched" / name[:16]


@pytest.fixture
def folder(tmp_path, bus):
    return Folder(tmp_path, bus)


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


def test_deleted_files_are_forgotten_and_the_others_are_not(folder, monkeypatch):
    monkeypatch.setattr("onstream_producer.watching.following.DELETED_AFTER_SECONDS", 0.1)
    paths = put_photos(folder, *(f"red/{n}.png" for n in range(5)))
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


def corrections(bus):
    """Each as the path that the sample's id was made from, and its new label or None."""
    items = (parse(record, Limits()) for record in support.read_all(bus))
    return [
        (item.id.split(":")[1], item.label if isinstance(item, Relabel) else None)
        for item in items
        if not isinstance(item, Sample)
    ]


def put_photos(folder, *names):
    return [folder.put(name, support.png("red", n)) for n, name in enumerate(names, 1)]


def test_moving_a_photo_relabels_it_even_across_a_restart(folder, bus):
    first, second, _ = put_photos(folder, "red/1.png", "red/2.png", "blue/3.png")
    with folder.watched():
        wait_for(lambda: len(folder.published()) == 3)
        second.rename(second.with_name("renamed.png"))
        moved = first.rename(folder.root / "blue" / "1.png")
        wait_for(lambda: corrections(bus))
    moved.parent.rename(folder.root / "navy")
    with folder.watched():
        assert len(folder.put_and_wait("red/a")) == 6
    assert sorted(corrections(bus)) == [
        ("blue/3.png", "navy"),
        ("red/1.png", "blue"),
        ("red/1.png", "navy"),
    ]
    relabel = parse(support.read_all(bus)[3], Limits())
    assert (relabel.image, relabel.was) == (support.png("red", 1), "red")


@pytest.mark.parametrize("given", ["", "labels.csv"], ids=["the folder", "the file"])
def test_changing_a_row_of_a_label_file_relabels_its_photo(folder, bus, given, caplog):
    put_photos(folder, "images/1.png", "images/2.png", "images/3.png")
    table = folder.put("labels.csv", b"path,label\nimages/1.png,cat\nimages/2.png,dog\n")
    with folder.watched(data=str(folder.root / given)):
        wait_for(lambda: len(folder.published()) == 2)
        table.unlink()
        wait_for(lambda: "Nothing new is published" in caplog.text)
        folder.put("labels.csv", b"path;label\nimages/1.png;dog\nimages/2.png;dog\nimages/3.png;ox")
        wait_for(lambda: len(folder.published()) == 4)
    assert corrections(bus) == [("images/1.png", "dog")]
    assert not any("split" in record.headers for record in support.read_all(bus))


def test_a_photo_in_two_classes_waits_until_one_copy_goes(folder, bus, caplog):
    wrong, _ = (folder.put(f"{label}/1.png", support.png("red")) for label in ("blue", "red"))
    with folder.watched():
        assert folder.put_and_wait("red/a") == []
        wrong.unlink()
        folder.wait_for("red/1.png")
    assert caplog.text.count("'blue/1.png' = 'red/1.png'") == 1


def test_a_copy_in_another_class_takes_the_label_back_until_one_goes(folder, bus):
    original, _ = put_photos(folder, "red/1.png", "blue/2.png")
    with folder.watched():
        wait_for(lambda: len(folder.published()) == 2)
        folder.put("blue/1.png", original.read_bytes())
        wait_for(lambda: corrections(bus))
        assert "blue/1.png" not in folder.published()
        original.unlink()
        folder.wait_for("blue/1.png")
    assert corrections(bus) == [("red/1.png", None)]


def test_a_later_copy_in_another_class_leaves_the_sample_alone(folder, bus, monkeypatch, caplog):
    monkeypatch.setattr(following, "NEW_FOR_SECONDS", 0)
    original, deleted, _ = put_photos(folder, "red/1.png", "red/2.png", "blue/3.png")
    with folder.watched(unlearn_deleted=True):
        wait_for(lambda: len(folder.published()) == 3)
        folder.put("red copy/1.png", original.read_bytes())
        wait_for(lambda: "several labels" in caplog.text)
        deleted.unlink()  # Its removal shows that the wait is over.
        wait_for(lambda: corrections(bus))
        original.unlink()
        wait_for(lambda: len(corrections(bus)) == 2)
    assert corrections(bus) == [("red/2.png", None), ("red/1.png", "red copy")]


@pytest.mark.parametrize("stray", ["images/new.png", "plots/loss.png"])
def test_a_stray_photo_does_not_make_a_class_of_a_wrapper(folder, bus, caplog, stray):
    put_photos(folder, "images/red/1.png", "images/blue/2.png")
    with folder.watched():
        wait_for(lambda: len(folder.published()) == 2)
        path = folder.put(stray)
        wait_for(lambda: "photos outside them" in caplog.text)
    with folder.watched():
        wait_for(lambda: caplog.text.count("photos outside them") == 2)
        path.rename(folder.root / "images/red/3.png")
        folder.wait_for("images/red/3.png")
    assert (len(folder.published()), corrections(bus)) == (3, [])


def test_a_slow_move_is_a_relabel(folder, bus, monkeypatch, caplog):
    monkeypatch.setattr(following, "DELETED_AFTER_SECONDS", 3600)
    original, _ = put_photos(folder, "red/1.png", "blue/2.png")
    with folder.watched():
        wait_for(lambda: len(folder.published()) == 2)
        folder.put("blue/1.png", original.read_bytes())
        wait_for(lambda: "several labels" in caplog.text)
        original.unlink()
        wait_for(lambda: corrections(bus))
    assert corrections(bus) == [("red/1.png", "blue")]


def test_masks_and_bins_are_not_published_whenever_they_come(folder, bus, caplog):
    folder.put("red/1.jpg"), folder.put("red/2.png", support.encode(mask(2)))
    with folder.watched():
        folder.wait_for("red/2.png")
        for n, name in enumerate(["red/1.png", "red/1_mask.png", "masks/1.png", "@Recycle/1.png"]):
            folder.put(name, support.encode(mask(n + 3)))
        folder.put("red/2.jpg")  # It shows what red/2.png was.
        wait_for(lambda: corrections(bus))
        assert {*folder.put_and_wait("mask/a")} == {"red/1.jpg", "red/2.jpg", "red/2.png"}
    assert corrections(bus) == [("red/2.png", None)]
    assert caplog.text.count("'red/1_mask.png'") == 1


@pytest.mark.parametrize("unlearn", [True, False])
def test_deleting_unlearns_only_when_asked(folder, bus, unlearn):
    deleted, disputed, _ = put_photos(folder, "red/1.png", "red/2.png", "blue/3.png")
    with folder.watched(unlearn_deleted=unlearn):
        wait_for(lambda: len(folder.published()) == 3)
        folder.put("blue/2.png", disputed.read_bytes())
        deleted.unlink()
        wait_for(lambda: len(corrections(bus)) == 1 + unlearn)
        put_photos(folder, "red/1.png")
        folder.put_and_wait("red/a")
    expected = [("red/1.png", None)] * unlearn + [("red/2.png", None)]
    assert sorted(corrections(bus)) == expected
    again = [record.key for record in support.read_all(bus) if b":red/1.png:" in record.key]
    assert len({*again}) == 1 + unlearn  # A removed id would be ignored.


@pytest.mark.parametrize("while_stopped", [False, True])
def test_nothing_is_unlearned_because_the_whole_folder_has_gone(folder, bus, while_stopped):
    put_photos(folder, "red/1.png", "blue/2.png")

    def unmount():
        folder.root.rename(folder.root.with_name("unmounted"))
        folder.root.mkdir()

    with folder.watched(unlearn_deleted=True):
        wait_for(lambda: len(folder.published()) == 2)
        if not while_stopped:
            unmount()
            folder.put_and_wait("red/a")
    if while_stopped:
        unmount()
    with folder.watched(unlearn_deleted=True):
        folder.put_and_wait("red/b")
        (folder.root / "red" / "b.png").unlink()
        wait_for(lambda: corrections(bus))
    assert corrections(bus) == [("red/b.png", None)]


def test_a_photo_that_comes_after_its_folder_has_gone_waits_for_a_scan(folder, monkeypatch):
    """If it were sent first, the others would seem to have been deleted one by one."""
    monkeypatch.setattr(polling, "MIN_PAUSE_SECONDS", 600)
    folder.put("red/1.png")
    find = finder.PhotoFinder(folder.root, StreamSettings(data=str(folder.root))).find
    assert find([]).complete
    assert [photo.name for photo in find([folder.put("red/2.png")]).photos] == ["red/2.png"]
    shutil.rmtree(folder.root)
    assert find([folder.put("red/3.png")]).photos == []
