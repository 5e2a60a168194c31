"""The learner's service keeps the library up to date, whatever happens to either."""

import pytest

import support
from libraries import (
    away,
    both_databases,
    contents,
    eventful_stream,
    image_files,
    labels,
    library_at,
)
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import Record, Relabel, Remove, Retire, Sample, Split
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.library import keeper
from support import END, png, record, records

QUICK = {"method": "er", "updates_per_sample": 0.05}


@both_databases
def test_the_library_holds_what_the_learner_accepted(learn, library, bus):
    refused = Record(b"junk", b"junk", {"label": b"red"}), Relabel("nobody", "red").record()
    repeated = Sample("red-0", png("blue"), "blue").record()
    fixes = Relabel("green-1", "rde"), Retire("rde", "red"), Remove("blue-2"), Retire("green")
    stream = [*records(5), record("blue", 5, Split.TEST), *refused, repeated]
    learn([*stream, *(fix.record() for fix in fixes), END], **QUICK)
    assert labels(library) == {"red-0": "red", "green-1": "red", "red-3": "red", "blue-5": "blue"}
    assert library.image(library.get("red-0")) == png("red", 0)
    assert [past.label for past in library.get("green-1").past_labels] == ["green", "rde"]
    assert (library.get("blue-5").split, library.get("green-4").retired) == (Split.TEST, True)
    status = bus.latest(Report).library
    assert (status.available, status.samples, status.lag) == (True, 5, 0)


def test_the_library_hears_which_samples_the_learner_held_out(learn, library):
    result = learn([*records(60), END], **QUICK, holdout=0.5)
    assert 0 < len(library.page(split=Split.TEST, limit=99)) == result["held_out"]


@pytest.mark.slow
def test_a_library_filled_from_the_log_equals_one_that_was_written_live(
    learn, library, place, tmp_path, caplog
):
    live, stream = {"state": str(tmp_path / "live"), "bus": None}, [*eventful_stream(150), END]
    with support.bus_at(live) as own:  # The learner will erase removed images from it.
        own.publish(Topic.SAMPLES, stream)
    learn(**QUICK, **live)
    learn(stream, **QUICK, library="off")
    assert not library.database.sqlite_file.exists()
    learn(**QUICK)
    assert contents(library) == contents(library_at(place | live))
    assert "only in the model" not in caplog.text


def test_samples_that_are_older_than_the_log_are_mentioned(learn, library, caplog):
    learn([*records(50, split=Split.TRAIN), END], **QUICK, library="off", retain_mb=0)
    learn(**QUICK)
    assert [*labels(library)] == [each.key.decode() for each in records(10, start=40)]
    assert "lacks 40 samples that are only in the model" in caplog.text


@both_databases
def test_learning_goes_on_while_the_library_is_away_and_it_catches_up(
    bus, library, place, request, caplog, monkeypatch
):
    monkeypatch.setattr(keeper, "POLL_EVERY", 0.02)
    with support.running_learner(place | QUICK | {"retain_mb": 0}) as has_learned:
        bus.publish(Topic.SAMPLES, records(3))
        has_learned(bus, lambda: image_files(place) and len(labels(library)) == 3)
        with away(place, request):
            bus.publish(Topic.SAMPLES, [*records(57, start=3), Remove("red-0").record()])
            has_learned(bus, lambda: "the library will catch up" in caplog.text)
        has_learned(bus, lambda: "the library is back" in caplog.text)
    assert [*labels(library)] == [each.key.decode() for each in records(59, start=1)]
    assert bus.latest(Report).library.lost == 0


def test_a_full_library_keeps_the_log_until_it_has_room(learn, library, bus, caplog):
    full = QUICK | {"max_library_gb": 30e-6, "retain_mb": 0}
    learn([*records(60), Relabel("red-30", "pink").record(), END], **full)
    status = bus.latest(Report).library
    assert (status.samples, status.waiting, status.lost) == (60, 55, 0)
    assert status.size <= status.max_size == 30_000
    assert caplog.text.count("the library is full") == 1
    learn(**QUICK)
    sample = library.get("red-30")
    assert (sample.label, library.image(sample)) == ("pink", png("red", 30))
    assert bus.latest(Report).library.waiting == 0


@pytest.mark.slow
def test_labels_that_a_full_library_loses_are_counted_and_logged(learn, library, bus, caplog):
    full = QUICK | {"max_library_gb": 30e-6, "retain_mb": 0}
    learn([*records(60), END], **full)
    learn([END], **full)
    learn([END], **full, max_unread_mb=0.001), learn(**full)
    status = bus.latest(Report).library
    assert (status.lost > 50, status.lost + library.totals().samples) == (True, 60)
    assert "records left the log while the library was full" in caplog.text


def test_restoring_an_earlier_day_keeps_the_library(learn, library, place):
    learn([*records(30), END], **QUICK)
    before = contents(library)
    service.restore(LearnerConfig.of(support.OFTEN | place | QUICK), "latest", None)
    assert learn([END], **QUICK)["samples_seen"] <= 20
    assert contents(library) == before
    forgotten = Relabel("blue-29", "navy", png("blue", 29), "blue", Split.TRAIN)
    assert "navy" in learn([forgotten.record(), END], **QUICK)["classes"]
