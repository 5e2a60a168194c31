import torch

from onstream_learner.methods.triangle import BAND, Triangle


def test_it_is_the_whole_matrix_in_under_three_fifths_of_the_memory():
    side, rng = 6 * BAND + 5, torch.Generator().manual_seed(0)
    one, other = torch.randint(-9, 9, (2, 4, side), generator=rng).double()
    triangle = Triangle(one.T @ one)
    triangle.add_product(-other, other)
    assert torch.equal(triangle.whole(), one.T @ one - other.T @ other)
    assert sum(band.numel() for band in triangle.bands) < 0.6 * side**2
