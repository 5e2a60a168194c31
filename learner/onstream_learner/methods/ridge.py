"""Class-weighted ridge regression onto the labels, from running sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onstream_core.networks.model import MASKED, Floats
from onstream_learner.methods.triangle import Doubles
from onstream_learner.state import State

SAVED = ("counts", "totals", "products")
PENALTIES = np.logspace(-3, 2, 21)  # in units of the mean variance
FEW_SAMPLES = 4  # The scores of a class with this many samples are doubled.
SHARPNESS = 10  # turns scores, which are near 0 or 1, into logits
TINY = 1e-12


class Ridge:
    """Weighs every class equally, and assumes that all classes share one covariance.

    That assumption lets it keep one matrix of products, and not one for each class.
    """

    def __init__(self, width: int) -> None:
        self.counts = np.zeros(0)  # by row
        self.totals = np.zeros((0, width))
        self.products = np.zeros((width, width))
        self._solved: tuple[Floats, Floats] | None = None

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes + self.totals.nbytes + self._products_bytes()

    def add(self, features: NDArray[Any], row: int, weight: int = 1) -> None:
        if row == len(self.counts):
            self.counts, self.totals = (
                np.append(self.counts, 0),
                np.pad(self.totals, ((0, 1), (0, 0))),
            )
        x = features.astype(np.float64)
        self.counts[row] += weight
        self.totals[row] += weight * x
        self._add_product(x, weight)
        self._solved = None

    def retire(self, row: int, into: int | None) -> None:
        """Merge or drop a class. A dropped class's scatter stays in the shared covariance."""
        count, total = self.counts[row], self.totals[row]
        if into is not None:
            self.counts[into] += count
            self.totals[into] += total
        elif count:
            self._subtract_mean(total, count)
        self.counts[row] = self.totals[row] = 0
        self._solved = None

    def solve(self) -> tuple[Floats, Floats]:
        """Returns a linear head's weight and bias. A class with no samples is never predicted."""
        if self._solved is None:
            weight, bias = np.zeros_like(self.totals), np.full_like(self.counts, MASKED)
            if (present := self.counts > 0).any():
                fitted = self._fit(self.counts[present], self.totals[present])
                weight[present], bias[present] = fitted
            self._solved = weight.astype(np.float32), bias.astype(np.float32)
        return self._solved

    def _add_product(self, x: Doubles, weight: int) -> None:
        self.products += np.outer(x, weight * x)

    def _subtract_mean(self, total: Doubles, count: float) -> None:
        self.products -= np.outer(total, total / count)

    def _products_bytes(self) -> int:
        return self.products.nbytes

    def _fit(self, counts: Doubles, totals: Doubles) -> tuple[Doubles, Doubles]:
        samples, classes, means = counts.sum(), len(counts), totals / counts[:, None]
        centre = means.mean(0)
        offsets = means - centre
        within = (self.products - totals.T @ means) / samples
        between = offsets.T @ offsets / classes
        variances, axes = np.linalg.eigh(within + between)
        variances = variances.clip(0)
        with_labels = axes.T @ offsets.T / classes  # covariances [axes, classes]

        # The best penalty differs widely between data sets. Generalised cross-validation finds it.
        penalties = PENALTIES[:, None] * variances.mean()
        inverses = 1 / (variances + penalties + TINY)  # [penalties, axes]
        explained = ((2 - variances * inverses) * inverses) @ (with_labels**2).sum(1)
        free = 1 - (inverses @ variances + 1) / samples
        errors = (1 - 1 / classes - explained) / free.clip(TINY) ** 2
        weight = (axes @ (inverses[errors.argmin(), :, None] * with_labels)).T
        bias = 1 / classes - weight @ centre

        # The mean of a few samples is partly noise, which a new sample of the class does not share.
        gains = 1 + FEW_SAMPLES / counts
        gains *= SHARPNESS / gains.min()
        return weight * gains[:, None], bias * gains

    def state(self) -> State:
        return {name: {"data": getattr(self, name)} for name in SAVED}

    def restore(self, state: State) -> None:
        for name in SAVED:
            setattr(self, name, state[name]["data"].copy())
