"""Writes the image files that Pillow cannot, and colour profiles whose effect is known."""

import io
import itertools
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import Image

import support
from onstream_core import images
from onstream_core.config.limits import Limits

RED = (200, 40, 40)
RED_IN_P3 = (184, 57, 49)
RED_IN_ADOBE_RGB = (173, 44, 44)
ADOBE_RGB = imagecodecs.cms_profile("adobergb")
LINEAR_GREY = imagecodecs.cms_profile("gray", gamma=1.0)


def decode(source, size=8, **limits):
    return images.decode(source, size, Limits(**limits))


def save(image, format, **options):
    if format != "HEIF":
        return support.encode(image, format, **options)
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), **options)
    return file.getvalue()


def mask(seed=0, value=255, side=32):
    """A segmentation mask with one square on it. `value` may be a colour."""
    samples = np.zeros((side, side, *np.shape(value)), np.uint8)
    samples[seed : seed + 12, 4:16] = value
    return samples


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def tiff(samples, **options):
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def png(samples, **chunks):
    """Writes 8 or 16 bits, with these chunks after the header."""
    data = imagecodecs.png_encode(np.ascontiguousarray(samples))
    extra = b"".join(png_chunk(kind.encode(), content) for kind, content in chunks.items())
    return data[:33] + extra + data[33:]


def png_chunk(kind, content):
    checksum = zlib.crc32(kind + content)
    return len(content).to_bytes(4) + kind + content + checksum.to_bytes(4)


def netpbm(samples, maxval):
    magic = "P5" if samples.ndim == 2 else "P6"
    header = f"{magic}\n# a camera\n{samples.shape[1]} {samples.shape[0]}\n{maxval}\n"
    return header.encode() + samples.astype(">u2").tobytes()


def grey_ink_profile():
    """A CMYK profile in which every ink is grey: any one at full strength gives L* = 50."""
    corners = itertools.product((0, 1), repeat=4)
    lab = b"".join(bytes([128 if any(inks) else 255, 128, 128]) for inks in corners)
    matrix = (np.eye(3) * 65_536).astype(">i4").tobytes()
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + matrix + 4 * ramp + lab + 3 * ramp
    header = struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12)
    tags = struct.pack(">I4sII", 1, b"A2B0", 144, len(table))
    return (header + b"acsp").ljust(128, b"\0") + tags + table
