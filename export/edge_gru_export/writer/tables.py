"""The tables that a file carries: piecewise cubics for the smooth functions, and the FFT's twiddles."""

from __future__ import annotations

import itertools
from functools import cache

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from edge_gru_export.graph.functions import ACTIVATIONS
from edge_gru_export.graph.nodes import ActivationKind
from edge_gru_export.graph.signals import radices
from edge_gru_kernels._native import lib

_ONE_Q16 = 1 << 16
_CURVE_REACH = 16


@cache
def sigmoid_table() -> NDArray[np.int16]:
    """Segment k holds 2**k / (1 + 2**(k + f)) for f in [0, 1), in Q16, as a cubic in t = 2f - 1.

    Taking out 2**-k leaves a mantissa between 1/3 and 1, so the tail keeps its relative precision. The last
    segment is 2**-f to within a unit or two, and serves for all later ones and for exp.
    """
    return np.array([_fit_segment(segment) for segment in range(lib.EGRU_SEGMENTS)]).T.astype(
        np.int16, order="C"
    )


@cache
def curve_table(kind: ActivationKind) -> NDArray[np.int32]:
    """Cubics for what an activation adds to a ReLU."""
    count = lib.EGRU_CURVE_SEGMENTS
    t = _chebyshev_points(16) / 2 + 0.5
    x = (np.arange(count) + t[:, None]) * (2 * _CURVE_REACH / count) - _CURVE_REACH
    cubics = polynomial.polyfit(t, ACTIVATIONS[kind](x) - np.maximum(x, 0), 3).T
    return np.asarray(np.rint(cubics * 2.0**lib.EGRU_CURVE_BITS), np.int32, order="C")


def _fit_segment(segment: int) -> NDArray[np.int64]:
    """The whole-number cubic, near the best real one, whose largest relative error is least."""
    t = np.concatenate([[-1], _chebyshev_points(64)])
    wanted = _ONE_Q16 / (2.0**-segment + 2.0 ** ((t + 1) / 2))
    nearest = np.rint(polynomial.polyfit(t, wanted, 3, w=1 / wanted)).astype(np.int64)
    candidates = nearest + np.array(list(itertools.product(range(-2, 3), repeat=4)))
    values = polynomial.polyval(t, candidates.T)
    errors = np.abs(values / wanted - 1).max(1)
    # The mantissa must fit 16 bits, and sigmoid(0) be exactly a half, so that silence stays silent.
    allowed = values[:, 0] == _ONE_Q16 // 2 if segment == 0 else values[:, 0] < _ONE_Q16
    best: NDArray[np.int64] = candidates[allowed][errors[allowed].argmin()]
    return best


def _chebyshev_points(count: int) -> NDArray[np.float64]:
    return np.cos(np.pi * (np.arange(count) + 0.5) / count)


def twiddle_table(size: int) -> NDArray[np.int32]:
    """For each pass of a real FFT and each leg but the first, cosines and then sines; last, the bins'."""
    points, done, turns = size // 2, 1, []
    for radix in radices(points):
        legs = np.outer(np.arange(1, radix), np.arange(done)) / (done * radix)
        turns += list(np.exp(-2j * np.pi * legs) / (2 if radix == 5 else 1))
        done *= radix
    turns.append(np.exp(-2j * np.pi * np.arange(points // 2 + 1) / size))
    planes = [plane for turn in turns for plane in (turn.real, turn.imag)]
    table = np.concatenate([*planes, np.zeros(lib.EGRU_ROW_WORDS)])
    return np.asarray(np.rint(np.ldexp(table, lib.EGRU_TWIDDLE_BITS)), "<i4")
