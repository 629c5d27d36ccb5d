"""Translates each scheduled node into operations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock
from edge_gru_export.graph.loops import Unit
from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.graph.nodes import Array, Graph, Node
from edge_gru_export.writer.numbers import block_float, update_bounds
from edge_gru_export.writer.program import Operation, Parameter, Value
from edge_gru_export.writer.schedule import Scan, schedule
from edge_gru_export.writer.tables import curve_table
from edge_gru_kernels._native import lib
from edge_gru_kernels.states import state_words

_FROM_Q24, _FROM_30_BITS = 9, 15
_OWN_OPERATION = ("relu", "sigmoid", "tanh", "exp")
_FAR_BOUND = 64


class Lowering:
    def __init__(self, graph: Graph, matrices: Sequence[Matrix]) -> None:
        self.operations: list[Operation] = []
        self.values: dict[Node, Value] = {}
        self.state_offsets: dict[g.Gru | g.Delay, int] = {}
        self.state_words = 0
        self._graph = graph
        self._ports = {terminal.node: index for index, terminal in enumerate(graph.inputs)}
        self._matrices = {matrix.node: index for index, matrix in reversed(list(enumerate(matrices)))}
        self._projections = {node.source for node in graph.nodes if isinstance(node, g.Gru)}
        self._clock: Clock = PER_SEQUENCE
        self._own: set[Value] = set()  # made by the scan at hand
        self._loop_start: int | None = None
        for node in graph.nodes:
            if isinstance(node, g.Gru | g.Delay):
                self.state_offsets[node] = self.state_words
                self.state_words += state_words(node.width, delay_of(node))
        for scan in schedule(graph):
            self._seed(scan)
            self._scan(scan)

    @contextmanager
    def _scanning(self, clock: Clock, reverse: bool) -> Iterator[None]:
        self._clock, self._own = clock, set()
        start = len(self.operations)
        yield
        if count := len(self.operations) - start:
            self.operations.insert(
                start, Operation("SCAN", parameters={"count": count, "clock": clock, "reverse": reverse})
            )

    def _seed(self, scan: Scan) -> None:
        with self._scanning(PER_SEQUENCE, False):
            for node in (node for unit in scan.units for node in unit):
                if isinstance(node, g.Gru | g.Delay) and g.is_seeded(node):
                    start = self._read(node.sources[-1], node.width)
                    if isinstance(node, g.Gru):
                        self._act("SEED_GRU", start, state=self.state_offsets[node])
                    for _ in range(delay_of(node)):
                        self._act("REMEMBER", start, state=self.state_offsets[node], steps=delay_of(node))

    def _scan(self, scan: Scan) -> None:
        with self._scanning(scan.clock, bool(scan.reverse)):
            for unit in scan.units:
                self._unit(unit)
            for index in scan.outputs:
                self._act("OUTPUT", self._read(self._graph.outputs[index].node), port=index)

    def _unit(self, unit: Unit) -> None:
        delays = [node for node in unit if isinstance(node, g.Delay)]
        self._loop_start = len(self.operations) if delays else None
        for node in unit:
            if not (isinstance(node, g.Input) and node.tokens):
                self.values[node] = self._node(node)
        for delay in delays:
            self._act("REMEMBER", self._read(delay.feed), state=self.state_offsets[delay], steps=delay.steps)
        if self._loop_start is not None:
            count = len(self.operations) - self._loop_start
            self.operations.insert(self._loop_start, Operation("LOOP", parameters={"count": count}))
        self._loop_start = None

    def _node(self, node: Node) -> Value:
        match node:
            case g.Input():
                offsets, shifts = node.conditioning()
                offsets = np.where(np.abs(offsets) < g.SMALLEST_OFFSET, 0, offsets)
                tables = [vector.astype("<f4").tobytes() for vector in (offsets, np.exp2(shifts))]
                return self._make(
                    "INPUT",
                    node.width,
                    (),
                    _FROM_30_BITS,
                    port=self._ports[node],
                    offsets_at=tables[0],
                    scales_at=tables[1],
                )
            case g.Constant():
                return self._constant(node.value, node.width)
            case g.Embedding():
                is_fixed = int(node in self._projections)
                return self._make(
                    "EMBEDDING",
                    node.width,
                    (),
                    matrix=self._matrices[node],
                    is_fixed=is_fixed,
                    port=self._ports[node.source],
                )
            case g.Delay():
                return self._make(
                    "RECALL", node.width, (), _FROM_30_BITS, state=self.state_offsets[node], steps=node.steps
                )
            case g.Combine():
                return self._combine(node)
            case g.Concat():
                parts = [self._read(source) for source in node.sources]
                return self._make(
                    "CONCAT", node.width, tuple(parts), _FROM_30_BITS, count=len(parts), values_at=parts
                )
            case g.Repeat() if node.source.clock is None:
                return self._read(node.source)
        return self._unary(node, self._read(node.source))

    def _unary(self, node: Node, x: Value) -> Value:
        width = node.width
        match node:
            case g.Dense():
                return self._make(
                    "DENSE",
                    width,
                    (x,),
                    matrix=self._matrices[node],
                    is_fixed=node in self._projections,
                    least_shift=x.least_shift,
                )
            case g.Gru():
                assert len(self._graph.users[node.source]) == 1, "a GRU overwrites its projection"
                least, most = update_bounds(node.clamp)
                return self._make(
                    "GRU",
                    width,
                    (x,),
                    _FROM_Q24,
                    matrix=self._matrices[node],
                    state=self.state_offsets[node],
                    reset=_named("RESET", node.reset),
                    least_update=least,
                    most_update=most,
                )
            case g.Activation() if node.kind in _OWN_OPERATION:
                return self._make(node.kind.upper(), width, (x,), _FROM_Q24 * (node.kind == "tanh"))
            case g.Activation():
                return self._make("CURVE", width, (x,), cubics_at=curve_table(node.kind).tobytes())
            case g.Affine():
                if (node.scale != 1).any() or not node.shift.any():
                    x = self._make(
                        "COMBINE", width, (x, self._constant(node.scale, width)), kind=lib.EGRU_MULTIPLY
                    )
                if node.shift.any():
                    x = self._make(
                        "COMBINE", width, (x, self._constant(node.shift, width)), kind=lib.EGRU_ADD
                    )
                return x
            case g.Slice():
                return Value(width, x.clock, whole=x.owner, column=x.column + node.start)
            case g.Normalize():
                epsilon, exponent = block_float(np.array([node.epsilon]))
                return self._make(
                    "NORMALIZE",
                    width,
                    (x,),
                    centre=node.centre,
                    epsilon=int(epsilon[0]),
                    epsilon_exponent=exponent,
                )
            case g.Softmax():
                return self._make("LOG_SOFTMAX" if node.log else "SOFTMAX", width, (x,))
            case g.Reduce():
                is_copy = node.kind in ("last", "first")
                out = Value(width, PER_SEQUENCE, x.least_shift * is_copy, kept=True)
                self.operations.append(Operation("REDUCE", out, (x,), {"kind": _named("REDUCE", node.kind)}))
                return out
            case g.Window():
                x.owner.kept = True
                return self._make(
                    "WINDOW",
                    width,
                    (x,),
                    _FROM_30_BITS,
                    stride=node.stride,
                    dilation=node.dilation,
                    before=node.before,
                    padding=_named("PAD", node.padding),
                    anchor=_named("ANCHOR", node.anchor),
                )
        assert isinstance(node, g.Repeat)
        return self._make("REPEAT", width, (x,), x.least_shift)

    def _combine(self, node: g.Combine) -> Value:
        left, right = node.sources
        for x, bound in (left, right), (right, left):
            if _is_far_bound(node, bound):
                return self._bound(self._read(x, node.width), self._read(bound, node.width), node.kind)
        if node.kind != "divide":
            operands = self._read(left, node.width), self._read(right, node.width)
            return self._make("COMBINE", node.width, operands, kind=getattr(lib, f"EGRU_{node.kind.upper()}"))
        inverse = self._spread(self._make("RECIPROCAL", right.width, (self._read(right),)), node.width)
        return self._make(
            "COMBINE", node.width, (self._read(left, node.width), inverse), kind=lib.EGRU_MULTIPLY
        )

    def _bound(self, x: Value, bound: Value, kind: g.CombineKind) -> Value:
        """Takes off what passes the bound. Comparing them would round x as coarsely as the bound is large."""
        is_upper = kind == "minimum"
        excess = self._make(
            "COMBINE", x.width, (x, bound) if is_upper else (bound, x), kind=lib.EGRU_SUBTRACT
        )
        excess = self._make("RELU", x.width, (excess,))
        return self._make(
            "COMBINE", x.width, (x, excess), kind=lib.EGRU_SUBTRACT if is_upper else lib.EGRU_ADD
        )

    def _read(self, node: Node, width: int = 0) -> Value:
        """A node's value in the scan at hand, spread to `width` if that is given."""
        width = width or node.width
        if isinstance(node, g.Constant):
            return self._constant(node.value, width)
        value = self._node(node) if node.clock is None else self.values[node]
        value.owner.kept |= value.owner not in self._own
        return self._spread(value, width)

    def _spread(self, value: Value, width: int) -> Value:
        return value if value.width == width else self._make("SPREAD", width, (value,))

    def _constant(self, values: Array, width: int) -> Value:
        mantissas, exponent = block_float(np.broadcast_to(values, width))
        value = self._make("CONSTANT", width, (), mantissas_at=mantissas.tobytes(), exponent=exponent)
        if self._loop_start is not None:
            self.operations.insert(self._loop_start, self.operations.pop())
            self._loop_start += 1
        return value

    def _make(
        self,
        code: str,
        width: int,
        reads: tuple[Value, ...],
        least_shift: int = 0,
        /,
        **parameters: Parameter,
    ) -> Value:
        out = Value(width, self._clock, least_shift)
        self._own.add(out)
        self.operations.append(Operation(code, out, reads, parameters))
        return out

    def _act(self, code: str, value: Value, **parameters: Parameter) -> None:
        self.operations.append(Operation(code, None, (value,), parameters))


def delay_of(node: Node) -> int:
    return node.steps if isinstance(node, g.Delay) else 0


def _is_far_bound(node: g.Combine, source: Node) -> bool:
    side = {"minimum": 1, "maximum": -1}.get(node.kind, 0)
    return isinstance(source, g.Constant) and bool((side * source.value > _FAR_BOUND).any())


def _named(family: str, name: str) -> int:
    return int(getattr(lib, f"EGRU_{family}_{name.upper()}"))
