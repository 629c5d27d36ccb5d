"""Applies local rules to a graph until none applies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields

from edge_gru_export.graph.nodes import Concat, Graph, Node, Reduce, Repeat, Slice, Window

# All that reads a node; empty where that is more than a rule can see, as for an output of the model.
Readers = Callable[[Node], Sequence[Node]]
# Gives a node of equal value, or None.
Rule = Callable[[Node, Readers], Node | None]


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> Graph:
    while True:
        sweep = _Sweep(graph, rules)
        graph = graph.rewrite(sweep.change)
        if not sweep.changed:
            return graph


class _Sweep:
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
            self.readers.pop(result, None)  # known again in the next sweep
        elif original not in self.outputs:
            self.readers[node] = self.graph.users[original]
        return result


def _identity(node: Node) -> object:
    """Equal for nodes that rearrange the same values in the same way, which rules are apt to repeat."""
    if not isinstance(node, Concat | Reduce | Repeat | Slice | Window):
        return node
    return type(node), *(getattr(node, field.name) for field in fields(node) if not field.kw_only)
