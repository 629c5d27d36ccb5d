"""Refuses the input shapes that could be read two ways, where the export did not know the layout."""

from __future__ import annotations

from collections.abc import Callable

from edge_gru_kernels.calls import Shape
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.manifest import Manifest
from edge_gru_kernels.ports import Port

ShapeCheck = Callable[[Port, Shape], None]

_MOST_CHANNELS = 8
_STATE_IT = "Export it with --layout batch-first or --layout time-first"


def check_for_runs(manifest: Manifest) -> ShapeCheck | None:
    if manifest.get("layout_unstated"):
        return refuse_batch
    if "frame_hop" in manifest:
        return refuse_channels
    return _refuse_single_steps if manifest["layout_assumed"] else None


def check_for_streams(manifest: Manifest) -> ShapeCheck | None:
    return _refuse_square if manifest.get("layout_unstated") else None


def refuse_batch(port: Port, shape: Shape) -> None:
    """Even (1, n, ...) could be one sequence, or one step of n sequences."""
    if len(shape) == len(port.axes) and shape[:2] != (1, 1):
        raise EdgeGruError(
            f"An input of shape {shape} could have its batch or its time first, and this model's source does "
            f"not say which. {_STATE_IT}, or give one sequence without a batch axis."
        )


def refuse_channels(port: Port, shape: Shape) -> None:
    """Sound libraries give (samples, channels), which would pass for a batch of very short signals."""
    if len(shape) == len(port.axes) == 2 and 0 < shape[1] <= _MOST_CHANNELS < shape[0]:
        raise EdgeGruError(
            f"An input of shape {shape} looks like (samples, channels), not (batch, samples). "
            "Give x[:, 0] for one channel, or x.T for each."
        )


def _refuse_square(port: Port, shape: Shape) -> None:
    """A stream knows the size of its batch, which shows the batch axis unless time is as long."""
    if len(shape) > 1 and shape[0] == shape[1]:
        refuse_batch(port, shape)


def _refuse_single_steps(port: Port, shape: Shape) -> None:
    """Version 0.1 took such a model to be batch first, but for this one shape."""
    if not port.tokens and len(shape) == 3 and shape[0] > 1 and shape[1] == 1:
        raise EdgeGruError(
            f"An input of shape {shape} could be {shape[0]} sequences of one step, or one time-first "
            f"sequence, and this model's layout was assumed. {_STATE_IT}, or give one sequence as "
            f"{(shape[0], shape[2])}."
        )
