"""The Keras layers that stand around the recurrent ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Array, CombineKind, Repeat
from edge_gru_export.readers.keras.activations import activate
from edge_gru_export.readers.keras.settings import Use
from edge_gru_kernels.ports import TIME

INERT = (
    "Dropout",
    "SpatialDropout1D",
    "GaussianDropout",
    "GaussianNoise",
    "AlphaDropout",
    "ActivityRegularization",
    "Identity",
)
_SMALLEST_DEVIATION = 1e-7  # Keras's epsilon


def _dense(use: Use) -> s.Symbolic:
    kernel, *bias = use.weights
    return activate(use, s.linear(use.x, kernel.T, bias[0] if bias else None, use.name))


def _time_distributed(use: Use) -> s.Symbolic:
    use.honoured.add("layer")
    batch, steps, *features = use.x.shape
    result: s.Symbolic = use.apply(use.layer.children[0], [use.x.reshape([batch * steps, *features])])
    return result.reshape([batch, steps, *result.shape[1:]])


def _channels_first(use: Use, function: Callable[[s.Symbolic], s.Symbolic]) -> s.Symbolic:
    if use.get("data_format") == "channels_first":
        return function(use.x)
    return function(use.x.transpose(1, 2)).transpose(1, 2)


def _padding(use: Use, span: int) -> dict[str, Any]:
    mode = use.get("padding", "valid")
    before, after = {"valid": (0, 0), "causal": (span - 1, 0), "same": ((span - 1) // 2, span // 2)}[mode]
    return {"before": before, "after": after, "centred": mode == "same"}


def _convolution(use: Use) -> s.Symbolic:
    use.honoured |= {"kernel_size", "groups", "depth_multiplier"}  # the kernel's shape shows them
    kernel, *rest = use.weights
    if use.layer.kind != "Conv1D":  # (taps, channels, multiplier): one group for each channel
        kernel = kernel.reshape(len(kernel), 1, -1)
    mixing = rest.pop(0) if use.layer.kind == "SeparableConv1D" else None
    bias = rest[0] if rest else None
    stride, dilation = use.single("strides", 1), use.single("dilation_rate", 1)
    padding = _padding(use, (len(kernel) - 1) * dilation + 1)

    def convolve(x: s.Symbolic) -> s.Symbolic:
        x = s.conv1d(
            x, kernel.T, bias if mixing is None else None, stride, dilation, name=use.name, **padding
        )
        return x if mixing is None else s.conv1d(x, mixing.T, bias, name=f"{use.name}.pointwise")

    return activate(use, _channels_first(use, convolve))


def _pool(kind: Literal["max", "mean"], use: Use) -> s.Symbolic:
    size = use.single("pool_size")
    settings = {"count_padding": False, "name": use.name, **_padding(use, size)}
    return _channels_first(use, lambda x: s.pool1d(x, kind, size, use.single("strides", size), **settings))


def _global_pool(kind: Literal["max", "mean"], use: Use) -> s.Symbolic:
    axes, keep = [2 if use.get("data_format") == "channels_first" else 1], use.get("keepdims", False)
    if use.mask is None or kind == "max":
        return s.reduce(use.x, kind, axes, keep, use.name)
    mask = use.mask.unsqueeze(3 - axes[0])
    total, count = (s.reduce(x, "sum", axes, keep) for x in (s.elementwise("multiply", use.x, mask), mask))
    return s.elementwise("divide", total, s.elementwise("maximum", count, np.array(1.0)), use.name)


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


def _layer_norm(use: Use) -> s.Symbolic:
    if use.get("rms_scaling"):
        raise use.layer.refuse("has rms_scaling=True, which is not an RMS norm", "Use RMSNormalization.")
    axes, centre = _axes(use), use.layer.kind == "LayerNormalization"
    order = [place for place in range(use.x.ndim) if place not in axes] + axes
    scale, shift = _scale_and_shift(use) if centre else (use.weights[0], None)
    x = s.layer_norm(use.x.permute(order), len(axes), scale, shift, use.get("epsilon"), centre, use.name)
    return x.permute(np.argsort(order).tolist())


def _normalization(use: Use) -> s.Symbolic:
    given = use.get("mean"), use.get("variance")
    shape = [size if place in _axes(use) else 1 for place, size in enumerate(use.x.shape)]
    mean, variance = (np.reshape(v, shape if np.size(v) > 1 else 1) for v in use.weights[:2] or given)
    deviation = np.maximum(np.sqrt(variance), _SMALLEST_DEVIATION)
    if use.get("invert"):
        return _affine(use, deviation, mean)
    return _affine(use, 1 / deviation, -mean / deviation)


def _affine(use: Use, scale: Any, shift: Any) -> s.Symbolic:
    scaled = s.elementwise("multiply", use.x, np.asarray(scale))
    return s.elementwise("add", scaled, np.asarray(shift), use.name)


def _merge(kind: CombineKind, use: Use) -> s.Symbolic:
    rank = max(x.ndim for x in use.args[0])
    # Keras lines up the batch axes of inputs that differ in rank.
    parts = [x.reshape([x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]]) for x in use.args[0]]
    merged: s.Symbolic = reduce(lambda a, b: s.elementwise(kind, a, b, use.name), parts)
    return merged


def _dot(use: Use) -> s.Symbolic:
    terms = []
    for x, axis, letters in zip(
        use.args[0], np.broadcast_to(use.get("axes"), 2), ("cdef", "ghij"), strict=True
    ):
        labels = ["b", *letters[: x.ndim - 1]]
        labels[axis] = "k"
        terms.append("".join(labels))
    if use.get("normalize"):
        raise use.layer.refuse("has normalize=True, which edge-gru cannot honour")
    kept = "".join(label for label in "".join(terms) if label not in "bk")
    product = s.einsum(f"{','.join(terms)}->b{kept}", use.args[0], use.name)
    return product if kept else product.unsqueeze(1)


def _flatten(use: Use) -> s.Symbolic:
    x = use.x.move(1, -1) if use.get("data_format") == "channels_first" else use.x
    return x.reshape([x.shape[0], -1])


def _repeat(use: Use) -> s.Symbolic:
    x = use.x
    if x.axes[1] == TIME:  # a weight for each step, as in attention, is repeated for each feature
        return s.tile(x.unsqueeze(1), (1, use.get("n"), 1))
    return x.run.tensor(Repeat((x.vector(),), x.run.clock_of(use.get("n"))), (x.axes[0], TIME, x.axes[1]))


def _pad(key: str, sign: int, use: Use) -> s.Symbolic:
    before, after = (sign * np.broadcast_to(use.get(key), 2)).tolist()
    return _channels_first(use, lambda x: s.pad(x, 2, before, after))


def _embedding(use: Use) -> s.Symbolic:
    use.honoured.add("mask_zero")
    return use.trial.embedding(use.x, use.weights[0], use.name)


LAYERS: dict[str, Callable[[Use], s.Symbolic]] = {
    **dict.fromkeys(INERT, lambda use: use.x),
    **dict.fromkeys(("Conv1D", "DepthwiseConv1D", "SeparableConv1D"), _convolution),
    "Dense": _dense,
    "Embedding": _embedding,
    "TimeDistributed": _time_distributed,
    "MaxPooling1D": partial(_pool, "max"),
    "AveragePooling1D": partial(_pool, "mean"),
    "GlobalMaxPooling1D": partial(_global_pool, "max"),
    "GlobalAveragePooling1D": partial(_global_pool, "mean"),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _layer_norm,
    "Normalization": _normalization,
    "Rescaling": lambda use: _affine(use, use.get("scale"), use.get("offset", 0.0)),
    "Add": partial(_merge, "add"),
    "Subtract": partial(_merge, "subtract"),
    "Multiply": partial(_merge, "multiply"),
    "Maximum": partial(_merge, "maximum"),
    "Minimum": partial(_merge, "minimum"),
    "Average": lambda use: s.elementwise("divide", _merge("add", use), np.array(len(use.args[0]))),
    "Concatenate": lambda use: s.cat(use.args[0], use.get("axis", -1)),
    "Dot": _dot,
    "Flatten": _flatten,
    "Reshape": lambda use: use.x.reshape([use.x.shape[0], *use.get("target_shape")]),
    "Permute": lambda use: use.x.permute([0, *use.get("dims")]),
    "RepeatVector": _repeat,
    "ZeroPadding1D": partial(_pad, "padding", 1),
    "Cropping1D": partial(_pad, "cropping", -1),
}
