"""A frozen backbone in ONNX Runtime, with a linear head. This module needs no torch."""

import hashlib
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from onstream_core.errors import StateError
from onstream_core.images import Pixels
from onstream_core.images.budget import return_freed_memory
from onstream_core.networks.hashing import digest
from onstream_core.networks.model import Floats, Model, Outputs, Patches, softmax
from onstream_core.networks.patch_head import PatchHead
from onstream_core.networks.pooling import bell

INPUT, OUTPUT = "image", "features"
# Outputs that a file may have besides. `int8.py` makes patch tokens of the layers.
PARTS = "parts"  # [rows, columns, width]: what each patch adds to the features of inner layers
LAYERS, PATCHES = "layers", "patches"
PATCH_ZERO = np.uint8(128)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(CORES, 8)  # Each one holds its own activations, so their number has a cap.


class OnnxBackbone:
    """Turns images into features. `file` is the content of an ONNX file from `int8.py`.

    Each image has a pass of its own, on one thread, because the int8 scales of activations are
    computed over a whole pass. So an image's features depend on nothing but the image, and more
    cores are used by encoding several images at once.
    """

    def __init__(self, file: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3  # errors only
        self.sha256, self.nbytes = hashlib.sha256(file).hexdigest(), len(file)
        self._read: Callable[[], bytes] = lambda: file
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._session.disable_fallback()
        self._session._model_bytes = None  # which it keeps only to fall back on another provider
        self.size: int = self._session.get_inputs()[0].shape[0]
        self.shapes = {output.name: tuple(output.shape) for output in self._session.get_outputs()}
        self.width: int = self.shapes[OUTPUT][0]
        self.patch_shape: tuple[int, ...] = self.shapes.get(PATCHES, ())
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    @property
    def file(self) -> bytes:
        if hashlib.sha256(file := self._read()).hexdigest() != self.sha256:
            raise StateError(
                "the backbone's ONNX file has changed since it was loaded: start again"
            )
        return file

    def release_file(self, read: Callable[[], bytes]) -> None:
        """Frees the file's content, which `read` can give again, and what loading it has left."""
        self._read = read
        return_freed_memory()

    def __call__(self, pixels: Pixels) -> tuple[Floats, Patches | None]:
        """[n, size, size, 3] → features [n, width], and any patches. Any thread may call this."""
        encode = partial(self.outputs, [OUTPUT, PATCHES] if self.patch_shape else [OUTPUT])
        if len(pixels) == 1:
            encoded = [encode(pixels[0])]
        else:
            with ThreadPoolExecutor(WORKERS) as pool:
                encoded = [*pool.map(encode, pixels)]
        features, *patches = map(np.stack, zip(*encoded, strict=True))
        return features, patches[0] if patches else None

    def outputs(self, names: list[str], image: Pixels) -> list[NDArray[Any]]:
        return list(self._session.run(names, {INPUT: image}))


_loaded, _loading = WeakValueDictionary[str, OnnxBackbone](), threading.Lock()


def shared_backbone(file: bytes) -> OnnxBackbone:
    """All the classifiers of a process use one copy."""
    with _loading:
        backbone = _loaded.get(hashlib.sha256(file).hexdigest()) or OnnxBackbone(file)
        return _loaded.setdefault(backbone.sha256, backbone)


@dataclass(frozen=True, eq=False)
class OnnxModel(Model):
    runtime = "onnx"
    batch_size = 1
    workers = WORKERS

    backbone: OnnxBackbone
    weight: Floats  # [classes, width]
    bias: Floats
    classes: tuple[str, ...]
    patch_head: PatchHead | None = None  # whose logits are added

    @property
    def size(self) -> int:
        return self.backbone.size

    @property
    def width(self) -> int:
        return self.backbone.width

    @property
    def frozen(self) -> str:
        return self.backbone.sha256

    @property
    def uses_patches(self) -> bool:
        return bool(self.backbone.patch_shape)

    def run(self, pixels: Pixels) -> Outputs:
        features, patches = self.backbone(pixels)
        logits = self._logits(features)
        if self.patch_head and patches is not None:
            logits += self.patch_head.logits(patches)
        return Outputs(softmax(logits), features, patches)

    def classify(self, features: Floats) -> Floats:
        return softmax(self._logits(features))

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.weights().values())

    def weights_sha256(self) -> str:
        named = {name.removeprefix("head."): array for name, array in self.weights().items()}
        return digest(named, self.backbone.sha256)

    def weights(self) -> dict[str, NDArray[Any]]:
        trained = self.patch_head._asdict().items() if self.patch_head else ()
        own = {"head.weight": self.weight, "head.bias": self.bias}
        return own | {f"patch_head.{name}": np.asarray(part) for name, part in trained}

    def _logits(self, features: Floats) -> Floats:
        # A matrix product would start the BLAS library's threads, which then spin on every core.
        logits: Floats = np.einsum("nw,cw->nc", features, self.weight) + self.bias
        return logits

    def _evidence(self, image: Pixels, answer: int) -> Floats:
        """The head is linear in the patches of the inner layers, so each has its own share."""
        if PARTS not in self.backbone.shapes:
            return super()._evidence(image, answer)
        parts, *patches = self.backbone.outputs([PARTS, PATCHES][: 1 + self.uses_patches], image)
        start = json.loads(self.backbone.metadata["widths"])[0]
        weight = (self.weight[answer] - self.weight.mean(0))[start : start + parts.shape[2]]
        shares = np.einsum("rcw,w->rc", parts, weight)
        evidence: Floats = shares - shares.sum() * bell(*shares.shape)
        if self.patch_head:
            evidence += self.patch_head.evidence(patches[0], answer)
        return evidence
