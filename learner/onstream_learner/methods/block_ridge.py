"""Ridge regression on thousands of features, which come in blocks of length 1."""

import threading
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onstream_core.networks.model import Floats
from onstream_learner.linalg import Cholesky, one_blas_thread
from onstream_learner.methods.ridge import SHARPNESS, Ridge
from onstream_learner.methods.triangle import Doubles, Triangle

GRID = 2**14  # Features are multiples of 1 / GRID, so float64 sums 2²⁵ of their products exactly.
MAX_WAITING = 256
PENALTY = 0.04  # in units of one sample's total variance
PENALTY_PER_SAMPLE = 0.01  # in units of the mean variance; keeps float32 enough for any count
COLOUR_WEIGHT = 0.5  # the most variance that colour gets, where every other block gets 1
MIN_VARIANCE = 1e-5
BOOST, BOOST_DECAY = 11, 0.8  # The scores of a class of n samples are multiplied by 1 + 11 / n^0.8.
DISTINCT = 1.15  # the separation from which a class gets its whole boost
DOUBT = 4  # how steeply the boost falls below that
SOLVING = threading.Lock()  # It takes a whole matrix, so classifiers take turns.


class BlockRidge(Ridge):
    """The sums are exact, so when waiting samples are added to `products` changes no bit of them.

    The last block is colour, which gets less weight the less it separates the classes.
    """

    def __init__(self, widths: list[int]) -> None:
        super().__init__(sum(widths))
        self._widths = widths
        self._waiting: list[tuple[Doubles, int]] = []

    def add(self, features: NDArray[Any], row: int, weight: int = 1) -> None:
        super().add(np.round(features.astype(np.float64) * GRID) / GRID, row, weight)

    @property
    def products(self) -> Doubles:
        """A copy. They are most of a classifier's memory, so only one triangle is kept."""
        self._flush()
        return self._products.whole()

    @products.setter
    def products(self, matrix: Doubles) -> None:
        self._products = Triangle(matrix)

    def solve(self) -> tuple[Floats, Floats]:
        with SOLVING, one_blas_thread():
            return super().solve()

    def _subtract_mean(self, total: Doubles, count: float) -> None:
        self._flush()
        self._products.add_product(-total[None], total[None] / count)
        for band in self._products.bands:
            band[:] = (band * GRID**2).round() / GRID**2

    def _products_bytes(self) -> int:
        return sum(band.nbytes for band in self._products.bands)

    def _add_product(self, x: Doubles, weight: int) -> None:
        """One product takes as long as many, since either reads and writes the whole matrix."""
        self._waiting.append((x, weight))
        if len(self._waiting) == MAX_WAITING:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            vectors, weights = zip(*self._waiting, strict=True)
            x = np.stack(vectors)
            self._products.add_product(x * np.array(weights)[:, None], x)
            self._waiting.clear()

    def _fit(self, counts: Doubles, totals: Doubles) -> tuple[Doubles, Doubles]:
        self._flush()
        samples, classes, means = float(counts.sum()), len(counts), totals / counts[:, None]
        centre = means.mean(0)
        within = (self._products.diagonal() - (totals * means).sum(0)).clip(0) / samples
        scales = self._scales(within, ((means - centre) ** 2).mean(0), counts)
        offsets = (means - centre) * scales

        # The scatter about the centre, which needs float64, with every class counted as if it had
        # the same number of samples.
        pull, extra = totals.sum(0) - samples * centre / 2, (samples / classes - counts)[:, None]
        left = np.vstack([-pull, -centre, (means - centre) * extra])
        right = np.vstack([centre, pull, means - centre])
        factor = self._factor(
            left, right, scales, PENALTY + PENALTY_PER_SAMPLE * samples / len(pull)
        )
        weight = factor.solve(offsets.T.astype(np.float32, "C")).T * (samples / classes) * scales
        bias = 1 / classes - weight @ centre
        gains = _gains(offsets, counts, float(within @ scales**2))
        gains *= SHARPNESS / gains.min()
        return weight * gains[:, None], bias * gains

    def _factor(self, left: Doubles, right: Doubles, scales: Doubles, penalty: float) -> Cholesky:
        """Adds the penalty, or a larger one if a correction has subtracted what was never added."""

        def factor(added: float) -> Cholesky | None:
            scatter, narrow = self._products.rounded_sum(left, right), scales.astype(np.float32)
            scatter *= narrow
            scatter *= narrow[:, None]
            scatter[np.diag_indices_from(scatter)] += added
            with suppress(np.linalg.LinAlgError):
                return Cholesky(scatter)
            return None

        if found := factor(penalty):
            return found
        while not factor(penalty := 4 * penalty):
            pass
        found = factor(4 * penalty)  # With one that is just enough, it is nearly singular.
        assert found
        return found

    def _scales(self, within: Doubles, between: Doubles, counts: Doubles) -> Doubles:
        """Returns each feature's factor, given its variances within and between the classes."""
        starts = np.cumsum([0, *self._widths[:-1]])
        within, between = (np.add.reduceat(each, starts) for each in (within, between))
        shares = np.ones_like(within)
        shares[-1] = COLOUR_WEIGHT * _colour_relevance(within, between, counts)
        squares = shares / shares.sum() / (within + between).clip(MIN_VARIANCE)
        return np.repeat(squares**0.5, self._widths)


def _gains(means: Doubles, counts: Doubles, within: float) -> Doubles:
    """Returns the factor for each class's scores. `within` is the variance within the classes.

    The mean of a few samples is partly noise, which a new sample of the class does not share, so
    a small class needs a boost. But a mistyped label makes a small class too, and a boost would
    give it the right class's answers. Two means of the same class have a separation of about 1,
    so the boost shrinks for a class that is no further than that from a larger one.
    """
    samples, classes, boosts = float(counts.sum()), len(counts), BOOST / counts**BOOST_DECAY
    if samples > classes:
        noise = max(within * samples / (samples - classes), MIN_VARIANCE)
        by_chance = noise * (1 / counts[:, None] + 1 / counts)
        lengths = (means**2).sum(1)
        separations = (lengths[:, None] + lengths - 2 * means @ means.T) / by_chance
        outnumbered = (1 - counts[:, None] / counts).clip(0)
        doubts = (outnumbered * -np.log((separations / DISTINCT).clip(1e-3, 1))).max(1)
        boosts *= np.exp(-DOUBT * doubts / counts)
    gains: Doubles = 1 + boosts
    return gains


def _colour_relevance(within: Doubles, between: Doubles, counts: Doubles) -> float:
    """Compares colour's Fisher ratio with the other blocks'. Returns at most 1."""
    samples, classes = float(counts.sum()), len(counts)
    if classes in (1, samples):
        return 1
    noise = (within * samples / (samples - classes)).clip(MIN_VARIANCE)
    by_chance = (1 / counts).mean()  # The means of a few samples differ, even within one class.
    ratios = (between * classes / (classes - 1) / noise - by_chance).clip(1e-3)
    return min(1, float(ratios[-1] / ratios[:-1].mean()))
