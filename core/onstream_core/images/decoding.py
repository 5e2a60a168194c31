"""The one decoder. Training and serving both see an image upright, in sRGB and uncropped."""

import io
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import TypeVar

from PIL import ExifTags, Image

from onstream_core.config.limits import Limits
from onstream_core.config.settings import MB
from onstream_core.errors import SampleError, TooLargeError
from onstream_core.images import colour, formats, opening, resizing
from onstream_core.images.budget import PROCESS_BUDGET
from onstream_core.images.header import Header
from onstream_core.images.resizing import Pixels

Result = TypeVar("Result")

MAX_SIDE = 100_000
RECORD_BYTES = 900_000  # leaves room for headers within the 1 MiB that brokers allow by default
RECORD_PIXELS = 4096 * 4096
SHRUNK_SIDE = 1024
QUICK_TO_DECODE = 8000  # bytes; a smaller file is decoded faster than it is handed to a thread
SMALL_SIDE = 256
STRIP_PIXELS = 500_000

UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ROWS_BECOME_COLUMNS = (5, 6, 7, 8)
FIRST_ROW_GOES_LAST = (3, 4, 6, 7)

log = logging.getLogger(__name__)


def decode(source: bytes | Image.Image, size: int, limits: Limits) -> Pixels:
    """Returns an image file, or an image that is already open, as `size` × `size` pixels."""
    return _process(source, 2 * size, limits, lambda image: resizing.resize(image, size))


def decode_small(files: Mapping[int, bytes], size: int, limits: Limits) -> dict[int, Pixels]:
    """Returns what `decode` would for each small image, faster, and leaves out the others."""
    loaded = {}
    for key, file in files.items():
        with suppress(Exception):  # `decode` says what is wrong with it.
            header = opening.open_file(file, 2 * size, limits.bit_depth)
            if max(header.width, header.height) <= SMALL_SIDE and header.memory <= MB:
                _check_size(header, header.memory, limits)
                (image := header.load()).load()
                is_plain = image.mode in ("L", "RGB") and not image.info
                loaded[key] = image if is_plain else _upright_rgb(image)
    return resizing.resize_all(loaded, size)


def sample(data: bytes, size: int, limits: Limits) -> Pixels:
    """Returns `size` × `size` of the image's own pixels, without blending any."""
    nearest = Image.Resampling.NEAREST
    return _process(data, 2 * size, limits, lambda image: resizing.resize(image, size, nearest))


def fit_record(data: bytes, limits: Limits) -> bytes:
    """Returns `data`, or the image as a smaller JPEG if it has too many bytes or pixels."""
    side = SHRUNK_SIDE
    while len(data) > RECORD_BYTES or math.prod(dimensions(data)) > RECORD_PIXELS:
        data, side = shrink(data, side, limits), side // 2
    return data


def shrink(data: bytes, side: int, limits: Limits, format: str = "JPEG") -> bytes:
    """Returns a file of the image, upright, in sRGB, and at most `side` pixels each way."""

    def save_thumbnail(image: Image.Image) -> bytes:
        image.thumbnail((side, side))
        image.info.clear()  # Pillow would copy some of it into the new file.
        return encode(image, format)

    return _process(data, side, limits, save_thumbnail)


def load(data: bytes, side: int, limits: Limits) -> Image.Image:
    """Returns the image upright and in sRGB. A JPEG may be reduced, to no less than `side`."""
    return _process(data, side, limits, lambda image: image)


def encode(picture: Image.Image, format: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, format, quality=90)
    return file.getvalue()


def dimensions(data: bytes) -> tuple[int, int]:
    """Returns the width and height, or zeros for a file that the learner will reject unread."""
    with suppress(Exception):
        header = opening.open_file(data, 1, None)
        return header.width, header.height
    return 0, 0


def _process(
    source: bytes | Image.Image,
    side: int,
    limits: Limits,
    reduce: Callable[[Image.Image], Result],
) -> Result:
    """Decodes an image within the memory budget, and returns what `reduce` makes of it.

    The full-size pixels are freed before the reservation ends. So a failure is raised as a new
    error: the first one's traceback would keep the pixels for as long as the caller kept it.
    """
    with ExitStack() as reservation:
        try:
            return reduce(_upright_rgb(_load(source, side, limits, reservation)))
        except Image.DecompressionBombError:
            failure: SampleError = _too_many_pixels(limits)
        except SampleError as error:
            failure = type(error)(*error.args)
        except Exception as error:  # The decoders raise a dozen types on damaged files.
            log.debug("an image could not be decoded: %s", repr(error))
            failure = SampleError(formats.DAMAGED)
    raise failure


def _load(
    source: bytes | Image.Image, side: int, limits: Limits, reservation: ExitStack
) -> Image.Image:
    if isinstance(source, bytes):
        header = opening.open_file(source, side, limits.bit_depth)
    else:
        header = opening.open_image(source, limits.bit_depth)
    # Resizing a very narrow image makes it wider before it makes it shorter.
    memory = max(header.memory, 2 * side * max(header.width, header.height))
    _check_size(header, memory, limits)
    reservation.enter_context(PROCESS_BUDGET.reserve(memory, limits.max_decode_mb * MB))
    image = header.load()
    image.load()
    return image


def _check_size(header: Header, memory: int, limits: Limits) -> None:
    size = f"{header.width:,} × {header.height:,} pixels"
    if header.width * header.height > limits.max_megapixels * 1e6:
        raise _too_many_pixels(limits)
    if max(header.width, header.height) > MAX_SIDE:
        raise TooLargeError(f"the image is {size}, and no side may exceed {MAX_SIDE:,}: shrink it")
    if memory > limits.max_decode_mb * MB:
        raise TooLargeError(
            f"the image is {size}, and decoding it needs {-(-memory // MB):,} MB of memory: "
            f"shrink it, or raise max_decode_mb from {limits.max_decode_mb:g}"
        )


def _too_many_pixels(limits: Limits) -> TooLargeError:
    return TooLargeError(
        f"the image has more than {limits.max_megapixels:g} megapixels: "
        "shrink it, or raise max_megapixels"
    )


def _upright_rgb(image: Image.Image) -> Image.Image:
    """Converts a strip of rows at a time, so that there is only one full-size copy."""
    orientation = _orientation(image)
    if orientation not in UPRIGHT and colour.is_plain_srgb(image):
        return image
    (width, height), is_turned = image.size, orientation in ROWS_BECOME_COLUMNS
    upright = Image.new("RGB", (height, width) if is_turned else (width, height), None)
    rows = max(1, STRIP_PIXELS // width)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        strip = colour.to_srgb(image.crop((0, top, width, bottom)))
        if orientation in UPRIGHT:
            strip = strip.transpose(UPRIGHT[orientation])
        offset = height - bottom if orientation in FIRST_ROW_GOES_LAST else top
        upright.paste(strip, (offset, 0) if is_turned else (0, offset))
    return upright


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Damaged metadata of any kind leaves the image as it is stored.
        return int(image.getexif()[ExifTags.Base.Orientation])
    return 1
