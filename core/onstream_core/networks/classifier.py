"""The built-in backbones and heads, and the classifier that joins one of each."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils import skip_init

from onstream_core.networks.features import LayerFeatures
from onstream_core.networks.hub import Blueprint, describe
from onstream_core.networks.model import BUILDING
from onstream_core.networks.pretrained import Pretrained

# A CPU repacks a convolution's weights for every pass, and does so slowly from channels-last. From
# this many channels on, that costs more than the layout saves.
WIDE = 256
ON_PATCHES = "patch tokens of width "


def _conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


def convnet() -> tuple[nn.Module, int]:
    """Four convolutions: small enough to keep up with a stream on one core."""
    layers: list[nn.Module] = []
    for inputs, outputs in (3, 24), (24, 48), (48, 96):
        # ReLU and max-pooling commute, and this order gives ReLU a quarter of the work.
        layers += [*_conv_norm(inputs, outputs), nn.MaxPool2d(2), nn.ReLU()]
    layers += [*_conv_norm(96, 96), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 96


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride, self.wide = 1 if inputs == outputs else 2, outputs >= WIDE
        self.body = nn.Sequential(
            *_conv_norm(inputs, outputs, 3, stride), nn.ReLU(), *_conv_norm(outputs, outputs)
        )
        self.shortcut = nn.Sequential(*_conv_norm(inputs, outputs, 1, stride) if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        if self.wide and x.is_cpu:
            x = x.contiguous()
        return nn.functional.relu(self.body(x) + self.shortcut(x))


def resnet18(*, large_images: bool = False) -> tuple[nn.Module, int]:
    """ResNet-18. For small images it has a 3×3 stem and no max-pool."""
    if large_images:
        layers = [*_conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, padding=1)]
    else:
        layers = [*_conv_norm(3, 64), nn.ReLU()]
    for inputs, outputs in (64, 64), (64, 128), (128, 256), (256, 512):
        layers += [ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 512


# Each returns a network from images to features, and the number of those features.
BACKBONES: dict[str, Callable[[], tuple[nn.Module, int]]] = {
    "convnet": convnet,
    "resnet18": resnet18,
    "resnet18-imagenet": partial(resnet18, large_images=True),
}


class PatchPooling(nn.Module):
    """From patch tokens [n, width, rows, columns] to each unit's soft maximum over the patches."""

    UNITS = 64

    def __init__(self, width: int) -> None:
        super().__init__()
        self.units = nn.Conv2d(width, self.UNITS, 1, bias=False)
        self.norm = nn.BatchNorm2d(self.UNITS)

    def forward(self, tokens: Tensor) -> Tensor:
        scores: Tensor = self.norm(self.units(tokens)).flatten(2)
        return scores.logsumexp(2) - math.log(scores.shape[2])

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight [units, width] and the bias that give the scores in evaluation mode."""
        mean, variance = self.norm.running_mean, self.norm.running_var
        assert mean is not None
        assert variance is not None
        scale = self.norm.weight * (variance + self.norm.eps).rsqrt()
        return self.units.weight.flatten(1) * scale[:, None], self.norm.bias - mean * scale


def patch_backbone(width: int) -> str:
    """The name under which a method builds a `PatchPooling` in the place of a backbone."""
    return f"{ON_PATCHES}{width}"


def input_channels(backbone: str) -> int:
    return int(backbone.removeprefix(ON_PATCHES)) if backbone.startswith(ON_PATCHES) else 3


class ClassMeans(nn.Linear):
    """Scores each class by the cosine to its row, which ranks them as distance to the mean does."""

    TEMPERATURE = 0.05

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(nn.functional.normalize(input) / self.TEMPERATURE)


HEADS: dict[str, type[nn.Linear]] = {"linear": nn.Linear, "means": ClassMeans}


@torch.no_grad()
def _feature_count(backbone: Pretrained) -> int:
    side = backbone.blueprint["size"]
    return int(backbone.eval()(torch.zeros(1, 3, side, side)).shape[1])


class Classifier(nn.Module):
    """A backbone and a head."""

    def __init__(self, name: str, backbone: nn.Module, head: nn.Linear) -> None:
        super().__init__()
        self.name, self.backbone, self.head = name, backbone, head

    @classmethod
    def initial(cls, name: str, rows: int) -> Self:
        """Build a network to start learning from. Any backbone not built in is pretrained."""
        if name in BACKBONES or name.startswith(ON_PATCHES):
            return cls.untrained(name, rows)
        backbone = Pretrained.load(name)
        return cls(name, backbone, nn.Linear(_feature_count(backbone), rows))

    @classmethod
    def untrained(
        cls, name: str, rows: int, head: str = "linear", blueprint: Blueprint | None = None
    ) -> Self:
        """Build a network with random weights."""
        with BUILDING:
            if name in BACKBONES:
                backbone, features = BACKBONES[name]()
            elif name.startswith(ON_PATCHES):
                backbone, features = PatchPooling(input_channels(name)), PatchPooling.UNITS
            else:
                kind = LayerFeatures if blueprint and "layers" in blueprint else Pretrained
                features = _feature_count(backbone := kind(blueprint or describe(name)))
            return cls(name, backbone, HEADS[head](features, rows))

    @property
    def blueprint(self) -> Blueprint | None:
        return self.backbone.blueprint if isinstance(self.backbone, Pretrained) else None

    @property
    def head_name(self) -> str:
        return next(name for name, kind in HEADS.items() if type(self.head) is kind)

    def lay_out(self, device: str) -> Self:
        """Move the network to `device`, in the memory layout that is fastest there."""
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for block in self.modules():
            if isinstance(block, ResidualBlock) and block.wide and device == "cpu":
                block.to(memory_format=torch.contiguous_format)
        return self

    def with_rows(self, rows: list[int]) -> "Classifier":
        """Returns a classifier that shares this backbone, with a copy of these rows of the head."""
        weight, bias = self.head.weight, self.head.bias
        head = skip_init(type(self.head), weight.shape[1], len(rows), device=weight.device)
        head.load_state_dict({"weight": weight[rows], "bias": bias[rows]})
        return Classifier(self.name, self.backbone, head)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.backbone(images))
        return logits
