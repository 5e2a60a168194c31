"""The file format of checkpoints and snapshots: nested dictionaries of plain values and tensors.

An archive is a safetensors file. Each tensor is named by its path in the tree. The metadata holds
the rest of the tree as JSON, the kind of file, that kind's format version and a checksum. Nothing
is pickled, so opening a file runs no code. Tensors come back as NumPy arrays.
"""

import json
import os
import uuid
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from onstream_core import formats
from onstream_core.errors import StateError
from onstream_core.networks.hashing import as_array, digest

LENGTH_BYTES = 8  # A safetensors file starts with the length of its JSON header.
MAX_HEADER_BYTES = 100_000_000  # the limit that safetensors sets
TYPE_NAMES = {np.dtype(bool): "BOOL"} | {
    dtype: f"{dtype.kind.upper()}{8 * dtype.itemsize}"
    for dtype in map(np.dtype, np.typecodes["AllInteger"] + "efdF")  # F is complex64.
}


class DamagedError(StateError):
    """The file is missing, or differs from what was written."""


def encode(kind: str, tree: dict[str, Any]) -> bytes:
    return b"".join(_pieces(kind, tree))


def _pieces(kind: str, tree: dict[str, Any]) -> list[bytes | memoryview]:
    """The header, and a view of each tensor. The library would make two copies of them all."""
    tensors: dict[str, NDArray[Any]] = {}
    text = json.dumps(_extract_tensors(tree, "", tensors))
    metadata = {
        "kind": kind,
        "format": str(formats.current_version(kind)),
        "tree": text,
        "sha256": digest(tensors, text),
    }
    header: dict[str, object] = {"__metadata__": metadata}
    views, end = [], 0
    for name in sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)):  # for alignment
        array = tensors[name]
        dtype = TYPE_NAMES[array.dtype]
        offsets = end, (end := end + array.nbytes)
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        views.append(array.data)
    start = json.dumps(header, separators=(",", ":")).encode()
    start += b" " * (-len(start) % LENGTH_BYTES)
    return [len(start).to_bytes(LENGTH_BYTES, "little") + start, *views]


def decode(data: bytes, kind: str, name: str) -> dict[str, Any]:
    """Returns the tree, migrated to the current format. `name` names the file in errors."""
    try:
        arrays = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError) as error:  # KeyError: a type that NumPy lacks
        if _is_cut_short(data):
            raise DamagedError(
                f"{name} is damaged: it is cut short at byte {len(data):,}"
            ) from error
        raise DamagedError(f"{name} is damaged, or is not an onstream {kind}") from error
    metadata = read_metadata(data)
    version = int(text) if (text := metadata.get("format", "")).isdecimal() else 0
    if metadata.get("kind") != kind or not version:
        raise DamagedError(f"{name} is not an onstream {kind}")
    formats.check_not_newer(kind, version, name)  # A later format may have another checksum.
    if metadata.get("sha256") != digest(arrays, metadata.get("tree", "")):
        raise DamagedError(f"{name} is damaged: its checksum does not match")
    tree: dict[str, Any] = json.loads(
        metadata["tree"], object_hook=lambda node: arrays.get(node.get("$tensor", ""), node)
    )
    formats.migrate(kind, version, tree, name)
    return tree


def read_metadata(data: bytes) -> dict[str, str]:
    """The safetensors library reads metadata only from a local file, and not from bytes."""
    metadata: dict[str, str] = json.loads(data[LENGTH_BYTES : _header_end(data)]).get(
        "__metadata__", {}
    )
    return metadata


def save(path: Path, kind: str, tree: dict[str, Any]) -> None:
    write_whole(path, *_pieces(kind, tree))


def load(path: Path, kind: str) -> dict[str, Any]:
    try:
        return decode(path.read_bytes(), kind, str(path))
    except FileNotFoundError:
        raise DamagedError(f"{path} does not exist") from None


def file_name(number: int) -> str:
    """The name of a numbered archive, such as a checkpoint or a snapshot."""
    return f"{number:08d}.safetensors"


def numbers(paths: Iterable[PurePath]) -> list[int]:
    """The numbers of the numbered archives among `paths`, lowest first."""
    return sorted(int(p.stem) for p in paths if p.suffix == ".safetensors" and p.stem.isdecimal())


def write_whole(path: Path, *data: bytes | memoryview) -> None:
    """Write atomically and durably: after a crash, `path` has all of `data` or its old content."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for entry in path, *new_folders:  # A new name is durable only once its folder is synced.
        _sync_folder(entry.parent)


def delete_partial_files(folder: Path) -> None:
    """Delete what `write_whole` had begun to write in `folder` when its process was killed."""
    for path in folder.glob(".*.partial"):
        path.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _header_end(data: bytes) -> int:
    return LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES], "little")


def _is_cut_short(data: bytes) -> bool:
    """Whether `data` starts as a safetensors file does, but ends before its header says."""
    end = _header_end(data)
    if len(data) < end:
        return end < MAX_HEADER_BYTES and b'{"'.startswith(data[LENGTH_BYTES : LENGTH_BYTES + 2])
    try:
        entries = json.loads(data[LENGTH_BYTES:end]).values()
        return any(len(data) < end + e["data_offsets"][1] for e in entries if "data_offsets" in e)
    except (ValueError, LookupError, TypeError, AttributeError):
        return False


def _extract_tensors(node: Any, path: str, tensors: dict[str, NDArray[Any]]) -> Any:
    """Returns `node` with each tensor replaced by its name, and adds the tensors to `tensors`."""
    if isinstance(node, np.ndarray) or hasattr(node, "numpy"):  # an array, or a torch tensor
        tensors[path] = array = as_array(node)
        if array.dtype not in TYPE_NAMES:  # The file could not be opened again.
            raise StateError(f"cannot save {path}, an array of type {array.dtype}: use a list")
        return {"$tensor": path}
    if isinstance(node, dict):
        return {
            key: _extract_tensors(value, f"{path}/{key}".lstrip("/"), tensors)
            for key, value in node.items()
        }
    return node
