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
from onstream_core.doubt.accuracy import Source, places_in_group
from onstream_core.doubt.assessment import (
    Assessment,
    Notes,
    Probe,
    Suspect,
    leads,
    strangeness,
)
from onstream_core.doubt.findings import Findings, Marks, Progress
from onstream_core.doubt.normality import FEWEST_NORMAL
from onstream_core.doubt.trials import Trials
from onstream_core.doubt.verdicts import unknown_threshold
from onstream_core.networks.model import CHUNK, Floats, Model, Patches
from onstream_learner.evaluation import detecting
from onstream_learner.evaluation.cross_validation import KernelRidge, Ladder
from onstream_learner.evaluation.grouping import LARGEST, Groups, join_exposures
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

    def groups(self, given: Mapping[int, int]) -> Numbers:
        """A photo that came without a group is one by itself."""
        return np.array([given.get(key, ~key) for key in self.keys.tolist()], np.int64)

    def to_assess(self, count: int, groups: Mapping[int, int]) -> Numbers:
        """Like `newest`, with no more than `LARGEST` of one group, and in the order of the keys."""
        ranks = places_in_group(self.groups(groups)[::-1])[::-1]
        eligible = np.flatnonzero(ranks < LARGEST)
        chosen = eligible[newest_of_each_class(self.labels[eligible], eligible, count)]
        return chosen[self.keys[chosen].argsort()]

    def features(self, width: int) -> Floats:
        """A held-out photo may have its patch tokens behind them."""
        return np.stack([image[:width] for image in self.images]).astype(np.float32)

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
    normal: str | None = None  # the class of good parts
    patches: Mapping[int, Patches] = {}  # of some of the trained photos, by key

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
        tested = replace(_score_test_split(model, material), progress=findings.progress)
        findings = findings if _is_given_away(tested, assessment) else tested
    notes = structs.replace(
        assessment.notes,
        findings=replace(findings, copies=len(copies)),
        copies=tuple(copies[:MAX_NAMED_COPIES]),
    )
    assessment = replace(assessment, notes=notes, trained_on=material.trained_on)
    return assessment if material.normal is None else _with_detector(assessment, material)


def _with_detector(assessment: Assessment, material: Material) -> Assessment:
    trained, needed = material.trained, FEWEST_NORMAL
    photos = trained.where(np.isin(trained.keys, [*material.patches]))
    is_defect = np.array([name != material.normal for name in material.photos])[photos.labels]
    if not is_defect.all():
        patches = [material.patches[key] for key in photos.keys.tolist()]
        groups = detecting.find_groups(patches, is_defect, photos.groups(material.groups))
        if not (needed := detecting.photos_needed(groups[~is_defect])):
            detector, scored = detecting.fit(patches, is_defect, groups)
            assessment = replace(assessment, detector=detector, scored=scored)
    notes = structs.replace(assessment.notes, normal=material.normal, normal_needed=needed)
    return replace(assessment, notes=notes)


def _is_given_away(tested: Findings, assessment: Assessment) -> bool:
    """Where most photos have near-copies, a split that ignores them scores too high."""
    trials, fair = assessment.trials, assessment.notes.findings.accuracy
    if not (trials and fair and tested.accuracy):
        return False
    return (
        len(np.unique(trials.groups)) < len(trials.groups) / 2 and tested.accuracy.low > fair.high
    )


def _score_test_split(model: Model, material: Material) -> Findings:
    (images, truth, _), classes, head, _ = material.test
    answers = [
        (head or model).predict(np.stack(images[start : start + 16 * CHUNK])).argmax(1)
        for start in range(0, len(images), 16 * CHUNK)
    ]
    marks = Marks(truth, np.concatenate(answers), material.test.photos.groups(material.groups))
    taught = {name: material.photos.get(name, 0) for name in classes}
    return Findings.of(taught, marks, Source.TEST_SET)


def _cross_validate(model: Model, material: Material, blocks: list[int]) -> Assessment:
    everything, classes = material.held_out.then(material.trained), len(material.photos)
    photos = everything.take(chosen := everything.to_assess(MAX_FITTED, material.groups))
    features, labels = photos.features(sum(blocks)), photos.labels
    references = sketches.sketch(features, sketches.space_of(model))
    groups, copy_distance = Groups.find(references, labels, photos.groups(material.groups))
    groups = join_exposures(features, blocks, labels, groups)
    ladder = Ladder.of(references, labels, groups)
    ridge = KernelRidge(features, labels, classes, blocks)
    answers, margins = (np.stack(each, 1) for each in zip(*map(_answer, ridge.climb(ladder))))  # noqa: B905
    answers[np.isinf(ladder.reach) | (classes < 2)] = -1
    trials = Trials(photos.keys, groups, labels, ladder.reach, answers, margins)

    findings = Findings.of(material.photos, Marks.of(trials), Source.CROSS_VALIDATION)
    if (scored := answers[:, 0] >= 0).sum() >= FEWEST_FOR_PROGRESS:
        half = scored & (photos.keys % 2 == 0)
        gain = _gain_over_half(features[half], references[half], trials, half, blocks)
        findings = replace(findings, progress=_progress(gain))

    # If no class has two different photos, the gaps between the classes are the only scale.
    known = np.isfinite(ladder.reach[:, 0] if scored.any() else ladder.nearest_other)
    unknown_from = unknown_threshold(strangeness(ladder.nearest_other, margins[:, 0])[known])
    others = np.delete(np.arange(len(everything.labels)), chosen)[-(MAX_SCORES // classes) :]
    probe = ridge.probe()
    suspicions = [
        Suspicions.of(photos, ridge.without_itself()),
        *_probe_in_batches(probe, everything.take(others).then(material.test_of_known_classes)),
    ]
    suspects = _most_suspect(suspicions, material.photos)
    notes = Notes(model.classes, copy_distance, unknown_from, findings, suspects)
    return Assessment(notes, references, trials, probe)


def _score_held_out(model: Model, material: Material) -> Assessment:
    """A trained network's features do not tell a new class from a known one, so none is unknown."""
    trained, held_out, classes = material.trained, material.held_out, len(material.photos)
    # Keys are hashes, so the lowest ones are a random subset that changes little between calls.
    held_out = held_out.take(held_out.keys.argsort()[:MAX_ENCODED])
    photos, count = held_out.then(trained.take(trained.newest(MAX_ENCODED))), len(held_out.keys)
    probabilities, features, _ = model.run(np.stack(photos.images))
    sketched = sketches.sketch(features, sketches.space_of(model))
    given = np.unique_inverse(photos.groups(material.groups)).inverse_indices
    copy_distance = Groups.find(sketched, photos.labels, given).copy_distance

    findings, trials = Findings.of(material.photos, Marks.none(), Source.HELD_OUT), None
    if count and classes > 1:
        answers, margins = _answer(probabilities[:count])
        one_rung = np.ones((count, 1), np.float32), answers[:, None], margins[:, None]
        trials = Trials(held_out.keys, given[:count], held_out.labels, *one_rung)
        findings = Findings.of(material.photos, Marks.of(trials), Source.HELD_OUT)
        if count >= FEWEST_FOR_PROGRESS:
            findings = replace(findings, progress=_progress(material.gain))

    # The network has memorised the labels in its memory, so a new head judges those.
    ridge = KernelRidge(features, photos.labels, classes, [features.shape[1]])
    suspects = _most_suspect([Suspicions.of(photos, ridge.without_itself())], material.photos)
    notes = Notes(model.classes, copy_distance, None, findings, suspects)
    return Assessment(notes, sketched[:count], trials, None)


def _answer(scores: Floats) -> tuple[Numbers, Floats]:
    """Each row's best class, and its margin."""
    return (answers := scores.argmax(1)), leads(scores, answers).clip(0, 1)


def _gain_over_half(
    features: Floats, sketched: Floats, trials: Trials, half: NDArray[np.bool], blocks: list[int]
) -> float | None:
    """Takes the features and the sketches of the photos that are in the `half`."""
    if not len(labels := trials.labels[half]):
        return None
    ridge = KernelRidge(features, labels, int(labels.max()) + 1, blocks)
    from_half = next(ridge.climb(Ladder.of(sketched, labels, trials.groups[half]))).argmax(1)
    return float(np.mean(trials.answers[half, 0] == labels) - np.mean(from_half == labels))


def _progress(gain: float | None) -> Progress | None:
    return None if gain is None else Progress(gain, gain >= USEFUL_GAIN)


def _probe_in_batches(probe: Probe, photos: Photos) -> Iterator[Suspicions]:
    for start in range(0, count := len(photos.labels), BATCH):
        batch = photos.take(np.arange(start, min(start + BATCH, count)))
        yield Suspicions.of(batch, probe.scores(batch.features(probe.weight.shape[1])))


def _most_suspect(parts: list[Suspicions], photos: dict[str, int]) -> tuple[Suspect, ...]:
    keys, labels, suggested, lead = map(np.concatenate, zip(*parts, strict=True))
    # A class's only photo has no other to speak for it.
    names, has_company = [*photos], np.bincount(labels)[labels] > 1
    ranked = [n for n in lead.argsort(kind="stable") if lead[n] < 0 and has_company[n]]
    return tuple(
        Suspect(int(keys[n]), names[labels[n]], names[suggested[n]]) for n in ranked[:MAX_SUSPECTS]
    )
