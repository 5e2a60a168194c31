"""Resizes grey or RGB images to square arrays of RGB pixels, singly or in batches."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]  # [height, width, 3], with a leading axis for a batch

FILTER = Image.Resampling.BILINEAR


def resize(image: Image.Image, size: int, filter: Image.Resampling = FILTER) -> Pixels:
    return np.array(image.resize((size, size), filter).convert("RGB"))


def resize_all(images: Mapping[int, Image.Image], size: int) -> dict[int, Pixels]:
    """Returns the same pixels as `resize`, under the same keys. The arrays may be views."""
    resized: dict[int, Pixels] = {}
    squares: defaultdict[tuple[str, int], dict[int, Image.Image]] = defaultdict(dict)
    for key, image in images.items():
        width, height = image.size
        if width == height:
            squares[image.mode, width][key] = image
        else:
            resized[key] = resize(image, size)
    for alike in squares.values():
        resized.update(zip(alike, _resize_squares([*alike.values()], size), strict=True))
    return resized


def _resize_squares(images: list[Image.Image], size: int) -> Pixels:
    """Pillow resizes a square's rows and then its columns, so one call can do either for many.

    The images lie one below another while their rows are resized, and then side by side.
    """
    mode, side, count = images[0].mode, images[0].width, len(images)
    sheet = Image.new(mode, (side, count * side), None)
    for n, image in enumerate(images):
        sheet.paste(image, (0, n * side))
    rows = np.asarray(sheet.resize((size, count * side), FILTER)).reshape(count, side, -1)
    if side != size:
        sheet = Image.frombytes(mode, (count * size, side), rows.swapaxes(0, 1).tobytes())
        rows = np.asarray(sheet.resize((count * size, size), FILTER))
        rows = rows.reshape(size, count, -1).swapaxes(0, 1)
    return np.stack([rows] * 3, axis=3) if mode == "L" else rows.reshape(count, size, size, 3)
