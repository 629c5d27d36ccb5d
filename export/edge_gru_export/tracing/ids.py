"""Token ids. What is computed from one id alone, such as a test for padding, is a table over all ids."""

from __future__ import annotations

from dataclasses import replace

from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import Embedding, Input, Node, Reduce, Window
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import Symbolic, Value, stored


def vocabulary(node: Node) -> int:
    """How many ids there are, if the node is an input of ids or some of its steps; otherwise 0."""
    picks = isinstance(node, Reduce) and node.kind in ("first", "last")
    crops = isinstance(node, Window) and node.kernel == 1 and max(node.before, node.after) <= 0
    return vocabulary(node.source) if picks or crops else node.tokens if isinstance(node, Input) else 0


def embedding(ids: Symbolic, table: Value, name: str = "") -> Symbolic:
    """NumPy's table[ids]."""
    rows, tokens = layers.floats(stored(table, "table")), vocabulary(ids.vector())
    if not tokens:
        raise Unsupported("looks up ids that are not an input of the model")
    if len(rows) < tokens:
        raise Unsupported(f"has {len(rows)} rows for {tokens} ids")
    vectors = rows[:tokens].reshape(tokens, -1)

    def looked_up(node: Node) -> Node:
        if isinstance(node, Input):
            return Embedding((node,), vectors, name=name)
        return replace(node, sources=(looked_up(node.source),))

    return ids.run.tensor(looked_up(ids.vector()), (*ids.axes, *rows.shape[1:]))
