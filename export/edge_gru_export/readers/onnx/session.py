"""Runs the file itself on ONNX Runtime, at sizes other than those that it states."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from edge_gru_export.readers.onnx.constants import AnyArray
from edge_gru_export.readers.onnx.files import all_nodes, subgraphs, tensors
from edge_gru_export.readers.onnx.names import RECURRENT
from edge_gru_export.readers.onnx.program import Program, attributes, needed
from edge_gru_export.tracing.original import failing_as_source

_OTHER_FLOATS = (TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
# ONNX Runtime lags behind what the onnx package writes by default. Release 1.20 takes operator set 21, and
# those from 1.21 to 1.24 take at least the set of their own number.
_IR_VERSION, _OPSET = 10, min(max(int(onnxruntime.__version__.split(".")[1]), 21), 24)
_PREFIX = "edge_gru/"
_TURNS = f"{_PREFIX}turns"


class Session:
    def __init__(
        self, program: Program, thawed: Collection[str], watched: Sequence[str], threads: int = 0
    ) -> None:
        """The operators that give `thawed` take their shape from the caller. `watched` become outputs too.

        With `threads`, the session is optimised as a user's would be.
        """
        model = _runnable(program, thawed, [*dict.fromkeys((*program.outputs, *watched))])
        self._types = {entry.name: entry.type.tensor_type.elem_type for entry in model.graph.input}
        options = onnxruntime.SessionOptions()
        if not threads:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = threads or 1, 4
        with failing_as_source():
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )

    def bind(
        self,
        outputs: Sequence[str],
        inputs: Mapping[str, AnyArray],
        shapes: Mapping[str, Any],
        max_turns: int,
    ) -> Callable[[], list[AnyArray]]:
        """No Loop outlasts `max_turns`."""
        given = {**inputs, **{f"{_PREFIX}{name}/shape": shape for name, shape in shapes.items()}}
        given[_TURNS] = max_turns
        feed = {
            name: np.array(given[name], helper.tensor_dtype_to_np_dtype(kind))
            for name, kind in self._types.items()
        }
        return partial(self._session.run, outputs, feed)


def _runnable(program: Program, thawed: Collection[str], results: Sequence[str]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(program.model)
    graph = model.graph
    model.ir_version = _IR_VERSION
    for entry in model.opset_import:
        entry.version = min(entry.version, _OPSET)
    used = {entry.name for entry in program.inputs()}
    inputs = [entry for entry in graph.input if entry.name in used]
    for node in graph.node:
        for place, name in enumerate(node.input if node.op_type in RECURRENT else ()):
            if place in (5, 6) and not np.any(program.constants.get(name, 1)):
                node.input[place] = ""  # stored zeros would tie the file to one batch size
    nodes = [part for node in needed(graph.node, results) for part in _time_first(node)]
    if any(node.op_type == "Loop" for node in all_nodes(nodes)):
        inputs.append(helper.make_tensor_value_info(_TURNS, TensorProto.INT64, []))
    for node in nodes:
        if node.output[0] in thawed:
            node.input[1] = f"{_PREFIX}{node.output[0]}/shape"
            inputs.append(helper.make_tensor_value_info(node.input[1], TensorProto.INT64, None))
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    graph.CopyFrom(helper.make_graph(nodes, "checked", inputs, outputs, graph.initializer))
    _open_sizes_in_float32(graph)
    _limit_loops(graph)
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


def _limit_loops(graph: onnx.GraphProto) -> None:
    """A Loop that would never end then gives a result of the wrong length."""
    nodes = []
    for node in graph.node:
        for inner in subgraphs(node):
            _limit_loops(inner)
        if node.op_type == "Loop":
            stem, trips = _PREFIX + "/".join(node.output), node.input[0]
            node.input[0] = f"{stem}/trips" if trips else _TURNS
            if trips:  # Min takes no integers in the older operator sets
                nodes.append(helper.make_node("Less", [trips, _TURNS], [f"{stem}/less"]))
                nodes.append(helper.make_node("Where", [f"{stem}/less", trips, _TURNS], [node.input[0]]))
    graph.node.extend(nodes)  # ONNX Runtime sorts them
