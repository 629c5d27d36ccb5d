"""Finds probabilities that were picked, pooled or clipped after they were made."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Node

_FAR = 1e100  # not infinity, which a factor of zero would turn into NaN
_ROUNDING = 1e-6


def has_hidden_probabilities(graph: Graph) -> bool:
    """Whether every score is squashed on its way to the first output, and its last node hides that."""
    end = graph.outputs[0].node
    if isinstance(end, g.Softmax) or (isinstance(end, g.Activation) and end.kind == "sigmoid"):
        return False
    scores = set[Node]()
    for node in graph.nodes:
        is_source = isinstance(node, g.Weighted | g.Depthwise | g.MatMul | g.Filterbank | g.Input | g.Log)
        if not _squashes(node) and (is_source or isinstance(node, g.Softmax) or scores & {*node.sources}):
            scores.add(node)
    return end not in scores


def _squashes(node: Node) -> bool:
    match node:
        case g.Activation(kind="sigmoid" | "exp") | g.Softmax(log=False):
            return True
        case g.Affine(sources=(g.Activation(kind="softplus"),)):  # log-sigmoid, which would pass for a logit
            return bool(np.all(node.scale < 0) and not np.any(node.shift))
    return all(np.abs(end - 0.5).max() <= 0.5 + _ROUNDING for end in _ends(node))


def _ends(node: Node) -> tuple[Array | float, Array | float]:
    """Of a tanh, a softsign or a clip, and of what scales one."""
    match node:
        case g.Activation(kind="tanh"):
            return -1, 1
        case g.Activation(kind="relu"):
            return 0, _FAR
        case g.Combine(kind="divide", sources=(x, g.Affine(sources=(g.Rectify() as size,)) as divisor)):
            if size.source is x and np.all((size.slopes == -1) & (divisor.scale >= 1) & (divisor.shift > 0)):
                return -1, 1
        case g.Affine():
            low, high = _ends(node.source)
            return low * node.scale + node.shift, high * node.scale + node.shift
        case g.Combine(kind="minimum" | "maximum", sources=(clipped, g.Constant() as bound)):
            clip, (low, high) = getattr(np, node.kind), _ends(clipped)
            return clip(low, bound.value), clip(high, bound.value)
    return -_FAR, _FAR
