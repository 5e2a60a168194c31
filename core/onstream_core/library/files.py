"""The library's images: files named by their content, in a folder or at any fsspec URL."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from posixpath import dirname

import fsspec
from fsspec.implementations.local import LocalFileSystem

from onstream_core.config.settings import hide_secrets
from onstream_core.config.storage import Storage
from onstream_core.errors import DamagedImageError, LibraryError, SettingError
from onstream_core.library.settings import IMAGES, LibrarySettings


def sha256_of(image: bytes) -> str:
    return hashlib.sha256(image).hexdigest()


def file_name(identity: str, sha256: str) -> str:
    """Each library has its own folder, so libraries that were set aside can share a store."""
    return f"{identity}/{sha256[:2]}/{sha256}"


class ImageFiles:
    """The database names a file only once it is whole, so the store needs no atomic rename."""

    def __init__(self, settings: LibrarySettings, storage: Storage) -> None:
        self._url = settings.library_images or str(settings.folder(storage.state_folder) / IMAGES)
        self._shown = hide_secrets(self._url)
        self._store: tuple[fsspec.AbstractFileSystem, str] | None = None
        try:
            for protocol in re.findall(r"(\w+)://", self._url):
                fsspec.get_filesystem_class(protocol)
        except (ImportError, ValueError) as error:
            raise SettingError(f"cannot use library_images {self._shown}: {error}") from None

    def write(self, images: Mapping[str, bytes]) -> None:
        """Write the images under these names, durably."""
        if not images:
            return
        with self._connected() as (files, root):
            by_path = {f"{root}/{name}": image for name, image in images.items()}
            folders = {*map(dirname, by_path)}
            for folder in folders:
                files.makedirs(folder, exist_ok=True)
            files.pipe(by_path)
            if isinstance(files, LocalFileSystem) and os.name == "posix":
                for path in *by_path, *folders, *{*map(dirname, folders)}, root:
                    _sync(path)

    def read(self, name: str) -> bytes:
        with self._connected() as (files, root):
            try:
                image: bytes = files.cat_file(f"{root}/{name}")
            except FileNotFoundError:
                image = b""
        if not name.endswith(sha256_of(image)):
            raise DamagedImageError(
                f"the image {name} in {self._shown} is missing or damaged: "
                "check library_images, or run `onstream repair`"
            )
        return image

    def delete(self, names: Iterable[str]) -> None:
        with self._connected() as (files, root):
            for name in names:
                with suppress(FileNotFoundError):
                    files.rm_file(f"{root}/{name}")

    @contextmanager
    def _connected(self) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
        """After a failure, the next use connects again."""
        try:
            store = self._store = self._store or fsspec.url_to_fs(
                self._url, skip_instance_cache=True, use_listings_cache=False
            )
            yield store
        except Exception as error:  # Each file system has its own types, which may quote the URL.
            self._store = None
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise LibraryError(
                f"cannot use the library's images in {self._shown}: {cause}"
            ) from None


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
