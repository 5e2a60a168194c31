"""Small tensor operations. None of them makes the host wait for the device."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


def with_rows(tensor: Tensor, rows: int, fill: float = 0.0) -> Tensor:
    """Returns `tensor` extended to `rows` rows with the value `fill`."""
    return torch.cat([tensor, tensor.new_full((rows - len(tensor), *tensor.shape[1:]), fill)])


def mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    """Returns the mean of the chosen values, or 0 if there are none."""
    return (values * chosen).sum() / chosen.sum().clamp_min(1)
