"""A test split is the evidence for the report, and a photo that was trained on is never scored."""

import pytest

import support
from onstream_core.wire.records import Remove, Sample, Split
from onstream_learner.evaluation import assessing
from support import END, record, records

QUICK = {"updates_per_sample": 0.1}
both_kinds = pytest.mark.parametrize("method", ["frozen", "er"])


def assessment_of(learner):
    return assessing.assess(learner.model(), learner.material())


def copy_of(colour, n, split):
    """The same picture, in another format and under another id."""
    return Sample(f"copy-{n}", support.encode(support.pixels(colour, n), "BMP"), colour, split)


def restored(learner, without=()):
    state, held_out = (
        {name: part for name, part in saved.items() if name not in without}
        for saved in (learner.state(), learner.scoreboard.held_out.state())
    )
    return support.learner(method=learner.settings.method, **QUICK).restore(state, held_out)


@both_kinds
def test_the_report_is_the_run_s_own_score(method, monkeypatch):
    monkeypatch.setattr(assessing, "MAX_ENCODED", 10)
    shifted = [record("red", n, Split.TEST, "blue") for n in range(200, 212)]
    never_taught = record("red", 300, Split.TEST, "pink")
    stream = [*records(12, 100, Split.TEST), *shifted, never_taught, *records(45, 0, Split.TRAIN)]
    learner = support.learner([*stream, END], method=method, **QUICK)
    findings, history = assessment_of(learner).notes.findings, learner.scoreboard.history
    assert (findings.accuracy.source, findings.accuracy.count) == ("test set", 25)
    assert findings.accuracy.value == history.a_last < 0.7
    assert {c.name: c.recall.value for c in findings.classes} == history.recall | {"pink": 0}
    assert sum(c.count for c in findings.confused) == round(25 * (1 - history.a_last))


def test_the_test_split_is_not_fitted_on():
    taught = records(30, split=Split.TRAIN)
    alone, tested = (
        assessment_of(support.learner([*test, *taught], method="frozen"))
        for test in ([], records(30, 100, Split.TEST))
    )
    assert alone.notes.findings.accuracy.source == "cross-validation"
    assert (alone.probe.weight == tested.probe.weight).all()
    assert (alone.references == tested.references).all()


@both_kinds
@pytest.mark.parametrize("test_first", [True, False])
def test_a_copy_is_named_and_left_out_in_either_order_and_across_a_restart(method, test_first):
    test = [*records(6, 100, Split.TEST), copy_of("red", 0, Split.TEST).record()]
    train = records(9, split=Split.TRAIN)
    first, second = (test, train) if test_first else (train, test)
    learner = restored(support.learner(first, method=method, **QUICK))
    for item in *second, END:
        learner.apply(item)
    notes = assessment_of(restored(learner)).notes
    assert (notes.copies, notes.findings.copies) == (("copy-0",), 1)
    assert notes.findings.accuracy.count == learner.scoreboard.history.scored == 6

    learner.apply(Remove("copy-0").record())
    assert assessment_of(learner).notes.findings.copies == 0


def test_the_learner_never_holds_out_a_copy_by_its_own_choice():
    taught = records(18, split=Split.TRAIN)
    held_then_taught = copy_of("red", 99, None).record(), record("red", 99, Split.TRAIN)
    stream = [*taught, copy_of("red", 0, None).record(), *held_then_taught]
    learner = support.learner(stream, method="frozen", holdout=0.5)
    assert len(learner.scoreboard.held_out) == 0


@pytest.mark.parametrize(
    ("split", "source"), [(Split.TEST, "test set"), (None, "cross-validation")]
)
def test_a_checkpoint_that_did_not_mark_its_test_split_still_finds_it(split, source):
    learner = support.learner([*records(30, 100, split), *records(60)], method="frozen")
    assert len(learner.scoreboard.held_out)
    older = restored(learner, without=("trained_on", "fingerprints", "test_ids", "copies"))
    assert assessment_of(older).notes.findings.accuracy.source == source
