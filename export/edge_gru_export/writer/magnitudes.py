"""Makes one operation of a frame's window, its Fourier transform and the sizes of the bins."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.graph.signals import radices
from edge_gru_export.writer.emitter import Emitter
from edge_gru_export.writer.program import Value
from edge_gru_kernels.states import padded

_FOLD = 16  # samples in a column of the frame, and runs in a block
_ROW_FREQUENCIES = np.array([0, 12, 14, 6, 1, 5, 9, 13, 8])
_FACTOR_BITS = 30
_NEARLY = 1 - 2**-22  # a window often sums to a power of two, and a bin that just passes its limit saturates


@dataclass(frozen=True)
class Magnitudes:
    """abs(rfft(frame * window, size))[bins]"""

    frame: Node
    window: Array
    size: int
    bins: range
    inner: frozenset[Node]  # which then have no values


def find_magnitudes(graph: Graph) -> dict[Node, Magnitudes]:
    """The norms of spectra that nothing else reads."""
    return {node: found for node in graph.nodes if (found := _magnitudes_behind(graph, node))}


def lower_magnitudes(emit: Emitter, fused: Magnitudes, frame: Value) -> Value:
    if not isinstance(fused.frame, g.Window):  # whose mantissas fill their words already
        frame = emit.make("CONCAT", frame.width, (frame,), count=1, values_at=[frame])
    plan = _plan(fused.size)
    rise = _window_exponent(fused.window, fused.size, plan.lost)
    window = np.pad(np.ldexp(fused.window, -rise), (0, padded(frame.width) - frame.width))
    factors = 4 * np.rint(np.ldexp(np.append(window, plan.twiddles), _FACTOR_BITS))
    out = emit.make(
        "MAGNITUDES",
        len(fused.bins),
        (frame,),
        size=fused.size,
        factors_at=factors.astype("<i4").tobytes(),
        places_at=plan.places[fused.bins].astype("<u4").tobytes(),
        exponent=rise + plan.lost,
    )
    out.spare = plan.words - out.width
    return out


def _magnitudes_behind(graph: Graph, node: Node) -> Magnitudes | None:
    if not (isinstance(node, g.Hypot) and node.order == 2):
        return None
    (spectrum, low, inner), (other, high, more) = sorted(map(_sliced, node.sources), key=lambda part: part[1])
    if not (isinstance(spectrum, g.Fourier) and spectrum is other and high - low == spectrum.width // 2):
        return None
    inner |= more | {spectrum}
    if spectrum.size % _FOLD or not all(_is_read_only_by(graph, each, inner | {node}) for each in inner):
        return None
    frame, window = spectrum.source, np.ones(spectrum.source.width)
    if isinstance(frame, g.Affine) and not frame.shift.any() and _is_read_only_by(graph, frame, inner):
        window, inner, frame = window * frame.scale, inner | {frame}, frame.source
    return Magnitudes(frame, window, spectrum.size, range(low, low + node.width), frozenset(inner))


def _sliced(node: Node) -> tuple[Node, int, set[Node]]:
    """The whole that a node is part of, where it starts in that, and the slices between."""
    start, slices = 0, set[Node]()
    while isinstance(node, g.Slice):
        slices.add(node)
        start, node = start + node.start, node.source
    return node, start, slices


def _is_read_only_by(graph: Graph, node: Node, readers: set[Node]) -> bool:
    return readers.issuperset(graph.users[node]) and all(end.node is not node for end in graph.outputs)


def _window_exponent(window: Array, size: int, lost: int) -> int:
    """Of 30-bit samples, no column's sum may pass 30 bits, nor a bin 29. No factor may pass a quarter."""
    sizes = np.pad(np.abs(window), (0, size - len(window))).reshape(_FOLD, -1)
    sums = max(sizes.sum(0).max(), math.ldexp(sizes.sum(), 1 - lost))
    return math.frexp(max(sums * _NEARLY, math.nextafter(4 * sizes.max(), 0)))[1]


@dataclass(frozen=True)
class _Plan:
    twiddles: Array
    places: NDArray[np.int64]  # of each bin
    lost: int  # bits, in all the passes
    words: int  # that the runtime works in


@cache
def _plan(size: int) -> _Plan:
    columns = size // _FOLD
    length = columns if columns % _FOLD else _FOLD
    in_row = columns // length
    across, frequencies, lost_across = _passes(_ROW_FREQUENCIES, _FOLD, in_row)
    count = (17 * in_row + 1) // 2  # the last row's later half mirrors its first
    along, frequencies, lost_along = _passes(np.resize(frequencies, padded(count)), size // length, length)
    blocks = along.reshape(padded(count) // _FOLD, _FOLD, -1).swapaxes(1, 2)
    run, point = np.indices((count, length))
    places = np.empty(size // 2 + 1, np.int64)
    places[np.minimum(frequencies, size - frequencies)[:count]] = (
        run // _FOLD * length + point
    ) * _FOLD + run % _FOLD
    words = 2 * (len(_ROW_FREQUENCIES) * padded(columns) + padded(count) * length)
    return _Plan(np.append(across, blocks), places, lost_across + lost_along, words)


def _passes(first: NDArray[np.int64], done: int, points: int) -> tuple[Array, NDArray[np.int64], int]:
    """For transforms in place of frequencies out of `done`: each one's twiddles, the frequencies of its
    results, and the bits that it loses."""
    frequencies, turns, lost = first[:, None], [np.empty((len(first), 0), complex)], 0
    for radix in radices(points):
        bits, legs = 2 + (radix == 5), np.arange(radix)
        angles = frequencies[..., None] * legs[1:] / (done * radix)
        turns.append(np.exp(-2j * np.pi * angles).reshape(len(first), -1) / 2**bits)
        frequencies = (frequencies[..., None] + done * legs).reshape(len(first), -1)
        done, lost = done * radix, lost + bits
    return np.hstack(turns).view(np.float64), frequencies, lost
