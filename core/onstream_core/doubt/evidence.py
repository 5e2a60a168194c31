"""Weighs what the taught photos and the audits say about one camera's recent photos."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from onstream_core.doubt.accuracy import Accuracy, Source, effective_sizes
from onstream_core.doubt.shift import SPAN, may_be_shifting
from onstream_core.doubt.trials import Outcomes, Trials
from onstream_core.doubt.verdicts import UNDECIDED, Judge, Sighting
from onstream_core.wire.tally import Audit

STAND_INS = 3  # for each photo, or more while few different ones have come:
STAND_INS_IN_ALL = 300
# A stand-in is answered without the photos within this share of the photo's distance.
MATCH = 0.5
LATEST_AUDITS = 20  # of answers that would be sure. A few wrong ones among them withdraw `sure`.


class Evidence(NamedTuple):
    similar: Accuracy | None = None  # of the stand-ins
    audited: Accuracy | None = None  # as the model in service would answer the audits
    sure_from: Mapping[int, float] = MappingProxyType({})  # the least margin, by class

    @classmethod
    def weigh(
        cls, judge: Judge, sightings: Sequence[Sighting], audits: Sequence[Audit], since: float
    ) -> Self:
        """No two `sightings` are near-copies. Audits before `since` can only withdraw `sure`."""
        trials, promise = judge.trials, judge.promise
        current = [audit for audit in audits if audit.time >= since]
        audited = _answer_again(trials if judge.model.frozen else None, current)
        on_audits = Accuracy.of(audited.right, Source.AUDITS, audited.groups)
        if not trials:
            return cls(audited=on_audits)
        # The other photos get no `sure` whatever their margins are.
        known = [s for s in sightings if judge.novelty(s.margin, s.place.distances[0]) <= UNDECIDED]
        each = max(STAND_INS, STAND_INS_IN_ALL // max(len(sightings), 1))
        everyone = trials.at(trials.keys, np.zeros(len(trials.keys), np.float32))
        similar = _stand_ins(trials, known, each) if sightings else everyone
        newest = _stand_ins(trials, known[-SPAN:], max(STAND_INS, each // 10))
        if _is_refuted(judge, promise.proven_from(similar), audits, current):
            similar = Outcomes()  # The audits refute the stand-ins, and must prove it alone.
        outcomes = Outcomes.join([similar, *[audited] * STAND_INS])
        least = max(promise.proven_from(outcomes), promise.kept_from(outcomes))
        least = max(least, promise.kept_from(newest if sightings else everyone))
        if may_be_shifting(sightings) or _is_refuted(judge, least, audits, current):
            least = math.inf
        sure_from = {}
        for answer in [] if math.isinf(least) else np.unique(everyone.answers).tolist():
            own = outcomes if answer in outcomes.answers else everyone
            sure_from[answer] = max(least, promise.kept_from(own.take(own.answers == answer)))
        return cls(_accuracy(trials, sightings), on_audits, sure_from)


def _accuracy(trials: Trials, sightings: Sequence[Sighting]) -> Accuracy | None:
    if not len((found := _stand_ins(trials, sightings, STAND_INS)).right):
        return None
    count, independent = len(np.unique(found.groups)), effective_sizes(found.groups)[-1]
    share = float(found.right.mean())
    return Accuracy.of_share(share, count, Source.SIMILAR_PHOTOS, min(independent, len(sightings)))


def _stand_ins(trials: Trials, sightings: Sequence[Sighting], each: int) -> Outcomes:
    """Each photo's nearest taught ones, answered without those that are much nearer to them."""
    if not sightings:
        return Outcomes()
    keys = np.array([seen.place.keys[:each] for seen in sightings])
    distances = np.array([seen.place.distances[:each] for seen in sightings])
    return trials.at(keys.ravel(), (MATCH * distances[:, 0]).repeat(keys.shape[1]))


def _answer_again(trials: Trials | None, audits: Sequence[Audit]) -> Outcomes:
    """The model has learned since. So an audit's trial counts, and only without one its answer."""
    keys = np.array([audit.key for audit in audits], np.int64)
    is_tried = np.zeros(len(keys), bool)
    if trials:
        is_tried = ((rows := trials.find(keys)) >= 0) & (trials.answers[rows, 0] >= 0)
    served = Outcomes(
        np.full(len(keys), -1),
        np.array([audit.margin for audit in audits], np.float32),
        np.array([audit.right for audit in audits], bool),
        np.array([~audit.number for audit in audits], np.int64),
    ).take(~is_tried)
    if not trials:
        return served
    return Outcomes.join([served, trials.at(keys[is_tried], np.zeros(is_tried.sum(), np.float32))])


def _is_refuted(judge: Judge, least: float, *series: Sequence[Audit]) -> bool:
    """Whether too many of a series' latest answers that would be sure were served wrong."""
    for audits in series:
        right = [
            audit.right
            for audit in audits
            if audit.margin >= least and judge.novelty(audit.margin, audit.distance) <= UNDECIDED
        ]
        if judge.promise.is_broken(np.array(right[-LATEST_AUDITS:], bool)):
            return True
    return False
