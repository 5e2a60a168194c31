"""Class folders, as people keep them."""

import os

import pytest

from onstream_core.wire.records import Split

GROUPED = "train/Fruit/Apple/1.jpg", "train/Fruit/Pear/2.jpg", "train/Packages/Milk/3.jpg"


def held_out(folder):
    return {sample.id for sample in folder.samples() if sample.split is Split.TEST}


def test_only_a_whole_folder_name_above_classes_marks_a_split(folder, caplog):
    names = "glass/test tube.jpg", "metal/train.jpg", "train/steam.JPG", "metal/2024/can.heic"
    assert folder.put(*names).read() == {"train": {n: n.split("/")[0] for n in names}}
    assert caplog.text == ""


def test_splits_in_any_letter_case(folder, caplog):
    folder.put("Train/a/1.png", "VALID/a/2.png", "test/b/3.png", "test/unlabelled.png")
    assert folder.read() == {
        "train": {"Train/a/1.png": "a"},
        "val": {"VALID/a/2.png": "a"},
        "test": {"test/b/3.png": "b"},
    }
    assert "left out (1): 'test/unlabelled.png'" in caplog.text
    assert "'b' has no training images" in caplog.text
    assert "'Train', like a split, and 'c', like a class" in folder.put("c/4.png").refusal()


@pytest.mark.parametrize(
    "layout",
    ["{label}/{split}/1.jpg", "{label}/2024/{split}/1.jpg", "split={split}/{label}/1.jpg"],
)
def test_a_split_counts_wherever_its_folder_is(folder, layout):
    expected = {
        split: {layout.format(label=label, split=split): label for label in ("red", "blue")}
        for split in ("train", "val", "test")
    }
    assert folder.put(*(name for names in expected.values() for name in names)).read() == expected


def test_a_test_folder_inside_a_class_is_held_out_from_the_rest(folder):
    assert folder.put("red/1.jpg", "red/test/2.jpg", "blue/3.jpg").read() == {
        "train": {"red/1.jpg": "red", "blue/3.jpg": "blue"},
        "test": {"red/test/2.jpg": "red"},
    }


def test_a_subfolder_that_is_only_called_like_a_split_is_none(folder):
    assert [*folder.put("tubes/test/1.jpg", "tubes/neon/2.jpg", "pipes/3.jpg").read()] == ["train"]


@pytest.mark.parametrize("name", ["val/images/3.jpg", "test/unknown/3.jpg", "test/batch 1/3.jpg"])
def test_a_split_without_labels_is_left_out(folder, caplog, name):
    folder.put("train/red/1.jpg", "train/blue/2.jpg", name)
    assert [*folder.read()] == ["train"]
    assert f"{name.split('/')[0]!r} is left out, since none of its folders" in caplog.text


def test_classes_below_groups_get_a_warning_that_names_the_setting(folder, caplog):
    assert {*folder.put(*GROUPED).read()["train"].values()} == {"Fruit", "Packages"}
    assert "('Apple', 'Milk', 'Pear'), set class_level=deepest" in caplog.text
    caplog.clear()
    assert [*folder.read(class_level="deepest")["train"].values()] == ["Apple", "Pear", "Milk"]
    assert {*folder.read(class_level="top")["train"].values()} == {"Fruit", "Packages"}
    assert caplog.text == ""


def test_the_deepest_folder_is_never_a_split_and_namesakes_are_pointed_out(folder, caplog):
    folder.put("Fruit/Orange/train/1.jpg", "Juice/Orange/test/2.jpg", "Milk/train/3.jpg")
    assert folder.read(class_level="deepest") == {
        "train": {"Fruit/Orange/train/1.jpg": "Orange", "Milk/train/3.jpg": "Milk"},
        "test": {"Juice/Orange/test/2.jpg": "Orange"},
    }
    assert "in several groups are one class: 'Orange'" in caplog.text


def test_subfolders_that_all_classes_share_get_no_warning(folder, caplog):
    folder.put(*(f"{label}/{year}/1.jpg" for label in "ab" for year in (2023, 2024))).read()
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["set/a/1.png", "set/b/2.png"], "holds only the folder 'set'"),
        (["train/1.png", "test/2.png"], "like splits"),
        (["seg_train/a/1.png", "seg_test/a/2.png"], "like splits"),
        (["1.png"], "holds no class folders"),
    ],
)
def test_folders_that_are_not_classes_are_refused(folder, names, reason):
    assert reason in folder.put(*names).refusal()


def test_a_lone_folder_of_subfolders_can_be_declared_a_class(folder):
    assert "set class_level=top" in folder.put("red/2024/1.jpg").refusal()
    assert folder.read(class_level="top") == {"train": {"red/2024/1.jpg": "red"}}


def test_adding_a_photo_hardly_changes_the_test_split(folder):
    before = held_out(folder.put(*(f"{label}/{n}.png" for label in "ab" for n in range(95))))
    assert len(before) == 20
    assert len(before - held_out(folder.put("a/0 again.png"))) <= 1


def test_photos_in_rare_formats_are_read_and_move_no_others_between_splits(folder):
    before = held_out(folder.put(*(f"{label}/{n}.png" for label in "ab" for n in range(20))))
    after = held_out(folder.put(*(f"a/new {n}.avif" for n in range(19)), "a/scan.PGM"))
    assert (len(folder.samples()), before < after, len(after - before)) == (60, True, 2)


def test_the_raw_file_of_a_jpeg_is_left_out(folder):
    folder.put("a/1.JPG", "a/1.CR2", "b/1.jxl")
    assert folder.read() == {"train": {"a/1.JPG": "a", "b/1.jxl": "b"}}


def test_copies_of_a_photo_fall_on_the_same_side(folder):
    for n in range(50):
        folder.write(f"a/{n}.png", str(n)).write(f"a/copy of {n}.png", str(n))
    samples = folder.samples()
    train, test = ({s.image for s in samples if s.split is x} for x in (Split.TRAIN, Split.TEST))
    assert (len(test), test & train) == (5, set())


def test_clutter_is_never_a_sample_or_a_class(folder, caplog):
    clutter = ".git/x.png", "__MACOSX/a/._1.png", "a/.DS_Store", "a/Thumbs.db", "a/@eaDir/1.png"
    folder.put("a/1.png", "b/1.png", "a/2.png.crdownload", "$RECYCLE.BIN/3.png", *clutter)
    (folder.root / "a" / "circle").symlink_to(folder.root)
    (folder.root / "empty").mkdir()
    assert (folder.read(), caplog.text) == ({"train": {"a/1.png": "a", "b/1.png": "b"}}, "")


@pytest.mark.parametrize(
    "name",
    [
        *("@Recycle", "@Recently-Snapshot", "@__thumb", "@Transcode", "#recycle", "#snapshot"),
        *("@SynoResource", "@tmp", "~snapshot", "@GMT-2024.01.31-14.05.00", "trashbox", "LOST.DIR"),
        *("RECYCLER", "FOUND.000", "Network Trash Folder", ".Trash-1000", "My Previews.lrdata"),
    ],
)
def test_a_system_s_bins_snapshots_and_previews_are_passed_over(folder, caplog, name):
    folder.put("a/1.png", "b/1.png", f"{name}/a/2.png", f"a/{name}/3.png")
    assert (folder.read(), caplog.text) == ({"train": {"a/1.png": "a", "b/1.png": "b"}}, "")


def test_a_class_may_be_called_much_like_a_system_s_folder(folder):
    labels = {"trash", "Recycle", "recycled", "$5", "@anna", "#1", "snapshot", "found"}
    assert {*folder.put(*(f"{label}/1.png" for label in labels)).read()["train"].values()} == labels


def test_folders_that_only_wrap_the_classes_are_looked_through(folder, caplog):
    expected = {"Data/Images/a/1.png": "a", "Data/Images/b/2.png": "b"}
    assert (folder.put(*expected).read(), caplog.text) == ({"train": expected}, "")


def test_a_photo_in_two_classes_is_named_and_left_out_until_one_copy_goes(folder, caplog):
    names = {"a/1.png": "a", "b/2.png": "b"}
    folder.put(*names).write("a/x.png", "twice").write("b/copy of x.png", "twice")
    assert folder.read() == {"train": names}
    assert "(1): 'a/x.png' = 'b/copy of x.png'. Delete each wrong copy" in caplog.text
    (folder.root / "a/x.png").unlink()
    assert folder.read() == {"train": names | {"twice": "b"}}


def test_only_whole_copies_conflict_and_also_in_a_label_file(folder):
    folder.write("1.png", "x" + "-" * 9999).write("2.png", "y" + "-" * 9999)
    assert len(folder.write("l.csv", "1.png,a\n2.png,b").read("l.csv")["train"]) == 2
    assert "'1.png' = '2.png'" in folder.write("2.png", "x" + "-" * 9999).refusal("l.csv")


def test_a_name_that_is_not_utf_8_is_read(folder):
    (sample,) = folder.put(os.fsdecode(b"a/caf\xe9.png")).samples()
    assert sample.image == b"a/caf\xe9.png"


def test_files_are_read_only_as_they_are_sent(folder):
    stream = folder.put("a/1.png").stream()
    folder.write("a/1.png", "newer")
    assert stream.sample(0).image == b"newer"


def test_adding_photos_changes_no_other_id(folder):
    before = {sample.id for sample in folder.put("b/1.png", "c/1.png").samples()}
    assert before < {sample.id for sample in folder.put("a/1.png", "b/0.png").samples()}


def test_stream_files_follows_the_times_of_modification(folder):
    names = ["y/2.png", "x/1.png", "z/3.png"]
    for time, name in enumerate(names):
        os.utime(folder.put(name).root / name, (time, time))
    assert folder.order() == names
