"""Recognises a GRU or an LSTM among plain nodes, however its algebra is arranged."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from edge_gru_export.graph import cells, fused_cells, layers
from edge_gru_export.graph.gathers import origins
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import (
    Activation,
    ActivationKind,
    Affine,
    Array,
    Combine,
    Concat,
    Constant,
    Delay,
    Dense,
    Gru,
    Node,
    Reset,
    Slice,
    start_state,
)
from edge_gru_export.passes.rules import substitute

_MOST_GATE_BIAS = 1000  # a fused cell's gates have no room for a larger one


class _NoMatch(Exception):
    pass


class _Part(NamedTuple):
    """As many features of a node as the state has."""

    node: Node
    start: int


_Polynomial = dict[tuple[_Part, ...], float]


@dataclass(frozen=True)
class _Sum:
    """bias + the sum of matrix @ node. `names` are those of the Dense layers that went into it."""

    terms: Mapping[Node, Array]
    bias: Array
    names: tuple[str, ...] = ()

    def __add__(self, other: _Sum) -> _Sum:
        terms = dict(self.terms)
        for node, matrix in other.terms.items():
            terms[node] = terms[node] + matrix if node in terms else matrix
        return _Sum(terms, self.bias + other.bias, self.names + other.names)

    def rows(self, start: int, count: int) -> _Sum:
        parts = {node: matrix[start : start + count] for node, matrix in self.terms.items()}
        return _Sum(
            {n: part for n, part in parts.items() if part.any()}, self.bias[start:][:count], self.names
        )

    def scaled(self, scale: Array, shift: Array | float = 0.0) -> _Sum:
        terms = {node: matrix * scale[:, None] for node, matrix in self.terms.items()}
        return _Sum(terms, self.bias * scale + shift, self.names)

    def matrix(self, node: Node) -> Array:
        return self.terms[node] if node in self.terms else np.zeros((len(self.bias), node.width))


@dataclass(frozen=True)
class _Match:
    state: Delay
    inputs: tuple[Node, ...]
    cell: cells.Cell
    reset: Reset
    candidate: ActivationKind
    update_keeps_state: bool

    def build(self, moved: Mapping[Node, Node]) -> Node:
        x, seed = layers.concat([moved[node] for node in self.inputs]), start_state(self.state)
        candidate = None if self.candidate == "tanh" else partial(layers.activation, kind=self.candidate)
        start = None if seed is None else moved[seed]
        node = cells.gru(x, self.cell, start, self.reset, None, candidate, self.update_keeps_state)
        return replace(node, serial=self.state.serial) if isinstance(node, Gru) else node

    def relu_step(self) -> Node:
        _require(self.candidate == "relu" and np.abs(self.cell.biases()).max() < _MOST_GATE_BIAS)
        cell = self.cell if self.update_keeps_state else cells.with_update_reversed(self.cell)
        return fused_cells.relu_gru_step(layers.concat(self.inputs), cell, self.state, self.reset)


def fuse_grus(graph: Graph) -> Graph:
    """Rebuilds each loop that computes a GRU with `cells.gru`. Other loops stay as they are."""
    matches: dict[Node, _Match] = {}
    for node in graph.nodes:
        if isinstance(node, Delay) and node.steps == 1:
            try:
                matches[node.feed] = _Reader(graph, node).match()
            except _NoMatch:
                continue
    moved: dict[Node, Node] = {}

    def fused(node: Node, copy: Node) -> Node:
        moved[node] = matches[node].build(moved) if node in matches else copy
        return moved[node]

    return graph.rewrite(fused) if matches else graph


def fuse_other_cells(graph: Graph) -> Graph:
    """Fuses the steps of LSTMs and of GRUs with a ReLU candidate. Their states stay the Delays they are."""
    delays = [node for node in graph.nodes if isinstance(node, Delay) and node.steps == 1]
    fused: dict[Node, Node] = {}
    for state in delays:
        with suppress(_NoMatch):
            fused |= _Reader(graph, state).lstm(delays)
        with suppress(_NoMatch):
            fused[state.feed] = _Reader(graph, state).match().relu_step()
    return substitute(graph, fused) if fused else graph


@dataclass
class _Reader:
    graph: Graph
    state: Delay
    looped: set[Node] = field(default_factory=set)  # what the state reaches within one step

    def __post_init__(self) -> None:
        self._reach_from(self.state)

    def _reach_from(self, state: Delay) -> None:
        self.looped.add(state)
        for node in self.graph.nodes:
            if not self.looped.isdisjoint(node.sources):
                self.looped.add(node)

    def match(self) -> _Match:
        state, hidden = self.state, self.state.width
        update, candidate, keeps = self._blend()
        assert isinstance(candidate.node, Activation)
        fresh = self._argument(candidate)
        reset: Reset = "none"
        gates = [self._argument(update)]
        memory = _Sum({state: fresh.matrix(state)}, np.zeros(hidden))
        if products := [node for node in fresh.terms if node in self.looped and node is not state]:
            _require(len(products) == 1 and state not in fresh.terms)
            gate, memory = self._gated(products[0])
            gates.insert(0, self._argument(gate))
            outer = fresh.terms[products[0]]
            if np.array_equal(memory.matrix(state), np.eye(hidden)) and not memory.bias.any():
                reset, memory = "before", _Sum({state: outer}, memory.bias)
            else:
                _require(np.array_equal(outer, np.eye(hidden)))
                reset = "after"
        _require(all(node is state or node not in self.looped for gate in gates for node in gate.terms))
        inputs, cell = self._cell([*gates, fresh], [*gates, memory], memory.bias)
        return _Match(state, inputs, cell, reset, candidate.node.kind, keeps)

    def lstm(self, delays: list[Delay]) -> dict[Node, Node]:
        """The fused h and c in place of those that are fed back, where the state is h."""
        [(emit, squashed)] = self._products(self.state.feed, 1)
        _require(isinstance(squashed.node, Activation) and squashed.node.kind == "tanh")
        memory = next((delay for delay in delays if delay.feed is squashed.node.source), None)
        if memory is None or (memory.width, memory.reverse) != (self.state.width, self.state.reverse):
            raise _NoMatch
        self._reach_from(memory)
        (forget, old), (admit, fresh) = sorted(
            self._products(memory.feed, 2), key=lambda pair: pair[1].node is not memory
        )
        _require(old == (memory, 0) and isinstance(fresh.node, Activation) and fresh.node.kind == "tanh")
        sums = [self._argument(gate) for gate in (admit, forget, fresh, emit)]
        _require(all(node is self.state or node not in self.looped for part in sums for node in part.terms))
        inputs, cell = self._cell(sums, sums)
        _require(np.abs(cell.biases()).max() < _MOST_GATE_BIAS)
        x = layers.concat(inputs)
        fused = fused_cells.step(x, np.arange(x.width)[None], cell, (self.state, memory))
        return dict(zip((self.state.feed, memory.feed), fused, strict=True))

    def _products(self, node: Node, count: int) -> list[tuple[_Part, _Part]]:
        """The node as a sum of `count` products, each of a sigmoid and something else."""
        terms = self._polynomial(node)
        _require(
            len(terms) == count and all(len(term) == 2 and factor == 1 for term, factor in terms.items())
        )
        pairs = [(a, b) if _is_sigmoid(a.node) else (b, a) for a, b in terms]
        _require(all(_is_sigmoid(gate.node) for gate, _ in pairs))
        return pairs

    def _cell(
        self, sums: list[_Sum], recurrent: list[_Sum], candidate_bias: Array | None = None
    ) -> tuple[tuple[Node, ...], cells.Cell]:
        """From each gate's argument, and the part of it that holds the state."""
        state = self.state
        inputs = tuple(dict.fromkeys(n for part in sums for n in part.terms if n not in self.looped))
        _require(any(node.clock == state.clock for node in inputs))
        return inputs, cells.Cell(
            _common_name([name for part in (*sums, *recurrent) for name in part.names])
            or state.name
            or "cell",
            np.block([[part.matrix(node) for node in inputs] for part in sums]),
            np.vstack([part.matrix(state) for part in recurrent]),
            np.concatenate([part.bias for part in sums]),
            None if candidate_bias is None else np.pad(candidate_bias, ((len(sums) - 1) * state.width, 0)),
            state.reverse,
        )

    def _blend(self) -> tuple[_Part, _Part, bool]:
        """The update gate, the candidate, and whether the gate's share goes to the old state."""
        found = {term: factor for term, factor in self._polynomial(self.state.feed).items() if factor}
        old = _Part(self.state, 0)
        others = {part for term in found for part in term} - {old}
        _require(len(others) == 2)
        for gate, new in itertools.permutations(others):
            if _is_sigmoid(gate.node) and isinstance(new.node, Activation):
                for gated, rest in ((old, new), (new, old)):
                    if found == {(rest,): 1, _term(gate, gated): 1, _term(gate, rest): -1}:
                        return gate, new, gated == old
        raise _NoMatch

    def _polynomial(self, node: Node) -> _Polynomial:
        if isinstance(node, Constant):
            return {(): _uniform(node.value)}
        _require(node in self.looped and node.width == self.state.width)
        if isinstance(node, Affine):
            scale = _uniform(node.scale)
            terms = [(term, factor * scale) for term, factor in self._polynomial(node.source).items()]
            terms.append(((), _uniform(node.shift)))
        elif isinstance(node, Combine):
            left, right = (self._polynomial(source).items() for source in node.sources)
            _require(node.kind in ("add", "subtract", "multiply") and len(left) * len(right) < 64)
            if node.kind == "multiply":
                terms = [(_term(*a, *b), first * second) for a, first in left for b, second in right]
            else:
                terms = [
                    *left,
                    *((term, factor if node.kind == "add" else -factor) for term, factor in right),
                ]
        else:
            return {(_part(node),): 1}
        total: _Polynomial = {}
        for term, factor in terms:
            total[term] = total.get(term, 0) + factor
        return total

    def _gated(self, product: Node) -> tuple[_Part, _Sum]:
        """The reset gate, and the function of the state that it multiplies."""
        _require(isinstance(product, Combine) and product.kind == "multiply")
        _require(all(source.width == self.state.width for source in product.sources))
        for gate, other in itertools.permutations(product.sources):
            if _is_sigmoid(next(origins(gate, np.arange(gate.width)))[0]):
                memory = self._sum(other)
                _require(set(memory.terms) <= {self.state})
                return _part(gate), memory
        raise _NoMatch

    def _argument(self, part: _Part) -> _Sum:
        return self._sum(part.node.source).rows(part.start, self.state.width)

    def _sum(self, node: Node) -> _Sum:
        match node:
            case Constant():
                return _Sum({}, node.value)
            case Slice():
                return self._sum(node.source).rows(node.start, node.width)
            case Affine():
                return self._sum(node.source).scaled(node.scale, node.shift)
            case Dense():
                return self._times(node.weight, node.source) + _Sum({}, node.bias, (node.name,))
            case Combine(kind="add" | "subtract") if node.source.width == node.sources[1].width:
                left, right = map(self._sum, node.sources)
                return left + (right if node.kind == "add" else right.scaled(np.full(node.width, -1.0)))
            case Concat():
                return self._times(np.eye(node.width), node)
        return _Sum({node: np.eye(node.width)}, np.zeros(node.width))

    def _times(self, matrix: Array, node: Node) -> _Sum:
        """matrix @ node. The layers that make the cell's input stay layers of their own."""
        total = _Sum({}, np.zeros(len(matrix)))
        if node not in self.looped and not isinstance(node, Constant):
            return replace(total, terms={node: matrix})
        if isinstance(node, Concat):
            edges = np.cumsum([source.width for source in node.sources])[:-1]
            return sum(map(self._times, np.split(matrix, edges, 1), node.sources), total)
        inner = self._sum(node)
        return _Sum({n: matrix @ part for n, part in inner.terms.items()}, matrix @ inner.bias, inner.names)


def _require(holds: bool) -> None:
    if not holds:
        raise _NoMatch


def _is_sigmoid(node: Node) -> bool:
    return isinstance(node, Activation) and node.kind == "sigmoid"


def _uniform(values: Array) -> float:
    _require(bool((values == values[0]).all()))
    return float(values[0])


def _part(node: Node) -> _Part:
    origin, columns = next(origins(node, np.arange(node.width)))
    _require(np.array_equal(columns, columns[0] + np.arange(node.width)))
    return _Part(origin, int(columns[0]))


def _term(*parts: _Part) -> tuple[_Part, ...]:
    return tuple(sorted(parts, key=lambda part: (id(part.node), part.start)))


def _common_name(names: list[str]) -> str:
    """The module that holds all of a cell's layers."""
    levels = zip(*(name.split(".") for name in names if name), strict=False)
    return ".".join(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels))
