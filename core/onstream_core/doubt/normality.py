"""Scores how unlike the normal class a photo's worst patches are, and sets the threshold."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onstream_core.doubt.accuracy import effective_sizes, wilson
from onstream_core.doubt.precision import Z_90
from onstream_core.networks.model import Floats, Patches

FALSE_ALARMS = 0.05  # the share of normal photos that the default threshold lets be abnormal
FEWEST_NORMAL = 20  # photos
WORST = 10  # the power of the mean over patches: the higher, the more only the worst ones count
ATTENTION = 5  # the same, for the average token that is compared with labelled defects
CONTRAST = 3  # of a heat map
MOST_SHRINKING = 4  # of an image's side, beyond which small defects are lost


class Scored(NamedTuple):
    """The scores of labelled photos, each from a detector that was fitted without its group."""

    scores: Floats
    is_defect: NDArray[np.bool]
    groups: NDArray[np.int64]

    def threshold(self, max_miss: float | None) -> float:
        """Photos that score above it are abnormal. `max_miss` holds with a confidence of 90%."""
        normal, defects = ~self.is_defect, self.is_defect
        # The conformal quantile, where a group counts once.
        level = min((1 - FALSE_ALARMS) * (1 + 1 / effective_sizes(self.groups[normal])[-1]), 1)
        usual = float(np.quantile(self.scores[normal], level, method="inverted_cdf"))
        if max_miss is None or not defects.any():
            return usual
        ranked, independent = np.sort(self.scores[defects]), effective_sizes(self.groups[defects])
        bounds = wilson(np.arange(len(ranked)) / len(ranked), independent[-1], Z_90)
        faintest_caught = float(ranked[max((bounds <= max_miss).sum() - 1, 0)])
        # A higher one would spare no false alarm, and let more of an unseen kind of defect pass.
        highest = usual if self.defects_needed(max_miss) else float(self.scores[normal].max())
        return min(faintest_caught - 1e-6, highest)

    def defects_needed(self, max_miss: float) -> int:
        """How many more different defects it takes to promise that so few are missed."""
        groups = self.groups[self.is_defect]
        have = effective_sizes(groups)[-1] if len(groups) else 0
        return max(math.ceil(Z_90**2 * (1 / max_miss - 1) - have), 0)


class Detector(NamedTuple):
    """A Gaussian of the normal patches, with a mean for each place and one covariance.

    A photo has two scores, both in deviations of the normal photos' own, and the higher counts.
    One is the Mahalanobis distance of its worst patches, which needs no defect. The other is how
    much those patches look like the labelled defects.
    """

    means: Floats  # [rows, columns, width]
    whitening: Floats  # [width, width]
    usual: Floats  # [rows, columns]: the mean distance of a normal patch at each place
    peak: float  # the distance that the worst patch of few normal photos exceeds
    likeness: Floats  # [width]: the direction of the labelled defects, or zeros
    weight: Floats  # [2], and
    bias: Floats  # [2] turn the two raw scores into deviations

    def distances(self, patches: Patches) -> Floats:
        """Of one photo's patches [rows, columns], where a normal one has about 1."""
        found: Floats = mahalanobis(patches - self.means, self.whitening) / self.usual
        return found

    def score(self, patches: Patches) -> float:
        distances = self.distances(patches)
        likeness = attended(patches - self.means, distances) @ self.likeness
        return float(np.max(self.weight * [worst(distances), likeness] + self.bias))

    def heat(self, patches: Patches) -> Floats:
        """From 0 to 1. Few normal photos have a patch above 0.5."""
        excess = ((self.distances(patches) - 1).clip(0) / max(self.peak - 1, 1e-3)) ** CONTRAST
        heat: Floats = excess / (excess + max(1, excess.max() / 9))  # A gross defect would fill it.
        return heat


def mahalanobis(offsets: Floats, whitening: Floats) -> Floats:
    white = offsets.reshape(-1, len(whitening)) @ whitening
    lengths: Floats = np.sqrt(np.einsum("pw,pw->p", white, white)).clip(1e-3)
    return lengths.reshape(offsets.shape[:-1])


def worst(distances: Floats) -> float:
    return math.log(np.mean(distances.astype(float) ** WORST)) / WORST


def attended(offsets: Floats, distances: Floats) -> Floats:
    """One photo's average token, with most weight on its unusual patches."""
    weights = (distances / distances.max()) ** ATTENTION
    return np.tensordot(weights / weights.sum(), offsets)


def abnormality(score: float, threshold: float) -> float:
    """From 0 to 1, with the threshold at 0.5."""
    return 0.5 + 0.5 * (score - threshold) / (2 + abs(score - threshold))


def advice_on_size(longer_side: int, model_side: int) -> str | None:
    if longer_side <= MOST_SHRINKING * model_side:
        return None
    return (
        f"the model sees this image of {longer_side:,} pixels at {model_side}, so a small defect "
        "may vanish: crop it to the part, or start once with "
        f"--relearn --image-size {min(2 * model_side, 1022)}"
    )
