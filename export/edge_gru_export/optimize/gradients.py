"""Carries a gradient back through the float graph, to tell which errors in a product's result matter.

It only guides a search whose results are measured, so rarer nodes get an estimate in place of a rule.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.functions import sigmoid
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.loops import Unit, directions, units
from edge_gru_export.graph.matrices import Matrix, Observed, earlier_states
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.graph.step_functions import step_function

# From the gradient of a node and its sources' values to its sources' gradients.
Pull = Callable[..., Sequence[Array]]

_FEATUREWISE = g.Activation | g.Affine | g.Combine | g.Hypot | g.Log | g.Power | g.Rectify | g.Sine
_NUDGE = 1e-6


class Gradients:
    """Of the sum of `seeds` times their nodes' values. `observed` must hold every node."""

    def __init__(self, graph: Graph, observed: Observed, seeds: Mapping[Node, Array]) -> None:
        self._observed, self._random = observed, np.random.default_rng(0)
        self.of = {node: np.zeros(observed[node][0].shape) + seeds.get(node, 0) for node in graph.nodes}
        self._of_candidates: dict[Node, Array] = {
            n: 0 * self.of[n] for n in graph.nodes if isinstance(n, g.Gru | g.GruStep)
        }
        with np.errstate(all="ignore"):
            for unit in reversed(units(graph)):
                if directions(unit):
                    self._through_loop(unit)
                elif unit[0].sources and not isinstance(unit[0], g.Embedding):
                    self._through(unit[0], self._pull(unit[0]), slice(None))

    def of_result(self, matrix: Matrix) -> Array:
        """Of a matrix's products, without its gain: (batch, time, bands, rows)."""
        node = matrix.node
        if not matrix.is_recurrent:
            gradient: Array = self.of[node]
        else:
            gradient = self._of_candidates[node] if matrix.gates == ("n",) else self.of[node.source]
        banded = gradient.reshape(*gradient.shape[:2], matrix.products_a_step, -1)
        return np.nan_to_num(banded[..., : matrix.rows], posinf=0, neginf=0)

    def _through(self, node: Node, pull: Pull, steps: slice, *more: Array) -> Sequence[Array]:
        sources = node.sources[:1] if isinstance(node, g.Gru) else node.sources
        spans = [steps if source.clock == node.clock else slice(None) for source in sources]
        values = [self._observed[source][0][:, at] for source, at in zip(sources, spans, strict=True)]
        pulled = pull(self._real_gradient(node, steps), *values, *more)
        for source, at, gradient in zip(sources, spans, pulled, strict=False):
            if source.clock is not None:
                self.of[source][:, at] += gradient.sum(-1, keepdims=True) if source.width == 1 else gradient
        if node in self._of_candidates:
            self._of_candidates[node][:, steps] = pulled[-1]
        return pulled

    def _real_gradient(self, node: Node, steps: slice) -> Array:
        return np.where(self._observed[node][1][:, steps, None], self.of[node][:, steps], 0)

    def _through_loop(self, unit: Unit) -> None:
        direction = -1 if True in directions(unit) else 1
        pulls = {node: self._pull(node) for node in unit}
        old = {node: earlier_states(node, self._observed) for node in unit if isinstance(node, g.Gru)}
        for t in range(self.of[unit[0]].shape[1])[::-direction]:
            step = slice(t, t + 1)
            for node in reversed(unit):
                if isinstance(node, g.Delay):
                    self._to_past(
                        node, node.feed, t - direction * node.steps, self._real_gradient(node, step)
                    )
                elif isinstance(node, g.Gru):
                    pulled = self._through(node, pulls[node], step, old[node][:, step])
                    self._to_past(node, node, t - direction, pulled[1])
                else:
                    self._through(node, pulls[node], step)

    def _to_past(self, state: g.Gru | g.Delay, feed: Node, t: int, gradient: Array) -> None:
        real = self._observed[state][1]
        if 0 <= t < real.shape[1]:
            self.of[feed][:, t] += gradient[:, 0]
            gradient = gradient * ~real[:, t, None, None]
        if g.is_seeded(state):
            self.of[state.sources[-1]] += gradient[..., : state.sources[-1].width]

    def _pull(self, node: Node) -> Pull:
        real = self._observed[node.source][1][..., None] if node.sources else np.ones(1, bool)
        match node:
            case g.Dense():
                return lambda gradient, _: [gradient @ node.weight]
            case g.BandDense():
                return lambda gradient, _: _scatter(
                    node, _banded(gradient, len(node.weight)) @ node.weight, node.windows
                )
            case g.Depthwise():
                return lambda gradient, _: _scatter(
                    node, _banded(gradient, node.weight.shape[1])[..., None, :] * node.weight, node.windows
                )
            case g.MatMul():
                return partial(_through_matmul, node)
            case g.Concat() | g.Gather() | g.Slice():
                return partial(_through_rearranging, node)
            case g.Gru() | g.GruStep():
                return partial(_through_gru, node)
            case g.LstmGates():
                return lambda gradient, _, old: [
                    gradient,
                    (_banded(gradient, len(node.weight)) @ node.weight).reshape(old.shape),
                ]
            case g.LstmMemory() | g.LstmOutput():
                return partial(_through_lstm, node)
            case g.Softmax() | g.Normalize():
                return partial(_through_band_function, node)
            case g.Repeat():
                return lambda gradient, _: [gradient.sum(1, keepdims=True)]
            case g.Reduce():
                return lambda gradient, x: [gradient * _picked(node, x, real)]
            case g.Window():
                return partial(_through_window, node)
        if isinstance(node, _FEATUREWISE):
            return partial(_through_featurewise, step_function(node, np.float64))
        return partial(self._estimate, node)

    def _estimate(self, node: Node, gradient: Array, *sources: Array) -> list[Array]:
        """As if a source's relative error, in any direction, gave as large a one in the result."""
        reach = np.sqrt(np.square(gradient).mean() * np.square(self._observed[node][0]).mean())
        return [
            self._random.normal(0, 1, x.shape) * reach / (np.sqrt(np.square(x).mean()) or 1) for x in sources
        ]


def _banded(values: Array, width: int) -> Array:
    return values.reshape(*values.shape[:2], -1, width)


def _through_featurewise(function: Callable[..., Array], gradient: Array, *sources: Array) -> list[Array]:
    result, pulled = function(*sources), list[Array]()
    for at, x in enumerate(sources):
        nudge = _NUDGE * (np.abs(x) + _NUDGE)
        pulled.append(gradient * (function(*sources[:at], x + nudge, *sources[at + 1 :]) - result) / nudge)
    return pulled


def _scatter(node: Node, gradient: Array, columns: g.Columns) -> list[Array]:
    """Adds each number to its column of the sources, side by side."""
    edges = np.cumsum([source.width for source in node.sources])
    total = np.zeros((*gradient.shape[:2], edges[-1]))
    np.add.at(np.moveaxis(total, -1, 0), columns, np.moveaxis(gradient, (0, 1), (-2, -1)))
    return np.split(total, edges[:-1], -1)


def _through_matmul(node: g.MatMul, gradient: Array, *sources: Array) -> list[Array]:
    left, right = node.operands(*sources)
    of_result = gradient.reshape(*gradient.shape[:2], -1, node.rows, node.columns)
    pulled = of_result @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ of_result
    return [each.reshape(*gradient.shape[:2], -1) for each in pulled]


def _through_rearranging(node: Node, gradient: Array, *sources: Array) -> list[Array]:
    edges = np.cumsum([source.width for source in node.sources])
    columns = step_function(node, np.float64)(*np.split(np.arange(edges[-1]), edges[:-1]))
    return _scatter(node, gradient, np.asarray(columns, np.intp))


def _through_band_function(node: g.Softmax | g.Normalize, gradient: Array, x: Array) -> list[Array]:
    width = node.width // node.bands
    d, y = _banded(gradient, width), _banded(step_function(node, np.float64)(x), width)
    if isinstance(node, g.Normalize):
        d, given = (v - node.centre * v.mean(-1, keepdims=True) for v in (d, _banded(x, width)))
        spread = np.sqrt(np.square(given).mean(-1, keepdims=True) + node.epsilon)
        d = (d - y * (d * y).mean(-1, keepdims=True)) / spread
    else:
        d = d - np.exp(y) * d.sum(-1, keepdims=True) if node.log else y * (d - (d * y).sum(-1, keepdims=True))
    return [d.reshape(x.shape)]


def _picked(node: g.Reduce, x: Array, real: NDArray[np.bool_]) -> Array:
    """Which of its source's values a reduction takes."""
    steps, lengths = np.arange(x.shape[1])[:, None], real.sum(1, keepdims=True)
    if node.kind == "max":
        return np.asarray(steps == np.where(real, x, -np.inf).argmax(1)[:, None])
    place = {"first": 0, "last": lengths - 1, "sum": steps, "count": -1}[node.kind]
    return np.asarray(real * (steps == place))


def _through_window(node: g.Window, gradient: Array, x: Array) -> list[Array]:
    """Any padding is taken for zeros, and any anchor but a mirror for the start."""
    total = np.zeros(x.shape)
    for tap, part in enumerate(np.split(gradient, node.kernel, -1)):
        steps = np.arange(gradient.shape[1]) * node.stride + tap * node.dilation - node.before
        inside = (steps >= 0) & (steps < x.shape[1])
        total[:, steps[inside]] += part[:, inside]
    return [total[:, ::-1] if node.anchor == "mirror" else total]


def _through_gru(node: g.Gru | g.GruStep, gradient: Array, *sources: Array) -> list[Array]:
    """After the sources' gradients comes that of the candidate's recurrent product."""
    hidden, edge = len(node.candidate_weight), len(node.gate_weight)
    bands = node.width // hidden
    d, projected, old, *share = (v.reshape(-1, v.shape[-1] // bands) for v in (gradient, *sources))
    gates = sigmoid(projected[:, :edge] + old @ node.gate_weight.T)
    before, after = (gates[:, :hidden] if node.reset == kind else 1 for kind in ("before", "after"))
    update = gates[:, -hidden:].clip(*(node.clamp or (0, 1)))
    memory = (before * old) @ node.candidate_weight.T + node.candidate_bias
    candidate = (share[0] if share else projected[:, edge:]) + after * memory
    fresh = np.maximum(candidate, 0) if share else np.tanh(candidate)

    d_candidate = d * (1 - update) * (fresh > 0 if share else 1 - fresh**2)
    d_recalled = (d_candidate * after) @ node.candidate_weight
    d_reset = d_recalled * old if node.reset == "before" else d_candidate * memory
    d_update = d * (old - fresh) * (update == gates[:, -hidden:])
    d_gates = np.hstack([d_reset, d_update])[:, -edge:] * gates * (1 - gates)
    d_old = d * update + d_recalled * before + d_gates @ node.gate_weight
    pulled = [d_gates, d_old, d_candidate] if share else [np.hstack([d_gates, d_candidate]), d_old]
    return [v.reshape(*gradient.shape[:2], -1) for v in (*pulled, d_candidate * after)]


def _through_lstm(node: Node, gradient: Array, gates: Array, memory: Array) -> list[Array]:
    """Feature by feature, each gate and the memory are the sources of a function."""
    assert isinstance(node.source, g.LstmGates)
    function, hidden = step_function(node, np.float64), node.source.weight.shape[1]

    def joined(parts: Sequence[Array]) -> Array:
        return np.concatenate([_banded(part, hidden) for part in parts], -1).reshape(gates.shape)

    quarters = [part.reshape(memory.shape) for part in np.split(_banded(gates, 4 * hidden), 4, -1)]
    pulled = _through_featurewise(lambda *v: function(joined(v[:4]), v[4]), gradient, *quarters, memory)
    return [joined(pulled[:4]), pulled[4]]
