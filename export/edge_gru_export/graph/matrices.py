"""The weight matrices of a graph, as the runtime multiplies by them, and their INT8 form."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.nodes import Array, Dense, Embedding, Graph, Gru, Node

FACTOR_LIMIT = 32767
RESIDUAL_STEPS = 256  # a residual counts in 1/256 of its row's scale
Role = Literal["dense", "embedding", "gates", "candidate"]


@dataclass(frozen=True, eq=False)
class Matrix:
    """A node's matrix, or one of a GRU's two. An embedding's rows are its tokens.

    The fused GRU takes its pre-activations in base 2, so `gain` has been multiplied into the outputs of the
    matrices that make them; dividing by it gives the graph's own weights again.
    """

    name: str
    node: Node
    role: Role
    weight: Array
    bias: Array | None
    gain: Array  # broadcasts against `weight`
    gates: tuple[str, ...] = ()

    def tensors(self) -> dict[str, slice]:
        """The bands of rows that each count as one tensor, by name."""
        rows = len(self.weight) // max(len(self.gates), 1)
        names = [f"{self.name}.{gate}" for gate in self.gates] or [self.name]
        return {name: slice(band * rows, (band + 1) * rows) for band, name in enumerate(names)}


@dataclass(frozen=True, eq=False)
class Quantized:
    """Stands for scales[:, None] * (weights + residual / RESIDUAL_STEPS).

    `scales` come from `representable`. The residual covers one run of rows, from `residual_start`.
    """

    weights: NDArray[np.int8]
    scales: Array
    residual: NDArray[np.int8] | None = None
    residual_start: int = 0

    def dequantize(self) -> Array:
        steps = self.weights.astype(np.float64)
        if self.residual is not None:
            steps[self.residual_start :][: len(self.residual)] += self.residual / RESIDUAL_STEPS
        return steps * self.scales[:, None]


def matrices(graph: Graph) -> list[Matrix]:
    found = []
    gains = {node.source: _gate_gains(node) for node in graph.nodes if isinstance(node, Gru)}
    for node in graph.nodes:
        name, gain = node.name or type(node).__name__.lower(), gains.get(node, np.ones(node.width))
        if isinstance(node, Embedding):
            found.append(Matrix(name, node, "embedding", node.table * gain, None, gain[None]))
        elif isinstance(node, Dense):
            weight = node.weight * gain[:, None]
            found.append(Matrix(name, node, "dense", weight, node.bias * gain, gain[:, None], node.gates))
        elif isinstance(node, Gru):
            gate, candidate = np.split(gains[node.source][:, None], [-node.width])
            name, gates = f"{name}.recurrent", ("z",) if node.reset == "none" else ("r", "z")
            weight, bias = node.candidate_weight * candidate, node.candidate_bias * candidate[:, 0]
            found.append(Matrix(name, node, "gates", node.gate_weight * gate, None, gate, gates))
            found.append(Matrix(name, node, "candidate", weight, bias, candidate, ("n",)))
    return found


def representable(scales: Array) -> Array:
    """A matrix's scales, one a row, each rounded up to a whole factor of one shared power of two."""
    factors, exponent = split_scales(scales)
    return np.ldexp(factors.astype(np.float64), exponent)


def split_scales(scales: Array) -> tuple[NDArray[np.int64], int]:
    # Denormal and zero matrices still get a usable scale.
    largest = max(float(scales.max()), 2.0**-160)
    exponent = math.ceil(math.log2(largest / FACTOR_LIMIT))
    return np.ceil(np.ldexp(scales, -exponent)).clip(1, FACTOR_LIMIT).astype(np.int64), exponent


def _gate_gains(gru: Gru) -> Array:
    """The table holds 1 / (1 + 2**-p), and tanh(a) is 2 * sigmoid(2a) - 1."""
    gains = np.full(gru.source.width, math.log2(math.e))
    gains[-gru.width :] *= 2
    return gains
