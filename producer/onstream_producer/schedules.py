"""When samples arrive (SDP, section 3.1)."""

import numpy as np
from numpy.typing import NDArray

from onstream_producer.datasets import Indices


def arrival_times(
    labels: Indices, sigma: float, periods: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Classes peak at 0, 1/N, … (N−1)/N, in a random order, and again in each later period."""
    present, classes = np.unique(labels, return_inverse=True)
    peaks = rng.permutation(len(present)) / len(present)
    times: NDArray[np.float64] = rng.normal(peaks[classes], sigma)
    return times + rng.integers(periods, size=len(labels))


def arrival_order(times: NDArray[np.float64], rng: np.random.Generator) -> Indices:
    """By time, with ties shuffled."""
    return np.lexsort((rng.random(len(times)), times))
