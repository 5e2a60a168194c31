import numpy as np
import pytest

import support
from onstream_core.doubt import sketches
from onstream_core.doubt.traffic import Traffic
from onstream_core.doubt.verdicts import Judge, unknown_threshold
from onstream_learner.evaluation.assessing import assess


def test_one_known_photo_in_twenty_is_called_unknown():
    scores = np.random.default_rng(0).random(4000).astype(np.float32)
    assert np.mean(scores[2000:] > unknown_threshold(scores[:2000])) == pytest.approx(
        0.05, abs=0.02
    )


def test_sketches_keep_distances_within_a_space_and_not_between_two():
    features = np.random.default_rng(0).normal(size=(20, 2304)) + 1
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    ours, theirs = (sketches.sketch(features, space) for space in "ab")
    assert sketches.distances(ours, ours) == pytest.approx(1 - unit @ unit.T, abs=0.15)
    assert sketches.distances(ours, theirs).min() > 0.7


def test_without_evidence_nothing_is_sure(assessed):
    few = support.learner(support.records(6), method="frozen")
    for model, assessment in (
        (assessed[0], None),
        (few.model(), assess(few.model(), few.material())),
    ):
        outputs = model.run(support.pixels("red")[None])
        judge = Judge(model, assessment, 0.95)
        assert Traffic().answer(judge, *judge.look(outputs)).verdict == "unsure"
