"""Finds the inputs that hold token ids, and computes any function of one id for all ids at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Embedding, Input
from edge_gru_export.readers.onnx.constants import ELEMENTWISE, AnyArray, fold
from edge_gru_export.tracing import Operand, Symbolic
from edge_gru_export.tracing.maths import moderate

_REARRANGING = ("Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def vocabularies(nodes: Sequence[onnx.NodeProto], constants: Mapping[str, AnyArray]) -> dict[str, int]:
    """For each tensor that ends up as an index into stored tables, the length of the shortest."""
    sizes: dict[str, int] = {}
    for node in reversed(nodes):
        size, sources = (
            sizes.get(node.output[0]),
            node.input if node.op_type in ELEMENTWISE else node.input[:1],
        )
        if node.op_type == "Gather" and node.input[0] in constants and constants[node.input[0]].ndim:
            size, sources = len(constants[node.input[0]]), node.input[1:]
        elif node.op_type == "OneHot" and node.input[1] in constants:
            size = int(constants[node.input[1]].item())
        elif node.op_type not in (*ELEMENTWISE, *_REARRANGING):
            continue
        sizes.update((name, min(size, sizes.get(name, size))) for name in sources if size)
    return sizes


def tabulate(operands: Sequence[Operand | None]) -> tuple[Symbolic, list[AnyArray | None]] | None:
    """The ids, and each operand's value for every id, if all are numbers or functions of the same ids."""
    tensors = [x for x in operands if isinstance(x, Symbolic)]
    source = tensors[0].node.source if isinstance(tensors[0].node, Embedding) else tensors[0].node
    if not (isinstance(source, Input) and source.tokens and len({x.axes for x in tensors}) == 1):
        return None
    tables: list[AnyArray | None] = []
    for x in operands:
        if not isinstance(x, Symbolic):
            if x is not None and (x.size != 1 or x.ndim > tensors[0].ndim):
                return None
            tables.append(None if x is None else x.reshape(()))
        elif x.node is source:
            tables.append(np.arange(source.tokens))
        elif (
            isinstance(x.node, Embedding) and x.node.source is source and x.node.width == x.columns.size == 1
        ):
            tables.append(x.node.table[:, 0])
        else:
            return None
    return (tensors[0].holding(source), tables) if tensors[0].columns.size == 1 else None


def apply(node: onnx.NodeProto, ids: Symbolic, tables: Sequence[AnyArray | None], opset: int) -> Symbolic:
    """The graph keeps no types, so each table gets one that the operator takes."""
    conditions = {"And": 2, "Or": 2, "Not": 1, "Where": 1}.get(node.op_type, 0)
    typed = [
        None if table is None else table.astype(bool if place < conditions else np.float64)
        for place, table in enumerate(tables)
    ]
    (table,) = fold(node, typed, opset, ids.run.budget)
    if np.array_equal(table, np.arange(len(table))):
        return ids
    return s.embedding(ids, moderate(table), "mask")


def through_table(indices: Symbolic, table: AnyArray) -> tuple[Symbolic, AnyArray]:
    """The ids themselves and a table for them, where the indices are a function of ids."""
    if tabulated := tabulate([indices]):
        ids, (rows,) = tabulated
        return ids, table[np.asarray(rows, np.int64)]
    return indices, table
