"""Runs a frozen backbone, in ONNX Runtime or in torch, and joins it to a head for serving."""

import json
from abc import ABC, abstractmethod

from onstream_core.errors import SettingError
from onstream_core.images import Pixels
from onstream_core.networks import hub
from onstream_core.networks.int8 import int8_backbone
from onstream_core.networks.model import Floats, Model, Patches
from onstream_core.networks.onnx_model import OnnxBackbone, OnnxModel
from onstream_learner.config.settings import LearnerSettings


class Encoder(ABC):
    """An image's features must not depend on which other images are encoded with it."""

    widths: list[int]  # of the blocks of features
    source_sha256: str  # identifies the backbone's original weights and its input, on any device
    flops: int  # for one image
    nbytes: int
    patch_shape: tuple[int, ...] = ()
    batch_size: int | None  # images to encode in one call on another thread; None forbids that

    @abstractmethod
    def __call__(self, pixels: Pixels) -> tuple[Floats, Patches | None]:
        """[n, h, w, 3] → [n, features], and the patch tokens if `patch_shape` is not empty."""

    @abstractmethod
    def with_head(self, weight: Floats, bias: Floats, classes: tuple[str, ...]) -> Model: ...


class OnnxEncoder(Encoder):
    batch_size = 1

    def __init__(self, backbone: OnnxBackbone, source_sha256: str) -> None:
        self.backbone, self.source_sha256 = backbone, source_sha256
        self.widths, self.flops = (json.loads(backbone.metadata[k]) for k in ("widths", "flops"))
        self.nbytes, self.patch_shape = backbone.nbytes, backbone.patch_shape

    def __call__(self, pixels: Pixels) -> tuple[Floats, Patches | None]:
        return self.backbone(pixels)

    def with_head(self, weight: Floats, bias: Floats, classes: tuple[str, ...]) -> Model:
        return OnnxModel(self.backbone, weight, bias, classes)


def build_encoder(settings: LearnerSettings) -> Encoder:
    name, size, patches = settings.backbone, settings.image_size, settings.needs_patches
    if settings.features != "last":
        if name in hub.BUILT_IN:
            raise SettingError(
                f"features={settings.features} needs a pretrained backbone, and {name} is not"
            )
        int8 = patches or (settings.device == "cpu" and settings.precision != "float32")
        backbone = int8_backbone(name, size, patches=patches) if int8 else None
        if backbone and (backbone.patch_shape or not patches):
            return OnnxEncoder(backbone, hub.source_sha256(name))
    if patches:
        raise SettingError(f"{name} gives no patch tokens: leave out --backbone")
    from onstream_learner.training.torch_encoder import TorchEncoder

    return TorchEncoder(settings)
