"""What each kind of node computes from one step of its sources, in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.functions import ACTIVATIONS, log_softmax, sigmoid
from edge_gru_export.graph.nodes import Array, Node

Step = Callable[..., Array]


def step_function(node: Node, dtype: DTypeLike) -> Step:
    match node:
        case g.Constant():
            return lambda: node.value.astype(dtype)
        case g.Embedding():
            return lambda ids: node.table.astype(dtype)[ids[..., 0]]
        case g.Dense():
            return _product(node.weight, node.bias, dtype)
        case g.BandDense():
            product, windows = _product(node.weight, node.bias, dtype), node.windows
            return lambda x: _flat(product(x[..., windows]))
        case g.Depthwise():
            taps = list(zip(node.windows.swapaxes(0, 1), node.weight.astype(dtype), strict=True))
            return lambda x: _flat(np.asarray(sum(x[..., columns] * weight for columns, weight in taps)))
        case g.MatMul():
            return lambda a, b: _flat(_flat(np.matmul(*node.operands(a, b))))
        case g.Activation():
            return ACTIVATIONS[node.kind]
        case g.Rectify():
            slopes = node.slopes.astype(dtype)
            return lambda x: np.where(x < 0, x * slopes, x)
        case g.Log():
            return lambda x: np.where(x <= 0, node.at_zero, np.log(x)).astype(dtype)
        case g.Power():
            return lambda x: np.where(x <= 0, 0, x**node.exponent)
        case g.Sine():
            return lambda x: np.sin(x + node.phase)
        case g.Hypot():
            return np.hypot if node.order == 2 else lambda a, b: np.sqrt(np.hypot(a * a, b * b))
        case g.Fourier():
            return lambda x: _planes(np.fft.rfft(x, node.size)).astype(dtype)
        case g.InverseFourier():
            bins = node.source.width // 2
            return lambda x: np.fft.irfft(x[..., :bins] + 1j * x[..., bins:], norm="forward").astype(dtype)
        case g.Filterbank() if node.is_norm:
            weigh = _product(node.weight**2, None, dtype)
            return lambda x: np.sqrt(weigh(x * x))
        case g.Filterbank():
            return _product(node.weight, None, dtype)
        case g.Affine():
            scale, shift = node.scale.astype(dtype), node.shift.astype(dtype)
            return lambda x: x * scale + shift
        case g.Combine(kind="divide"):  # as in the runtime, so that `where` can mask such a quotient
            return lambda a, b: np.where(b == 0, 0, a / b)
        case g.Combine():
            combine: Step = getattr(np, node.kind)
            return combine
        case g.Concat():
            return _concat
        case g.Gather():
            return lambda *parts: _concat(*parts)[..., node.picks]
        case g.Slice():
            return lambda x: x[..., node.start : node.stop]
        case g.Normalize():
            return _by_band(partial(_normalize, node), node.bands)
        case g.Softmax():
            return _by_band(log_softmax if node.log else lambda x: np.exp(log_softmax(x)), node.bands)
        case g.Repeat():
            return lambda x: x
    return _cell_function(node, dtype)


def gru_function(
    gate_weight: Array, candidate_weight: Array, node: g.Gru | g.GruStep | g.Sweep, dtype: DTypeLike
) -> Step:
    """From the projection and the old state. Given the candidate's share apart, the candidate is a ReLU."""
    hidden = len(candidate_weight)
    assert node.candidate_bias is not None
    recall_gates, recall = (
        _product(gate_weight, None, dtype),
        _product(candidate_weight, node.candidate_bias, dtype),
    )

    def step(projected: Array, state: Array, share: Array | None = None) -> Array:
        gates = sigmoid(projected[..., : len(gate_weight)] + recall_gates(state))
        reset, update = gates[..., :hidden], gates[..., -hidden:]
        memory = recall(reset * state if node.reset == "before" else state)
        memory = reset * memory if node.reset == "after" else memory
        fresh: Array = (
            np.tanh(projected[..., -hidden:] + memory) if share is None else np.maximum(share + memory, 0)
        )
        return fresh + (update if node.clamp is None else update.clip(*node.clamp)) * (state - fresh)

    return step


def _cell_function(node: Node, dtype: DTypeLike) -> Step:
    if isinstance(node, g.Sweep):
        return _sweep(node, dtype)
    if isinstance(node, g.GruStep):
        step = gru_function(node.gate_weight, node.candidate_weight, node, dtype)
        return _by_band(step, node.width // len(node.candidate_weight))
    gates = node if isinstance(node, g.LstmGates) else node.source
    assert isinstance(gates, g.LstmGates)
    recall, bands = _product(gates.weight, None, dtype), gates.width // len(gates.weight)
    if node is gates:
        return _by_band(lambda projected, state: projected + recall(state), bands)
    return _by_band(_lstm_memory if isinstance(node, g.LstmMemory) else _lstm_output, bands)


def _lstm_memory(gates: Array, memory: Array) -> Array:
    admit, forget, fresh, _ = _quarters(gates)
    return sigmoid(forget) * memory + sigmoid(admit) * np.tanh(fresh)


def _lstm_output(gates: Array, memory: Array) -> Array:
    return sigmoid(_quarters(gates)[3]) * np.tanh(memory)


def _quarters(gates: Array) -> list[Array]:
    hidden = gates.shape[-1] // 4
    return [gates[..., start : start + hidden] for start in range(0, 4 * hidden, hidden)]


def _sweep(node: g.Sweep, dtype: DTypeLike) -> Step:
    rows, hidden = node.weight.shape
    recall = _product(node.weight, None, dtype)
    gru = (
        None
        if node.candidate_bias is None
        else gru_function(node.weight[:-hidden], node.weight[-hidden:], node, dtype)
    )

    def run(projected: Array) -> Array:
        states = []
        state = memory = np.zeros((*projected.shape[:-1], hidden), dtype)
        for start in range(0, projected.shape[-1], rows):
            band = projected[..., start : start + rows]
            if gru:
                state = gru(band, state)
            else:
                gates = band + recall(state)
                memory = _lstm_memory(gates, memory)
                state = _lstm_output(gates, memory)
            states.append(state)
        return np.concatenate(states, -1)

    return run


def _product(weight: Array, bias: Array | None, dtype: DTypeLike) -> Step:
    matrix = weight.T.astype(dtype)
    shift = np.zeros(len(weight), dtype) if bias is None else bias.astype(dtype)
    return lambda x: (x.reshape(-1, len(matrix)) @ matrix + shift).reshape(*x.shape[:-1], len(shift))


def _by_band(function: Step, bands: int) -> Step:
    if bands == 1:
        return function
    return lambda *parts: _flat(
        function(*(x.reshape(*x.shape[:-1], bands, x.shape[-1] // bands) for x in parts))
    )


def _planes(bins: NDArray[np.complexfloating[Any, Any]]) -> Array:
    return np.concatenate([bins.real, bins.imag], -1)


def _flat(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _concat(*parts: Array) -> Array:
    leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return np.concatenate([np.broadcast_to(part, leading + part.shape[-1:]) for part in parts], -1)


def _normalize(node: g.Normalize, x: Array) -> Array:
    x = x - x.mean(-1, keepdims=True) if node.centre else x
    return np.asarray(x / np.sqrt(np.mean(x * x, -1, keepdims=True) + node.epsilon))
