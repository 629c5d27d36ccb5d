"""The weight matrices of a graph, and what each is for. How one is stored is up to its encoding.

A new kind of weighted node needs one function here, named in `matrices`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.functions import sigmoid
from edge_gru_export.graph.nodes import Array, Dense, Embedding, Graph, Gru, Node, start_state

# Each node's rows, (batch, time, width), and which (batch, time) of them are not padding.
Observed = Mapping[Node, tuple[Array, NDArray[np.bool_]]]


@dataclass(frozen=True)
class Operand:
    """The vectors that a matrix multiplies. Matrices with equal operands share their statistics.

    `vectors(node, observed)` may read the values of `node` and of `needs`. It gives
    (batch, time, ..., columns) on the clock of `node`, with `count` vectors at each step.
    """

    vectors: Callable[..., Array]
    node: Node
    needs: tuple[Node, ...] = ()
    count: int = 1


@dataclass(frozen=True)
class BiasPlace:
    """Where the bias that is added to a matrix's products is kept: a node's field, from `start` on."""

    node: Node
    field: str = "bias"
    start: int = 0


@dataclass(frozen=True, eq=False)
class Matrix:
    """One of a node's matrices. Without an `operand` it is a table, whose rows are looked up.

    The fused GRU takes its pre-activations in base 2, so `gain` has been multiplied into the outputs of the
    matrices that make them; dividing by it gives the graph's own weights again.
    """

    name: str
    node: Node
    weight: Array
    gain: Array  # broadcasts against `weight`
    operand: Operand | None = None
    bias: Array | None = None  # stored with the matrix
    bias_place: BiasPlace | None = None
    gates: tuple[str, ...] = ()
    is_recurrent: bool = False  # it must wait for the step before, so steps cannot share a pass over it
    feeds_gates: bool = False  # of a fused cell, which takes them in fixed point

    @property
    def rows(self) -> int:
        return len(self.weight)

    @property
    def columns(self) -> int:
        return int(self.weight.shape[1])

    @property
    def products_a_step(self) -> int:
        return self.operand.count if self.operand else 0

    def tensors(self) -> dict[str, slice]:
        """The bands of rows that each count as one tensor, by name."""
        rows = self.rows // max(len(self.gates), 1)
        names = [f"{self.name}.{gate}" for gate in self.gates] or [self.name]
        return {name: slice(band * rows, (band + 1) * rows) for band, name in enumerate(names)}


def matrices(graph: Graph) -> list[Matrix]:
    gains = {node.source: _gate_gains(node) for node in graph.nodes if isinstance(node, Gru)}
    found = []
    for node in graph.nodes:
        name, gain = node.name or type(node).__name__.lower(), gains.get(node, np.ones(node.width))
        match node:
            case Embedding():
                found.append(Matrix(name, node, node.table * gain, gain[None], feeds_gates=node in gains))
            case Dense():
                found.append(replace(_of_dense(name, node, gain), feeds_gates=node in gains))
            case Gru():
                found += _of_gru(f"{name}.recurrent", node)
    return found


def own_values(node: Node, observed: Observed) -> Array:
    return observed[node][0]


def earlier_states(gru: Gru, observed: Observed) -> Array:
    """The state that each step starts from."""
    (states, real), seed = observed[gru], start_state(gru)
    lag, edge = (-1, slice(-1, None)) if gru.reverse else (1, slice(1))
    follows = np.roll(real, lag, 1)
    follows[:, edge] = False
    return np.where(follows[..., None], np.roll(states, lag, 1), 0 if seed is None else observed[seed][0])


def _reset_states(gru: Gru, observed: Observed) -> Array:
    earlier, hidden = earlier_states(gru, observed), gru.width
    return earlier * sigmoid(observed[gru.source][0][..., :hidden] + earlier @ gru.gate_weight[:hidden].T)


def _of_dense(name: str, dense: Dense, gain: Array) -> Matrix:
    return Matrix(
        name,
        dense,
        dense.weight * gain[:, None],
        gain[:, None],
        Operand(own_values, dense.source),
        bias=dense.bias * gain,
        bias_place=BiasPlace(dense),
        gates=dense.gates,
    )


def _of_gru(name: str, gru: Gru) -> Iterator[Matrix]:
    gate_gain, candidate_gain = np.split(_gate_gains(gru)[:, None], [-gru.width])
    states = Operand(earlier_states, gru, gru.sources[1:])
    yield Matrix(
        name,
        gru,
        gru.gate_weight * gate_gain,
        gate_gain,
        states,
        bias_place=BiasPlace(gru.source) if isinstance(gru.source, Dense) else None,
        gates=("z",) if gru.reset == "none" else ("r", "z"),
        is_recurrent=True,
        feeds_gates=True,
    )
    yield Matrix(
        name,
        gru,
        gru.candidate_weight * candidate_gain,
        candidate_gain,
        Operand(_reset_states, gru, gru.sources) if gru.reset == "before" else states,
        bias=gru.candidate_bias * candidate_gain[:, 0],
        bias_place=BiasPlace(gru, "candidate_bias"),
        gates=("n",),
        is_recurrent=True,
        feeds_gates=True,
    )


def _gate_gains(gru: Gru) -> Array:
    """The table holds 1 / (1 + 2**-p), and tanh(a) is 2 * sigmoid(2a) - 1."""
    gains = np.full(gru.source.width, math.log2(math.e))
    gains[-gru.width :] *= 2
    return gains
