"""Compresses images to a fixed eighth of their bytes, in a form that any device unpacks quickly.

An image becomes the cosine transforms of its brightness and of two planes of colour. The header
holds its mean colour, the strength of each band of frequencies, and a water level. From those,
both directions work out how many bits each coefficient has: one more for each 6 dB that its band
stands above the water. So each image spends its bits where it has detail, with no entropy coder.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from onstream_core.images import Pixels
from onstream_learner.tensors import upload

COLOURS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
BANDS = 9  # in each plane
HEADER = 3 + 3 * BANDS + 1  # bytes
OCTAVE = 12  # Strengths and the water level are logarithms, with this many steps to a bit.
STRENGTHS = 2 ** (np.arange(256) / OCTAVE - 4)
# By its bits, the step of a coefficient's quantiser, relative to the strength of its band. Zero is
# always a level: a regular pattern has few other coefficients, and would drown in rounding noise.
STEPS = np.array([0, 1.55, 1.05, 0.65, 0.39, 0.225, 0.125, 0.07, 0.04])
CREST = 3  # A band is at least as strong as its largest coefficient over this, or that would clip.
EXACT = 2**12  # Packing multiplies whole numbers, so its result cannot depend on the batch's size.


class DCT:
    dtype = torch.uint8

    @staticmethod
    def length(side: int) -> int:
        return max(3 * side**2 // 8, 2 * HEADER)

    @staticmethod
    def flops(side: int) -> int:
        """The cost of unpacking one image."""
        return 6 * side**2 * (2 * side + 3)

    def __init__(self, side: int, device: torch.device) -> None:
        self._side, self._length = side, self.length(side)
        cosines = np.cos(np.pi * np.outer(np.arange(side), np.arange(side) + 0.5) / side)
        cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
        self._forward = np.round(COLOURS * EXACT), np.round(cosines * EXACT)
        rings, self._ring_of, self._ring_sizes = np.unique(
            _rings(side), return_inverse=True, return_counts=True, axis=0
        )
        self._bands, self._handicaps = rings.T
        self._by_band = (bands := self._bands[self._ring_of]).argsort(kind="stable")
        self._band_starts = bands[self._by_band].searchsorted(np.arange(3 * BANDS))
        self._band_sizes = np.bincount(bands).clip(1)
        floats = (array.astype(np.float32) for array in (COLOURS, cosines, STRENGTHS, STEPS))
        tables = *floats, self._bands, self._handicaps, self._ring_of
        self._tables = [upload(np.ascontiguousarray(table), device) for table in tables]

    def pack(self, pixels: Pixels) -> NDArray[np.uint8]:
        """[n, side, side, 3] → [n, length]."""
        count, side, (colours, cosines) = len(pixels), self._side, self._forward
        planes = pixels.reshape(count, -1, 3).swapaxes(1, 2).astype(float, order="C")
        means = planes.mean(2).round()
        planes = (colours @ (planes - means[..., None])).reshape(count, 3, side, side)
        spectra = np.rint(cosines @ planes / EXACT) @ cosines.T
        values = np.rint(spectra.reshape(count, -1) * (4 / EXACT**2)) / 4
        powers = values.take(self._by_band, 1) ** 2
        typical = np.add.reduceat(powers, self._band_starts, 1) / self._band_sizes
        peak = np.maximum.reduceat(powers, self._band_starts, 1)
        strengths = STRENGTHS[1:].searchsorted(np.sqrt(np.maximum(typical, peak / CREST**2)))

        heights, water = strengths[:, self._bands] - self._handicaps, np.zeros((count, 1), int)
        room = 8 * (self._length - HEADER - 1)
        for bit in reversed(range(8)):  # Find the lowest level at which the coefficients fit.
            bits = _widths(heights - water - (2**bit - 1)) @ self._ring_sizes
            water[bits > room] += 2**bit
        widths = _widths(heights - water)
        steps = STRENGTHS[strengths[:, self._bands]] * STEPS[widths]

        image, place = widths.take(self._ring_of, 1).nonzero()
        widths, steps = (table[image, self._ring_of[place]] for table in (widths, steps))
        levels = np.rint(values[image, place] / steps) + (1 << widths - 1)
        starts = widths.cumsum() - widths
        starts += 8 * (image * self._length + HEADER) - starts[image.searchsorted(image)]
        shifted = levels.clip(0, (1 << widths) - 1).astype(int) << (starts & 7)
        pairs = np.bincount(starts >> 3, shifted, count * self._length).astype(int)  # of bytes
        packed = np.array(pairs + np.roll(pairs >> 8, 1), np.uint8).reshape(count, -1)
        packed[:, :HEADER] = np.hstack([means, strengths, water])
        return packed

    def unpack(self, packed: Tensor) -> Tensor:
        """[n, length] → uint8 [n, side, side, 3]."""
        colours, cosines, strength_of, step_of, bands, handicaps, ring_of = self._tables
        count, side = len(packed), self._side
        means, strengths, water, body = packed.long().tensor_split([3, HEADER - 1, HEADER], 1)
        strengths = strengths.index_select(1, bands)
        widths = ((strengths - water - handicaps) // OCTAVE).clamp(0, len(STEPS) - 1)
        steps = strength_of[strengths] * step_of[widths]
        widths, steps = (table.gather(1, ring_of.expand(count, -1)) for table in (widths, steps))
        starts, span = widths.cumsum(1) - widths, 1 << widths
        levels = (body | body.roll(-1, 1) << 8).gather(1, starts >> 3) >> (starts & 7) & span - 1
        spectra = (levels - (span >> 1)).float() * steps
        # Each product takes the last axis, so that it is one large product and not many small ones.
        planes = (spectra.view(-1, side) @ cosines).view(-1, side, side).mT.flatten(0, 1) @ cosines
        planes = colours.T @ planes.view(count, 3, side**2) + means[..., None]
        pixels = planes.round().clamp(0, 255).byte().view(count, 3, side, side)
        return pixels.permute(0, 3, 2, 1).contiguous()


def _rings(side: int) -> NDArray[np.int64]:
    """Returns each coefficient's band and its handicap in the contest for bits: [3 · side², 2].

    Within a band the handicap rises with frequency, so the bits in use change in small steps. The
    coefficients that share both form a ring, and are quantised alike.
    """
    frequency = np.add.outer(np.arange(side), np.arange(side)).ravel()
    place = (np.sqrt(frequency) - 1).clip(0) / (np.sqrt(1.6 * side) - 1) * BANDS
    band = place.astype(int).clip(max=BANDS - 1)
    handicap = ((place - band).clip(max=1) * OCTAVE / 2).astype(int)
    handicap[0] = 256  # The header has the mean.
    return np.concatenate([np.c_[band + plane * BANDS, handicap] for plane in range(3)])


def _widths(heights: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns the bits of coefficients that stand so high above the water."""
    return np.minimum(np.maximum(heights // OCTAVE, 0), len(STEPS) - 1)
