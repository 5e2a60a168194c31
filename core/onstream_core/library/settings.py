"""Where the library is, and how large it may grow. Importing this does not import SQLAlchemy."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Self

from onstream_core.bus import ServiceConfig
from onstream_core.config.settings import Settings, setting
from onstream_core.config.storage import CLASSIFIERS
from onstream_core.errors import SettingError

FOLDER = "library"  # in the state folder
DATABASE_FILE = "library.sqlite"
IMAGES = "images"
ENTRIES = (DATABASE_FILE, f"{DATABASE_FILE}-wal", f"{DATABASE_FILE}-shm", IMAGES)  # of its folder
POSTGRESQL = ("postgresql://", "postgres://", "postgresql+psycopg://")


class LibrarySettings(Settings):
    """The library"""

    library: str | None = setting(
        None,
        "A folder, postgresql://USER:PASSWORD@HOST/DATABASE, or `off`. Default: STATE/library.",
        flag=True,
    )
    library_images: str | None = setting(
        None, "A folder or an fsspec URL for the library's images. Default: in its folder."
    )
    max_library_gb: float = setting(20.0, "Largest size of the library. 0 is no limit.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if re.search("://|dbname=|password=", self.library or "") and not self.url:
            raise SettingError(
                "--library takes a folder, postgresql://USER:PASSWORD@HOST/DATABASE or `off`: "
                "for images in an object store, set library_images"
            )

    @property
    def enabled(self) -> bool:
        return (self.library or "").lower() != "off"

    @property
    def url(self) -> str | None:
        """PostgreSQL's, or None if the rows are in SQLite."""
        return self.library if (self.library or "").startswith(POSTGRESQL) else None

    @property
    def max_bytes(self) -> float:
        return self.max_library_gb * 1e9 or math.inf

    def folder(self, state: Path) -> Path:
        """Holds SQLite's file and the images, unless they are elsewhere."""
        return Path(str(self.library)).expanduser() if self._is_folder else state / FOLDER

    def of_classifier(self, its_id: str) -> Self:
        moved = str(Path(self.library or "", CLASSIFIERS, its_id))
        return replace(self, library=moved) if self._is_folder else self

    @property
    def _is_folder(self) -> bool:
        return bool(self.library) and self.enabled and not self.url


class LibraryConfig(ServiceConfig):
    library: LibrarySettings

    def _moved_to(self, its_id: str) -> Self:
        return replace(super()._moved_to(its_id), library=self.library.of_classifier(its_id))
