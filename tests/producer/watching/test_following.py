"""With `--watch`, moving a photo relabels its sample, and deleting it can unlearn it."""

import shutil

import pytest

import support
from commands import wait_for
from image_files import mask
from onstream_core.config.limits import Limits
from onstream_core.wire.records import Relabel, Sample, parse
from onstream_producer.settings import StreamSettings
from onstream_producer.watching import finder, following, polling


def corrections(bus):
    """Each as the path that the sample's id was made from, and its new label or None."""
    items = (parse(record, Limits()) for record in support.read_all(bus))
    return [
        (item.id.split(":")[1], item.label if isinstance(item, Relabel) else None)
        for item in items
        if not isinstance(item, Sample)
    ]


def test_moving_a_photo_relabels_it_even_across_a_restart(folder, bus):
    first, second, _ = folder.put_photos("red/1.png", "red/2.png", "blue/3.png")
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
    folder.put_photos("images/1.png", "images/2.png", "images/3.png")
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
    original, _ = folder.put_photos("red/1.png", "blue/2.png")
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
    original, deleted, _ = folder.put_photos("red/1.png", "red/2.png", "blue/3.png")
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
    folder.put_photos("images/red/1.png", "images/blue/2.png")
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
    original, _ = folder.put_photos("red/1.png", "blue/2.png")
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
    deleted, disputed, _ = folder.put_photos("red/1.png", "red/2.png", "blue/3.png")
    with folder.watched(unlearn_deleted=unlearn):
        wait_for(lambda: len(folder.published()) == 3)
        folder.put("blue/2.png", disputed.read_bytes())
        deleted.unlink()
        wait_for(lambda: len(corrections(bus)) == 1 + unlearn)
        folder.put_photos("red/1.png")
        folder.put_and_wait("red/a")
    expected = [("red/1.png", None)] * unlearn + [("red/2.png", None)]
    assert sorted(corrections(bus)) == expected
    again = [record.key for record in support.read_all(bus) if b":red/1.png:" in record.key]
    assert len({*again}) == 1 + unlearn  # A removed id would be ignored.


@pytest.mark.parametrize("while_stopped", [False, True])
def test_nothing_is_unlearned_because_the_whole_folder_has_gone(folder, bus, while_stopped):
    folder.put_photos("red/1.png", "blue/2.png")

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


def test_a_photo_is_still_the_same_sample_when_its_folder_is_back(folder, bus):
    moved, *_ = folder.put_photos(*(f"red/{n}.png" for n in range(6)), "blue/a.png")
    with folder.watched():
        wait_for(lambda: len(folder.published()) == 7)
        moved.rename(folder.root / "blue" / "0.png")
        wait_for(lambda: corrections(bus))
    away = folder.root.rename(folder.root.with_name("unmounted"))
    folder.put("red/b.png")
    with folder.watched():
        folder.wait_for("red/b.png")
    with folder.watched():
        pass  # Its first scan forgets what it can.
    folder.root.rename(folder.root.with_name("mount point"))
    away.rename(folder.root)
    before = len(folder.published())
    with folder.watched():
        assert len(folder.put_and_wait("red/d")) == before


@pytest.mark.parametrize("reused", [[], ["red/1.png"]], ids=["new names", "the same name"])
def test_a_photo_that_comes_after_its_folder_has_gone_waits_for_a_scan(folder, monkeypatch, reused):
    """If it were sent first, the others would seem to have been deleted one by one."""
    monkeypatch.setattr(polling, "MIN_PAUSE_SECONDS", 600)
    folder.put("red/1.png")
    find = finder.PhotoFinder(folder.root, StreamSettings(data=str(folder.root))).find
    assert find([]).complete
    assert [photo.name for photo in find([folder.put("red/2.png")]).photos] == ["red/2.png"]
    shutil.rmtree(folder.root)
    folder.put_photos(*reused)
    assert find([folder.put("red/3.png")]).photos == []


def test_a_folder_that_cannot_be_reached_stops_nothing(folder, caplog):
    """As with a share whose server has gone, even `stat` fails."""
    folder.put("red/1.png")
    with folder.watched():
        folder.wait_for("red/1.png")
        away = folder.root.rename(folder.root.with_name("away"))
        folder.root.symlink_to("x" * 300)
        wait_for(lambda: folder.running.done() or "too long" in caplog.text)
        folder.root.unlink()
        away.rename(folder.root)
        assert folder.put_and_wait("red/a") == ["red/1.png"]


def test_a_link_that_cannot_be_followed_stops_nothing(folder, monkeypatch):
    monkeypatch.setattr(polling, "MIN_PAUSE_SECONDS", 600)
    folder.put("red/1.png")
    find = finder.PhotoFinder(folder.root, StreamSettings(data=str(folder.root))).find
    assert find([]).complete
    (link := folder.root / "red" / "2.png").symlink_to("x" * 300)
    assert find([link]).photos == []
