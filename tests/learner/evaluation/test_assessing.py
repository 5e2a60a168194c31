import math

import numpy as np
import pytest

import support
from onstream_core.doubt.assessment import Assessment
from onstream_core.doubt.verdicts import Judge
from onstream_core.wire.records import Retire, Split, id_key
from onstream_learner.evaluation.assessing import assess
from onstream_learner.methods import METHODS
from support import record, records

CHEQUERS = np.uint8(np.indices((8, 8, 3))[:2].sum(0) % 2 * 255)
QUICK = {"updates_per_sample": 0.1, "epochs": 1}


def assessment_of(learner):
    return assess(learner.model(), learner.material())


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_assessed_and_that_changes_nothing(method):
    stream = [*records(30, 100, Split.TEST), *records(30, split=Split.TRAIN)]
    assessed, left_alone = (support.learner(stream, method=method, **QUICK) for _ in range(2))
    assessment = Assessment.unpack(assessment_of(assessed).pack())
    assert assessment.notes.findings.accuracy.count == 30
    judge = Judge(model := assessed.model(), assessment, 0.95)
    outputs = model.run(np.stack([support.pixels("red", 102), CHEQUERS]))
    known, strange = (judge.verdict(seen, math.inf) for seen in judge.look(outputs))
    if model.frozen:
        assert known.novelty < 0.5 < strange.novelty <= 1
    assert strange.verdict == ("unknown" if model.frozen else "unsure")
    for learner in assessed, left_alone:
        for item in records(10, 30, Split.TRAIN):
            learner.apply(item)
    assert support.weights(assessed) == support.weights(left_alone)


@pytest.mark.parametrize("method", ["frozen", "er"])
def test_wrong_labels_are_the_top_suspects_whether_learned_or_held_out(method):
    wrong = record("red", 500, Split.TRAIN, "blue"), record("green", 501, Split.TEST, "red")
    stream = [
        record("red", 499, Split.TRAIN, "typo"),
        *records(60),
        Retire("typo").record(),
        *wrong,
    ]
    learner = support.learner(stream, method=method, memory=100, **QUICK)
    assert {*assessment_of(learner).notes.suspects[:2]} == {
        (id_key("red-500"), "blue", "red"),
        (id_key("green-501"), "red", "green"),
    }


@pytest.mark.parametrize("method", ["frozen", "er"])
@pytest.mark.parametrize("stream", [records(1), records(2), records(9)[::3]], ids=len)
def test_a_first_photo_or_a_lone_class_has_no_accuracy(method, stream):
    notes = assessment_of(support.learner(stream, method=method)).notes
    assert (notes.findings.accuracy, notes.suspects) == (None, ())
