"""Small images are decoded in batches, and must come out the same."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import support
from image_files import ADOBE_RGB, decode, exif
from onstream_core import images
from onstream_core.config.limits import Limits

SIDES = st.sampled_from([1, 3, 8, 15, 28, 32, 40])


@st.composite
def small_files(draw):
    height = draw(SIDES)
    shape = height, draw(st.just(height) | SIDES), *draw(st.sampled_from([(), (3,)]))
    noise = np.random.default_rng(draw(st.integers(0, 9))).integers(0, 256, shape, np.uint8)
    return support.encode(noise, draw(st.sampled_from(["PNG", "JPEG"])))


def in_a_batch(files, size, **limits):
    batch = images.decode_small(dict(enumerate(files)), size, Limits(**limits))
    return {n: pixels.tolist() for n, pixels in batch.items()}


@given(st.lists(small_files(), max_size=6), st.sampled_from([4, 12, 32]))
def test_the_pixels_are_the_same_singly_and_in_a_batch(files, size):
    files = [*files, *files[:2]]
    assert in_a_batch(files, size) == {n: decode(f, size).tolist() for n, f in enumerate(files)}


@given(small_files(), st.integers(0, 700), st.binary(max_size=2), st.sampled_from([2, 8]))
def test_a_damaged_file_is_left_out_or_has_the_same_pixels(file, place, junk, size):
    place %= len(file)
    file = file[:place] + junk + file[place + 1 :]
    if batch := in_a_batch([file], size):
        assert batch[0] == decode(file, size).tolist()


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("metadata", [{"exif": exif(6)}, {"icc_profile": ADOBE_RGB}])
def test_metadata_counts_in_a_batch(format, metadata):
    file = support.encode(support.pixels("red"), format, **metadata)
    assert in_a_batch([file, b"", b"junk"], 8) == {0: decode(file).tolist()}


def test_the_limit_on_pixels_holds_in_a_batch():
    file = support.encode(np.zeros((40, 40), np.uint8))
    assert in_a_batch([file, support.png_claiming(5000, 5000)], 8, max_megapixels=0.001) == {}
