"""Tensor operations that a Functional model records: keras.ops in Keras 3, and TensorFlow's in Keras 2."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import CombineKind
from edge_gru_export.readers.keras import activations, masks
from edge_gru_export.readers.keras.settings import Use
from edge_gru_export.tracing import Reduction

TENSORFLOW_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_BINARY: dict[str, CombineKind] = {
    "add": "add",
    "subtract": "subtract",
    "multiply": "multiply",
    "divide": "divide",
    "truediv": "divide",
    "truedivide": "divide",
    "maximum": "maximum",
    "minimum": "minimum",
}
_REDUCTIONS: dict[str, Reduction] = {"sum": "sum", "mean": "mean", "max": "max", "min": "min"}


def apply_operation(use: Use) -> s.Symbolic:
    # The function's name is only compared with these; it is never looked up.
    called = use.get("function", use.layer.kind)
    operation = called.rpartition(".")[2].lower().removeprefix("reduce_").replace("_", "")

    def argument(place: int, key: str, default: Any = None) -> Any:
        return use.args[place] if place < len(use.args) else use.get(key, default)

    if operation in _BINARY:
        left, right = (
            x if isinstance(x, s.Symbolic) else np.asarray(x) for x in (use.args[0], argument(1, "y"))
        )
        return s.elementwise(_BINARY[operation], left, right, use.name)
    if operation in _REDUCTIONS:
        axes = np.ravel(argument(1, "axis", range(use.x.ndim))).tolist()
        return s.reduce(use.x, _REDUCTIONS[operation], axes, argument(2, "keepdims", False), use.name)
    match operation:
        case "getitem":
            key = argument(1, "slice_spec")
            return s.index(use.x, key if isinstance(key, list) else [key])
        case "concat" | "concatenate":
            return s.cat(use.args[0], argument(1, "axis", 0))
        case "expanddims":
            return use.x.unsqueeze(argument(1, "axis"))
        case "squeeze":
            axis = argument(1, "axis")
            return use.x.squeeze(None if axis is None else np.ravel(axis).tolist())
        case "transpose":
            return use.x.permute(argument(1, "perm") or use.get("axes", range(use.x.ndim)[::-1]))
        case "softmax" | "logsoftmax":
            return s.softmax(use.x, argument(1, "axis", -1), operation == "logsoftmax", use.name)
        case "notequal" if argument(1, "y") == 0:
            return masks.not_zero(use.x, use.name)
        case "relu" | "relu6" | "sigmoid" | "tanh" | "silu" | "softplus" | "softsign":
            return s.pointwise(use.x, activations.function(use, operation, use.name))
    raise use.layer.refuse(f"computes {called}, which edge-gru cannot run")
