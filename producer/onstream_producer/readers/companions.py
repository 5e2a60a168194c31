"""Tells photos from the images that accompany them: segmentation masks and thumbnails.

A name only raises the question, since `mask/` may hold photos of face masks, and `thumbs/` of
hands. The pixels of a few files answer it, for all the files of a folder that are named alike.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.errors import SampleError
from onstream_core.images.formats import READABLE
from onstream_producer.readers import splits
from onstream_producer.readers.class_folders import WRAPPERS
from onstream_producer.readers.files import has_image_suffix, listed, size_and_time

MASK_WORDS = {
    *("mask", "masks", "gt", "gts", "truth", "truths", "groundtruth", "trimap", "trimaps"),
    *("seg", "segs", "segmentation", "segmentations", "matte", "mattes"),
}
LAST_MASK_WORD = re.compile(r"(?:\b|_)(labels?|annotations?|anno)$", re.IGNORECASE)
THUMBNAIL_WORDS = {"thumb", "thumbs", "thumbnail", "thumbnails", "preview", "previews"}
GESTURE_WORDS = {"up", "down", "left", "right", "sideways"}  # as in `thumbs_up`
LOSSLESS = {s for name in ("PNG", "BMP", "GIF", "TIFF", "PPM") for s in READABLE[name]}

EXAMINED_FILES = 5  # of each group
EXAMINED_SIDE = 64
NEAR_BLACK, NEAR_WHITE = 16, 239  # Masks hold small class numbers, and some are saved as JPEG.
DARK, LIGHT = 64, 191  # Between these, a black and white mask has only its edges.
MOST_COLOURS = 32

log = logging.getLogger(__name__)


class Kind(Enum):
    MASK = "masks"
    THUMBNAIL = "thumbnails"


class Group(NamedTuple):
    kind: Kind
    folder: Path
    ending: str  # the suffix, after a star if the files' own names suggest the kind
    is_named: bool  # If not, each file only shares its stem with another: `1.png` and `1.jpg`.


class Look(NamedTuple):
    is_mask: bool
    side: int  # the longer one


def separate(root: Path, files: list[Path]) -> tuple[list[Path], dict[str, Kind]]:
    """Returns the files without masks and thumbnails, and those by their names from `root`."""
    if not (groups := candidates(root, files)):
        return files, {}
    named = {file for group in groups if group.is_named for file in groups[group]}
    photos = [file for file in files if has_image_suffix(file.name) and file not in named]
    if not photos:  # There is nothing for them to accompany.
        return files, {}
    folders_of = defaultdict(set)  # by stem
    twins = defaultdict(list)
    for photo in photos:
        twins[photo.parent, photo.stem].append(photo)
        folders_of[photo.stem].add(photo.parent)

    def is_paired(file: Path) -> bool:
        """A number alone pairs nothing, since each class may have its `1.png`."""
        path = file.parent.relative_to(root).as_posix()
        folders = (folder for stem in _shortened(file.stem) for folder in folders_of[stem])
        return any(
            folder == file.parent or folder.name in path or folder.name.lower() in WRAPPERS
            for folder in folders
        )

    found: dict[Path, Kind] = {}
    for group, members in groups.items():
        if group.kind is Kind.THUMBNAIL:
            if group.ending.startswith("*"):  # A download named `preview` may be the only copy.
                members = [f for f in members if any(map(folders_of.get, _shortened(f.stem)))]
            is_companion = _are_much_smaller(members, photos)
        elif group.is_named:  # Among drawings or scanned digits, a class may look like masks.
            is_companion = _are_masks(members) and (
                any(map(is_paired, members)) or not _are_masks(_spread(photos))
            )
        else:
            others = [t for file in members for t in twins[file.parent, file.stem] if t != file]
            lossless = [other for other in others if other.suffix.lower() in LOSSLESS]
            is_companion = _are_masks(members) and not _are_masks(lossless)
        if is_companion:
            found |= dict.fromkeys(members, group.kind)
    names = {file.relative_to(root).as_posix(): found[file] for file in files if file in found}
    return [file for file in files if file not in found], names


def candidates(root: Path, files: list[Path]) -> dict[Group, list[Path]]:
    """Returns the images whose names suggest a mask or a thumbnail. It opens no file."""
    pictures = [file for file in files if has_image_suffix(file.name)]
    stems = Counter((file.parent, file.stem) for file in pictures)
    of_folder = {
        folder: next(filter(None, map(_suggested, reversed(folder.relative_to(root).parts))), None)
        for folder in {folder for folder, _ in stems}
    }
    groups = defaultdict(list)
    for file in pictures:
        folder, suffix = file.parent, file.suffix.lower()
        if kind := _suggested(file.stem):
            groups[Group(kind, folder, f"*{suffix}", True)].append(file)
        elif kind := of_folder[folder]:
            groups[Group(kind, folder, suffix, True)].append(file)
        elif suffix in LOSSLESS and stems[folder, file.stem] > 1:
            groups[Group(Kind.MASK, folder, suffix, False)].append(file)
    return groups


def warn_of(found: Mapping[str, Kind], but: Container[str]) -> None:
    """`but` has the names that need no warning, such as those that a label file lists."""
    for kind in Kind:
        if names := [name for name in found if found[name] is kind and name not in but]:
            message = "%s are left out (%d): %s. If these are photos to learn, rename them"
            log.warning(message + ", or their folder", kind.value, len(names), listed(names))


def _suggested(name: str) -> Kind | None:
    words = splits.words(name)
    if not MASK_WORDS.isdisjoint(words) or LAST_MASK_WORD.search(name):
        return Kind.MASK
    is_thumbnail = not THUMBNAIL_WORDS.isdisjoint(words) and GESTURE_WORDS.isdisjoint(words)
    return Kind.THUMBNAIL if is_thumbnail else None


def _shortened(stem: str) -> set[str]:
    """The stems that the photo of a mask may have: `1` for `1`, `1_mask_2` or `mask_1`."""
    gaps = [*re.finditer(r"[-_. ]", stem)]
    return {stem, *(stem[: gap.start()] for gap in gaps), *(stem[gap.end() :] for gap in gaps[:1])}


def _spread(files: list[Path]) -> list[Path]:
    return files[:: max(1, len(files) // EXAMINED_FILES)]


def _are_masks(files: list[Path]) -> bool:
    looks = _looks(files)
    return 2 * sum(look.is_mask for look in looks) > len(looks)


def _are_much_smaller(files: list[Path], photos: list[Path]) -> bool:
    own, usual = ([look.side for look in _looks(some)] for some in (files, _spread(photos)))
    return bool(own and usual) and 2 * max(own) <= median(usual)


def _looks(files: list[Path]) -> list[Look]:
    return [look for file in files[:EXAMINED_FILES] if (look := _look(file, size_and_time(file)))]


@lru_cache(maxsize=10_000)  # A watched folder is scanned again and again.
def _look(file: Path, version: object) -> Look | None:
    """A mask is black and white, or has a few flat colours on black."""
    with suppress(OSError, SampleError):
        data = file.read_bytes()
        pixels = images.sample(data, EXAMINED_SIDE, Limits(bit_depth=16)).reshape(-1, 3)
        black, white = (pixels.max(1) <= NEAR_BLACK).mean(), (pixels.min(1) >= NEAR_WHITE).mean()
        colours = len(np.unique(pixels @ np.array([1, 256, 256 * 256])))
        midtones = ((pixels.max(1) > DARK) & (pixels.min(1) < LIGHT)).mean()
        is_binary = black > 0 and black + white >= 0.9 and midtones <= 2 * min(black, white)
        is_mask = is_binary or (black >= 0.2 and colours <= MOST_COLOURS)
        return Look(bool(is_mask), max(images.dimensions(data)))
    return None
