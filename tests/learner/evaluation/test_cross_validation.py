import numpy as np
import pytest

from onstream_core.doubt import sketches
from onstream_learner.evaluation.cross_validation import PENALTY, KernelRidge, Ladder
from onstream_learner.evaluation.grouping import Groups

CLASSES, SCENES, BURST = 4, 40, 5


@pytest.fixture
def bursts():
    """Each scene has a random label, so nothing but its own copies can predict it."""
    rng = np.random.default_rng(0)
    scenes = np.repeat(rng.normal(size=(SCENES, 64)), BURST, 0)
    features = (scenes + 0.05 * rng.normal(size=scenes.shape)).astype(np.float32)
    labels = np.repeat(np.arange(SCENES) % CLASSES, BURST)
    sketched = sketches.sketch(features, "space")
    groups = Groups.find(sketched, labels, np.arange(len(labels))).of_photo
    return features, labels, Ladder.of(sketched, labels, groups)


@pytest.mark.parametrize("rung", [0, 3, -1])
def test_the_closed_form_equals_a_fit_without_what_is_left_out(bursts, rung):
    features, labels, ladder = bursts
    left_out = ladder.order[0, : ladder.counts[0, rung]]
    assert {*range(BURST)} <= {*left_out} <= {*np.flatnonzero(labels == labels[0])}
    centred = features.astype(float) - features.mean(0)
    points = centred / np.sqrt(centred.var(0).sum())
    kernel, kept = points @ points.T + 1, np.delete(np.arange(len(labels)), left_out)
    penalised = kernel[np.ix_(kept, kept)] + PENALTY * np.eye(len(kept))
    expected = kernel[0, kept] @ np.linalg.solve(penalised, np.eye(CLASSES)[labels[kept]])
    scores = [*KernelRidge(features, labels, CLASSES, [64]).climb(ladder)][rung]
    assert scores[0] == pytest.approx(expected, abs=0.01)


def test_near_copies_do_not_flatter_the_accuracy(bursts):
    features, labels, ladder = bursts
    ridge = KernelRidge(features, labels, CLASSES, [64])
    assert np.mean(ridge.without_itself().argmax(1) == labels) == 1
    assert np.mean(next(ridge.climb(ladder)).argmax(1) == labels) < 0.5
    assert (ladder.counts[:, 0] == BURST).all()
