"""Convolution, pooling and normalisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.readers.onnx.call import Call, Integers, Rules, integers, stored
from edge_gru_export.readers.onnx.constants import NODE_SIZE
from edge_gru_export.readers.onnx.patterns import NORMALIZE
from edge_gru_export.tracing import Operand, Symbolic, Unsupported


def _sliding(
    x: Symbolic,
    apply: Callable[..., Symbolic],
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Symbolic:
    """Applies a 1-D layer. TensorFlow writes those as 2-D, with an axis of size 1."""
    rank = len(kernel_shape)
    pads = pads or [0] * 2 * rank
    busy = [
        axis
        for axis in range(rank)
        if (x.axes[2 + axis], kernel_shape[axis], *pads[axis::rank]) != (1, 1, 0, 0)
    ]
    if len(busy) > 1:
        raise Unsupported(f"slides along {len(busy)} axes")
    axis = busy[0] if busy else 0
    stride, dilation = (values[axis] if values else 1 for values in (strides, dilations))
    before, after = pads[axis::rank]
    if auto_pad.startswith("SAME"):
        if auto_pad == "SAME_LOWER" and stride > 1:
            raise Unsupported("has auto_pad=SAME_LOWER with a stride")
        total = (kernel_shape[axis] - 1) * dilation
        before = (total + (auto_pad == "SAME_LOWER")) // 2
        after = total - before
    geometry = {"stride": stride, "dilation": dilation, "before": before, "after": after}
    y = apply(x.reshape([*x.shape[:2], -1]), centred=auto_pad == "SAME_UPPER", **geometry)
    for idle in range(rank):
        y = y if idle == axis else y.unsqueeze(2 + idle)
    return y


def _convolution(
    call: Call,
    x: Symbolic,
    weight: Operand,
    bias: Operand | None = None,
    group: int = 1,  # the weight's shape shows this and the next
    kernel_shape: Sequence[int] = (),
    **geometry: Any,
) -> Symbolic:
    kernel = stored(weight)
    call.follower.budget.spend(kernel.size * (x.shape[1] // kernel.shape[1] - 1))
    flat, shift = kernel.reshape(*kernel.shape[:2], -1), None if bias is None else stored(bias)
    return _sliding(
        x, partial(s.conv1d, weight=flat, bias=shift, name=call.layer), kernel.shape[2:], **geometry
    )


def _pool(
    kind: Literal["max", "mean"],
    call: Call,
    x: Symbolic,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **geometry: Any,
) -> Symbolic:
    size = max(kernel_shape)
    if size > max(x.shape[2:]) + sum(geometry.get("pads", ())) and "SAME" not in geometry.get("auto_pad", ""):
        raise Unsupported("pools more steps than there are")
    call.follower.budget.spend(size * (x.columns.size + NODE_SIZE))
    settings: dict[str, Any] = {
        "ceil_mode": bool(ceil_mode),
        "count_padding": bool(count_include_pad),
        "name": call.layer,
    }
    return _sliding(x, partial(s.pool1d, kind=kind, kernel=size, **settings), kernel_shape, **geometry)


def _global_pool(kind: Literal["max", "mean"], call: Call, x: Symbolic) -> Symbolic:
    return s.reduce(x, kind, range(2, x.ndim), True, call.layer)


def _normalize(
    call: Call, x: Symbolic, epsilon: Any, scale: Operand | None = None, axes: Integers = (), centre: int = 1
) -> Symbolic:
    places = sorted(axis % x.ndim for axis in integers(axes) or range(x.ndim))
    order = [place for place in range(x.ndim) if place not in places] + places
    floor = np.asarray(stored(epsilon, "epsilon")).item()
    y = s.layer_norm(x.permute(order), len(places), None, None, floor, bool(centre), call.layer)
    y = y.permute(np.argsort(order).tolist())
    return y if scale is None else s.elementwise("multiply", y, scale, call.layer)


def _shifted(call: Call, x: Symbolic, bias: Operand | None) -> Symbolic:
    return x if bias is None else s.elementwise("add", x, bias, call.layer)


def _layer_norm(
    centre: bool,
    call: Call,
    x: Symbolic,
    scale: Operand,
    bias: Operand | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Symbolic:
    return _shifted(call, _normalize(call, x, epsilon, scale, range(x.ndim)[axis:], centre), bias)


def _batch_norm(
    call: Call,
    x: Symbolic,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
) -> Symbolic:
    if training_mode or any(call.node.output[1:]):
        raise Unsupported("normalises by the statistics of each batch, because it was saved in training mode")
    if not isinstance(mean, Symbolic):
        return s.batch_norm(x, mean, stored(variance), stored(scale), stored(bias), epsilon, call.layer)
    # TensorFlow's LayerNormalization makes each step a channel, with statistics of its own.
    shape, others = [-1] + [1] * (x.ndim - 2), [0, *range(2, x.ndim)]
    return _shifted(call, _normalize(call, x, epsilon, scale.reshape(shape), others), bias.reshape(shape))


RULES: Rules = {
    "AveragePool": partial(_pool, "mean"),
    "BatchNormalization": _batch_norm,
    "Conv": _convolution,
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "LayerNormalization": partial(_layer_norm, True),
    "MaxPool": partial(_pool, "max"),
    "RMSNormalization": partial(_layer_norm, False),
    NORMALIZE: _normalize,
}
