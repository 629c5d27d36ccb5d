"""Finds probabilities that were picked, pooled or clipped after they were made."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.nodes import Graph, Node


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
        case g.Affine(sources=(g.Activation(kind="tanh"),)):
            return bool(np.all(abs(node.scale) <= np.minimum(node.shift, 1 - node.shift)))
        case g.Affine(sources=(g.Activation(kind="softplus"),)):  # log-sigmoid, which would pass for a logit
            return bool(np.all(node.scale < 0) and not np.any(node.shift))
        case g.Combine(kind="minimum", sources=(floored, g.Constant() as most)) if np.all(most.value <= 1):
            match floored:
                case g.Combine(kind="maximum", sources=(_, g.Constant() as least)):
                    return bool(np.all(least.value >= 0))
            return isinstance(floored, g.Activation) and floored.kind == "relu"
    return False
