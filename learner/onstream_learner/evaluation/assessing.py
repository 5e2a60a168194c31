"""Assesses a model on the labelled photos at hand. Nothing that it finds feeds back into training.

A test split gives the accuracy, if there is one. A frozen backbone's head is cross-validated on all
the other photos. A network that trains has seen those in its memory, so held-out ones score it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from onstream_core.doubt import sketches
from onstream_core.doubt.accuracy import Source
from onstream_core.doubt.assessment import (
    Assessment,
    Notes,
    Probe,
    Suspect,
    Trials,
    leads,
    strangeness,
)
from onstream_core.doubt.findings import Findings, Marks, Progress
from onstream_core.doubt.verdicts import unknown_threshold
from onstream_core.networks.model import CHUNK, Floats, Model
from onstream_learner.evaluation.cross_validation import KernelRidge, Neighbours
from onstream_learner.evaluation.held_out import Numbers, newest_of_each_class
from onstream_learner.evaluation.scoreboard import Predictor

MAX_FITTED = 3000  # photos in the cross-validation, whose cost grows with their cube
MAX_SCORES = 4_000_000  # photos × classes, for the labels that are checked beyond those
MAX_ENCODED = 500  # photos that go through a training network: of its memory, and again held out
MAX_SUSPECTS = 2000
MAX_NAMED_COPIES = 100
BATCH = 2000
FEWEST_FOR_PROGRESS = 40  # scored photos
USEFUL_GAIN = 0.01  # in accuracy, from twice as many labels


class Photos(NamedTuple):
    """Labelled photos, oldest first."""

    images: Sequence[NDArray[Any]] = ()  # pixels, or a frozen backbone's features
    labels: Numbers = np.empty(0, np.int64)
    keys: Numbers = np.empty(0, np.int64)

    def take(self, indices: Numbers) -> "Photos":
        return Photos([self.images[n] for n in indices], self.labels[indices], self.keys[indices])

    def where(self, chosen: NDArray[np.bool]) -> "Photos":
        return self.take(np.flatnonzero(chosen))

    def relabelled(self, labels: Sequence[int]) -> "Photos":
        """Replaces each label n with `labels[n]`, and leaves out the photos where that is −1."""
        new = np.array(labels, np.int64)[self.labels]
        return self._replace(labels=new).where(new >= 0)

    def newest(self, count: int) -> Numbers:
        """The indices of up to `count` photos, shared evenly among the classes."""
        return newest_of_each_class(self.labels, np.arange(len(self.labels)), count)

    def then(self, other: "Photos") -> "Photos":
        labels, keys = np.append(self.labels, other.labels), np.append(self.keys, other.keys)
        return Photos([*self.images, *other.images], labels, keys)


class TestSplit(NamedTuple):
    """The photos that came with split=test."""

    photos: Photos
    classes: list[str]  # the model's, and then any that it was never taught
    head: Predictor | None  # the served model's, if the photos are kept as features
    copies: list[str]  # the ids of those that are left out, since they were trained on


class Material(NamedTuple):
    """A copy of what an assessment needs from the learner. Labels are indices in `photos`."""

    photos: dict[str, int]  # how many each of the model's classes was taught
    trained: Photos
    held_out: Photos  # those that the learner chose itself
    blocks: list[int] | None  # the widths of the blocks of features, or None for pixels
    gain: float | None  # in held-out accuracy, since there were half as many samples
    test: TestSplit
    trained_on: Numbers  # fingerprints
    groups: Mapping[int, int] = {}  # by a sample's key: that of its group, if it came with one

    @property
    def test_of_known_classes(self) -> Photos:
        return self.test.photos.where(self.test.photos.labels < len(self.photos))


class Suspicions(NamedTuple):
    keys: Numbers
    labels: Numbers
    suggested: Numbers
    leads: Floats  # of the given label over the best other

    @classmethod
    def of(cls, photos: Photos, scores: Floats) -> "Suspicions":
        return cls(photos.keys, photos.labels, scores.argmax(1), leads(scores, photos.labels))


def assess(model: Model, material: Material) -> Assessment | None:
    """Returns None if the learner keeps no photo."""
    if not material.blocks:
        material = material._replace(
            held_out=material.held_out.then(material.test_of_known_classes)
        )
    if not (material.trained.images or material.held_out.images):
        return None
    if material.blocks:
        assessment = _cross_validate(model, material, material.blocks)
    else:
        assessment = _score_held_out(model, material)
    findings, copies = assessment.notes.findings, material.test.copies
    if material.test.photos.images and len(material.test.classes) > 1:
        findings = replace(_score_test_split(model, material), progress=findings.progress)
    notes = structs.replace(
        assessment.notes,
        findings=replace(findings, copies=len(copies)),
        copies=tuple(copies[:MAX_NAMED_COPIES]),
    )
    return replace(assessment, notes=notes, trained_on=material.trained_on)


def _score_test_split(model: Model, material: Material) -> Findings:
    (images, truth, _), classes, head, _ = material.test
    answers = [
        (head or model).predict(np.stack(images[start : start + 16 * CHUNK])).argmax(1)
        for start in range(0, len(images), 16 * CHUNK)
    ]
    marks = Marks(truth, np.concatenate(answers), np.ones(len(truth), np.float32))
    taught = {name: material.photos.get(name, 0) for name in classes}
    return Findings.of(taught, marks, Source.TEST_SET)


def _cross_validate(model: Model, material: Material, blocks: list[int]) -> Assessment:
    everything, classes = material.held_out.then(material.trained), len(material.photos)
    photos = everything.take(chosen := everything.newest(MAX_FITTED))
    features, labels = np.stack(photos.images).astype(np.float32), photos.labels
    references = sketches.sketch(features, sketches.space_of(model))
    neighbours, ridge = (
        Neighbours.of(references, labels),
        KernelRidge(features, labels, classes, blocks),
    )
    scores, probe = ridge.without_copies(neighbours), ridge.probe()
    margins = leads(scores, answers := scores.argmax(1)).clip(0, 1)

    scored = neighbours.has_others & (classes > 1)
    marks = Marks(labels[scored], answers[scored], neighbours.weights[scored])
    findings = Findings.of(material.photos, marks, Source.CROSS_VALIDATION)
    if len(marks.truth) >= FEWEST_FOR_PROGRESS:
        half = scored & (photos.keys % 2 == 0)
        gain = _gain_over_half(
            features[half], references[half], labels[half], answers[half], blocks
        )
        findings = replace(findings, progress=_progress(gain))

    # If no class has two different photos, the gaps between the classes are the only scale.
    known = neighbours.has_others if scored.any() else np.isfinite(neighbours.nearest_other)
    unknown_from = unknown_threshold(strangeness(neighbours.nearest_other, margins)[known])
    others = np.delete(np.arange(len(everything.labels)), chosen)[-(MAX_SCORES // classes) :]
    suspicions = [
        Suspicions.of(photos, ridge.without_itself()),
        *_probe_in_batches(probe, everything.take(others).then(material.test_of_known_classes)),
    ]
    suspects = _most_suspect(suspicions, material.photos)
    notes = Notes(model.classes, neighbours.copy_distance, unknown_from, findings, suspects)
    trials = Trials(margins[scored], marks.truth == marks.answers, marks.weights)
    return Assessment(notes, references, trials, probe)


def _score_held_out(model: Model, material: Material) -> Assessment:
    trained, held_out = material.trained, material.held_out
    # Keys are hashes, so the lowest ones are a random subset that changes little between calls.
    held_out = held_out.take(held_out.keys.argsort()[:MAX_ENCODED])
    photos, count = held_out.then(trained.take(trained.newest(MAX_ENCODED))), len(held_out.keys)
    probabilities, features = model.run(np.stack(photos.images))
    margins = leads(probabilities, answers := probabilities.argmax(1))
    sketched = sketches.sketch(features, sketches.space_of(model))
    neighbours, classes = Neighbours.of(sketched, photos.labels), len(material.photos)

    scored = slice(count if classes > 1 else 0)
    marks = Marks(photos.labels[scored], answers[scored], np.ones_like(margins[scored]))
    findings = Findings.of(material.photos, marks, Source.HELD_OUT)
    if len(marks.truth) >= FEWEST_FOR_PROGRESS:
        findings = replace(findings, progress=_progress(material.gain))

    scores = strangeness(neighbours.nearest_other, margins)[np.isfinite(neighbours.nearest_other)]
    unknown_from = unknown_threshold(scores[:count] if count >= FEWEST_FOR_PROGRESS else scores)
    # The network has memorised the labels in its memory, so a new head judges those.
    ridge = KernelRidge(features, photos.labels, classes, [features.shape[1]])
    suspects = _most_suspect([Suspicions.of(photos, ridge.without_itself())], material.photos)
    notes = Notes(model.classes, neighbours.copy_distance, unknown_from, findings, suspects)
    trials = Trials(margins[scored], marks.truth == marks.answers, marks.weights)
    return Assessment(notes, sketched, trials, None)


def _gain_over_half(
    features: Floats, sketched: Floats, labels: Numbers, answers: Numbers, blocks: list[int]
) -> float | None:
    """Takes half of the photos, with the `answers` that they got when all were fitted."""
    if not len(labels):
        return None
    ridge = KernelRidge(features, labels, int(labels.max()) + 1, blocks)
    from_half = ridge.without_copies(Neighbours.of(sketched, labels)).argmax(1)
    return float(np.mean(answers == labels) - np.mean(from_half == labels))


def _progress(gain: float | None) -> Progress | None:
    return None if gain is None else Progress(gain, gain >= USEFUL_GAIN)


def _probe_in_batches(probe: Probe, photos: Photos) -> Iterator[Suspicions]:
    for start in range(0, count := len(photos.labels), BATCH):
        batch = photos.take(np.arange(start, min(start + BATCH, count)))
        yield Suspicions.of(batch, probe.scores(np.stack(batch.images)))


def _most_suspect(parts: list[Suspicions], photos: dict[str, int]) -> tuple[Suspect, ...]:
    keys, labels, suggested, lead = map(np.concatenate, zip(*parts, strict=True))
    # A class's only photo has no other to speak for it.
    names, has_company = [*photos], np.bincount(labels)[labels] > 1
    ranked = [n for n in lead.argsort(kind="stable") if lead[n] < 0 and has_company[n]]
    return tuple(
        Suspect(int(keys[n]), names[labels[n]], names[suggested[n]]) for n in ranked[:MAX_SUSPECTS]
    )
