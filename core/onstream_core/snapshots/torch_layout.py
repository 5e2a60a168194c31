"""How a torch model is laid out in a snapshot."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from onstream_core.networks.classifier import HEADS, Classifier
from onstream_core.networks.model import BUILDING
from onstream_core.networks.torch_model import Preprocessing, TorchModel
from onstream_core.snapshots import archive

BACKBONE_SUFFIX = ".safetensors"


def pack(model: TorchModel) -> dict[str, Any]:
    """Leaves out a frozen backbone, and the head's spare rows."""
    network = model.network
    weights = network.head.state_dict(prefix="head.") if model.frozen else network.state_dict()
    for name in "head.weight", "head.bias":
        weights[name] = weights[name][: len(model.classes)]
    return {
        "backbone": network.name,
        "blueprint": network.blueprint,
        "head": network.head_name,
        "preprocessing": asdict(model.preprocessing),
        "weights": weights,
    }


def pack_backbone(model: TorchModel) -> bytes:
    return archive.encode("backbone", {"weights": model.network.backbone.state_dict()})


def unpack_backbone(tree: dict[str, Any], read: Callable[[], bytes], name: str) -> nn.Module:
    backbone = _untrained(tree).backbone
    backbone.load_state_dict(_tensors(archive.decode(read(), "backbone", name)))
    return backbone


def unpack(tree: dict[str, Any], frozen_backbone: nn.Module | None) -> TorchModel:
    if frozen_backbone is None:
        network = _untrained(tree)
    else:
        rows, width = tree["weights"]["head.weight"].shape
        with BUILDING:
            head = HEADS[tree["head"]](width, rows)
        network = Classifier(tree["backbone"], frozen_backbone, head)
    network.load_state_dict(_tensors(tree), strict=frozen_backbone is None)
    preprocessing = Preprocessing(**tree["preprocessing"])
    return TorchModel(network, preprocessing, tuple(tree["classes"]), tree["frozen"])


def _tensors(tree: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in tree["weights"].items()}


def _untrained(tree: dict[str, Any]) -> Classifier:
    rows = len(tree["weights"]["head.bias"])
    network = Classifier.untrained(tree["backbone"], rows, tree["head"], tree["blueprint"])
    return network.lay_out("cpu")
