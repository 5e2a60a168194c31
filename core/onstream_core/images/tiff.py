"""Reads the TIFF files of scientific cameras and scanners, which Pillow misreads or refuses."""

import io
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from onstream_core.errors import SampleError
from onstream_core.images import depth, formats
from onstream_core.images.header import Header

Tag = ExifTags.Base
Tags = Mapping[int, Any]

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO = 0, 1
MODES = {WHITE_IS_ZERO: "L", BLACK_IS_ZERO: "L", 2: "RGB", 5: "CMYK"}  # by photometric tag
SENSOR_DATA = (32803, 34892)  # the photometric tags of RAW files
UNSIGNED, SIGNED = 1, 2
PREMULTIPLIED_ALPHA, PLAIN_ALPHA = 1, 2


def read_tags(data: bytes) -> Tags:
    """Returns the tags of the first page."""
    is_big = b"+" in data[2:4]
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[: 8 + 8 * is_big]), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    return tags


def is_camera_raw(data: bytes, tags: Tags) -> bool:
    """Most RAW formats are TIFF files whose first page is only a preview."""
    is_preview = tags.get(Tag.NewSubfileType) == 1 and Tag.SubIFDs in tags and Tag.Make in tags
    is_sensor_data = tags.get(Tag.PhotometricInterpretation) in SENSOR_DATA
    return is_preview or is_sensor_data or Tag.DNGVersion in tags or data[8:11] == b"CR\2"


def is_deep(tags: Tags) -> bool:
    return _first(tags, Tag.BitsPerSample, 1) > 8 or _is_signed(tags)


def is_inverted(tags: Tags) -> bool:
    return tags.get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO


def stated_max(tags: Tags) -> int | None:
    """Returns the value of full brightness, if the tags say more than the samples' type does."""
    bits = _first(tags, Tag.BitsPerSample, 1)
    if bits % 16:
        return (1 << (bits - _is_signed(tags))) - 1
    # Some programs put the brightest pixel's value in this tag, so only 2ⁿ − 1 is taken as a depth.
    maximum = _first(tags, Tag.MaxSampleValue, 0)
    return maximum if 255 <= maximum < 65_535 and (maximum + 1).bit_count() == 1 else None


def open_deep(data: bytes, tags: Tags, bit_depth: int | None) -> Header:
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It reports each damaged tag.
    page = tifffile.TiffFile(io.BytesIO(data)).pages.first
    planes, _, height, width, interleaved = page.shaped
    mode = _mode(tags, planes * interleaved)
    # tifffile would paint a missing strip or tile black, and so the rest of one that is cut short.
    lengths = [page.nbytes] if page.is_contiguous else page.databytecounts
    parts = [*zip(page.dataoffsets, lengths, strict=False)]
    is_listed = page.is_contiguous or len(parts) >= math.prod(page.chunked)
    if not (is_listed and all(0 < start < start + size <= len(data) for start, size in parts)):
        raise SampleError(formats.DAMAGED)

    def read_samples() -> depth.Samples:
        samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = samples[0] if planes == 1 else np.moveaxis(samples[..., 0], 0, -1)
        return samples[..., : Image.getmodebands(mode)]

    def load() -> Image.Image:
        image = depth.from_samples(
            read_samples(),
            bit_depth,
            stated_max=stated_max(tags),
            mode=mode,
            white_is_zero=is_inverted(tags),
        )
        image.info["icc_profile"] = tags.get(Tag.InterColorProfile)
        image.getexif()[Tag.Orientation] = tags.get(Tag.Orientation)
        return image

    # A compressed strip or tile is held twice while its predictor is undone.
    strip = 0 if page.is_contiguous else 2 * math.prod(page.chunks) * page.bitspersample // 8
    memory = page.nbytes + max(strip, page.size)
    return Header(width, height, max(memory, 8 * width * height), load)


def tile_pixels(tags: Tags) -> int:
    """Returns the size of a tile, which may be far larger than the image."""
    return _first(tags, Tag.TileWidth, 0) * _first(tags, Tag.TileLength, 0)


def _is_signed(tags: Tags) -> bool:
    return _first(tags, Tag.SampleFormat, UNSIGNED) == SIGNED


def _mode(tags: Tags, channels: int) -> str:
    photometric = tags.get(Tag.PhotometricInterpretation, BLACK_IS_ZERO)
    if photometric not in MODES:
        raise SampleError("the TIFF has deep Lab, YCbCr or palette colours: save it as grey or RGB")
    mode = MODES[photometric]
    if channels == len(mode) or mode == "CMYK":
        return mode
    extra = _first(tags, Tag.ExtraSamples, PLAIN_ALPHA if mode == "RGB" else 0)
    if extra in (PREMULTIPLIED_ALPHA, PLAIN_ALPHA):
        return mode + ("a" if extra == PREMULTIPLIED_ALPHA else "A")
    if mode == "L":
        raise SampleError(
            f"the TIFF has {channels} channels that it does not call RGB: save it as grey or RGB"
        )
    return mode


def _first(tags: Tags, tag: int, default: int) -> int:
    """Returns the first value of a tag that may have one for each channel."""
    value = tags.get(tag, default)
    value = value[0] if isinstance(value, tuple) else value
    return value if isinstance(value, int) else default
