"""Lines up tensors and constants that meet in one operation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import Clock, InputClock, root_of
from edge_gru_export.graph.gathers import take
from edge_gru_export.graph.nodes import Delay, Reduce
from edge_gru_export.tracing.ancestry import ancestors, constant_value
from edge_gru_export.tracing.refusals import MIXES_BATCH, Unsupported
from edge_gru_export.tracing.tensor import Operand, Symbolic, constant_tensor, feature_shape
from edge_gru_kernels.ports import BATCH, TIME

STEP_COUNT = "step count"


def align(operands: Sequence[Operand]) -> list[Symbolic]:
    """The operands with one rank, and with batch and time on the same axes. Feature axes keep their sizes."""
    ndim = max(operand.ndim for operand in operands)
    padded = [_with_rank(operand, ndim) for operand in operands]
    tensors = [operand for operand in padded if isinstance(operand, Symbolic)]
    names: dict[int, str] = {}
    for tensor in tensors:
        for place, axis in enumerate(tensor.axes):
            if isinstance(axis, str) and names.setdefault(place, axis) != axis:
                raise Unsupported(f"pairs a batch axis with a time axis, and so {MIXES_BATCH}")
    lifted = [x if isinstance(x, Symbolic) else _lift(x, names, tensors) for x in padded]
    for place, name in names.items():
        if name == TIME and any(_varies(x, place) for x in lifted):
            clock = next(x.node.clock for x in lifted if x.axes[place] == TIME)
            lifted = [_as_count(x, place, clock) or x for x in lifted]
        if name == TIME and any(_varies(x, place) for x in lifted):
            return align([x.time_as_features() if x.axes[place] == TIME else x for x in lifted])
    return [name_axes(x, names) for x in lifted]


def name_axes(x: Symbolic, names: dict[int, str]) -> Symbolic:
    """Turns feature axes along which nothing changes into batch or time axes."""
    axes, columns = list(x.axes), x.columns
    for place, name in names.items():
        if axes[place] == name:
            continue
        if _varies(x, place):
            raise Unsupported(f"uses a value that differs along the {name} axis, such as a random one")
        axes[place], columns = name, columns.take([0] * feature_shape([name])[0], place)
    return x.rearranged(columns, axes)


def expand(x: Symbolic, shape: Sequence[int]) -> Symbolic:
    """Repeats axes of size 1. They count as features until they meet a batch or a time axis."""
    sizes = np.broadcast_shapes(x.shape, tuple(shape))
    x = x.reshape((1,) * (len(sizes) - x.ndim) + x.shape)
    return tile(x, [size // own for size, own in zip(sizes, x.shape, strict=True)])


def tile(x: Symbolic, repeats: Sequence[int]) -> Symbolic:
    x = x.reshape((1,) * (len(repeats) - x.ndim) + x.shape)
    repeats = [1] * (x.ndim - len(repeats)) + list(repeats)
    if any(isinstance(axis, str) and count != 1 for axis, count in zip(x.axes, repeats, strict=True)):
        raise Unsupported("repeats whole sequences")
    x.run.budget.spend(x.columns.size * abs(math.prod(repeats)))
    return x.rearranged(np.tile(x.columns, repeats))


def step_count(x: Symbolic) -> Symbolic:
    """Each sequence's own length, as a tensor of rank 0."""
    return x.run.tensor(Reduce((x.node,), "count"), ())


def _on_real_steps(array: NDArray[Any], x: Symbolic) -> NDArray[Any]:
    """An array that broadcasts against `x`, with the first step's values in place of its padding's.

    The graph never looks at padding, so a mask that is made from the lengths becomes a constant.
    """
    if x.run.lengths is None or not {BATCH, TIME} <= set(x.axes) or array.ndim != x.ndim:
        return array
    batch, time = x.axes.index(BATCH), x.axes.index(TIME)
    if (array.shape[batch], array.shape[time]) != (x.run.batch, x.steps):
        return array
    places = np.indices(array.shape, sparse=True)
    return np.where(places[time] < x.run.lengths[places[batch]], array, array.take([0], time))


def _with_rank(operand: Operand, ndim: int) -> Operand:
    return operand.reshape((1,) * (ndim - operand.ndim) + operand.shape) if operand.ndim < ndim else operand


def _varies(x: Symbolic, place: int) -> bool:
    if x.columns.shape[place] == 1:
        return False
    values = constant_value(x.node)[x.columns] if x.node.clock is None else x.columns
    return bool((values != values.take([0], place)).any())


def _as_count(x: Symbolic, place: int, clock: Clock | None) -> Symbolic | None:
    """A constant that rises by a whole number at each step, as `arange` does, holds at any length."""
    root = root_of(clock)
    if x.node.clock or x.shape[place] < 3 or not isinstance(root, InputClock) or root.required:
        return None
    values = constant_value(x.node)[x.columns]
    rises = np.unique(np.diff(values, axis=place))
    if len(rises) > 1 or rises[0] < 1 or rises[0] % 1:
        return None
    assert clock
    count = Delay((), 1, clock, group="count", name=STEP_COUNT)
    count.connect(layers.affine(count, 1, 1))
    starts, columns = np.unique(first := values.take([0], place), return_inverse=True)
    node = layers.affine(take(count, np.zeros(len(starts), np.intp)), rises[0], starts)
    axes = (*x.axes[:place], TIME, *x.axes[place + 1 :])
    return Symbolic(node, axes, columns.reshape(first.shape), x.run)


def _lift(array: NDArray[Any], names: dict[int, str], tensors: Sequence[Symbolic]) -> Symbolic:
    like = max(tensors, key=lambda x: TIME in x.axes)
    array, run = _on_real_steps(array, like), like.run
    batch = next((place for place, name in names.items() if name == BATCH), None)
    if run.lengths is not None and batch is not None and array.shape[batch] == run.batch:
        rows = np.moveaxis(layers.floats(array), batch, -1)
        excess = rows - run.lengths
        clock = next(iter(run.input_steps), None)
        paced = next((node for node in ancestors([like.node]) if node.clock == clock), None)
        if paced and np.ptp(excess) < 1e-4:  # the lengths, perhaps plus an epsilon
            whole = constant_tensor(array, run)
            node = layers.affine(Reduce((paced,), "count"), 1, excess.mean())
            return replace(whole, node=node, columns=np.zeros_like(whole.columns))
        if TIME not in like.axes and np.isin(array, (0, 1)).all():  # one step's mask: real steps count
            array = array.take([0], batch)
    return constant_tensor(array, run)
