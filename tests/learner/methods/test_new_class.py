"""A class that has just arrived must not take the answers of the others."""

import numpy as np
import pytest
import torch

import support

KNOWN = 8
RNG = np.random.default_rng(0)
COLOURS = RNG.uniform(60, 200, (KNOWN + 1, 3))


def images(rows, seed):
    """The classes overlap, as real ones do."""
    colours = COLOURS[rows] + np.random.default_rng(seed).normal(0, 15, (len(rows), 3))
    return np.tile(colours.clip(0, 255).astype(np.uint8)[:, None, None], (1, 8, 8, 1))


def learn(method, rows):
    for image, row in zip(images(rows, method.samples), rows, strict=True):
        method.learn(image, row, method.samples)


def accuracy(method):
    truth = np.arange(800) % KNOWN
    model = method.model({str(row): row for row in range(method.student.classes)})
    return (model.predict(images(truth, 99_999)).argmax(1) == truth).mean()


@pytest.mark.parametrize("by_correction", [False, True])
def test_a_new_class_of_three_samples_costs_the_others_at_most_two_points(by_correction):
    method = support.learner(batch_size=16, average_over=30).method
    learn(method, np.arange(320) % KNOWN)
    # Over a long stream all the logits sink together, which changes neither a loss nor an answer.
    with torch.no_grad():
        for network in method.student.network, method.student.served:
            network.head.bias[:KNOWN] -= 10
    before = accuracy(method)
    assert before > 0.6

    if by_correction:
        method.relabel(method.samples - 1, KNOWN)
    for row in [KNOWN] * (3 - by_correction) + [*range(KNOWN)] * 3:
        learn(method, [row])
        assert accuracy(method) >= before - 0.02
