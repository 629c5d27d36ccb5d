"""Finds where an ONNX file compares sizes, so that no branch on one goes unchecked."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import numpy_helper

from edge_gru_export.readers.onnx.files import all_nodes, names_read, subgraphs
from edge_gru_export.readers.onnx.program import Program, attributes, initializers

# What the last five give changes where their operands meet.
_COMPARISONS = {
    "Less",
    "LessOrEqual",
    "Greater",
    "GreaterOrEqual",
    "Equal",
    "Min",
    "Max",
    "Clip",
    "Mod",
    "Div",
}


def compared_sizes(program: Program, lengths: str | None) -> Iterator[tuple[str, str]]:
    """Pairs of tensors that meet, and depend on sizes alone. A bound meets zero, which has no name."""
    data = {entry.name for entry in program.inputs()} - {lengths}
    for node in program.nodes:
        if node.op_type not in ("Shape", "Size") and not data.isdisjoint(names_read(node)):
            data.update(node.output)
        computed = [
            name for name in node.input if name and name not in data and name not in program.constants
        ]
        if node.op_type in _COMPARISONS and node.output[0] not in data:
            yield from ((node.input[0], other) for other in node.input[1:] if other)
        elif node.op_type in ("Slice", "Pad", "Cast", "Relu"):  # these treat what is below zero differently
            yield from ((name, "") for name in computed)


def inner_limits(program: Program) -> Iterator[int]:
    """The whole numbers that the bodies of If and Loop compare with. Their tensors cannot be watched."""
    graphs = [graph for node in all_nodes(program.nodes) for graph in subgraphs(node)]
    nodes = [node for graph in graphs for node in graph.node]
    constants = {**program.constants, **{k: v for graph in graphs for k, v in initializers(graph).items()}}
    for node in nodes:
        if node.op_type == "Constant":
            (value,) = attributes(node).values()
            constants[node.output[0]] = (
                numpy_helper.to_array(value) if hasattr(value, "dims") else np.array(value)
            )
        elif node.op_type in _COMPARISONS:
            values = [constants[name] for name in node.input if name in constants]
            yield from (int(value.item()) for value in values if value.size == 1 and value.dtype.kind == "i")
