"""Padded batches, and the id that a source takes for padding."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Embedding, Input, Node
from edge_gru_export.tracing.ancestry import ancestors


def falling_lengths(full: int, batch: int) -> NDArray[np.int64]:
    """From `full` down to half of it, so that sorting a batch by them changes nothing."""
    return np.linspace(full, (full + 1) // 2, batch).round().astype(np.int64)


def masked_id(node: Node) -> tuple[Node, int] | None:
    """The input, and the one id that is set apart, if the node is a mask such as `ids != pad`."""
    if not isinstance(node, Embedding) or node.width != 1:
        return None
    odd = np.flatnonzero(node.table[:, 0] != np.median(node.table))
    return (node.source, int(odd[0])) if len(odd) == 1 else None


def counted_id(summed: Node) -> tuple[Node, int] | None:
    """The input and its padding id, if a sum of this node counts them, as `(ids != pad).sum(1)` does."""
    if isinstance(summed, Input):
        return (summed, 0) if summed.tokens else None  # as count_nonzero(ids) takes them
    tables = [node for node in ancestors([summed]) if isinstance(node, Embedding)]
    return masked_id(tables[0]) if len(tables) == 1 else None


def filler(graph: Graph) -> int:
    """What the first input is padded with: a source that masks an id expects that one."""
    masked = filter(None, map(masked_id, graph.nodes))
    return next((token for source, token in masked if source is graph.inputs[0].node), 0)
