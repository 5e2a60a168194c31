import numpy as np
import pytest

from onstream_learner.linalg import BLOCK, Cholesky


@pytest.mark.parametrize("side", [1, BLOCK, 2 * BLOCK + 7])
def test_it_solves_as_numpy_does(side):
    points, right = np.random.default_rng(0).normal(size=(2, side, side)).astype(np.float32)
    matrix = points @ points.T / side + np.eye(side, dtype=np.float32)
    expected = np.linalg.solve(matrix, right[:, :3])
    assert Cholesky(matrix).solve(right[:, :3].copy()) == pytest.approx(expected, abs=1e-4)
