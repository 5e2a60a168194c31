"""Reads an image's header, chooses its decoder, and estimates the memory that decoding needs.

Pillow decodes most files. It reduces 16-bit colour to its top 8 bits, which would leave a 12-bit
photo with 16 levels, so imagecodecs and tifffile read deep files. They are imported on first use.
"""

import io
import logging
import re
import struct
from collections.abc import Callable
from functools import cache

import numpy as np
import pi_heif
from PIL import Image, ImageFile, UnidentifiedImageError

from onstream_core.errors import SampleError
from onstream_core.images import colour, depth, formats, jpeg, metadata, tiff
from onstream_core.images.header import Header

PIXEL_BYTES = 4  # in which Pillow holds a colour pixel
# A cost is the peak number of bytes for each pixel. Those of particular formats are measured.
USUAL_COST = 2 * PIXEL_BYTES  # the decoded image and its upright RGB copy
ONE_BYTE_MODES = ("1", "L", "P")
HEIF_COSTS = {420: 8, 422: 13, 444: 17}  # by chroma subsampling
AVIF_COST, DEEP_AVIF_COST = 10, 15  # the first is for 8 bits with subsampled chroma
ALPHA_FACTOR = 1.25  # in HEIF and AVIF
STILL_WEBP_COST, ANIMATED_WEBP_COST = 10, 21
JPEG2000_COST = 25

PNG_DEPTH_OFFSET = 24
PCX_PALETTE = b"\x0c"  # precedes the 768 bytes that end the file
JPEG2000_TILE = b"\xff\x90\0\x0a"
DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")


def open_file(data: bytes, side: int, bit_depth: int | None) -> Header:
    """Reads a file's header. A large JPEG will be decoded at a reduced size, of at least `side`."""
    if data.startswith(metadata.JPEG):
        return _jpeg(metadata.strip_jpeg(data), side)
    if data.startswith(metadata.PNG):
        return _png(*metadata.strip_png(data), bit_depth)
    if data.startswith(tiff.SIGNATURES):
        return _tiff(data, bit_depth)
    image = _open(metadata.strip_gif(data) if data.startswith(metadata.GIF) else data)
    match image.format:
        case "WEBP":
            return _webp(image, data)
        case "HEIF":
            return _heif(image)
        case "AVIF":
            return _avif(image, data)
        case "PPM":
            return _netpbm(image, data, bit_depth)
        case "JPEG2000":
            return _jpeg2000(image, data, bit_depth)
        case "PCX" if image.mode == "L" and data[-769:-768] != PCX_PALETTE:
            raise SampleError(formats.DAMAGED)  # Pillow would take the indices for shades of grey.
    return _header(image, _usual_cost(image))


def open_image(image: Image.Image, bit_depth: int | None) -> Header:
    """Describes an image that the caller has opened or made, and leaves it unchanged."""
    if image.mode not in DEEP_MODES:
        return _header(image, PIXEL_BYTES)
    tags = getattr(image, "tag_v2", {})
    # Pillow has already scaled deep files of these formats to 16 bits.
    is_scaled = image.format in ("PPM", "HEIF", "JPEG2000")
    stated_max = 65_535 if is_scaled else tiff.stated_max(tags) if tags else None

    def load() -> Image.Image:
        scaled = depth.from_samples(
            np.asarray(image),
            bit_depth,
            stated_max=stated_max,
            white_is_zero=tiff.is_inverted(tags),
        )
        return _with_info(scaled, image)

    return _header(image, 3 * PIXEL_BYTES, load)


def _jpeg(data: bytes, side: int) -> Header:
    image = _open(data)
    (width, height), components = image.size, len(image.getbands())
    image.draft(None, (side, side))
    memory = USUAL_COST * image.width * image.height
    if jpeg.has_several_scans(data, components):  # libjpeg then keeps 2 bytes for each sample.
        factors = [across * down for _, across, down, _ in image.layer]  # type: ignore[attr-defined]
        memory += 2 * width * height * sum(factors) // max(factors)
    if not jpeg.lacks_end(data):
        return Header(width, height, memory, lambda: image)

    def load() -> Image.Image:
        repaired = _open(jpeg.with_end(data, components))
        repaired.draft(None, (side, side))
        return repaired

    return Header(width, height, memory + PIXEL_BYTES * width * height, load)


def _png(data: bytes, chunks: dict[bytes, bytes], bit_depth: int | None) -> Header:
    image = _open(data)
    if len(codes := chunks.get(b"cICP", b"")) == 4:
        image.info["icc_profile"] = colour.profile_for_codes(codes[0], codes[1])
    if b"iCCP" in chunks:
        image.info["icc_profile"] = metadata.png_profile(chunks[b"iCCP"])
    if b"eXIf" in chunks:  # If it follows the pixels, Pillow finds it only by decoding them.
        image.info["exif"] = b"Exif\0\0" + chunks[b"eXIf"]
    if data[PNG_DEPTH_OFFSET] != 16:
        is_plain = "exif" not in image.info and colour.is_plain_srgb(image)
        return _header(image, PIXEL_BYTES if is_plain else _usual_cost(image))

    def load() -> Image.Image:
        import imagecodecs

        logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # libpng warns of interlacing.
        bits = int.from_bytes(chunks.get(b"sBIT", b"")[:1])
        scaled = depth.from_samples(imagecodecs.png_decode(data), bit_depth, significant_bits=bits)
        return _with_info(scaled, image)

    channels = len(image.getbands()) + ("transparency" in image.info)
    return _header(image, max(USUAL_COST, 3 * channels), load)  # 16-bit and 8-bit samples


def _tiff(data: bytes, bit_depth: int | None) -> Header:
    tags = tiff.read_tags(data)
    if tiff.is_camera_raw(data, tags):
        raise formats.unreadable(formats.RAW)
    if tiff.is_deep(tags):
        return tiff.open_deep(data, tags, bit_depth)
    image = _open(data)
    pixels = max(image.width * image.height, tiff.tile_pixels(tags))
    return Header(*image.size, _usual_cost(image) * pixels, lambda: image)


def _webp(image: ImageFile.ImageFile, data: bytes) -> Header:
    if data[12:16] == b"VP8X" and data[20] & 0b10:
        return _header(image, ANIMATED_WEBP_COST)

    def load() -> Image.Image:
        import imagecodecs  # Pillow decodes every WebP as an animation, in twice the memory.

        samples = imagecodecs.webp_decode(data, index=0, hasalpha=image.mode == "RGBA")
        return _with_info(Image.fromarray(samples), image)

    return _header(image, STILL_WEBP_COST, load)


def _heif(image: ImageFile.ImageFile) -> Header:
    if (codes := image.info.get("nclx_profile")) and not image.info.get("icc_profile"):
        image.info["icc_profile"] = colour.profile_for_codes(
            codes["color_primaries"], codes["transfer_characteristics"]
        )
    if image.mode in DEEP_MODES:
        return open_image(image, None)
    cost = HEIF_COSTS[image.info.get("chroma") or 420]
    return _header(image, cost * (ALPHA_FACTOR if image.has_transparency_data else 1))


def _avif(image: ImageFile.ImageFile, data: bytes) -> Header:
    """Pillow reports neither the colour codes nor the depth, so both are read from their boxes."""
    boxes = data[: data.find(b"mdat")]
    if (
        codes := re.search(rb"colrnclx\0(.)\0(.)", boxes, re.S)
    ) and "icc_profile" not in image.info:
        image.info["icc_profile"] = colour.profile_for_codes(ord(codes[1]), ord(codes[2]))
    flags = re.search(rb"av1C..(.)", boxes, re.S)
    is_usual = flags and ord(flags[1]) & 0b0100_1100 == 0b0000_1100  # 8 bits, and 4:2:0
    cost = AVIF_COST if is_usual else DEEP_AVIF_COST
    return _header(image, cost * (ALPHA_FACTOR if image.has_transparency_data else 1))


def _netpbm(image: ImageFile.ImageFile, data: bytes, bit_depth: int | None) -> Header:
    if image.mode == "F":
        return open_image(image, bit_depth)
    _, _, start, arguments = image.tile[0]
    maxval = arguments[-1] if isinstance(arguments, tuple) else 255
    if image.mode != "I" and maxval <= 255:
        return _header(image, USUAL_COST)
    shape = image.height, image.width, len(image.getbands())
    count = int(np.prod(shape))

    def load() -> Image.Image:
        if data.startswith((b"P2", b"P3")):
            samples = np.fromstring(data[start:], np.uint16, sep=" ")[:count]
        else:
            samples = np.frombuffer(data, ">u2", count, start)
        # Programs write a maxval of 65,535 for any 16-bit array, so it does not show the depth.
        stated_max = maxval if 255 < maxval < 65_535 else None
        return depth.from_samples(samples.reshape(shape), bit_depth, stated_max=stated_max)

    return _header(image, USUAL_COST, load)


def _jpeg2000(image: ImageFile.ImageFile, data: bytes, bit_depth: int | None) -> Header:
    if data.rfind(jpeg.END) <= data.rfind(JPEG2000_TILE):  # OpenJPEG leaves missing tiles black.
        raise SampleError(formats.DAMAGED)
    size_segment = data.index(b"\xff\x4f\xff\x51") + 8
    width, height, channels, precision = struct.unpack_from(">II24xHB", data, size_segment)
    bits = (precision & 0x7F) + 1
    if bits <= 8:
        return _header(image, JPEG2000_COST)

    def load() -> Image.Image:
        import imagecodecs

        stated_max = (1 << bits) - 1 if bits != 16 else None
        samples = imagecodecs.jpeg2k_decode(data)
        return depth.from_samples(samples, bit_depth, stated_max=stated_max)

    return Header(width, height, max(JPEG2000_COST, 6 * channels) * width * height, load)


def _open(data: bytes) -> ImageFile.ImageFile:
    _register_heif()
    try:
        return Image.open(io.BytesIO(data), formats=[*formats.READABLE])
    except UnidentifiedImageError:
        raise formats.explain(data) from None


_register_heif = cache(pi_heif.register_heif_opener)


def _header(
    image: Image.Image, cost: float, load: Callable[[], Image.Image] | None = None
) -> Header:
    """`cost` is in bytes for each pixel. Without `load`, Pillow decodes the image."""
    return Header(*image.size, int(cost * image.width * image.height), load or (lambda: image))


def _usual_cost(image: Image.Image) -> int:
    return 1 + PIXEL_BYTES if image.mode in ONE_BYTE_MODES else USUAL_COST


def _with_info(decoded: Image.Image, original: Image.Image) -> Image.Image:
    """Gives the decoded image the colour profile and the orientation of the original."""
    kept = original.info.keys() & {"icc_profile", "exif", "xmp"}
    decoded.info.update({key: original.info[key] for key in kept})
    return decoded
