"""Exports a model as one ONNX file."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from onstream_core.doubt import normality
from onstream_core.doubt.normality import Detector
from onstream_core.networks.graphs import Graph
from onstream_core.networks.model import Model
from onstream_core.networks.onnx_model import PARTS, OnnxModel
from onstream_core.snapshots import archive

INPUT, OUTPUT, ABNORMALITY, BATCH = "pixels", "probabilities", "abnormality", "images"


def write_onnx(
    model: Model,
    path: Path,
    bit_depth: int | None = None,
    detector: Detector | None = None,
    threshold: float = 0,
) -> None:
    if isinstance(model, OnnxModel):
        exported = _with_heads(model, detector, threshold)
    else:
        from onstream_core.networks.converting import exported_model

        exported = exported_model(model, INPUT, OUTPUT, BATCH)
    preprocessing = {
        "size": model.size,
        "bit_depth": bit_depth or 16,
        "layout": "uint8 [images, height, width, RGB]",
        "resize": "upright, in sRGB, on white where transparent, whole, bilinear with antialiasing",
    }
    metadata = {"classes": json.dumps(model.classes), "preprocessing": json.dumps(preprocessing)}
    helper.set_model_props(exported, metadata)
    archive.write_whole(path, exported.SerializeToString())


def _with_heads(model: OnnxModel, detector: Detector | None, threshold: float) -> onnx.ModelProto:
    """Puts the served backbone in a loop over the images, so that each has its own int8 scales."""
    exported, graph = onnx.load_from_string(model.backbone.file), Graph("head/")
    body, side = exported.graph, model.size
    for unused in [output for output in body.output if output.name == PARTS]:
        body.output.remove(unused)
    features, *patches = graph.several(
        "Scan", len(body.output), INPUT, body=body, num_scan_inputs=1
    )
    logits = graph.Gemm(features, model.weight, model.bias, transB=1)
    outputs: list[object] = [(OUTPUT, TensorProto.FLOAT, [BATCH, len(model.classes)])]
    for grid in patches:
        tokens = graph.Cast(grid, to=TensorProto.FLOAT)
        if model.patch_head:
            logits = graph.Add(logits, _patch_logits(graph, tokens, model))
        if detector:
            graph.named(_abnormality(graph, tokens, detector, threshold), ABNORMALITY)
            outputs.append((ABNORMALITY, TensorProto.FLOAT, [BATCH]))
    graph.named(graph.Softmax(logits), OUTPUT)
    whole = graph.model([(INPUT, TensorProto.UINT8, [BATCH, side, side, 3])], outputs)
    exported.graph.CopyFrom(whole.graph)
    return exported


def _patch_logits(graph: Graph, tokens: str, model: OnnxModel) -> str:
    head = model.patch_head
    assert head
    scores = graph.Add(graph.MatMul(tokens, head.unit_weight), head.unit_bias)
    count = np.prod(model.backbone.patch_shape[:2])
    pooled = graph.Sub(graph.ReduceLogSumExp(scores, [1, 2], keepdims=0), np.log(count))
    if head.by_cosine:
        pooled = graph.LpNormalization(pooled)
    return graph.Gemm(pooled, head.weight, head.bias, transB=1)


def _abnormality(graph: Graph, tokens: str, detector: Detector, threshold: float) -> str:
    """As `Detector.score` and `normality.abnormality` give it."""
    offsets, places = graph.Sub(tokens, detector.means), [1, 2]
    lengths = graph.ReduceL2(graph.MatMul(offsets, detector.whitening), [3], keepdims=0)
    logs = graph.Log(graph.Div(graph.Max(lengths, 1e-3), detector.usual))
    total = graph.ReduceLogSumExp(graph.Mul(logs, float(normality.WORST)), places, keepdims=0)
    worst = graph.Div(graph.Sub(total, np.log(detector.usual.size)), float(normality.WORST))
    attention = graph.Softmax(graph.Flatten(graph.Mul(logs, float(normality.ATTENTION))))
    alike = graph.Flatten(graph.MatMul(offsets, detector.likeness[:, None]))
    likeness = graph.ReduceSum(graph.Mul(attention, alike), [1], keepdims=0)
    both = zip((worst, likeness), detector.weight, detector.bias - threshold, strict=True)
    excess = graph.Max(*(graph.Add(graph.Mul(raw, weight), bias) for raw, weight, bias in both))
    return graph.Add(graph.Mul(graph.Softsign(graph.Div(excess, 2.0)), 0.5), 0.5)
