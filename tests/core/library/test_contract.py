"""What the library promises on SQLite and on PostgreSQL alike."""

import hashlib
import io
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import support
from libraries import add, away, both_databases, feed, image_files, labels, library_at
from local_postgres import PASSWORD
from onstream_core.corrections.names import ClassNames
from onstream_core.errors import (
    ChoiceError,
    DamagedImageError,
    LibraryError,
    NoLibraryError,
    SampleError,
    SettingError,
    StateError,
)
from onstream_core.library import schema
from onstream_core.library.following import AHEAD_OF_LOG
from onstream_core.library.transaction import delete_unused_files
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Relabel, Remove, Rename, Retire, Split, Unmerge, id_key
from support import bus_at, png, read_all

ROOM_FOR_TWO = {"max_library_gb": 12e-6}


def ids(page):
    return [sample.id for sample, _ in page]


def past(library, name):
    return [entry.label for entry in library.get(name).past_labels]


@both_databases
def test_a_sample_keeps_its_image_and_its_past_labels(library, bus):
    feed(library, bus, add("a", "rde"), add("b", "blue", 1, Split.TEST))
    feed(library, bus, *(Relabel("a", label) for label in ("rad", "red", "red")))
    sample = library.get("a")
    assert (sample.label, sample.split, past(library, "a")) == ("red", Split.TRAIN, ["rde", "rad"])
    assert sample.time <= sample.past_labels[0].until
    assert library.image(sample) == png("red", 0)
    assert library.counts() == {"red": 1, "blue": 1}
    assert library.get("c") is None


@both_databases
def test_pages_are_newest_first_and_go_on_after_a_removed_sample(library, bus):
    splits = [Split.TRAIN, Split.TRAIN, Split.TEST]
    feed(library, bus, *(add(str(n), "ab"[n % 2], n, splits[n % 3]) for n in range(12)))
    assert ids(library.page(limit=3)) == ["11", "10", "9"]
    assert ids(library.page(label="a", limit=3)) == ["10", "8", "6"]
    assert ids(library.page(split=Split.TEST, limit=9)) == ["11", "8", "5", "2"]
    assert ids(library.page(label="a", split=Split.TEST, limit=9)) == ["8", "2"]
    feed(library, bus, Remove("6"))
    assert ids(library.page(label="a", after="6", limit=9)) == ["4", "2", "0"]
    assert Image.open(io.BytesIO(library.page(limit=1)[0][1])).format == "JPEG"
    with pytest.raises(ChoiceError, match="no sample 'x'"):
        library.page(after="x", limit=1)


@both_databases
def test_any_text_is_an_id_or_a_label(library, bus):
    long = "".join(chr(0x4E00 + n * 7919 % 20_000) for n in range(4000))
    names = {"a\0b": "'; DROP TABLE samples; --", long: long[:256], "%": "Grün", "_": "grün"}
    feed(library, bus, *(add(name, label) for name, label in names.items()))
    assert labels(library) == names
    assert [ids(library.page(label=label, limit=9)) for label in names.values()] == [
        [name] for name in names
    ]
    assert library.page(label="\0\ud800", limit=9) == []


@both_databases
def test_removing_erases_an_image_once_no_sample_has_it(library, bus, place):
    feed(library, bus, add("a", "red"), add("b", "red"), Relabel("a", "blue"), Remove("a"))
    assert [file.read_bytes() for file in image_files(place)] == [png("red", 0)]
    feed(library, bus, Remove("b"), Remove("b"))
    assert (image_files(place), library.totals()) == ([], (0, 0, 0, 0))
    assert library.removed_keys() == [id_key("a"), id_key("b")]


@both_databases
def test_an_image_that_could_not_be_erased_is_erased_later(library, bus, place):
    feed(library, bus, add("a", "red"))
    (file,) = image_files(place)
    file.unlink()
    file.mkdir()  # Deleting it now fails.
    with pytest.raises(LibraryError, match="images"):
        feed(library, bus, Remove("a"))
    file.rmdir()
    file.write_bytes(png("red", 0))
    delete_unused_files(library)
    assert image_files(place) == []


@both_databases
def test_merged_samples_remember_their_label_and_retired_ones_are_kept(library, bus):
    feed(library, bus, add("a", "rde"), add("b", "red"), Retire("rde", "red"), add("c", "rde"))
    assert labels(library) == dict.fromkeys("abc", "red")
    assert [past(library, name) for name in "abc"] == [["rde"], [], ["rde"]]
    assert library.names().aliases() == {"rde": "red"}
    with_image = Relabel("b", "pink", png("red", 0))
    feed(library, bus, Retire("red"), Relabel("a", "pink"), with_image)
    assert labels(library) == {"b": "pink"}
    assert ids(library.page(label="red", retired=True, limit=9)) == ["c", "a"]


@both_databases
def test_a_rename_changes_no_sample(library, bus):
    feed(library, bus, add("a", "rde"), Retire("rde", "red"), add("b", "rde", 1))
    assert labels(library) == {"a": "red", "b": "red"}
    assert past(library, "a") == past(library, "b") == []


def test_two_classes_never_share_a_name(library, bus):
    feed(library, bus, add("a", "rde"), add("b", "pink", 1), Rename("rde", "red"), Remove("a"))
    feed(library, bus, Rename("pink", "red"), add("c", "rde", 2))
    assert library.counts() == {"red": 1, "rde": 1}


def test_another_sample_under_a_taught_id_is_rejected_and_a_repeat_is_not(library, bus):
    first, relabel = add("a", "red"), Relabel("a", "pink")
    feed(library, bus, first, relabel, first, add("a", "blue"), add("a", "pink", 1))
    reasons = [record.headers["reason"] for record in read_all(bus, Topic.REJECTS)]
    assert [b"already taught as 'pink'" in reason for reason in reasons] == [True, True]
    assert library.image(library.get("a")) == first.image


@both_databases
@pytest.mark.parametrize("count", [1, 2, 4], ids=["shorter", "as long", "longer"])
def test_a_log_that_lost_its_end_is_read_again_from_there(library, bus, place, tmp_path, count):
    feed(library, bus, add("a", "red"))
    shutil.copytree(tmp_path / "bus", tmp_path / "copy")
    feed(library, bus, add("b", "red"), add("c", "red"))
    time.sleep(0.002)
    with bus_at(place | {"bus": str(tmp_path / "copy")}) as copy:
        feed(library, copy, *(add(str(n), "red") for n in range(count)))
    assert [*labels(library)] == ["a", "b", "c", *map(str, range(count))]
    assert library.fact(AHEAD_OF_LOG) == [3]


@both_databases
def test_a_full_library_takes_corrections_and_stores_images_when_it_has_room(library, bus, place):
    full = library_at(place | ROOM_FOR_TWO)
    feed(full, bus, *(add(name, "red", n) for n, name in enumerate("abcde")), Relabel("d", "blue"))
    assert (full.totals().waiting, full.first_waiting(), len(image_files(place))) == (3, {0: 2}, 2)
    with pytest.raises(DamagedImageError, match="raise max_library_gb"):
        library.image(library.get("d"))
    bus.erase([hashlib.sha256(png("red", 2)).hexdigest()])
    feed(full, bus, Remove("a"))
    feed(full, bus)
    assert labels(library) == {"b": "red", "d": "blue", "e": "red"}
    assert library.image(library.get("d")) == png("red", 3)
    assert (full.totals()[2:], full.first_waiting()) == ((1, 1), {0: 4})
    assert sum(file.stat().st_size for file in image_files(place)) < full.totals().size <= 12_000
    feed(library_at(place | {"max_library_gb": 0}), bus)
    assert (library.image(library.get("e")), library.first_waiting()) == (png("red", 4), {})


names, classes = st.sampled_from("abcd"), st.sampled_from(["red", "rde", "blue", "pink"])
items = (
    st.builds(add, names, classes, st.integers(0, 2))
    | st.builds(Relabel, names, classes)
    | st.builds(Remove, names, st.booleans())
    | st.builds(Rename, classes, classes)
    | st.builds(Retire, classes, st.none() | classes)
    | st.builds(Unmerge, classes, st.none() | classes, st.lists(classes, max_size=2).map(tuple))
)


@both_databases
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(items, min_size=10, max_size=24), st.integers(0, 24))
def test_the_library_and_the_learner_agree_on_any_records(library, place, tmp_path, items, cut):
    name = uuid.uuid4().hex
    place = place | {"state": str(tmp_path / name), "topic_prefix": name}
    items = [add("a", "red"), add("b", "rde", 1), add("c", "blue", 2), *items]
    learner, library = support.learner(method="frozen"), library_at(place)
    for n, item in enumerate(items):
        if n == cut:  # A checkpoint keeps only where each alias ends.
            learner.names = ClassNames.of(learner.known.aliases)
        with suppress(SampleError):
            learner.apply(item.record())
    with bus_at(place) as bus:
        feed(library, bus, *items[:cut])
        feed(library, bus, *items[cut:])
        assert library.counts() == {c: learner.known.samples_of(c) for c in learner.classes}
        assert library.names().aliases() == learner.known.aliases
        feed(library, bus, *map(Remove, "abcd"))
    assert (library.totals(), image_files(place)) == ((0, 0, 0, 0), [])


@both_databases
def test_two_followers_of_one_log_apply_each_record_once(library, bus, place, monkeypatch):
    monkeypatch.setattr("onstream_core.library.database.TIMEOUT", 60)  # The lock is not fair.
    feed(library, bus, add("a", "red"))

    def follow(n):
        for label in range(3):
            feed(library_at(place), bus, Relabel("a", f"{n}-{label}"))

    with ThreadPoolExecutor() as pool:
        [*pool.map(follow, range(2))]
    assert len({*past(library, "a")}) == len(past(library, "a")) == 6


@both_databases
def test_a_library_that_is_away_says_so_and_loses_nothing(library, bus, place, request):
    with pytest.raises(NoLibraryError, match="start the learner"):
        library.totals()
    feed(library, bus, add("a", "red"))
    bus.publish(Topic.SAMPLES, [add("b", "red", 1).record()])
    with away(place, request), pytest.raises(LibraryError, match="library at") as refusal:
        library.totals()
    assert PASSWORD not in str(refusal.value)
    feed(library, bus)
    assert [*labels(library)] == ["a", "b"]


@both_databases
def test_a_newer_format_is_left_alone(library):
    library.database.create()
    with library.database.writing() as (connection, _):
        connection.execute(schema.info.update().values(format=99))
    for use in library.totals, library.database.create:
        with pytest.raises(StateError, match=r"format 99.*upgrade onstream"):
            use()


def test_images_can_be_in_any_fsspec_store(place, bus):
    library = library_at(place | {"library_images": f"memory://{uuid.uuid4().hex}"})
    feed(library, bus, add("a", "red"))
    sample = library.get("a")
    assert (library.image(sample), image_files(place)) == (png("red", 0), [])
    feed(library, bus, Remove("a"))
    with pytest.raises(DamagedImageError, match="missing or damaged"):
        library.image(sample)


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        ({"library": f"mysql://me:{PASSWORD}@127.0.0.1/db"}, "or `off`"),
        ({"library": f"postgresql://me:{PASSWORD}@127.0.0.1:port/db"}, "not a valid URL"),
        ({"library": "postgres:///db", "topic_prefix": "x" * 64}, "shorten it"),
        ({"library_images": "nosuch://images"}, "library_images"),
    ],
)
def test_a_bad_setting_is_explained(values, fix):
    with pytest.raises(SettingError, match=fix) as refusal:
        library_at(values)
    assert PASSWORD not in str(refusal.value)


@pytest.mark.postgres
def test_it_works_behind_a_transaction_pooler(postgres, place, bus):
    with postgres.pooler() as url:
        library = library_at(place | {"library": url})
        for batch in range(2):  # psycopg would prepare a statement that it runs over five times.
            feed(library, bus, *(add(f"{batch}-{n}", "red", 10 * batch + n) for n in range(10)))
        assert library.counts() == {"red": 20}
