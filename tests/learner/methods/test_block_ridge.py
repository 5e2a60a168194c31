"""The head for wide features, on synthetic blocks."""

import numpy as np
import pytest

from onstream_learner.methods import block_ridge
from onstream_learner.methods.block_ridge import BlockRidge

WIDTHS = [40, 24, 16]  # The last is colour.
CENTRES = np.random.default_rng(0).normal(size=(5, sum(WIDTHS)))


def draw(labels, seed=0, noise=1.0, centres=CENTRES):
    points = centres[labels] + noise * np.random.default_rng(seed).normal(
        size=centres[labels].shape
    )
    blocks = np.split(points, np.cumsum(WIDTHS)[:-1], 1)
    return np.hstack([b / np.linalg.norm(b, axis=1, keepdims=True) for b in blocks]).astype("f2")


def fitted(points, labels):
    sums = BlockRidge(WIDTHS)
    for point, label in zip(points, labels, strict=True):
        sums.add(point, label)
    return sums


def scores(sums, points):
    weight, bias = sums.solve()
    return points @ weight.T + bias


def test_the_head_is_the_ridge_regression_on_blocks_of_set_variance(monkeypatch):
    """Against the textbook's formula, on all the samples at once."""
    monkeypatch.setattr(block_ridge, "_colour_relevance", lambda *_: 1)
    labels = np.arange(60) % 3
    points = draw(labels)
    blocks = np.split(points - points.astype(float).mean(0), np.cumsum(WIDTHS)[:-1], 1)
    shares = 0.4, 0.4, 0.2
    x = np.hstack([b * (s / b.var(0).sum()) ** 0.5 for b, s in zip(blocks, shares, strict=True)])
    penalty = (0.04 + 0.01 * 60 / 80) * np.eye(80)
    expected = x @ np.linalg.solve(x.T @ x + penalty, x.T @ np.eye(3)[labels]) + 1 / 3
    assert scores(fitted(points, labels), points) == pytest.approx(10 * expected, abs=0.02)


def test_no_bit_depends_on_when_the_head_is_solved_or_saved_or_on_a_removed_sample():
    labels = np.arange(700) % 4
    points = draw(labels) * np.float16(0.3) ** (np.arange(80) % 9)  # Some are tiny.

    def live(interrupted):
        sums = BlockRidge(WIDTHS)
        for n, (point, label) in enumerate(zip(points, labels, strict=True)):
            sums.add(point, label % 3 if n > 300 else label)
            if n == 300:
                sums.retire(3, into=None)
            if interrupted and n % 97 == 5:
                sums.add(points[n + 1], 0)
                sums.solve()
                saved, sums = sums.state(), BlockRidge(WIDTHS)
                sums.restore(saved)
                sums.add(points[n + 1], 0, weight=-1)
        return sums.solve(), sums.products

    np.testing.assert_equal(live(True), live(False))


def test_colour_loses_its_weight_where_it_is_noise():
    labels, colourless = np.arange(100) % 5, CENTRES * (np.arange(80) < 64)

    def weight_of_colour(centres):
        weight, _ = fitted(draw(labels, centres=centres), labels).solve()
        return np.linalg.norm(weight[:, 64:]) / np.linalg.norm(weight)

    assert weight_of_colour(colourless) < weight_of_colour(CENTRES) / 5


def test_one_photo_starts_a_new_class_but_a_mistyped_one_takes_few_answers(monkeypatch):
    labels = np.arange(40) % 4

    def share_of_answers(true_class):
        sums = [fitted(draw(np.r_[labels, true_class], seed), [*labels, 4]) for seed in range(10)]
        asked = draw([true_class] * 50, seed=99)
        return np.mean([scores(one, asked).argmax(1) == 4 for one in sums])

    mistyped = share_of_answers(0)
    assert share_of_answers(4) > 0.9
    monkeypatch.setattr(block_ridge, "DOUBT", 0)
    assert mistyped < 0.8 * share_of_answers(0)


def test_the_boost_of_three_samples_costs_the_other_classes_under_three_points():
    labels, truth = [*np.arange(120) % 4, 4, 4, 4], np.arange(800) % 4

    def accuracy(count, seed):
        sums = fitted(draw(labels, seed)[:count], labels[:count])
        return np.mean(scores(sums, draw(truth, seed=99)).argmax(1) == truth)

    assert np.mean([accuracy(120, seed) - accuracy(123, seed) for seed in range(10)]) < 0.03


@pytest.mark.parametrize("labels", [[0], [0, 0], [0, 1], [0, 1, 1], [0, 1] * 3000], ids=len)
def test_copies_of_the_same_images_are_told_apart(labels):
    points = draw(labels, noise=0)
    assert scores(fitted(points, labels), points).argmax(1).tolist() == labels


def test_subtracting_what_was_never_added_still_gives_a_head():
    labels = np.arange(30) % 3
    sums = fitted(points := draw(labels), labels)
    sums.add(draw([4], seed=1)[0], 0, weight=-1)
    assert np.mean(scores(sums, points).argmax(1) == labels) > 0.9
