"""Finds copies of one photo that have different labels. At least one of those is wrong."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from onstream_core.errors import DataError
from onstream_producer.readers.files import Photo, size_and_time

NAMED = 5  # photos, in a message
SAMPLED_BYTES = 4096

Copies = list[Photo]

log = logging.getLogger(__name__)


def without(photos: list[Photo]) -> list[Photo]:
    """Leaves out the photos that have several labels, and names them."""
    disputed = find(photos)
    left_out = {photo.name for copies in disputed for photo in copies}
    kept = [photo for photo in photos if photo.name not in left_out]
    if disputed and not kept:
        raise DataError(describe(disputed))
    if disputed:
        log.warning("%s", describe(disputed))
    return kept


def find(photos: list[Photo]) -> list[Copies]:
    """Compares sizes, then a few bytes, and only then whole files. So most are never opened."""
    found = [photos]
    for key in _size, partial(_hash, is_whole=False), partial(_hash, is_whole=True):
        found = [part for alike in found for part in _with_several_labels(alike, key)]
    return found


def describe(disputed: list[Copies]) -> str:
    shown = [
        " = ".join(map(repr, {photo.label: photo.name for photo in copies}.values()))
        for copies in disputed[:NAMED]
    ]
    return (
        f"photos with several labels are left out until only one label remains ({len(disputed):,})"
        f": {', '.join(shown)}{', …' * (len(disputed) > NAMED)}. Delete each wrong copy"
    )


def _with_several_labels(photos: list[Photo], key: Callable[[Path], Hashable]) -> list[Copies]:
    """A file with no key is empty or unreadable."""
    parts = defaultdict(list)
    for photo in photos:
        parts[key(photo.path)].append(photo)
    return [part for k, part in parts.items() if k and len({photo.label for photo in part}) > 1]


def _size(file: Path) -> int:
    return (size_and_time(file) or (0, 0))[0]


def _hash(file: Path, *, is_whole: bool) -> bytes | None:
    with suppress(OSError):
        return (version := size_and_time(file)) and _cached_hash(file, version, is_whole)
    return None


@lru_cache(maxsize=100_000)  # A watched folder is scanned again and again.
def _cached_hash(path: Path, version: tuple[int, int], is_whole: bool) -> bytes:
    with path.open("rb") as file:
        if is_whole:
            return hashlib.file_digest(file, "sha256").digest()
        file.seek(version[0] // 2)  # One camera's files start alike.
        return hashlib.sha256(file.read(SAMPLED_BYTES)).digest()
