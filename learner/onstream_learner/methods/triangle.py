"""A symmetric matrix in little more than half the memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

BAND = 128  # rows

Doubles = NDArray[np.float64]


class Triangle:
    """Keeps bands of rows, each as far as the diagonal."""

    def __init__(self, matrix: Doubles) -> None:
        self._side = len(matrix)
        starts = range(0, self._side, BAND)
        self._bands = {n: matrix[n : n + BAND, : n + BAND].copy() for n in starts}

    @property
    def bands(self) -> list[Doubles]:
        return [*self._bands.values()]

    def diagonal(self) -> Doubles:
        return np.concatenate([band.diagonal(n) for n, band in self._bands.items()])

    def add_product(self, left: Doubles, right: Doubles) -> None:
        """Adds `left.T @ right`, which must be symmetric."""
        for n, band in self._bands.items():
            band += left.T[n : n + BAND] @ right[:, : n + BAND]

    def whole(self) -> Doubles:
        return self._joined(iter(self.bands), np.float64)

    def rounded_sum(self, left: Doubles, right: Doubles) -> NDArray[np.float32]:
        """What `add_product` would give, whole. Only the result is rounded to float32."""
        bands = self._bands.items()
        sums = (band + left.T[n : n + BAND] @ right[:, : n + BAND] for n, band in bands)
        return self._joined(sums, np.float32)

    def _joined(self, bands: Iterator[Doubles], kind: type) -> NDArray[Any]:
        matrix: NDArray[Any] = np.empty((self._side, self._side), kind)
        for n, band in zip(self._bands, bands, strict=True):
            matrix[n : n + BAND, : n + BAND] = band
            matrix[:n, n : n + BAND] = band[:, :n].T
        return matrix
