"""Builds DINOv2's features as an int8 ONNX graph, straight from the Hub's weights."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from onnx import ModelProto, TensorProto

from onstream_core.networks import pooling
from onstream_core.networks.graphs import Graph
from onstream_core.networks.hub import Blueprint
from onstream_core.networks.model import Floats
from onstream_core.networks.onnx_model import INPUT, LAYERS, OUTPUT, PARTS

Weights = Callable[[str], Floats]  # from a name, as transformers has it
# What transformers takes for a key that a configuration leaves out.
DEFAULTS: dict[str, Any] = {
    "hidden_act": "gelu",
    "hidden_size": 768,
    "layer_norm_eps": 1e-6,
    "mlp_ratio": 4,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "patch_size": 14,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
}


def config_of(blueprint: Blueprint) -> dict[str, Any]:
    return DEFAULTS | blueprint["config"]


def is_plain(blueprint: Blueprint) -> bool:
    """Whether it is a DINOv2 with none of the variations that this module leaves to torch."""
    config = config_of(blueprint)
    return (
        config.get("model_type") == "dinov2"
        and config["hidden_act"] == "gelu"
        and config["qkv_bias"]
        and blueprint.get("channels") != "BGR"
        and not config["use_swiglu_ffn"]
        and "bfloat16" not in (config.get("dtype"), config.get("torch_dtype"))
    )


def build(file: Path, blueprint: Blueprint, size: int) -> tuple[ModelProto, list[int], int]:
    """Returns the graph, the widths of its blocks of features, and its FLOPs."""
    config, graph = config_of(blueprint), Graph()
    width, depth = config["hidden_size"], config["num_hidden_layers"]
    side, states = size // config["patch_size"], []
    with safetensors.safe_open(file, "numpy") as opened:
        prefix = "dinov2." * ("dinov2.layernorm.bias" in opened.keys())  # noqa: SIM118

        def within(part: str) -> Weights:
            return lambda name: opened.get_tensor(prefix + part + name).astype(np.float32)

        tokens = _embed(graph, within("embeddings."), blueprint, side)
        for n in range(depth):
            tokens = _layer(graph, within(f"encoder.layer.{n}."), config, tokens)
            states.append(tokens)
        output = _norm(graph, within("layernorm."), config, graph.Gather(tokens, 0))

    @cache
    def patches_after(layer: int) -> str:
        return graph.Reshape(graph.Slice(states[layer], [1], [1 + side**2]), [side, side, -1])

    bell, parts = pooling.bell(side, side)[..., None], []
    for n in pooling.pooled_layers([width] * depth):
        weighted = graph.Mul(patches_after(n), bell)
        parts.append(graph.Div(weighted, _length(graph, graph.ReduceSum(weighted, [0, 1]))))
    graph.named(graph.Concat(*parts, axis=2), PARTS)
    first, last = (graph.Div(x, _length(graph, x)) for x in (output, _colour(graph, size)))
    inner = graph.ReduceSum(PARTS, [0, 1], keepdims=0)
    graph.named(graph.Concat(first, inner, last, axis=0), OUTPUT)
    for_patches = [*map(patches_after, pooling.layers_at(pooling.PATCH_DEPTHS, depth))]
    graph.named(graph.Concat(*(graph.Unsqueeze(x, [0]) for x in for_patches), axis=0), LAYERS)

    widths = [width] * (1 + len(parts)) + [pooling.COLOUR_WIDTH]
    outputs = {
        OUTPUT: [sum(widths)],
        PARTS: [side, side, width * len(parts)],
        LAYERS: [len(for_patches), side, side, width],
    }
    model = graph.model(
        [(INPUT, TensorProto.UINT8, [size, size, 3])],
        [(name, TensorProto.FLOAT, shape) for name, shape in outputs.items()],
    )
    count, hidden = 1 + side**2, width * config["mlp_ratio"]
    products = count * width * (depth * (4 * width + 2 * hidden + 2 * count))
    return model, widths, int(2 * (products + 3 * size**2 * width))


def _embed(graph: Graph, weights: Weights, blueprint: Blueprint, side: int) -> str:
    """The convolution is a matrix product, whose weights also normalise the pixels."""
    kernel = weights("patch_embeddings.projection.weight").transpose(2, 3, 1, 0)
    patch, width = len(kernel), kernel.shape[3]
    mean, std = (np.reshape(each, (-1, 1)) for each in (blueprint["mean"], blueprint["std"]))
    bias = weights("patch_embeddings.projection.bias") - (kernel * mean / std).sum((0, 1, 2))
    places = weights("position_embeddings")[0]
    stretch = _bicubic(trained := math.isqrt(len(places) - 1), side)
    grid = stretch @ (stretch @ places[1:].reshape(trained, -1)).reshape(side, trained, width)

    whole = graph.Slice(INPUT, [0, 0], [side * patch] * 2)
    squares = graph.Transpose(graph.Reshape(whole, [side, patch, side, -1]), perm=[0, 2, 1, 3])
    rows = graph.Cast(graph.Reshape(squares, [side**2, -1]), to=TensorProto.FLOAT)
    embedded = graph.MatMul(rows, (kernel / std / 255).reshape(-1, width))
    patches = graph.Add(embedded, grid.reshape(-1, width) + bias)
    return graph.Concat(weights("cls_token")[0] + places[:1], patches, axis=0)


def _layer(graph: Graph, weights: Weights, config: dict[str, Any], tokens: str) -> str:
    heads, width = config["num_attention_heads"], config["hidden_size"]

    def linear(x: str, *names: str, scale: Any = 1) -> str:
        weight, bias = (
            np.concatenate([weights(f"{name}.{part}") for name in names]).T * scale
            for part in ("weight", "bias")
        )
        return graph.int8_linear(x, weight, bias)

    def norm(x: str, part: str) -> str:
        return _norm(graph, lambda name: weights(f"{part}.{name}"), config, x)

    names = (f"attention.attention.{name}" for name in ("query", "key", "value"))
    scale = np.repeat([(width // heads) ** -0.5, 1, 1], width)
    joined = linear(norm(tokens, "norm1"), *names, scale=scale)
    by_head = graph.Transpose(graph.Reshape(joined, [0, 3 * heads, -1]), perm=[1, 0, 2])
    queries, keys, values = graph.several("Split", 3, by_head, num_outputs=3)
    attention = graph.Softmax(graph.MatMul(queries, graph.Transpose(keys, perm=[0, 2, 1])))
    mixed = graph.Reshape(graph.Transpose(graph.MatMul(attention, values), perm=[1, 0, 2]), [0, -1])
    change = linear(mixed, "attention.output.dense", scale=weights("layer_scale1.lambda1"))
    tokens = graph.Add(tokens, change)
    hidden = graph.Gelu(linear(norm(tokens, "norm2"), "mlp.fc1"))
    return graph.Add(tokens, linear(hidden, "mlp.fc2", scale=weights("layer_scale2.lambda1")))


def _norm(graph: Graph, weights: Weights, config: dict[str, Any], x: str) -> str:
    epsilon = config["layer_norm_eps"]
    return graph.LayerNormalization(x, weights("weight"), weights("bias"), epsilon=epsilon)


def _length(graph: Graph, x: str) -> str:
    return graph.Max(graph.ReduceL2(x), 1e-12)


def _bicubic(old: int, new: int) -> Floats:
    """The matrix [new, old] with which torch resizes an axis."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gap = abs(centres - taps)
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    matrix = np.zeros((new, old), np.float32)
    np.add.at(
        matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), np.where(gap < 1, near, far)
    )
    return matrix


def _colour(graph: Graph, size: int) -> str:
    """The square root of `features.colour_histogram`."""
    margin, hues = size // 8, pooling.HUES
    middle = graph.Slice(INPUT, [margin] * 2, [size - margin] * 2, [0, 1], [2, 2])
    rgb = graph.Div(graph.Cast(graph.Reshape(middle, [-1, 3]), to=TensorProto.FLOAT), 255.0)
    channels = graph.several("Split", 3, rgb, axis=1, num_outputs=3)
    value, least = graph.Max(*channels), graph.Min(*channels)
    saturation = graph.Div(graph.Sub(value, least), graph.Add(value, 1e-3))
    y = graph.MatMul(rgb, np.sqrt(3) * np.array([[0], [1], [-1]]))
    x = graph.Add(graph.MatMul(rgb, [[2.0], [-1.0], [-1.0]]), 1e-3)
    # ONNX has no atan2. The position runs from a quarter of a turn before 0 to one before `hues`.
    start = graph.Where(graph.Less(x, 0.0), 0.0, hues / 2)
    position = graph.Add(graph.Mul(graph.Atan(graph.Div(y, x)), hues / math.tau), start)

    def gaps(at: str, bins: int) -> str:
        return graph.Abs(graph.Sub(at, np.arange(bins, dtype=float)))

    def shares(gap: str) -> str:
        return graph.Relu(graph.Sub(1.0, gap))

    turns = gaps(position, hues)
    by_hue = shares(graph.Min(turns, graph.Abs(graph.Sub(float(hues), turns))))
    by_saturation, by_value = (
        shares(gaps(graph.Mul(share, bins - 1.0), bins))
        for share, bins in ((saturation, pooling.SATURATIONS), (value, pooling.VALUES))
    )
    shades = graph.Mul(graph.Unsqueeze(by_saturation, [2]), graph.Unsqueeze(by_value, [1]))
    return graph.Sqrt(graph.Reshape(graph.Gemm(by_hue, graph.Flatten(shades), transA=1), [-1]))
