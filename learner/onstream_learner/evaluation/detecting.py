"""Fits the detector of abnormal photos, and cross-validates it by groups."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from onstream_core.doubt import sketches
from onstream_core.doubt.normality import (
    FALSE_ALARMS,
    FEWEST_NORMAL,
    Detector,
    Scored,
    attended,
    mahalanobis,
    worst,
)
from onstream_core.networks.model import Floats, Patches
from onstream_learner.evaluation.grouping import LARGEST
from onstream_learner.evaluation.held_out import Numbers

FOLDS = 10
FEWEST_GROUPS = 3  # of normal photos; and of defects, before their looks are learned
COPY_DISTANCE = 0.5  # The offsets of two different parts have a cosine distance of about 1.
SHRINKAGE = 1e-3  # of the covariance, in units of its mean variance
LEAST_VARIANCE = 1 / 12  # that of rounding a token to bytes
PENALTY = 1  # of the ridge regression onto the defects, in units of one photo's total variance

Flags = NDArray[np.bool]


def find_groups(photos: Sequence[Patches], is_defect: Flags, given: Numbers) -> Numbers:
    """Groups the near-copies among the photos that came with no group, whose `given` is negative.

    The features of whole photos would not do, since good parts can be all alike in those.
    """
    groups = given.copy()
    for side in is_defect, ~is_defect:
        for members in _bursts(photos, np.flatnonzero(side & (given < 0)).tolist()):
            groups[members] = given[members[0]]
    return groups


def _bursts(photos: Sequence[Patches], members: list[int]) -> Iterator[list[int]]:
    """The sets of photos whose patches differ alike from their average.

    One too large for a burst is taken for a variant of the product, and is searched in its turn.
    """
    if len(members) < 2:
        return
    average = sum(photos[n].astype(np.float32) for n in members) / len(members)
    offsets = ((photos[n] - average).reshape(1, -1) for n in members)
    sketched = np.concatenate([sketches.sketch(each, "patches") for each in offsets])
    sets = np.arange(len(members))
    for n, distances in enumerate(sketches.distances(sketched, sketched)):
        sets[np.isin(sets, sets[distances < COPY_DISTANCE])] = sets[n]
    for number in np.unique(sets):
        found = [members[n] for n in np.flatnonzero(sets == number)]
        if len(found) <= LARGEST:
            yield found
        elif len(found) < len(members):
            yield from _bursts(photos, found)
        else:  # A chain, as slowly changing light makes.
            yield from (found[n : n + LARGEST] for n in range(0, len(found), LARGEST))


def photos_needed(groups: Numbers) -> int:
    """Takes the groups of the normal photos."""
    return max(FEWEST_NORMAL - len(groups), FEWEST_GROUPS - len(np.unique(groups)), 0)


class Moments:
    """Sums over the patches of some photos."""

    def __init__(self, photos: Sequence[Patches], origin: Floats) -> None:
        self.count, self.totals = len(photos), np.zeros(origin.shape)
        self.products = np.zeros((origin.shape[-1],) * 2)
        for patches in photos:
            tokens = (offsets := patches - origin).reshape(-1, len(self.products))
            self.totals += offsets
            self.products += tokens.T @ tokens


def fit(photos: Sequence[Patches], is_defect: Flags, groups: Numbers) -> tuple[Detector, Scored]:
    folds, normal = _folds(groups, is_defect), ~is_defect
    origin = photos[0].astype(np.float32)  # Sums about it lose fewer digits.
    members = [np.flatnonzero(folds == fold).tolist() for fold in range(folds.max() + 1)]
    parts = [Moments([photos[n] for n in each if normal[n]], origin) for each in members]
    means, whitening = _gaussian(parts, origin)

    distances = np.empty((len(photos), *origin.shape[:2]), np.float32)
    for fold, each in enumerate(members):
        centre, others = _gaussian(parts[:fold] + parts[fold + 1 :], origin)
        for n in each:  # From fewer photos, a defect would seem further than it will when served.
            is_fitted = groups[n] in groups[normal]
            mean, matrix = (centre, others) if is_fitted else (means, whitening)
            distances[n] = mahalanobis(photos[n] - mean, matrix)
    distances /= (usual := distances[normal].mean(0))

    tokens = np.stack([attended(p - means, d) for p, d in zip(photos, distances, strict=True)])
    likeness, likenesses = _likeness(tokens, is_defect, folds)
    raw = np.stack([[*map(worst, distances)], likenesses], 1)
    weight = 1 / raw[normal].std(0).clip(1e-3)
    bias = -weight * np.median(raw[normal], 0)
    scores = raw * weight + bias
    has_enough = len(np.unique(groups[is_defect])) >= FEWEST_GROUPS
    if not (has_enough and _auroc(scores.max(1), is_defect) > _auroc(scores[:, 0], is_defect)):
        likeness, bias[1], scores = np.zeros_like(likeness), -np.inf, scores[:, :1]

    peak = float(np.quantile(distances[normal].max((1, 2)), 1 - FALSE_ALARMS))
    detector = Detector(means, whitening, usual, peak, likeness, weight, bias)
    return detector, Scored(scores.max(1), is_defect, groups)


def _folds(groups: Numbers, is_defect: Flags) -> Numbers:
    """Deals out the groups that have a normal photo, and then the others."""
    in_turn = dict.fromkeys([*groups[~is_defect], *groups[is_defect]])
    fold_of = {group: n % FOLDS for n, group in enumerate(in_turn)}
    return np.array([fold_of[group] for group in groups])


def _gaussian(parts: list[Moments], origin: Floats) -> tuple[Floats, Floats]:
    """The mean at each place, and the matrix that whitens the offsets from it."""
    count = sum(part.count for part in parts)
    means = np.sum([part.totals for part in parts], 0) / count
    rows = means.reshape(-1, means.shape[-1])
    covariance = (np.sum([part.products for part in parts], 0) / count - rows.T @ rows) / len(rows)
    floor = SHRINKAGE * covariance.diagonal().mean() + LEAST_VARIANCE
    factor = np.linalg.cholesky(covariance + floor * np.eye(len(covariance)))
    return (origin + means).astype(np.float32), np.linalg.inv(factor).T.astype(np.float32)


def _likeness(tokens: Floats, is_defect: Flags, folds: Numbers) -> tuple[Floats, Floats]:
    """A ridge regression's weights, and each photo's score from one that did not see its fold."""

    def solve(chosen: Flags) -> Floats:
        points = tokens[chosen] - tokens[chosen].mean(0, dtype=float)
        scatter = points.T @ points
        scatter += (PENALTY * scatter.trace() / len(points) + 1e-6) * np.eye(len(scatter))
        return np.linalg.solve(scatter, is_defect[chosen] @ points).astype(np.float32)

    scores = np.zeros(len(tokens), np.float32)
    for fold in np.unique(folds) if is_defect.any() else ():
        scores[folds == fold] = tokens[folds == fold] @ solve(folds != fold)
    return solve(folds >= 0), scores


def _auroc(scores: Floats, is_defect: Flags) -> float:
    return float(np.mean(scores[is_defect, None] > scores[~is_defect]))
