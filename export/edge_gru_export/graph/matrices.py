"""The weight matrices of a graph, and what each is for. How one is stored is up to its encoding.

A new kind of weighted node needs one function here, named in `matrices`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.functions import sigmoid
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import (
    Array,
    BandDense,
    Dense,
    Embedding,
    FusedCell,
    Gru,
    GruStep,
    LstmGates,
    Node,
    Product,
    Sweep,
    start_state,
)

_LOG2_E = math.log2(math.e)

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
    through: Product | None = None  # whose basis then multiplies them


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
    is_basis: bool = False  # the node's other matrices multiply its results

    @property
    def rows(self) -> int:
        return len(self.weight)

    @property
    def columns(self) -> int:
        return int(self.weight.shape[1])

    @property
    def products_a_step(self) -> int:
        return self.operand.count if self.operand else 0

    def as_one_tensor(self) -> Matrix:
        return replace(self, gates=("".join(self.gates),) * bool(self.gates))

    def tensors(self) -> dict[str, slice]:
        """The runs of rows that each count as one tensor, by name."""
        rows = self.rows // max(len(self.gates), 1)
        names = [f"{self.name}.{gate}" for gate in self.gates] or [self.name]
        return {name: slice(at * rows, (at + 1) * rows) for at, name in enumerate(names)}


def matrices(graph: Graph) -> list[Matrix]:
    found: list[Matrix] = []
    for node in graph.nodes:
        first = len(found)
        name, cell = node.name or type(node).__name__.lower(), graph.projections.get(node)
        match node:
            case Embedding():
                gain = _gate_gains(cell) if cell else np.ones(node.width)
                found.append(Matrix(name, node, node.table * gain, gain[None], feeds_gates=bool(cell)))
            case Dense() | BandDense():
                gain = _gate_gains(cell) if cell else np.ones(len(node.weight))
                found.append(replace(_of_dense(name, node, gain), feeds_gates=bool(cell)))
            case Gru() | GruStep():
                found += _of_gru(f"{name}.recurrent", node, node.gate_weight, node.candidate_weight)
            case Sweep(weight=weight, candidate_bias=bias) if bias is not None:
                found += _of_gru(f"{name}.recurrent", node, weight[: -len(bias)], weight[-len(bias) :])
            case LstmGates() | Sweep():
                found.append(_of_gates(f"{name}.recurrent", node, node.weight, tuple("ifgo")))
        if isinstance(node, Product) and node.basis is not None:
            found[first:] = _factors(found[first:], node, node.basis)
    return found


def sharing_operands(found: Sequence[Matrix]) -> list[list[int]]:
    """The places of the matrices, in groups that the runtime narrows one operand for."""
    groups: dict[tuple[Node, bool], list[int]] = {}
    for at, matrix in enumerate(found):
        groups.setdefault((matrix.node, matrix.is_basis), []).append(at)
    return list(groups.values())


def _factors(whole: Sequence[Matrix], node: Product, basis: Array) -> Iterator[Matrix]:
    first, inverse = whole[0], np.linalg.pinv(basis)
    name, gain = f"{first.name}.basis", np.ones((len(basis), 1))
    yield Matrix(name, node, basis, gain, first.operand, is_recurrent=first.is_recurrent, is_basis=True)
    for matrix in whole:
        assert matrix.operand
        yield replace(matrix, weight=matrix.weight @ inverse, operand=replace(matrix.operand, through=node))


def own_values(node: Node, observed: Observed) -> Array:
    return observed[node][0]


def earlier_states(gru: Gru, observed: Observed) -> Array:
    """The state that each step starts from."""
    (states, real), seed = observed[gru], start_state(gru)
    lag, edge = (-1, slice(-1, None)) if gru.reverse else (1, slice(1))
    follows = np.roll(real, lag, 1)
    follows[:, edge] = False
    return np.where(follows[..., None], np.roll(states, lag, 1), 0 if seed is None else observed[seed][0])


def _windows(dense: BandDense, observed: Observed) -> Array:
    return observed[dense.source][0][..., dense.windows]


def _old_states(cell: FusedCell, observed: Observed) -> Array:
    """(batch, time, bands, hidden)"""
    if isinstance(cell, Gru):
        return earlier_states(cell, observed)[..., None, :]
    states = observed[cell if isinstance(cell, Sweep) else cell.sources[1]][0]
    states = states.reshape(*states.shape[:2], -1, _hidden(cell))
    return np.concatenate([0 * states[:, :, :1], states[:, :, :-1]], 2) if isinstance(cell, Sweep) else states


def _reset_states(gru: Gru | GruStep | Sweep, observed: Observed) -> Array:
    old, hidden = _old_states(gru, observed), _hidden(gru)
    weight = gru.weight if isinstance(gru, Sweep) else gru.gate_weight
    given = observed[gru.source][0].reshape(*old.shape[:3], -1)
    return old * sigmoid(given[..., :hidden] + old @ weight[:hidden].T)


def _of_dense(name: str, dense: Dense | BandDense, gain: Array) -> Matrix:
    is_whole = isinstance(dense, Dense)
    return Matrix(
        name,
        dense,
        dense.weight * gain[:, None],
        gain[:, None],
        Operand(own_values, dense.source)
        if is_whole
        else Operand(_windows, dense, dense.sources, dense.width // len(gain)),
        bias=dense.bias * gain,
        bias_place=BiasPlace(dense),
        gates=dense.gates,
    )


def _of_gates(name: str, cell: FusedCell, weight: Array, gates: tuple[str, ...]) -> Matrix:
    gain = _gate_gains(cell)[: len(weight), None]
    bands = cell.source.width // len(_gate_gains(cell))
    return Matrix(
        name,
        cell,
        weight * gain,
        gain,
        Operand(_old_states, cell, cell.sources[1:2], bands),
        bias_place=None if isinstance(cell.source, Embedding) else BiasPlace(cell.source),
        gates=gates,
        is_recurrent=True,
        feeds_gates=True,
    )


def _of_gru(
    name: str, gru: Gru | GruStep | Sweep, gate_weight: Array, candidate_weight: Array
) -> Iterator[Matrix]:
    gates = _of_gates(name, gru, gate_weight, ("z",) if gru.reset == "none" else ("r", "z"))
    assert gates.operand and gru.candidate_bias is not None
    has_relu = isinstance(gru, GruStep) and gru.has_relu
    gain = np.full((len(candidate_weight), 1), 1 if has_relu else 2 * _LOG2_E)
    yield gates
    yield Matrix(
        name,
        gru,
        candidate_weight * gain,
        gain,
        replace(gates.operand, vectors=_reset_states, needs=gru.sources)
        if gru.reset == "before"
        else gates.operand,
        bias=gru.candidate_bias * gain[:, 0],
        bias_place=BiasPlace(gru, "candidate_bias"),
        gates=("n",),
        is_recurrent=True,
        feeds_gates=not has_relu,
    )


def _hidden(cell: FusedCell) -> int:
    return int((cell.gate_weight if isinstance(cell, Gru | GruStep) else cell.weight).shape[1])


def _gate_gains(cell: FusedCell) -> Array:
    """For one band's projection. The table holds 1 / (1 + 2**-p), and tanh(a) is 2 * sigmoid(2a) - 1."""
    if isinstance(cell, LstmGates) or cell.candidate_bias is None:
        gains = [1, 1, 2, 1]
    else:
        gains = [1] * (1 if cell.reset == "none" else 2) + [2] * (
            not (isinstance(cell, GruStep) and cell.has_relu)
        )
    return np.repeat(np.multiply(gains, _LOG2_E), _hidden(cell))
