"""Features that need no model: they find the near-copies among frames that come before any."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onstream_core.networks.model import Floats

SPACE = "pixels"
SIDE = 24
# Thumbnails this close differ by 3.6 of 255 levels, as a root mean square.
COPY_DISTANCE = 0.001
# A small item hardly moves that mean, and a whole group may get one label. So no one value of two
# near-copies may differ by more than this either.
COPY_LEVELS = 12


def of(thumbnail: NDArray[Any]) -> Floats:
    """Each value becomes a point on a half circle.

    So cosine distance follows the squared difference of two thumbnails. On the values themselves,
    it would not tell a dark scene from a bright one.
    """
    angles = thumbnail.ravel().astype(np.float32) * (np.pi / 255)
    return np.concatenate([np.cos(angles), np.sin(angles)])


def levels(features: NDArray[Any]) -> NDArray[np.int16]:
    """The thumbnail's values, in one row."""
    cosines, sines = np.split(features.astype(np.float32), 2)
    angles = np.abs(np.arctan2(sines, cosines))
    values: NDArray[np.int16] = np.rint(angles * (255 / np.pi)).astype(np.int16)
    return values


def are_alike(first: NDArray[np.int16], second: NDArray[np.int16] | None) -> bool:
    if second is None or len(first) != len(second):
        return False
    return bool(np.abs(first - second).max(initial=0) <= COPY_LEVELS)
