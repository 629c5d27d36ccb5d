"""The functions behind PyTorch's layers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.cells import Cell
from edge_gru_export.readers.pytorch.call import Call, Rules, spread
from edge_gru_export.tracing import Operand, Recurrence, Symbolic, Unsupported
from edge_gru_kernels.ports import TIME

rules = Rules()
Weight = NDArray[Any]
Size = int | Sequence[int]
_RECURRENCES = {
    "gru": Recurrence("gru"),
    "lstm": Recurrence("lstm"),
    "rnn_tanh": Recurrence("rnn"),
    "rnn_relu": Recurrence("rnn", candidate=partial(layers.activation, kind="relu")),
}


@rules("linear")
def _linear(call: Call, input: Symbolic, weight: Operand, bias: Weight | None = None) -> Symbolic:
    if isinstance(weight, Symbolic):
        raise Unsupported("computes its weights from the data")
    return s.linear(input, weight, bias, call.layer)


@rules("embedding")
def _embedding(call: Call, input: Symbolic, weight: Weight, **options: Any) -> Symbolic:
    if limit := options.get("max_norm"):
        norms = np.linalg.norm(weight, options["norm_type"], axis=1, keepdims=True)
        weight = weight * limit / np.maximum(norms, limit)
    return s.embedding(input, weight, call.layer)


@rules("one_hot")
def _one_hot(call: Call, input: Symbolic, num_classes: int = -1) -> Symbolic:
    return s.embedding(input, np.eye(call.result.shape[-1]), "one_hot")


@rules("layer_norm")
def _layer_norm(
    call: Call,
    input: Symbolic,
    normalized_shape: Sequence[int],
    weight: Weight | None = None,
    bias: Weight | None = None,
    eps: float = 1e-5,
) -> Symbolic:
    return s.layer_norm(input, len(normalized_shape), weight, bias, eps, name=call.layer)


@rules("rms_norm")
def _rms_norm(
    call: Call,
    input: Symbolic,
    normalized_shape: Sequence[int],
    weight: Weight | None = None,
    eps: float | None = None,
) -> Symbolic:
    epsilon = float(np.finfo(np.float32).eps) if eps is None else eps
    return s.layer_norm(input, len(normalized_shape), weight, None, epsilon, False, call.layer)


@rules("batch_norm")
def _batch_norm(
    call: Call, input: Symbolic, running_mean: Weight, running_var: Weight, **options: Any
) -> Symbolic:
    if options["training"]:
        raise Unsupported("normalises by the statistics of each batch, and so mixes its sequences")
    weight, bias, epsilon = options["weight"], options["bias"], options["eps"]
    return s.batch_norm(input, running_mean, running_var, weight, bias, epsilon, call.layer)


@rules("conv1d")
def _conv1d(
    call: Call,
    input: Symbolic,
    weight: Weight,
    bias: Weight | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Symbolic:
    total = _one(dilation) * (weight.shape[-1] - 1) * (padding == "same")
    before, after = (total // 2, total - total // 2) if isinstance(padding, str) else (_one(padding),) * 2
    return s.conv1d(input, weight, bias, _one(stride), _one(dilation), before, after, call.layer)


@rules("conv2d")
def _conv2d(
    call: Call,
    input: Symbolic,
    weight: Weight,
    bias: Weight | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Symbolic:
    """A kernel that spans all the features is a Conv1d."""
    time, across = (0, 1) if input.axes[2] == TIME else (1, 0)
    strides, pads, dilations = (np.broadcast_to(size, 2).tolist() for size in (stride, padding, dilation))
    if groups > 1 or pads[across] or input.axes[2 + across] != weight.shape[2 + across]:
        raise Unsupported("is a Conv2d that slides along the features")
    x, kernel = input.move(2 + time, 3), np.moveaxis(weight, 2 + time, 3)
    x, kernel = x.reshape((x.shape[0], -1, x.shape[3])), kernel.reshape(len(kernel), -1, kernel.shape[3])
    return _conv1d(call, x, kernel, bias, strides[time], pads[time], dilations[time]).unsqueeze(2 + across)


@rules("max_pool1d")
def _max_pool(
    call: Call,
    input: Symbolic,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Symbolic:
    kernel, step, pad = _one(kernel_size), _one(stride or kernel_size), _one(padding)
    return s.pool1d(input, "max", kernel, step, _one(dilation), pad, pad, ceil_mode, name=call.layer)


@rules("avg_pool1d")
def _average_pool(
    call: Call,
    input: Symbolic,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Symbolic:
    kernel, step, pad = _one(kernel_size), _one(stride or kernel_size), _one(padding)
    return s.pool1d(input, "mean", kernel, step, 1, pad, pad, ceil_mode, count_include_pad, call.layer)


@rules("adaptive_avg_pool1d", "adaptive_max_pool1d")
def _global_pool(call: Call, input: Symbolic, output_size: Size, return_indices: bool = False) -> Symbolic:
    if _one(output_size) != 1:
        raise Unsupported("pools to a fixed number of steps above one")
    kind: Literal["max", "mean"] = "max" if "max" in call.function else "mean"
    return s.reduce(input, kind, [-1], True, call.layer)


@rules("pack_padded_sequence")
def _pack(call: Call, input: Symbolic, lengths: Operand, batch_first: bool) -> tuple[Symbolic, None]:
    """Packed data keeps its padding here, which the graph never looks at."""
    if isinstance(lengths, Symbolic) and lengths.node.clock is not None:
        raise Unsupported("packs by lengths that come from the input's values")
    x = input.transpose(0, 1) if batch_first else input
    return x.reshape((-1, *x.shape[2:])), None


@rules("pad_packed_sequence")
def _unpack(
    call: Call, data: Symbolic, sizes: Weight, batch_first: bool, *rest: Any
) -> tuple[Symbolic, None]:
    x = data.reshape((-1, call.run.batch, *data.shape[1:]))
    return x.transpose(0, 1) if batch_first else x, None


@rules(*_RECURRENCES)
def _recurrent(call: Call, input: Symbolic, *rest: Any) -> tuple[Symbolic, ...]:
    packed = isinstance(rest[2], list)
    start, weights, _, depth, _, _, bidirectional, *layout = rest[packed:]
    batch_first, directions = any(layout), 1 + bidirectional
    each = len(weights) // (depth * directions)
    if each % 2:
        raise Unsupported("is an LSTM with proj_size")
    x = input.transpose(0, 1) if batch_first else input
    if packed:
        x = x.reshape((-1, call.run.batch, x.shape[-1]))
    finals = []
    for level in range(depth):
        outputs = []
        for reverse in (False, True)[:directions]:
            place = level * directions + reverse
            name = (
                (call.layer or call.function) + f".l{level}" * (depth * directions > 1) + ".reverse" * reverse
            )
            cell = _cell(name, weights[place * each : (place + 1) * each], reverse)
            starts = [s.select(h, 0, place) if isinstance(h, Symbolic) else h[place] for h in _states(start)]
            output, states = s.recurrent(x, _RECURRENCES[call.function], cell, starts)
            outputs.append(output)
            finals.append(states)
        x = s.cat(outputs, -1)
    x = x.reshape((-1, x.shape[-1])) if packed else x.transpose(0, 1) if batch_first else x
    return x, *(s.stack(states, 0) for states in zip(*finals, strict=True))


@rules(*(f"{kind}_cell" for kind in _RECURRENCES))
def _recurrent_cell(call: Call, input: Symbolic, start: Any, *weights: Weight) -> Any:
    kind = call.function.removesuffix("_cell")
    cell = _cell(call.layer or kind, weights, False)
    _, states = s.recurrent(input.unsqueeze(0), _RECURRENCES[kind], cell, _states(start))
    return states if kind == "lstm" else states[0]


def _cell(name: str, weights: Sequence[Weight], reverse: bool) -> Cell:
    input_bias, recurrent_bias = weights[2:] or (None, None)
    return Cell(name, weights[0], weights[1], input_bias, recurrent_bias, reverse)


def _states(start: Any) -> Sequence[Operand]:
    return start if isinstance(start, list | tuple) else [start]


def _one(size: Size) -> int:
    return spread((size,))[0]
