import math

import numpy as np
import pytest

from onstream_core.doubt.precision import Promise
from onstream_core.doubt.trials import Outcomes


def outcomes(margins, right, group_size=1):
    count = len(right)
    groups = np.arange(count) // group_size
    return Outcomes(np.zeros(count, int), np.float32(margins), np.array(right), groups)


def test_a_few_right_answers_or_many_near_copies_prove_nothing():
    margins, proven_from = np.linspace(0.1, 0.9, 100), Promise(0.95).proven_from
    assert proven_from(outcomes(margins[:10], [True] * 10)) == math.inf
    assert proven_from(outcomes(margins, [True] * 100, group_size=10)) == math.inf
    assert proven_from(outcomes(margins, [True] * 100)) == pytest.approx(0.1)


@pytest.mark.parametrize("target", [0.8, 0.95])
def test_the_threshold_gives_its_precision_on_new_photos(target):
    """An answer is right with a probability equal to its margin."""
    rng, precisions = np.random.default_rng(0), []
    for _ in range(50):
        margins = rng.random(2000)
        least = Promise(target).proven_from(outcomes(margins, rng.random(2000) < margins))
        precisions.append((least + 1) / 2 if least < 1 else 1)
    assert np.mean(np.array(precisions) >= target) >= 0.75
    assert target < np.median(precisions) < target + 0.03


@pytest.mark.parametrize(
    ("right", "wrong", "is_broken"),
    [(0, 0, False), (5, 1, False), (4, 2, True), (17, 3, False), (16, 4, True)],
)
def test_the_promise_is_broken_by_more_wrong_answers_than_chance_gives(right, wrong, is_broken):
    assert Promise(0.95).is_broken(np.arange(right + wrong) < right) == is_broken
