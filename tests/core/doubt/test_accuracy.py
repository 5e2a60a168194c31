import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onstream_core.doubt.accuracy import Accuracy, Source


@pytest.mark.parametrize(
    ("right", "count", "low", "high"),
    [(5, 5, 0.5655, 1), (81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611)],
)
def test_the_interval_is_wilson_s(right, count, low, high):
    accuracy = Accuracy.of([True] * right + [False] * (count - right), Source.AUDITS)
    assert (accuracy.low, accuracy.high) == pytest.approx((low, high), abs=1e-4)


def test_an_accuracy_is_shown_with_its_count_interval_and_source():
    assert str(Accuracy.of([True] * 5, Source.HELD_OUT)) == "100.0% (57% to 100%; held-out, n=5)"
    assert Accuracy.of([], Source.AUDITS) is Accuracy.of_share(0.5, 0, Source.AUDITS) is None


@given(st.lists(st.booleans(), min_size=2))
def test_near_copies_widen_the_interval(right):
    pairs = np.arange(len(right)) // 2
    plain, copies = (Accuracy.of(right, Source.AUDITS, groups) for groups in (None, pairs))
    assert 0 <= copies.low <= plain.low <= plain.value <= plain.high <= copies.high <= 1
