"""Convolution over time, over features, or over both."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import Array
from edge_gru_export.tracing.products import grouped_linear
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.retiming import unpack
from edge_gru_export.tracing.tensor import Operand, Symbolic, along_features, stored
from edge_gru_export.tracing.windows import Pads, Sizes, Slide, slides, unfold
from edge_gru_kernels.ports import TIME


def convolve(
    x: Symbolic,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Pads = 0,
    name: str = "",
) -> Symbolic:
    """`x` is (batch, channels, ...) and `weight` is (outputs, channels / groups, ...)."""
    kernel, shift = layers.floats(stored(weight)), None if bias is None else layers.floats(stored(bias))
    return _convolve(x, kernel, shift, list(slides(kernel.shape[2:], stride, dilation, padding)), name)


def convolve_transposed(
    x: Symbolic,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Pads = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    name: str = "",
) -> Symbolic:
    """`weight` is (channels, outputs / groups, ...), and `padding` is what is cut from the result.

    It is an ordinary convolution with the kernel reversed. A stride of s gives each position s results,
    each from every s-th tap, so no zero is multiplied.
    """
    given = layers.floats(stored(weight))
    kernel = given.reshape(groups, -1, *given.shape[1:]).swapaxes(1, 2)  # groups, outputs, channels, ...
    moves, crops = [], []
    extras = np.broadcast_to(output_padding, x.ndim - 2).tolist()
    is_same = padding in ("same", "same_lower")
    for axis, (slide, extra) in enumerate(
        zip(slides(given.shape[2:], stride, dilation, 0 if is_same else padding), extras, strict=True), 2
    ):
        if is_same:  # each position gives `stride` results
            excess = slide.span + extra - slide.stride
            before = max(excess + (padding == "same_lower"), 0) // 2
            slide = replace(slide, before=before, after=excess - before)
        if slide.stride == 1:
            kernel, reach = np.flip(kernel, axis + 1), slide.span - 1
            moves.append(
                Slide(slide.kernel, 1, slide.dilation, reach - slide.before, reach - slide.after + extra)
            )
            continue
        x.run.budget.spend(kernel.size // slide.kernel * (slide.span + slide.stride))
        kernel = _by_phase(kernel, axis + 1, slide)
        size, taps = x.shape[axis], kernel.shape[axis + 1]
        length = (size - 1) * slide.stride + slide.span - slide.before - slide.after + extra
        first, last = slide.before // slide.stride, (slide.before + length - 1) // slide.stride
        moves.append(Slide(taps, 1, 1, taps - 1 - first, last - size + 1))
        crops.append((axis, slide.stride, slide.before % slide.stride, length))
    outputs = given.shape[1]
    shift = (
        None
        if bias is None
        else np.tile(stored(bias).reshape(groups, outputs), kernel.shape[1] // outputs).reshape(-1)
    )
    y = _convolve(x, kernel.reshape(-1, *kernel.shape[2:]), shift, moves, name)
    for axis, step, start, length in reversed(crops):
        columns = y.columns.reshape(len(y.columns), groups, step, -1, *y.columns.shape[2:])
        if y.axes[axis] == TIME:
            phases = np.moveaxis(columns, 2, -1).reshape(len(columns), -1, *y.columns.shape[2:], step)
            y = unpack(y.rearranged(phases, (*y.axes, 0)), start, length)
            continue
        columns = np.moveaxis(columns, 2, axis + 2)
        sizes = [*y.columns.shape]
        sizes[1], sizes[axis] = sizes[1] // step, -1
        y = y.rearranged(columns.reshape(sizes).take(range(start, start + length), axis))
    return y


def unfold_patches(
    x: Symbolic, kernel: Sizes, stride: Sizes = 1, dilation: Sizes = 1, padding: Pads = 0
) -> Symbolic:
    """PyTorch's `unfold`: (batch, channels, ...) becomes (batch, channels * taps, ...)."""
    rank = x.ndim - 2
    moves = list(slides(np.broadcast_to(kernel, rank).tolist(), stride, dilation, padding))
    for time, bands in ((2, 3), (3, 2)) if rank == 2 else ():
        if x.axes[time] == TIME and replace(moves[time - 2], stride=1) == Slide(x.steps):  # every step
            patches = unfold(x, bands, moves[bands - 2]).transpose(bands, -1)
            return patches.reshape((x.shape[0], -1, patches.shape[-1]))
    patches = _patches(x, moves)
    return patches.reshape((*patches.shape[: rank + 1], -1)).move(-1, 1)


def _patches(x: Symbolic, moves: Sequence[Slide]) -> Symbolic:
    """(batch, ..., channels, taps...). Time goes first, so that its window holds nothing twice."""
    x, rank = along_features(x, 1, "convolves"), len(moves)
    order = sorted(range(rank), key=lambda place: x.axes[place + 2] != TIME)
    for place in order:
        x = unfold(x, place + 2, moves[place])
    return x.permute([0, *range(2, rank + 2), 1, *(rank + 2 + order.index(place) for place in range(rank))])


def _convolve(x: Symbolic, kernel: Array, bias: Array | None, moves: Sequence[Slide], name: str) -> Symbolic:
    groups, rest = divmod(x.shape[1], kernel.shape[1])
    if rest or len(kernel) % groups:
        raise Unsupported(f"takes {kernel.shape[1]} channels but gets {x.shape[1]}")
    patches = _patches(x, moves)
    grouped = patches.reshape((*patches.shape[: len(moves) + 1], groups, -1))
    return grouped_linear(grouped, kernel.reshape(groups, len(kernel) // groups, -1), bias, name).move(-1, 1)


def _by_phase(kernel: Array, axis: int, slide: Slide) -> Array:
    """Deals the taps out to `stride` kernels, reversed, whose outputs follow one another in each group."""
    taps = np.moveaxis(kernel, axis, -1)
    spread = np.zeros((*taps.shape[:-1], math.ceil(slide.span / slide.stride) * slide.stride))
    spread[..., : slide.span : slide.dilation] = taps
    phases = np.moveaxis(spread.reshape(*taps.shape[:-1], -1, slide.stride)[..., ::-1, :], -1, 1)
    return np.moveaxis(phases.reshape(len(kernel), -1, *phases.shape[3:]), -1, axis)
