"""Keras's activations, as a layer's setting and as layers of their own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.cells import Function
from edge_gru_export.readers.keras.config import parse_layer
from edge_gru_export.readers.keras.use import Use

_SAME_NAME = """relu relu6 sigmoid tanh elu celu selu gelu mish silu softplus softsign log_sigmoid hard_swish
    hard_sigmoid leaky_relu"""
KINDS = {name: name for name in _SAME_NAME.split()} | {
    "linear": "identity",
    "swish": "silu",
    "exponential": "exp",
    "hard_silu": "hard_swish",
    "hard_tanh": "hardtanh",
}


def function(use: Use, setting: Any, name: str = "") -> Function:
    if not isinstance(setting, str) or setting not in KINDS:
        shown = setting.get("config") if isinstance(setting, dict) else setting
        raise use.layer.refuse(f"uses the activation {shown!r:.60}, which edge-gru does not have")
    # Keras 3 changed the hard sigmoid's slope from 0.2 to 1/6.
    slopes = {"leaky_relu": 0.2, "hard_sigmoid": 0.2 if use.layer.version[0] < 3 else 1 / 6}
    return partial(layers.activation, kind=KINDS[setting], alpha=slopes.get(setting), name=name)


def activate(use: Use, x: s.Symbolic) -> s.Symbolic:
    """Applies the layer's `activation`, which may itself be a layer."""
    setting = use.get("activation", "linear")
    if isinstance(setting, dict) and setting["class_name"] in LAYERS:
        result: s.Symbolic = use.apply(parse_layer(setting, use.layer.version), [x])
        return result
    name = use.name if use.layer.kind == "Activation" else f"{use.name}.{setting}"
    if setting in ("softmax", "log_softmax"):
        return s.softmax(x, -1, setting == "log_softmax", name)
    return s.pointwise(x, function(use, setting, name))


def _relu(use: Use) -> s.Symbolic:
    if use.get("threshold", 0):
        raise use.layer.refuse("has a threshold, where its output jumps")
    slope, top = use.get("negative_slope", 0), use.get("max_value")
    return s.clip(s.activation(use.x, "leaky_relu" if slope else "relu", slope, name=use.name), None, top)


def _leaky_relu(use: Use) -> s.Symbolic:
    return s.activation(use.x, "leaky_relu", use.get("negative_slope", use.get("alpha", 0.3)), name=use.name)


def _prelu(use: Use) -> s.Symbolic:
    use.get("shared_axes")  # the slopes' shape shows them
    return s.prelu(use.x, use.weights[0], use.name)


LAYERS: dict[str, Callable[[Use], s.Symbolic]] = {
    "Activation": lambda use: activate(use, use.x),
    "ELU": lambda use: s.activation(use.x, "elu", use.get("alpha", 1.0), name=use.name),
    "LeakyReLU": _leaky_relu,
    "PReLU": _prelu,
    "ReLU": _relu,
    "Softmax": lambda use: s.softmax(use.x, use.single("axis", -1), name=use.name),
}
