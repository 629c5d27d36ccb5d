"""Runs the file itself on ONNX Runtime, at sizes other than those that it states."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from edge_gru_export.readers.onnx.constants import Constant
from edge_gru_export.readers.onnx.files import all_nodes, subgraphs, tensors
from edge_gru_export.readers.onnx.names import RECURRENT
from edge_gru_export.readers.onnx.program import Program, attributes, needed
from edge_gru_export.tracing.agreement import DoesNotRun

_OTHER_FLOATS = (TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
# ONNX Runtime lags behind what the onnx package writes by default. Release 1.20 takes operator set 21, and
# those from 1.21 to 1.24 take at least the set of their own number.
_IR_VERSION, _OPSET = 10, min(max(int(onnxruntime.__version__.split(".")[1]), 21), 24)
_PREFIX = "edge_gru/"


class Session:
    def __init__(self, program: Program, thawed: Collection[str], max_turns: int) -> None:
        """The operators that give `thawed` take their shape from the caller. No Loop outlasts `max_turns`."""
        self._model = _runnable(program, thawed)
        self._outputs = program.outputs
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        _limit_loops(self._model.graph, max_turns)
        try:
            self._session = onnxruntime.InferenceSession(
                self._model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors share no base class
            raise DoesNotRun(error) from error

    def run(
        self, inputs: Mapping[str, Constant], shapes: Mapping[str, Any] | None = None
    ) -> dict[str, Constant]:
        given = {**inputs, **{f"{_PREFIX}{name}/shape": shape for name, shape in (shapes or {}).items()}}
        feed = {
            entry.name: np.array(
                given[entry.name], helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
            )
            for entry in self._model.graph.input
        }
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
        except Exception as error:
            raise DoesNotRun(error) from error


def _runnable(program: Program, thawed: Collection[str]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(program.model)
    graph = model.graph
    model.ir_version = _IR_VERSION
    for entry in model.opset_import:
        entry.version = min(entry.version, _OPSET)
    used = {entry.name for entry in program.inputs()}
    inputs = [entry for entry in graph.input if entry.name in used]
    nodes = [part for node in needed(graph.node, program.outputs) for part in _time_first(node)]
    for node in nodes:
        if node.output[0] in thawed:
            node.input[1] = f"{_PREFIX}{node.output[0]}/shape"
            inputs.append(helper.make_tensor_value_info(node.input[1], TensorProto.INT64, None))
    outputs = [helper.make_empty_tensor_value_info(name) for name in program.outputs]
    graph.CopyFrom(helper.make_graph(nodes, "checked", inputs, outputs, graph.initializer))
    _open_sizes_in_float32(graph)
    return model


def _time_first(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """ONNX Runtime does not take layout=1."""
    if node.op_type not in RECURRENT or not attributes(node).get("layout"):
        yield node
        return
    next(entry for entry in node.attribute if entry.name == "layout").i = 0
    for place, name in enumerate(node.input):
        if name and place in (0, 5, 6):
            node.input[place] = f"{_PREFIX}{'/'.join(node.output)}/{place}"
            yield helper.make_node("Transpose", [name], [node.input[place]], perm=[1, 0, 2])
    yield node
    for place, name in enumerate(node.output):
        if name:
            node.output[place] = _PREFIX + name
            yield helper.make_node(
                "Transpose", [_PREFIX + name], [name], perm=[1, 0, 2] if place else [2, 0, 1, 3]
            )


def _open_sizes_in_float32(top: onnx.GraphProto) -> None:
    for graph in (top, *(inner for node in all_nodes(top.node) for inner in subgraphs(node))):
        del graph.value_info[:]
        for entry in (*graph.input, *graph.output):
            if entry.type.HasField("tensor_type"):
                for dim in entry.type.tensor_type.shape.dim:
                    dim.Clear()
                if entry.type.tensor_type.elem_type in _OTHER_FLOATS:
                    entry.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in tensors(top):
        if tensor.data_type in _OTHER_FLOATS:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
            )
    for setting in (
        entry for node in all_nodes(top.node) if node.op_type == "Cast" for entry in node.attribute
    ):
        if setting.name == "to" and setting.i in _OTHER_FLOATS:
            setting.i = TensorProto.FLOAT


def _limit_loops(graph: onnx.GraphProto, max_turns: int) -> None:
    """A Loop that would never end then gives a result of the wrong length."""
    nodes = []
    for node in graph.node:
        for inner in subgraphs(node):
            _limit_loops(inner, max_turns)
        if node.op_type == "Loop":
            stem, trips = _PREFIX + "/".join(node.output), node.input[0]
            graph.initializer.append(numpy_helper.from_array(np.array(max_turns, np.int64), f"{stem}/limit"))
            node.input[0] = f"{stem}/trips" if trips else f"{stem}/limit"
            if trips:  # Min takes no integers in the older operator sets
                nodes.append(helper.make_node("Less", [trips, f"{stem}/limit"], [f"{stem}/less"]))
                nodes.append(
                    helper.make_node("Where", [f"{stem}/less", trips, f"{stem}/limit"], [node.input[0]])
                )
    graph.node.extend(nodes)  # ONNX Runtime sorts them
