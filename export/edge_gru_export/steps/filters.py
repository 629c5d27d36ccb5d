"""The fixed numbers of signal processing: windows, mel triangles and cosines."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edge_gru_export.graph.nodes import Array

# Each is a function of a sample's place, which runs from 0 to 1.
WINDOWS: dict[str, Callable[[Array], Array]] = {
    "hann": lambda at: np.sin(np.pi * at) ** 2,
    "sqrt_hann": lambda at: np.abs(np.sin(np.pi * at)),
    "hamming": lambda at: 0.54 - 0.46 * np.cos(2 * np.pi * at),
    "blackman": lambda at: 0.42 - 0.5 * np.cos(2 * np.pi * at) + 0.08 * np.cos(4 * np.pi * at),
    "bartlett": lambda at: 1 - np.abs(2 * at - 1),
    "povey": lambda at: np.abs(np.sin(np.pi * at)) ** 1.7,
    "sine": lambda at: np.sin(np.pi * at),
    "vorbis": lambda at: np.sin(np.pi / 2 * np.sin(np.pi * at) ** 2),
    "none": np.ones_like,
}
_AT_HALF_SAMPLES = ("sine", "vorbis")  # by their definition
_SLANEY_KNEE, _SLANEY_HERTZ, _SLANEY_STEP = 15, 200 / 3, np.log(6.4) / 27


def window(kind: str, length: int, size: int, periodic: bool = True) -> Array:
    """`length` samples of it, in the middle of `size`."""
    is_offset = kind in _AT_HALF_SAMPLES
    places = (np.arange(length) + is_offset / 2) / (length if periodic or is_offset else max(length - 1, 1))
    before = (size - length) // 2
    return np.pad(WINDOWS[kind](places) if length > 1 else np.ones(1), (before, size - length - before))


def to_mels(hertz: Array, is_htk: bool) -> Array:
    if is_htk:
        return np.log1p(hertz / 700) * 1127
    linear = hertz / _SLANEY_HERTZ
    above: Array = np.log(np.maximum(linear / _SLANEY_KNEE, 1)) / _SLANEY_STEP
    return np.asarray(np.minimum(linear, _SLANEY_KNEE) + above)


def mel_edges(bands: int, low: float, high: float, is_htk: bool) -> Array:
    """In Hz: each band rises from its own to the next, and falls to the one after."""
    first, last = to_mels(np.array([low, high]), is_htk)
    mels = np.linspace(first, last, bands + 2)
    if is_htk:
        return np.asarray(700 * np.expm1(mels / 1127))
    above = np.maximum(mels - _SLANEY_KNEE, 0)
    return np.asarray(_SLANEY_HERTZ * (mels - above) * np.exp(_SLANEY_STEP * above))


def triangles(edges: Array, places: Array) -> Array:
    """(bands, places), each with a peak of 1."""
    left, peak, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    with np.errstate(divide="ignore", invalid="ignore"):  # edges that were rounded may coincide
        slopes = np.where(places < peak, (places - left) / (peak - left), (right - places) / (right - peak))
    return np.where((left <= places) & (places < right), slopes, 0)


def mel_triangles(places: Array, bands: int, low: float, high: float, is_htk: bool, by_area: bool) -> Array:
    edges = mel_edges(bands, low, high, is_htk)
    return triangles(edges, places) * (2 / (edges[2:] - edges[:-2])[:, None] if by_area else 1)


def cosines(count: int, size: int, norm: str) -> Array:
    """The first rows of a DCT-II. "htk" is "ortho" with a first row that is scaled like the rest."""
    rows = np.cos(np.pi * np.outer(np.arange(count), np.arange(size) + 0.5) / size)
    if norm == "ortho":
        rows[0] /= np.sqrt(2)
    return np.asarray(rows * (2 if norm == "none" else np.sqrt(2 / size)))
