"""ONNX's spellings of the operations that rearrange a tensor."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Dense, Padding
from edge_gru_export.readers.onnx.ids import through_table
from edge_gru_export.readers.onnx.operator_call import OperatorCall
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, integers, stored
from edge_gru_export.tracing.ancestry import ancestors
from edge_gru_export.tracing.indexing import is_last_step
from edge_gru_export.tracing.tensor import constant_tensor, factors
from edge_gru_kernels.ports import TIME

_PADDINGS: dict[str, Padding] = {
    "constant": "zeros",
    "edge": "replicate",
    "reflect": "reflect",
    "wrap": "circular",
}


def _cast(x: Symbolic, to: int, saturate: int = 1, round_mode: str = "up") -> Symbolic:
    kind = onnx.TensorProto.DataType.Name(to)
    # Ids and masks are whole numbers already. The check against ONNX Runtime finds any others.
    is_float = kind in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")
    if not is_float and any(isinstance(node, Dense) for node in ancestors([x.node])):
        raise Unsupported(f"casts values to {kind}")
    return x


def _cast_like(x: Operand, like: Operand, saturate: int = 1) -> Operand:
    if isinstance(like, Symbolic):
        return x if isinstance(x, Symbolic) else x.astype(np.float32)
    assert isinstance(x, Symbolic)
    return _cast(x, helper.np_dtype_to_tensor_dtype(like.dtype))


def _dropout(x: Operand, ratio: Any = 0.5, training: Any = False, seed: int = 0) -> Operand:
    if training and ratio:
        raise Unsupported("drops values at random, because the model was saved in training mode")
    return x


def _reshape(x: Symbolic, shape: Any, allowzero: int = 0) -> Symbolic:
    return x.reshape(
        [size if size or allowzero else x.shape[place] for place, size in enumerate(integers(shape))]
    )


def _unsqueeze(x: Symbolic, axes: Any) -> Symbolic:
    return reduce(Symbolic.unsqueeze, sorted(axis % (x.ndim + np.size(axes)) for axis in integers(axes)), x)


def _from_end(call: OperatorCall, place: int, x: Symbolic, axis: int, position: int) -> int:
    """A step near the end that was worked out from the length is as far from the end at any length."""
    is_relative = x.axes[axis] == TIME and call.is_computed(place) and x.steps // 2 < position < x.steps
    return position - x.steps * is_relative


def _narrow(x: Symbolic, axis: int, part: slice) -> Operand:
    if range(x.shape[axis])[part] or x.axes[axis] == TIME:
        return s.narrow(x, axis, part)
    return np.zeros([0 if place == axis % x.ndim else size for place, size in enumerate(x.shape)], np.float32)


def _slice(
    x: Symbolic, starts: Any, ends: Any, axes: Any = (), steps: Any = (), *, call: OperatorCall
) -> Operand:
    places = integers(axes) or range(len(starts))
    result: Operand = x
    for axis, start, end, step in zip(
        places, integers(starts), integers(ends), integers(steps) or [1] * len(places), strict=True
    ):
        if isinstance(result, Symbolic):
            part = slice(_from_end(call, 1, x, axis, start), _from_end(call, 2, x, axis, end), step)
            result = _narrow(result, axis, part)
    return result


def _split(
    x: Symbolic, split: Any = (), axis: int = 0, num_outputs: int = 0, *, call: OperatorCall
) -> list[Operand]:
    count = len(call.node.output)
    edges = np.cumsum([0, *(integers(split) or [-(-x.shape[axis] // count)] * count)]).tolist()
    return [_narrow(x, axis, slice(edges[part], edges[part + 1])) for part in range(count)]


def _gather(x: Operand, indices: Operand, axis: int = 0, *, call: OperatorCall) -> Symbolic:
    if isinstance(indices, Symbolic):
        ids, table = through_table(indices, stored(x, "table")) if axis == 0 else (indices, x)
        return s.gather(table, axis, ids, call.layer)
    assert isinstance(x, Symbolic)
    if axis == 0 and len(names := factors(x.axes[0])) == 2:  # how x[rows, lengths - 1] is exported
        sizes = [x.size(name) for name in names]
        return s.index(x.reshape([*sizes, *x.shape[1:]]), np.divmod(indices, sizes[1]))
    if indices.ndim == 0:
        return s.select(x, axis, _from_end(call, 1, x, axis, int(indices)))
    return s.gather(x, axis, indices)


def _gather_nd(x: Symbolic, indices: Operand, batch_dims: int = 0) -> Symbolic:
    if batch_dims:
        raise Unsupported("has batch_dims")
    return s.index(x, list(np.moveaxis(stored(indices, "positions"), -1, 0)))


def _scatter_nd(
    x: Operand, indices: Operand, updates: Operand, reduction: str = "none", *, call: OperatorCall
) -> Symbolic:
    if reduction != "none":
        raise Unsupported(f"has reduction={reduction}")
    return s.scatter(
        x if isinstance(x, Symbolic) else constant_tensor(x, call.run), stored(indices, "positions"), updates
    )


def _one_hot(indices: Symbolic, depth: Operand, values: Operand, axis: int = -1) -> Symbolic:
    (size,) = integers(depth)
    indices.run.budget.spend(size**2)
    return s.embedding(
        *through_table(indices, np.where(np.eye(size), *stored(values)[::-1])), "one_hot"
    ).move(-1, axis)


def _pad(x: Symbolic, pads: Any, value: s.Value = 0, axes: Any = (), mode: str = "constant") -> Symbolic:
    places, amounts = integers(axes) or range(x.ndim), integers(pads)
    for axis, before, after in zip(places, amounts, amounts[len(places) :], strict=False):
        x = s.pad(x, axis, before, after, _PADDINGS[mode], stored(value, "padding").item())
    return x


def _reverse_sequence(x: Symbolic, lengths: Operand, batch_axis: int = 1, time_axis: int = 0) -> Symbolic:
    steps = stored(lengths, "lengths")
    if not (is_last_step(x, steps - 1) if x.axes[time_axis] == TIME else (steps == x.shape[time_axis]).all()):
        raise Unsupported("reverses a part of each sequence")
    return s.flip(x, time_axis)


RULES: dict[str, s.Rule] = {
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Cast": _cast,
    "CastLike": _cast_like,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.array(math.prod(x.shape), np.int64),
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape([math.prod(x.shape[:axis]), -1]),
    "Squeeze": Symbolic.squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.permute(perm),
    "Expand": lambda x, shape: s.expand(x, integers(shape)),
    "Tile": lambda x, repeats: s.tile(x, integers(repeats)),
    "Concat": lambda *parts, axis: s.cat(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "GatherElements": lambda x, indices, axis=0: s.take_along(x, axis, indices),
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "OneHot": _one_hot,
    "Pad": _pad,
    "ReverseSequence": _reverse_sequence,
}
