"""GRUs written by hand in ONNX, for fixed sizes.

Inputs are x, then each layer's state. Outputs are the states, then y; after one step, y is the last state.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from racing.cells import Cell, Floats, Layer
from racing.peers.base import quantize_rows

# "gru" is the GRU operator. The rest spell out a step, with FP32 or dynamically quantized products. Without
# VNNI, products of signed 8-bit weights saturate; 7-bit and unsigned ones do not.
Form = Literal["gru", "fp32", "s8", "s7", "u8"]
Ends = Sequence[tuple[str, Sequence[int]]]


def write_onnx(cell: Cell, form: Form) -> bytes:
    steps, batch, hidden = cell.call_steps, cell.batch, cell.shape.hidden
    graph, x = _Graph("main", form), "x"
    state_size = [1, batch, hidden] if form == "gru" or steps == 1 else [batch, hidden]
    inputs, outputs = [(x, [steps, batch, cell.shape.inputs])], []
    for index, layer in enumerate(cell.shape.weights()):
        state = f"state{index}"
        inputs.append((state, state_size))
        if form == "gru":
            y, state = graph.gru(x, state, layer, cell.lengths() if cell.ragged else "")
            x = state if steps == 1 else graph.op("Squeeze", y, [1])
        elif steps == 1:
            x = state = graph.step(graph.linear(x, layer.input_weight, layer.input_bias), state, layer)
        else:
            body = _Graph(f"body{index}", form)
            new = body.step("projected", "carried", layer)
            scanned = body.finish(
                [("carried", state_size), ("projected", [batch, 3 * hidden])],
                [(new, state_size), (body.op("Identity", new), state_size)],
            )
            projected = graph.linear(x, layer.input_weight, layer.input_bias)
            state, x = graph.pair("Scan", state, projected, body=scanned, num_scan_inputs=1)
        outputs.append((state, state_size))
    if steps > 1:
        outputs.append((x, [steps, batch, hidden]))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph.finish(inputs, outputs), opset_imports=opsets, ir_version=8)
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self, name: str, form: Form) -> None:
        self.name, self.form = name, form
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def gru(self, x: str, state: str, layer: Layer, lengths: ArrayLike) -> list[str]:
        def update_first(stacked: Floats) -> Floats:
            reset, update, candidate = np.split(stacked, 3)
            return np.concatenate([update, reset, candidate])[None]

        inputs, recurrent, *biases = map(update_first, layer)
        operands = (x, inputs, recurrent, np.hstack(biases), lengths, state)
        return self.pair("GRU", *operands, hidden_size=recurrent.shape[-1], linear_before_reset=1)

    def linear(self, x: str, weight: Floats, bias: Floats) -> str:
        if self.form == "fp32":
            return self.op("Add", self.op("MatMul", x, weight.T), bias)
        signed, scale = quantize_rows(weight, 63 if self.form == "s7" else 127)
        operands: tuple[ArrayLike, ...] = (signed.T, scale, "")
        if self.form == "u8":
            operands = (signed.T.view(np.uint8) ^ 128, scale, np.full(len(scale), 128, np.uint8))
        return self.op("DynamicQuantizeMatMul", x, *operands, bias, domain="com.microsoft")

    def step(self, projected: str, state: str, layer: Layer) -> str:
        op, hidden = self.op, layer.hidden_weight.shape[1]
        carried = self.linear(state, layer.hidden_weight, layer.hidden_bias)
        x_gates, x_candidate = self.pair("Split", projected, [2 * hidden, hidden], axis=-1)
        h_gates, h_candidate = self.pair("Split", carried, [2 * hidden, hidden], axis=-1)
        reset, update = self.pair("Split", op("Sigmoid", op("Add", x_gates, h_gates)), [hidden] * 2, axis=-1)
        candidate = op("Tanh", op("Add", x_candidate, op("Mul", reset, h_candidate)))
        return op("Add", candidate, op("Mul", update, op("Sub", state, candidate)))

    def op(self, kind: str, *inputs: ArrayLike, **attributes: Any) -> str:
        return self._node(kind, inputs, 1, attributes)[0]

    def pair(self, kind: str, *inputs: ArrayLike, **attributes: Any) -> list[str]:
        return self._node(kind, inputs, 2, attributes)

    def finish(self, inputs: Ends, outputs: Ends) -> onnx.GraphProto:
        ins, outs = (
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, size) for name, size in ends]
            for ends in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, self.name, ins, outs, self.constants)

    def _node(
        self, kind: str, inputs: Sequence[ArrayLike], count: int, attributes: dict[str, Any]
    ) -> list[str]:
        outputs = [f"{self.name}_value{len(self.nodes)}_{index}" for index in range(count)]
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def _constant(self, values: ArrayLike) -> str:
        name = f"{self.name}_constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name
