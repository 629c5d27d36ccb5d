"""Convolution, pooling, padding and cropping along time."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import Activation, Affine, Dense, Node, Padding, Window
from edge_gru_export.tracing.maths import linear, pointwise, reduce
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import Symbolic
from edge_gru_kernels.ports import TIME


def window(
    x: Node,
    kernel: int = 1,
    stride: int = 1,
    dilation: int = 1,
    before: int = 0,
    after: int = 0,
    padding: Padding = "zeros",
    centred: bool = False,
) -> Window:
    """Takes in padding that was added just before, so that a causal layer keeps its input's clock.

    `centred` is TensorFlow's "same": with a stride, how the padding is split depends on the length.
    """
    if centred and stride > 1:
        return Window((x,), kernel, stride, dilation, before, after, padding, "centre")
    if (
        isinstance(x, Window)
        and x.only_pads
        and min(x.before, x.after, before, after) >= 0
        and (not (before or after) or x.padding == padding == "zeros")
    ):
        return Window(x.sources, kernel, stride, dilation, before + x.before, after + x.after, x.padding)
    return Window((x,), kernel, stride, dilation, before, after, padding)


def pad_time(x: Symbolic, before: int, after: int, padding: Padding = "zeros") -> Symbolic:
    """Negative amounts crop."""
    if not (before or after):
        return x
    return pointwise(
        x, lambda node: _unpadded(node, before, after) or window(node, 1, 1, 1, before, after, padding)
    )


def conv1d(
    x: Symbolic,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int = 1,
    dilation: int = 1,
    before: int = 0,
    after: int = 0,
    name: str = "",
    centred: bool = False,
) -> Symbolic:
    """`x` is (batch, channels, time) and `weight` is (outputs, channels / groups, kernel)."""
    kernel = layers.floats(weight)
    if x.axes[-1] != TIME and kernel.shape[1:] == (x.shape[-2], 1) and (stride, before, after) == (1, 0, 0):
        return linear(x.transpose(-1, -2), kernel[..., 0], bias, name).transpose(-1, -2)
    if x.axes[-1] == TIME and x.columns.size == x.axes[-2]:
        seen = window(x.vector(), kernel.shape[-1], stride, dilation, before, after, centred=centred)
        return x.run.tensor(layers.conv1d(seen, kernel, bias, name), (*x.axes[:-2], len(kernel), TIME))
    if (
        x.axes[-1] != (kernel.shape[-1] - 1) * dilation + 1
        or before
        or after
        or x.axes[-2] != kernel.shape[1]
    ):
        raise Unsupported("convolves along an axis that is not time")
    # One output from a buffer of recent steps, as streaming models keep.
    taps = x.rearranged(x.columns[..., ::dilation])
    flat = taps.reshape((*taps.shape[:-2], -1))
    return linear(flat, kernel.reshape(len(kernel), -1), bias, name).unsqueeze(-1)


def pool1d(
    x: Symbolic,
    kind: Literal["max", "mean"],
    kernel: int,
    stride: int,
    dilation: int = 1,
    before: int = 0,
    after: int = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    name: str = "",
    centred: bool = False,
) -> Symbolic:
    """Along the last axis, which is time."""
    if kernel == x.shape[-1] and not (before or after):
        return reduce(x, kind, [-1], True, name)
    if x.axes[-1] != TIME:
        raise Unsupported("pools along an axis that is not time")
    span = (kernel - 1) * dilation + 1
    # A last, partial window must start inside the sequence.
    overhang = min(stride - 1, span - 1 - after) if ceil_mode else 0
    if kind == "max" and dilation > 1 and (before or after or overhang):
        raise Unsupported("pools with both padding and dilation")
    if kind == "mean" and overhang and count_padding and (before or after):
        raise Unsupported("averages with both ceil_mode and counted padding")

    def pool(node: Node) -> Node:
        geometry = (kernel, stride, dilation, before, after + overhang)
        if kind == "max":
            return layers.max_pool(window(node, *geometry, "replicate", centred), name)
        average = layers.average_pool(window(node, *geometry, "zeros", centred), name)
        if not overhang and (count_padding or not (before or after)):
            return average
        ones = layers.affine(layers.columns(node, 0, 1), 0, 1)
        return layers.combine(
            "divide", average, layers.average_pool(window(ones, *geometry, "zeros", centred)), name
        )

    return pointwise(x, pool)


def pad(x: Symbolic, axis: int, before: int, after: int, padding: Padding = "zeros") -> Symbolic:
    """Along time or features."""
    if x.axes[axis] == TIME or not (before or after):
        return pad_time(x, before, after, padding)
    if isinstance(x.axes[axis], str) or padding != "zeros" or min(before, after) < 0:
        raise Unsupported("pads an axis that is not time")
    widths = [(before, after) if place == axis % x.ndim else (0, 0) for place in range(x.ndim)]
    with_zero = replace(x, node=layers.concat([x.node, layers.constant(0)]))
    return with_zero.rearranged(np.pad(x.columns, widths, constant_values=x.node.width))


def _unpadded(x: Node, before: int, after: int) -> Node | None:
    """Crops by padding less: padding both ends and cutting one off is how many spell a causal layer."""
    if (
        isinstance(x, Window)
        and x.is_plain
        and x.stride == 1
        and -x.before <= before <= 0
        and -x.after <= after <= 0
    ):
        return replace(x, before=x.before + before, after=x.after + after)
    if isinstance(x, Dense | Affine | Activation) and (source := _unpadded(x.source, before, after)):
        return replace(x, sources=(source,))
    return None
