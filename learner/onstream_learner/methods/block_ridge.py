"""Ridge regression on thousands of features, which come in blocks of length 1."""

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from onstream_learner.methods.ridge import SHARPNESS, Ridge
from onstream_learner.methods.triangle import Triangle

GRID = 2**14  # Features are multiples of 1 / GRID, so float64 sums 2²⁵ of their products exactly.
MAX_WAITING = 256
PENALTY = 0.04  # in units of one sample's total variance
PENALTY_PER_SAMPLE = 0.01  # in units of the mean variance; keeps float32 enough for any count
COLOUR_WEIGHT = 0.5  # the most variance that colour gets, where every other block gets 1
MIN_VARIANCE = 1e-5
BOOST, BOOST_DECAY = 16, 0.9  # The scores of a class of n samples are multiplied by 1 + 16 / n^0.9.
DISTINCT = 1.15  # the separation from which a class gets its whole boost
DOUBT = 4  # how steeply the boost falls below that
SOLVING = threading.Lock()  # It takes several whole matrices, so classifiers take turns.


class BlockRidge(Ridge):
    """The sums are exact, so when waiting samples are added to `products` changes no bit of them.

    The last block is colour, which gets less weight the less it separates the classes.
    """

    def __init__(self, widths: list[int]) -> None:
        super().__init__(sum(widths))
        self._widths = widths
        self._waiting: list[tuple[Tensor, int]] = []

    def add(self, features: NDArray[Any], row: int, weight: int = 1) -> None:
        super().add(np.round(features.astype(np.float64) * GRID) / GRID, row, weight)

    @property
    def products(self) -> Tensor:
        """A copy. They are most of a classifier's memory, so only one triangle is kept."""
        self._flush()
        return self._products.whole()

    @products.setter
    def products(self, matrix: Tensor) -> None:
        self._products = Triangle(matrix)

    def solve(self) -> tuple[Tensor, Tensor]:
        with SOLVING:
            return super().solve()

    def _subtract_mean(self, total: Tensor, count: Tensor) -> None:
        rest = self.products.addr_(total, total / count, alpha=-1)
        self.products = rest.mul_(GRID**2).round_().div_(GRID**2)

    def _products_bytes(self) -> int:
        return sum(band.nbytes for band in self._products.bands)

    def _add_product(self, x: Tensor, weight: int) -> None:
        """One product takes as long as many, since either reads and writes the whole matrix."""
        self._waiting.append((x, weight))
        if len(self._waiting) == MAX_WAITING:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            vectors, weights = zip(*self._waiting, strict=True)
            x = torch.stack(vectors)
            self._products.add_product(x * torch.tensor(weights)[:, None], x)
            self._waiting.clear()

    def _fit(self, counts: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
        products = self.products
        samples, classes, means = float(counts.sum()), len(counts), totals / counts[:, None]
        centre = means.mean(0)
        within = (products.diagonal() - (totals * means).sum(0)).clamp_min(0) / samples
        scales = self._scales(within, (means - centre).square().mean(0), counts)
        offsets = ((means - centre) * scales).float()

        # The scatter about the centre, which needs float64, and then with every class counted
        # as if it had the same number of samples.
        pull = totals.sum(0) - samples * centre / 2
        left, right = torch.stack([pull, centre], 1), torch.stack([centre, pull])
        scatter = products.addmm_(left, right, alpha=-1).float()
        scatter.mul_(scales.float()).mul_(scales.float()[:, None])
        scatter.addmm_(offsets.T * (samples / classes - counts).float(), offsets)

        factor = _cholesky(scatter, PENALTY + PENALTY_PER_SAMPLE * samples / len(scatter))
        solution = torch.cholesky_solve(offsets.T, factor)
        weight = solution.T * (samples / classes) * scales
        bias = 1 / classes - weight @ centre
        gains = _gains(offsets, counts, float(within @ scales.square()))
        gains *= SHARPNESS / gains.min()
        return weight * gains[:, None], bias * gains

    def _scales(self, within: Tensor, between: Tensor, counts: Tensor) -> Tensor:
        """Returns each feature's factor, given its variances within and between the classes."""
        within, between = (
            torch.stack([block.sum() for block in variances.split(self._widths)])
            for variances in (within, between)
        )
        shares = torch.ones_like(within)
        shares[-1] = COLOUR_WEIGHT * _colour_relevance(within, between, counts)
        squares = shares / shares.sum() / (within + between).clamp_min(MIN_VARIANCE)
        return squares.sqrt().repeat_interleave(torch.tensor(self._widths))


def _cholesky(scatter: Tensor, penalty: float) -> Tensor:
    """Adds the penalty, or a larger one if a correction has subtracted what was never added."""
    scatter.diagonal().add_(penalty)
    factor: Tensor
    factor, failed = torch.linalg.cholesky_ex(scatter)
    return _cholesky(scatter, 4 * penalty) if failed else factor


def _gains(means: Tensor, counts: Tensor, within: float) -> Tensor:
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
        separations = torch.cdist(means, means).square() / by_chance
        outnumbered = (1 - counts[:, None] / counts).clamp_min(0)
        doubts = (outnumbered * -(separations / DISTINCT).clamp(1e-3, 1).log()).amax(1)
        boosts *= (-DOUBT * doubts / counts).exp()
    gains: Tensor = 1 + boosts
    return gains


def _colour_relevance(within: Tensor, between: Tensor, counts: Tensor) -> float:
    """Compares colour's Fisher ratio with the other blocks'. Returns at most 1."""
    samples, classes = float(counts.sum()), len(counts)
    if classes in (1, samples):
        return 1
    noise = (within * samples / (samples - classes)).clamp_min(MIN_VARIANCE)
    by_chance = (1 / counts).mean()  # The means of a few samples differ, even within one class.
    ratios = (between * classes / (classes - 1) / noise - by_chance).clamp_min(1e-3)
    return min(1, float(ratios[-1] / ratios[:-1].mean()))
