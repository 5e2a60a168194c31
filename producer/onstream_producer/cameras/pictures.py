"""Turns a decoded frame into upright RGB pictures of its regions."""

from collections.abc import Iterator, Sequence

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from onstream_core.wire.layout import WHOLE, Region
from onstream_producer.cameras.decoding import VideoError
from onstream_producer.settings import Crop


class Scaler:
    """Makes pictures of at most `side` pixels each way.

    The frame is shrunk and converted once, as far as its smallest region allows.
    """

    def __init__(self, side: int) -> None:
        self._side = side
        self._reformatter = VideoReformatter()  # keeps its tables from one frame to the next

    def pictures(self, frame: av.VideoFrame, regions: Sequence[Region]) -> Iterator[Image.Image]:
        if not regions:
            return
        width, height = upright_size(frame)
        shortest = min(max(each.width * width, each.height * height) for each in regions)
        scale = min(self._side / shortest, 1)
        size = max(round(frame.width * scale), 1), max(round(frame.height * scale), 1)
        small = self._reformatter.reformat(frame, *size, "rgb24", interpolation="AREA", threads=1)
        upright = np.rot90(small.to_ndarray(), round(frame.rotation / 90))
        for x, y, across, down in regions:
            rows, columns = _span(y, down, upright.shape[0]), _span(x, across, upright.shape[1])
            picture = Image.fromarray(upright[rows, columns])
            picture.thumbnail((self._side, self._side), Image.Resampling.BOX)
            yield picture


def _span(start: float, length: float, pixels: int) -> slice:
    first = min(round(start * pixels), pixels - 1)
    return slice(first, first + max(round(length * pixels), 1))


def region_of(crop: Crop | None, frame: av.VideoFrame) -> Region:
    if not crop:
        return WHOLE
    width, height = upright_size(frame)
    if crop.x + crop.width > width or crop.y + crop.height > height:
        raise VideoError(
            f"crop {crop} reaches outside its {width}×{height} picture: "
            "give X,Y,WIDTH,HEIGHT in pixels"
        )
    return Region(crop.x / width, crop.y / height, crop.width / width, crop.height / height)


def upright_size(frame: av.VideoFrame) -> tuple[int, int]:
    """A phone stores an upright video on its side, with the angle by which to turn it."""
    return (frame.height, frame.width) if frame.rotation % 180 else (frame.width, frame.height)
