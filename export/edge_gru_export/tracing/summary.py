"""Says in one line what a followed graph computes."""

from __future__ import annotations

from edge_gru_export.graph.loops import units
from edge_gru_export.graph.nodes import (
    Activation,
    Delay,
    Dense,
    Embedding,
    Graph,
    Gru,
    Node,
    Normalize,
    Reduce,
    Softmax,
)

_OVER_TIME = {"last": "last step", "first": "first step", "sum": "sum over time", "max": "max over time"}


def describe_graph(graph: Graph) -> str:
    """The layers in the order in which they run, as in "x -> gru -> last step -> fc"."""
    recurrent = {node.name for node in graph.nodes if isinstance(node, Gru | Delay) and node.name}
    looped = {node for unit in units(graph) if len(unit) > 1 for node in unit}
    words = [", ".join(terminal.name for terminal in graph.inputs)]
    for node in graph.nodes:
        owner = node.name.rpartition(".")[0]
        word = owner if owner in recurrent else _word(graph, node, node in looped)
        if word and word != words[-1] and not (word in recurrent and word in words):
            words.append(word)
    return " -> ".join(words)


def _word(graph: Graph, node: Node, in_loop: bool) -> str | None:
    match node:
        case Dense() | Embedding() | Gru() | Normalize():
            return node.name
        case Activation() if not in_loop:
            return node.kind
        case Softmax():
            return "log_softmax" if node.log else "softmax"
        case Reduce(kind="sum") if _is_divided_by_count(graph, node):
            return "mean over time"
        case Reduce():
            return _OVER_TIME.get(node.kind)
    return None


def _is_divided_by_count(graph: Graph, total: Node) -> bool:
    partners = [source for user in graph.users[total] for source in user.sources]
    return any(isinstance(partner, Reduce) and partner.kind == "count" for partner in partners)
