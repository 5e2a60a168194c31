"""Solves large positive definite systems in float32. NumPy's own solvers copy to float64."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from onstream_core.networks.model import Floats

BLOCK = 128

_thread_pools = cache(ThreadpoolController)  # Finding them takes longer than a small solve.


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """More threads change the last bits, and on a busy machine spin for each small product."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


class Cholesky:
    """Overwrites `matrix`. Raises `LinAlgError` if that is not positive definite."""

    def __init__(self, matrix: Floats) -> None:
        self._lower, self._blocks = matrix, list[tuple[int, int, Floats]]()
        for start in range(0, len(matrix), BLOCK):
            end = start + BLOCK
            column = (
                matrix[start:, start:end] - matrix[start:, :start] @ matrix[start:end, :start].T
            )
            inverse = np.linalg.inv(np.linalg.cholesky(column[:BLOCK]))
            matrix[end:, start:end] = column[BLOCK:] @ inverse.T
            self._blocks.append((start, end, inverse))

    def solve(self, right: Floats) -> Floats:
        """Overwrites `right` [n, any] with the solution, and returns it."""
        lower = self._lower
        for start, end, inverse in self._blocks:
            right[start:end] = inverse @ (
                right[start:end] - lower[start:end, :start] @ right[:start]
            )
        for start, end, inverse in reversed(self._blocks):
            right[start:end] = inverse.T @ (
                right[start:end] - lower[end:, start:end].T @ right[end:]
            )
        return right
