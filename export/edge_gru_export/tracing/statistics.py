"""Operations along an axis: reductions, running sums, softmax and normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import Delay, Node, Reduce, Softmax
from edge_gru_export.tracing.broadcast import step_count
from edge_gru_export.tracing.maths import activation, add, clip, elementwise, multiply, power, square_root
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import (
    Operand,
    Symbolic,
    along_features,
    integers,
    over_features,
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
    for place in places:
        if x.axes[place] == TIME:
            timeless = tuple(1 if axis == TIME else axis for axis in x.axes)
            x = replace(pointwise(x, lambda node: _over_time(node, kind, name)), axes=timeless)
        elif x.axes[place] != 1:
            reduced = over_features(x, [place], lambda node: _of_vector(node, kind, name), "reduces")
            x = reduced.move(-1, place)
    return x if keepdims or not places else x.squeeze(places)


def variance(x: Symbolic, axes: Along, correction: float = 0, keepdims: bool = False) -> Symbolic:
    """The sum of squares is divided by their number less `correction`."""
    squares = power(elementwise("subtract", x, reduce(x, "mean", axes, True)), 2)
    sizes = [step_count(x) if x.axes[place] == TIME else x.shape[place] for place in _places(x, axes)]
    return elementwise("divide", reduce(squares, "sum", axes, keepdims), add(multiply(*sizes), -correction))


def norm(x: Symbolic, order: Any, axes: Along, keepdims: bool = False, name: str = "") -> Symbolic:
    if order == 2:
        return square_root(reduce(power(x, 2), "sum", axes, keepdims, name))
    if order not in (1, math.inf):
        raise Unsupported(f"takes the {order}-norm")
    return reduce(activation(x, "abs"), "sum" if order == 1 else "max", axes, keepdims, name)


def cumulative_sum(x: Symbolic, axis: int) -> Symbolic:
    if x.axes[axis] == TIME:
        return pointwise(x, _running_total)
    x.run.budget.spend(x.shape[axis] ** 2)
    triangle = np.tri(x.shape[axis])
    return over_features(x, [axis], lambda node: layers.dense(node, triangle, None, "cumsum")).move(-1, axis)


def softmax(x: Symbolic, axis: int, log: bool = False, name: str = "") -> Symbolic:
    if x.axes[axis] != TIME:
        return over_features(x, [axis], lambda v: Softmax((v,), log, name=name), "normalises").move(-1, axis)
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
    scale, shift = 1.0 if weight is None else stored(weight), 0.0 if bias is None else stored(bias)
    order = [place for place in range(x.ndim) if place not in places] + places
    y = over_features(
        x, places, lambda v: layers.layer_norm(v, scale, shift, epsilon, centre, name), "normalises"
    )
    return y.reshape([x.shape[place] for place in order]).permute(np.argsort(order).tolist())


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
    channel = np.indices(x.columns.shape)[1].reshape(-1)
    mean, variance, weight, bias = (v[channel] for v in (mean, variance, weight, bias))
    return x.holding(layers.batch_norm(x.vector(), mean, variance, weight, bias, epsilon, name))


def _places(x: Symbolic, axes: Along) -> list[int]:
    return sorted({axis % x.ndim for axis in (range(x.ndim) if axes is None else integers(axes))})


def _over_time(x: Node, kind: Reduction, name: str) -> Node:
    if kind == "mean":
        return layers.mean_over_time(x, name)
    return Reduce((x,), "sum" if kind == "sum" else "max", name=name)


def _of_vector(x: Node, kind: Reduction, name: str) -> Node:
    if kind == "max":
        while x.width > 1:  # the halves overlap where the width is odd
            half = (x.width + 1) // 2
            x = layers.combine(
                "maximum", layers.columns(x, 0, half), layers.columns(x, x.width - half, x.width)
            )
        return x
    return layers.dense(x, np.full((1, x.width), 1 if kind == "sum" else 1 / x.width), None, name or kind)


def _running_total(x: Node) -> Node:
    assert x.clock is not None
    before = Delay((), x.width, x.clock, name="cumsum")
    total = layers.combine("add", before, x)
    before.connect(total)
    return total
