"""`--relearn`, and what `--fresh` does with the library."""

import threading

import pytest

import support
from libraries import away, both_databases, contents, labels, library_at
from onstream import fresh
from onstream_core.errors import LibraryError, NoLibraryError, StateError
from onstream_core.wire.messages import Announcement, Report, Topic
from onstream_core.wire.records import Relabel, Remove, Retire, Split
from onstream_learner.config.service import LearnerConfig
from onstream_learner.persistence.checkpoints import saved_settings
from onstream_learner.publishing import publisher
from onstream_learner.resolving import FREE_ON_RESUME
from support import END, record, records

OLD = {"method": "er", "updates_per_sample": 0.05, "retain_mb": 0}
NEW = OLD | {"image_size": 16}
FIXES = Relabel("red-57", "pink"), Remove("green-58"), Retire("blue", "navy")
STREAM = [
    *records(6, start=100, split=Split.TEST),
    record("red", 200, Split.TRAIN, "unwanted"),
    *records(60, split=Split.TRAIN),
    *(fix.record() for fix in (*FIXES, Retire("unwanted"))),
    END,
]


def config(place, values):
    return LearnerConfig.of(support.OFTEN | place | values)


@both_databases
def test_relearning_teaches_the_corrected_library_and_then_the_log(learn, library, place, bus):
    learn(STREAM, **OLD)
    assert bus.offsets(Topic.SAMPLES)[0].start > 50
    before = labels(library)
    with pytest.raises(StateError, match=r"image_size=8.*--relearn"):
        learn(**NEW)
    fresh.start_relearning(config(place, NEW))
    dropped = record("green", 58), record("red", 200, label="unwanted")
    result = learn([*dropped, record("blue", 300, Split.TRAIN), END], **NEW)
    report = bus.latest(Report)
    seen = {entry.name: entry.samples_seen for entry in report.classes}
    assert seen == {"red": 19, "pink": 1, "green": 19, "navy": 21}
    assert (report.held_out, result["config"]["image_size"]) == (6, 16)
    assert labels(library) == before | {"blue-300": "navy"}


@pytest.mark.parametrize("damaged", [False, True])
def test_a_plain_relearn_keeps_the_saved_settings(learn, place, storage, damaged):
    learn([*records(6, split=Split.TRAIN), END], method="frozen")
    before = saved_settings(storage.state_folder)
    for file in storage.state_folder.glob("checkpoints/*.safetensors") if damaged else ():
        file.write_bytes(b"damaged")  # which leaves the daily checkpoint
    fresh.start_relearning(LearnerConfig.of(place | {"device": "cpu"}))
    after = saved_settings(storage.state_folder)
    assert (after["method"], after["image_size"]) == ("frozen", 8)
    assert {name for name in after if after[name] != before[name]} <= FREE_ON_RESUME


@pytest.mark.slow
@pytest.mark.usefixtures("in_step")
def test_relearning_resumes_exactly_and_publishes_only_when_it_has_caught_up(
    learn, library, place, bus, monkeypatch
):
    learn(STREAM, **OLD)
    before = contents(library)
    fresh.start_relearning(config(place, NEW))
    unbroken, served = learn(**NEW), bus.latest(Announcement)
    fresh.start_relearning(config(place, NEW))
    monkeypatch.setattr(publisher, "REPORT_EVERY", 0)
    for seen in 7, 45:
        stop = threading.Event()
        learn((), stop, lambda r, s=stop, n=seen: r.samples_seen == n and s.set(), **NEW)
        assert (bus.latest(Report).relearning, bus.latest(Announcement)) == (True, served)
    assert learn(**NEW)["weights_sha256"] == unbroken["weights_sha256"]
    assert bus.latest(Announcement).version > served.version
    assert contents(library) == before


@both_databases
def test_a_library_that_is_away_or_off_leaves_the_old_state_in_place(
    learn, library, place, request
):
    learn([*records(3), END], **OLD)
    with pytest.raises(NoLibraryError, match="turned off"):
        fresh.start_relearning(config(place, NEW | {"library": "off"}))
    if "library" in place:
        with away(place, request), pytest.raises(StateError, match="cannot use the library"):
            fresh.start_relearning(config(place, NEW))
    assert learn(**OLD)["config"]["image_size"] == 8


@pytest.mark.parametrize(
    ("values", "why"),
    [({}, "would lose 55 samples"), ({"library": "off"}, "lacks 60 of the model's samples")],
)
def test_relearning_is_refused_if_it_would_lose_samples(learn, place, storage, values, why):
    place |= {} if values else {"max_library_gb": 30e-6}
    learn([*records(60), END], **OLD, **values)
    with pytest.raises(LibraryError, match=why):
        fresh.start_relearning(config(place, NEW))
    assert not [*storage.state_folder.glob("old-*")]


@both_databases
def test_a_fresh_start_sets_the_library_aside_whole(learn, library, place, storage, capsys):
    learn([*records(3), END], **OLD)
    before = contents(library)
    fresh.start_service_anew(config(place, NEW))
    with pytest.raises(NoLibraryError):
        library.totals()
    (aside,), said = storage.state_folder.glob("old-*"), capsys.readouterr().out
    schema = {"topic_prefix": said.split("schema ")[1].split()[0]} if "library" in place else {}
    assert str(aside) in said
    assert contents(library_at(place | {"state": str(aside)} | schema)) == before


def test_a_library_in_its_own_folder_is_set_aside_inside_that(learn, place, tmp_path, capsys):
    place |= {"library": str(tmp_path / "volume")}
    learn([*records(3), END], **OLD)
    before = contents(library_at(place))
    fresh.start_service_anew(config(place, OLD))
    (aside,) = (tmp_path / "volume").iterdir()
    assert str(aside) in capsys.readouterr().out
    assert contents(library_at({"library": str(aside)})) == before
