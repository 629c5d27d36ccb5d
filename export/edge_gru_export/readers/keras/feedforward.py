"""The Keras layers that stand around the recurrent ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Array, Input, Repeat
from edge_gru_export.readers.keras.activations import activate
from edge_gru_export.readers.keras.config import ARITHMETIC, INERT, USE_LENGTHS
from edge_gru_export.readers.keras.use import Use
from edge_gru_export.tracing.masks import any_differs, masked_mean
from edge_gru_kernels.ports import TIME

_EPSILON = 1e-7  # Keras's, for a deviation or a norm


class HoldsIds(Exception):
    """An input's name and vocabulary size. Only a look-up shows them, and following then starts again."""


def _dense(use: Use) -> s.Symbolic:
    kernel, *bias = use.weights
    return activate(use, s.linear(use.x, kernel.T, bias[0] if bias else None, use.name))


def _embedding(use: Use) -> s.Symbolic:
    ids, (table,) = use.x.node, use.weights
    if isinstance(ids, Input) and ids.width == 1 and not 0 < ids.tokens <= len(table) and len(table):
        raise HoldsIds(ids.name, len(table))
    return s.embedding(use.x, table, use.name)


def _time_distributed(use: Use) -> s.Symbolic:
    use.honoured.add("layer")
    batch, steps, *features = use.x.shape
    result: s.Symbolic = use.apply(use.layer.children[0], [use.x.reshape([batch * steps, *features])])
    return result.reshape([batch, steps, *result.shape[1:]])


def _channels_first(rule: Callable[[Use, s.Symbolic], s.Symbolic], use: Use) -> s.Symbolic:
    """Applies a rule for (batch, channels, ...), and then any activation."""
    is_first = use.get("data_format") == "channels_first"
    y = rule(use, use.x) if is_first else rule(use, use.x.move(-1, 1)).move(1, -1)
    return activate(use, y) if "activation" in use.layer.config else y


def _geometry(use: Use) -> tuple[Any, Any, str]:
    return use.get("strides", 1), use.get("dilation_rate", 1), use.get("padding", "valid")


def _convolution(use: Use, x: s.Symbolic) -> s.Symbolic:
    use.honoured |= {"kernel_size", "groups", "depth_multiplier"}  # the kernel's shape shows them
    kernel, *rest = use.weights
    if not use.layer.kind.startswith("Conv"):  # (..., channels, multiplier): one group for each channel
        kernel = kernel.reshape(*kernel.shape[:-2], 1, -1)
    mixing = rest.pop(0) if use.layer.kind.startswith("Separable") else None
    weight, bias = np.moveaxis(kernel, (-1, -2), (0, 1)), rest[0] if rest else None
    x = s.convolve(x, weight, bias if mixing is None else None, *_geometry(use), use.name)
    return x if mixing is None else s.convolve(x, mixing.T, bias, name=f"{use.name}.pointwise")


def _transposed_convolution(use: Use, x: s.Symbolic) -> s.Symbolic:
    use.honoured |= {"kernel_size", "groups"}  # Keras's own layer ignores `groups`
    kernel, *bias = use.weights
    stride, dilation, padding = _geometry(use)
    extra = 0
    if padding == "valid":  # which is never shorter than "same"
        spans = (np.array(kernel.shape[:-2]) - 1) * dilation + 1
        extra = use.get("output_padding", np.maximum(stride - spans, 0).tolist())
    weight, shift = np.moveaxis(kernel, (-1, -2), (0, 1)), bias[0] if bias else None
    return s.convolve_transposed(x, weight, shift, stride, dilation, padding, extra, 1, use.name)


def _upsample(use: Use, x: s.Symbolic) -> s.Symbolic:
    rounding = (
        "round_prefer_ceil" if use.choice("interpolation", ("nearest", "bilinear")) == "nearest" else None
    )
    for axis, factor in enumerate(s.integers(use.get("size")), 2):
        x = s.resize(x, axis, x.shape[axis] * factor, "half_pixel", rounding, factor)
    return x


def _pool(kind: Literal["max", "mean"], use: Use, x: s.Symbolic) -> s.Symbolic:
    size, padding = use.get("pool_size"), use.get("padding", "valid")
    return s.pool(x, kind, size, use.get("strides", size), 1, padding, False, False, use.name)


def _global_pool(kind: Literal["max", "mean"], use: Use) -> s.Symbolic:
    first, keep = 2 if use.get("data_format") == "channels_first" else 1, use.get("keepdims", False)
    if use.layer.kind == "GlobalAveragePooling1D" and use.mask:
        return masked_mean(use.x, use.mask.unsqueeze(3 - first), first, keep, use.name)
    return s.reduce(use.x, kind, range(first, first + use.x.ndim - 2), keep, use.name)


def _axes(use: Use) -> list[int]:
    """Where the layer normalises: nowhere in particular if the setting is None."""
    use.honoured.add("axis")
    axis = use.layer.config.get("axis", -1)
    return sorted(int(place) % use.x.ndim for place in np.ravel([] if axis is None else axis))


def _scale_and_shift(use: Use) -> tuple[Array | None, Array | None]:
    weights = iter(use.weights)
    scale, shift = (next(weights) if use.get(key, True) else None for key in ("scale", "center"))
    return scale, shift


def _batch_norm(use: Use) -> s.Symbolic:
    axis, (mean, variance) = use.single("axis", -1), use.weights[-2:]
    x = s.batch_norm(
        use.x.move(axis, 1), mean, variance, *_scale_and_shift(use), use.get("epsilon"), use.name
    )
    return x.move(1, axis)


def _group_norm(use: Use) -> s.Symbolic:
    if use.mask:
        raise use.layer.refuse("gets a mask, which changes its statistics", USE_LENGTHS)
    axis, groups = use.single("axis", -1), use.get("groups")
    x = use.x.move(axis, 1)
    x = s.group_norm(
        x, x.shape[1] if groups == -1 else groups, *_scale_and_shift(use), use.get("epsilon"), use.name
    )
    return x.move(1, axis)


def _layer_norm(use: Use) -> s.Symbolic:
    if use.get("rms_scaling"):
        raise use.layer.refuse("has rms_scaling=True, which is not an RMS norm", "Use RMSNormalization.")
    axes, centre = _axes(use), use.layer.kind == "LayerNormalization"
    scale, shift = _scale_and_shift(use) if centre else (use.weights[0], None)
    return s.normalize(use.x, axes, scale, shift, use.get("epsilon"), centre, use.name)


def _normalization(use: Use) -> s.Operand:
    given = use.get("mean"), use.get("variance")
    shape = [size if place in _axes(use) else 1 for place, size in enumerate(use.x.shape)]
    mean, variance = (np.reshape(v, shape if np.size(v) > 1 else 1) for v in use.weights[:2] or given)
    deviation = np.maximum(np.sqrt(variance), _EPSILON)
    if use.get("invert"):
        return _affine(use, deviation, mean)
    return _affine(use, 1 / deviation, -mean / deviation)


def _affine(use: Use, scale: Any, shift: Any) -> s.Operand:
    return s.add(s.multiply(use.x, np.asarray(scale)), np.asarray(shift), name=use.name)


def _merge(operation: Callable[..., s.Operand], use: Use) -> s.Operand:
    rank = max(x.ndim for x in use.args[0])
    # Keras lines up the batch axes of inputs that differ in rank.
    parts = [x.reshape([x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]]) for x in use.args[0]]
    return operation(*parts, name=use.name)


def _dot(use: Use) -> s.Symbolic:
    terms = []
    for x, axis, letters in zip(
        use.args[0], np.broadcast_to(use.get("axes"), 2), ("cdef", "ghij"), strict=True
    ):
        labels = ["b", *letters[: x.ndim - 1]]
        labels[axis] = "k"
        terms.append("".join(labels))
    if use.get("normalize"):
        use.args = [[_unit_length(x, term.index("k")) for x, term in zip(use.args[0], terms, strict=True)]]
    kept = "".join(label for label in "".join(terms) if label not in "bk")
    product = s.einsum(f"{','.join(terms)}->b{kept}", use.args[0], use.name)
    return product if kept else product.unsqueeze(1)


def _unit_length(x: s.Symbolic, axis: int) -> s.Operand:
    return s.unit_length(x, 2, axis, _EPSILON)


def _flatten(use: Use) -> s.Symbolic:
    x = use.x.move(1, -1) if use.get("data_format") == "channels_first" else use.x
    return x.reshape([x.shape[0], -1])


def _repeat(use: Use) -> s.Symbolic:
    x = use.x
    if x.axes[1] == TIME:  # a weight for each step, as in attention, is repeated for each feature
        return s.tile(x.unsqueeze(1), (1, use.get("n"), 1))
    return x.run.tensor(Repeat((x.vector(),), x.run.clock_of(use.get("n"))), (x.axes[0], TIME, x.axes[1]))


def _pad(key: str, sign: int, use: Use, x: s.Symbolic) -> s.Symbolic:
    for axis, (before, after) in enumerate(np.reshape(use.get(key), (-1, 2)).tolist(), 2):
        x = s.pad(x, axis, sign * before, sign * after)
    return x


def _masking(use: Use) -> s.Symbolic:
    value = use.get("mask_value")
    return s.elementwise("multiply", use.x, any_differs(use.x, value).unsqueeze(-1)) if value else use.x


_WINDOWS: dict[str, Callable[[Use, s.Symbolic], s.Symbolic]] = {
    **dict.fromkeys(("Conv", "DepthwiseConv", "SeparableConv"), _convolution),
    "MaxPooling": partial(_pool, "max"),
    "AveragePooling": partial(_pool, "mean"),
    "ZeroPadding": partial(_pad, "padding", 1),
    "Cropping": partial(_pad, "cropping", -1),
    "UpSampling": _upsample,
}
_OF_ANY_RANK: dict[str, Callable[[Use], s.Operand]] = {
    **{kind: partial(_channels_first, rule) for kind, rule in _WINDOWS.items()},
    "GlobalMaxPooling": partial(_global_pool, "max"),
    "GlobalAveragePooling": partial(_global_pool, "mean"),
}
LAYERS: dict[str, Callable[[Use], s.Operand]] = {
    **{f"{kind}{rank}D": rule for kind, rule in _OF_ANY_RANK.items() for rank in (1, 2, 3)},
    **{kind: partial(_merge, getattr(s, kind.lower())) for kind in ARITHMETIC},
    **dict.fromkeys(INERT, lambda use: use.x),
    **dict.fromkeys(
        ("Conv1DTranspose", "Conv2DTranspose"), partial(_channels_first, _transposed_convolution)
    ),
    "Dense": _dense,
    "Embedding": _embedding,
    "Masking": _masking,
    "TimeDistributed": _time_distributed,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "RMSNormalization": _layer_norm,
    "Normalization": _normalization,
    "UnitNormalization": lambda use: _unit_length(use.x, use.single("axis", -1)),
    "Rescaling": lambda use: _affine(use, use.get("scale"), use.get("offset", 0.0)),
    "Concatenate": lambda use: s.cat(use.args[0], use.get("axis", -1)),
    "Dot": _dot,
    "Flatten": _flatten,
    "Reshape": lambda use: use.x.reshape([use.x.shape[0], *use.get("target_shape")]),
    "Permute": lambda use: use.x.permute([0, *use.get("dims")]),
    "RepeatVector": _repeat,
}
