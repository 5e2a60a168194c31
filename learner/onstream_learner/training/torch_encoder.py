"""Runs a frozen backbone in torch: on a GPU, in float32, or if ONNX cannot express it."""

import json

import numpy as np
import torch
from torch import nn
from torch.nn.utils import skip_init

from onstream_core.images import Pixels
from onstream_core.networks import hub
from onstream_core.networks.classifier import Classifier
from onstream_core.networks.features import LayerFeatures
from onstream_core.networks.hashing import digest
from onstream_core.networks.model import Floats, Model
from onstream_core.networks.torch_model import Preprocessing, TorchModel, infer
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.training.encoders import Encoder
from onstream_learner.training.student import count_flops, seeded, weight_bytes

GPU_BATCH = 16


class TorchEncoder(Encoder):
    def __init__(self, settings: LearnerSettings) -> None:
        name, size = settings.backbone, settings.image_size
        self._name, self._device, self._preprocessing = name, settings.device, Preprocessing(size)
        self.batch_size = None  # On a CPU, torch spreads one image over its own threads.
        if settings.features == "last":
            network = seeded(settings.seed, lambda: Classifier.initial(name, 1))
            backbone, self.widths = network.backbone, [network.head.in_features]
            self._sha256 = self.source_sha256 = digest(backbone.state_dict())
        else:
            backbone = seeded(settings.seed, lambda: LayerFeatures.of(name, size))
            self.widths, self.source_sha256 = backbone.widths(), hub.source_sha256(name)
            self._sha256 = digest(backbone.state_dict(), json.dumps(backbone.blueprint))
            self.batch_size = None if settings.device == "cpu" else GPU_BATCH
        self.backbone = backbone.requires_grad_(False).to(settings.device)
        self.flops, self.nbytes = count_flops(name, size)[0], weight_bytes(backbone)

    def __call__(self, pixels: Pixels) -> tuple[Floats, None]:
        """Pads every pass to the same size, since the last bits of a result depend on that."""
        padded = np.zeros((self.batch_size or 1, *pixels.shape[1:]), np.uint8)
        padded[: len(pixels)] = pixels
        features = infer(self.backbone, self._preprocessing, torch.from_numpy(padded))
        return features[: len(pixels)].cpu().numpy(), None

    def with_head(self, weight: Floats, bias: Floats, classes: tuple[str, ...]) -> Model:
        head: nn.Linear = skip_init(nn.Linear, weight.shape[1], len(weight), device=self._device)
        head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        network = Classifier(self._name, self.backbone, head)
        return TorchModel(network, self._preprocessing, classes, frozen=self._sha256)
