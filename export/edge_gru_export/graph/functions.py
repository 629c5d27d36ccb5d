"""The activations in floating point: what the evaluator computes and the tables are fitted to."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # every command imports this module, and the nodes are slow to import
    from edge_gru_export.graph.nodes import ActivationKind, Array


def sigmoid(x: Array) -> Array:
    swing: Array = np.tanh(0.5 * x)
    return 0.5 + 0.5 * swing


def log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _softplus(x: Array) -> Array:
    return np.logaddexp(x, 0)


def _gelu(x: Array) -> Array:
    erf: Array = np.frompyfunc(math.erf, 1, 1)(x / math.sqrt(2)).astype(x.dtype)
    return 0.5 * x * (1 + erf)


ACTIVATIONS: dict[ActivationKind, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "exp": np.exp,
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "gelu": _gelu,
    "gelu_tanh": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "silu": lambda x: x * sigmoid(x),
    "softplus": _softplus,
    "step": lambda x: (x > 0).astype(x.dtype),
}
