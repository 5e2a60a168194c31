import numpy as np
import pytest
from PIL import Image

import support
from onstream_core import images
from onstream_core.errors import SampleError, TooLargeError
from onstream_core.settings import Limits


def decode(data, size=8):
    return images.decode(data, size, Limits())


@pytest.mark.parametrize("format", images.FORMATS)
def test_each_format(format):
    data = support.encode(Image.new("RGB", (30, 20), (200, 40, 40)), format)
    np.testing.assert_allclose(decode(data), np.full((8, 8, 3), (200, 40, 40)), atol=3)


def test_a_wide_picture_is_resized_whole():
    wide = np.zeros((10, 80, 3), np.uint8)
    wide[:, :10] = 255
    assert decode(support.encode(wide))[:, 0].min() > 200


def test_a_photo_is_turned_upright():
    picture, exif = support.pixels("red"), Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to view it
    assert (decode(support.encode(np.rot90(picture), exif=exif)) == picture).all()


def test_sixteen_bits_are_scaled_and_transparency_is_white():
    assert (decode(support.encode(np.full((4, 4), 0x8000, np.uint16))) == 128).all()
    assert (decode(support.encode(Image.new("RGBA", (4, 4)))) == 255).all()


@pytest.mark.parametrize("mode", ["I", "F"])
def test_pixels_of_no_known_range_are_refused(mode):
    with pytest.raises(SampleError, match="32-bit"):
        decode(support.encode(Image.new(mode, (4, 4)), "TIFF"))


def test_a_camera_s_second_frame_is_ignored():
    first, second = Image.new("RGB", (8, 8), "black"), Image.new("RGB", (8, 8), "white")
    assert decode(support.encode(first, "MPO", save_all=True, append_images=[second])).max() < 5


def test_every_pngsuite_file_decodes():
    files = list(support.shared("formats/pngsuite").glob("*.png"))
    assert {decode(file.read_bytes()).shape for file in files} == {(8, 8, 3)}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("width", [10_001, 20_000])
def test_a_huge_image_is_refused_from_its_header(width):
    with pytest.raises(TooLargeError, match="100 megapixels"):
        decode(support.png_claiming(width, 10_000))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not an image"),
        (b"%!PS-Adobe-3.0", "not an image"),
        (support.png("red")[:99], "cut short"),
    ],
    ids=["empty", "postscript", "truncated"],
)
def test_what_is_no_image_is_refused(data, reason):
    with pytest.raises(SampleError, match=reason):
        decode(data)


def test_a_large_photo_is_shrunk_to_fit_a_record_and_a_small_one_is_untouched():
    large, small = support.encode(support.pixels("green", side=1100), "BMP"), support.png("red")
    shrunk = images.fit_record(large, Limits())
    assert len(shrunk) <= images.RECORD_BYTES < len(large)
    np.testing.assert_allclose(decode(shrunk), decode(large), atol=3)
    assert images.fit_record(small, Limits()) == small
