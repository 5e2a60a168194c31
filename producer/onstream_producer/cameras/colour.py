"""Converts HDR and wide-gamut video to sRGB, by ITU-R BT.2100 and BT.2408.

FFmpeg's scaler can do this too, but first spends seconds on a table for each size of picture.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from onstream_core.images.colour import D65, HDR_TRANSFERS, WIDE_PRIMARIES

PQ, HLG = HDR_TRANSFERS
SRGB_PRIMARIES = (0.64, 0.33), (0.30, 0.60), (0.15, 0.06)
WHITE_NITS, HLG_NITS, PQ_NITS = 203, 1000, 10_000  # white paper, and each signal's peak
HLG_GAMMA = 1.2
KNEE = 0.8  # the share of white above which HDR's highlights are compressed
LEVELS = 65_535


def passes_for_srgb(primaries: int, transfer: int) -> bool:
    """Both are codes of ITU-T H.273."""
    return primaries not in WIDE_PRIMARIES and transfer not in HDR_TRANSFERS


def to_srgb(pixels: NDArray[np.uint16], primaries: int, transfer: int) -> NDArray[np.uint8]:
    light = _linear_levels(transfer).take(pixels)  # [height, width, 3]; white is 1
    to_xyz, to_srgb_primaries = _matrices(primaries)
    if transfer == HLG:  # Its signal is the scene's light, to which a display adds contrast.
        light *= (HLG_NITS / WHITE_NITS * (light @ to_xyz[1]) ** (HLG_GAMMA - 1))[..., None]
    light = light @ to_srgb_primaries
    if transfer in HDR_TRANSFERS:  # The three channels are dimmed alike, which keeps the hue.
        red, green, blue = np.moveaxis(light, 2, 0)
        excess = np.maximum(np.maximum(red, green), np.maximum(blue, KNEE)) - KNEE
        shown = KNEE + (1 - KNEE) * excess / (excess + 1 - KNEE)
        light *= (shown / (KNEE + excess))[..., None]
    levels: NDArray[np.uint16] = (light.clip(0, 1) * LEVELS).astype(np.uint16)
    return _srgb_levels()[levels]


@cache
def _linear_levels(transfer: int) -> NDArray[np.float32]:
    signal = np.linspace(0, 1, LEVELS + 1)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = ratio ** (1 / 0.1593017578125) * PQ_NITS / WHITE_NITS
    elif transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, bright)
    else:  # As in all other video, greys keep their levels.
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return np.asarray(light, np.float32)


@cache
def _srgb_levels() -> NDArray[np.uint8]:
    halfway = ((np.arange(255) + 0.5) / 255 * LEVELS).astype(int)
    thresholds = _linear_levels(0)[halfway]
    return np.searchsorted(thresholds, np.linspace(0, 1, LEVELS + 1)).astype(np.uint8)


@cache
def _matrices(primaries: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """To XYZ for a column of light, and to sRGB's primaries for a row."""
    to_xyz = _to_xyz(WIDE_PRIMARIES.get(primaries, SRGB_PRIMARIES))
    converting = np.linalg.solve(_to_xyz(SRGB_PRIMARIES), to_xyz)
    return to_xyz.astype(np.float32), np.ascontiguousarray(converting.T, np.float32)


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, D65)]).T
    return np.asarray(xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3]), np.float64)
