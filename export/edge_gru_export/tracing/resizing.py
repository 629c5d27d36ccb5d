"""Resamples time or an axis of features, as upsampling layers do."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edge_gru_export.graph.clocks import ExpandedClock
from edge_gru_export.graph.nodes import Array, Interpolate, Interpolation
from edge_gru_export.tracing.indexing import gather
from edge_gru_export.tracing.maths import elementwise
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.retiming import clock_lasting, repeated
from edge_gru_export.tracing.tensor import Symbolic, along_features, pointwise
from edge_gru_kernels.ports import TIME

_ASYMMETRIC = "asymmetric", "pytorch_asymmetric"
_STRETCHES: dict[tuple[str, str | None], Interpolation] = {
    ("asymmetric", "floor"): "nearest_quotient",
    ("pytorch_asymmetric", "floor"): "nearest_product",
    ("half_pixel", None): "linear",
    ("pytorch_half_pixel", None): "linear",
    ("align_corners", None): "corners",
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def resize(x: Symbolic, axis: int, size: int, grid: str, rounding: str | None, scale: float = 0) -> Symbolic:
    """Takes the nearest feature by `rounding`, or else interpolates linearly. The names are ONNX's.

    The grid "pytorch_asymmetric" is "asymmetric" with PyTorch's rounding errors.
    `scale` spaces the grid, where that is not by the ratio of the sizes.
    """
    axis %= x.ndim
    if size == x.shape[axis] and scale in (0, 1):
        return x
    if x.axes[axis] == TIME and (stretched := _stretch(x, size, grid, rounding, scale)):
        return stretched
    x = along_features(x, axis, "resizes")
    x.run.budget.spend(size)
    places = (
        _grid(grid, x.shape[axis], size, scale or size / x.shape[axis]).round(9).clip(0, x.shape[axis] - 1)
    )
    if rounding:
        return gather(x, axis, _ROUNDINGS[rounding](places).astype(np.intp))
    share = (places % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
    below, above = (gather(x, axis, side(places).astype(np.intp)) for side in (np.floor, np.ceil))
    return elementwise(
        "add", elementwise("multiply", below, 1 - share), elementwise("multiply", above, share)
    )


def _stretch(x: Symbolic, size: int, grid: str, rounding: str | None, scale: float) -> Symbolic | None:
    """By a whole factor, or to the length of another sequence. Any other size holds at one length only."""
    factor, rest = divmod(size, x.steps)
    time = None if scale else clock_lasting(x, size)
    if time is None and not rest and scale in (0, factor):
        if (grid in _ASYMMETRIC and rounding == "floor") or (grid, rounding) == (
            "half_pixel",
            "round_prefer_ceil",
        ):
            return repeated(x, factor)
        time = x.node.clock and ExpandedClock(x.node.clock, factor)
    if time is None:
        if scale:
            raise Unsupported(f"resizes time by {scale:g}, which is not a whole number")
        return None
    if (kind := _STRETCHES.get((grid, rounding))) is None:
        raise Unsupported(f"resizes time on the grid '{grid}' with the rounding '{rounding}'")
    return pointwise(x, lambda node: Interpolate((node,), kind, time))


def _grid(kind: str, old: int, new: int, scale: float) -> Array:
    """Where each new feature lies among the old."""
    if kind == "align_corners" or (kind == "pytorch_half_pixel" and new == 1):
        return np.linspace(0, old - 1, new)
    if kind not in (*_ASYMMETRIC, "half_pixel", "pytorch_half_pixel"):
        raise Unsupported(f"resizes on the grid '{kind}'")
    offset = 0.5 * (kind not in _ASYMMETRIC)
    return (np.arange(new) + offset) / scale - offset
