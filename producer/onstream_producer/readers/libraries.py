"""Reads a service's library as a data set. The service may go on writing it."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

from onstream_core.config.storage import Storage
from onstream_core.errors import DamagedImageError, DataError
from onstream_core.library.settings import DATABASE_FILE, FOLDER, LibrarySettings
from onstream_producer.readers.datasets import Dataset
from onstream_producer.readers.files import STATE_LOCK, has_image_suffix

log = logging.getLogger(__name__)


def find(path: Path, files: list[Path]) -> Path | None:
    """The library's folder, if `path` is that or a state folder, and `files` has no other data."""
    if any(has_image_suffix(file.name) or file.suffix == ".parquet" for file in files):
        return None
    for folder in path, path / FOLDER:
        if (folder / DATABASE_FILE).is_file():
            return folder
    if (path / STATE_LOCK).exists():
        raise DataError(
            f"{path} is a state folder, but holds no library: "
            "write its samples out with `onstream export --samples DIR`, and give --data that"
        )
    return None


def read(folder: Path) -> Dataset:
    from onstream_core.library.reading import Library  # SQLAlchemy is slow to import.

    library = Library(LibrarySettings(library=str(folder.absolute())), Storage())
    if not (samples := [sample for sample in library.scan() if sample.file]):
        raise DataError(f"the library at {folder} has no samples: teach some first")
    if waiting := library.totals().waiting:
        log.warning("%s samples are left out, since the library is full", f"{waiting:,}")

    def image(item: int) -> bytes:
        """A missing image is sent empty, so that the learner counts it as rejected."""
        try:
            return library.image(samples[item])
        except DamagedImageError as error:
            log.warning("%s", error)
            return b""

    sha = hashlib.sha256()
    for sample in samples:
        sha.update(ascii((sample.id, sample.label, sample.split.value)).encode())
    data = Dataset.of(
        sha.hexdigest()[:12],
        labels=[sample.label for sample in samples],
        splits=[sample.split for sample in samples],
        buckets=[None] * len(samples),
        times=[sample.time for sample in samples],
        groups=[sample.group for sample in samples],
        image=image,
        id=lambda item, _: samples[item].id,
    )
    return replace(data, layout="a library")
