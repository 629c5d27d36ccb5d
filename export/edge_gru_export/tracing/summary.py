"""Says in one line what a followed graph computes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.loops import Unit, units
from edge_gru_export.graph.nodes import (
    Activation,
    Delay,
    Dense,
    Embedding,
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
    words = [", ".join(terminal.name for terminal in graph.inputs)]
    # A recurrent layer stands where its state is, not where its input is multiplied, which may be earlier.
    unit_of = {node: unit for unit in units(graph) for node in unit}
    for unit in _needs_first([unit_of[end.node] for end in graph.outputs], unit_of):
        for node in unit:
            owner = node.name.rpartition(".")[0]
            word = (
                (owner if len(unit) > 1 else None)
                if owner in recurrent
                else _word(graph, node, len(unit) > 1)
            )
            if word and word != words[-1] and not (word in recurrent and word in words):
                words.append(word)
    return " -> ".join(words)


def _needs_first(ends: Sequence[Unit], unit_of: Mapping[Node, Unit]) -> list[Unit]:
    """Depth first, so that each branch of a network is listed in one piece."""
    ordered: dict[Unit, None] = {}
    pending = [*reversed(ends)]
    while pending:
        unit = pending.pop()
        needed = (unit_of[source] for node in unit for source in node.sources)
        if waiting := [other for other in needed if other is not unit and other not in ordered]:
            pending += [unit, *reversed(waiting)]
        else:
            ordered[unit] = None
    return list(ordered)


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
