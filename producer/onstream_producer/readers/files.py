"""Image files on disk. Only their names are kept in memory, and each is read as it is sent."""

import hashlib
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from onstream_core.images.formats import SUFFIXES
from onstream_core.library.settings import DATABASE_FILE
from onstream_core.wire.records import Split, content_id
from onstream_producer.readers.datasets import Dataset

# In lower case. `trash`, `recycled`, `$5` and `@someone` may well be classes.
SYSTEM_NAMES = re.compile(
    r"""
    [@\#$_]recycle([._ ]?bin)? | recycler | trashbox | network\ (trash\ folder|recycle\ bin.*)
    | [@\#~]snapshots? | @recently-snapshot | @gmt-[-\d.]+
    | @(eadir|tmp|sharebin|transcode|thumbs?|thumbnails?|syno.*|__.*)
    | lost\+found | lost\.dir | found\.\d{3} | system\ volume\ information | \$windows\..*
    | __macosx | temporary\ items | thevolumesettingsfolder | icon\r | __pycache__
    | (eh)?thumbs(_vista)?\.db | desktop\.ini | .*\.lrdata | captureone
    """,
    re.VERBOSE,
)
STATE_LOCK = "learner.lock"
OWN_FILES = {STATE_LOCK, DATABASE_FILE}
HASHED_BYTES = 200_000
UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp", "~")

log = logging.getLogger(__name__)


class Photo(NamedTuple):
    path: Path
    name: str  # from the data set's root, with forward slashes
    label: str
    split: Split | None = None
    time: float | None = None
    bucket: Any = None
    is_rare_format: bool = False
    group: str = ""

    def read(self) -> bytes:
        """Returns the file's bytes, or none if it is unreadable, so that the learner rejects it."""
        try:
            return self.path.read_bytes()
        except (OSError, ValueError) as error:
            log.warning("cannot read %r: %s", str(self.path), getattr(error, "strerror", error))
            return b""

    def holdout_key(self) -> str:
        """Hashes the content, so that copies of a photo fall on the same side of a split."""
        if self.group:  # A new member must not move it.
            return content_id(self.group.encode())
        with suppress(OSError, ValueError), self.path.open("rb") as file:
            return content_id(file.read(HASHED_BYTES))
        return "~"  # sorts after any hash, so an unreadable file is not held out

    def id(self, image: bytes) -> str:
        """Returns an id that other files do not affect, so adding photos changes no old id."""
        return f"{content_id(image)[:12]}:{printable(self.name)}"


def printable(name: str) -> str:
    """Returns a file's name as valid Unicode in one normal form, whatever system wrote it."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def listed(names: Sequence[str], limit: int = 5) -> str:
    """Quotes the first few names, for a message."""
    return ", ".join(map(repr, names[:limit])) + (", …" if len(names) > limit else "")


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def size_and_time(file: Path) -> tuple[int, int] | None:
    """A file's size and time of modification, or None if it is gone."""
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, belongs to the system, or is still being downloaded."""
    name = name.casefold()
    is_system = bool(SYSTEM_NAMES.fullmatch(name))
    return is_system or name.startswith((".", "~$")) or name.endswith(UNFINISHED)


def walk(root: Path) -> Iterator[Path]:
    """Yields every file that is not clutter, in order. Follows links, but not cycles.

    A state folder or a library below `root` is left out, or its images would be learned again.
    """

    def on_error(error: OSError) -> None:
        log.warning("cannot read %r: %s", error.filename, error.strerror)

    for folder, subfolders, names in os.walk(root, onerror=on_error, followlinks=True):
        here = Path(folder)
        if here != root and not OWN_FILES.isdisjoint(names):
            subfolders.clear()
            continue
        above = {path.resolve() for path in [here, *here.parents]}
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not is_clutter(name) and (here / name).resolve() not in above
        )
        yield from (here / name for name in sorted(names) if not is_clutter(name))


def as_dataset(photos: Sequence[Photo]) -> Dataset:
    sha = hashlib.sha256()
    for photo in photos:
        size, _ = size_and_time(photo.path) or (None, None)
        sha.update(ascii((photo.name, photo.label, photo.split, size)).encode())
    data = Dataset.of(
        sha.hexdigest()[:12],
        labels=[photo.label for photo in photos],
        splits=[photo.split or Split.TRAIN for photo in photos],
        buckets=[photo.bucket for photo in photos],
        times=[photo.time for photo in photos],
        groups=[photo.group for photo in photos],
        image=lambda item: photos[item].read(),
        id=lambda item, image: photos[item].id(image),
    )
    return replace(
        data,
        holdout_key=lambda item: photos[item].holdout_key(),
        strata=2 * data.labels + [photo.is_rare_format for photo in photos],
    )
