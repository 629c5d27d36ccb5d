"""Resamples an axis of features, as upsampling layers do."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edge_gru_export.graph.nodes import Array
from edge_gru_export.tracing.indexing import gather
from edge_gru_export.tracing.maths import elementwise
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import Symbolic

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def resize(x: Symbolic, axis: int, size: int, grid: str, rounding: str | None, scale: float = 0) -> Symbolic:
    """Takes the nearest feature by `rounding`, or else interpolates linearly. The names are ONNX's.

    `scale` spaces the grid, where that is not by the ratio of the sizes.
    """
    axis %= x.ndim
    if size == x.shape[axis] and scale in (0, 1):
        return x
    if isinstance(x.axes[axis], str):
        raise Unsupported(f"resizes the {x.axes[axis]} axis")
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


def _grid(kind: str, old: int, new: int, scale: float) -> Array:
    """Where each new feature lies among the old."""
    if kind == "align_corners" or (kind == "pytorch_half_pixel" and new == 1):
        return np.linspace(0, old - 1, new)
    if kind not in ("asymmetric", "half_pixel", "pytorch_half_pixel"):
        raise Unsupported(f"resizes on the grid '{kind}'")
    offset = 0.5 * (kind != "asymmetric")
    return (np.arange(new) + offset) / scale - offset
