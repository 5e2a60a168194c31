"""Writes an ONNX graph as Python expressions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 20, 10
MAX_LEVEL = 63  # Weights get 7 bits, since 8 overflow the 16-bit sums of a CPU that lacks VNNI.


class Graph:
    """`graph.Relu(x)` adds that operator, and returns the name of its output.

    An input is a name, or else a constant: whole numbers become int64, and others float32.
    """

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return lambda *inputs, **attributes: self.several(operator, 1, *inputs, **attributes)[0]

    def several(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Adds an operator that has `count` outputs."""
        outputs = [f"{self._prefix}{operator}_{len(self.nodes)}_{n}" for n in range(count)]
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def named(self, value: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def int8_linear(self, x: str, weight: Any, bias: Any) -> str:
        """x @ weight + bias. ONNX Runtime fuses these operators into one."""
        scales = np.maximum(abs(weight).max(0), 1e-12) / MAX_LEVEL
        levels, scale, zero = self.several("DynamicQuantizeLinear", 3, x)
        product = self.MatMulInteger(levels, (weight / scales).round().astype(np.int8), zero)
        scaled = self.Mul(self.Cast(product, to=TensorProto.FLOAT), self.Mul(scale, scales))
        return self.Add(scaled, bias)

    def model(self, inputs: list[Any], outputs: list[Any]) -> ModelProto:
        """Each input and output is a name, an element type and a shape."""
        ins, outs = ([helper.make_tensor_value_info(*end) for end in s] for s in (inputs, outputs))
        graph = helper.make_graph(self.nodes, "onstream", ins, outs, self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name
