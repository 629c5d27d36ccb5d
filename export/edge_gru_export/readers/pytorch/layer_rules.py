"""PyTorch's spellings of layers: the functions behind its modules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.cells import Cell
from edge_gru_export.readers.pytorch.function_call import FunctionCall
from edge_gru_export.tracing import Operand, Recurrence, Symbolic, Unsupported
from edge_gru_export.tracing.windows import Sizes, Slide, unfold

Weight = NDArray[Any]
_RECURRENCES = {
    "gru": Recurrence("gru"),
    "lstm": Recurrence("lstm"),
    "rnn_tanh": Recurrence("rnn"),
    "rnn_relu": Recurrence("rnn", candidate=partial(layers.activation, kind="relu")),
}


def _embedding(
    x: Symbolic, weight: Weight, *, name: str, max_norm: Any, norm_type: float, **training: Any
) -> Symbolic:
    if max_norm:
        weight = weight * max_norm / np.maximum(np.linalg.norm(weight, norm_type, 1, True), max_norm)
    return s.embedding(x, weight, name)


def _layer_norm(
    centre: bool,
    x: Symbolic,
    normalized_shape: Sizes,
    weight: Any = None,
    bias: Any = None,
    epsilon: Any = None,
    *,
    name: str,
) -> Symbolic:
    epsilon = (1e-5 if centre else float(np.finfo(np.float32).eps)) if epsilon is None else epsilon
    return s.normalize(x, range(-np.size(normalized_shape), 0), weight, bias, epsilon, centre, name)


def _batch_norm(
    x: Symbolic,
    mean: Weight,
    variance: Weight,
    *,
    training: bool,
    momentum: float,
    name: str,
    **settings: Any,
) -> Symbolic:
    if training:
        raise Unsupported("normalises by the statistics of each batch, and so mixes its sequences")
    return s.batch_norm(x, mean, variance, name=name, **settings)


def _convolve(
    x: Symbolic,
    weight: Operand,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int = 1,  # the weight's shape shows it
    *,
    name: str,
) -> Symbolic:
    if x.ndim < weight.ndim:  # no batch axis
        return s.convolve(x.unsqueeze(0), weight, bias, stride, dilation, padding, name).squeeze(0)
    return s.convolve(x, weight, bias, stride, dilation, padding, name)


def _convolve_transposed(
    x: Symbolic,
    weight: Operand,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    name: str,
) -> Symbolic:
    return s.convolve_transposed(x, weight, bias, stride, dilation, padding, output_padding, groups, name)


def _window(size: Sizes, stride: Sizes, call: FunctionCall) -> tuple[Sizes, Sizes]:
    """A size for each axis that the function's name says it pools, and a stride that defaults to it."""
    return s.integers(np.broadcast_to(size, 2 if "2d" in call.function else 1)), stride or size


def _max_pool(
    x: Symbolic,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    call: FunctionCall,
) -> Symbolic:
    return s.pool(
        x, "max", *_window(kernel_size, stride, call), dilation, padding, ceil_mode, name=call.layer
    )


def _average_pool(
    x: Symbolic,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    call: FunctionCall,
) -> Symbolic:
    if divisor_override:
        raise Unsupported("has divisor_override")
    window = _window(kernel_size, stride, call)
    return s.pool(x, "mean", *window, 1, padding, ceil_mode, count_include_pad, call.layer)


def _norm_pool(
    x: Symbolic,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes = (),
    ceil_mode: bool = False,
    *,
    call: FunctionCall,
) -> Symbolic:
    if ceil_mode:
        raise Unsupported("is a p-norm pool with ceil_mode")
    return s.norm_pool(x, norm_type, *_window(kernel_size, stride, call), name=call.layer)


def _adaptive_pool(
    kind: Literal["max", "mean"],
    x: Symbolic,
    output_size: Any,
    return_indices: bool = False,
    *,
    call: FunctionCall,
) -> Symbolic:
    for axis in range(2 if "2d" in call.function else 1, 0, -1):
        size = call.result.shape[-axis]
        if size == 1:
            x = s.reduce(x, kind, -axis, True, call.layer)
        elif size != x.shape[-axis]:
            if isinstance(x.axes[-axis], str) or x.shape[-axis] % size:
                raise Unsupported("pools to a fixed number of steps, or into uneven bands")
            kernel = [x.shape[-axis] // size] + [1] * (axis - 1)
            x = s.pool(x, kind, kernel, kernel, name=call.layer)
    return x


def _interpolate(
    x: Symbolic,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: bool = False,
    *,
    call: FunctionCall,
) -> Symbolic:
    if antialias or not ("nearest" in mode or "linear" in mode):
        raise Unsupported("resizes other than by the nearest value or linearly")
    grid = "align_corners" if align_corners else "pytorch_asymmetric" if mode == "nearest" else "half_pixel"
    rounding = {"nearest": "floor", "nearest-exact": "round_prefer_ceil"}.get(mode)
    scales = np.broadcast_to(0 if recompute_scale_factor else scale_factor or 0, x.ndim - 2)
    for axis, scale in enumerate(scales.tolist(), 2):
        x = s.resize(x, axis, call.result.shape[axis], grid, rounding, scale)
    return x


def _instance_norm(
    x: Symbolic,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
    *,
    name: str,
) -> Symbolic:
    if use_input_stats:
        return s.group_norm(x, x.shape[1], weight, bias, epsilon, name)
    return s.batch_norm(x, running_mean, running_var, weight, bias, epsilon, name)


def _unfold(x: Symbolic, *geometry: Any, call: FunctionCall, **named: Any) -> Symbolic:
    """A tensor's own `unfold`, or the function, which lists an image's patches."""
    if call.result.ndim > x.ndim:
        axis, size, step = *geometry, *(named[key] for key in ("axis", "size", "step") if key in named)
        return unfold(x, axis % x.ndim, Slide(size, step))
    settings = dict(zip(("kernel_size", "dilation", "padding", "stride"), geometry, strict=False)) | named
    return s.unfold_patches(x, settings.pop("kernel_size"), **settings).reshape(tuple(call.result.shape))


def _pack(x: Symbolic, lengths: Operand, batch_first: bool) -> tuple[Symbolic, None]:
    """Packed data keeps its padding here, which the graph never looks at."""
    if isinstance(lengths, Symbolic) and lengths.node.clock is not None:
        raise Unsupported("packs by lengths that come from the input's values")
    x = x.transpose(0, 1) if batch_first else x
    return x.reshape((-1, *x.shape[2:])), None


def _unpack(data: Symbolic, sizes: Weight, batch_first: bool, *padding: Any) -> tuple[Symbolic, None]:
    x = data.reshape((-1, data.run.batch, *data.shape[1:]))
    return x.transpose(0, 1) if batch_first else x, None


def _recurrent(x: Symbolic, *rest: Any, call: FunctionCall) -> tuple[Symbolic, ...]:
    packed = isinstance(rest[2], list)
    start, weights, _, depth, dropout, training, bidirectional, *layout = rest[packed:]
    batch_first, directions = any(layout), 1 + bidirectional
    each = len(weights) // (depth * directions)
    if dropout and training and depth > 1:
        raise Unsupported("drops features at random even in eval mode")
    x = x.transpose(0, 1) if batch_first else x
    if packed:
        x = x.reshape((-1, x.run.batch, x.shape[-1]))
    finals = []
    for level in range(depth):
        outputs = []
        for reverse in (False, True)[:directions]:
            place = level * directions + reverse
            name = (
                (call.layer or call.function) + f".l{level}" * (depth * directions > 1) + ".reverse" * reverse
            )
            own = list(weights[place * each : (place + 1) * each])
            projection = own.pop() if each % 2 else None
            cell = replace(Cell.of(name, own, reverse), projection=projection)
            starts = [s.select(h, 0, place) if isinstance(h, Symbolic) else h[place] for h in _states(start)]
            output, states = s.recurrent(x, _RECURRENCES[call.function], cell, starts)
            outputs.append(output)
            finals.append(states)
        x = s.cat(outputs, -1)
    x = x.reshape((-1, x.shape[-1])) if packed else x.transpose(0, 1) if batch_first else x
    return x, *(s.stack(states, 0) for states in zip(*finals, strict=True))


def _recurrent_cell(x: Symbolic, start: Any, *weights: Weight, call: FunctionCall) -> Any:
    kind = call.function.removesuffix("_cell")
    cell = Cell.of(call.layer or kind, weights)
    _, states = s.recurrent(x.unsqueeze(0), _RECURRENCES[kind], cell, _states(start))
    return states if kind == "lstm" else states[0]


def _states(start: Any) -> Sequence[Operand]:
    return start if isinstance(start, list | tuple) else [start]


RULES: dict[str, s.Rule] = {
    "linear": s.linear,
    "embedding": _embedding,
    "one_hot": lambda x, num_classes=-1, *, call: s.embedding(x, np.eye(call.result.shape[-1]), "one_hot"),
    "layer_norm": partial(_layer_norm, True),
    "rms_norm": partial(_layer_norm, False),
    "batch_norm": _batch_norm,
    "conv1d conv2d": _convolve,
    "conv_transpose1d conv_transpose2d": _convolve_transposed,
    "interpolate": _interpolate,
    "unfold": _unfold,
    "instance_norm": _instance_norm,
    "group_norm": lambda x, num_groups, weight=None, bias=None, epsilon=1e-5, *, name: s.group_norm(
        x, num_groups, weight, bias, epsilon, name
    ),
    "max_pool1d max_pool2d": _max_pool,
    "avg_pool1d avg_pool2d": _average_pool,
    "lp_pool1d lp_pool2d": _norm_pool,
    "adaptive_avg_pool1d adaptive_avg_pool2d": partial(_adaptive_pool, "mean"),
    "adaptive_max_pool1d adaptive_max_pool2d": partial(_adaptive_pool, "max"),
    "pack_padded_sequence": _pack,
    "pad_packed_sequence": _unpack,
    **dict.fromkeys(_RECURRENCES, _recurrent),
    **{f"{kind}_cell": _recurrent_cell for kind in _RECURRENCES},
}
