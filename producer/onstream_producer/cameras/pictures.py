"""Turns a frame into upright sRGB pictures of its regions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from av.video.reformatter import VideoReformatter
from PIL import Image

from onstream_core.wire.layout import WHOLE, Region
from onstream_producer.cameras.errors import VideoError
from onstream_producer.settings import Crop


class Frame(Protocol):
    @property
    def size(self) -> tuple[int, int]:
        """The width and height at which a player shows it."""

    def crops(
        self, regions: Sequence[Region], scale: float, reformatter: VideoReformatter
    ) -> list[Image.Image]:
        """Each region, upright and in sRGB, at no less than `scale` of its size."""


class TimedFrame(NamedTuple):
    frame: Frame
    seconds: float  # from the start of a recording, or by the monotonic clock for a live source


class Scaler:
    """Makes pictures of at most `side` pixels each way.

    The frame is shrunk and converted once, as far as its smallest region allows.
    """

    def __init__(self, side: int) -> None:
        self._side = side
        self._reformatter = VideoReformatter()  # keeps its tables from one frame to the next

    def pictures(self, frame: Frame, regions: Sequence[Region]) -> Iterator[Image.Image]:
        if not regions:
            return
        width, height = frame.size
        shortest = min(max(each.width * width, each.height * height) for each in regions)
        for picture in frame.crops(regions, min(self._side / shortest, 1), self._reformatter):
            picture.thumbnail((self._side, self._side), Image.Resampling.BOX)
            yield picture


def box_of(region: Region, width: int, height: int) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of a region in a picture of this size."""
    left, right = _span(region.x, region.width, width)
    top, bottom = _span(region.y, region.height, height)
    return left, top, right, bottom


def _span(start: float, length: float, pixels: int) -> tuple[int, int]:
    first = min(round(start * pixels), pixels - 1)
    return first, min(first + max(round(length * pixels), 1), pixels)


def region_of(crop: Crop | None, frame: Frame) -> Region:
    if not crop:
        return WHOLE
    width, height = frame.size
    if crop.x + crop.width > width or crop.y + crop.height > height:
        raise VideoError(
            f"crop {crop} reaches outside its {width}×{height} picture: "
            "give X,Y,WIDTH,HEIGHT in pixels"
        )
    return Region(crop.x / width, crop.y / height, crop.width / width, crop.height / height)
