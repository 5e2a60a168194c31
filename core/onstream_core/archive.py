"""The file format of checkpoints and snapshots: a tree of plain values and tensors.

It is a safetensors file. Each tensor is named by its path in the tree, and the metadata holds the
rest of the tree as JSON, what kind of file it is, a format version and a checksum. No pickle.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from onstream_core.errors import StateError

FORMAT = 1


class DamagedError(StateError):
    """The file is missing, or is not what was written."""


def save(path: Path, kind: str, tree: dict[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_lift_tensors(tree, "", tensors))
    metadata = {"kind": kind, "format": str(FORMAT), "tree": text, "sha256": digest(tensors, text)}
    write_whole(path, safetensors.torch.save(tensors, metadata))


def load(path: Path, kind: str) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise DamagedError(f"{path} does not exist") from None
    except (OSError, safetensors.SafetensorError) as error:
        raise DamagedError(f"{path} is damaged, or is not an onstream {kind}") from error
    version = metadata.get("format", "")
    if version.isdecimal() and int(version) > FORMAT:
        raise StateError(f"{path} has format {version}, newer than {FORMAT}: upgrade onstream")
    if metadata.get("kind") != kind:
        raise DamagedError(f"{path} is not an onstream {kind}")
    if metadata.get("sha256") != digest(tensors, metadata.get("tree", "")):
        raise DamagedError(f"{path} is damaged: its checksum does not match")
    tree: dict[str, Any] = json.loads(
        metadata["tree"], object_hook=lambda node: tensors.get(node.get("$tensor"), node)
    )
    return tree


def digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    """The SHA-256 of some text and of named tensors, whatever their order, layout or device."""
    sha = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        sha.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        sha.update(tensor.numpy(force=True).tobytes())
    return sha.hexdigest()


def write_whole(path: Path, data: bytes) -> None:
    """Write so that `path` holds either all of `data` or what it held before, even in a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # The rename is durable only once its folder is.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class Series:
    """A folder of archives that are numbered in the order of their writing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, number: int) -> Path:
        return self.folder / f"{number:08d}.safetensors"

    def numbers(self) -> list[int]:
        stems = (path.stem for path in self.folder.glob("*.safetensors"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def keep(self, numbers: list[int]) -> None:
        """Delete all others, and whatever a crash left half-written. For the one writer only."""
        stale = [self.path(number) for number in self.numbers() if number not in numbers]
        for path in [*stale, *self.folder.glob(".*.partial")]:
            path.unlink()


def _lift_tensors(node: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """Move the tensors of nested dictionaries into `tensors`, leaving their names behind."""
    if isinstance(node, Tensor):
        tensors[path] = node.detach().cpu().contiguous()
        return {"$tensor": path}
    if isinstance(node, dict):
        return {
            key: _lift_tensors(value, f"{path}/{key}".lstrip("/"), tensors)
            for key, value in node.items()
        }
    return node
