"""Finds a graph's feedback loops, whose nodes must advance together, one step at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter

from edge_gru_export.graph import Delay, Graph, Gru, Node, Reduce, Window, needs
from edge_gru_kernels.errors import EdgeGruError

Unit = tuple[Node, ...]


def units(graph: Graph) -> list[Unit]:
    """The graph as loops and single nodes, each after all that it needs. A loop holds a Delay."""
    unit_of: dict[Node, Unit] = {node: (node,) for node in graph.nodes}
    for delay in graph.nodes:
        if isinstance(delay, Delay) and len(unit_of[delay]) == 1:
            members = _reach(delay, needs) & _reach(delay, graph.users.__getitem__)
            loop = tuple(node for node in graph.nodes if node in members)
            _check_loop(loop)
            unit_of.update(dict.fromkeys(loop, loop))
    before = {
        unit: [unit_of[needed] for node in unit for needed in needs(node) if unit_of[needed] is not unit]
        for unit in dict.fromkeys(unit_of.values())
    }
    return list(TopologicalSorter(before).static_order())


def directions(unit: Unit) -> set[bool]:
    """The `reverse` flags of a unit's states: none if it can run either way."""
    return {node.reverse for node in unit if isinstance(node, Gru | Delay)}


def _reach(start: Node, neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    seen, pending = {start}, [start]
    while pending:
        fresh = set(neighbours(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen


def _check_loop(loop: Unit) -> None:
    if len(directions(loop)) > 1 or any(isinstance(node, Reduce | Window) for node in loop):
        names = ", ".join(dict.fromkeys(node.name for node in loop if node.name))
        raise EdgeGruError(
            f"The loop through {names} feeds a step with values from other steps of the same sequence. "
            "Export its recurrent layers one by one with --only."
        )
