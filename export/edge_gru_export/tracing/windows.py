"""Convolution, pooling, padding and cropping along time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import Activation, Affine, Array, Dense, Node, Padding, Window
from edge_gru_export.tracing.maths import elementwise
from edge_gru_export.tracing.products import linear
from edge_gru_export.tracing.refusals import NODE_SIZE, Unsupported
from edge_gru_export.tracing.statistics import reduce
from edge_gru_export.tracing.tensor import Operand, Symbolic, integers, pointwise, stored
from edge_gru_kernels.ports import TIME

Sizes = int | Sequence[int]  # one for all the axes that a window slides along, or one for each
# A name that `margins` knows; or sizes; or all the amounts before, and then all those after.
Margins = str | Sizes


class _Slide(NamedTuple):
    """How a window moves along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int


def margins(padding: str | int, span: int) -> tuple[int, int]:
    """The padding before and after, for a window that covers `span` steps."""
    if not isinstance(padding, str):
        return padding, padding
    same = (span - 1) // 2, span // 2
    return {"valid": (0, 0), "same": same, "same_lower": same[::-1], "causal": (span - 1, 0)}[padding]


def convolve(
    x: Symbolic,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Margins = 0,
    name: str = "",
) -> Symbolic:
    """`x` is (batch, channels, ...) and `weight` is (outputs, channels / groups, ...).

    The kernel slides along one axis. It spans any others, which then count as channels.
    """
    kernel, shift = stored(weight), None if bias is None else stored(bias)
    x.run.budget.spend(kernel.size * (x.shape[1] // kernel.shape[1] - 1))
    slides = dict(enumerate(_slides(kernel.shape[2:], stride, dilation, padding), 2))
    sliding = [
        axis for axis, slide in slides.items() if x.axes[axis] != slide.kernel or slide.before or slide.after
    ]
    if len(sliding) > 1:
        raise Unsupported(f"is a Conv{len(slides)}d that slides along the features")
    axis = sliding[0] if sliding else 2
    x, kernel = x.move(axis, -1), np.moveaxis(kernel, axis, -1)
    x, kernel = x.reshape((x.shape[0], -1, x.shape[-1])), kernel.reshape(len(kernel), -1, kernel.shape[-1])
    y = conv1d(x, kernel, shift, *slides[axis][1:], name, padding == "same")
    return y.reshape((*y.shape[:2], *(y.shape[2] if place == axis else 1 for place in slides)))


def pool(
    x: Symbolic,
    kind: Literal["max", "mean"],
    kernel: Sizes,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Margins = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    name: str = "",
) -> Symbolic:
    """Along each of the last axes in turn, as many as `kernel` has sizes."""
    sizes = integers(kernel)
    for axis, slide in enumerate(_slides(sizes, stride, dilation, padding), -len(sizes)):
        if slide.kernel > x.shape[axis] + slide.before + slide.after:
            raise Unsupported("pools more steps than there are")
        x.run.budget.spend(slide.kernel * (x.columns.size + NODE_SIZE))
        if slide != (1, 1, 1, 0, 0):
            x = pool1d(x.move(axis, -1), kind, *slide, ceil_mode, count_padding, name, padding == "same")
            x = x.move(-1, axis)
    return x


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
    bias: Array | None = None,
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

    def pooled(node: Node) -> Node:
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

    return pointwise(x, pooled)


def pad(
    x: Symbolic, axis: int, before: int, after: int, padding: Padding = "zeros", fill: float = 0
) -> Symbolic:
    """Along time or features. `fill` takes the place of the zeros."""
    if fill and padding == "zeros" and max(before, after) > 0:
        if not np.isfinite(fill):
            raise Unsupported("pads with infinity")
        return elementwise("add", pad(elementwise("subtract", x, fill), axis, before, after), fill)
    x.run.budget.spend(x.columns.size * (abs(before) + abs(after)))
    if x.axes[axis] == TIME or not (before or after):
        return pad_time(x, before, after, padding)
    if isinstance(x.axes[axis], str) or padding != "zeros" or min(before, after) < 0:
        raise Unsupported("pads an axis that is not time")
    widths = [(before, after) if place == axis % x.ndim else (0, 0) for place in range(x.ndim)]
    with_zero = replace(x, node=layers.concat([x.node, layers.constant(0)]))
    return with_zero.rearranged(np.pad(x.columns, widths, constant_values=x.node.width))


def _slides(kernel: Sequence[int], stride: Sizes, dilation: Sizes, padding: Margins) -> Iterator[_Slide]:
    strides, dilations = (np.broadcast_to(sizes, len(kernel)).tolist() for sizes in (stride, dilation))
    if padding == "same_lower" and max(strides) > 1:
        raise Unsupported("has auto_pad=SAME_LOWER with a stride")
    for axis, size in enumerate(kernel):
        ends: Any
        if isinstance(padding, str):
            ends = margins(padding, (size - 1) * dilations[axis] + 1)
        else:
            ends = np.resize(padding, (2, len(kernel)))[:, axis].tolist()
        yield _Slide(size, strides[axis], dilations[axis], *ends)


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
