"""Builds what is done to each band of a step. A band is given as the columns of a node that it reads."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.graph import layers
from edge_gru_export.graph.gathers import Picked, assemble, on_clock, resolve, side_by_side, take, with_zero
from edge_gru_export.graph.nodes import Array, BandDense, Columns, Constant, Dense, Depthwise, Node

DEPTHWISE_UNIT = 2.0**-16  # a Depthwise's weights are 16-bit multiples of it, whose sizes add up to 1 at most
_MOST_TAPS = 1024  # beyond this, a matrix is faster
_TAPS_AT_ONCE = 128  # they share 16 bits, which leaves them 62 dB
_FEW_TAPS = 8  # are added pair by pair, which takes no weights
_FEW_GROUPS = 4  # small ones make one matrix, whose zeros cost less than copying each input for each row
_LEAST_MATRIX = 192  # weights in a group; the records of a smaller one would take more room than it saves


def band_dense(
    x: Node,
    windows: Columns,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    name: str = "",
    gates: tuple[str, ...] = (),
) -> Node:
    """weight @ x[window] + bias for each row of `windows`.

    The weight's columns are put in the order in which x lies, so that as little as can be is copied first.
    """
    picked, matrix = _without_waste(resolve(x, windows), layers.floats(weight))
    shift = np.zeros(len(matrix)) if bias is None else layers.floats(bias)
    order, stride = _sliding_order(picked.picks)
    picked, matrix = Picked(picked.origins, picked.picks[:, order]), matrix[:, order]
    if len(windows) == 1:
        return Dense(
            (on_clock(assemble(picked, max(len(picked.origins), 8)), x.clock),),
            matrix,
            shift,
            gates,
            name=name,
        )
    source, stride = _slid(picked, stride)
    return BandDense((on_clock(source, x.clock),), matrix, shift, len(windows), stride, gates, name=name)


def grouped_dense(
    x: Node, windows: Columns, weight: Array, bias: Array | None = None, name: str = ""
) -> Node:
    """Gives (bands, groups, rows), from `windows` (bands, groups, columns) and a weight for each group."""
    (bands, groups, columns), rows = windows.shape, weight.shape[1]
    shift = np.zeros((groups, rows)) if bias is None else bias.reshape(groups, rows)
    if groups == 1:
        return band_dense(x, windows[:, 0], weight[0], shift[0], name)
    if rows > 1 and bands > 1 and groups <= _FEW_GROUPS and rows * columns < _LEAST_MATRIX:
        blocks = np.einsum("grc,gh->grhc", weight, np.eye(groups)).reshape(groups * rows, -1)
        return band_dense(x, windows.reshape(bands, -1), blocks, shift.reshape(-1), name)
    if (rows == 1 or rows * columns < _LEAST_MATRIX) and columns <= _MOST_TAPS:
        taps = np.repeat(windows, rows, 1).transpose(0, 2, 1)
        return depthwise(x, taps, weight.reshape(-1, columns).T, shift.reshape(-1), name)
    parts = [band_dense(x, windows[:, at], weight[at], shift[at], f"{name}.{at}") for at in range(groups)]
    return take(*side_by_side(parts, [np.arange(bands * rows).reshape(bands, rows)] * groups))


def depthwise(x: Node, windows: Columns, weight: Array, bias: ArrayLike = 0.0, name: str = "") -> Node:
    """`windows` is (bands, taps, channels) and `weight` (taps, channels). Gives (bands, channels).

    Each channel's weights are scaled to fill their 16 bits, and an Affine undoes that.
    """
    (bands, taps, channels), picked = windows.shape, resolve(x, windows)
    if taps == 1:
        return layers.affine(take(x, windows), np.tile(weight[0], bands), np.resize(bias, windows.size), name)
    if taps > _TAPS_AT_ONCE and np.ptp(weight, axis=0).any():  # equal weights are stored exactly
        halves = zip(np.array_split(windows, 2, 1), np.array_split(weight, 2), (bias, 0.0), strict=True)
        first, second = (depthwise(x, *half) for half in halves)
        return layers.combine("add", first, second, name)
    order, _ = _sliding_order(picked.picks[:, :, 0])
    picks = picked.picks[:, order].reshape(bands, -1)
    overlapping = (step for step in range(channels, picks.shape[1], channels) if _overlaps(picks, step))
    source, stride = _slid(Picked(picked.origins, picks), next(overlapping, picks.shape[1]))
    peaks = np.where(weight.any(0), np.abs(weight).max(0), 1)
    units = np.floor((2**16 - taps) / np.maximum(np.abs(weight).sum(0) / peaks, 2.001))
    scale = peaks / (units * DEPTHWISE_UNIT)
    summed = Depthwise((on_clock(source, x.clock),), weight[order] / scale, bands, stride)
    return layers.affine(summed, np.tile(scale, bands), np.resize(bias, summed.width), name)


def totals(x: Node, members: Columns, name: str = "") -> Node:
    """The sum of each column of `members`."""
    if len(members) <= _FEW_TAPS:
        return pair_by_pair(x, members, lambda a, b: layers.combine("add", a, b, name))
    if len(members) <= _MOST_TAPS:
        return depthwise(x, members[None], np.ones(members.shape), 0, name)
    parts = math.ceil(len(members) / _MOST_TAPS)
    padded = np.pad(members, [(0, -len(members) % parts), (0, 0)], constant_values=x.width)
    partial = totals(with_zero(x), padded.reshape(-1, parts * members.shape[1]))
    return totals(partial, np.arange(partial.width).reshape(parts, -1), name)


def pair_by_pair(x: Node, members: Columns, join: Callable[[Node, Node], Node]) -> Node:
    """Joins the members of each column into one, half with half."""
    while len(members) > 1:
        half = len(members) // 2
        joined = join(take(x, members[:half]), take(x, members[half : 2 * half]))
        x, columns = side_by_side([joined, x], [np.arange(joined.width), members[2 * half :].reshape(-1)])
        members = columns.reshape(-1, members.shape[1])
    return take(x, members)


def _without_waste(picked: Picked, weight: Array) -> tuple[Picked, Array]:
    """Merges the columns that are the same in every band, and drops one that only ever reads padding."""
    picks, which = np.unique(picked.picks, axis=1, return_inverse=True)
    merged = np.zeros((picks.shape[1], len(weight)))
    np.add.at(merged, which.reshape(-1), weight.T)
    kept = np.ones(len(merged), bool)
    if isinstance(last := picked.origins[-1], Constant) and len(merged) > 1:
        zeros = sum(origin.width for origin in picked.origins[:-1]) + np.flatnonzero(last.value == 0)
        kept &= ~np.isin(picks, zeros).all(0)
    return Picked(picked.origins, picks[:, kept]), merged[kept].T


def _sliding_order(picks: Columns) -> tuple[Columns, int]:
    """An order of the columns in which each band's window goes on from the last, and by how many."""
    by_place = np.argsort(picks[len(picks) // 2], kind="stable")
    if len(picks) == 1:
        return by_place, len(by_place)
    # A chain is the columns through which one feature passes, from band to band.
    earlier = {picks[:-1, column].tobytes(): int(column) for column in by_place}
    follows = {int(column): earlier.pop(picks[1:, column].tobytes(), None) for column in by_place}
    followers = set(follows.values())
    chains = [[column] for column in follows if column not in followers]
    for chain in chains:
        while (after := follows[chain[-1]]) is not None:
            chain.append(after)
    chains.sort(key=len, reverse=True)
    order = np.array(
        [
            chain[link]
            for link in range(len(chains[0]) if chains else 0)
            for chain in chains
            if link < len(chain)
        ],
        np.intp,
    )
    if len(order) == len(by_place) and _overlaps(picks[:, order], len(chains)):
        return order, len(chains)
    return by_place, len(by_place)


def _overlaps(picks: Columns, stride: int) -> bool:
    return np.array_equal(picks[1:, : picks.shape[1] - stride], picks[:-1, stride:])


def _slid(picked: Picked, stride: int) -> tuple[Node, int]:
    """A node over which the windows slide, and their stride. It is a slice, wherever they lie in one."""
    picks = picked.picks
    step = int(picks[1, 0] - picks[0, 0]) if len(picks) > 1 else stride
    in_place = picks[0, 0] + np.add.outer(np.arange(len(picks)) * step, np.arange(picks.shape[1]))
    if step > 0 and len(picked.origins) == 1 and np.array_equal(picks, in_place):
        return assemble(Picked(picked.origins, np.arange(picks[0, 0], picks[-1, -1] + 1))), step
    return assemble(Picked(picked.origins, np.append(picks[0], picks[1:, -stride:]))), stride
