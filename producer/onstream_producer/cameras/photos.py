"""Frames that arrive as image files. Each is decoded only if it is looked at, and no larger."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from av.video.reformatter import VideoReformatter
from PIL import Image

from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.config.settings import MB
from onstream_core.errors import SampleError, TooLargeError
from onstream_core.wire.layout import Region
from onstream_producer.cameras.errors import DamagedFrameError, VideoError, too_many_pixels
from onstream_producer.cameras.pictures import box_of

START = b"\xff\xd8\xff"
START_OR_END = re.compile(b"\xff(?:\xd8\xff|\xd9)")
SEGMENT = re.compile(b"\xff[\xc0-\xcf\xdb-\xfe](..)", re.DOTALL)  # of the header, with its length

Size = tuple[int, int]


class Photo:
    """`upright` is shared by a camera's photos, and has the last stored size as it is shown."""

    is_keyframe = True

    def __init__(self, data: bytes, limits: Limits, upright: dict[Size, Size]) -> None:
        self._data, self._limits, self._upright = data, limits, upright
        self._size: Size | None = None

    @property
    def size(self) -> Size:
        if not self._size:
            stored = images.dimensions(self._data)
            if stored not in self._upright:
                self._measure(stored)
            self._size = self._upright[stored]
        return self._size

    def _measure(self, stored: Size) -> None:
        """Only the decoder knows whether it turns the image."""
        if math.prod(stored) > self._limits.max_megapixels * 1e6:
            raise too_many_pixels(self._limits)
        width, height = self._load(min(stored) // 8 or 1).size
        is_turned = (width - height) * (stored[0] - stored[1]) < 0
        self._upright.clear()
        self._upright[stored] = stored[::-1] if is_turned else stored

    def crops(
        self, regions: Sequence[Region], scale: float, reformatter: VideoReformatter
    ) -> list[Image.Image]:
        image = self._load(math.ceil(scale * min(self.size)))
        return [image.crop(box_of(region, *image.size)) for region in regions]

    def _load(self, side: int) -> Image.Image:
        try:
            return images.load(self._data, side, self._limits)
        except TooLargeError as error:
            raise VideoError(str(error)) from None
        except SampleError as error:
            raise DamagedFrameError(f"its frames cannot be decoded: {error}") from None


def split_jpegs(chunks: Iterable[bytes], limits: Limits) -> Iterator[bytes]:
    """Each JPEG file in a stream, as soon as it has ended.

    Cameras get the boundaries and lengths of Motion JPEG wrong in many ways, so only the files'
    own markers are read. A file with no end marker ends where the next one starts.
    """
    buffer, position, unused = bytearray(), 0, 0
    is_in_file = is_in_header = False
    for chunk in chunks:
        buffer += chunk
        unused += len(chunk)
        while position + 2 <= len(buffer):
            if is_in_header:  # It may hold a thumbnail, which has markers of its own.
                if position + 4 > len(buffer):
                    break
                if segment := SEGMENT.match(buffer, position):
                    position += 2 + int.from_bytes(segment[1])
                elif buffer.startswith(b"\xff\xff", position):  # padding
                    position += 1
                else:
                    is_in_header = False
            elif marker := START_OR_END.search(buffer, position):
                is_start = marker[0] == START
                end = marker.start() if is_start else marker.end()
                if is_in_file:
                    yield bytes(buffer[:end])
                    unused = len(buffer) - end
                del buffer[:end]
                is_in_file = is_in_header = is_start
                position = 2 if is_start else 0
            else:
                position = len(buffer) - 2  # A marker may be split between two chunks.
                break
        _check_length(unused, limits)
    if is_in_file:
        yield bytes(buffer)


def whole_file(chunks: Iterable[bytes], limits: Limits) -> Iterator[bytes]:
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        _check_length(len(buffer), limits)
    yield bytes(buffer)


def _check_length(length: int, limits: Limits) -> None:
    if length > limits.max_upload_mb * MB:
        raise VideoError(
            f"it sent {limits.max_upload_mb:g} MB without a whole frame: "
            "check the URL, or raise max_upload_mb if one frame is that large"
        )
