"""Graphs whose streams run at several rates."""

import numpy as np

from edge_gru_export.graph import layers, signals
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import ExpandedClock
from edge_gru_export.passes import simplify
from edge_gru_export.passes.streams import stream_windows
from networks import file_of, graph_of, gru


def _convolved(rng, x, width=6, **window):
    taps = g.Window((x,), **window)
    return layers.activation(
        layers.dense(taps, rng.normal(size=(width, taps.width)) / taps.width**0.5), "tanh"
    )


def strided(rng):
    x = g.Input((), 3)
    fast = gru(rng, _convolved(rng, x, kernel=5, stride=2, before=4), 8)
    slow = _convolved(rng, layers.max_pool(g.Window((fast,), 3, 3)), kernel=2, dilation=3, before=3)
    return graph_of([x], [gru(rng, slow, 8), fast])


def unpadded(rng):
    x = g.Input((), 2)
    y = _convolved(
        rng, _convolved(rng, _convolved(rng, x, kernel=3), kernel=4), kernel=2, stride=3, before=-1
    )
    return graph_of([x], [g.Reduce((gru(rng, y, 8),), "last")])


def _masked(rng, x, size, hop, look_ahead=0, **padding):
    window = np.sin(np.pi * np.arange(size) / size)
    real, imaginary = signals.spectrum(layers.affine(g.Window((x,), size, hop, **padding), window), size)
    level = g.Log((layers.affine(g.Hypot((real, imaginary)), 1, 0.01),))
    features = _convolved(rng, level, kernel=3, before=2 - look_ahead, after=look_ahead)
    mask = layers.activation(layers.dense(gru(rng, features, 8), rng.normal(size=(real.width, 8))), "sigmoid")
    masked = (layers.combine("multiply", part, mask) for part in (real, imaginary))
    return layers.affine(signals.inverse_spectrum(*masked, size), window)


def denoiser(rng, look_ahead=0):
    x = g.Input((), 1)
    hops = signals.overlap_add(_masked(rng, x, 40, 10, look_ahead, before=30, after=39), 10, False)
    return graph_of([x], [layers.clip(g.Unpack((hops,), 10, 30, x.clock), -0.5, 0.5)])


def look_ahead(rng):
    return denoiser(rng, 2)


def centred(rng):
    x = g.Input((), 1)
    emphasised = layers.combine("subtract", x, layers.affine(signals.delayed(x, 1), 0.9))
    hops = signals.overlap_add(_masked(rng, emphasised, 32, 12, 1, before=16, after=16), 12, True)
    return graph_of([x], [g.Unpack((hops,), 12, 16, ExpandedClock(hops.clock, 12, -36))])


def vocoder(rng):
    x = g.Input((), 4)
    hops = layers.dense(gru(rng, x, 8), rng.normal(size=(10, 8)))
    return graph_of([x], [g.Unpack((hops,), 5, 0, ExpandedClock(x.clock, 5))])


def refined(rng):
    """It cannot stream: a GRU reads the samples that it makes, and they are stretched at the end."""
    x = g.Input((), 1)
    samples = g.Unpack((_convolved(rng, x, kernel=16, stride=3, before=5, padding="reflect"),), 3, 2, x.clock)
    return graph_of([x], [g.Interpolate((g.Window((gru(rng, samples, 8),), stride=2),), "linear", x.clock)])


def spectra(rng):
    """Every radix, both kinds of filterbank and each interpolation, on short frames."""
    x, parts = g.Input((), 1), []
    for size, width, padding in (
        (4, 16, "zeros"),
        (60, 17, "reflect"),
        (32, 32, "replicate"),
        (18, 16, "circular"),
    ):
        frames = g.Window((x,), width, 5, before=9, after=width - 10, padding=padding)
        real, imaginary = signals.spectrum(frames, size)
        bands = np.triu(np.tril(rng.random((4, real.width)), 2))
        parts += [
            signals.inverse_spectrum(imaginary, real, size),
            g.Filterbank((real,), bands - 0.3 * (bands > 0)),
        ]
        parts.append(g.Filterbank((imaginary,), bands, is_norm=True))
    stretched = [g.Interpolate((parts[4],), kind, x.clock) for kind in ("nearest", "linear", "corners")]
    return graph_of([x], [*parts, *stretched])


def magnitudes(rng):
    """Each radix within runs and across them, with and without a window, on all bins and on some."""
    x, parts = g.Input((), 1), []
    for size, width, first in (16, 16, 0), (80, 77, 0), (96, 96, 0), (768, 400, 300), (2048, 1100, 950):
        frames = g.Window((x,), width, 30, before=9, after=width - 10, padding="circular")
        if size == 80:
            frames = layers.activation(frames, "relu")
        elif size > 80:
            frames = layers.affine(frames, rng.normal(size=width))
        bins = (layers.columns(part, first, part.width) for part in signals.spectrum(frames, size))
        parts.append(g.Hypot(tuple(bins)))
    return graph_of([x], parts)


def nearest(rng):
    """Given 83 steps, it stretches 70 to 230, where the two kinds fall short at different steps."""
    x = g.Input((), 1)
    short, time = g.Window((gru(rng, x, 4),), after=-13), g.Window((x,), after=147).clock
    return graph_of(
        [x], [g.Interpolate((short,), kind, time) for kind in ("nearest_product", "nearest_quotient")]
    )


AT_RATES = {build.__name__: build for build in (strided, unpadded, denoiser, look_ahead, centred, vocoder)}
WHOLE_ONLY = {build.__name__: build for build in (refined, spectra, magnitudes, nearest)}


def rate_file(name, rng):
    graph = (AT_RATES | WHOLE_ONLY)[name](rng)
    return graph, file_of(stream_windows(simplify(graph)), rng)
