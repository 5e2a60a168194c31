"""Writes the library out as class folders and a label file, which `--data` reads back."""

import csv
import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pathvalidate import sanitize_filename

from onstream_core.errors import DamagedImageError, DataError
from onstream_core.images.formats import suffix_of
from onstream_core.library.label_file import COLUMNS, DRAFT_FILE, LABEL_FILE, NEEDS_ESCAPE, escape
from onstream_core.library.reading import Library

LONGEST_FOLDER_NAME = 100  # bytes, before the hash
# A folder's name must not look like a hidden, temporary or system one, which `--data` passes over,
# or start like a spreadsheet's formula.
UNSAFE_STARTS = ".~#$_ " + "".join(NEEDS_ESCAPE)
UNSAFE_END = re.compile(r"(~|\.[a-z]+)$", re.IGNORECASE)
IMAGE_NAME = re.compile(r"\d{7,}(\.[a-z0-9]+)?")

log = logging.getLogger(__name__)


class Exported(NamedTuple):
    samples: int
    classes: int
    left_out: int  # samples whose image could not be read


def export_samples(
    library: Library, folder: Path, on_progress: Callable[[int], None] = lambda count: None
) -> Exported:
    """Write each sample that is not retired. The label file comes last, so it marks a whole one."""
    draft = folder / DRAFT_FILE
    is_unfinished = draft.is_file() and not (folder / LABEL_FILE).exists()
    if not is_unfinished and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DataError(f"{folder} is not empty: give --samples a new folder")
    if not library.counts():
        raise DataError(f"the library at {library.database.name} has no samples: teach some first")
    folder.mkdir(parents=True, exist_ok=True)
    _delete_exported_images(folder)
    classes, written, left_out = ClassFolders(folder), 0, 0
    # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
    with draft.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(COLUMNS)
        for sample in library.scan():
            try:
                image = library.image(sample)
            except DamagedImageError as error:
                log.warning("left out %r: %s", sample.id, error)
                left_out += 1
                continue
            path = f"{classes.name_for(sample.label)}/{sample.number:07d}{suffix_of(image)}"
            (folder / path).write_bytes(image)
            time = datetime.fromtimestamp(sample.time, UTC).isoformat(timespec="milliseconds")
            cells = path, sample.label, sample.split, time, sample.id, sample.group
            table.writerow(map(escape, cells))
            on_progress(written := written + 1)
    draft.rename(folder / LABEL_FILE)
    return Exported(written, len(classes), left_out)


def _delete_exported_images(folder: Path) -> None:
    """An interrupted export's last image may be cut short, and others relabelled or removed."""
    for subfolder in [path for path in folder.iterdir() if path.is_dir() and not path.is_symlink()]:
        for file in [*subfolder.glob("*")]:
            if IMAGE_NAME.fullmatch(file.name):
                file.unlink()
        with suppress(OSError):  # It holds something else.
            subfolder.rmdir()


class ClassFolders:
    """Makes a folder for each label, with a name that is valid and distinct on any file system."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: dict[str, str] = {}  # by label
        self._taken: set[str] = set()  # in lower case

    def __len__(self) -> int:
        return len(self._names)

    def name_for(self, label: str) -> str:
        if label not in self._names:
            name = sanitize_filename(label, "_", max_len=LONGEST_FOLDER_NAME, fs_encoding="utf-8")
            name = name.lstrip(UNSAFE_STARTS)
            if name != label or UNSAFE_END.search(name) or name.casefold() in self._taken:
                name = f"{name or 'class'}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
            (self._root / name).mkdir(exist_ok=True)
            self._names[label] = name
            self._taken.add(name.casefold())
        return self._names[label]
