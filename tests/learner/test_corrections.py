"""Relabelling and removing samples, and merging and retiring classes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import support
from onstream_core.errors import SampleError
from onstream_core.snapshots import archive
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import Relabel, Remove, Retire, Split, Unmerge, id_key
from support import END, record, records

TEST = records(9, start=100, split=Split.TEST)
TYPOS = [record("red", n, Split.TRAIN, "rde") for n in range(200, 204)]
KINDS = pytest.mark.parametrize("method", ["ucl-sdp", "frozen"])


def learner(*corrections, **values):
    stream = [*TEST, *records(30, split=Split.TRAIN), *TYPOS, *(c.record() for c in corrections)]
    return support.learner(stream, **values)


def counts(learner):
    """By class: samples seen, in memory, and held out."""
    board, in_memory = learner.scoreboard, learner.method.stats().in_memory
    held = np.bincount(board.held_out.labels, minlength=len(board.numbers) + 1)
    return {
        name: (learner.known.samples[row], in_memory[row], held[board.numbers.get(name, -1)])
        for name, row in learner.known.rows.items()
    }


def answer(learner, colour):
    model = learner.model()
    return model.classes[model.predict(support.pixels(colour, 999)[None]).argmax()]


@KINDS
def test_a_sample_is_relabelled_in_memory_or_among_the_held_out(method):
    fixed = learner(Relabel("red-0", "blue"), Relabel("green-100", "red"), method=method)
    assert counts(fixed) == {
        "red": (9, 9, 4),
        "green": (10, 10, 2),
        "blue": (11, 11, 3),
        "rde": (4, 4, 0),
    }
    assert fixed.samples_seen == 34


@KINDS
def test_a_typo_ends_with_its_last_sample(method):
    fixes = [Relabel(f"red-{n}", "red") for n in range(200, 203)]
    fixed = learner(*fixes, Remove("red-203"), method=method)
    assert fixed.model().classes == ("red", "green", "blue")
    assert counts(fixed)["red"] == (13, 13, 3)


@KINDS
def test_a_merge_moves_the_samples_and_catches_later_ones(method):
    merged = learner(Retire("rde", "red"), Retire("rde", "red"), method=method)
    merged.apply(record("red", 300, Split.TRAIN, "rde"))
    assert counts(merged)["red"] == (15, 15, 3)
    assert [answer(merged, colour) for colour in support.COLOURS] == [*merged.classes]


@KINDS
def test_merging_into_a_new_name_renames_and_can_be_undone(method):
    before, renamed = learner(method=method), learner(Retire("green", "grün"), method=method)
    assert renamed.classes == ("red", "grün", "blue", "rde")
    assert counts(renamed)["grün"] == counts(before)["green"]
    assert "grün" in renamed.scoreboard.history.recall
    renamed.apply(Retire("grün", "green").record())
    renamed.apply(record("green", 300, Split.TRAIN, "grün"))
    assert counts(renamed)["green"] == (11, 11, 3)


@KINDS
def test_a_retired_class_is_never_predicted_and_can_come_back(method):
    retired = learner(Retire("green"), method=method)
    assert retired.model().predict(support.pixels("green")[None]).shape == (1, 3)
    assert (answer(retired, "blue"), len(retired.scoreboard.held_out)) == ("blue", 6)
    for n in range(300, 380):
        retired.apply(record("green", n, Split.TRAIN))
    assert (retired.classes[-1], answer(retired, "green")) == ("green", "green")


@pytest.mark.parametrize("name", ["red-203", "red-102"], ids=["newest", "held out"])
def test_a_removed_sample_leaves_no_pixels_in_the_state_and_stays_away(name):
    def holds(learner):
        tree = {"state": learner.state(), "held_out": learner.scoreboard.held_out.state()}
        return support.pixels("red", int(name[4:])).tobytes() in archive.encode("learner", tree)

    # The newest sample is then both in memory and waiting to be scored, as plain pixels.
    values = {"compress_memory": False, "confidence_every": 1, "updates_per_sample": 0.25}
    assert holds(learner(**values))
    removed = learner(Remove(name), Remove("red-500"), **values)
    for n in int(name[4:]), 500:
        removed.apply(record("red", n))
    assert (holds(removed), removed.samples_repeated) == (False, 2)


def test_a_removed_id_stays_away_after_more_samples_than_the_id_window():
    removed = learner(Remove("red-0"), id_window=8)
    for each in records(12, start=300):
        removed.apply(each)
    assert "has been removed" in removed.apply(record("red", 0)).detail
    assert "will be ignored" in removed.apply(Remove("not-yet").record()).detail


def test_a_corrected_frozen_head_is_that_of_a_clean_stream():
    fixes = Retire("rde", "red"), Remove("green-1"), Relabel("blue-2", "green")
    clean = [r for r in records(30, split=Split.TRAIN) if r.key not in (b"green-1", b"blue-2")]
    clean.insert(1, record("blue", 2, Split.TRAIN, "green"))
    clean += [record("red", n, Split.TRAIN) for n in range(200, 204)]
    heads = (
        each.method.predictor(each.known.rows)
        for each in (learner(*fixes, method="frozen"), support.learner(clean, method="frozen"))
    )
    fixed, expected = (dict(zip(head.classes, head.weight, strict=True)) for head in heads)
    torch.testing.assert_close(fixed, expected)


def test_a_relabel_with_no_image_of_a_sample_that_has_left_memory_says_so():
    small = learner(memory=8)
    gone = next(
        r.key.decode() for r in records(30) if small.method.row_of(id_key(r.key.decode())) is None
    )
    assert "the model is unchanged" in small.apply(Relabel(gone, "new").record()).detail
    assert (small.corrections, "new" in small.known.labels) == (1, False)


def with_image(name, label, was=None):
    colour, n = name.split("-")
    return Relabel(name, label, support.png(colour, int(n)), was or colour, Split.TRAIN)


@KINDS
def test_samples_that_have_left_memory_are_learned_again_from_their_images(method):
    fixes = [with_image(f"green-{n}", "lime") for n in range(1, 30, 3)]
    fixed = learner(*fixes, method=method, memory=16, max_features=8)
    assert {name: count[0] for name, count in counts(fixed).items()} == {
        "red": 10,
        "blue": 10,
        "rde": 4,
        "lime": 10,
    }
    assert (answer(fixed, "green"), fixed.samples_seen) == ("lime", 34)


def test_a_frozen_head_takes_back_a_sample_whose_features_it_has_dropped():
    heads = (
        each.method.predictor(each.known.rows)
        for each in (
            learner(with_image("red-0", "blue"), method="frozen", max_features=most)
            for most in (4, 99)
        )
    )
    torch.testing.assert_close(*(head.weight for head in heads))


names = st.sampled_from(["red", "green", "blue", "rde", "new"])
ids = st.sampled_from(["red-0", "green-1", "red-203", "green-100", "unknown"])
steps = (
    st.builds(Relabel, ids, names).map(Relabel.record)
    | st.builds(with_image, st.sampled_from(["red-0", "red-400"]), names, names).map(Relabel.record)
    | st.builds(Unmerge, names, st.none() | names).map(Unmerge.record)
    | st.builds(Remove, ids, st.booleans()).map(Remove.record)
    | st.builds(Retire, names, st.none() | names).map(Retire.record)
    | st.builds(record, st.just("red"), st.integers(300, 320), st.just(Split.TRAIN), names)
)


@settings(max_examples=25)
@given(st.lists(steps, max_size=12), st.integers(0, 12), st.sampled_from(["ucl-sdp", "frozen"]))
def test_any_corrections_resume_exactly_and_keep_the_counts_right(steps, cut, method):
    def fed(learner, steps):
        for step in steps:
            try:
                learner.apply(step)
            except SampleError:
                continue
        return learner

    start = [*TEST[:3], *records(3, split=Split.TRAIN), TYPOS[-1]]
    first = fed(support.learner(start, method=method), steps[:cut])
    tree = {"state": first.state(), "held_out": first.scoreboard.held_out.state()}
    saved = archive.decode(archive.encode("learner", tree), "learner", "it")
    resumed = fed(support.learner(method=method).restore(**saved), [*steps[cut:], END])
    unbroken = fed(first, [*steps[cut:], END])
    assert resumed.scoreboard.history == unbroken.scoreboard.history
    assert counts(resumed) == counts(unbroken)
    assert all(seen == kept > 0 for seen, kept, _ in counts(resumed).values())
    assert not {*resumed.known.aliases} & {*resumed.known.labels, *resumed.known.aliases.values()}
    if resumed.classes:
        assert support.weights(resumed) == support.weights(unbroken)
        assert resumed.model().is_finite()
    assert not resumed.method.stats().updates_dropped


def test_the_service_reports_corrections_and_sets_bad_ones_aside(learn, bus):
    bad = [
        Relabel("nobody", "red"),
        Retire("purple"),
        Retire("red", "red"),
        Relabel("red-0", "rad"),
    ]
    stream = [*TYPOS[:1], *records(9), *(c.record() for c in (*bad, Retire("green"))), END]
    learn(stream, allowed_labels="red, green, blue")
    report = bus.latest(Report)
    assert ([entry.name for entry in report.classes], report.corrections) == (["red", "blue"], 1)
    assert {place for span in report.trend for place in span.arrivals} == {0, 1}
    reasons = [r.headers["reason"].decode() for r in support.read_all(bus, Topic.REJECTS)]
    expected = "did you mean 'red'", "no sample", "no class", "itself", "allowed labels"
    assert [part in reason for part, reason in zip(expected, reasons, strict=True)] == [True] * 5


def test_retiring_every_class_stops_nothing(learn):
    stream = [*records(6), *(Retire(name).record() for name in support.COLOURS), END]
    assert learn(stream)["classes"] == ()
    assert learn([*records(1, start=50), END])["classes"] == ("blue",)
