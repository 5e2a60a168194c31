"""The one decoder. Training and serving both see a picture upright, in RGB and uncropped."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from onstream_core.errors import SampleError, TooLargeError
from onstream_core.settings import Limits

Pixels = NDArray[np.uint8]  # [height, width, 3], with a leading axis for a batch

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
RECORD_BYTES = 900_000  # leaves room for headers within the 1 MiB that brokers allow by default
SHRUNK_SIDE = 1024


def decode(source: bytes | Image.Image, size: int, limits: Limits) -> Pixels:
    """An image file, or an image that is already open, as `size` × `size` pixels."""
    with _opened(source, limits) as image:
        return np.array(_upright_rgb(image).resize((size, size), Image.Resampling.BILINEAR))


def fit_record(data: bytes, limits: Limits) -> bytes:
    """`data` itself if a record can hold it, or else the same picture as a smaller JPEG."""
    side = SHRUNK_SIDE
    while len(data) > RECORD_BYTES:
        data, side = shrink(data, side, limits), side // 2
    return data


def shrink(data: bytes, side: int, limits: Limits, format: str = "JPEG") -> bytes:
    """The same picture, upright, and no larger than `side` either way."""
    with _opened(data, limits) as image:
        picture = _upright_rgb(image)
    picture.thumbnail((side, side))
    file = io.BytesIO()
    picture.save(file, format, quality=90)
    return file.getvalue()


@contextmanager
def _opened(source: bytes | Image.Image, limits: Limits) -> Iterator[Image.Image]:
    """Open lazily, judge the size from the header, and explain any failure inside the block."""
    try:
        image = (
            Image.open(io.BytesIO(source), formats=FORMATS) if isinstance(source, bytes) else source
        )
        if image.width * image.height > limits.max_megapixels * 1e6:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError:
        raise TooLargeError(
            f"the image has more than {limits.max_megapixels:g} megapixels: "
            "shrink it, or raise max_megapixels"
        ) from None
    except UnidentifiedImageError:
        raise SampleError("not an image: use a JPEG, PNG, WebP, TIFF, BMP or GIF file") from None
    except SampleError:
        raise
    except Exception as error:  # Pillow's decoders raise a dozen types on damaged files.
        raise SampleError("the image is damaged or cut short: use a whole file") from error


def _upright_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise SampleError("the image has 32-bit pixels, of no known range: save it with 8 or 16")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip these to 255 instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
