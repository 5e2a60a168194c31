"""Masks and thumbnails are told from photos, in the layouts that data sets come in."""

import zlib

import numpy as np
import pytest
from PIL import Image

import support
from image_files import mask
from onstream_producer.readers.sources import can_watch, open_data, watched_summary

FORMATS = Image.registered_extensions()


def write(folder, name, samples):
    folder.write(name, support.encode(samples, FORMATS[name[name.rindex(".") :].lower()]))


def put_photos(folder, *names, side=32):
    for name in names:
        write(folder, name, support.pixels("red", zlib.crc32(name.encode()), side))


def put_masks(folder, *names, value=255):
    for n, name in enumerate(names):
        write(folder, name, mask(n, value))


def learned(folder, name="", **values):
    """Returns {path: label}."""
    data = open_data(folder.settings(name, **values))
    ids = (data.id(n, b"") for n in range(len(data.labels)))
    return {id.partition(":")[2]: data.classes[n] for id, n in zip(ids, data.labels, strict=True)}


PHOTOS = {f"{label}/{n}.jpg": label for label in ("crack", "good") for n in (1, 2)}


@pytest.mark.parametrize(
    "pattern",
    [
        *("{}/{}.png", "{}/{}.bmp", "{}/{}_mask.png", "{}/{}_mask_1.png", "{}/{}_GT.png"),
        *("{}/{}-seg.jpg", "{}/mask_{}.png", "{}/{}_label.bmp", "{}/{}.mask.tif"),
        *("{}/mask/{}.png", "mask/{}/{}.png", "masks/{}{}.png", "Ground Truth/{}/{}.png"),
        *("{}_masks/{}.png", "annotations/{}/{}.png"),
    ],
)
@pytest.mark.parametrize("value", [255, 1, (128, 0, 0)], ids=str)
def test_masks_are_left_out_with_one_line(folder, caplog, pattern, value):
    if pattern.endswith(".jpg") and value == (128, 0, 0):
        value = (255, 255, 255)  # Masks of several colours are never saved with loss.
    put_photos(folder, *PHOTOS)
    put_masks(folder, *(pattern.format(*name[:-4].split("/")) for name in PHOTOS), value=value)
    assert learned(folder) == PHOTOS
    assert [message.partition(":")[0] for message in caplog.messages] == ["masks are left out (4)"]


@pytest.mark.parametrize(
    "names",
    [
        ["mask/1.png", "face/1.png"],
        ["with_mask/1.jpg", "without_mask/1.jpg"],
        ["bare/ann.jpg", "covered/ann_mask.png"],
        ["a/1.jpg", "a/1.png", "b/1.jpg"],
        ["thumbs/1.jpg", "fist/1.jpg"],
        ["Ford GT/1.jpg", "missing_label/1.png"],
    ],
    ids=str,
)
def test_photos_that_are_only_named_like_masks_are_learned(folder, caplog, names):
    put_photos(folder, *names)
    assert (learned(folder), caplog.text) == ({name: name.split("/")[0] for name in names}, "")


def test_drawings_are_learned_although_they_look_like_masks(folder, caplog):
    put_masks(folder, *(names := ["mask/1.png", "hat/2.png", "hat/3.png", "hat/3.bmp"]))
    assert ({*learned(folder)}, caplog.text) == ({*names}, "")


@pytest.mark.parametrize("labels", [("mask", "hat"), ("good_label", "torn_label")], ids=str)
def test_drawings_that_are_numbered_alike_in_each_class_are_learned(folder, caplog, labels):
    put_masks(folder, *(names := [f"{label}/{n}.png" for label in labels for n in (1, 2)]))
    assert ({*learned(folder)}, caplog.text) == ({*names}, "")


@pytest.mark.parametrize("ground", [0, 255])
def test_a_small_object_on_black_or_white_is_no_mask(folder, caplog, ground):
    pixels = np.full((64, 64, 3), ground, np.uint8)
    pixels[:16, :16], pixels[0, 0] = np.random.default_rng(0).integers(80, 180, (16, 16, 3)), 0
    put_photos(folder, "glove/1.png"), write(folder, "mask/1.png", pixels)
    assert ({*learned(folder).values()}, caplog.text) == ({"glove", "mask"}, "")


@pytest.mark.parametrize("name", ["thumbs_up/1.jpg", "fist/hand-removebg-preview.png"])
def test_a_small_photo_that_is_no_copy_is_not_a_thumbnail(folder, caplog, name):
    put_photos(folder, "fist/1.jpg", "palm/1.jpg"), put_photos(folder, name, side=8)
    assert (name in learned(folder), caplog.text) == (True, "")


def test_dark_photos_are_told_from_their_masks_by_name(folder):
    write(folder, "a/1.png", mask(1)), write(folder, "a/1_mask.png", mask(2))
    assert learned(folder) == {"a/1.png": "a"}


def test_scans_in_images_are_told_from_their_masks_by_name(folder):
    put_masks(folder, "images/1.png", "images/2.png", "masks/1.png", "masks/2.png")
    folder.write("labels.csv", "id,label\n1,cat\n2,dog")
    assert learned(folder) == {"images/1.png": "cat", "images/2.png": "dog"}


def test_masks_that_are_empty_and_alike_in_every_class(folder, caplog):
    put_photos(folder, *PHOTOS)
    for name in PHOTOS:
        write(folder, name.replace(".jpg", ".png"), np.zeros((32, 32), np.uint8))
    assert (learned(folder), len(caplog.messages)) == (PHOTOS, 1)


@pytest.mark.parametrize("pattern", ["thumbnails/{}{}.jpg", "{}/Thumbs/{}.jpg", "{}/{}_thumb.jpg"])
def test_thumbnails_are_left_out(folder, caplog, pattern):
    put_photos(folder, *PHOTOS)
    put_photos(folder, *(pattern.format(*name[:-4].split("/")) for name in PHOTOS), side=8)
    assert learned(folder) == PHOTOS
    assert "thumbnails are left out (4)" in caplog.text


def test_a_label_file_s_bare_names_mean_the_photos(folder):
    put_photos(folder, "1.jpg", "2.jpg"), put_masks(folder, "1.png", "2.png")
    folder.write("labels.csv", "id,label\n1,cat\n2,dog")
    assert learned(folder) == learned(folder, "labels.csv") == {"1.jpg": "cat", "2.jpg": "dog"}


def test_what_a_label_file_lists_is_a_photo(folder, caplog):
    put_photos(folder, "hat/1.png"), put_masks(folder, "mask/1.png")
    folder.write("labels.csv", "path,label\nhat/1.png,hat\nmask/1.png,mask")
    assert (learned(folder), caplog.text) == ({"hat/1.png": "hat", "mask/1.png": "mask"}, "")


def test_mvtec_ad(folder, caplog):
    tests = {f"test/{label}/000.png": label for label in ("good", "crack", "hole")}
    put_photos(folder.put("license.txt", "readme.txt"), "train/good/000.png", *tests)
    put_masks(folder, "ground_truth/crack/000_mask.png", "ground_truth/hole/000_mask.png")
    assert learned(folder) == tests | {"train/good/000.png": "good"}
    assert "Samples: 1 train, 3 test" in watched_summary(folder.settings())
    advice = "To learn 'crack', 'hole' too, move some to the training folder, or give --data "
    assert caplog.text.count(f"{advice}{folder.root / 'test'}") == 2
    assert can_watch(folder.settings())
    assert {*learned(folder, "test").values()} == {"good", "crack", "hole"}


@pytest.mark.parametrize("given", ["candle", "candle/Data"])
def test_visa(folder, given):
    normal, anomaly = (f"candle/Data/Images/{label}/000.JPG" for label in ("Normal", "Anomaly"))
    put_photos(folder, normal, anomaly)
    put_masks(folder, its_mask := "candle/Data/Masks/Anomaly/000.png", value=2)
    rows = f'image,label,mask\n{normal},normal,\n{anomaly},"wax,wick",{its_mask}\n'
    put_photos(folder, *(others := [anomaly.replace("000", n) for n in ("wax", "wick")]))
    rows += "".join(f"{name},{name[:-4].rpartition('/')[2]},\n" for name in others)
    folder.write("candle/image_anno.csv", rows)
    assert sorted(learned(folder, given).values()) == ["Anomaly", "Anomaly", "Anomaly", "Normal"]
    assert can_watch(folder.settings(given))
