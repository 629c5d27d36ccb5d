"""Translates each scheduled node into operations: here those with matrices or states, and their loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock, ExpandedClock, InputClock
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.loops import Unit
from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.graph.nodes import Node
from edge_gru_export.graph.rates import Rates, has_rates
from edge_gru_export.graph.signals import delayed, is_framed
from edge_gru_export.graph.streaming import is_unpacked_output, stream_obstacle
from edge_gru_export.writer.emitter import FROM_30_BITS, FROM_Q24, Emitter, named
from edge_gru_export.writer.lower_functions import lower_function
from edge_gru_export.writer.magnitudes import find_magnitudes, lower_magnitudes
from edge_gru_export.writer.numbers import update_bounds
from edge_gru_export.writer.program import Operation, Value
from edge_gru_export.writer.schedule import Scan, schedule
from edge_gru_kernels._native import lib
from edge_gru_kernels.states import state_words

_TINY_SHIFT = 46  # takes the smallest normal float32 to the least that an input keeps, 2**-80


class Lowering:
    def __init__(self, graph: Graph, matrices: Sequence[Matrix]) -> None:
        self._emit = Emitter()
        self.operations = self._emit.operations
        self.values: dict[Node, Value] = {}
        self.state_words = 0
        self._graph = graph
        self._ports = {terminal.node: index for index, terminal in enumerate(graph.inputs)}
        self._matrices = {matrix.node: index for index, matrix in reversed(list(enumerate(matrices)))}
        states = [node for node in graph.nodes if isinstance(node, g.Gru | g.Delay)]
        self.state_offsets = {node: self._new_state(node.width, delay_of(node)) for node in states}
        self._in_place = {node for node in states if _is_updated_in_place(node)}
        self._magnitudes = find_magnitudes(graph)
        self._fused = {node for each in self._magnitudes.values() for node in each.inner}
        self.rates = Rates(graph) if has_rates(graph) and not stream_obstacle(graph) else None
        self.first_rate_word = self.state_words  # from here on, what only a stream with several rates keeps
        self._retaining: list[Operation] = []
        self._unscanned = {
            node for node in graph.nodes if _is_read_in_place(graph, node) or is_unpacked_output(graph, node)
        }
        for scan in schedule(graph, self._unscanned):
            self._seed(scan)
            self._scan(scan)
        with self._emit.scan(PER_SEQUENCE, False):
            self.operations += self._retaining

    def port_clock(self, node: Node) -> Clock:
        """Samples that are written a hop at a time are counted that way too."""
        if isinstance(node, g.Unpack) and node in self._unscanned and isinstance(node.clock, InputClock):
            assert node.source.clock
            return ExpandedClock(node.source.clock, node.hop, -node.before, as_input=True)
        return node.clock or PER_SEQUENCE

    def _new_state(self, width: int, delay: int) -> int:
        offset = self.state_words
        self.state_words += state_words(width, delay)
        return offset

    def _seed(self, scan: Scan) -> None:
        with self._emit.scan(PER_SEQUENCE, False):
            for node in (node for unit in scan.units for node in unit):
                if isinstance(node, g.Gru | g.Delay) and g.is_seeded(node):
                    start, state = self._read(node.sources[-1], node.width), self.state_offsets[node]
                    if isinstance(node, g.Gru):
                        self._emit.act("SEED_GRU", start, state=state)
                    for _ in range(delay_of(node)):
                        self._emit.act("REMEMBER", start, state=state, steps=delay_of(node))

    def _scan(self, scan: Scan) -> None:
        with self._emit.scan(scan.clock, bool(scan.reverse)):
            for unit in scan.units:
                self._unit(unit)
            for index in scan.outputs:
                node = self._graph.outputs[index].node
                if isinstance(node, g.Unpack) and node in self._unscanned:
                    self._emit.act("UNPACK", self._read(node.source), before=node.before, port=index)
                else:
                    self._emit.act("OUTPUT", self._read(node), port=index)

    def _unit(self, unit: Unit) -> None:
        """What comes before a unit's first Delay is outside its loop."""
        delays = [node for node in unit if isinstance(node, g.Delay)]
        edge = unit.index(delays[0]) if delays else len(unit)
        for node in unit[:edge]:
            self._lower(node)
        if not delays:
            return
        with self._emit.loop():
            for node in unit[edge:]:
                self._lower(node)
            for delay in (delay for delay in delays if delay not in self._in_place):
                self._emit.act(
                    "REMEMBER", self._read(delay.feed), state=self.state_offsets[delay], steps=delay.steps
                )

    def _lower(self, node: Node) -> None:
        if isinstance(node, g.LstmMemory):
            self._lstm(node)
        elif node in self._in_place and not self._is_read(node, len(self._graph.users[node]) - 1):
            return
        elif fused := self._magnitudes.get(node):
            self.values[node] = lower_magnitudes(self._emit, fused, self._read(fused.frame))
        elif not (
            isinstance(node, g.LstmGates)
            or (isinstance(node, g.Input) and node.tokens)
            or node in self._fused
        ):
            self.values[node] = self._node(node)

    def _is_read(self, node: Node, readers: int) -> bool:
        return readers > 0 or any(output.node is node for output in self._graph.outputs)

    def _node(self, node: Node) -> Value:
        make, is_fixed = self._emit.make, node in self._graph.projections
        assert not is_fixed or len(self._graph.users[node]) == 1, "a cell overwrites its projection"
        match node:
            case g.Input():
                return self._input(node)
            case g.Constant():
                return self._emit.constant(node.value, node.width)
            case g.Embedding():
                return make(
                    "EMBEDDING",
                    node.width,
                    (),
                    matrix=self._matrices[node],
                    is_fixed=is_fixed,
                    port=self._ports[node.source],
                )
            case g.Dense() | g.BandDense():
                return self._dense(node, is_fixed)
            case g.Delay():
                narrowing = FROM_30_BITS * (node not in self._in_place)
                return make(
                    "RECALL", node.width, (), narrowing, state=self.state_offsets[node], steps=node.steps
                )
            case g.Gru():
                return self._gru("GRU", node, self.state_offsets[node])
            case g.GruStep():
                with self._emit.loop():
                    return self._gru("RELU_GRU" if node.has_relu else "BAND_GRU", node, self._state(node))
            case g.Sweep():
                return self._sweep(node)
            case g.LstmOutput():
                return self._emit.use(self.values[node.source], node.width)
            case g.Window():
                return self._window(node)
        value = lower_function(self._emit, node, self._read)
        if isinstance(node, g.Reduce) and self.rates:
            self.operations[-1].parameters["state"] = self._new_state(node.width, 1) + 1
        return value

    def _input(self, node: g.Input) -> Value:
        offsets, shifts = node.conditioning()
        offsets = np.where(np.abs(offsets) < g.SMALLEST_OFFSET, 0, offsets)
        lift = 2.0 ** (_TINY_SHIFT * node.keeps_tiny)
        offsets_at, scales_at = (each.astype("<f4").tobytes() for each in (offsets, lift * np.exp2(shifts)))
        value = self._emit.make(
            "INPUT",
            node.width,
            (),
            FROM_30_BITS,
            port=self._ports[node],
            offsets_at=offsets_at,
            scales_at=scales_at,
        )
        if not node.keeps_tiny:
            return value
        undoing = g.Affine((node,), np.full(node.width, 1 / lift), np.zeros(node.width))
        return lower_function(self._emit, undoing, lambda *_: value)

    def _window(self, node: g.Window) -> Value:
        shape = {"stride": node.stride, "before": node.before, "padding": named("PAD", node.padding)}
        reads: tuple[Value, ...] = ()
        port = self._ports.get(node.source, 0)
        if node.source in self._unscanned:
            out = self._emit.make("FRAMES", node.width, reads, FROM_30_BITS, port=port, lag=node.lag, **shape)
        else:
            reads, anchor = (self._read(node.source),), named("ANCHOR", node.anchor)
            reads[0].owner.kept = True
            out = self._emit.make(
                "WINDOW", node.width, reads, FROM_30_BITS, dilation=node.dilation, anchor=anchor, **shape
            )
        if self.rates:
            steps = self.rates.history(node)
            state = self._new_state(steps * (1 + len(reads) * node.source.width) + 1 + lib.EGRU_ROW_WORDS, 0)
            retain = Operation("RETAIN", None, reads, {"state": state, "steps": steps, "port": port})
            self.operations[-1].history = retain
            self._retaining.append(retain)
        return out

    def _dense(self, node: g.Dense | g.BandDense, is_fixed: bool) -> Value:
        """With a basis, it is two products."""
        bands, stride = (node.bands, node.stride) if isinstance(node, g.BandDense) else (1, None)
        x, matrix = self._read(node.source), self._matrices[node]
        if node.basis is not None:
            x = self._product(x, bands * len(node.basis), stride, matrix=matrix, is_fixed=False)
            matrix, stride = matrix + 1, None if stride is None else len(node.basis)
        return self._product(x, node.width, stride, matrix=matrix, is_fixed=is_fixed)

    def _product(self, x: Value, width: int, stride: int | None, **parameters: int) -> Value:
        if stride is None:
            return self._emit.make("DENSE", width, (x,), least_shift=x.least_shift, **parameters)
        least = x.least_shift * (x.least_shift == FROM_Q24)  # otherwise a quiet band would lose bits
        return self._emit.make("BAND_DENSE", width, (x,), least_shift=least, stride=stride, **parameters)

    def _gru(self, code: str, node: g.Gru | g.GruStep | g.Sweep, state: int) -> Value:
        reads = tuple(map(self._read, node.sources[::2]))
        least, most = update_bounds(node.clamp)
        return self._emit.make(
            code,
            node.width,
            reads,
            FROM_Q24 * (len(reads) == 1),
            matrix=self._matrices[node],
            state=state,
            reset=named("RESET", node.reset),
            least_update=least,
            most_update=most,
        )

    def _lstm(self, memory: g.LstmMemory) -> None:
        """The operation gives h, which is kept as the value of the gates. It leaves c in the state."""
        gates = memory.source
        with self._emit.loop():
            state, cell_state = self._state(gates), self._state(memory)
            reads = (self._read(gates.source),)
            self.values[gates] = self._emit.make(
                "LSTM",
                memory.width,
                reads,
                FROM_Q24,
                matrix=self._matrices[gates],
                state=state,
                cell_state=cell_state,
                takes_floats=1,
            )
            users = self._graph.users[memory]
            if self._is_read(
                memory, sum(not (user in self._in_place or isinstance(user, g.LstmOutput)) for user in users)
            ):
                self.values[memory] = self._emit.make("RECALL", memory.width, (), state=cell_state, steps=1)

    def _sweep(self, node: g.Sweep) -> Value:
        if node.candidate_bias is None:
            reads = (self._read(node.source),)
            out = self._emit.make(
                "LSTM", node.width, reads, FROM_Q24, matrix=self._matrices[node], state=lib.EGRU_ABSENT
            )
        else:
            out = self._gru("BAND_GRU", node, lib.EGRU_ABSENT)
        out.spare = 2 * node.weight.shape[1]
        return out

    def _state(self, step: Node) -> int:
        """Where a cell finds its old state: in that Delay itself, or in a place that it is first put."""
        old = step.sources[1]
        if old in self._in_place and isinstance(old, g.Delay) and step in (old.feed, old.feed.source):
            return self.state_offsets[old]
        offset = self._new_state(old.width, 1)
        self._emit.act("REMEMBER", self._read(old), state=offset, steps=1)
        return offset

    def _read(self, node: Node, width: int = 0) -> Value:
        """A node's value in the scan at hand, spread to `width` if that is given."""
        if isinstance(node, g.Constant):
            return self._emit.constant(node.value, width or node.width)
        return self._emit.use(
            self._node(node) if node.clock is None else self.values[node], width or node.width
        )


def delay_of(node: Node) -> int:
    return node.steps if isinstance(node, g.Delay) else 0


def with_lags_apart(graph: Graph) -> Graph:
    """Only frames that are read in place can lag. Any others read a delayed source."""
    lagging = {
        node
        for node in graph.nodes
        if isinstance(node, g.Window) and node.lag and not _is_read_in_place(graph, node.source)
    }

    def change(original: Node, node: Node) -> Node:
        if original in lagging and isinstance(node, g.Window):
            return replace(node, sources=(delayed(node.source, node.lag),), lag=0)
        return node

    return graph.rewrite(change) if lagging else graph


def _is_read_in_place(graph: Graph, node: Node) -> bool:
    return isinstance(node, g.Input) and is_framed(graph, node) and node.offset is None and node.shift is None


def _is_updated_in_place(state: Node) -> bool:
    """Whether it is a Delay that a fused cell reads and feeds."""
    if not isinstance(state, g.Delay) or state.steps != 1:
        return False
    step = state.feed.source if isinstance(state.feed, g.LstmOutput) else state.feed
    return isinstance(step, g.GruStep | g.LstmGates | g.LstmMemory) and step.sources[1] is state
