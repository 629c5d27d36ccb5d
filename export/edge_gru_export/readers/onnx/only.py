"""Cuts one recurrent layer out of a larger model, as an ONNX model of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edge_gru_export.readers.onnx.constants import AnyArray
from edge_gru_export.readers.onnx.names import layer_name
from edge_gru_export.readers.onnx.program import Program, attributes
from edge_gru_export.source import Layout
from edge_gru_export.tracing.refusals import no_such_layer
from edge_gru_kernels.errors import EdgeGruError

_OPSET = 17


def cut_out(program: Program, name: str, layout: Layout | None) -> tuple[onnx.ModelProto, list[str]]:
    """The model, and notes on it. A lone operator keeps ONNX's shapes unless a layout is asked for."""
    chosen = {
        key: node for key, node in program.recurrent.items() if name in (key, node.name, layer_name(node))
    }
    if not chosen:
        raise no_such_layer(program.path, name, program.recurrent)
    if not all(_feeds(program, *pair) for pair in itertools.pairwise(chosen.values())):
        raise EdgeGruError(
            f"'{name}' runs more than once in {program.path}. Give --only one of: {', '.join(chosen)}."
        )
    constants: dict[str, AnyArray] = {"joined": np.array([0, 0, -1], np.int64)}
    first = next(iter(chosen.values()))
    keeps_shapes = layout is None and len(chosen) == 1
    swaps = not keeps_shapes and layout == "batch-first"
    nodes = [helper.make_node("Transpose", ["x"], ["swapped"], perm=[1, 0, 2])] * swaps
    notes = []
    for key, node in chosen.items():
        inputs = [
            nodes[-1].output[0] if nodes else "x",
            *_stored_inputs(program, key, node, constants, keeps_shapes),
        ]
        if any(start and start not in program.constants for start in node.input[5:7]):
            notes.append(f"The file computes the start state of {key}. Here it is zero; state= sets it.")
        settings: dict[str, Any] = attributes(node) | ({} if keeps_shapes else {"layout": 0})
        nodes.append(helper.make_node(node.op_type, inputs, [f"{key}/y"], key, **settings))
        nodes[-1].metadata_props.extend(e for e in node.metadata_props if not e.key.endswith("name_scopes"))
        if not keeps_shapes:
            nodes.append(helper.make_node("Transpose", [f"{key}/y"], [f"{key}/sides"], perm=[0, 2, 1, 3]))
            nodes.append(helper.make_node("Reshape", [f"{key}/sides", "joined"], [f"{key}/joined"]))
    nodes += [helper.make_node("Transpose", nodes[-1].output, ["unswapped"], perm=[1, 0, 2])] * swaps
    nodes[-1].output[0] = "y"
    features = program.constants[first.input[1]].shape[-1]
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [None, None, features])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(value, key) for key, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)]), notes


def _feeds(program: Program, lower: onnx.NodeProto, upper: onnx.NodeProto) -> bool:
    """Whether two operators are levels of one stack."""
    name = upper.input[0]
    for node in reversed(program.nodes):
        if node.output[0] == name and node.op_type in ("Transpose", "Reshape", "Squeeze", "Identity"):
            name = node.input[0]
    return bool(name == lower.output[0])


def _stored_inputs(
    program: Program, key: str, node: onnx.NodeProto, constants: dict[str, AnyArray], keeps_layout: bool
) -> Iterator[str]:
    """The operator's inputs after the sequence. Those that the file stores are added to `constants`."""
    layout = attributes(node).get("layout", 0)
    for place, name in enumerate(node.input[1:], 1):
        value = program.constants.get(name)
        if value is None and name and place not in (4, 5, 6):
            raise EdgeGruError(
                f"Layer '{key}' computes its weights as it runs. Export the model that it came from."
            )
        if value is not None and place in (5, 6):
            value = _one_sequence(key, value, layout, keeps_layout)
        if value is None or place == 4:
            yield ""
        else:
            constants[f"{key}/{place}"] = value
            yield f"{key}/{place}"


def _one_sequence(key: str, start: AnyArray, layout: int, keeps_layout: bool) -> AnyArray | None:
    first = start.take([0], 1 - layout)
    if (start != first).any():
        raise EdgeGruError(
            f"Layer '{key}' starts each sequence of a batch differently. Export the model that it came from."
        )
    return (first if keeps_layout or not layout else first.swapaxes(0, 1)) if first.any() else None
