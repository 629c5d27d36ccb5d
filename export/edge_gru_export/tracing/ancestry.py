"""Looks back from a node at what it is computed from."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Array, Constant, Input, Node


def ancestors(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they are computed from within one step, nearest first."""
    found = list(dict.fromkeys(nodes))
    seen = set(found)
    for node in found:
        fresh = [source for source in dict.fromkeys(node.sources) if source not in seen]
        seen.update(fresh)
        found += fresh
    return found


def constant_value(node: Node) -> Array:
    """The value of a node that has no clock."""
    if isinstance(node, Constant):
        return node.value
    graph = Graph((Terminal("", Input((), 1), ()),), (Terminal("", node, ()),))
    return evaluate(graph, [np.zeros((1, 1, 1))])[0].reshape(-1)
