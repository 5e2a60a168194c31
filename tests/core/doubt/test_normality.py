import numpy as np
import pytest

from onstream_core.doubt.inspection import TradeOff
from onstream_core.doubt.normality import Scored


def scored(rng, normal=60, defects=60, copies=1, gap=2):
    is_defect = np.arange(normal + defects) >= normal
    scores = rng.normal(size=len(is_defect)) + gap * is_defect
    return Scored(*(np.repeat(x, copies) for x in (scores, is_defect, np.arange(len(scores)))))


@pytest.mark.parametrize("copies", [1, 6])
def test_new_photos_keep_both_promises_however_many_copies_were_taught(copies):
    rng = np.random.default_rng(0)
    taught, new = [scored(rng, 25, 25, copies) for _ in range(300)], scored(rng, 2000, 2000)
    false_alarms = np.mean([TradeOff.of(None, t, new).false_alarms.value for t in taught])
    missed = np.array([TradeOff.of(0.1, t, new).missed.value for t in taught])
    assert 0.025 < false_alarms <= 0.05
    assert 0.85 < np.mean(missed <= 0.1) < 0.99


def test_too_few_different_defects_promise_nothing_and_never_raise_the_threshold():
    few = scored(np.random.default_rng(0), defects=5, copies=6, gap=10)
    assert [few.defects_needed(share) for share in (0.05, 0.1, 0.3)] == [27, 10, 0]
    assert few.threshold(0.05) == few.threshold(None)


def test_obvious_defects_do_not_let_subtle_ones_pass():
    obvious = scored(np.random.default_rng(0), gap=50)
    assert obvious.threshold(0.05) == obvious.scores[~obvious.is_defect].max()
