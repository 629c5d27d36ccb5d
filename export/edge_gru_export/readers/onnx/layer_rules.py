"""ONNX's spellings of convolution, pooling and normalisation."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.readers.onnx.operator_call import OperatorCall
from edge_gru_export.readers.onnx.patterns import NORMALIZE
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, integers, stored
from edge_gru_export.tracing.windows import Pads, Sizes

_AUTO_PADS = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _geometry(
    strides: Sizes = 1, dilations: Sizes = 1, pads: Sizes = 0, auto_pad: str = "NOTSET"
) -> tuple[Sizes, Sizes, Pads]:
    return strides, dilations, pads if auto_pad == "NOTSET" else _AUTO_PADS[auto_pad]


def _convolve(
    x: Symbolic,
    weight: Operand,
    bias: Any = None,
    *,
    name: str,
    group: int = 1,
    kernel_shape: Any = (),
    **geometry: Any,
) -> Symbolic:
    """The weight's shape shows `group` and `kernel_shape`."""
    stride, dilation, padding = s.apply_rule(_geometry, (), geometry)
    return s.convolve(x, weight, bias, stride, dilation, padding, name)


def _convolve_transposed(
    x: Symbolic,
    weight: Operand,
    bias: Any = None,
    *,
    name: str,
    group: int = 1,
    kernel_shape: Any = (),
    output_padding: Sizes = 0,
    **geometry: Any,
) -> Symbolic:
    stride, dilation, padding = s.apply_rule(_geometry, (), geometry)
    return s.convolve_transposed(x, weight, bias, stride, dilation, padding, output_padding, group, name)


def _pool(
    kind: Literal["max", "mean"],
    x: Symbolic,
    kernel_shape: Sizes,
    name: str,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    storage_order: int = 0,  # of the indices, which are refused
    **geometry: Any,
) -> Symbolic:
    stride, dilation, padding = s.apply_rule(_geometry, (), geometry)
    return s.pool(x, kind, kernel_shape, stride, dilation, padding, ceil_mode, count_include_pad, name)


def _resize(
    x: Symbolic,
    roi: Any = (),
    scales: Any = (),
    sizes: Any = (),
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    axes: Any = (),
    cubic_coeff_a: float = 0,  # these three only act in modes that are refused
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Symbolic:
    if mode == "cubic" or antialias or keep_aspect_ratio_policy != "stretch":
        raise Unsupported("resizes other than by the nearest value or linearly")
    for place, axis in enumerate(integers(axes) or range(x.ndim)):
        scale = 0 if len(sizes) else float(stored(scales, "scales")[place])
        size = int(x.shape[axis] * np.float32(scale)) if scale else integers(sizes)[place]
        x = s.resize(
            x, axis, size, coordinate_transformation_mode, nearest_mode if mode == "nearest" else None, scale
        )
    return x


def _normalize(
    x: Symbolic,
    epsilon: s.Value,
    scale: s.Value = 1,
    axes: Any = (),
    bias: Any = None,
    centre: bool = True,
    *,
    name: str,
) -> Operand:
    y = s.normalize(
        x, integers(axes) or None, None, None, stored(epsilon, "epsilon").item(), bool(centre), name
    )
    return s.add(s.multiply(y, scale, name=name), 0 if bias is None else bias, name=name)


def _layer_norm(
    centre: bool,
    x: Symbolic,
    scale: Operand,
    bias: Any = None,
    *,
    name: str,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Operand:
    return _normalize(x, epsilon, scale, range(x.ndim)[axis:], bias, centre, name=name)


def _group_norm(
    x: Symbolic, scale: Operand, bias: Operand, *, name: str, num_groups: int, epsilon: float = 1e-5
) -> Symbolic:
    """Operator set 18 has a scale and a bias for each group, and later ones for each channel."""
    scale, bias = (np.repeat(stored(given), x.shape[1] // given.shape[0]) for given in (scale, bias))
    return s.group_norm(x, num_groups, scale, bias, epsilon, name)


def _batch_norm(
    x: Symbolic,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    call: OperatorCall,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
) -> Operand:
    if training_mode or any(call.node.output[1:]):
        raise Unsupported("normalises by the statistics of each batch, because it was saved in training mode")
    if not spatial and x.ndim > 2:
        raise Unsupported("has spatial=0")
    if not isinstance(mean, Symbolic):
        return s.batch_norm(x, mean, stored(variance), stored(scale), stored(bias), epsilon, call.layer)
    # TensorFlow's LayerNormalization makes each step a channel, with statistics of its own.
    shape, others = [-1] + [1] * (x.ndim - 2), [0, *range(2, x.ndim)]
    return _normalize(x, epsilon, scale.reshape(shape), others, bias.reshape(shape), name=call.layer)


RULES: dict[str, s.Rule] = {
    "Conv": _convolve,
    "ConvTranspose": _convolve_transposed,
    "Resize": _resize,
    "LpPool": lambda x, kernel_shape, name, p=2, strides=1, pads=0: s.norm_pool(
        x, p, kernel_shape, strides, pads, name
    ),
    "InstanceNormalization": lambda x, scale, bias, *, name, epsilon=1e-5: s.group_norm(
        x, x.shape[1], scale, bias, epsilon, name
    ),
    "GroupNormalization": _group_norm,
    "MaxPool": partial(_pool, "max"),
    "AveragePool": partial(_pool, "mean"),
    "GlobalMaxPool": lambda x, *, name: s.reduce(x, "max", range(2, x.ndim), True, name),
    "GlobalAveragePool": lambda x, *, name: s.reduce(x, "mean", range(2, x.ndim), True, name),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": partial(_layer_norm, True),
    "RMSNormalization": partial(_layer_norm, False),
    NORMALIZE: _normalize,
}
