"""The networks that a snapshot can name."""

from collections.abc import Callable

from torch import Tensor, nn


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
        stride = 1 if inputs == outputs else 2
        self.body = nn.Sequential(
            *_conv_norm(inputs, outputs, 3, stride), nn.ReLU(), *_conv_norm(outputs, outputs)
        )
        self.shortcut = nn.Sequential(*_conv_norm(inputs, outputs, 1, stride) if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.body(x) + self.shortcut(x))


def resnet18() -> tuple[nn.Module, int]:
    """ResNet-18 for small images: a 3×3 stem and no max-pool."""
    layers = [*_conv_norm(3, 64), nn.ReLU()]
    for inputs, outputs in (64, 64), (64, 128), (128, 256), (256, 512):
        layers += [ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 512


# Each gives a network from images to features, and the number of those features.
BACKBONES: dict[str, Callable[[], tuple[nn.Module, int]]] = {
    "convnet": convnet,
    "resnet18": resnet18,
}


class Classifier(nn.Module):
    """A backbone and a linear head."""

    def __init__(self, backbone: str, rows: int) -> None:
        super().__init__()
        self.name = backbone
        self.backbone, features = BACKBONES[backbone]()
        self.head = nn.Linear(features, rows)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.backbone(images))
        return logits
