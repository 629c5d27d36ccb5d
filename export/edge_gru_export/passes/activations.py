"""Recognises activations that are spelled out, as a leaky ReLU is by where(x > 0, x, slope * x)."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.layers import affine, combine
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.passes.rules import Readers

_DEEPEST = 4  # operations between the sum and x
_STEEPEST = 256  # a slope's bits are taken from the positive side


def fuse_rectifier(node: Node, readers: Readers) -> Node | None:
    if not (isinstance(node, g.Combine) and node.kind in ("add", "subtract")):
        return None
    x = _bent(node, _DEEPEST)
    lines = None if x is None else _lines(node, x, _DEEPEST)
    if x is None or lines is None:
        return None
    (falling, rising), (before, after) = lines
    if (before != after).any() or not (np.abs(falling) < _STEEPEST * np.abs(rising)).all():
        return None
    return affine(g.Rectify((x,), falling / rising), rising, after, node.name)


def fuse_exponential(node: Node, readers: Readers) -> Node | None:
    """1 / (1 + exp(x)) and log(1 + exp(x)), where one large exponential leaves its neighbours no bits."""
    match node.sources[-1:]:
        case (g.Affine(sources=(g.Activation(kind="exp") as power,)) as total,) if (
            total.scale == 1
        ).all() and (total.shift == 1).all():
            if isinstance(node, g.Log):
                return g.Activation(power.sources, "softplus", name=node.name)
            if isinstance(node, g.Combine) and node.kind == "divide":
                share = g.Activation((affine(power.source, -1),), "sigmoid")
                return combine("multiply", node.source, share, node.name)
    return None


def _bent(node: Node, depth: int) -> Node | None:
    """The nearest value whose sign is tested."""
    if isinstance(node, g.Rectify) or (isinstance(node, g.Activation) and node.kind == "step"):
        return node.source
    sources = node.sources if depth and isinstance(node, g.Affine | g.Combine) else ()
    return next(filter(None, (_bent(source, depth - 1) for source in sources)), None)


def _lines(node: Node, x: Node, depth: int) -> Array | None:
    """The node's slopes and offsets as a function of x: each up to zero and above, for each feature."""
    zero, one = np.zeros(x.width), np.ones(x.width)
    if node is x:
        return np.array([[one, one], [zero, zero]])
    if node.width != x.width:
        return None
    match node:
        case g.Rectify() if node.source is x:
            return np.array([[node.slopes, one], [zero, zero]])
        case g.Activation(kind="step") if node.source is x:
            return np.array([[zero, zero], [zero, one]])
        case g.Affine() if depth and (inner := _lines(node.source, x, depth - 1)) is not None:
            return np.array([inner[0] * node.scale, inner[1] * node.scale + node.shift])
        case g.Combine() if depth:
            left, right = (_lines(source, x, depth - 1) for source in node.sources)
            if left is None or right is None:
                return None
            if node.kind in ("add", "subtract"):
                return left + right if node.kind == "add" else left - right
            if node.kind == "multiply" and not (left[0] * right[0]).any():
                return np.array([left[0] * right[1] + left[1] * right[0], left[1] * right[1]])
    return None
