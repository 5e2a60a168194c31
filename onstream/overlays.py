"""Writes heat maps as pictures, each laid over its photo."""

import io
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.networks.model import Floats

SIDE = 1024  # at most
COLOUR, MOST_OPAQUE = (255, 40, 0), 0.7


def write_overlay(folder: Path, stem: str, file: bytes, heat: Floats, limits: Limits) -> Path:
    """Returns the new file. One that exists is never replaced, since it may be a photo."""
    photo = Image.open(io.BytesIO(images.shrink(file, SIDE, limits))).convert("RGB")
    opacity = Image.fromarray((255 * MOST_OPAQUE * heat).astype(np.uint8))
    photo.paste(COLOUR, mask=opacity.resize(photo.size, Image.Resampling.BICUBIC))
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"{stem}{f'-{n}' * (n > 1)}.map.png" for n in itertools.count(1))
    photo.save(path := next(path for path in paths if not path.exists()))
    return path
