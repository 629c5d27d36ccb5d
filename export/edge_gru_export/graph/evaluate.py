"""Runs a float graph with NumPy: the reference that quantized models are measured against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import (
    Clock,
    length_on,
)
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.loops import Unit, directions, units
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.graph.step_functions import Step, gru_function, step_function

Lengths = NDArray[np.int64]


def evaluate(
    graph: Graph,
    inputs: Sequence[NDArray[Any]],
    lengths: Lengths | None = None,
    nodes: Iterable[Node] | None = None,
    dtype: DTypeLike = np.float64,
    carried: dict[Node, Array] | None = None,
) -> list[Array]:
    """The values of `nodes` (by default the outputs). All arrays are rows; padded steps come out as zero.

    A graph that streams can run in unpadded pieces: give each call the same `carried`, empty at first.
    """
    wanted = [terminal.node for terminal in graph.outputs] if nodes is None else list(nodes)
    run = _Run(graph, inputs, lengths, dtype)
    run.carried = {} if carried is None else carried
    readers = Counter(wanted) + Counter(needed for node in graph.nodes for needed in g.needs(node))
    with np.errstate(all="ignore"):  # padded steps may hold anything
        for unit in units(graph):
            run.compute(unit)
            for needed in (needed for node in unit for needed in g.needs(node)):
                readers[needed] -= 1
                if not readers[needed]:
                    del run.values[needed]
    return [np.where(run.real(node.clock), run.values[node], 0).swapaxes(0, 1) for node in wanted]


def real_steps(
    graph: Graph, node: Node, inputs: Sequence[NDArray[Any]], lengths: Lengths | None = None
) -> NDArray[np.bool_]:
    """Which of a node's (batch, time) rows are not padding."""
    return _Run(graph, inputs, lengths, np.float32).real(node.clock)[..., 0].T


class _Run:
    """Values are (time, batch, width), so that a step is contiguous."""

    def __init__(
        self, graph: Graph, inputs: Sequence[NDArray[Any]], lengths: Lengths | None, dtype: DTypeLike
    ):
        self.dtype = dtype
        self.batch = len(inputs[0])
        self.given = {terminal.node: rows for terminal, rows in zip(graph.inputs, inputs, strict=True)}
        self.input_steps = {node.clock: rows.shape[1] for node, rows in self.given.items()}
        self.ragged = {} if lengths is None else {graph.inputs[0].node.clock: np.asarray(lengths, np.int64)}
        self.values: dict[Node, Array] = {}
        self.carried: dict[Node, Array] = {}  # for each state, the steps before the first that it reads

    def lengths(self, clock: Clock | None, padded: bool = False) -> Lengths:
        steps = self.input_steps if padded else self.input_steps | self.ragged
        count = 1 if padded else self.batch  # an empty batch still has its steps
        return np.full(count, length_on(clock, steps.__getitem__))

    def steps(self, clock: Clock | None) -> int:
        return int(self.lengths(clock, padded=True)[0])

    def real(self, clock: Clock | None) -> NDArray[np.bool_]:
        return (np.arange(self.steps(clock))[:, None] < self.lengths(clock))[..., None]

    def compute(self, unit: Unit) -> None:
        node = unit[0]
        if directions(unit):
            self._scan(unit)
            return
        sources = [self.values[source] for source in node.sources]
        match node:
            case g.Input():
                value = self._input(node)
            case g.Reduce():
                value = self._reduce(node, sources[0])
            case g.Window():
                value = self._window(node, sources[0])
            case g.Unpack():
                value = self._unpack(node, sources[0])
            case g.Interpolate():
                value = self._interpolate(node, sources[0])
            case _:
                value = step_function(node, self.dtype)(*sources)
        self.values[node] = np.broadcast_to(value, (self.steps(node.clock), self.batch, node.width))

    def _input(self, node: g.Input) -> Array:
        rows = np.where(self.real(node.clock), self.given[node].swapaxes(0, 1), 0)
        if node.tokens:
            return rows
        centred: Array = rows.astype(self.dtype) - (0 if node.offset is None else node.offset)
        return centred if node.shift is None else np.ldexp(centred, node.shift.astype(np.int32))

    def _reduce(self, node: g.Reduce, x: Array) -> Array:
        lengths, real = self.lengths(node.source.clock), self.real(node.source.clock)
        if node.kind == "count":
            return np.maximum(lengths, 1).astype(self.dtype)[:, None]
        if node.kind == "sum" or not len(x):
            return np.asarray(x.sum(0, where=real))
        if node.kind == "max":
            picked = x.max(0, where=real, initial=-np.inf)
        else:
            picked = x[0] if node.kind == "first" else x[lengths - 1, np.arange(self.batch)]
        return np.where(lengths[:, None] > 0, picked, 0)

    def _window(self, node: g.Window, x: Array) -> Array:
        length, steps = self.lengths(node.source.clock), self.steps(node.clock)
        overhang = (self.lengths(node.clock) - 1) * node.stride + node.span - length
        origin = {"end": -overhang, "centre": -(np.maximum(overhang, 0) // 2)}.get(node.anchor, -node.before)
        if not steps or not len(x):
            return np.zeros(node.width, self.dtype)
        starts = np.arange(steps)[:, None] * node.stride + origin + 0 * length
        at, length = starts[..., None] + np.arange(node.kernel) * node.dilation, length[:, None]
        if node.anchor == "mirror":
            at = length - 1 - at
        if node.padding == "reflect":
            at = length - 1 - np.abs(length - 1 - np.abs(at))
        elif node.padding == "circular":
            at %= np.maximum(length, 1)
        inside = np.clip(at, 0, np.maximum(length - 1, 0))
        taps = x[np.maximum(inside - node.lag, 0), np.arange(self.batch)[:, None]]
        taps[inside < node.lag] = 0
        if node.padding == "zeros":
            taps[at != inside] = 0
        return np.reshape(taps, (steps, self.batch, node.width))

    def _unpack(self, node: g.Unpack, x: Array) -> Array:
        x = np.where(self.real(node.source.clock), x, 0).reshape(len(x), self.batch, node.hop, node.width)
        steps = x.swapaxes(1, 2).reshape(len(x) * node.hop, self.batch, node.width)[node.before :]
        steps = steps[: self.steps(node.clock)]
        return np.pad(steps, ((0, self.steps(node.clock) - len(steps)), (0, 0), (0, 0)))

    def _interpolate(self, node: g.Interpolate, x: Array) -> Array:
        length, steps = self.lengths(node.source.clock), np.maximum(self.lengths(node.clock), 1)
        if not len(x):
            return np.zeros(node.width, self.dtype)
        at, last = np.arange(self.steps(node.clock))[:, None], np.maximum(length - 1, 0)
        index, old, new = (np.asarray(count, np.float32) for count in (at, np.maximum(length, 1), steps))
        place = {
            "nearest": at * length // steps,
            "nearest_product": np.floor(index * (old / new)),
            "nearest_quotient": np.floor(index / (new / old)),
            "linear": (at + 0.5) * length / steps - 0.5,
            "corners": at * last / np.maximum(steps - 1, 1),
        }[node.kind].clip(0, last)
        early, late = (x[end(place).astype(int), np.arange(self.batch)] for end in (np.floor, np.ceil))
        return np.where(
            length[:, None] > 0, early + (late - early) * (place % 1).astype(self.dtype)[..., None], 0
        )

    def _scan(self, unit: Unit) -> None:
        clock, values = unit[0].clock, self.values
        steps, real, shortest = self.steps(clock), self.real(clock), self.lengths(clock).min(initial=1 << 62)
        direction = -1 if True in directions(unit) else 1
        for node in unit:
            values[node] = np.empty((steps, self.batch, node.width), self.dtype)
        plan = [(values[node], self._stepper(node, real, shortest, direction)) for node in unit]
        for t in range(steps)[::direction]:
            for value, step in plan:
                value[t] = step(t)
        for node in self.carried.keys() & unit:
            past = self.carried[node]
            self.carried[node] = np.concatenate([past[steps:], self._history(node)[-len(past) :]])

    def _history(self, state: Node) -> Array:
        return self.values[state.feed if isinstance(state, g.Delay) else state]

    def _stepper(self, node: Node, real: NDArray[np.bool_], shortest: int, direction: int) -> Step:
        """The function from t to the node's value at t."""
        if not isinstance(node, g.Gru | g.Delay):
            function = step_function(node, self.dtype)
            sources = [
                np.broadcast_to(self.values[s], (len(real), self.batch, s.width)) for s in node.sources
            ]
            return lambda t: function(*[source[t] for source in sources])
        seed = g.start_state(node)
        start = np.zeros((self.batch, node.width), self.dtype)
        if seed is not None:
            start += self.values[seed][0]
        history = self._history(node)
        lag = direction * (node.steps if isinstance(node, g.Delay) else 1)
        past = self.carried.setdefault(node, np.broadcast_to(start, (abs(lag), *start.shape)))

        def earlier(t: int) -> Array:
            if t - lag >= len(real):
                return start
            row: Array = past[t] if t < lag else history[t - lag]
            return row if t - lag < shortest else np.where(real[t - lag], row, start)

        if isinstance(node, g.Delay):
            return earlier
        cell, projected = (
            gru_function(node.gate_weight, node.candidate_weight, node, self.dtype),
            self.values[node.source],
        )
        return lambda t: cell(projected[t], earlier(t))
