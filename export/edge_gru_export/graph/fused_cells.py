"""Builds the cells that the runtime has an operation for, other than the plain GRU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.bands import band_dense
from edge_gru_export.graph.cells import Cell
from edge_gru_export.graph.nodes import (
    Array,
    Columns,
    GruStep,
    LstmGates,
    LstmMemory,
    LstmOutput,
    Node,
    Reset,
    Sweep,
)


def step(
    x: Node, windows: Columns, cell: Cell, states: Sequence[Node], reset: Reset = "after"
) -> tuple[Node, ...]:
    """The new states of each band from its window of x: of a GRU, or of an LSTM where there are two."""
    projected, candidate_bias = _projected(x, windows, cell)
    if candidate_bias is None:
        gates = LstmGates((projected, states[0]), cell.recurrent_weight, name=cell.name)
        memory = LstmMemory((gates, states[1]))
        return LstmOutput((gates, memory), name=cell.name), memory
    gate_weight, candidate_weight = np.split(cell.recurrent_weight, [-cell.hidden])
    return (
        GruStep((projected, *states), gate_weight, candidate_weight, candidate_bias, reset, name=cell.name),
    )


def sweep(x: Node, windows: Columns, cell: Cell, reset: Reset = "after") -> Node:
    """The states of a GRU or an LSTM that reads the windows in turn."""
    projected, candidate_bias = _projected(x, windows, cell)
    return Sweep((projected,), cell.recurrent_weight, candidate_bias, reset, name=cell.name)


def relu_gru_step(x: Node, cell: Cell, state: Node, reset: Reset) -> Node:
    bias, candidate_bias = _biases(cell)
    assert candidate_bias is not None
    edge, name = len(bias) - cell.hidden, f"{cell.name}.input"
    gates = layers.dense(x, cell.input_weight[:edge], bias[:edge], name, _gate_names(cell)[:-1])
    share = layers.dense(x, cell.input_weight[edge:], bias[edge:], name, ("n",))
    gate_weight, candidate_weight = np.split(cell.recurrent_weight, [edge])
    return GruStep(
        (gates, state, share), gate_weight, candidate_weight, candidate_bias, reset, name=cell.name
    )


def _projected(x: Node, windows: Columns, cell: Cell) -> tuple[Node, Array | None]:
    bias, candidate_bias = _biases(cell)
    return band_dense(
        x, windows, cell.input_weight, bias, f"{cell.name}.input", _gate_names(cell)
    ), candidate_bias


def _gate_names(cell: Cell) -> tuple[str, ...]:
    return tuple({2: "zn", 3: "rzn", 4: "ifgo"}[len(cell.recurrent_weight) // cell.hidden])


def _biases(cell: Cell) -> tuple[Array, Array | None]:
    """The projection's, and a GRU's recurrent one for its candidate."""
    input_bias, recurrent_bias = cell.biases()
    if _gate_names(cell)[-1] != "n":
        return input_bias + recurrent_bias, None
    gates, candidate = np.split(recurrent_bias, [-cell.hidden])
    return input_bias + np.append(gates, 0 * candidate), candidate
