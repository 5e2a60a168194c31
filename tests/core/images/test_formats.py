import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import support
from image_files import RED, decode, save, tiff
from onstream_core import images
from onstream_core.errors import SampleError

PIXELS = support.pixels("red", side=32)
DNG_VERSION = 50706


def photo(format):
    image = Image.fromarray(PIXELS)
    if format == "PSD":  # uncompressed planes, and no layers
        header = struct.pack(">4sH6xHIIHH14x", b"8BPS", 1, 3, *image.size, 8, 3)
        return header + np.moveaxis(PIXELS, 2, 0).tobytes()
    return save(image, format)


@pytest.mark.parametrize("format", images.formats.READABLE)
def test_each_format_is_read_whole_and_refused_in_part(format):
    data = photo(format)
    np.testing.assert_allclose(decode(data, 1)[0, 0], RED, atol=3)
    with pytest.raises(SampleError, match="cut short"):
        decode(data[: len(data) * 3 // 4])


@pytest.mark.filterwarnings("ignore:Truncated File Read")
@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits"])
@pytest.mark.parametrize("parts", [{}, {"rowsperstrip": 4}, {"tile": (16, 16)}], ids=str)
def test_a_deep_tiff_that_is_cut_short_is_refused(compression, parts):
    data = tiff(PIXELS.astype(np.uint16) * 257, compression=compression, **parts)
    np.testing.assert_array_equal(decode(data, 32), PIXELS)
    for length in 6, 60, len(data) // 2, len(data) - 20:
        with pytest.raises(SampleError, match="cut short"):
            decode(data[:length])


def test_a_deep_tiff_with_a_tile_that_was_never_written_is_refused():
    tiles = iter([np.full((16, 16), 60_000, np.uint16), None])
    tifffile.imwrite(file := io.BytesIO(), tiles, shape=(32, 16), dtype="u2", tile=(16, 16))
    with pytest.raises(SampleError, match="cut short"):
        decode(file.getvalue())


def test_a_jpeg_2000_that_is_cut_between_its_tiles_is_refused():
    data = support.encode(PIXELS, "JPEG2000", tile_size=(16, 16))
    np.testing.assert_array_equal(decode(data, 32), PIXELS)
    for start in data.index(b"\xff\x90\0\x0a"), data.rindex(b"\xff\x90\0\x0a"):
        with pytest.raises(SampleError, match="cut short"):
            decode(data[: start + 2])


@pytest.mark.parametrize("mode", ["P", "L"])
def test_a_pcx_that_has_lost_part_of_its_palette_is_refused(mode):
    image = Image.fromarray(PIXELS).convert(mode)
    data = save(image, "PCX")
    np.testing.assert_array_equal(decode(data, 32), image.convert("RGB"))
    with pytest.raises(SampleError, match="cut short"):
        decode(data[:-300])


def test_a_heic_with_the_generic_brand_that_avif_also_uses():
    data = photo("HEIF")
    np.testing.assert_array_equal(decode(data[:8] + b"mif1" + data[12:]), decode(data))


@pytest.mark.parametrize(("format", "missing"), [("PNG", 12), ("PNG", 16), ("GIF", 1), ("QOI", 8)])
def test_a_file_that_lacks_only_its_trailer_is_read(format, missing):
    data = photo(format)
    np.testing.assert_array_equal(decode(data[:-missing]), decode(data))


UNREADABLE = [
    ("JPEG XL", imagecodecs.jpegxl_encode(PIXELS)),
    ("JPEG XL", imagecodecs.jpegxl_encode(PIXELS, usecontainer=True)),
    ("JPEG XR", imagecodecs.jpegxr_encode(PIXELS)),
    ("PDF", support.encode(PIXELS, "PDF")),
    ("PostScript", support.encode(PIXELS, "EPS")),
    ("SVG", b'<svg xmlns="http://www.w3.org/2000/svg"/>'),
    ("SVG", b'<?xml version="1.0" encoding="UTF-8"?>\n<svg/>'),
    ("HTML", b"<!DOCTYPE html><title>404</title>"),
    ("DICOM", bytes(128) + b"DICM" + bytes(20)),
    ("video", b"\0\0\0\x14ftypqt  " + bytes(20)),
    ("camera RAW", b"FUJIFILMCCD-RAW 0201" + bytes(20)),
    ("camera RAW", b"\0\0\0\x18ftypcrx " + bytes(20)),
    ("camera RAW", tiff(PIXELS, extratags=[(DNG_VERSION, "B", 4, (1, 4, 0, 0))])),
]


@pytest.mark.parametrize(("name", "data"), UNREADABLE, ids=[name for name, _ in UNREADABLE])
def test_a_format_that_cannot_be_read_is_named(name, data):
    with pytest.raises(SampleError, match=f"{name} format"):
        decode(data)


@pytest.mark.parametrize("data", [b"", b"hello", bytes(9000), b'{"image": 1}'], ids=len)
def test_anything_else_is_not_an_image(data):
    with pytest.raises(SampleError, match=r"^not an image: use a JPEG"):
        decode(data)


def test_the_suffixes_are_those_of_photos_readable_or_not():
    assert {".jpg", ".avif", ".pgm", ".jxl", ".dng"} <= images.SUFFIXES
    assert images.SUFFIXES.isdisjoint({"", ".pdf", ".xml", ".mp4"})
