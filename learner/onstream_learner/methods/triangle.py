"""A symmetric matrix in little more than half the memory."""

from torch import Tensor

BAND = 128  # rows


class Triangle:
    """Keeps bands of rows, each as far as the diagonal."""

    def __init__(self, matrix: Tensor) -> None:
        self._side = len(matrix)
        starts = range(0, self._side, BAND)
        self._bands = {n: matrix[n : n + BAND, : n + BAND].clone() for n in starts}

    @property
    def bands(self) -> list[Tensor]:
        return [*self._bands.values()]

    def add_product(self, left: Tensor, right: Tensor) -> None:
        """Adds `left.T @ right`, which must be symmetric."""
        for n, band in self._bands.items():
            band.addmm_(left.T[n : n + BAND], right[:, : n + BAND])

    def whole(self) -> Tensor:
        matrix = self._bands[0].new_empty(self._side, self._side)
        for n, band in self._bands.items():
            matrix[n : n + BAND, : n + BAND] = band
            matrix[:n, n : n + BAND] = band[:, :n].T
        return matrix
