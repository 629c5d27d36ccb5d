"""Where a mask goes once Masking or Embedding(mask_zero=True) has made it, in each release of Keras."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edge_gru_export import tracing as s
from edge_gru_export.readers.keras.config import ARITHMETIC, INERT, MODELS, USE_LENGTHS, Layer, flatten
from edge_gru_export.readers.keras.use import Mask, Use
from edge_gru_export.tracing.masks import any_differs

_NEWEST = (3, 16)  # the last release whose rules are known
_SCANS = ("GRU", "LSTM", "SimpleRNN", "RNN", "Bidirectional", "TimeDistributed")
_MERGES = (*ARITHMETIC, "Concatenate")
_NORMS = ("BatchNormalization", "LayerNormalization", "UnitNormalization")
_KEEP = (*INERT, *_NORMS, "Dense", "Activation", "ReLU", "LeakyReLU", "PReLU", "ELU")
_KEEP_SINCE_3 = ("Identity", "Normalization", "Rescaling")


@dataclass(frozen=True)
class _Unequal:
    """Half of Masking's mask, which Keras 3 saves as any(not_equal(x, value))."""

    x: s.Symbolic
    value: float


def after_cast(mask: Mask, giver: Layer, taker: Layer) -> Mask:
    """From 3.0 to 3.13, a mask may be lost between layers that compute in different types."""
    is_at_risk = mask and (3,) <= taker.version < (3, 14) and not taker.is_operation
    types = {
        match[0] for x in (giver, taker) if (match := re.search(r"b?float\d+", str(x.config.get("dtype"))))
    }
    return taker if is_at_risk and len(types) > 1 else mask


def incoming(layer: Layer, args: list[Any], kwargs: dict[str, Any], attached: Mask) -> Mask:
    """The mask that a layer works with. `attached` is the one on its first input."""
    given: Mask = flatten(kwargs.get("mask"))[0]
    if layer.version[0] < 3:
        return given if "mask" in kwargs else attached
    # Keras 3 hands a layer its input's mask only if that input is the one tensor in the call.
    return given or (None if any(flatten([args[1:], kwargs.get("initial_state")])) else attached)


def check(use: Use, attached: list[Mask]) -> None:
    """Refuses the layers whose values a mask changes in ways that edge-gru does not follow."""
    layer, inside = use.layer, list(use.layer.walk())[1:]
    changed = layer.kind == "Softmax" or (
        layer.kind in ("Multiply", "Maximum", "Minimum") and layer.version >= (3, 4)
    )
    if layer.kind == "TimeDistributed":
        changed = any(part.kind not in (*_KEEP, *MODELS, "InputLayer", "Flatten") for part in inside)
    if changed and not layer.is_operation and (use.incoming or any(attached)):
        raise layer.refuse("gets a mask, and edge-gru cannot follow it through this layer", USE_LENGTHS)
    if any(part.kind == "Masking" or part.config.get("mask_zero") for part in inside):
        raise layer.refuse("makes a mask inside itself", USE_LENGTHS)


def outgoing(use: Use, attached: list[Mask]) -> Mask:
    """The mask on those of a layer's outputs that have steps."""
    layer, kind, version = use.layer, use.layer.kind, use.layer.version
    if kind == "Masking":
        return any_differs(use.x, use.get("mask_value"), f"{layer.name}.mask")
    if kind == "Embedding" and use.get("mask_zero"):
        return s.compare(use.x, "ne", 0)
    mask = use.incoming
    if version[0] >= 3:  # before 3.11, a mask that was given in the call went no further
        mask = (mask if version >= (3, 11) else None) or attached[0]
    if layer.is_operation or not (mask or any(attached)):
        return None
    if kind in (*_SCANS, *_MERGES) and version[:2] > _NEWEST:
        return layer
    if kind in _MERGES:
        return _merged(use, attached)
    keeps = (
        version[0] >= 3 if kind in _KEEP_SINCE_3 else kind in _KEEP or (kind in _SCANS and version < (3, 16))
    )
    return mask if keeps else None


def _merged(use: Use, attached: list[Mask]) -> Mask:
    """A step counts if it does in all masked inputs (Keras 2), or in any input (from 3.4)."""
    version, masks = use.layer.version, [mask for mask in attached if isinstance(mask, s.Symbolic)]
    if (3,) <= version < (3, 4) or (version >= (3, 4) and not all(attached)):
        return None
    if any(isinstance(mask, Layer) for mask in attached) or use.layer.config.get("axis", -1) not in (-1, 2):
        return use.layer
    merged = (s.maximum if version[0] >= 3 else s.minimum)(*dict.fromkeys(masks))
    assert isinstance(merged, s.Symbolic)
    return merged


def _not_equal(use: Use) -> s.Symbolic | _Unequal:
    x, value = use.args
    return s.compare(x, "ne", value) if x.ndim == 2 else _Unequal(x, value)


def _any(use: Use) -> s.Symbolic:
    (compared,) = use.args
    if not isinstance(compared, _Unequal) or use.single("axis") not in (-1, 2) or use.get("keepdims"):
        raise use.layer.refuse("computes a mask that edge-gru cannot follow", USE_LENGTHS)
    return any_differs(compared.x, compared.value, use.name)


# What Keras 3 records in a Functional model as it passes a mask on.
OPERATIONS: dict[str, Callable[[Use], Any]] = {
    "NotEqual": _not_equal,
    "Any": _any,
    "LogicalOr": lambda use: s.maximum(*use.args),
}
