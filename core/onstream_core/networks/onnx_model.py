"""A frozen backbone in ONNX Runtime, with a linear head. This module needs no torch."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from onstream_core.images import Pixels
from onstream_core.networks.hashing import digest
from onstream_core.networks.model import Floats, Model, Outputs

INPUT, OUTPUT = "image", "features"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(CORES, 8)  # Each one holds its own activations, so their number has a cap.


class OnnxBackbone:
    """Turns images into features. `file` is the content of an ONNX file from `converting.py`.

    Each image has a pass of its own, on one thread, because the int8 scales of activations are
    computed over a whole pass. So an image's features depend on nothing but the image, and more
    cores are used by encoding several images at once.
    """

    def __init__(self, file: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3  # errors only
        self.file, self.sha256 = file, hashlib.sha256(file).hexdigest()
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self.size: int = self._session.get_inputs()[0].shape[0]
        self.width: int = self._session.get_outputs()[0].shape[0]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, pixels: Pixels) -> Floats:
        """[n, size, size, 3] → [n, width]. Any thread may call this."""
        if len(pixels) == 1:
            return self._encode(pixels[0])[None]
        with ThreadPoolExecutor(WORKERS) as pool:
            return np.stack([*pool.map(self._encode, pixels)])

    def _encode(self, image: Pixels) -> Floats:
        features: Floats = self._session.run(None, {INPUT: image})[0]
        return features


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

    @property
    def size(self) -> int:
        return self.backbone.size

    @property
    def width(self) -> int:
        return self.backbone.width

    @property
    def frozen(self) -> str:
        return self.backbone.sha256

    def run(self, pixels: Pixels) -> Outputs:
        features = self.backbone(pixels)
        return Outputs(self.classify(features), features)

    def classify(self, features: Floats) -> Floats:
        # A matrix product would start the BLAS library's threads, which then spin on every core.
        logits = np.einsum("nw,cw->nc", features, self.weight) + self.bias
        odds = np.exp(logits - logits.max(1, keepdims=True))
        probabilities: Floats = odds / odds.sum(1, keepdims=True)
        return probabilities

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.weight).all() and np.isfinite(self.bias).all())

    def weights_sha256(self) -> str:
        return digest({"weight": self.weight, "bias": self.bias}, self.backbone.sha256)
