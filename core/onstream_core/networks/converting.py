"""Converts torch networks to ONNX."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from onstream_core.networks.features import LayerFeatures
from onstream_core.networks.model import Model
from onstream_core.networks.onnx_model import INPUT, LAYERS, OUTPUT
from onstream_core.networks.pooling import PATCH_DEPTHS, layers_at
from onstream_core.networks.torch_model import Preprocessing, TorchModel


class OneImage(nn.Module):
    """uint8 [size, size, 3] → features [width], and a layer for patch tokens if there is one.

    The layers of most backbones differ in shape, so only the deepest of those is taken.
    """

    def __init__(self, backbone: LayerFeatures, size: int) -> None:
        super().__init__()
        self.backbone, self._preprocessing = backbone, Preprocessing(size)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        blocks, layers = self.backbone.blocks_and_layers(self._preprocessing(image[None].float()))
        chosen = layers_at(PATCH_DEPTHS, len(layers))[-1:] if layers else []
        return torch.cat(blocks, 1)[0], *(layers[n].permute(0, 2, 3, 1) for n in chosen)


class PixelsToProbabilities(nn.Module):
    """The network with its normalisation before it and a softmax after it."""

    def __init__(self, model: TorchModel) -> None:
        super().__init__()
        self.network, self._model = model.network, model

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.network(self._model.preprocessing(pixels.float()))
        return logits[:, : len(self._model.classes)].softmax(1)


def exported_model(model: Model, pixels: str, probabilities: str, images: str) -> onnx.ModelProto:
    """Takes the names of the input, of the output, and of their first axis."""
    assert isinstance(model, TorchModel)
    return to_onnx(
        PixelsToProbabilities(model),
        torch.zeros(2, model.size, model.size, 3, dtype=torch.uint8),
        input_names=[pixels],
        output_names=[probabilities],
        dynamic_shapes=({0: images},),
    )


def to_onnx(network: nn.Module, example: Tensor, **options: Any) -> onnx.ModelProto:
    """`options` are those of `torch.onnx.export`."""
    with _quietly():
        program = torch.onnx.export(network.eval(), (example,), verbose=False, **options)
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    for part in graph, *graph.node, *graph.value_info, *graph.input, *graph.output:
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    return model


def exported_features(name: str, size: int) -> tuple[onnx.ModelProto, list[int], int]:
    """Returns a pretrained backbone's graph, the widths of its blocks of features, and its FLOPs.

    Only matrix products become int8: ONNX Runtime's dynamic int8 convolutions are slower.
    """
    from onnxruntime.quantization import quantize_dynamic

    with torch.random.fork_rng(devices=[]):  # Building a network draws random weights.
        backbone = LayerFeatures.of(name, size).requires_grad_(False)
    network, example = OneImage(backbone, size), torch.zeros(size, size, 3, dtype=torch.uint8)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        outputs = [OUTPUT, LAYERS][: len(network(example))]
    model = to_onnx(network, example, input_names=[INPUT], output_names=outputs)
    model.graph.ClearField("value_info")  # The quantiser transposes weights, and then trips on it.
    with tempfile.TemporaryDirectory() as folder, _quietly():
        file = Path(folder, "int8.onnx")
        quantize_dynamic(model, file, ["MatMul"], per_channel=True, reduce_range=True)  # 7 bits
        return onnx.load(file), backbone.widths(), counter.get_total_flops()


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
