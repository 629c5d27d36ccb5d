"""Finds an LSTM's cell that counts up and down, and so could return from past the limit of its c."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph.functions import sigmoid
from edge_gru_export.graph.nodes import Graph, LstmGates
from edge_gru_export.measure.observing import observe
from edge_gru_export.measure.samples import Samples
from edge_gru_kernels.counters import LARGEST_COUNT

_HOLDING = 0.99  # the share of steps at which its forget gate leaks too little to keep it under the limit
_MOVING = 0.01  # its mean step in each direction


def has_counter(graph: Graph, samples: Samples) -> bool:
    """One that only drifts one way is not: it stays saturated, at the limit as beyond it."""
    layers = [node for node in graph.nodes if isinstance(node, LstmGates)]
    if not layers:
        return False
    for layer, (values, real) in zip(layers, next(observe(graph, samples, layers)), strict=True):
        admit, forget, fresh, _ = np.split(values[real].reshape(-1, len(layer.weight)), 4, 1)
        moves, count = sigmoid(admit) * np.tanh(fresh), len(forget)
        holds = (forget > np.log(LARGEST_COUNT)).sum(0) > _HOLDING * count
        if (holds & (np.minimum(moves.clip(0).sum(0), (-moves).clip(0).sum(0)) > _MOVING * count)).any():
            return True
    return False
