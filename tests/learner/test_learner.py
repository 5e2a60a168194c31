"""From records to training: ids, the split, and the updates that are due."""

import pytest

import support
from onstream_core.errors import SampleError
from onstream_core.wire.records import Marker, Record, Sample, Split


@pytest.mark.parametrize("memory", [1, 20, 2000])
def test_updates_follow_samples_whatever_the_memory(memory):
    assert support.learner(support.records(200, split=Split.TRAIN), memory=memory).updates == 56


def test_fractions_of_updates_add_up_exactly():
    stream = support.records(100, split=Split.TRAIN)
    assert support.learner(stream, updates_per_sample=0.29).updates == 29


def test_a_long_fifo_waits_until_it_is_full_and_then_catches_up():
    learner = support.learner(support.records(19), short_memory=20, holdout=0)
    assert (learner.samples_seen, learner.updates) == (19, 0)
    learner.apply(support.record("red", 19))
    assert learner.updates == 5


@pytest.mark.parametrize("marker", Marker)
def test_a_marker_triggers_the_updates_that_are_due(marker):
    learner = support.learner([*support.records(12), marker.record()], short_memory=20, holdout=0)
    assert learner.updates == 3
    assert len(learner.method.memory.short) == (0 if marker is Marker.BOUNDARY else 12)


def test_a_repeated_id_is_ignored_within_the_window():
    first, second, third = support.records(3)
    relabelled = support.record("red", 0, label="other")
    learner = support.learner([first, second, relabelled], id_window=2)
    assert (learner.classes, learner.samples_repeated) == (("red", "green"), 1)
    learner.apply(third)
    learner.apply(first)
    assert learner.samples_seen == 4


def test_a_sample_with_no_id_is_known_by_its_bytes():
    stream = [Record(support.png("red", n), None, {"label": b"red"}) for n in (0, 1, 0)]
    assert support.learner(stream).samples_seen == 2


def test_a_share_is_held_out_but_never_a_class_s_first_five():
    learner = support.learner(support.records(15), holdout=0.9, updates_per_sample=0)
    assert (learner.samples_seen, len(learner.scoreboard.held_out)) == (15, 0)
    learner = support.learner(support.records(1000), updates_per_sample=0)
    held_out = len(learner.scoreboard.held_out)
    assert 70 < held_out < 130
    assert learner.samples_seen == 1000 - held_out


def test_test_and_val_samples_are_never_trained_on():
    stream = [support.record("red", 0, Split.TEST), support.record("blue", 1, Split.VAL)]
    learner = support.learner([*stream, Marker.END.record()])
    assert (learner.samples_seen, learner.classes, len(learner.method.memory)) == (0, (), 0)
    assert len(learner.scoreboard.held_out) == 1


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (Sample("red-21", b"hello", "red").record(), "not an image"),
        (Record(support.png("red")), "no label"),
        (support.record("red", 99, label="a fourth"), "no more than 3 classes"),
        (Record(headers={"kind": b"nonsense"}), "unknown kind"),
    ],
)
def test_a_bad_record_changes_nothing(bad, reason):
    stream = support.records(24)
    learner = support.learner(stream[:10], max_classes=3)
    with pytest.raises(SampleError, match=reason):
        learner.apply(bad)
    for record in stream[10:]:
        learner.apply(record)
    assert support.weights(learner) == support.weights(support.learner(stream))


def test_a_learner_with_no_accuracy_says_how_many_samples_it_needs():
    def needed(given, **values):
        return support.learner(given, method="frozen", **values).samples_until_accuracy()

    six = support.records(6)
    assert needed([]) == 16  # 5 to train on and 10 for one held out, up to the next evaluation
    assert needed(six) == 26  # Each of three classes lacks 3 of its 5.
    assert needed(six, holdout=0) is None
    held_out = support.records(1, start=99, split="test")
    assert needed([*held_out, *six]) == 2
    assert needed([*held_out, *support.records(8)]) is None
