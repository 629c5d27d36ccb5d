"""Settles what a file leaves open about its inputs: the values of scalars, and the size of a frame."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edge_gru_export.readers.onnx.program import attributes, prepare
from edge_gru_kernels.errors import EdgeGruError


def with_frame_size(given: onnx.ModelProto, name: str, size: int) -> onnx.ModelProto:
    model = copy.deepcopy(given)
    entry = next(entry for entry in model.graph.input if entry.name == name)
    entry.type.tensor_type.shape.dim[-1].dim_value = size
    return model


def with_fixed_inputs(path: Path, given: onnx.ModelProto, values: Mapping[str, float]) -> onnx.ModelProto:
    """Only the branches that the values choose are kept."""
    model = copy.deepcopy(given)
    graph = model.graph
    scalars = {entry.name: entry for entry in graph.input if _is_scalar(entry)}
    for name, value in values.items():
        if name not in scalars:
            remedy = f"Give --fix one of: {', '.join(scalars)}." if scalars else "Leave out --fix."
            raise EdgeGruError(f"{path} has no scalar input '{name}'. {remedy}")
        graph.input.remove(scalars[name])
        for default in [tensor for tensor in graph.initializer if tensor.name == name]:
            graph.initializer.remove(default)
        graph.initializer.append(_tensor(scalars[name], value))
    constants = prepare(path, model).constants
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        is_settled = node.op_type == "If" and node.input[0] in constants
        nodes += _taken(graph, node, bool(constants[node.input[0]].item()), nodes) if is_settled else [node]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model


def _is_scalar(entry: onnx.ValueInfoProto) -> bool:
    tensor = entry.type.tensor_type
    is_numeric = tensor.elem_type not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING)
    return is_numeric and all(dim.dim_value == 1 for dim in tensor.shape.dim)


def _tensor(entry: onnx.ValueInfoProto, value: float) -> onnx.TensorProto:
    tensor = entry.type.tensor_type
    array = np.full([1] * len(tensor.shape.dim), value).astype(
        helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    )
    if array.dtype.kind in "iub" and array.item() != value:
        raise EdgeGruError(
            f"The input '{entry.name}' is {array.dtype}, which cannot hold {value}. Mend --fix."
        )
    return numpy_helper.from_array(array, entry.name)


def _taken(
    graph: onnx.GraphProto, choice: onnx.NodeProto, holds: bool, earlier: list[onnx.NodeProto]
) -> list[onnx.NodeProto]:
    """The operators of the branch that an If takes, unless an earlier branch has used their names."""
    branch = attributes(choice)["then_branch" if holds else "else_branch"]
    inner, outer = (
        {name for node in nodes for name in node.output if name} | {tensor.name for tensor in tensors}
        for nodes, tensors in (
            (branch.node, branch.initializer),
            ([*graph.node, *earlier], graph.initializer),
        )
    )
    if inner & outer:
        return [choice]
    graph.initializer.extend(branch.initializer)
    results = zip(branch.output, choice.output, strict=True)
    return [*branch.node, *(helper.make_node("Identity", [own.name], [name]) for own, name in results)]
