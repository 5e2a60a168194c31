"""A label file's column `group`, and the splits that are drawn from it."""

import csv
import json
from collections import Counter

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onstream_core.wire.records import Split

HEADER = ["path", "kind", "Group"]  # The label is found because no other column is left.
ROWS = [["1.png", "a", 7], ["2.png", "a", None], ["3.png", "b", 7]]


def read(folder, name="l.csv", **values):
    return {s.image.decode(): (s.label, s.group) for s in folder.samples(name, **values)}


@pytest.mark.parametrize("suffix", ["csv", "json", "xlsx", "parquet"])
def test_every_format_has_groups(folder, suffix):
    file = folder.put("1.png", "2.png", "3.png").root / f"l.{suffix}"
    objects = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    if suffix == "csv":
        with file.open("w", newline="") as text:
            csv.writer(text).writerows([HEADER, *ROWS])
    elif suffix == "json":
        file.write_text(json.dumps(objects))
    elif suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in HEADER, *ROWS:
            book.active.append(row)
        book.save(file)
    else:
        pq.write_table(pa.Table.from_pylist(objects), file)
    expected = {"1.png": ("a", "7"), "2.png": ("a", ""), "3.png": ("b", "7")}
    assert read(folder, file.name) == expected


@pytest.mark.parametrize(
    ("header", "first", "second", "settings", "expected"),
    [
        ("group", "x", "y", {}, ("x", "")),
        ("label,group", "a,x", "b,y", {"label_column": "group"}, ("x", "")),
        ("label,group", "a,train", "a,test", {}, ("a", "")),
        ("label,group", "0,1", "1,0", {}, ("0", "1")),
        ("portrait,group", "0,1", "1,0", {}, ("group", "")),
        ("cat,dog,group", "1,0,x", "0,1,y", {}, ("cat", "x")),
    ],
)
def test_the_column_has_one_role(folder, header, first, second, settings, expected):
    folder.put("1.png", "2.png").write("l.csv", f"path,{header}\n1.png,{first}\n2.png,{second}")
    assert read(folder, **settings)["1.png"] == expected


def test_a_photo_has_one_group(folder):
    def table(rows, header="group"):
        return folder.put("1.png").write("l.csv", f"path,label,{header}\n{rows}")

    assert read(table("1.png,a,\n1.png,a,x")) == {"1.png": ("a", "x")}
    assert "lines 2 and 3 disagree" in table("1.png,a,x\n1.png,a,y").refusal("l.csv")
    assert "keep one" in table("1.png,a,x,y", "group,Group").refusal("l.csv")
    assert "line break" in table('1.png,a,"x\ny"').refusal("l.csv")


def test_a_label_file_adds_groups_to_class_folders(folder):
    folder.put("a/1.png", "b/2.png").write("labels.csv", "path,label,group\na/1.png,a,x")
    assert read(folder, "") == {"a/1.png": ("a", "x"), "b/2.png": ("b", "")}


def listing(folder, rows):
    lines = [f"{n}.png,{label},{group}" for n, (label, group) in enumerate(rows)]
    folder.put(*(f"{n}.png" for n in range(len(rows))))
    return folder.write("l.csv", "\n".join(["path,label,group", *lines]))


def test_the_drawn_splits_take_whole_groups(folder):
    listing(folder, [(label, n) for n in range(30) for label in "aab"])
    sides = []
    for split in "test", "val":
        samples = folder.samples("l.csv", eval_split=split)
        held_out = Counter(s.group for s in samples if s.split is Split.TEST)
        assert [*held_out.values()] == [3, 3, 3]
        sides.append(held_out.keys())
    assert not sides[0] & sides[1]


@pytest.mark.parametrize("large", "wxyz")
def test_a_large_group_is_spared_and_so_is_a_class_s_only_one(folder, large):
    listing(folder, [("a", large)] * 20 + [("a", "small")] * 4 + [("b", "only")] * 3)
    assert {s.group for s in folder.samples("l.csv") if s.split is Split.TEST} == {"small"}


def test_a_warning_says_why_there_is_no_test_split(folder, caplog):
    assert listing(folder, [("a", "x"), ("b", "y")] * 5).stream("l.csv").test_samples == 0
    assert "no group can be held out" in caplog.text
