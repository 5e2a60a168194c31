"""Made-up features of photos, and a real judge of them."""

from typing import NamedTuple

import numpy as np

from onstream_core.doubt.verdicts import Judge
from onstream_core.networks.model import Outputs
from onstream_learner.evaluation import assessing
from onstream_learner.evaluation.cross_validation import KernelRidge

WIDTH = 128
_rng = np.random.default_rng(0)
_BASE, *_CENTRES = _rng.normal(size=(4, WIDTH))
# Nothing tells a lime from a lemon.
CENTRES = dict(zip(["cup", "key", "lime", "lemon"], [*_CENTRES, _CENTRES[-1]], strict=True))
STYLES = {"photo": 0, "cartoon": _rng.normal(size=WIDTH), "sketch": _rng.normal(size=WIDTH)}


class Scenes(NamedTuple):
    features: np.ndarray
    labels: list[str]

    def then(self, other):
        return Scenes(np.vstack([self.features, other.features]), self.labels + other.labels)


def scenes(count, seed, classes=("cup", "key"), style="photo"):
    labels = [classes[n % len(classes)] for n in range(count)]
    centres = np.array([_BASE + CENTRES[label] + 0.7 * STYLES[style] for label in labels])
    return Scenes(
        np.float32(centres + np.random.default_rng(seed).normal(size=centres.shape)), labels
    )


def bursts(of, length):
    features = of.features.repeat(length, 0)
    noise = np.random.default_rng(0).normal(0, 0.05, features.shape)
    return Scenes(np.float32(features + noise), np.repeat(of.labels, length).tolist())


class Head:
    """Stands in for a frozen model, whose images are features already."""

    frozen = "made up"

    def __init__(self, probe, classes):
        self._probe, self.classes = probe, classes

    def run(self, features):
        return Outputs(self._probe.scores(features), features)


def judge_of(taught, audits=(), precision=0.95):
    """The key of each taught photo is its index."""
    names, labels, counts = np.unique(taught.labels, return_inverse=True, return_counts=True)
    head = Head(
        KernelRidge(taught.features, labels, len(names), [WIDTH]).probe(), (*names.tolist(),)
    )
    material = assessing.Material(
        photos=dict(zip(head.classes, counts.tolist(), strict=True)),
        trained=assessing.Photos([*taught.features], labels, np.arange(len(labels))),
        held_out=assessing.Photos(),
        blocks=[WIDTH],
        gain=None,
        test=assessing.TestSplit(assessing.Photos(), [*head.classes], None, []),
        trained_on=np.empty(0, np.int64),
    )
    return Judge(head, assessing.assess(head, material), precision, audits)


def ask(traffic, judge, asked, start=1):
    """Each photo's verdict. One comes each second."""
    sightings = judge.look(judge.model.run(asked.features))
    return [traffic.answer(judge, seen, now).verdict for now, seen in enumerate(sightings, start)]
