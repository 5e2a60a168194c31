"""How an ONNX model is laid out in a snapshot: its head, and its backbone as a plain ONNX file."""

import hashlib
from collections.abc import Callable
from typing import Any

from onstream_core.networks.onnx_model import OnnxBackbone, OnnxModel, shared_backbone
from onstream_core.networks.patch_head import PatchHead
from onstream_core.snapshots.archive import DamagedError

BACKBONE_SUFFIX = ".onnx"


def pack(model: OnnxModel) -> dict[str, Any]:
    return {"weights": model.weights()}


def pack_backbone(model: OnnxModel) -> bytes:
    return model.backbone.file


def unpack_backbone(tree: dict[str, Any], read: Callable[[], bytes], name: str) -> OnnxBackbone:
    if hashlib.sha256(data := read()).hexdigest() != tree["frozen"]:
        raise DamagedError(f"{name} is damaged: delete it and restart the learner")
    backbone = shared_backbone(data)
    del data
    backbone.release_file(read)
    return backbone


def unpack(tree: dict[str, Any], backbone: OnnxBackbone) -> OnnxModel:
    weight, bias = tree["weights"]["head.weight"], tree["weights"]["head.bias"]
    if weight.shape[1] != backbone.width:
        raise ValueError(f"its head takes {weight.shape[1]} features, not {backbone.width}")
    trained = [tree["weights"].get(f"patch_head.{name}") for name in PatchHead._fields]
    patch_head = None if trained[0] is None else PatchHead(*trained)
    return OnnxModel(backbone, weight, bias, tuple(tree["classes"]), patch_head)
