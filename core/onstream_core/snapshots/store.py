"""Stores and loads snapshots, in a folder or at any fsspec URL. A stored one never changes."""

import errno
import hashlib
import re
import textwrap
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from onstream_core.config.settings import hide_secrets
from onstream_core.config.storage import Storage
from onstream_core.doubt.assessment import Assessment
from onstream_core.errors import NotInstalledError, SettingError, StateError
from onstream_core.installed import naming_missing_extras
from onstream_core.networks.model import Model
from onstream_core.snapshots import archive
from onstream_core.wire.messages import Announcement


@dataclass(frozen=True)
class Snapshot:
    version: int
    samples_seen: int
    model: Model
    withheld: bool = False
    assessment: Assessment | None = None  # An earlier release wrote none.


class SnapshotStore:
    """A snapshot is announced only after it is stored, so a remote store needs no atomic rename."""

    def __init__(self, storage: Storage) -> None:
        self._url = storage.snapshots or str(storage.state_folder / "snapshots")
        self._subfolder = storage.topic_prefix  # so that several learners can share a URL
        self._redacted_url = hide_secrets(self._url)
        self._backbones: dict[str, Any] = {}  # the frozen backbone last loaded, by its hash
        self._saved_backbone: str | None = None
        self._files: fsspec.AbstractFileSystem | None = None
        try:
            for protocol in re.findall(r"(\w+)://", self._url):
                fsspec.get_filesystem_class(protocol)
        except (ImportError, ValueError) as error:
            raise SettingError(f"cannot use --snapshots {self._redacted_url}: {error}") from None

    def save_backbone(self, model: Model) -> None:
        """Store a frozen backbone once, so that its snapshots need hold only the head."""
        if model.frozen and model.frozen != self._saved_backbone:
            layout = _layout(model.runtime)
            data = layout.pack_backbone(model)
            with self._connected() as files:
                path = self._backbone_path(model.frozen, layout)
                if not files.exists(path) or files.size(path) != len(data):
                    _write(files, path, data)
            self._saved_backbone = model.frozen

    def save(self, snapshot: Snapshot) -> Announcement:
        self.save_backbone(model := snapshot.model)
        tree = _layout(model.runtime).pack(model) | {
            "samples_seen": snapshot.samples_seen,
            "withheld": snapshot.withheld,
            "runtime": model.runtime,
            "frozen": model.frozen,
            "classes": model.classes,
            "assessment": snapshot.assessment and snapshot.assessment.pack(),
        }
        data = archive.encode("snapshot", tree)
        with self._connected() as files:
            _write(files, self._path(snapshot.version), data)
        return Announcement(
            version=snapshot.version,
            sha256=hashlib.sha256(data).hexdigest(),
            samples_seen=snapshot.samples_seen,
            time=time.time(),
            withheld=snapshot.withheld,
        )

    def load(self, announced: Announcement) -> Snapshot:
        return self.load_version(announced.version, announced.sha256)

    def load_version(self, version: int, sha256: str | None = None) -> Snapshot:
        """Raises `StateError`, with the cause, for any snapshot that cannot be served."""
        with self._connected() as files:
            data = files.cat_file(self._path(version))
        name = f"snapshot {version} in {self._redacted_url}"
        try:
            tree = archive.decode(data, "snapshot", name)
            if sha256 not in (None, hashlib.sha256(data).hexdigest()):
                raise StateError(f"{name} is not the one announced: check --snapshots or --state")
            model, packed = self._model(tree), tree.get("assessment")
            assessment = Assessment.unpack(packed) if packed else None
            return Snapshot(version, tree["samples_seen"], model, tree["withheld"], assessment)
        except StateError:
            raise
        except NotInstalledError as error:
            raise StateError(str(error)) from None
        except Exception as error:  # The libraries that build a network raise types of their own.
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", 300, placeholder="…")
            raise StateError(
                f"{name} cannot be loaded ({cause}): "
                "install the same versions of onstream and its extras as the learner has"
            ) from error

    def versions(self) -> list[int]:
        with self._connected() as files:
            paths = files.ls(self._root, detail=False) if files.exists(self._root) else []
        return archive.numbers(map(PurePosixPath, paths))

    def copy(self, versions: Collection[int], target: "SnapshotStore") -> None:
        """Copy these snapshots and the backbones, byte for byte."""
        with self._connected() as files:
            folder = f"{self._root}/backbones"
            backbones = files.ls(folder, detail=False) if files.exists(folder) else []
        names = [f"backbones/{PurePosixPath(path).name}" for path in backbones]
        for name in *map(archive.file_name, versions), *(n for n in names if "/." not in n):
            with self._connected() as files:
                data = files.cat_file(f"{self._root}/{name}")
            with target._connected() as files:
                _write(files, f"{target._root}/{name}", data)

    def prune(self, keep: Collection[int]) -> None:
        """Delete every version that is not in `keep`, and any half-written file."""
        for version in self.versions():
            if version not in keep:
                with self._connected() as files:
                    files.rm_file(self._path(version))
        with self._connected() as files:
            if isinstance(files, LocalFileSystem):
                for folder in Path(self._root), Path(self._root, "backbones"):
                    archive.delete_partial_files(folder)

    def delete(self) -> None:
        with self._connected() as files:
            if files.exists(self._root):
                files.rm(self._root, recursive=True)

    @naming_missing_extras()
    def _model(self, tree: dict[str, Any]) -> Model:
        rows, classes = len(tree["weights"]["head.bias"]), len(tree["classes"])
        if rows != classes:
            raise ValueError(f"its head has {rows} rows for {classes} classes")
        layout, frozen = _layout(tree.get("runtime", "torch")), tree["frozen"]
        if frozen and frozen not in self._backbones:

            def read() -> bytes:
                with self._connected() as files:
                    data: bytes = files.cat_file(self._backbone_path(frozen, layout))
                return data

            name = f"the backbone {frozen}{layout.BACKBONE_SUFFIX} in {self._redacted_url}"
            self._backbones = {frozen: layout.unpack_backbone(tree, read, name)}
        model: Model = layout.unpack(tree, self._backbones.get(frozen))
        return model

    def _backbone_path(self, sha256: str, layout: ModuleType) -> str:
        return f"{self._root}/backbones/{sha256}{layout.BACKBONE_SUFFIX}"

    def _path(self, version: int) -> str:
        return f"{self._root}/{archive.file_name(version)}"

    @contextmanager
    def _connected(self) -> Iterator[fsspec.AbstractFileSystem]:
        """Yields the store's file system. After a failure, the next use connects again."""
        try:
            if self._files is None:
                self._files, root = fsspec.url_to_fs(
                    self._url, skip_instance_cache=True, use_listings_cache=False
                )
                self._root = f"{root}/{self._subfolder}"
            yield self._files
        except Exception as error:  # Each file system has its own types, which may quote the URL.
            self._files = None
            cause = getattr(error, "strerror", None) or type(error).__name__
            is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            fix = "free some space" if is_full else "check --snapshots or --state"
            raise StateError(
                f"cannot use the snapshots in {self._redacted_url} ({cause}): {fix}"
            ) from None


def _layout(runtime: str) -> ModuleType:
    """Imported on demand, so that a process which serves an ONNX model never imports torch."""
    name = {"torch": "torch_layout", "onnx": "onnx_layout"}[runtime]
    return import_module(f"onstream_core.snapshots.{name}")


def _write(files: fsspec.AbstractFileSystem, path: str, data: bytes) -> None:
    if isinstance(files, LocalFileSystem):  # fsspec does not sync, so a power cut could empty it.
        archive.write_whole(Path(path), data)
    else:
        files.makedirs(str(PurePosixPath(path).parent), exist_ok=True)
        files.pipe_file(path, data)
