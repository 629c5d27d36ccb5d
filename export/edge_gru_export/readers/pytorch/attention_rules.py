"""PyTorch's attention: across the bands of a step, or from a few queries over the steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.tracing import Operand, Symbolic, Unsupported
from edge_gru_export.tracing.equality import exact_values


def _shares(query: Operand, key: Operand, scale: float, masks: Sequence[Any], name: str) -> Symbolic:
    """A mask is added to the scores, or else is true where a key is hidden."""
    scores: Any = s.einsum("...qf,...kf->...qk", [s.multiply(query, scale), key], name)
    for mask in masks:
        if mask is not None:
            scores = s.where(mask, -np.inf, scores) if _is_boolean(mask) else s.add_mask(scores, mask)
    return s.softmax(scores, -1, name=name)


def _is_boolean(mask: Any) -> bool:
    return 1 in exact_values(mask.node) if isinstance(mask, Symbolic) else np.asarray(mask).dtype == bool


def _refuse_dropout(share: float) -> None:
    if share:
        raise Unsupported("drops features at random even in eval mode")


def _scaled_dot_product(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    name: str,
) -> Symbolic:
    _refuse_dropout(dropout_p)
    if _is_boolean(attn_mask):  # here, true where a key is seen
        attn_mask = s.subtract(1, attn_mask) if isinstance(attn_mask, Symbolic) else ~attn_mask
    later = ~np.tri(query.shape[-2], key.shape[-2], dtype=bool) if is_causal else None
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return s.matmul(_shares(query, key, scale, [attn_mask, later], name), value, name)


def _multi_head(
    query: Operand,
    key: Operand,
    value: Operand,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    bias_k: Any,
    bias_v: Any,
    add_zero_attn: bool,
    dropout_p: float,
    out_weight: Any,
    out_bias: Any,
    *,
    training: bool,
    key_padding_mask: Any,
    attn_mask: Any,
    average_attn_weights: bool,
    name: str,
    **settings: Any,
) -> tuple[Symbolic, Symbolic]:
    """Each operand is (positions, batch, features)."""
    _refuse_dropout(dropout_p * training)
    extras = (bias_k, bias_v, settings["static_k"], settings["static_v"])
    if add_zero_attn or any(extra is not None for extra in extras):
        raise Unsupported("attends to keys of its own")
    weights = [settings[f"{part}_proj_weight"] for part in "qkv"] if weight is None else np.split(weight, 3)
    biases = np.split(np.zeros(3 * width) if bias is None else bias, 3)

    def by_head(x: Operand, matrix: Any, shift: Any, part: str) -> Operand:
        shape = (*x.shape[:-1], heads, -1)
        if isinstance(x, Symbolic):
            return s.linear(x, matrix, shift, f"{name}.{part}").reshape(shape).move(0, -2)
        return np.asarray(np.moveaxis((x @ matrix.T + shift).reshape(shape), 0, -2))

    query, key, value = map(by_head, (query, key, value), weights, biases, ("query", "key", "value"))
    if attn_mask is not None and attn_mask.ndim == 3:
        attn_mask = attn_mask.reshape((*query.shape[:-1], -1))
    if key_padding_mask is not None:
        key_padding_mask = key_padding_mask.reshape((*key.shape[:-3], 1, 1, -1))
    shares = _shares(query, key, (width // heads) ** -0.5, [attn_mask, key_padding_mask], name)
    mixed = s.matmul(shares, value, name).move(-2, 0)
    result = s.linear(mixed.reshape((*mixed.shape[:-2], width)), out_weight, out_bias, f"{name}.out_proj")
    return result, s.reduce(shares, "mean", -3) if average_attn_weights else shares


RULES: dict[str, s.Rule] = {
    "scaled_dot_product_attention": _scaled_dot_product,
    "multi_head_attention_forward": _multi_head,
}
