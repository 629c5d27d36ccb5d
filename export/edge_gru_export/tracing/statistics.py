"""Operations along an axis: reductions, running sums, softmax and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.graph import layers
from edge_gru_export.graph.bands import band_dense, pair_by_pair, totals
from edge_gru_export.graph.gathers import take
from edge_gru_export.graph.nodes import Columns, Delay, Node, Normalize, Reduce, Softmax
from edge_gru_export.tracing.broadcast import step_count
from edge_gru_export.tracing.maths import activation, add, clip, elementwise, multiply, power, square_root
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import (
    Operand,
    Symbolic,
    along_features,
    each_feature,
    integers,
    over_bands,
    pointwise,
    stored,
)
from edge_gru_kernels.ports import TIME

Reduction = Literal["sum", "mean", "max", "min"]
Along = int | Sequence[int] | None  # None for all axes
_NEGLIGIBLE_NORM = 1e-6


def reduce(x: Symbolic, kind: Reduction, axes: Along, keepdims: bool = False, name: str = "") -> Symbolic:
    """Over features, time or both."""
    if kind == "min":
        largest = reduce(elementwise("multiply", x, -1), "max", axes, keepdims, name)
        return elementwise("multiply", largest, -1)
    places = _places(x, axes)
    if features := [place for place in places if x.axes[place] not in (TIME, 1)]:
        kept = [1 if place in features else size for place, size in enumerate(x.shape)]
        x = over_bands(x, features, lambda node, rows: _of_bands(node, rows, kind, name), "reduces").reshape(
            kept
        )
    if any(x.axes[place] == TIME for place in places):
        timeless = tuple(1 if axis == TIME else axis for axis in x.axes)
        x = replace(pointwise(x, lambda node: _over_time(node, kind, name)), axes=timeless)
    return x if keepdims or not places else x.squeeze(places)


def variance(x: Symbolic, axes: Along, correction: float = 0, keepdims: bool = False) -> Symbolic:
    """The sum of squares is divided by their number less `correction`."""
    squares = power(elementwise("subtract", x, reduce(x, "mean", axes, True)), 2)
    sizes = [step_count(x) if x.axes[place] == TIME else x.shape[place] for place in _places(x, axes)]
    return elementwise("divide", reduce(squares, "sum", axes, keepdims), add(multiply(*sizes), -correction))


def norm(x: Symbolic, order: Any, axes: Along, keepdims: bool = False, name: str = "") -> Symbolic:
    if order in (2, 4):
        return power(reduce(power(x, order), "sum", axes, keepdims, name), 1 / order)
    if order not in (1, math.inf):
        raise Unsupported(f"takes the {order}-norm")
    return reduce(activation(x, "abs"), "sum" if order == 1 else "max", axes, keepdims, name)


def cumulative_sum(x: Symbolic, axis: int) -> Symbolic:
    if x.axes[axis] == TIME:
        return pointwise(x, _running_total)
    x.run.budget.spend(x.shape[axis] ** 2)
    triangle = np.tri(x.shape[axis])
    return over_bands(
        x, [axis], lambda node, rows: band_dense(node, rows, triangle, None, "cumsum"), "sums"
    ).move(-1, axis)


def softmax(x: Symbolic, axis: int, log: bool = False, name: str = "") -> Symbolic:
    if x.axes[axis] != TIME:
        return _within_bands(x, [axis % x.ndim], lambda node, bands: Softmax((node,), log, bands, name=name))
    if log:
        raise Unsupported("takes a log-softmax over time")
    return pointwise(x, lambda node: layers.softmax_over_time(node, name))


def unit_length(x: Symbolic, order: float, axis: int, floor: float) -> Operand:
    """x / max(norm, floor)."""
    if order != 2 or floor > _NEGLIGIBLE_NORM or x.axes[axis] == TIME:
        return elementwise("divide", x, clip(norm(x, order, axis, True), floor))
    size = x.shape[axis]
    return multiply(normalize(x, [axis], epsilon=floor**2 / size, centre=False), size**-0.5)


def normalize(
    x: Symbolic,
    axes: Along,
    weight: Operand | None = None,
    bias: Operand | None = None,
    epsilon: float = 1e-5,
    centre: bool = True,
    name: str = "",
) -> Symbolic:
    """LayerNorm, or RMSNorm where `centre` is false. `weight` and `bias` have the sizes of the axes."""
    places = _places(x, axes)
    if weight is None and bias is None and any(x.axes[place] == TIME for place in places):
        x = elementwise("subtract", x, reduce(x, "mean", places, True)) if centre else x
        mean_square = reduce(power(x, 2), "mean", places, True)
        return elementwise("divide", x, square_root(elementwise("add", mean_square, epsilon)), name)
    x = _within_bands(x, places, lambda node, bands: Normalize((node,), epsilon, centre, bands, name=name))
    sizes = [size if place in places else 1 for place, size in enumerate(x.shape)]
    scale, shift = (
        default if given is None else np.resize(stored(given), sizes)
        for given, default in ((weight, 1.0), (bias, 0.0))
    )
    return each_feature(x, partial(layers.affine, name=name), scale, shift)


def group_norm(
    x: Symbolic,
    groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    epsilon: float = 1e-5,
    name: str = "",
) -> Symbolic:
    """With channels on axis 1. InstanceNorm has a group for each."""
    x = along_features(x, 1, "normalises")
    split = x.reshape((x.shape[0], groups, -1, *x.shape[2:]))
    y = normalize(split, range(2, split.ndim), epsilon=epsilon, name=name).reshape(x.shape)
    scale, shift = (
        default if given is None else stored(given).reshape(-1, *[1] * (x.ndim - 2))
        for given, default in ((weight, 1.0), (bias, 0.0))
    )
    return each_feature(y, partial(layers.affine, name=name), scale, shift)


def batch_norm(
    x: Symbolic,
    mean: ArrayLike,
    variance: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    epsilon: float = 1e-5,
    name: str = "",
) -> Symbolic:
    """With stored statistics, and channels on axis 1."""
    clock = x.node.clock if x.axes[1] == TIME else None  # set where each step is a channel
    if clock is None:
        x = along_features(x, 1, "normalises")
    else:
        x.require_one_length()
    given = (mean, variance, 1.0 if weight is None else weight, 0.0 if bias is None else bias)
    mean, variance, weight, bias = (np.broadcast_to(layers.floats(v), x.shape[1]) for v in given)
    if clock is not None:
        scale = weight / np.sqrt(variance + epsilon)
        scales, shifts = (layers.by_step(v, clock) for v in (scale, bias - mean * scale))
        return pointwise(
            x, lambda v: layers.combine("add", layers.combine("multiply", v, scales), shifts, name)
        )
    by_channel = (v.reshape(-1, *[1] * (x.ndim - 2)) for v in (mean, variance, weight, bias))
    return each_feature(x, partial(layers.batch_norm, epsilon=epsilon, name=name), *by_channel)


def _places(x: Symbolic, axes: Along) -> list[int]:
    return sorted({axis % x.ndim for axis in (range(x.ndim) if axes is None else integers(axes))})


def _over_time(x: Node, kind: Reduction, name: str) -> Node:
    if kind == "mean":
        return layers.mean_over_time(x, name)
    return Reduce((x,), "sum" if kind == "sum" else "max", name=name)


def _of_bands(x: Node, rows: Columns, kind: Reduction, name: str) -> Node:
    members, share = np.sort(rows).T, 1 if kind == "sum" else 1 / rows.shape[1]
    if kind == "max":
        return pair_by_pair(x, members, partial(layers.combine, "maximum"))
    if len(rows) == 1:
        return band_dense(x, rows, np.full(rows.shape, share), None, name or kind)
    return layers.affine(totals(x, members), share, 0, name)


def _within_bands(x: Symbolic, places: Sequence[int], make: Callable[[Node, int], Node]) -> Symbolic:
    """Applies a function for which the order of a band's features makes no difference."""
    for place in places:
        x = along_features(x, place, "normalises")
    order = [place for place in range(x.ndim) if place not in places] + list(places)
    moved = x.permute(order)
    rows = moved.columns.reshape(-1, math.prod(moved.shape[-len(places) :]))
    by_place = np.argsort(rows, kind="stable") + rows.shape[1] * np.arange(len(rows))[:, None]
    by_place = by_place[np.argsort(rows.min(1), kind="stable")].reshape(-1)
    node = make(take(x.node, rows.reshape(-1)[by_place]), len(rows))
    return replace(moved, node=node, columns=np.argsort(by_place).reshape(moved.columns.shape)).permute(
        np.argsort(order).tolist()
    )


def _running_total(x: Node) -> Node:
    assert x.clock is not None
    before = Delay((), x.width, x.clock, name="cumsum")
    total = layers.combine("add", before, x)
    before.connect(total)
    return total
