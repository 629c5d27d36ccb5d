"""Applies local rules to a graph until none applies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from graphlib import TopologicalSorter

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Concat, Delay, Gather, Node, Reduce, Repeat, Slice, Window, needs

# All that reads a node; empty where that is more than a rule can see, as for an output of the model.
Readers = Callable[[Node], Sequence[Node]]
# Gives a node of equal value, or None.
Rule = Callable[[Node, Readers], Node | None]


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> Graph:
    while True:
        visit = _Visit(graph, rules)
        graph = graph.rewrite(visit.change)
        if not visit.changed:
            return graph


def substitute(graph: Graph, new: Mapping[Node, Node]) -> Graph:
    """Puts each new node in its key's place. They may read any of the graph's nodes, and new Delays."""
    sources: dict[Node, list[Node]] = {}
    pending = [new.get(terminal.node, terminal.node) for terminal in graph.inputs + graph.outputs]
    for node in pending:
        if node not in sources:
            sources[node] = [new.get(source, source) for source in node.sources]
            pending += [new.get(needed, needed) for needed in needs(node)]
    copies: dict[Node, Node] = {}
    for node in TopologicalSorter(sources).static_order():
        copies[node] = replace(node, sources=tuple(copies[source] for source in sources[node]))
    for node, copy in copies.items():
        if isinstance(node, Delay) and isinstance(copy, Delay):
            copy.connect(copies[new.get(node.feed, node.feed)])
    inputs, outputs = (
        tuple(replace(end, node=copies[new.get(end.node, end.node)]) for end in ends)
        for ends in (graph.inputs, graph.outputs)
    )
    return Graph(inputs, outputs)


class _Visit:
    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self.graph, self.rules = graph, rules
        self.outputs = {terminal.node for terminal in graph.outputs}
        self.readers: dict[Node, Sequence[Node]] = {}
        self.twins: dict[object, Node] = {}
        self.changed = False

    def change(self, original: Node, node: Node) -> Node:
        results = (rule(node, lambda source: self.readers.get(source, ())) for rule in self.rules)
        result = next(filter(None, results), None) or self.twins.setdefault(_identity(node), node)
        if result is not node:
            self.changed = True
            self.readers.pop(result, None)  # known again in the next visit
        elif original not in self.outputs:
            self.readers[node] = self.graph.users[original]
        return result


def _identity(node: Node) -> object:
    """Equal for nodes that rearrange the same values in the same way, which rules are apt to repeat."""
    if isinstance(node, Gather):
        return node.sources, node.picks.tobytes()
    if not isinstance(node, Concat | Reduce | Repeat | Slice | Window):
        return node
    return type(node), *(getattr(node, field.name) for field in fields(node) if not field.kw_only)
