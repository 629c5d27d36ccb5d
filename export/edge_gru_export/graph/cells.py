"""Builds recurrent layers. Readers hand over weights in PyTorch's layout and gate order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import is_sequence
from edge_gru_export.graph.layers import combine, dense, split
from edge_gru_export.graph.nodes import Array, Delay, Gru, Node, Reduce, Reset
from edge_gru_kernels.errors import EdgeGruError

Function = Callable[[Node], Node]
UPDATE_GATE = "update gate"  # ends the name of the z node in a GRU that is not fused


@dataclass(frozen=True)
class Cell:
    """One direction of one layer. Matrices are (gates * hidden, inputs), with the gates stacked."""

    name: str
    input_weight: Array
    recurrent_weight: Array
    input_bias: Array | None = None
    recurrent_bias: Array | None = None
    reverse: bool = False
    mask: Node | None = None  # 1 at each step that counts, and 0 where the state stays as it was
    projection: Array | None = None  # narrows an LSTM's h

    @classmethod
    def of(cls, name: str, tensors: Sequence[Array], reverse: bool = False, mask: Node | None = None) -> Cell:
        """From the two matrices, and then no bias, the input's, or both."""
        input_bias, recurrent_bias, *_ = *tensors[2:], None, None
        return cls(name, tensors[0], tensors[1], input_bias, recurrent_bias, reverse, mask)

    @property
    def hidden(self) -> int:
        return int((self.recurrent_weight if self.projection is None else self.projection).shape[1])

    def projected(self, h: Node) -> Node:
        return h if self.projection is None else dense(h, self.projection, None, f"{self.name}.projection")

    def biases(self) -> tuple[Array, Array]:
        zero = np.zeros(len(self.input_weight))
        first, second = (zero if bias is None else bias for bias in (self.input_bias, self.recurrent_bias))
        return layers.floats(first), layers.floats(second)


def gru(
    x: Node,
    cell: Cell,
    start: Node | None = None,
    reset: Reset = "after",
    gate: Function | None = None,
    candidate: Function | None = None,
    update_keeps_state: bool = True,
) -> Node:
    """Gates r, z, n, or z, n where `reset` is "none". `gate` and `candidate` replace sigmoid and tanh.

    h = z*h + (1 - z)*n, or the textbooks' h = (1 - z)*h + z*n where `update_keeps_state` is false.
    """
    gates = ("z", "n") if reset == "none" else ("r", "z", "n")
    _check(x, cell, len(gates))
    hidden = cell.hidden
    fused = gate is None and candidate is None
    if fused and not update_keeps_state:
        cell = with_update_reversed(cell)
    if fused and cell.mask is not None:
        x, cell = _mask_as_input(x, cell, cell.mask)
    input_bias, recurrent_bias = cell.biases()
    bias = input_bias + np.concatenate([recurrent_bias[:-hidden], np.zeros(hidden)])
    projected = dense(x, cell.input_weight, bias, f"{cell.name}.input", gates)
    gate_weight, candidate_weight = np.split(cell.recurrent_weight, [-hidden])
    candidate_bias = recurrent_bias[-hidden:]
    if fused:
        sources = (projected,) if start is None else (projected, start)
        return Gru(
            sources, gate_weight, candidate_weight, candidate_bias, reset, cell.reverse, name=cell.name
        )

    state = _state(x, cell, start, "h")
    recurrent = dense(state, gate_weight, None, f"{cell.name}.gates", gates[:-1])
    *resets, update = gru_gates(projected, recurrent, hidden, gate)
    update = layers.affine(update, *((1, 0) if update_keeps_state else (-1, 1)), f"{cell.name} {UPDATE_GATE}")
    recall = partial(dense, weight=candidate_weight, bias=candidate_bias, name=f"{cell.name}.candidate")
    fresh = gru_candidate(projected, state, resets, reset, recall, candidate)
    result = _masked(gru_blend(state, fresh, update, cell.name), state, cell)
    state.connect(result)
    return result


def with_update_reversed(cell: Cell) -> Cell:
    """The GRU whose z is this one's 1 - z: 1 - sigmoid(a) is sigmoid(-a)."""
    sign = np.ones(len(cell.input_weight))
    sign[-2 * cell.hidden : -cell.hidden] = -1
    input_bias, recurrent_bias = (bias * sign for bias in cell.biases())
    weights = cell.input_weight * sign[:, None], cell.recurrent_weight * sign[:, None]
    return Cell(cell.name, *weights, input_bias, recurrent_bias, cell.reverse, cell.mask)


def gru_gates(projected: Node, recurrent: Node, hidden: int, gate: Function | None) -> list[Node]:
    """r and z, or z alone, from the input's and the state's shares."""
    summed = combine("add", layers.columns(projected, 0, recurrent.width), recurrent)
    return split((gate or _sigmoid)(summed), recurrent.width // hidden)


def gru_candidate(
    projected: Node,
    state: Node,
    resets: Sequence[Node],
    reset: Reset,
    recall: Function,
    candidate: Function | None,
) -> Node:
    """`recall` is the candidate's recurrent product."""
    memory = recall(combine("multiply", resets[0], state) if reset == "before" else state)
    if reset == "after":
        memory = combine("multiply", resets[0], memory)
    given = layers.columns(projected, projected.width - memory.width, projected.width)
    return (candidate or _tanh)(combine("add", given, memory))


def gru_blend(state: Node, fresh: Node, update: Node, name: str) -> Node:
    return combine("add", fresh, combine("multiply", update, combine("subtract", state, fresh)), name)


def lstm(
    x: Node,
    cell: Cell,
    start: tuple[Node | None, Node | None] = (None, None),
    gate: Function | None = None,
    candidate: Function | None = None,
    output: Function | None = None,
) -> tuple[Node, Node]:
    """Gates i, f, g, o. Returns h and c at every step."""
    _check(x, cell, 4)
    hidden = cell.hidden
    # With g last, one activation serves the three gates.
    order = np.arange(4 * hidden).reshape(4, hidden)[[0, 1, 3, 2]].reshape(-1)
    state, memory = _state(x, cell, start[0], "h"), _state(x, cell, start[1], "c")
    summed = _summed(x, state, cell, order, ("i", "f", "o", "g"))
    admit, forget, emit = split((gate or _sigmoid)(layers.columns(summed, 0, 3 * hidden)), 3)
    fresh = (candidate or _tanh)(layers.columns(summed, 3 * hidden, 4 * hidden))
    content = combine("add", combine("multiply", forget, memory), combine("multiply", admit, fresh))
    result = _masked(
        cell.projected(combine("multiply", emit, (output or _tanh)(content), cell.name)), state, cell
    )
    content = _masked(content, memory, cell)
    state.connect(result)
    memory.connect(content)
    return result, content


def rnn(x: Node, cell: Cell, start: Node | None = None, activation: Function | None = None) -> Node:
    _check(x, cell, 1)
    state = _state(x, cell, start, "h")
    result = _masked((activation or _tanh)(_summed(x, state, cell, slice(None), ())), state, cell)
    state.connect(result)
    return result


def reorder_gates(tensor: Array, order: tuple[int, ...]) -> Array:
    """For formats that stack the gates otherwise: (1, 0, 2) turns z, r, n into r, z, n."""
    gates = np.split(tensor, len(order))
    return np.concatenate([gates[gate] for gate in order])


def final_state(states: Node, reverse: bool, name: str = "") -> Node:
    """PyTorch's h_n for one direction: a reverse scan ends on the first step."""
    return Reduce((states,), "first" if reverse else "last", name=name)


def _sigmoid(x: Node) -> Node:
    return layers.activation(x, "sigmoid")


def _tanh(x: Node) -> Node:
    return layers.activation(x, "tanh")


def _state(x: Node, cell: Cell, start: Node | None, group: str) -> Delay:
    assert x.clock is not None
    sources = () if start is None else (start,)
    width = cell.hidden if group == "c" else cell.recurrent_weight.shape[1]
    return Delay(sources, width, x.clock, 1, cell.reverse, group, name=cell.name)


def _masked(new: Node, old: Node, cell: Cell) -> Node:
    if cell.mask is None:
        return new
    kept = combine("multiply", old, layers.affine(cell.mask, -1, 1))
    return combine("add", combine("multiply", new, cell.mask), kept)


def _mask_as_input(x: Node, cell: Cell, mask: Node) -> tuple[Node, Cell]:
    """One more input holds the update gate shut on masked steps, so that the GRU stays fused."""
    rows = slice(-2 * cell.hidden, -cell.hidden)
    push = (
        40 + np.abs(np.add(*cell.biases())[rows]).max() + 8 * np.abs(cell.recurrent_weight[rows]).sum(1).max()
    )
    # The input is large and its weight is not, which leaves the gate's INT8 scale as it was.
    weight = np.abs(cell.input_weight[rows]).max() or 1.0
    column = np.zeros((len(cell.input_weight), 1))
    column[rows] = weight
    widened = layers.concat(
        [combine("multiply", x, mask), layers.affine(mask, -push / weight, push / weight)]
    )
    return widened, replace(cell, input_weight=np.hstack([cell.input_weight, column]))


def _summed(
    x: Node, state: Node, cell: Cell, order: slice | NDArray[np.intp], gates: tuple[str, ...]
) -> Node:
    bias = np.add(*cell.biases())[order]
    projected = dense(x, cell.input_weight[order], bias, f"{cell.name}.input", gates)
    return combine(
        "add", projected, dense(state, cell.recurrent_weight[order], None, f"{cell.name}.recurrent", gates)
    )


def _check(x: Node, cell: Cell, gates: int) -> None:
    if not is_sequence(x.clock):
        raise EdgeGruError(
            f"Layer '{cell.name}' needs a sequence but gets one vector. Check the order of the layers."
        )
    rows = gates * cell.hidden
    if any(len(tensor) != rows for tensor in (cell.input_weight, cell.recurrent_weight, *cell.biases())):
        raise EdgeGruError(
            f"Layer '{cell.name}' has {cell.hidden} units, so each of its tensors should have {rows} rows, "
            "and one does not. Check that the file holds this kind of cell."
        )
