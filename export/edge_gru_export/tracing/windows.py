"""Windows that slide along time or along features: pooling, padding and cropping."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.gathers import resolve, take, with_zero
from edge_gru_export.graph.nodes import Node, Padding, Unpack, Window
from edge_gru_export.tracing.maths import elementwise, power
from edge_gru_export.tracing.refusals import NODE_SIZE, Unsupported
from edge_gru_export.tracing.retiming import at_retimings, cropped
from edge_gru_export.tracing.statistics import reduce
from edge_gru_export.tracing.tensor import Symbolic, along_features, integers, pointwise
from edge_gru_kernels.ports import TIME

Sizes = int | Sequence[int]  # one for all the axes that a window slides along, or one for each
# A name that `margins` knows; or sizes; or all the amounts before, and then all those after.
Pads = str | Sizes
_TOO_LARGE = "has a window that is larger than its input"
_NUMPY_PADDINGS: dict[Padding, Any] = {"replicate": "edge", "reflect": "reflect", "circular": "wrap"}


@dataclass(frozen=True)
class Slide:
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

    @property
    def stands_still(self) -> bool:
        return self.kernel == self.stride == 1 and not self.pads

    def margins(self, size: int) -> tuple[int, int]:
        if not self.centred:
            return self.before, self.after
        total = max(self.span - (size - 1) % self.stride - 1, 0)
        return total // 2, total - total // 2

    def over(self, x: Node, padding: Padding = "zeros") -> Window:
        """Takes in padding that was added just before, so that a causal layer keeps its input's clock."""
        window = Window((x,), self.kernel, self.stride, self.dilation, self.before, self.after, padding)
        if self.centred and self.stride > 1:
            return replace(window, anchor="centre")
        padded, *others = (picked := resolve(x)).origins
        if padded is not x and not others and isinstance(padded, Window) and padded.only_pads:
            x = replace(padded, sources=(take(padded.source, picked.picks),))  # some of its features
        if (
            isinstance(x, Window)
            and x.only_pads
            and min(x.before, self.before, self.after) >= 0
            and (x.after >= 0 or (self.kernel == self.stride == 1 and not self.after))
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


def pool(
    x: Symbolic,
    kind: Literal["max", "mean"],
    kernel: Sizes,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Pads = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    name: str = "",
) -> Symbolic:
    """Along each of the last axes in turn, as many as `kernel` has sizes."""
    sizes = integers(kernel)
    for axis, slide in enumerate(slides(sizes, stride, dilation, padding), -len(sizes)):
        if slide.kernel > x.shape[axis] + slide.before + slide.after:
            raise Unsupported("pools more steps than there are")
        x.run.budget.spend(slide.kernel * (x.columns.size + NODE_SIZE))
        if slide.stands_still:
            continue
        if slide.kernel == x.shape[axis] and not slide.pads:
            x = reduce(x, kind, axis, True, name)
        elif x.axes[axis] == TIME:
            x = pointwise(x, partial(_pooled, kind, slide, ceil_mode, count_padding, name))
        else:
            bands = along_features(x, axis, "pools").move(axis, -1)
            x = _pool_bands(bands, kind, slide, ceil_mode, count_padding, name).move(-1, axis)
    return x


def pad(
    x: Symbolic, axis: int, before: int, after: int, padding: Padding = "zeros", fill: float = 0
) -> Symbolic:
    """Negative amounts crop. `fill` takes the place of the zeros."""
    if fill and padding == "zeros" and max(before, after) > 0:
        if not np.isfinite(fill):
            raise Unsupported("pads with infinity")
        return elementwise("add", pad(elementwise("subtract", x, fill), axis, before, after), fill)
    x.run.budget.spend(x.columns.size * (max(before, 0) + max(after, 0)))
    if not (before or after):
        return x
    if x.axes[axis] == TIME:
        slide, shortened = Slide(before=before, after=after), partial(_unpadded, before, after)
        if max(before, after) > 0:
            return pointwise(x, lambda node: slide.over(node, padding))
        return pointwise(x, lambda node: at_retimings(node, shortened) or slide.over(node, padding))
    x = along_features(x, axis, "pads")
    columns = x.columns.take(range(max(-before, 0), x.shape[axis] + min(after, 0)), axis)
    widths = [
        (max(before, 0), max(after, 0)) if place == axis % x.ndim else (0, 0) for place in range(x.ndim)
    ]
    if padding != "zeros":
        return x.rearranged(np.pad(columns, widths, _NUMPY_PADDINGS[padding]))
    return replace(x, node=with_zero(x.node)).rearranged(
        np.pad(columns, widths, constant_values=x.node.width)
    )


def slides(kernel: Sequence[int], stride: Sizes, dilation: Sizes, padding: Pads) -> Iterator[Slide]:
    strides, dilations = (np.broadcast_to(sizes, len(kernel)).tolist() for sizes in (stride, dilation))
    if padding == "same_lower" and max(strides) > 1:
        raise Unsupported("has auto_pad=SAME_LOWER with a stride")
    for axis, size in enumerate(kernel):
        if isinstance(padding, str):
            before, after = margins(padding, (size - 1) * dilations[axis] + 1)
        else:
            before, after = np.resize(padding, (2, len(kernel)))[:, axis].tolist()
        yield Slide(size, strides[axis], dilations[axis], before, after, padding == "same")


def unfold(x: Symbolic, axis: int, slide: Slide) -> Symbolic:
    """The windows along an axis, with their taps on a new last axis."""
    kernel, stride, dilation = slide.kernel, slide.stride, slide.dilation
    if slide.stands_still:
        return x.unsqueeze(-1)
    x.run.budget.spend(x.columns.size * kernel // stride)
    if x.axes[axis] == TIME:
        seen = pointwise(x, slide.over).unsqueeze(-1)
        if seen.steps < 1:
            raise Unsupported(_TOO_LARGE)
        return seen.rearranged(seen.columns + np.arange(kernel) * (seen.node.width // kernel))
    x = pad(along_features(x, axis, "slides"), axis, *slide.margins(x.shape[axis]))
    if x.shape[axis] < slide.span:
        raise Unsupported(_TOO_LARGE)
    windows = np.lib.stride_tricks.sliding_window_view(x.columns, slide.span, axis)[..., ::dilation]
    return x.rearranged(windows.take(range(0, windows.shape[axis], stride), axis), (*x.axes, 0))


def norm_pool(
    x: Symbolic, order: float, kernel: Sizes, stride: Sizes, padding: Pads = 0, name: str = ""
) -> Symbolic:
    """The `order`th root of the sum of each window's `order`th powers."""
    means = pool(power(x, order), "mean", kernel, stride, 1, padding, name=name)
    return power(elementwise("multiply", means, math.prod(integers(kernel))), 1 / order)


def _pool_bands(
    x: Symbolic, kind: Literal["max", "mean"], slide: Slide, ceil_mode: bool, count_padding: bool, name: str
) -> Symbolic:
    """Along the last axis, which is one of features."""
    before, after = slide.margins(x.shape[-1])
    overhang = min(slide.stride - 1, slide.span - 1 - after) if ceil_mode else 0
    places = np.arange(-before, x.shape[-1] + after + overhang)
    places = np.lib.stride_tricks.sliding_window_view(places, slide.span)[:: slide.stride, :: slide.dilation]
    is_real = (places >= 0) & (places < x.shape[-1])
    if kind == "max":  # a tap in the padding repeats a real one
        places = np.where(is_real, places, np.where(is_real, places, 0).max(1, keepdims=True))
        return reduce(x.rearranged(x.columns[..., places], (*x.axes, 0)), "max", -1, False, name)
    padded = pad(x, -1, before, after + overhang)
    sums = reduce(padded.rearranged(padded.columns[..., places + before], (*x.axes, 0)), "sum", -1)
    return elementwise(
        "divide", sums, (places < x.shape[-1] + after if count_padding else is_real).sum(1), name
    )


def _pooled(kind: str, slide: Slide, ceil_mode: bool, count_padding: bool, name: str, x: Node) -> Node:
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


def _unpadded(before: int, after: int, x: Node) -> Node | None:
    """Crops by padding less: padding both ends and cutting one off is how many spell a causal layer."""
    if isinstance(x, Unpack):
        return cropped(x, before, after)
    if isinstance(x, Window) and x.is_plain and x.stride == 1 and -x.before <= before and -x.after <= after:
        return replace(x, before=x.before + before, after=x.after + after)
    return None
