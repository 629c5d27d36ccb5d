"""Runs a float graph on ONNX Runtime: the FP32 speed that `bench --reference` shows, whatever the source.

Values are (time, batch, width), which suits ONNX's GRU, so FP32 pays for no transposes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import Clock
from edge_gru_kernels.errors import EdgeGruError

_OPSET, _IR_VERSION = 20, 9
_END = 2**62
_COMBINE = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
_PADDING = {"zeros": "constant", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}
_OPEN_GATE = 30.0  # a reset gate with this bias is 1


class NoFairBaselineError(EdgeGruError):
    """The graph has a part that ONNX Runtime would run far more slowly than its own framework does."""


class FloatSession:
    def __init__(self, graph: g.Graph, threads: int = 1) -> None:
        import onnxruntime  # after edge_gru_export, which turns its telemetry off

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        model = _Builder(graph).model().SerializeToString()
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.name = f"ONNX Runtime {onnxruntime.__version__}"

    def feed(self, inputs: Sequence[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Rows, rearranged for `run`."""
        return {
            port.name: np.ascontiguousarray(
                rows.swapaxes(0, 1), np.int64 if "int" in port.type else np.float32
            )
            for port, rows in zip(self._session.get_inputs(), inputs, strict=True)
        }

    def run(self, feed: dict[str, NDArray[Any]]) -> Any:
        return self._session.run(None, feed)


class _Builder:
    def __init__(self, graph: g.Graph) -> None:
        self.graph = graph
        self.operations: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.names = {end.node: f"input{index}" for index, end in enumerate(graph.inputs)}
        self.on_clock: dict[Clock | None, str] = {node.clock: name for node, name in self.names.items()}

    def model(self) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(
                self.names[end.node],
                onnx.TensorProto.INT64 if end.port.tokens else onnx.TensorProto.FLOAT,
                [None, None, end.node.width],
            )
            for end in self.graph.inputs
        ]
        projections = {node.source for node in self.graph.nodes if isinstance(node, g.Gru)}
        for node in self.graph.nodes:
            if node not in self.names and not (node in projections and isinstance(node, g.Dense)):
                self.names[node] = self._lower(node)
                self.on_clock.setdefault(node.clock, self.names[node])
        ends = [self._op("Identity", self.names[end.node]) for end in self.graph.outputs]
        outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ends]
        body = helper.make_graph(self.operations, "fp32", inputs, outputs, self.constants)
        return helper.make_model(
            body, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
        )

    def _lower(self, node: g.Node) -> str:
        if isinstance(node, g.Gru):
            return self._gru(node)
        op, floats, ints = self._op, self._floats, self._ints
        sources = [self.names[source] for source in node.sources]
        x = sources[0] if sources else ""
        match node:
            case g.Constant():
                return floats(node.value[None, None])
            case g.Embedding():
                return op("Gather", floats(node.table), op("Squeeze", x, ints(2)))
            case g.Dense():
                return op("Add", op("MatMul", x, floats(node.weight.T)), floats(node.bias))
            case g.Activation(kind="silu"):
                return op("Mul", x, op("Sigmoid", x))
            case g.Activation(kind="gelu_tanh"):
                return op("Gelu", x, approximate="tanh")
            case g.Activation():
                return op(node.kind.capitalize(), x)
            case g.Affine():
                return op("Add", op("Mul", x, floats(node.scale)), floats(node.shift))
            case g.Combine():
                return op(_COMBINE[node.kind], *sources)
            case g.Concat() if all(source.clock for source in node.sources):
                return op("Concat", *sources, axis=2)
            case g.Slice():
                return op("Slice", x, ints(node.start), ints(node.stop), ints(2))
            case g.Normalize(centre=True):
                return op("LayerNormalization", x, floats(np.ones(node.width)), epsilon=node.epsilon)
            case g.Normalize():
                power = op("Add", op("ReduceMean", op("Mul", x, x), ints(2)), floats(node.epsilon))
                return op("Div", x, op("Sqrt", power))
            case g.Softmax():
                return op("LogSoftmax" if node.log else "Softmax", x)
            case g.Reduce(kind="last" | "first"):
                return op("Gather", x, ints(-1 if node.kind == "last" else 0))
            case g.Reduce(kind="count"):
                return op("Cast", op("Shape", x, end=1), to=onnx.TensorProto.FLOAT)
            case g.Reduce():
                return op(f"Reduce{node.kind.capitalize()}", x, ints(0))
            case g.Repeat() if node.clock in self.on_clock:
                steps = op("Shape", self.on_clock[node.clock], end=1)
                return op("Expand", x, op("Concat", steps, ints(1, 1), axis=0))
            case g.Window(anchor="start", limit=0):
                return self._window(node, x)
        raise NoFairBaselineError(
            f"No FP32 timing: layer '{node.label}' has no standard ONNX form here, and "
            "a rebuilt one would be unfairly slow. Time it in its own framework."
        )

    def _gru(self, node: g.Gru) -> str:
        projected, hidden = node.source, node.width
        if isinstance(projected, g.Dense):
            x, weight, bias = self.names[projected.source], projected.weight, projected.bias
        else:
            x, weight, bias = self.names[projected], np.eye(projected.width), np.zeros(projected.width)

        def in_onnx_order(stacked: NDArray[Any], absent_reset: float = 0.0) -> NDArray[Any]:
            *resets, update, candidate = np.split(stacked, len(stacked) // hidden)
            return np.concatenate([update, *(resets or [np.full_like(update, absent_reset)]), candidate])

        recurrent = in_onnx_order(np.concatenate([node.gate_weight, node.candidate_weight]))
        biases = np.concatenate([in_onnx_order(bias, _OPEN_GATE), np.zeros(2 * hidden), node.candidate_bias])
        tensors = [self._floats(tensor[None]) for tensor in (in_onnx_order(weight), recurrent, biases)]
        if (start := g.start_state(node)) is not None:
            shape = self._op(
                "Concat", self._ints(1), self._op("Shape", x, start=1, end=2), self._ints(1), axis=0
            )
            tensors += ["", self._op("Expand", self.names[start], shape)]
        states = self._op(
            "GRU",
            x,
            *tensors,
            hidden_size=hidden,
            direction="reverse" if node.reverse else "forward",
            linear_before_reset=int(node.reset != "before"),
        )
        return self._op("Squeeze", states, self._ints(1))

    def _window(self, node: g.Window, x: str) -> str:
        ints = self._ints
        padded = self._op("Pad", x, ints(node.before, 0, 0, node.after, 0, 0), mode=_PADDING[node.padding])
        taps = [
            self._op("Slice", padded, ints(at), ints(at + 1 - node.span or _END), ints(0), ints(node.stride))
            for at in range(0, node.span, node.dilation)
        ]
        return self._op("Concat", *taps, axis=2)

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.operations)}"
        self.operations.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _floats(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, np.float32))

    def _ints(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64))

    def _constant(self, array: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name
