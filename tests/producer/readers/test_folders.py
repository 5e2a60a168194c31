"""Folders that bring their own label files."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onstream_producer.readers.sources import can_watch

ROWS = "file_name,label\n{0}r0.jpg,red\n{0}b0.jpg,blue\n"


def red_and_blue(prefix):
    return {f"{prefix}r0.jpg": "red", f"{prefix}b0.jpg": "blue"}


@pytest.mark.parametrize(
    ("images", "name", "written"),
    [
        ("images/", "metadata.csv", "images/"),
        ("images/", "images/metadata.csv", ""),
        ("images/", "annotations/labels.csv", "images/"),
        ("images/", "project-1-at-2025-03-13.csv", "/data/upload/1/0a1b2c3d-"),
        ("", "metadata.csv", ""),
        ("data/train/", "data/train/metadata.csv", ""),
    ],
)
def test_a_folder_s_label_file_gives_the_classes(folder, caplog, images, name, written):
    folder.put(*red_and_blue(images), "README.txt", "dataset_info.json")
    folder.write(name, ROWS.format(written))
    assert (folder.read(), caplog.text) == ({"train": red_and_blue(images)}, "")
    assert can_watch(folder.settings())


def test_the_folder_and_its_label_file_are_the_same_stream(folder):
    folder.put(*red_and_blue("images/")).write("metadata.csv", ROWS.format("images/"))
    assert folder.stream().identity == folder.stream("metadata.csv").identity
    assert folder.samples() == folder.samples("metadata.csv")


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


RECORDS = [{"file_name": name, "label": label} for name, label in red_and_blue("").items()]
FOR_EACH_SPLIT = {
    "hugging face csv": ("{}/", "{}/metadata.csv", ROWS.format("")),
    "hugging face jsonl": ("{}/", "{}/metadata.jsonl", "\n".join(map(json.dumps, RECORDS))),
    "hugging face parquet": ("data/{}/", "data/{}/metadata.parquet", as_parquet(RECORDS)),
    "roboflow": ("{}/", "{}/_classes.csv", "filename, blue, red\nr0.jpg, 0, 1\nb0.jpg, 1, 0"),
    "fiftyone": (
        "{}/data/",
        "{}/labels.json",
        '{"classes": ["blue", "red"], "labels": {"r0": 1, "b0": 0}}',
    ),
    "kaggle": ("{}_images/", "{}.csv", "id,colour\nr0,red\nb0,blue"),
    "lists": ("{}/", "meta/{}.txt", "r0.jpg red\nb0.jpg blue"),
}


@pytest.mark.parametrize("tool", FOR_EACH_SPLIT)
def test_a_label_file_for_each_split(folder, tool):
    images, name, content = FOR_EACH_SPLIT[tool]
    names = {"train": "train", "val": "valid", "test": "test"}
    for word in names.values():
        folder.put(*red_and_blue(images.format(word))).write(name.format(word), content)
    assert folder.read() == {s: red_and_blue(images.format(word)) for s, word in names.items()}


def test_one_label_file_above_the_folders_of_the_splits(folder):
    folder.put(*red_and_blue("train/"), *red_and_blue("test/"))
    folder.write("metadata.csv", ROWS.format("train/") + ROWS.format("test/"))
    assert folder.read() == {"train": red_and_blue("train/"), "test": red_and_blue("test/")}


@pytest.mark.parametrize("test", ["id\nx", "id,site\nx,north", "id,site,age\nx,north,3"])
def test_a_competition_s_unlabelled_test_split_is_left_out(folder, caplog, test):
    folder.put(*red_and_blue("train/"), "test/x.jpg").write("test.csv", test)
    folder.write("train.csv", "id,site,target\nr0,north,red\nb0,south,blue")
    folder.write("sample_submission.csv", "id,target\nx,red")
    assert folder.read() == {"train": red_and_blue("train/")}
    assert "test.csv" in caplog.text
    assert "images without a label are left out (1): 'test/x.jpg'" in caplog.text


def test_roboflow_s_unlabelled_rows_are_left_out_and_its_double_ones_refused(folder):
    rows = "filename,tag,plain,Unlabeled\n1.jpg,1,0,0\n2.jpg,0,0,1\n3.jpg,0,0,0\n"
    folder.put("train/1.jpg", "train/2.jpg", "train/3.jpg").write("train/_classes.csv", rows)
    assert folder.read() == {"train": {"train/1.jpg": "tag"}}
    folder.write("train/_classes.csv", rows + "4.jpg,1,1,0")
    assert "line 5: there are several labels" in folder.refusal()


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("metadata.csv", "file_name,text\nimages/r0.jpg,A red square.", "has no label column"),
        ("export.csv", "file,a,b\nr0.jpg,x,y", "set label_column"),
        ("annotations.xml", '<image name="r0.jpg"/>', "no format that can be read"),
        ("export.json", '{"a": {"b": {"c": "r0.jpg"}}, "d": 1}', "not a list of labelled images"),
    ],
)
def test_a_lone_class_beside_an_unreadable_label_file_is_refused(folder, name, content, reason):
    refusal = folder.put("images/r0.jpg").write(name, content).refusal()
    assert name in refusal
    assert reason in refusal
    assert not can_watch(folder.settings())
    assert folder.read(class_level="top") == {"train": {"images/r0.jpg": "images"}}


def test_a_lone_class_beside_notes_is_read_with_a_warning(folder, caplog):
    folder.put("red/1.jpg", "notes.txt", "red/1.json").write("result.json", '{"accuracy": 1}')
    assert folder.read() == {"train": {"red/1.jpg": "red"}}
    assert "only one class, 'red'" in caplog.text


def takeout(name):
    taken = {"timestamp": "1700000000", "formatted": "14 Nov 2023"}
    return json.dumps({"title": name, "imageViews": "3", "photoTakenTime": taken})


SIDECARS = {
    "r0.jpg.json": takeout("r0.jpg"),
    "r0.jpg.supplemental-metadata.json": takeout("r0.jpg"),
    "r0.jpg.supplemental-me(1).json": takeout("r0.jpg"),
    "a name that was cut sho.json": takeout("r0.jpg"),
    "clip.MP4.supplemental-metadata.json": takeout("clip.MP4"),
    "metadata.json": '{"title": "Holiday", "access": "protected", "date": {"timestamp": "1"}}',
    "r0.info.json": '{"id": "r0", "uploader": "Ann"}',
    "r0_metadata.json": '{"file": "r0.jpg", "exposure": 20}',
    "r0-exif.xml": "<photo><file>r0.jpg</file></photo>",
}


@pytest.mark.parametrize("name", SIDECARS)
def test_a_file_that_describes_one_photo_is_no_label_file(folder, caplog, name):
    folder.put("red/r0.jpg", "red/r1.jpg").write(f"red/{name}", SIDECARS[name])
    assert [*folder.read()["train"].values()] == ["red", "red"]
    assert "holds no class folders" in folder.refusal("red")
    assert [*folder.put("blue/b0.jpg").read()["train"].values()] == ["blue", "red", "red"]
    assert "label" not in caplog.text


@pytest.mark.parametrize("content", ['{"r0.jpg": "red"}', '[{"file": "r0.jpg", "label": "red"}]'])
def test_a_label_file_may_list_just_one_photo(folder, content):
    folder.put(*red_and_blue("")).write("metadata.json", content)
    assert folder.read() == {"train": {"r0.jpg": "red"}}


@pytest.mark.slow
def test_folders_and_csv_files_need_no_pyarrow():
    code = "import sys, onstream_producer.watching; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_label_files_that_disagree_are_refused(folder):
    folder.put(*red_and_blue("")).write("labels.csv", ROWS.format(""))
    folder.write("labels old.csv", "r0.jpg,blue")
    assert "disagree on 'r0.jpg': correct one, or give --data just one" in folder.refusal()


CLASS_FOLDERS = {"red/r0.jpg": "red", "blue/b0.jpg": "blue"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "path,label\nred/r0.jpg,red"),
        ("train.txt", "red/r0.jpg 0\nblue/b0.jpg 1"),
        ("metadata.csv", "file_name,text\nred/r0.jpg,A red square."),
        ("metadata.csv", "file_name,photographer\nred/r0.jpg,Ann\nblue/b0.jpg,Ann"),
        ("predictions.csv", "path,label\nred/r0.jpg,blue\nblue/b0.jpg,blue"),
        ("test.csv", "path,label\nred/r0.jpg,blue\nblue/b0.jpg,blue"),
        ("labels.csv", 'path,label\n"red/r0.jpg,red'),
    ],
)
def test_class_folders_stand_beside_a_file_that_says_nothing_better(folder, name, content):
    identity = folder.put(*CLASS_FOLDERS).stream().identity
    assert folder.write(name, content).read() == {"train": CLASS_FOLDERS}
    assert (folder.stream().identity, can_watch(folder.settings())) == (identity, True)


def test_a_label_file_overrules_folders_that_are_only_batches(folder, caplog):
    folder.put("day 1/r0.jpg", "day 2/b0.jpg").write("metadata.csv", ROWS.format(""))
    assert [*folder.read()["train"].values()] == ["red", "blue"]
    assert "set class_level to take them from the folders" in caplog.text
    assert [*folder.read(class_level="top")["train"].values()] == ["day 1", "day 2"]


@pytest.mark.parametrize("images", ["", "images/"])
def test_a_label_file_overrules_folders_of_other_pictures(folder, images):
    folder.put(*red_and_blue(images), "masks/m.png", "thumbnails/t.png")
    assert folder.write("metadata.csv", ROWS.format(images)).read() == {
        "train": red_and_blue(images)
    }


def test_numbers_for_names_and_for_labels_are_told_apart(folder):
    folder.put("train/0.jpg", "train/1.jpg").write("train.csv", "id,label\n0,1\n1,0")
    assert folder.read() == {"train": {"train/0.jpg": "1", "train/1.jpg": "0"}}


def test_a_label_file_adds_a_split_to_class_folders(folder):
    folder.put(*CLASS_FOLDERS, "red/r1.jpg").write("test.txt", "red/r1.jpg 0")
    assert folder.read() == {"train": CLASS_FOLDERS, "test": {"red/r1.jpg": "red"}}


def test_a_label_file_labels_a_split_that_has_no_class_folders(folder):
    folder.put("train/red/1.jpg", "train/blue/2.jpg", *red_and_blue("val/images/"))
    folder.write("val/val_annotations.txt", "r0.jpg\tred\nb0.jpg\tblue")
    assert folder.read()["val"] == red_and_blue("val/images/")
