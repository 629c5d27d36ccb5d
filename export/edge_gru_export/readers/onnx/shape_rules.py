"""The operators that move values about."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Dense, Padding
from edge_gru_export.readers.onnx.call import Call, Integers, Rules, integers, stored
from edge_gru_export.readers.onnx.constants import NODE_SIZE, Constant
from edge_gru_export.readers.onnx.ids import tabulate
from edge_gru_export.tracing import Operand, Symbolic, Unsupported
from edge_gru_export.tracing.indexing import is_last_step
from edge_gru_export.tracing.tensor import factors
from edge_gru_export.tracing.vectors import ancestors
from edge_gru_kernels.ports import TIME

_PADDINGS: dict[str, Padding] = {
    "constant": "zeros",
    "edge": "replicate",
    "reflect": "reflect",
    "wrap": "circular",
}


def _shape(call: Call, x: Symbolic, start: int = 0, end: int | None = None) -> Constant:
    return np.array(x.shape[start:end], np.int64)


def _cast(call: Call, x: Symbolic, to: int, saturate: int = 1, round_mode: str = "up") -> Symbolic:
    kind = onnx.TensorProto.DataType.Name(to)
    # Ids and masks are whole numbers already. The check against ONNX Runtime finds any others.
    is_float = kind in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")
    if not is_float and any(isinstance(node, Dense) for node in ancestors([x.node])):
        raise Unsupported(f"casts values to {kind}")
    return x


def _cast_like(call: Call, x: Operand, like: Operand, saturate: int = 1) -> Operand:
    if isinstance(like, Symbolic):
        return x if isinstance(x, Symbolic) else x.astype(np.float32)
    assert isinstance(x, Symbolic)
    return _cast(call, x, helper.np_dtype_to_tensor_dtype(like.dtype))


def _dropout(call: Call, x: Operand, ratio: Any = 0.5, training: Any = False, seed: int = 0) -> Operand:
    if training and ratio:
        raise Unsupported("drops values at random, because the model was saved in training mode")
    return x


def _reshape(call: Call, x: Symbolic, shape: Integers, allowzero: int = 0) -> Symbolic:
    sizes = [size if size or allowzero else x.shape[place] for place, size in enumerate(integers(shape))]
    return x.reshape(sizes)


def _concatenate(call: Call, *parts: Operand, axis: int) -> Symbolic:
    call.follower.budget.spend(NODE_SIZE * sum(len(x.node.sources) for x in parts if isinstance(x, Symbolic)))
    return s.cat(parts, axis)


def _flatten(call: Call, x: Symbolic, axis: int = 1) -> Symbolic:
    return x.reshape([math.prod(x.shape[:axis]), -1])


def _squeeze(call: Call, x: Symbolic, axes: Integers | None = None) -> Symbolic:
    return x.squeeze(None if axes is None else integers(axes))


def _unsqueeze(call: Call, x: Symbolic, axes: Integers) -> Symbolic:
    for axis in sorted(axis % (x.ndim + len(integers(axes))) for axis in integers(axes)):
        x = x.unsqueeze(axis)
    return x


def _from_end(call: Call, place: int, x: Symbolic, axis: int, position: int) -> int:
    """A step near the end that was worked out from the length is as far from the end at any length."""
    is_relative = x.axes[axis] == TIME and call.is_computed(place) and x.steps // 2 < position < x.steps
    return position - x.steps * is_relative


def _narrow(x: Symbolic, axis: int, part: slice) -> Operand:
    if range(x.shape[axis])[part] or x.axes[axis] == TIME:
        return s.narrow(x, axis, part)
    return np.zeros([0 if place == axis % x.ndim else size for place, size in enumerate(x.shape)], np.float32)


def _slice(
    call: Call,
    x: Symbolic,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers = (),
) -> Operand:
    places = range(len(starts)) if axes is None else integers(axes)
    result: Operand = x
    for axis, start, end, step in zip(
        places, integers(starts), integers(ends), integers(steps) or [1] * len(places), strict=True
    ):
        if isinstance(result, Symbolic):
            part = slice(_from_end(call, 1, x, axis, start), _from_end(call, 2, x, axis, end), step)
            result = _narrow(result, axis, part)
    return result


def _split(
    call: Call, x: Symbolic, split: Integers = (), axis: int = 0, num_outputs: int = 0
) -> list[Operand]:
    count = len(call.node.output)
    edges = np.cumsum([0, *(integers(split) or [-(-x.shape[axis] // count)] * count)]).tolist()
    return [_narrow(x, axis, slice(edges[part], edges[part + 1])) for part in range(count)]


def _look_up(call: Call, ids: Symbolic, table: Constant) -> Symbolic:
    if tabulated := tabulate([ids]):
        ids, (rows,) = tabulated
        table = table[np.asarray(rows, np.int64)]
    return s.embedding(ids, table, call.layer)


def _gather(call: Call, x: Operand, indices: Operand, axis: int = 0) -> Symbolic:
    if isinstance(indices, Symbolic):
        table = stored(x, "table")
        if axis or table.ndim > 2:
            raise Unsupported("looks up ids in a table that is not a list of vectors")
        rows = _look_up(call, indices, table.reshape(len(table), -1))
        return rows.reshape(indices.shape + table.shape[1:])
    assert isinstance(x, Symbolic)
    if axis == 0 and len(names := factors(x.axes[0])) == 2:  # how x[rows, lengths - 1] is exported
        sizes = [x.size(name) for name in names]
        return s.index(x.reshape([*sizes, *x.shape[1:]]), np.divmod(indices, sizes[1]))
    if indices.ndim == 0:
        return s.select(x, axis, _from_end(call, 1, x, axis, int(indices)))
    return s.gather(x, axis, indices)


def _gather_elements(call: Call, x: Symbolic, indices: Operand, axis: int = 0) -> Symbolic:
    return s.take_along(x, axis, stored(indices, "positions"))


def _gather_nd(call: Call, x: Symbolic, indices: Operand, batch_dims: int = 0) -> Symbolic:
    if batch_dims:
        raise Unsupported("has batch_dims")
    return s.index(x, list(np.moveaxis(stored(indices, "positions"), -1, 0)))


def _one_hot(call: Call, ids: Symbolic, depth: Constant, values: Constant, axis: int = -1) -> Symbolic:
    call.follower.budget.spend(int(depth.item()) ** 2)
    table = np.where(np.eye(int(depth.item())), values[1], values[0])
    return _look_up(call, ids, table).move(-1, axis)


def _expand(call: Call, x: Symbolic, shape: Integers) -> Symbolic:
    call.follower.budget.spend(math.prod(np.broadcast_shapes(x.shape, integers(shape))) // _copies(x))
    return s.expand(x, integers(shape))


def _tile(call: Call, x: Symbolic, repeats: Integers) -> Symbolic:
    call.follower.budget.spend(x.columns.size * abs(math.prod(integers(repeats))))
    return s.tile(x, integers(repeats))


def _copies(x: Symbolic) -> int:
    """How many vectors the tensor stands for."""
    return math.prod(x.shape) // x.columns.size


def _pad(
    call: Call,
    x: Symbolic,
    pads: Integers,
    value: Any = 0,
    axes: Integers | None = None,
    mode: str = "constant",
) -> Symbolic:
    if mode == "constant" and np.any(value):
        raise Unsupported("pads with a value other than zero")
    places, amounts = range(x.ndim) if axes is None else integers(axes), integers(pads)
    for axis, before, after in zip(places, amounts, amounts[len(places) :], strict=False):
        call.follower.budget.spend(x.columns.size * (abs(before) + abs(after)))
        x = s.pad(x, axis, before, after, _PADDINGS[mode])
    return x


def _reverse_sequence(
    call: Call, x: Symbolic, lengths: Operand, batch_axis: int = 1, time_axis: int = 0
) -> Symbolic:
    if x.axes[time_axis] == TIME and not is_last_step(x, stored(lengths, "lengths") - 1):
        raise Unsupported("reverses a part of each sequence")
    return s.flip(x, time_axis)


RULES: Rules = {
    "Cast": _cast,
    "CastLike": _cast_like,
    "Concat": _concatenate,
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Identity": lambda call, x: x,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequence,
    "Shape": _shape,
    "Size": lambda call, x: np.array(math.prod(x.shape), np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda call, x, perm=None: x.permute(perm or range(x.ndim)[::-1]),
    "Unsqueeze": _unsqueeze,
}
