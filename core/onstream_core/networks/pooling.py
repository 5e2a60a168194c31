"""What makes up a frozen backbone's features. `features.py` and `dinov2.py` both follow it.

A backbone's last layer has learned to ignore colour and texture, which are often all that tells
two products or two defects apart. So the features are blocks of length 1: the output, some inner
layers that are pooled over the image, and a colour histogram.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from onstream_core.networks.model import Floats

DEPTHS = (0.25, 0.5, 0.75, 1.0)  # of the inner layers, as shares of the backbone's depth
MAX_INNER_WIDTH = 1536  # Deeper layers are left out beyond this, to keep the head quick.
FOCUS = 0.45  # the deviation of the bell that pools a layer, where the image spans −1 to 1
HUES, SATURATIONS, VALUES = 32, 6, 2
COLOUR_WIDTH = HUES * SATURATIONS * VALUES
PATCH_DEPTHS = (0.4, 0.75)  # of the layers that are added up to give the patch tokens


def layers_at(depths: Sequence[float], count: int) -> list[int]:
    return sorted({math.ceil(depth * count) - 1 for depth in depths})


def pooled_layers(widths: Sequence[int]) -> list[int]:
    """Takes the width of each of the backbone's layers."""
    layers = layers_at(DEPTHS, len(widths))
    totals = accumulate(widths[n] for n in layers)
    return [n for n, total in zip(layers, totals, strict=True) if total <= MAX_INNER_WIDTH]


def bell(rows: int, columns: int) -> Floats:
    """Weights that add up to 1, and favour the middle, where the subject is."""
    down, across = (np.exp(-0.5 * (np.linspace(-1, 1, n) / FOCUS) ** 2) for n in (rows, columns))
    weights: Floats = np.outer(down / down.sum(), across / across.sum()).astype(np.float32)
    return weights
