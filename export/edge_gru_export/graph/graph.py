"""A whole model: its inputs and outputs, and the nodes between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from edge_gru_export.graph.clocks import is_sequence, period_of
from edge_gru_export.graph.nodes import Delay, FusedCell, Gru, Input, Node, is_seeded, needs
from edge_gru_kernels.ports import Axes, Port


@dataclass(frozen=True)
class Terminal:
    """A node as an input or output of the model, with the `axes` that the source model gave it."""

    name: str
    node: Node
    axes: Axes

    @property
    def port(self) -> Port:
        return Port(self.name, self.axes, self.node.tokens if isinstance(self.node, Input) else 0)


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Terminal, ...]
    outputs: tuple[Terminal, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node in use, each after its sources."""
        ordered: dict[Node, None] = {}
        pending = [terminal.node for terminal in reversed(self.inputs + self.outputs)]
        while pending:
            node = pending.pop()
            if waiting := [source for source in node.sources if source not in ordered]:
                pending += [node, *reversed(waiting)]
            elif node not in ordered:
                ordered[node] = None
                if isinstance(node, Delay):
                    pending.insert(0, node.feed)
        return tuple(ordered)

    @cached_property
    def total_width(self) -> int:
        """How many values all the nodes hold for one step of the input."""
        periods = {node.clock: period_of(node.clock) for node in self.nodes if is_sequence(node.clock)}
        slowest = max(periods.values(), default=1)
        return math.ceil(sum(node.width / periods.get(node.clock, slowest) for node in self.nodes))

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        """The nodes that read each node. Being an output does not count."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for needed in needs(node):
                users[needed].append(node)
        return users

    @cached_property
    def state_groups(self) -> tuple[tuple[Gru | Delay, ...], ...]:
        """The states that a caller can read and set, one group for each array."""
        groups: dict[tuple[str, int, int], list[Gru | Delay]] = {}
        for node in sorted(self.nodes, key=lambda node: node.serial):
            if isinstance(node, Gru | Delay) and not is_seeded(node):
                key = (
                    (node.group, node.width, node.steps) if isinstance(node, Delay) else ("h", node.width, 0)
                )
                groups.setdefault(key, []).append(node)
        return tuple(tuple(group) for group in groups.values())

    @cached_property
    def projections(self) -> dict[Node, FusedCell]:
        """Each product that gives a fused cell its input's share of the gates, with that cell."""
        return {node.source: node for node in self.nodes if isinstance(node, FusedCell)}

    def rewrite(self, change: Callable[[Node, Node], Node]) -> Graph:
        """A copy in which each node is `change(original, copy)`; the copy reads the changed sources."""
        changed: dict[Node, Node] = {}
        for node in self.nodes:
            changed[node] = change(node, replace(node, sources=tuple(changed[s] for s in node.sources)))
        for node, copy in changed.items():
            if isinstance(node, Delay) and isinstance(copy, Delay):
                copy.connect(changed[node.feed])

        def moved(terminals: Iterable[Terminal]) -> tuple[Terminal, ...]:
            return tuple(replace(terminal, node=changed[terminal.node]) for terminal in terminals)

        # An input may have become a chain of nodes; the terminal stays at its head.
        inputs = tuple(replace(terminal, node=_head(terminal.node)) for terminal in moved(self.inputs))
        return Graph(inputs, moved(self.outputs))


def _head(node: Node) -> Node:
    while node.sources:
        node = node.source
    return node
