"""Finds an LSTM's cell that counts up and down, and so could return from past the limit of its c."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph.functions import sigmoid
from edge_gru_export.graph.nodes import Graph, LstmGates
from edge_gru_export.measure.observing import observe
from edge_gru_export.measure.samples import Samples
from edge_gru_kernels.counters import LARGEST_COUNT

_MOVING = 0.05  # its mean step in each direction, at least
_UNEVEN = 2  # times the other direction's, at most
_TELLING_STEPS = 256  # in fewer, a cell that forgets may not have had cause to


def has_counter(graph: Graph, samples: Samples) -> bool:
    """One that drifts one way, as a speech network's do, is not: it stays saturated at the limit."""
    layers = [node for node in graph.nodes if isinstance(node, LstmGates)]
    if not layers:
        return False
    for layer, (values, real) in zip(layers, next(observe(graph, samples, layers)), strict=True):
        admit, forget, fresh, _ = np.split(values[real].reshape(-1, len(layer.weight)), 4, 1)
        if len(forget) < _TELLING_STEPS:
            continue
        moves = sigmoid(admit) * np.tanh(fresh)
        less, more = np.sort([moves.clip(0).mean(0), (-moves).clip(0).mean(0)], 0)
        holds = forget.min(0) > np.log(LARGEST_COUNT)  # it leaks too little to stay under the limit
        if (holds & (less > _MOVING) & (more < _UNEVEN * less)).any():
            return True
    return False
