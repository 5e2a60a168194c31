import numpy as np
import pytest

from onstream_core.doubt.accuracy import Source
from onstream_core.doubt.findings import Confusion, Findings, Marks, Typo


def findings(photos, truth=(), answers=()):
    marks = Marks(np.array(truth, int), np.array(answers, int), np.arange(len(truth)))
    return Findings.of(photos, marks, Source.TEST_SET)


def test_confused_pairs_and_weak_or_small_classes_are_named():
    truth = [0] * 100 + [1] * 20 + [2] * 2
    answers = [0] * 99 + [1] + [1] * 8 + [0] * 12 + [2] * 2
    found = findings({"lime": 100, "lemon": 20, "kiwi": 2}, truth, answers)
    assert found.confused == (Confusion("lemon", "lime", 12), Confusion("lime", "lemon", 1))
    assert found.needs_photos == ("lemon", "kiwi")
    assert [(c.recall.value, c.recall.count) for c in found.classes] == [
        (0.99, 100),
        (0.4, 20),
        (1, 2),
    ]


@pytest.mark.parametrize(
    ("rare", "common", "is_typo"),
    [
        ("Bananna", "Banana", True),
        ("plastci", "plastic", True),
        ("Glass", "glass", True),
        ("red_apple", "red apple", True),
        ("bolt-m8", "bolt-m6", False),
        ("pear", "glass", False),
        ("milk-light", "milk", False),
    ],
)
def test_a_rare_name_near_a_common_one_is_a_typo(rare, common, is_typo):
    assert findings({common: 30, rare: 1}).typos == (Typo(rare, common),) * is_typo


def test_two_common_names_may_be_near():
    assert findings({"grass": 30, "glass": 25}).typos == ()
