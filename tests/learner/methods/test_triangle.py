import numpy as np

from onstream_learner.methods.triangle import BAND, Triangle


def test_it_is_the_whole_matrix_in_under_three_fifths_of_the_memory():
    side = 6 * BAND + 5
    one, other = np.random.default_rng(0).integers(-9, 9, (2, 4, side)).astype(float)
    triangle, expected = Triangle(one.T @ one), one.T @ one - other.T @ other
    np.testing.assert_array_equal(triangle.rounded_sum(-other, other), expected)
    triangle.add_product(-other, other)
    np.testing.assert_array_equal(triangle.whole(), expected)
    np.testing.assert_array_equal(triangle.diagonal(), expected.diagonal())
    assert sum(band.size for band in triangle.bands) < 0.6 * side**2
