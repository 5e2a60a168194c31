"""The replay memory's images, plain and compressed."""

import hashlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import support
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_learner.memory.store import CODECS, Store

both_codecs = pytest.mark.parametrize("codec", CODECS)


def kept(pictures, codec, device="cpu"):
    store = Store(len(pictures), len(pictures[0]), torch.device(device), codec=codec)
    for slot, pixels in enumerate(pictures):
        store.put(slot, pixels)
    return store.gather(np.arange(len(pictures))).cpu().numpy().astype(int)


def error(pictures, codec):
    return np.sqrt(np.mean((kept(pictures, codec) - pictures) ** 2))


@pytest.mark.parametrize(
    ("codec", "side", "slots"),
    [
        *[("dct", 8, 309), ("dct", 32, 800), ("dct", 85, 800)],
        *[("bc4", 8, 400), ("bc4", 9, 126), ("bc4", 32, 400), ("bc4", 84, 364)],
    ],
)
def test_compressed_images_fill_the_bytes_of_plain_ones(codec, side, slots):
    plain, compressed = (
        support.learner(memory=100, image_size=side, compress_memory=c, codec=codec).method.store
        for c in (False, True)
    )
    assert compressed.gather(np.arange(0)).shape == (0, side, side, 3)
    assert (len(plain), len(compressed)) == (100, slots)
    assert 0.99 < compressed.images.nbytes / plain.images.nbytes <= 1


@both_codecs
@given(st.tuples(*[st.integers(0, 255)] * 3), st.integers(8, 20))
def test_any_plain_colour_survives(codec, colour, side):
    picture = np.full((side, side, 3), colour, np.uint8)
    assert np.abs(kept([picture], codec) - picture).max() <= 1


@given(st.integers(0, 99), st.integers(8, 20))
def test_black_on_white_is_exact_in_bc4_and_legible_in_dct(seed, side):
    picture = np.random.default_rng(seed).choice(np.uint8([0, 255]), (32, 32, 1)).repeat(3, 2)
    assert (kept([picture[:side, :side]], "bc4") == picture[:side, :side]).all()
    assert ((kept([picture], "dct") > 127) == (picture > 127)).mean() > 0.99


@both_codecs
def test_a_gradient_of_colours_stays_in_its_place(codec, device):
    rows, columns = np.indices((30, 30)) * 8
    picture = np.stack([rows, columns, 255 - rows], axis=2).astype(np.uint8)
    assert np.abs(kept([picture], codec, device)[0] - picture)[1:-1, 1:-1].max() <= 6


@pytest.mark.parametrize("period", [2, 3, 5, 8])
@pytest.mark.parametrize("colour", [(255, 255, 255), (255, 0, 0)])
def test_fine_stripes_keep_their_pattern(period, colour):
    stripes = np.indices((32, 32))[1] % period < period / 2
    picture = (stripes[..., None] * colour).astype(np.uint8)
    red = kept([picture], "dct")[0, ..., 0]
    assert red[stripes].min() > red[~stripes].max()


@pytest.mark.parametrize(
    ("codec", "side", "most"), [("bc4", 32, 5), ("dct", 32, 6), ("dct", 224, 3)]
)
def test_real_images_lose_little(codec, side, most):
    files = [file for some in support.demo_images().values() for file in some[: 960 // side]]
    assert error([images.decode(file, side, Limits()) for file in files], codec) < most


def test_with_no_replay_there_is_still_just_the_newest_batch():
    assert len(support.learner(support.records(30), memory=0).method.memory) == 8


@pytest.mark.parametrize("batch", [1, 3, 70])
@pytest.mark.parametrize(
    ("codec", "sha256"), [("bc4", "83a13fc60f7324a1"), ("dct", "4d08270b9f4dc75a")]
)
def test_images_are_packed_as_checkpoints_hold_them_in_any_batches(codec, sha256, batch):
    noise = np.frombuffer(hashlib.shake_128().digest(70 * 300), np.uint8).reshape(70, 10, 10, 3)
    store = Store(70, 10, torch.device("cpu"), codec=codec)
    for slot, pixels in enumerate(noise):
        store.put(slot, pixels >> slot % 8)
        if slot % batch == batch - 1:
            store.flush()
    assert hashlib.sha256(store.state()["images"].numpy().tobytes()).hexdigest()[:16] == sha256


@pytest.mark.parametrize("codec", [None, *CODECS])
def test_a_waiting_image_can_be_replaced_or_erased(codec):
    store = Store(2, 8, torch.device("cpu"), codec=codec)
    for slot, level in (0, 10), (1, 20), (0, 30):
        store.put(slot, np.full((8, 8, 3), level, np.uint8))
    store.erase(np.array([1]))
    assert (store.gather(np.array([0])) == 30).all()
    assert not store.images[1].any()
