"""Follows the mask that Embedding(mask_zero=True) attaches to a tensor, as Keras does."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Input
from edge_gru_export.readers.keras.config import Layer, flatten
from edge_gru_export.readers.keras.feedforward import INERT
from edge_gru_export.readers.keras.settings import Use

USE_LENGTHS = "Build the model without masking, load the same weights, and give padded batches with lengths=."
_OVER_TIME = ("GRU", "LSTM", "SimpleRNN", "RNN", "Bidirectional", "TimeDistributed")
_OVER_TIME_ENDS_MASK = (3, 16)  # from this version, those layers use a mask but do not pass it on
_KEEP = (
    *INERT,
    *["Dense", "Activation", "ReLU", "LeakyReLU", "PReLU", "ELU", "BatchNormalization", "LayerNormalization"],
    *_OVER_TIME,
)
_END = """Conv1D DepthwiseConv1D SeparableConv1D MaxPooling1D AveragePooling1D GlobalMaxPooling1D
    GlobalAveragePooling1D Flatten Reshape Permute ZeroPadding1D Cropping1D""".split()  # noqa: SIM905

Masks = dict[s.Symbolic, s.Symbolic]


def not_zero(ids: s.Symbolic, name: str) -> s.Symbolic:
    count = ids.node.tokens if isinstance(ids.node, Input) else 0
    return s.embedding(ids, (np.arange(count) > 0)[:, None], name).squeeze([-1])


def incoming(layer: Layer, args: list[Any], masks: Masks) -> s.Symbolic | None:
    """The mask that reaches a layer. Where versions of Keras treat it differently, the layer is refused."""
    found = [masks.get(x) for x in flatten(args) if isinstance(x, s.Symbolic)]
    if not any(found):
        return None
    joins_alike = layer.kind == "Concatenate" and len(set(found)) == 1
    if layer.is_operation or not (layer.kind in (*_KEEP, *_END) or joins_alike):
        raise layer.refuse("gets a mask, and edge-gru cannot follow it through this layer", USE_LENGTHS)
    return found[0]


def outgoing(use: Use, mask: s.Symbolic | None, result: s.Symbolic) -> s.Symbolic | None:
    layer = use.layer
    if layer.kind == "Embedding" and layer.config.get("mask_zero"):
        return not_zero(use.x, f"{layer.name}.mask")
    if layer.kind in _END or (layer.kind in _OVER_TIME and layer.version >= _OVER_TIME_ENDS_MASK):
        return None
    return mask if mask is not None and result.axes[:2] == mask.axes else None
