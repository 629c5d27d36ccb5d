"""PyTorch's functions that rearrange a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Padding
from edge_gru_export.readers.pytorch.call import Call, Rules, spread
from edge_gru_export.tracing import Operand, Symbolic, Unsupported
from edge_gru_export.tracing.maths import vocabulary
from edge_gru_export.tracing.tensor import constant_tensor
from edge_gru_kernels.ports import BATCH

rules = Rules()


@rules("contiguous", "clone", "detach", "data", "cpu", "cuda", "requires_grad", "alias")
def _same(call: Call, input: Symbolic, *args: Any, **kwargs: Any) -> Symbolic:
    return input


@rules("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
def _dropout(call: Call, input: Symbolic, p: float, train: bool = False, **options: bool) -> Symbolic:
    if p and (train or options.get("training")):
        raise Unsupported("drops features at random even in eval mode (it lacks training=self.training)")
    return input


@rules("to", "type", "type_as", "float", "double", "half", "long", "int", "bool", "as_tensor", "tensor")
def _cast(call: Call, input: Operand, *args: Any, **kwargs: Any) -> Operand:
    is_ids = isinstance(input, Symbolic) and vocabulary(input.node)
    if call.from_floats and not (is_ids or call.result.is_floating_point()):
        raise Unsupported("rounds values to whole numbers")
    return input


@rules(
    "view", "reshape", "flatten", "unflatten", "ravel", "view_as", "reshape_as", "atleast_2d", "atleast_3d"
)
def _reshape(call: Call, input: Operand, *args: Any, **kwargs: Any) -> Operand:
    return input.reshape(tuple(call.result.shape))


@rules("squeeze")
def _squeeze(call: Call, input: Symbolic, dim: int | Sequence[int] | None = None) -> Symbolic:
    return input.squeeze(None if dim is None else spread((dim,)))


@rules("unsqueeze")
def _unsqueeze(call: Call, input: Symbolic, dim: int) -> Symbolic:
    return input.unsqueeze(dim)


@rules("permute")
def _permute(call: Call, input: Symbolic, *order: Any, dims: Any = None) -> Symbolic:
    return input.permute(spread(order, dims))


@rules("transpose", "swapaxes", "swapdims", "mT")
def _transpose(call: Call, input: Symbolic, dim0: int = -2, dim1: int = -1) -> Symbolic:
    return input.transpose(dim0, dim1)


@rules("t", "T")
def _reverse_axes(call: Call, input: Symbolic) -> Symbolic:
    return input.permute(range(input.ndim)[::-1])


@rules("movedim", "moveaxis")
def _move(call: Call, input: Symbolic, source: int, destination: int) -> Symbolic:
    return input.move(source, destination)


@rules("expand", "expand_as", "broadcast_to")
def _expand(call: Call, input: Operand, *args: Any, **kwargs: Any) -> Operand:
    shape = tuple(call.result.shape)
    return s.expand(input, shape) if isinstance(input, Symbolic) else np.broadcast_to(input, shape)


@rules("repeat", "tile")
def _tile(call: Call, input: Symbolic, *counts: Any, repeats: Any = None) -> Symbolic:
    return s.tile(input, spread(counts, repeats))


@rules("repeat_interleave")
def _repeat_each(call: Call, input: Symbolic, repeats: int, dim: int) -> Symbolic:
    return s.gather(input, dim, np.arange(input.shape[dim]).repeat(repeats))


@rules("flip")
def _flip(call: Call, input: Symbolic, *axes: Any, dims: Any = None) -> Symbolic:
    for axis in spread(axes, dims):
        input = s.flip(input, axis)
    return input


@rules("getitem")
def _index(call: Call, input: Operand, key: Any) -> Symbolic:
    if isinstance(key, Symbolic) and not isinstance(input, Symbolic):
        return s.embedding(key, input, call.layer)
    items = _key(key)
    if not isinstance(input, Symbolic) or any(isinstance(item, Symbolic) for item in items):
        raise Unsupported("picks elements by the data's own values")
    return s.index(input, items)


@rules("setitem")
def _assign(call: Call, input: Operand, key: Any, value: Operand | float) -> Symbolic:
    items = _key(key)
    target = input if isinstance(input, Symbolic) else constant_tensor(input, call.run)
    result = s.assign(target, items, value if isinstance(value, Symbolic) else np.asarray(value))
    for axis, item in enumerate(items):
        axis += result.ndim - len(items) if any(other is ... for other in items[:axis]) else 0
        position = item.start if isinstance(item, slice) else item
        # A loop that fills a buffer has finished when it writes one of the ends.
        if isinstance(position, int) and position in (0, result.shape[axis] - 1):
            result = call.roller.along(result, axis) or result
    return result


@rules("select")
def _select(call: Call, input: Symbolic, dim: int, index: int) -> Symbolic:
    return s.select(input, dim, index)


@rules("narrow")
def _narrow(call: Call, input: Symbolic, dim: int, start: int, length: int) -> Symbolic:
    return s.narrow(input, dim, slice(start, start + length or None))


@rules("index_select")
def _index_select(call: Call, input: Symbolic, dim: int, index: NDArray[Any]) -> Symbolic:
    return s.gather(input, dim, index.reshape(-1))


@rules("gather")
def _gather(call: Call, input: Symbolic, dim: int, index: NDArray[Any]) -> Symbolic:
    if not isinstance(index, np.ndarray):
        raise Unsupported("picks elements by the data's own values")
    return s.take_along(input, dim, index)


@rules("take_along_dim")
def _take_along(call: Call, input: Symbolic, indices: NDArray[Any], dim: int) -> Symbolic:
    return _gather(call, input, dim, indices)


@rules("split", "chunk", "tensor_split", "split_with_sizes", "unsafe_chunk", "unsafe_split")
def _split(
    call: Call, input: Symbolic, sizes: Any = None, dim: int = 0, **named_sizes: Any
) -> list[Symbolic]:
    return s.split(input, dim, [part.shape[dim] for part in call.result])


@rules("unbind")
def _unbind(call: Call, input: Symbolic, dim: int = 0) -> list[Symbolic]:
    return [s.select(input, dim, position) for position in range(input.shape[dim])]


@rules("stack")
def _stack(call: Call, tensors: Sequence[Operand], dim: int = 0) -> Symbolic:
    stacked = s.stack(tensors, dim)
    return call.roller.along(stacked, dim) or stacked


@rules("cat", "concat", "concatenate", "hstack", "vstack")
def _cat(call: Call, tensors: Sequence[Operand], dim: int = 0) -> Symbolic:
    dim = 1 if call.function == "hstack" and tensors[0].ndim > 1 else dim
    if all(isinstance(part, Symbolic) and part.axes[dim] == BATCH for part in tensors):
        steps = call.roller.along(s.stack(tensors, dim % tensors[0].ndim), dim % tensors[0].ndim)
        if steps:
            return steps.reshape(tuple(call.result.shape))
    joined = s.cat(tensors, dim)
    size = joined.shape[dim]
    is_steps = size == len(tensors) or size in call.run.input_steps.values()
    return (call.roller.along(joined, dim) if is_steps else None) or joined


@rules("pad", "constant_pad_nd")
def _pad(
    call: Call, input: Symbolic, pad: Sequence[int], mode: Any = "constant", value: float | None = None
) -> Symbolic:
    padding: Padding = mode if mode in ("replicate", "reflect", "circular") else "zeros"
    fill = np.asarray((value if isinstance(mode, str) else mode) or 0.0)
    if not np.isfinite(fill):
        raise Unsupported("pads with infinity")
    x = s.elementwise("subtract", input, fill) if fill else input
    for place, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        x = s.pad(x, -place, before, after, padding)
    return s.elementwise("add", x, fill) if fill else x


def _key(key: Any) -> list[Any]:
    items = list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(item, np.ndarray) and item.dtype == bool for item in items):
        raise Unsupported("picks elements with a mask")
    return [_item(item) for item in items]


def _item(item: Any) -> Any:
    if isinstance(item, slice):
        return slice(
            *(bound if bound is None else int(bound) for bound in (item.start, item.stop, item.step))
        )
    return np.asarray(item) if isinstance(item, list | range) else item
