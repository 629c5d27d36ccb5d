"""Convolution, pooling, padding and cropping along time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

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


@dataclass(frozen=True)
class _Slide:
    """How a window moves along one axis."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    centred: bool = False  # TensorFlow's "same": with a stride, the length decides how the padding is split

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def pads(self) -> bool:
        return bool(self.before or self.after)

    def over(self, x: Node, padding: Padding = "zeros") -> Window:
        """Takes in padding that was added just before, so that a causal layer keeps its input's clock."""
        window = Window((x,), self.kernel, self.stride, self.dilation, self.before, self.after, padding)
        if self.centred and self.stride > 1:
            return replace(window, anchor="centre")
        if (
            isinstance(x, Window)
            and x.only_pads
            and min(x.before, x.after, self.before, self.after) >= 0
            and (not self.pads or x.padding == padding == "zeros")
        ):
            before, after = self.before + x.before, self.after + x.after
            return replace(window, sources=x.sources, before=before, after=after, padding=x.padding)
        return window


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
    kernel, shift = layers.floats(stored(weight)), None if bias is None else stored(bias)
    x.run.budget.spend(kernel.size * (x.shape[1] // kernel.shape[1] - 1))
    slides = dict(enumerate(_slides(kernel.shape[2:], stride, dilation, padding), 2))
    sliding = [axis for axis, slide in slides.items() if x.axes[axis] != slide.kernel or slide.pads]
    if len(sliding) > 1:
        raise Unsupported(f"is a Conv{len(slides)}d that slides along the features")
    axis = sliding[0] if sliding else 2
    x, kernel = x.move(axis, -1), np.moveaxis(kernel, axis, -1)
    x, kernel = x.reshape((x.shape[0], -1, x.shape[-1])), kernel.reshape(len(kernel), -1, kernel.shape[-1])
    y = _convolve_last(x, kernel, shift, slides[axis], name)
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
        if slide.kernel == x.shape[axis] and not slide.pads:
            x = reduce(x, kind, axis, True, name)
        elif x.axes[axis] == TIME:
            x = pointwise(x, partial(_pooled, kind, slide, ceil_mode, count_padding, name))
        elif slide.kernel > 1 or slide.stride > 1 or slide.pads:
            raise Unsupported("pools along an axis that is not time")
    return x


def pad(
    x: Symbolic, axis: int, before: int, after: int, padding: Padding = "zeros", fill: float = 0
) -> Symbolic:
    """Along features; or along time, where negative amounts crop. `fill` takes the place of the zeros."""
    if fill and padding == "zeros" and max(before, after) > 0:
        if not np.isfinite(fill):
            raise Unsupported("pads with infinity")
        return elementwise("add", pad(elementwise("subtract", x, fill), axis, before, after), fill)
    x.run.budget.spend(x.columns.size * (max(before, 0) + max(after, 0)))
    if not (before or after):
        return x
    if x.axes[axis] == TIME:
        slide = _Slide(before=before, after=after)
        return pointwise(x, lambda node: _unpadded(node, before, after) or slide.over(node, padding))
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
        if isinstance(padding, str):
            before, after = margins(padding, (size - 1) * dilations[axis] + 1)
        else:
            before, after = np.resize(padding, (2, len(kernel)))[:, axis].tolist()
        yield _Slide(size, strides[axis], dilations[axis], before, after, padding == "same")


def _convolve_last(x: Symbolic, kernel: Array, bias: Array | None, slide: _Slide, name: str) -> Symbolic:
    batch, channels, steps = x.axes
    if steps == TIME and x.columns.size == channels:
        return x.run.tensor(
            layers.conv1d(slide.over(x.vector()), kernel, bias, name), (batch, len(kernel), TIME)
        )
    if steps != TIME and channels == kernel.shape[1] and not slide.pads:
        if slide.kernel == slide.stride == 1:
            return linear(x.transpose(1, 2), kernel[..., 0], bias, name).transpose(1, 2)
        if steps == slide.span:  # one output from a buffer of recent steps, as streaming models keep
            taps = x.rearranged(x.columns[..., :: slide.dilation]).reshape((x.shape[0], -1))
            return linear(taps, kernel.reshape(len(kernel), -1), bias, name).unsqueeze(-1)
    raise Unsupported("convolves along an axis that is not time")


def _pooled(kind: str, slide: _Slide, ceil_mode: bool, count_padding: bool, name: str, x: Node) -> Node:
    # A last, partial window must start inside the sequence.
    overhang = min(slide.stride - 1, slide.span - 1 - slide.after) if ceil_mode else 0
    reach = replace(slide, after=slide.after + overhang)
    if kind == "max":
        if slide.dilation > 1 and reach.pads:
            raise Unsupported("pools with both padding and dilation")
        return layers.max_pool(reach.over(x, "replicate"), name)
    if overhang and count_padding and slide.pads:
        raise Unsupported("averages with both ceil_mode and counted padding")
    average = layers.average_pool(reach.over(x), name)
    if not overhang and (count_padding or not slide.pads):
        return average
    ones = layers.affine(layers.columns(x, 0, 1), 0, 1)
    return layers.combine("divide", average, layers.average_pool(reach.over(ones)), name)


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
