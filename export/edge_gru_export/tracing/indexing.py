"""Takes symbolic tensors apart and puts them together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import layers, signals
from edge_gru_export.graph.clocks import Clock, DerivedClock
from edge_gru_export.graph.gathers import resolve, take
from edge_gru_export.graph.nodes import Affine, Combine, Concat, Node, Reduce, Window
from edge_gru_export.tracing.broadcast import align, name_axes
from edge_gru_export.tracing.ids import embedding
from edge_gru_export.tracing.maths import activation, elementwise
from edge_gru_export.tracing.refusals import MIXES_BATCH, NODE_SIZE, TooShort, Unsupported
from edge_gru_export.tracing.retiming import fitted
from edge_gru_export.tracing.tensor import (
    Operand,
    Symbolic,
    along_features,
    constant_tensor,
    pointwise,
    stored,
)
from edge_gru_export.tracing.windows import pad
from edge_gru_kernels.ports import BATCH, TIME

_BY_VALUES = "picks elements by the data's own values"


class FromEnd(int):
    """A position that moves with a sequence's end, as its length less a constant does."""

    def __add__(self, other: int) -> int:
        return FromEnd(int(self) + other) if type(other) is int else super().__add__(other)

    def __sub__(self, other: int) -> int:
        return FromEnd(int(self) - other) if type(other) is int else super().__sub__(other)

    __radd__ = __add__


def select(x: Symbolic, axis: int, index: int) -> Symbolic:
    """One position, without its axis. In time, the last position is the last step at any length."""
    axis %= x.ndim
    if x.axes[axis] == TIME:
        x = pointwise(x, lambda node: _step(node, -1 if index == x.steps - 1 else index))
        index = 0
    elif isinstance(x.axes[axis], str):
        raise Unsupported("picks one sequence out of the batch")
    return x.rearranged(x.columns.take([index], axis).squeeze(axis), x.axes[:axis] + x.axes[axis + 1 :])


def narrow(x: Symbolic, axis: int, part: slice) -> Symbolic:
    """A slice along one axis. In time, negative bounds count from each sequence's end."""
    axis %= x.ndim
    picked = range(x.shape[axis])[part]
    if isinstance(part.start, FromEnd) and x.axes[axis] == TIME:
        if part.start < 0:
            raise TooShort("a slice starts before the sequence does")
        if len(picked) > 1:
            part = slice(picked.start - x.steps, picked.stop - x.steps or None, picked.step)
    if not picked:
        raise Unsupported("takes an empty slice")
    if isinstance(x.axes[axis], int):
        return x.rearranged(x.columns.take(picked, axis))
    if x.axes[axis] != TIME:
        return gather(x, axis, np.array(picked))
    if len(picked) == 1:
        return select(x, axis, picked[0] - x.steps * ((part.start or 0) < 0)).unsqueeze(axis)
    if picked == range(x.steps)[::-1]:
        return flip(x, axis)
    has_set_length = picked.step == 1 and (part.start or 0) >= 0 and 0 < (part.stop or 0) <= x.steps
    if has_set_length and (samples := fitted(x, picked.start, len(picked))):
        return samples
    return _crop(x, axis, part.start or 0, part.stop, picked.step)


def gather(x: Operand, axis: int, indices: Operand, name: str = "") -> Symbolic:
    """NumPy's take. Symbolic indices are token ids, and `x` is then their table."""
    axis %= x.ndim
    if isinstance(indices, Symbolic):
        if axis or isinstance(x, Symbolic):
            raise Unsupported(_BY_VALUES)
        return embedding(indices, x, name)
    assert isinstance(x, Symbolic)
    if indices.ndim == 0:
        return select(x, axis, int(indices))
    if isinstance(x.axes[axis], str):
        if np.array_equal(indices.ravel(), np.arange(x.shape[axis])) and indices.size in indices.shape:
            return x.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
        if x.axes[axis] == TIME and indices.shape == (1,):
            return select(x, axis, int(indices[0])).unsqueeze(axis)
        if x.axes[axis] == TIME and np.array_equal(indices, np.arange(x.steps)[::-1]):
            return flip(x, axis)
    x = along_features(x, axis, "picks")
    x.run.budget.spend(x.columns.size // x.shape[axis] * indices.size)
    return x.rearranged(x.columns.take(indices, axis), x.axes[:axis] + indices.shape + x.axes[axis + 1 :])


def index(x: Symbolic, key: Sequence[Any]) -> Symbolic:
    """Indexing by integers, slices, None, an ellipsis and arrays, as in x[:, -1] or x[rows, lengths - 1]."""
    items = list(key)
    if any(isinstance(item, Symbolic) for item in items):
        raise Unsupported(_BY_VALUES)
    if any(isinstance(item, np.ndarray) and item.dtype == bool for item in items):
        raise Unsupported("picks elements with a mask")
    if (place := next((place for place, item in enumerate(items) if item is ...), None)) is not None:
        items[place : place + 1] = [slice(None)] * (x.ndim + 1 - sum(item is not None for item in items))
    arrays = [place for place, item in enumerate(items) if isinstance(item, np.ndarray)]
    if len(arrays) > 1:
        items = _last_real_step(x, items, arrays)
    axis = 0
    for item in items:
        rank = x.ndim
        if item is None:
            x, rank = x.unsqueeze(axis), rank + 1
        else:
            x = narrow(x, axis, item) if isinstance(item, slice) else gather(x, axis, np.asarray(item))
        axis += 1 + x.ndim - rank
    return x


def is_last_step(x: Symbolic, steps: NDArray[Any]) -> bool:
    """Whether an array, with the batch on its last axis, holds each sequence's last real step."""
    lengths = steps % x.steps + 1
    return bool((lengths == x.steps).all() or (lengths == x.run.lengths).all())


def take_along(x: Symbolic, axis: int, steps: Operand) -> Symbolic:
    """NumPy's take_along_axis, which is how many pick each sequence's last step."""
    if isinstance(steps, Symbolic):
        raise Unsupported(_BY_VALUES)
    by_sequence = np.moveaxis(steps, x.axes.index(BATCH), -1) if BATCH in x.axes else steps
    if x.axes[axis] != TIME or steps.shape[axis] != 1 or not is_last_step(x, by_sequence):
        raise Unsupported("gathers something other than each sequence's last step")
    return select(x, axis, -1).unsqueeze(axis)


def flip(x: Symbolic, axis: int) -> Symbolic:
    if x.axes[axis] == TIME:
        return pointwise(x, lambda node: Window((node,), anchor="mirror"))
    return along_features(x, axis, "flips").rearranged(np.flip(x.columns, axis))


def split(x: Symbolic, axis: int, sizes: Sequence[int]) -> list[Symbolic]:
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [narrow(x, axis, slice(start, stop)) for start, stop in bounds]


def difference(x: Symbolic, axis: int) -> Symbolic:
    return elementwise("subtract", narrow(x, axis, slice(1, None)), narrow(x, axis, slice(-1)))


def glu(x: Symbolic, axis: int = -1) -> Symbolic:
    value, gate = split(x, axis, [x.shape[axis] // 2] * 2)
    return elementwise("multiply", value, activation(gate, "sigmoid"))


def cat(parts: Sequence[Operand], axis: int) -> Symbolic:
    """Along features; or along time, where all parts but one are zeros."""
    parts = [part for part in parts if 0 not in part.shape]
    tensors = [part for part in parts if isinstance(part, Symbolic) and part.node.clock is not None]
    if len(parts) == 1 and tensors:
        return tensors[0]
    if any(isinstance(x.axes[axis], str) for x in tensors):
        return _cat_in_time(parts, tensors, axis)
    aligned = align(parts)
    aligned[0].run.budget.spend(NODE_SIZE * sum(len(x.node.sources) for x in aligned))
    starts = itertools.accumulate((x.node.width for x in aligned), initial=0)
    columns = np.concatenate([x.columns + start for x, start in zip(aligned, starts, strict=False)], axis)
    return replace(aligned[0], node=_joined([x.node for x in aligned])).rearranged(columns)


def stack(parts: Sequence[Operand], axis: int) -> Symbolic:
    lifted = [x.unsqueeze(axis) if isinstance(x, Symbolic) else np.expand_dims(x, axis) for x in parts]
    return cat(lifted, axis)


def assign(x: Symbolic, key: Sequence[Any], value: Operand) -> Symbolic:
    """The tensor after x[key] = value, where the key picks features."""
    if isinstance(value, Symbolic) and TIME in value.axes and TIME not in x.axes and value.steps in x.axes:
        x = name_axes(x, {x.axes.index(value.steps): TIME})
    if isinstance(value, Symbolic) and (padded := _into_zeros(x, key, value)):
        return padded
    numbered = replace(x, columns=np.arange(x.columns.size).reshape(x.columns.shape))
    numbered = replace(numbered, node=layers.affine(x.vector()))
    region = index(numbered, key)
    if region.node is not numbered.node:
        if isinstance(value, Symbolic) and TIME in x.axes and region.steps == x.steps - 1:
            axis = x.axes.index(TIME)
            if slice(1, None) in key and (emphasised := _emphasised(select(x, axis, 0), value)):
                return emphasised
        raise Unsupported("overwrites some steps of a sequence")
    if value.ndim > region.ndim:
        value = value.reshape(value.shape[value.ndim - region.ndim :])
    target, new = align([region, value])
    if target.axes != region.axes:
        raise Unsupported("writes a whole batch or sequence into part of a tensor")
    columns = x.columns.flatten()
    columns[region.columns] = new.columns + x.node.width
    return x.holding(take(_joined([x.node, new.node]), columns))


def _into_zeros(x: Symbolic, key: Sequence[Any], value: Symbolic) -> Symbolic | None:
    """A sequence that is written into a longer one of zeros, as by x[:, 1:] = value."""
    if x.node.clock or TIME not in value.axes or value.ndim != x.ndim or stored(x).any():
        return None
    axis = value.axes.index(TIME)
    if len(key) <= axis or not all(isinstance(item, slice) for item in key):
        return None
    steps = range(x.shape[axis])[key[axis]]
    padded = pad(value, axis, steps.start, x.shape[axis] - steps.stop)
    return padded if steps.step == 1 and padded.shape == x.shape else None


def scatter(x: Symbolic, positions: NDArray[Any], values: Operand) -> Symbolic:
    """The tensor after x[position] = value, for each position on the last axis of `positions`."""
    new = values if isinstance(values, Symbolic) else constant_tensor(values, x.run)
    key, columns = tuple(np.moveaxis(positions, -1, 0)), x.columns.copy()
    if any(isinstance(axis, str) for axis in x.axes[: len(key)]) or columns[key].shape != new.columns.shape:
        raise Unsupported("overwrites some steps or some sequences")
    columns[key] = new.columns + x.node.width
    left = resolve(_joined([x.node, new.node]), columns)  # or each write would make the node wider
    return replace(x, node=layers.concat(left.origins), columns=left.picks)


def _joined(nodes: Sequence[Node]) -> Node:
    return layers.concat([part for n in nodes for part in (n.sources if isinstance(n, Concat) else [n])])


def _step(x: Node, index: int) -> Node:
    if index < -1:
        x = Window((x,), after=index + 1)
    elif index > 0:
        x = Window((x,), before=-index)
    return Reduce((x,), "last" if index < 0 else "first")


def _crop(x: Symbolic, axis: int, start: int, stop: int | None, stride: int) -> Symbolic:
    if stop is not None and (stop > 1 << 30 or stop in map(x.run.steps, _lineage(x.node.clock))):
        stop = min(stop - x.steps, 0) or None  # it was computed from a length, or stands for the end
    if stride < 1 or (start < 0 and (stride > 1 or (stop or 0) > 0)):
        raise Unsupported("takes a slice of time that depends on the length")
    if stop is not None and stop < 0:
        x = pad(x, axis, 0, stop)
    if start < 0:
        return pointwise(x, lambda node: Window((node,), anchor="end", limit=(stop or 0) - start))
    x = pad(x, axis, -start, 0)
    limit = len(range(start, max(stop or 0, 0), stride))
    return (
        pointwise(x, lambda node: Window((node,), stride=stride, limit=limit)) if limit or stride > 1 else x
    )


def _lineage(clock: Clock | None) -> list[Clock | None]:
    return [clock, *_lineage(clock.parent)] if isinstance(clock, DerivedClock) else [clock]


def _last_real_step(x: Symbolic, items: list[Any], arrays: Sequence[int]) -> list[Any]:
    by_axis = {x.axes[place]: items[place] for place in arrays if place < x.ndim}
    if len(arrays) != 2 or set(by_axis) != {BATCH, TIME} or any(item is None for item in items):
        raise Unsupported("indexes with several arrays")
    if not np.array_equal(by_axis[BATCH], np.arange(x.run.batch)):
        raise Unsupported(MIXES_BATCH)
    if not is_last_step(x, by_axis[TIME]):
        raise Unsupported("picks a step of each sequence that is not its last")
    plain = {BATCH: slice(None), TIME: -1}
    return [plain[str(x.axes[place])] if place in arrays else item for place, item in enumerate(items)]


def _with_ends_repeated(parts: Sequence[Symbolic], axis: int) -> Symbolic | None:
    """If these are a sequence between copies of its first and last steps."""
    place = next((place for place, part in enumerate(parts) if part.axes[axis] == TIME), None)
    if place is None:
        return None
    x, ends = parts[place], {"first": parts[:place], "last": parts[place + 1 :]}
    for kind, part in ((kind, part) for kind, copies in ends.items() for part in copies):
        is_end = isinstance(part.node, Reduce) and part.node.kind == kind and part.node.source is x.node
        if not (is_end and (part.columns == x.columns).all()):
            return None
    before, after = (sum(part.shape[axis] for part in copies) for copies in ends.values())
    return pad(x, axis, before, after, "replicate")


def _emphasised(head: Symbolic, rest: Symbolic) -> Symbolic | None:
    """Pre-emphasis, if these are x[0] and x[1:] - a * x[:-1]."""
    match head.vector(), rest.vector():
        case (
            Reduce(kind="first", source=x),
            Combine(kind="add" | "subtract", sources=(Window(before=-1, after=0) as now, earlier)) as total,
        ):
            gain = earlier if isinstance(earlier, Affine) else layers.affine(earlier)
            if (
                isinstance(gain, Affine)
                and isinstance(past := gain.source, Window)
                and (past.before, past.after) == (0, -1)
                and all(part.only_crops and part.source is x for part in (now, past))
                and not gain.shift.any()
            ):
                delayed = replace(gain, sources=(signals.delayed(x, 1),))
                return rest.holding(replace(total, sources=(x, delayed)))
    return None


def _cat_in_time(parts: Sequence[Operand], tensors: Sequence[Symbolic], axis: int) -> Symbolic:
    x = tensors[0]
    if any(BATCH in str(tensor.axes[axis]) for tensor in tensors):
        raise Unsupported(f"joins along the batch axis, and so {MIXES_BATCH}")
    if len(parts) == len(tensors) and (padded := _with_ends_repeated(tensors, axis)):
        return padded
    if len(parts) == len(tensors) == 2 and (emphasised := _emphasised(x, tensors[1])):
        return emphasised
    values = [getattr(p.node, "value", 1) if isinstance(p, Symbolic) else p for p in parts if p is not x]
    if any(np.any(value) for value in values):
        raise Unsupported("joins sequences end to end")
    place = next(place for place, part in enumerate(parts) if part is x)
    sizes = [part.shape[axis] for part in parts]
    return pad(x, axis, sum(sizes[:place]), sum(sizes[place + 1 :]))
