"""Compares each photo with what one model was taught. `traffic.py` makes a verdict of that."""

import math
import zlib
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from onstream_core.doubt import sketches
from onstream_core.doubt.assessment import Assessment, leads, strangeness
from onstream_core.doubt.findings import Findings
from onstream_core.doubt.normality import abnormality
from onstream_core.doubt.precision import Promise
from onstream_core.doubt.trials import Numbers
from onstream_core.images import Pixels
from onstream_core.networks.model import Floats, Model, Outputs
from onstream_core.wire.tally import Audit

KNOWN_KEPT = 0.95  # the share of the known classes' photos that are not called unknown
UNDECIDED = 0.5  # the novelty above which an image is unknown
FAMILIAR = 0.75  # the share of the known classes' photos that can be sure with no others to go by
MOST_STAND_INS = 128  # for one photo


class Verdict(StrEnum):
    SURE = "sure"
    UNSURE = "unsure"
    UNKNOWN = "unknown"


class Judgement(NamedTuple):
    verdict: Verdict
    novelty: float  # from 0 to 1
    margin: float  # the answer's lead over the next class, from 0 to 1
    distance: float  # to the nearest photo that was taught
    abnormality: float | None = None  # from 0 to 1, if there is a normal class with enough photos

    @property
    def abnormal(self) -> bool | None:
        return None if self.abnormality is None else self.abnormality > UNDECIDED


NO_EVIDENCE = Judgement(Verdict.UNSURE, UNDECIDED, 0.0, 1.0)
NO_MODEL = Judgement(Verdict.UNKNOWN, 1.0, 0.0, 1.0)


class Place(NamedTuple):
    """Where a photo lies among the references."""

    keys: Numbers  # of the nearest ones, nearest first; −1 once there are no more
    distances: Floats
    offset: Floats  # from the nearest one's sketch to its own


class Sighting(NamedTuple):
    answer: int  # an index in the assessment's classes, or −1
    margin: float
    sketch: Floats
    place: Place
    abnormality: float | None = None


class Judge:
    """Holds all the evidence on one model. Without an assessment, every answer is `unsure`."""

    def __init__(
        self,
        model: Model,
        assessment: Assessment | None,
        target_precision: float,
        audits: Sequence[Audit] = (),
        max_miss: float | None = None,
    ) -> None:
        self.model, self.assessment, self.space = model, assessment, sketches.space_of(model)
        self.promise = Promise(target_precision)
        self.token = object()  # identifies this judge, without keeping its model in memory
        self.audits = [audit for audit in audits if audit.space == self.space]
        self.trials = assessment.trials if assessment else None
        # It changes with what the model has learned, and is the same in every process.
        self.stamp = zlib.crc32(self.trials.margins.tobytes()) if self.trials else 0
        self.copy_distance = assessment.notes.copy_distance if assessment else sketches.SAME
        self.unknown_from = assessment.notes.unknown_from if assessment and model.frozen else None
        # An assessment can be a little older than its model, and so lack a class.
        self.classes = assessment.notes.classes if assessment else ()
        self.findings = assessment.notes.findings if assessment else Findings()
        self.taught = sum(entry.photos for entry in self.findings.classes)
        reach = self.trials.reach[:, 0] if self.trials else np.empty(0)
        known = reach[np.isfinite(reach)]
        self._familiar_within = float(np.quantile(known, FAMILIAR)) if len(known) else 0.0
        index = {name: n for n, name in enumerate(self.classes)}
        self._columns = np.array([index.get(name, -1) for name in model.classes])
        self.normal, self.max_miss = assessment.notes.normal if assessment else None, max_miss
        self.detector = assessment.detector if assessment else None
        scored = assessment.scored if assessment else None
        self.threshold = scored.threshold(max_miss) if scored else math.inf

    def look(self, outputs: Outputs) -> list[Sighting]:
        probabilities, features, patches = outputs
        columns = self._columns[answers := probabilities.argmax(1)]
        probe = self.assessment.probe if self.assessment else None
        lead = leads(probe.scores(features), columns) if probe else leads(probabilities, answers)
        margins = np.where(columns >= 0, lead.clip(0, 1), 0)
        sketched = sketches.sketch(features, self.space)
        found: list[float | None] = [None] * len(features)
        if self.detector and patches is not None:
            found = [abnormality(self.detector.score(each), self.threshold) for each in patches]
        places = self.place(sketched)
        return [*map(Sighting, columns.tolist(), margins.tolist(), sketched, places, found)]

    def heat(self, image: Pixels) -> Floats:
        """Where the image is abnormal or, without a detector, what its answer rests on."""
        probabilities, _, patches = self.model.run(image[None])
        if self.detector and patches is not None:
            return self.detector.heat(patches[0])
        return self.model.heat(image, int(probabilities.argmax()))

    def place(self, sketched: Floats) -> list[Place]:
        keys = np.full((len(sketched), MOST_STAND_INS), -1)
        distances, offsets = np.ones(keys.shape, np.float32), np.zeros_like(sketched)
        if self.assessment and len(references := self.assessment.references):
            table = sketches.distances(sketched, references)
            count = min(MOST_STAND_INS, len(references))
            rows = table.argpartition(count - 1, 1)[:, :count]
            rows = np.take_along_axis(rows, np.take_along_axis(table, rows, 1).argsort(1), 1)
            distances[:, :count] = np.take_along_axis(table, rows, 1).clip(max=1)
            keys[:, :count] = self.trials.keys[rows] if self.trials else ~rows
            offsets = sketched - references[rows[:, 0]]
        return [*map(Place, keys, distances, offsets)]

    def is_familiar(self, seen: Sighting) -> bool:
        """Whether it is as near to the taught photos as those usually are to each other."""
        return bool(self.model.frozen and seen.place.distances[0] <= self._familiar_within)

    def novelty(self, margin: float, distance: float) -> float:
        if self.unknown_from is None:
            return UNDECIDED
        score: float = strangeness(distance, margin)
        return score / (score + self.unknown_from)

    def verdict(self, seen: Sighting, sure_from: float) -> Judgement:
        novelty = self.novelty(seen.margin, distance := float(seen.place.distances[0]))
        is_sure = seen.margin >= sure_from and novelty <= UNDECIDED
        if (found := seen.abnormality) is not None:
            if seen.answer >= 0 and self.classes[seen.answer] == self.normal:
                novelty = found  # Patches tell better than the whole image whether it fits.
            else:
                is_sure &= found > UNDECIDED
        verdict = Verdict.SURE if is_sure else Verdict.UNSURE
        verdict = Verdict.UNKNOWN if novelty > UNDECIDED else verdict
        return Judgement(verdict, novelty, seen.margin, distance, found)


def unknown_threshold(scores: Floats) -> float | None:
    """The conformal quantile of known photos' strangeness. Of a few photos, it is the highest."""
    if not len(scores):
        return None
    rank = min(math.ceil((len(scores) + 1) * KNOWN_KEPT), len(scores))
    return max(float(np.sort(scores)[rank - 1]), sketches.SAME)
