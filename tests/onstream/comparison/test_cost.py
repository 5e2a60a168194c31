"""The estimate that `--dry-run` shows."""

import pytest

import support
from onstream.comparison import cost
from onstream_learner.methods import METHODS


@pytest.mark.parametrize("method", [name for name in METHODS if name != "frozen"])
def test_the_estimated_cost_matches_the_counted_cost(method):
    values = {"method": method, "memory": 12, "candidates": 6, "importance_every": 2, "holdout": 0}
    values |= {"updates_per_sample": 0.25, "confidence_every": 1}  # So nothing is rounded.
    learner = support.learner(
        support.records(48), copy_every=2, retrain_every=8, epochs=2, **values
    )
    before = learner.method.flops
    for record in support.records(40, start=48):
        learner.apply(record)
    heads = learner.method.student.training_flops - cost.count_flops("convnet", 8)[1]
    estimated = 40 * (
        cost.sample_flops(learner.settings) + cost.passes(learner.settings)[0] * heads
    )
    assert learner.method.flops - before == pytest.approx(estimated, rel=0.01)
