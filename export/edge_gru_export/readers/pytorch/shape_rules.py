"""PyTorch's spellings of the operations that rearrange a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Padding
from edge_gru_export.readers.pytorch.function_call import FunctionCall
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, Value
from edge_gru_export.tracing.equality import exact_values
from edge_gru_export.tracing.maths import moderate
from edge_gru_export.tracing.retiming import fitted, repeated
from edge_gru_export.tracing.tensor import constant_tensor, is_data
from edge_gru_kernels.ports import BATCH, TIME


def check_type(call: FunctionCall, x: Operand) -> None:
    is_ids = isinstance(x, Symbolic) and s.vocabulary(x.node)
    exact = exact_values(x.node) if isinstance(x, Symbolic) else ()
    is_kept = is_ids or (0 if call.result.dtype is torch.bool else 1) in exact
    if call.given_type.is_floating_point and not (is_kept or call.result.is_floating_point()):
        raise Unsupported("rounds values to whole numbers")


def _cast(x: Operand, *_: Any, call: FunctionCall, **__: Any) -> Operand:
    check_type(call, x)
    if isinstance(x, Symbolic) and call.result.dtype is torch.bool and call.given_type is not torch.bool:
        return s.compare(x, "ne", 0) if s.vocabulary(x.node) else s.activation(s.activation(x, "abs"), "step")
    return x


def _copy(x: Operand, source: Operand, *_: Any, call: FunctionCall, **__: Any) -> Operand:
    return _expand(source, call=call)


def _dropout(x: Symbolic, p: float, train: bool = False, training: bool = False) -> Symbolic:
    if p and (train or training):
        raise Unsupported("drops features at random even in eval mode (it lacks training=self.training)")
    return x


def _expand(x: Operand, *_: Any, call: FunctionCall, **__: Any) -> Operand:
    shape = tuple(call.result.shape)
    return s.expand(x, shape) if isinstance(x, Symbolic) else np.broadcast_to(x, shape)


def _index(x: Operand, key: Any, *, name: str) -> Symbolic:
    return s.index(x, _key(key)) if isinstance(x, Symbolic) else s.gather(x, 0, key, name)


def _assign(x: Operand, key: Any, value: Value, *, call: FunctionCall) -> Operand:
    items = _key(key)
    target = x if isinstance(x, Symbolic) else constant_tensor(x, call.roller.run)
    value = value if isinstance(value, Symbolic) else np.asarray(value)
    if len(items) == 1 and _is_mask(mask := items[0]) and not value.ndim and (is_data(x) or is_data(mask)):
        return s.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), value, x)
    if _is_padding(target, items):
        return target
    if is_data(x) and isinstance(value, np.ndarray) and not value.ndim and value < moderate(value):
        hidden = np.zeros(x.shape, bool)
        hidden[tuple(items)] = True
        return s.where(hidden, value, x)
    result = s.assign(target, items, value)
    for axis, item in enumerate(items):
        axis += result.ndim - len(items) if any(other is ... for other in items[:axis]) else 0
        position = item.start if isinstance(item, slice) else item
        # A loop that fills a buffer has finished when it writes one of the ends.
        if isinstance(position, int) and position in (0, result.shape[axis] - 1):
            result = call.roller.along(result, axis) or result
    return result


def _is_padding(x: Symbolic, items: Sequence[Any]) -> bool:
    """As x[i, lengths[i] :] is, which the graph never looks at."""
    if x.run.lengths is None or x.axes[:2] != (BATCH, TIME) or len(items) < 2:
        return False
    row, steps = items[:2]
    is_tail = isinstance(row, int) and isinstance(steps, slice) and steps.stop is None
    return is_tail and steps.start == x.run.lengths[row]


def _is_mask(item: Any) -> bool:
    if isinstance(item, Symbolic):
        return not s.vocabulary(item.node)
    return isinstance(item, np.ndarray) and item.dtype == bool


def _split(x: Symbolic, sizes: Any = None, axis: int = 0, *, call: FunctionCall, **_: Any) -> list[Symbolic]:
    return s.split(x, axis, [part.shape[axis] for part in call.result])


def _stack(tensors: Sequence[Operand], axis: int = 0, *, call: FunctionCall) -> Symbolic:
    stacked = s.stack(tensors, axis)
    return call.roller.along(stacked, axis) or stacked


def _cat(tensors: Sequence[Operand], axis: int = 0, *, call: FunctionCall) -> Symbolic:
    axis = 1 if call.function == "hstack" and tensors[0].ndim > 1 else axis
    if all(isinstance(part, Symbolic) and part.axes[axis] == BATCH for part in tensors):
        steps = call.roller.along(s.stack(tensors, axis % tensors[0].ndim), axis % tensors[0].ndim)
        if steps:
            return steps.reshape(tuple(call.result.shape))
    joined = s.cat(tensors, axis)
    size = joined.shape[axis]
    is_steps = size == len(tensors) or size in call.roller.run.input_steps.values()
    return (call.roller.along(joined, axis) if is_steps else None) or joined


def pad(x: Symbolic, pad: Sequence[int], mode: Any = "constant", value: Any = None) -> Symbolic:
    padding: Padding = "zeros" if mode == "constant" else mode
    for place, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        may_fit = x.axes[-place] == TIME and before <= 0 != after and padding == "zeros" and not value
        samples = fitted(x, -int(before), x.steps + int(before + after)) if may_fit else None
        x = samples or s.pad(x, -place, int(before), int(after), padding, float(value or 0))
    return x


def _repeat_each(x: Symbolic, repeats: Any, axis: int) -> Symbolic:
    if x.axes[axis] == TIME and np.size(repeats) == 1:
        return repeated(x, s.integers(repeats)[0])
    return s.gather(x, axis, np.arange(x.shape[axis]).repeat(repeats))


def _key(key: Any) -> list[Any]:
    return [_item(item) for item in (key if isinstance(key, tuple) else [key])]


def _item(item: Any) -> Any:
    if isinstance(item, slice):
        ends = (item.start, item.stop, item.step)
        return slice(*(int(end) if isinstance(end, np.ndarray | np.integer) else end for end in ends))
    return np.asarray(item) if isinstance(item, list | range) else item


# Where a rule takes any arguments, the shape or the type of PyTorch's own result says what they meant.
RULES: dict[str, s.Rule] = {
    "contiguous clone detach data cpu cuda requires_grad alias": lambda x, *_, **__: x,
    "dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout": _dropout,
    "to type type_as float double half long int byte bool as_tensor tensor": _cast,
    "view reshape flatten unflatten ravel view_as reshape_as atleast_2d atleast_3d": (
        lambda x, *_, call, **__: x.reshape(tuple(call.result.shape))
    ),
    "expand expand_as broadcast_to": _expand,
    "copy": _copy,
    "set_data": lambda x, data: data,
    "squeeze": lambda x, axis=None: x.squeeze(axis),
    "unsqueeze": Symbolic.unsqueeze,
    "permute": lambda x, *order, axis=(): x.permute(s.integers(order or axis)),
    "t T": Symbolic.permute,
    "transpose swapaxes swapdims mT": lambda x, dim0=-2, dim1=-1: x.transpose(dim0, dim1),
    "movedim moveaxis": Symbolic.move,
    "repeat tile": lambda x, *counts, repeats=(), axis=(): s.tile(x, s.integers(counts or repeats or axis)),
    "repeat_interleave": _repeat_each,
    "flip": lambda x, *axes, axis=(): reduce(s.flip, s.integers(axes or axis), x),
    "getitem": _index,
    "setitem": _assign,
    "select": s.select,
    "narrow": lambda x, axis, start, length: s.narrow(x, axis, slice(start, start + length or None)),
    "index_select": lambda x, axis, index, *, name: s.gather(x, axis, index.reshape((-1,)), name),
    "gather": lambda x, axis, index: s.take_along(x, axis, index),
    "take_along_dim": lambda x, indices, axis: s.take_along(x, axis, indices),
    "split chunk tensor_split split_with_sizes unsafe_chunk unsafe_split": _split,
    "unbind": lambda x, axis=0: [s.select(x, axis, position) for position in range(x.shape[axis])],
    "stack": _stack,
    "cat concat concatenate hstack vstack": _cat,
    "pad": pad,
    "constant_pad_nd": lambda x, amounts, value=0: pad(x, amounts, "constant", value),
}
