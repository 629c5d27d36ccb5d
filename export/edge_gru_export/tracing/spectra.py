"""Fourier transforms of a frame, and short-time ones of a signal. The conventions are NumPy's."""

from __future__ import annotations

from functools import partial

import numpy as np

from edge_gru_export.graph import layers, signals
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.gathers import take
from edge_gru_export.graph.nodes import Array, Columns, Node
from edge_gru_export.tracing import complex_numbers as c
from edge_gru_export.tracing.complex_numbers import Complex
from edge_gru_export.tracing.indexing import gather
from edge_gru_export.tracing.maths import elementwise, multiply
from edge_gru_export.tracing.retiming import given_length, overlap_add, unpack
from edge_gru_export.tracing.tensor import Symbolic, along_features, over_bands
from edge_gru_export.tracing.windows import Slide, pad, unfold

_TRANSFORMS = "takes a Fourier transform"
_LEAST_ENVELOPE = 3e-6  # the root of what PyTorch refuses to divide by


def rfft(x: Symbolic, axis: int, size: int, name: str = "") -> Complex:
    def transform(node: Node, rows: Columns) -> Node:
        return layers.concat([part for row in rows for part in signals.spectrum(take(node, row), size, name)])

    both = over_bands(x, [axis], transform, _TRANSFORMS)
    pairs = both.reshape((*both.shape[:-1], 2, -1)).move(-1, axis % x.ndim)
    return Complex(pairs)


def irfft(z: Complex | Symbolic, axis: int, size: int, name: str = "") -> Symbolic:
    def transform(node: Node, rows: Columns) -> Node:
        halves = ([take(node, half) for half in row.reshape(2, -1)] for row in rows)
        return layers.concat(
            [signals.inverse_spectrum(real, imaginary, size, name) for real, imaginary in halves]
        )

    axis %= len(z.shape)
    pairs = _resized(c.from_parts(*c.parts(z)).pairs, axis, size // 2 + 1)
    return over_bands(pairs, [-1, axis], transform, _TRANSFORMS).move(-1, axis)


def fft(z: Complex | Symbolic, axis: int, size: int, name: str = "") -> Complex:
    """All the bins. Those of a real frame mirror the first half."""
    if isinstance(z, Complex):
        real, imaginary = (fft(part, axis, size, name) for part in c.parts(z) if isinstance(part, Symbolic))
        return c.add(real, c.multiply(imaginary, 1j))
    axis, bins = axis % z.ndim, np.arange(size)
    mirrored = Complex(gather(rfft(z, axis, size, name).pairs, axis, np.minimum(bins, size - bins)))
    signs = np.where(2 * bins > size, -1, 1).reshape(-1, *[1] * (z.ndim - axis - 1))
    cosines, sines = c.parts(mirrored)
    return c.from_parts(cosines, multiply(sines, signs))


def ifft(z: Complex | Symbolic, axis: int, size: int, name: str = "") -> Complex:
    forward = fft(c.conjugate(z) if isinstance(z, Complex) else z, axis, size, name)
    return c.divide(c.conjugate(forward), size)


def stft(x: Symbolic, window: Array, hop: int, onesided: bool = True, name: str = "") -> Complex:
    """The last axis becomes frames and bins. Nothing is padded."""
    frames = elementwise("multiply", unfold(x, x.ndim - 1, Slide(len(window), hop)), window)
    return (rfft if onesided else fft)(frames, -1, len(window), name)


def istft(
    z: Complex, window: Array, hop: int, before: int, length: int | None, gain: float = 1, name: str = ""
) -> Symbolic:
    """Undoes `stft`. It drops the first `before` samples, and without a `length` as many at the end."""
    frames = elementwise("multiply", irfft(z, -1, len(window), name), gain)
    channels = frames.columns.size // len(window)
    hops = overlap_add(frames, hop, partial(_fitted_hops, np.repeat(window, channels), before * channels))
    if length is None:
        return unpack(hops, before, (frames.steps - 1) * hop + len(window) - 2 * before)
    return unpack(hops, before, length, given_length(frames, length))


def _fitted_hops(window: Array, before: int, frames: Node, hop: int) -> Node:
    """The overlap-add of windowed frames, over that of the window's squares.

    Either sum has too wide a range to be stored where the last window fades. So the first is kept divided by
    the root of the second, and each frame is mixed in by shares of at most 1.
    """
    if len(window) <= hop:
        inverse = window / np.maximum(np.abs(window), _LEAST_ENVELOPE) ** 2
        return signals.overlap_add(layers.affine(frames, inverse), hop, to_the_end=True)
    assert frames.clock
    frames, windows = (
        g.Window((x,), after=(len(window) - 1) // hop)
        for x in (frames, g.Repeat((layers.constant(window),), frames.clock))
    )
    assert frames.clock
    overlap = len(window) - hop
    # A stream gives the samples that a whole run drops, and a small divisor would make a click of them.
    start = layers.constant(np.abs(window).max() * (np.arange(overlap) < before))
    old_root = g.Delay((start,), overlap, frames.clock, group="envelope")
    root: Node = g.Hypot((windows, signals.lengthened(old_root, len(window))))
    old_root.connect(layers.columns(root, hop, root.width))
    root = layers.combine("maximum", root, layers.constant(_LEAST_ENVELOPE))

    def share(values: Node, part: Node) -> Node:
        ratio = layers.combine("divide", part, layers.columns(root, 0, part.width))
        return layers.combine("multiply", values, ratio)

    tail = g.Delay((), overlap, frames.clock, group="overlap")
    total = layers.combine(
        "add", share(frames, windows), signals.lengthened(share(tail, old_root), root.width)
    )
    tail.connect(layers.columns(total, hop, total.width))
    return layers.combine("divide", layers.columns(total, 0, hop), layers.columns(root, 0, hop))


def _resized(x: Symbolic, axis: int, size: int) -> Symbolic:
    return pad(along_features(x, axis, _TRANSFORMS), axis, 0, size - x.shape[axis])
