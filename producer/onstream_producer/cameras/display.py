"""Shows a frame that FFmpeg decoded as a player would: with square pixels, upright and in sRGB."""

import struct
from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from onstream_core.wire.layout import Region
from onstream_producer.cameras import colour
from onstream_producer.cameras.pictures import box_of

MATRIX = struct.Struct("=2i4x2i")  # the four entries of a display matrix that turn and mirror


class DisplayedFrame:
    def __init__(self, frame: av.VideoFrame, sample_aspect_ratio: float = 1) -> None:
        self._frame = frame
        self._width = max(round(frame.width * sample_aspect_ratio), 1)
        # A phone stores a video as its sensor lay. The point (x, y) shows at (ax + cy, bx + dy).
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, c, d = MATRIX.unpack_from(bytes(matrix)) if matrix else (1, 0, 0, 1)
        self._is_transposed = abs(b) > abs(a)
        down, across = (b, c) if self._is_transposed else (d, a)
        self._mirrored_axes = tuple(axis for axis, step in enumerate((down, across)) if step < 0)

    @property
    def size(self) -> tuple[int, int]:
        size = self._width, self._frame.height
        return size[::-1] if self._is_transposed else size

    def crops(
        self, regions: Sequence[Region], scale: float, reformatter: VideoReformatter
    ) -> list[Image.Image]:
        frame = self._frame
        size = max(round(self._width * scale), 1), max(round(frame.height * scale), 1)
        codes = frame.color_primaries, frame.color_trc
        is_srgb = colour.passes_for_srgb(*codes)
        format = "rgb24" if is_srgb else "rgb48le"
        small = reformatter.reformat(frame, *size, format, interpolation="AREA", threads=1)
        stored: NDArray[Any] = small.to_ndarray()
        upright = np.flip(
            stored.swapaxes(0, 1) if self._is_transposed else stored, self._mirrored_axes
        )
        boxes = (box_of(region, upright.shape[1], upright.shape[0]) for region in regions)
        parts = (upright[top:bottom, left:right] for left, top, right, bottom in boxes)
        return [Image.fromarray(p if is_srgb else colour.to_srgb(p, *codes)) for p in parts]
