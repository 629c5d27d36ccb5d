"""ONNX's GRU, LSTM and RNN: gates z, r, h or i, o, f, c, with input biases before recurrent ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph.cells import Function
from edge_gru_export.graph.nodes import Node
from edge_gru_export.readers.onnx.constants import AnyArray
from edge_gru_export.readers.onnx.maths_rules import ACTIVATIONS
from edge_gru_export.readers.onnx.operator_call import OperatorCall
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, stored
from edge_gru_export.tracing.broadcast import name_axes
from edge_gru_export.tracing.tensor import constant_tensor
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH


class _Kind(NamedTuple):
    name: Literal["gru", "lstm", "rnn"]
    gate_order: tuple[int, ...]
    activations: tuple[str, ...]


_KINDS = {
    "GRU": _Kind("gru", (1, 0, 2), ("sigmoid", "tanh")),
    "LSTM": _Kind("lstm", (0, 2, 3, 1), ("sigmoid", "tanh", "tanh")),
    "RNN": _Kind("rnn", (0,), ("tanh",)),
}
_REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_ACTIVATIONS = {name.lower(): entry for name, entry in ACTIVATIONS.items()} | {
    "affine": ("affine", (1.0, 0.0)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
}


def _recurrent(
    x: Operand,
    weight: Operand,
    recurrent_weight: Operand,
    bias: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    initial_c: Operand | None = None,
    peepholes: Operand | None = None,
    *,
    call: OperatorCall,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,  # the weights show it
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Symbolic]:
    if input_forget or (peepholes is not None and stored(peepholes).any()):
        raise Unsupported("is an LSTM with input_forget" if input_forget else "is an LSTM with peepholes")
    is_from_torch = any(entry.key.startswith("pkg.torch.onnx") for entry in call.node.metadata_props)
    if is_from_torch and call.node.op_type == "GRU" and not linear_before_reset:
        raise EdgeGruError(
            f"Layer '{call.layer}' lacks linear_before_reset, which some releases of PyTorch's exporter "
            "drop, so the file does not compute what was trained. Export the checkpoint itself, or update "
            "torch and onnxscript."
        )
    kind, sides = _KINDS[call.node.op_type], _REVERSED[direction]
    steps = _time_first(call, x, layout)
    is_cut = sequence_lens is not None and (stored(sequence_lens, "lengths") != steps.shape[0]).any()
    if is_cut and call.run.lengths is None:
        raise Unsupported("has sequence_lens that are not an input of the model")
    functions = _functions(
        kind, activations or kind.activations * len(sides), activation_alpha, activation_beta, clip
    )
    outputs, finals = [], []
    for side, reverse in enumerate(sides):
        tensors = [stored(weight)[side], stored(recurrent_weight)[side]]
        tensors += [] if bias is None else np.split(stored(bias)[side], 2)
        tensors = [cells.reorder_gates(layers.floats(part), kind.gate_order) for part in tensors]
        cell = cells.Cell.of(call.layer + ".reverse" * side, tensors, reverse)
        chosen = [None] * (kind.name == "rnn") + [next(functions) for _ in kind.activations]
        recurrence = s.Recurrence(kind.name, "after" if linear_before_reset else "before", *chosen)
        starts = [_start(state, layout, side) for state in (initial_h, initial_c)]
        output, states = s.recurrent(steps, recurrence, cell, starts)
        outputs.append(output.transpose(0, 1) if layout else output)
        finals.append(states)
    return [s.stack(outputs, 1 + layout), *(s.stack(states, layout) for states in zip(*finals, strict=True))]


def _time_first(call: OperatorCall, x: Operand, layout: int) -> Symbolic:
    if not isinstance(x, Symbolic):  # a decoder may be fed zeros
        x = name_axes(constant_tensor(x, call.run), {1 - layout: BATCH} if call.run.batch > 1 else {})
    return x.transpose(0, 1) if layout else x


def _start(state: Operand | None, layout: int, side: int) -> Operand | None:
    if isinstance(state, Symbolic):
        return s.select(state, layout, side)
    if state is None:
        return None
    rows: AnyArray = state.take(side, layout)
    return rows[:1] if (rows == rows[:1]).all() else rows  # the batch size may be frozen in it


def _functions(
    kind: _Kind, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> Iterator[Function | None]:
    """None for the usual ones, which keeps a GRU fused. Only those that use an alpha or a beta take one."""
    given = iter(alphas), iter(betas)
    for place, name in enumerate(names):
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"has the activation {name}")
        ours, defaults = _ACTIVATIONS[name.lower()]
        settings = [next(values, usual) for values, usual in zip(given, defaults, strict=False)]
        role = place % len(kind.activations)
        bound = None if role == 2 else clip  # ONNX Runtime does not clip an LSTM's cell state
        is_usual = ours == kind.activations[role] and bound is None
        yield None if is_usual else _function(ours, settings, bound)


def _function(kind: str, settings: Sequence[Any], clip: float | None) -> Function:
    def apply(x: Node) -> Node:
        x = x if clip is None else layers.clip(x, -clip, clip)
        return layers.affine(x, *settings) if kind == "affine" else layers.activation(x, kind, *settings)

    return apply


RULES: dict[str, s.Rule] = dict.fromkeys(_KINDS, _recurrent)
