"""Recurrent layers on symbolic tensors: over a whole sequence, or for a single step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from edge_gru_export.graph import cells, fused_cells, layers
from edge_gru_export.graph.cells import Cell, Function
from edge_gru_export.graph.clocks import is_sequence
from edge_gru_export.graph.gathers import on_clock
from edge_gru_export.graph.layers import combine, dense, split
from edge_gru_export.graph.nodes import Delay, Node, Reset
from edge_gru_export.tracing.broadcast import align, expand, name_axes
from edge_gru_export.tracing.refusals import MIXES_BATCH, STEPS_AS_FEATURES, Unsupported
from edge_gru_export.tracing.tensor import Operand, Symbolic, feature_shape, stored
from edge_gru_kernels.ports import BATCH, TIME

CELL_STATE = " cell state"  # ends the name of an LSTM's c
UNKEPT = " last cell state"  # ends the name of what stands for it, where an LSTM runs across bands
_SHUT = -30.0  # as a gate's bias
States = tuple[Node, ...]


@dataclass(frozen=True)
class Recurrence:
    """A kind of cell. The functions replace sigmoid and tanh, as in `cells`."""

    kind: Literal["gru", "lstm", "rnn"]
    reset: Reset = "after"
    gate: Function | None = None
    candidate: Function | None = None
    output: Function | None = None

    @property
    def state_count(self) -> int:
        return 2 if self.kind == "lstm" else 1

    def as_fused(self, cell: Cell) -> tuple[Cell, Reset]:
        """A plain RNN is a GRU whose update gate stays shut."""
        if self.gate or self.candidate or self.output or cell.mask:
            raise Unsupported("runs over bands with a mask, or with activations other than sigmoid and tanh")
        if cell.projection is not None:
            raise Unsupported("runs over bands with proj_size")
        if self.kind != "rnn":
            return cell, self.reset
        inputs, states = (
            np.vstack([0 * weight, weight]) for weight in (cell.input_weight, cell.recurrent_weight)
        )
        return Cell(
            cell.name, inputs, states, np.append(np.full(cell.hidden, _SHUT), np.add(*cell.biases()))
        ), "none"

    def scan(self, x: Node, cell: Cell, starts: Sequence[Node | None]) -> States:
        if self.kind == "gru":
            return (cells.gru(x, cell, starts[0], self.reset, self.gate, self.candidate),)
        if self.kind == "lstm":
            return cells.lstm(x, cell, (starts[0], starts[1]), self.gate, self.candidate, self.output)
        return (cells.rnn(x, cell, starts[0], self.candidate),)

    def step(self, x: Node, cell: Cell, states: States) -> States:
        """The new states from the old ones, as plain nodes."""
        gates = {"gru": "zn" if self.reset == "none" else "rzn", "lstm": "ifgo", "rnn": ""}[self.kind]
        gate, candidate, output = (
            function or partial(layers.activation, kind=usual)
            for function, usual in ((self.gate, "sigmoid"), (self.candidate, "tanh"), (self.output, "tanh"))
        )
        state, name = states[0], cell.name
        input_bias, recurrent_bias = cell.biases()
        projected = dense(x, cell.input_weight, input_bias, f"{name}.input", tuple(gates))

        def remembered(seen: Node, rows: slice, bands: str) -> Node:
            weight, bias = cell.recurrent_weight[rows], recurrent_bias[rows]
            return dense(seen, weight, bias, f"{name}.recurrent", tuple(bands))

        if self.kind != "gru":
            summed = combine("add", projected, remembered(state, slice(None), gates))
            if self.kind == "rnn":
                return (candidate(summed),)
            admit, forget, fresh, emit = split(summed, 4)
            kept = combine("multiply", gate(forget), states[1])
            content = combine(
                "add", kept, combine("multiply", gate(admit), candidate(fresh)), name + CELL_STATE
            )
            return cell.projected(combine("multiply", gate(emit), output(content), name)), content
        edge = projected.width - cell.hidden
        *resets, update = cells.gru_gates(
            projected, remembered(state, slice(edge), gates[:-1]), cell.hidden, gate
        )
        recall = partial(remembered, rows=slice(edge, None), bands="n")
        fresh = cells.gru_candidate(projected, state, resets, self.reset, recall, candidate)
        return (cells.gru_blend(state, fresh, update, name),)


def recurrent(
    x: Symbolic, recurrence: Recurrence, cell: Cell, starts: Sequence[Operand | None] = ()
) -> tuple[Symbolic, tuple[Symbolic, ...]]:
    """One direction of one layer. `x` is (time, batch, features) and each start state is (batch, hidden).

    Returns the output at every step, and the final states: h, or h and c. Where `x` is a single step, the
    result is plain nodes, which `fuse_grus` recognises once they are in a loop.
    """
    if isinstance(x.axes[0], str) and x.axes[0] != TIME:
        raise Unsupported(f"runs along the batch axis, and so {MIXES_BATCH}")
    if x.axes[2] == TIME:
        raise Unsupported(f"{STEPS_AS_FEATURES}, and so runs along an axis that is not time")
    if _is_across_bands(x):
        return _across_bands(x, recurrence, cell, starts)
    has_bands = x.columns.shape[1] > 1 and TIME not in str(x.axes[1])  # they stand in the place of a batch
    if has_bands and (x.node.clock is None or x.axes[0] not in (TIME, 1)):
        raise Unsupported("runs for each band on an input that never changes")
    if not has_bands and x.axes[1] not in (BATCH, 1):
        raise Unsupported("runs along an axis that is not time")
    shapes = [(x.axes[1], width) for width in (cell.recurrent_weight.shape[1], cell.hidden)]
    blanks = [x.run.tensor(layers.constant(np.zeros(feature_shape(axes))), axes) for axes in shapes]
    seeds = [
        None if start is None else expand(align([blank, start])[1], blank.shape).vector()
        for start, blank in zip([*starts, None, None], blanks[: recurrence.state_count], strict=False)
    ]
    olds = tuple(seed or blank.node for seed, blank in zip(seeds, blanks, strict=False))
    if x.axes[0] == 1:
        news = (
            _step_each_band(x, recurrence, cell, olds)
            if has_bands
            else recurrence.step(x.vector(), cell, olds)
        )
        finals = tuple(map(Symbolic.holding, blanks, news))
        return finals[0].unsqueeze(0), finals
    if any(is_sequence(old.clock) for old in olds):
        raise Unsupported("starts from a state that changes at every step")
    states = (
        _scan_each_band(x, recurrence, cell, olds)
        if has_bands
        else recurrence.scan(_sequence(x), cell, seeds)
    )
    finals = tuple(
        map(Symbolic.holding, blanks, (cells.final_state(state, cell.reverse) for state in states))
    )
    return x.run.tensor(states[0], (TIME, *shapes[0])), finals


def _sequence(x: Symbolic) -> Node:
    """A decoder's input may be one vector, repeated."""
    if x.axes[0] == TIME:
        return x.vector()
    return on_clock(name_axes(x, {0: TIME}).vector(), x.run.clock_of(x.shape[0]))


def _is_across_bands(x: Symbolic) -> bool:
    return x.node.clock is not None and bool((x.columns != x.columns[:1]).any())


def _across_bands(
    x: Symbolic, recurrence: Recurrence, cell: Cell, starts: Sequence[Operand | None]
) -> tuple[Symbolic, tuple[Symbolic, ...]]:
    if any(start is not None and stored(start, "start state").any() for start in starts):
        raise Unsupported("runs across the bands of a step from a state other than zero")
    turn = -1 if cell.reverse else 1
    sets = x.columns[::turn].swapaxes(0, 1)
    states = layers.concat([fused_cells.sweep(x.node, bands, *recurrence.as_fused(cell)) for bands in sets])
    columns = np.arange(states.width).reshape(*sets.shape[:2], -1).swapaxes(0, 1)
    y = replace(x, node=states).rearranged(columns[::turn])
    final = y.rearranged(y.columns[::turn][-1], y.axes[1:])
    unkept = final.holding(layers.affine(final.vector(), name=cell.name + UNKEPT))
    return y, (final, unkept)[: recurrence.state_count]


def _step_each_band(x: Symbolic, recurrence: Recurrence, cell: Cell, states: Sequence[Node]) -> States:
    fused, reset = recurrence.as_fused(cell)
    return fused_cells.step(x.node, x.columns[0], fused, states, reset)


def _scan_each_band(x: Symbolic, recurrence: Recurrence, cell: Cell, starts: Sequence[Node]) -> States:
    assert x.node.clock is not None
    delays = [
        Delay((start,), start.width, x.node.clock, 1, cell.reverse, group, name=cell.name)
        for start, group in zip(starts, "hc", strict=False)
    ]
    feeds = _step_each_band(x, recurrence, cell, delays)
    for delay, feed in zip(delays, feeds, strict=True):
        delay.connect(feed)
    return feeds
