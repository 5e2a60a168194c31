"""Temperature scaling (Guo et al., 2017), so that confidence matches accuracy."""

from typing import NamedTuple

import numpy as np

from onstream_core.networks.model import Floats, log_softmax, softmax
from onstream_learner.evaluation.knowledge import Labels

UNCALIBRATED = 1.0
MOST_SAMPLES = 2000
TEMPERATURES: list[float] = np.geomspace(1 / 16, 16, 49).tolist()
PRIOR_WEIGHT = 1.0  # A pull towards 1, so that a few correct answers do not give certainty.
BINS = 10
MIN_SAMPLES_FOR_ERROR = 20


class Fit(NamedTuple):
    temperature: float
    error: float | None


def calibrate(logits: Floats, labels: Labels) -> Fit:
    """Returns the best temperature, and the calibration error by two-fold cross-validation."""
    scaled = (log_softmax(logits / t) for t in TEMPERATURES)
    losses = np.stack([-each[np.arange(len(labels)), labels] for each in scaled])
    prior = PRIOR_WEIGHT * np.log(TEMPERATURES) ** 2

    def best(subset: slice) -> float:
        return TEMPERATURES[int((losses[:, subset].sum(1) + prior).argmin())]

    if len(labels) < MIN_SAMPLES_FOR_ERROR:
        return Fit(best(slice(None)), None)
    temperatures = np.empty((len(labels), 1), np.float32)
    temperatures[::2], temperatures[1::2] = best(slice(1, None, 2)), best(slice(0, None, 2))
    return Fit(best(slice(None)), calibration_error(softmax(logits / temperatures), labels))


def calibration_error(probabilities: Floats, truth: Labels) -> float:
    """The mean gap between confidence and accuracy, over bins of confidence."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == truth
    bins = (confidence * BINS).astype(int).clip(max=BINS - 1)
    return float(abs(np.bincount(bins, confidence - right)).sum() / len(truth))
