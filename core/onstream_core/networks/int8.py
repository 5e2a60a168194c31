"""Gives a pretrained backbone as an int8 ONNX file, which it keeps in a cache."""

import hashlib
import json
import logging
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors

from onstream_core.errors import SettingError
from onstream_core.networks import hub
from onstream_core.networks.onnx_model import (
    LAYERS,
    PATCH_ZERO,
    PATCHES,
    OnnxBackbone,
    shared_backbone,
)

if TYPE_CHECKING:
    from onnx import ModelProto

RECIPE = 2  # part of a cached file's name: raise it when the conversion changes
PATCH_STEPS = 32  # levels of a patch token's byte, for each unit of one layer

log = logging.getLogger(__name__)


def int8_backbone(name: str, size: int, *, patches: bool = False) -> OnnxBackbone | None:
    """Returns None if ONNX cannot express its features. With `patches`, it gives those too."""
    from huggingface_hub import constants

    source = json.dumps([RECIPE, hub.weights_sha256(name), hub.describe(name), size, patches])
    key = hashlib.sha256(source.encode()).hexdigest()
    cached = Path(constants.HF_ASSETS_CACHE, "onstream", f"{key}.onnx")

    def read_again() -> bytes:
        with suppress(OSError):  # A cache may be cleared at any time.
            return cached.read_bytes()
        return _convert(name, size, patches=patches)

    with suppress(Exception):  # The file is missing or damaged. ONNX Runtime has its own types.
        backbone = shared_backbone(cached.read_bytes())
        backbone.release_file(read_again)
        return backbone
    log.warning("converting %s to int8 for this CPU, which is done once", name)
    try:
        backbone = shared_backbone(file := _convert(name, size, patches=patches))
    except (OSError, SettingError, ImportError):
        raise
    except Exception as error:  # The exporter, the quantiser and the runtime raise many types.
        cause = type(error).__name__
        log.warning("%s cannot be converted (%s), so it runs in torch, more slowly", name, cause)
        return None
    with suppress(OSError):  # Without a cache, each start converts it again.
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            (partial := Path(folder, cached.name)).write_bytes(file)
            partial.replace(cached)
        del file
        backbone.release_file(read_again)
    return backbone


def _convert(name: str, size: int, *, patches: bool) -> bytes:
    from onstream_core.networks import dinov2

    if dinov2.is_plain(blueprint := hub.describe(name)):
        if size < dinov2.config_of(blueprint)["patch_size"]:
            raise hub.wrong_size(name, size)
        try:
            model, widths, flops = dinov2.build(hub.locate(name) / hub.WEIGHTS, blueprint, size)
        except safetensors.SafetensorError as error:
            raise hub.damaged_weights(name) from error
    else:
        from onstream_core.networks.converting import exported_features

        model, widths, flops = exported_features(name, size)
    for key, value in ("flops", flops), ("widths", widths):
        model.metadata_props.add(key=key, value=json.dumps(value))
    _replace_layers(model, with_patches=patches)
    file: bytes = model.SerializeToString()
    return file


def _replace_layers(model: "ModelProto", *, with_patches: bool) -> None:
    """Turns the output `LAYERS` [layers, rows, columns, width] into one byte for each number.

    A few channels are many times as large as the rest. So each layer is scaled to a mean square
    of 1, and goes through asinh, which is nearly a logarithm for those.
    """
    from onnx import TensorProto, helper

    from onstream_core.networks.graphs import Graph

    for layers in [output for output in model.graph.output if output.name == LAYERS]:
        model.graph.output.remove(layers)
        count, *shape = (axis.dim_value for axis in layers.type.tensor_type.shape.dim)
        if with_patches:
            graph = Graph("patches/")
            size = graph.Sqrt(graph.ReduceMean(graph.Mul(LAYERS, LAYERS), [1, 2, 3]))
            scaled = graph.Asinh(graph.Div(LAYERS, graph.Max(size, 1e-12)))
            total = graph.ReduceSum(scaled, [0], keepdims=0)
            graph.named(graph.QuantizeLinear(total, count**0.5 / PATCH_STEPS, PATCH_ZERO), PATCHES)
            model.graph.node.extend(graph.nodes)
            model.graph.initializer.extend(graph.constants)
            model.graph.output.append(
                helper.make_tensor_value_info(PATCHES, TensorProto.UINT8, shape)
            )
