"""Compresses images to a fixed quarter of their bytes, in a form that any device unpacks quickly.

An image becomes brightness, and two planes of colour at half the resolution (YCoCg 4:2:0). Those
are laid out on one canvas, and cut into 4×4 blocks. As in the BC4 texture format, a block is one
64-bit word: its least and greatest values, and for each pixel one of eight levels between the two.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from onstream_core.images import Pixels

MAX_LEVEL = 7  # the highest level, and the mask of its three bits
SHIFTS = (16, 64, 3)  # the range of the levels' bit positions in a word, after the two bytes
GREY = 128  # the value of no colour, in a colour plane


class BC4:
    dtype = torch.int64

    @staticmethod
    def length(side: int) -> int:
        return _padded(side) ** 2 * 3 // 32

    @staticmethod
    def flops(side: int) -> int:
        """Unpacking has no matrix products."""
        return 0

    def __init__(self, side: int, device: torch.device) -> None:
        self._side = side

    def pack(self, pixels: Pixels) -> NDArray[np.int64]:
        """[n, side, side, 3] → [n, length]."""
        count, side = len(pixels), _padded(pixels.shape[1])
        if side > pixels.shape[1]:
            lines = np.arange(side).clip(max=pixels.shape[1] - 1)
            pixels = pixels[:, lines][:, :, lines]
        # The images become the last axis, so that NumPy works on long runs of values.
        red, green, blue = pixels.transpose(3, 1, 2, 0).astype(np.int16, order="C")
        purple, green = red + blue, 2 * green
        colour = np.hstack([2 * (red - blue), green - purple])
        colour = colour[::2] + colour[1::2]
        colour = (colour[:, ::2] + colour[:, 1::2] + 8) // 16 + GREY
        canvas = np.vstack([(purple + green + 2) // 4, np.minimum(colour, 255)])
        blocks = canvas.reshape(-1, 4, side // 4, 4, count).transpose(1, 3, 0, 2, 4).reshape(16, -1)
        low, high = blocks.min(0), blocks.max(0)
        span = np.maximum(high - low, 1)
        # Integer division is slow, and float32 is exact for numbers this small.
        levels = (((blocks - low) * MAX_LEVEL + span // 2) / span.astype(np.float32)).astype(
            np.int16
        )
        for bits, kind in (3, np.int16), (6, np.int16), (12, np.int32), (24, np.int64):
            levels = levels[::2] | levels[1::2].astype(kind, copy=False) << bits  # Join neighbours.
        packed = levels[0] << SHIFTS[0] | high.astype(np.int64) << 8 | low
        return np.ascontiguousarray(packed.reshape(-1, count).T)

    def unpack(self, packed: Tensor) -> Tensor:
        """[n, length] → uint8 [n, side, side, 3]."""
        side, whole, packed = self._side, _padded(self._side), packed[..., None]
        levels = packed >> torch.arange(*SHIFTS, device=packed.device) & MAX_LEVEL
        blocks = (packed & 255).float().lerp((packed >> 8 & 255).float(), levels / MAX_LEVEL)
        canvas = (
            blocks.view(-1, whole * 3 // 8, whole // 4, 4, 4)
            .transpose(2, 3)
            .flatten(3)
            .flatten(1, 2)
        )
        brightness, colour = (
            canvas[:, :whole],
            canvas[:, whole:].unflatten(2, (2, -1)).transpose(1, 2),
        )
        orange, green = interpolate(colour - GREY, scale_factor=2, mode="bilinear").unbind(1)
        purple = brightness - green
        pixels = torch.stack([purple + orange, brightness + green, purple - orange], dim=3)
        return pixels[:, :side, :side].round().clamp(0, 255).byte()


def _padded(side: int) -> int:
    """Round up to a multiple of 8, so that the half-size colour planes are whole blocks too."""
    return -(-side // 8) * 8
