"""Converts torch networks to ONNX, and keeps a frozen backbone's int8 version in a cache."""

import hashlib
import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from onstream_core.networks import pretrained
from onstream_core.networks.features import LayerFeatures
from onstream_core.networks.onnx_model import INPUT, OUTPUT, OnnxBackbone, shared_backbone
from onstream_core.networks.torch_model import Preprocessing

if TYPE_CHECKING:
    from onnx import ModelProto

RECIPE = 1  # part of a cached file's name: raise it when the conversion changes

log = logging.getLogger(__name__)


class OneImage(nn.Module):
    """uint8 [size, size, 3] → features [width]."""

    def __init__(self, backbone: nn.Module, size: int) -> None:
        super().__init__()
        self.backbone, self._preprocessing = backbone, Preprocessing(size)

    def forward(self, image: Tensor) -> Tensor:
        features: Tensor = self.backbone(self._preprocessing(image[None].float()))[0]
        return features


def to_onnx(network: nn.Module, example: Tensor, **options: Any) -> "ModelProto":
    """`options` are those of `torch.onnx.export`."""
    with _quietly():
        program = torch.onnx.export(network.eval(), (example,), verbose=False, **options)
    assert program is not None
    model: ModelProto = program.model_proto
    graph = model.graph
    for part in graph, *graph.node, *graph.value_info, *graph.input, *graph.output:
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    return model


def int8_backbone(name: str, size: int) -> OnnxBackbone | None:
    """Returns the `LayerFeatures` of a pretrained backbone, or None if ONNX cannot express them.

    Converting takes seconds and imports the backbone's library, so the result is cached.
    """
    from huggingface_hub import constants

    source = json.dumps([RECIPE, pretrained.weights_sha256(name), pretrained.describe(name), size])
    key = hashlib.sha256(source.encode()).hexdigest()
    cached = Path(constants.HF_ASSETS_CACHE, "onstream", f"{key}.onnx")
    with suppress(Exception):  # The file is missing or damaged. ONNX Runtime has its own types.
        return shared_backbone(cached.read_bytes())
    with torch.random.fork_rng(devices=[]):  # Building a network draws random weights.
        network = LayerFeatures.of(name, size).requires_grad_(False)
    log.warning("converting %s to int8 for this CPU, which is done once", name)
    try:
        backbone = shared_backbone(_quantized(network, size))
    except OSError:
        raise
    except Exception as error:  # The exporter, the quantiser and the runtime raise many types.
        cause = type(error).__name__
        log.warning("%s cannot be converted (%s), so it runs in torch, more slowly", name, cause)
        return None
    with suppress(OSError):  # Without a cache, each start converts it again.
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            (partial := Path(folder, cached.name)).write_bytes(backbone.file)
            partial.replace(cached)
    return backbone


def _quantized(backbone: LayerFeatures, size: int) -> bytes:
    """Only matrix products become int8: ONNX Runtime's dynamic int8 convolutions are slower."""
    from onnxruntime.quantization import quantize_dynamic

    network, example = OneImage(backbone, size), torch.zeros(size, size, 3, dtype=torch.uint8)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        network(example)
    model = to_onnx(network, example, input_names=[INPUT], output_names=[OUTPUT])
    for key, value in ("flops", counter.get_total_flops()), ("widths", backbone.widths()):
        model.metadata_props.add(key=key, value=json.dumps(value))
    model.graph.ClearField("value_info")  # The quantiser transposes weights, and then trips on it.
    with tempfile.TemporaryDirectory() as folder, _quietly():
        file = Path(folder, "int8.onnx")
        # Weights get 7 bits, since 8 overflow the 16-bit sums of a CPU that lacks VNNI.
        quantize_dynamic(model, file, ["MatMul"], per_channel=True, reduce_range=True)
        return file.read_bytes()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser warn about their own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        # A handler of its own keeps the quantiser's `logging.warning` from setting up logging.
        logging.root.addHandler(handler := logging.NullHandler())
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.disable(before)
