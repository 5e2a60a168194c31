"""An export gives back every image and label, and `--data` reads it, or the library itself."""

import csv
import shutil
import subprocess
from dataclasses import replace

import pytest

import full_disk
import support
from libraries import add, feed, library_at
from onstream_core.errors import DataError, SettingError
from onstream_core.library.export import export_samples
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Relabel, Remove, Sample, Split
from onstream_producer.readers.sources import open_data
from onstream_producer.service import Producer
from onstream_producer.settings import ProducerConfig, StreamSettings
from support import END

AWKWARD = [
    *("../up", "a/b", "a_b", "a\\b", ".", "..", ".hidden", "CON", "nul.txt", "dot.", "~$x", "x~"),
    *("=1+1", "-2", "@x", "'=quoted", "'", '"', 'say "a, b"', "#N/A", "[1, 2]", "007", "7", "nan"),
    *("red", "Red", "blue", "red;blue", "train", "test", "labels.csv", "x.part", "__MACOSX"),
    *("grün", "猫" * 200, "猫" * 199 + "犬", "<b>", "a  b"),
]


def read_back(path):
    data = open_data(StreamSettings(data=str(path)))
    return {
        data.image(item): (data.classes[data.labels[item]], split)
        for split, items in zip(Split, (data.train, data.val, data.test), strict=True)
        for item in items
    }


def test_an_export_outlives_the_log(learn, library, bus, storage, tmp_path):
    stream = [*support.records(3, start=90, split=Split.TEST), *support.records(40)]
    fixes = Relabel("red-0", "pink").record(), Remove("green-1").record()
    values = {"method": "er", "updates_per_sample": 0.05, "retain_mb": 0, "holdout": 0}
    learn([*stream, *fixes, END], **values), learn([END], **values), learn([END], **values)
    assert not any(record.value for record in support.read_all(bus, Topic.SAMPLES))
    assert export_samples(library, tmp_path / "out") == (42, 4, 0)
    taught = {
        each.value: (each.headers["label"].decode(), each.headers.get("split", b"train").decode())
        for each in stream
        if each.key != b"green-1"
    } | {support.png("red", 0): ("pink", "train")}
    assert read_back(tmp_path / "out") == read_back(storage.state_folder) == taught
    with pytest.raises(DataError, match="not empty"):
        export_samples(library, tmp_path / "out")


@pytest.mark.parametrize("written", [1, 3])
def test_an_interrupted_export_is_finished_by_the_same_command(library, bus, tmp_path, written):
    def interrupt(count):
        if count == written:
            raise KeyboardInterrupt

    feed(library, bus, add("a", "typo", 1), add("b", "red", 2), add("c", "red", 3))
    with pytest.raises(KeyboardInterrupt):
        export_samples(library, out := tmp_path / "out", interrupt)
    with pytest.raises(DataError, match="unfinished export: finish it with"):
        read_back(out)
    (out / "notes.txt").write_text("mine")
    feed(library, bus, Relabel("a", "blue"), Remove("b"))
    assert export_samples(library, out) == (2, 2, 0)
    assert sorted(path.name for path in out.iterdir()) == ["blue", "labels.csv", "notes.txt", "red"]
    assert len([*out.glob("*/*")]) == len(read_back(out)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("was_killed", [False, True])
def test_an_export_needs_no_room_on_the_state_s_disk(library, bus, storage, tmp_path, was_killed):
    feed(library, bus, add("a", "red", 1), add("b", "blue", 2))
    if not was_killed:  # Otherwise the samples are still in the write-ahead file.
        library.database.close()
    with full_disk.small_disk(tmp_path / "disk", 8) as disk:
        shutil.copytree(
            storage.state_folder / "library",
            disk.outside / "library",
            ignore=shutil.ignore_patterns("*-shm"),
        )
        disk.fill()
        export = "export", f"--state={disk.path}", f"--samples={tmp_path / 'out'}"
        subprocess.run([*disk.python, "-m", "onstream", *export], check=True, timeout=60)
    assert sorted(label for label, _ in read_back(tmp_path / "out").values()) == ["blue", "red"]


def test_any_label_or_group_is_safe_and_comes_back_unchanged(library, bus, storage, tmp_path):
    samples = [replace(add(f"={n}", label, n), group=label) for n, label in enumerate(AWKWARD)]
    feed(library, bus, *samples)
    export_samples(library, out := tmp_path / "deep" / "out")
    expected = {sample.image: (sample.label, Split.TRAIN) for sample in samples}
    assert read_back(out) == read_back(out / "labels.csv") == expected
    for path in out, storage.state_folder:
        data = open_data(StreamSettings(data=str(path)))
        assert data.groups == [data.classes[n] for n in data.labels] == AWKWARD
    assert [*out.parent.iterdir()] == [out]
    assert len({file.parent.name.casefold() for file in out.glob("*/*.png")}) == len(AWKWARD)
    by_folders = open_data(StreamSettings(data=str(out), class_level="top"))
    assert len(by_folders.classes) == len(AWKWARD)
    with (out / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell[0] in "=+-@"]


@pytest.mark.parametrize(
    ("format", "suffix"),
    [("JPEG", ".jpg"), ("WEBP", ".webp"), ("TIFF", ".tif"), ("AVIF", ".avif"), ("TGA", ".tga")],
)
def test_a_file_has_the_suffix_of_its_format(library, bus, tmp_path, format, suffix):
    image = support.encode(support.pixels("red"), format)
    feed(library, bus, Sample("a", image, "red"))
    export_samples(library, tmp_path / "out")
    assert [file.suffix for file in (tmp_path / "out" / "red").iterdir()] == [suffix]
    assert read_back(tmp_path / "out") == {image: ("red", Split.TRAIN)}


@pytest.mark.parametrize("state", ["onstream-state", "."])
def test_a_library_inside_a_folder_of_photos_is_not_taken_for_a_class(
    tmp_path, tmp_path_factory, state
):
    with support.bus_at({"state": str(tmp_path_factory.mktemp("elsewhere"))}) as bus:
        feed(library_at({"state": str(tmp_path / state)}), bus, add("a", "taught"))
    for colour in "red", "blue":
        (tmp_path / colour).mkdir()
        (tmp_path / colour / "1.png").write_bytes(support.png(colour))
    assert open_data(StreamSettings(data=str(tmp_path))).classes == ["blue", "red"]


def test_a_service_is_not_fed_its_own_library(library, bus, place):
    feed(library, bus, add("a", "red"))
    with pytest.raises(SettingError, match="use --relearn"):
        Producer(ProducerConfig.of(place | {"data": place["state"]}))


def test_reading_a_full_library_says_how_many_samples_are_left_out(learn, storage, caplog):
    learn([*support.records(60), END], method="er", updates_per_sample=0.05, max_library_gb=30e-6)
    assert len(read_back(storage.state_folder)) == 5
    assert "55 samples are left out" in caplog.text
