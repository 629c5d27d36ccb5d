"""Recognises the padding id in code such as `(ids != pad).sum(1)`."""

from __future__ import annotations

from edge_gru_export.graph.nodes import Embedding, Input, Node
from edge_gru_export.tracing import Symbolic
from edge_gru_export.tracing.agreement import masked_id
from edge_gru_export.tracing.vectors import ancestors


def counted_id(summed: Symbolic) -> tuple[Node, int] | None:
    """The input, and the one id that a mask sets apart, if the summed tensor is made from that mask alone."""
    if isinstance(summed.node, Input):
        return (summed.node, 0) if summed.node.tokens else None  # as count_nonzero(ids) takes them
    tables = [node for node in ancestors([summed.node]) if isinstance(node, Embedding)]
    return masked_id(tables[0]) if len(tables) == 1 else None
