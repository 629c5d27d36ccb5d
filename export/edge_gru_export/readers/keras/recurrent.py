"""Keras's recurrent layers: gates z, r, h or i, f, c, o, with every matrix transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.readers.keras.activations import function
from edge_gru_export.readers.keras.config import flatten
from edge_gru_export.readers.keras.use import Use
from edge_gru_export.tracing.masks import has_begun

_KINDS: dict[str, Literal["gru", "lstm", "rnn"]] = {"GRU": "gru", "LSTM": "lstm", "SimpleRNN": "rnn"}
_MERGE_MODES: dict[str, Callable[..., s.Operand]] = {
    "concat": lambda *pair, name: s.cat(pair, -1),
    "sum": s.add,
    "mul": s.multiply,
    "ave": s.average,
}


class _Scan(NamedTuple):
    output: s.Symbolic  # a sequence is in the order of the input, whichever way it was scanned
    states: list[s.Symbolic]  # empty unless the layer returns them
    reverse: bool
    is_sequence: bool

    def flipped_if(self, flip: bool) -> s.Symbolic:
        return s.flip(self.output, 1) if flip and self.is_sequence else self.output


def _one_way(use: Use) -> list[s.Symbolic]:
    scan = _scan(use, use.name, _starts(use), zero_masked=use.get("zero_output_for_mask", False))
    return [scan.flipped_if(scan.reverse), *scan.states]


def _bidirectional(use: Use) -> list[s.Operand]:
    use.honoured |= {"layer", "backward_layer"}
    starts, scans = _starts(use), []
    halves = starts[: len(starts) // 2], starts[len(starts) // 2 :]
    for layer, side, half in zip(use.layer.children, ("forward", "backward"), halves, strict=True):
        inner = use.of(layer)
        inner.get("zero_output_for_mask")  # the wrapper overrides it
        zero_masked = inner.get("return_sequences") and not _is_standalone(inner)
        scans.append(_scan(inner, f"{use.name}.{side}", half, zero_masked))
        inner.check_settings()
    forward, backward = scans
    pair = [forward.flipped_if(forward.reverse), backward.flipped_if(not backward.reverse)]
    mode = use.choice("merge_mode", [None, *_MERGE_MODES])
    merged = [_MERGE_MODES[mode](*pair, name=use.name)] if mode else pair
    return [*merged, *forward.states, *backward.states]


def _starts(use: Use) -> list[s.Symbolic]:
    """Keras 2 passes start states after the sequence, and Keras 3 by keyword."""
    sequence, *starts = flatten(use.args)
    use.args = [sequence]
    return [start for start in starts + flatten(use.get("initial_state", [])) if start is not None]


def _scan(use: Use, name: str, starts: Sequence[s.Symbolic], zero_masked: bool) -> _Scan:
    reverse, is_sequence = use.get("go_backwards", False), use.get("return_sequences", False)
    mask = None if use.mask is None else use.mask.vector()
    stack = _cells(use)
    steps, states = use.x.transpose(0, 1), list[s.Symbolic]()
    for level, part in enumerate(stack):
        recurrence = _recurrence(part)
        cell = _cell(part, recurrence, name if len(stack) == 1 else f"{name}.{level}", reverse, mask)
        steps, finals = s.recurrent(steps, recurrence, cell, starts[len(states) :])
        states += finals
        if part is not use:
            part.check_settings()
    # Before its first unmasked step a layer gives zeros. Up to Keras 2.2.4 it gave its start state.
    shows_start = _is_standalone(use) and use.layer.version < (2, 2, 5) and not use.get("unroll")
    if mask is not None and (zero_masked or (starts and not shows_start)):
        shown = mask if zero_masked else has_begun(mask, reverse)
        steps = s.pointwise(steps, lambda node: layers.combine("multiply", node, shown))
    output = steps.transpose(0, 1) if is_sequence else s.select(steps, 0, 0 if reverse else -1)
    return _Scan(output, states if use.get("return_state") else [], reverse, is_sequence)


def _is_standalone(use: Use) -> bool:
    """Until 2.4, Keras and tf.keras were two libraries that shared their version numbers."""
    return use.layer.version < (2, 4) and "time_major" not in use.layer.config


def _cells(use: Use) -> list[Use]:
    if use.layer.kind != "RNN":
        return [use]
    use.honoured.add("cell")
    (cell,) = use.layer.children
    return [use.of(part) for part in (cell.children if cell.kind == "StackedRNNCells" else [cell])]


def _recurrence(use: Use) -> s.Recurrence:
    kind = _KINDS.get(use.layer.kind.removesuffix("Cell").removeprefix("CuDNN"))
    if kind is None:
        raise use.layer.refuse("is a kind of cell whose code is not in the file")
    gate, candidate = (
        None if use.get(key, usual) == usual else function(use, use.get(key))
        for key, usual in (("recurrent_activation", "sigmoid"), ("activation", "tanh"))
    )
    is_after = use.get("reset_after") or use.layer.kind == "CuDNNGRU"
    return s.Recurrence(kind, "after" if is_after else "before", gate, candidate, candidate)


def pytorch_layout(weights: Sequence[Array], is_cudnn: bool) -> list[Array]:
    """The input's and the state's matrices, and then no bias, the input's, or both."""
    hidden, rows = weights[1].shape
    tensors = [matrix.T for matrix in weights[:2]]
    if is_cudnn:  # each gate's block holds cuDNN's matrix, as it lies in memory
        blocks = (np.hsplit(matrix, rows // hidden) for matrix in weights[:2])
        tensors = [np.vstack([block.reshape(hidden, -1) for block in gates]) for gates in blocks]
    tensors += [row for bias in weights[2:] for row in bias.reshape(-1, rows)]
    return [cells.reorder_gates(tensor, (1, 0, 2)) for tensor in tensors] if rows == 3 * hidden else tensors


def _cell(use: Use, recurrence: s.Recurrence, name: str, reverse: bool, mask: Node | None) -> cells.Cell:
    tensors = pytorch_layout(use.weights, use.layer.kind.startswith("CuDNN"))
    if recurrence.kind == "gru" and len(tensors) == (3 if recurrence.reset == "after" else 4):
        raise use.layer.refuse(
            f"has a bias of shape {use.weights[2].shape}, which does not suit its reset_after"
        )
    return cells.Cell.of(name, tensors, reverse, mask)


LAYERS: dict[str, Callable[[Use], Any]] = {
    **dict.fromkeys((*_KINDS, "RNN", "CuDNNGRU", "CuDNNLSTM"), _one_way),
    "Bidirectional": _bidirectional,
}
