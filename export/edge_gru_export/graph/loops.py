"""Finds a graph's feedback loops, whose nodes must advance together, one step at a time."""

from __future__ import annotations

from collections import defaultdict
from graphlib import TopologicalSorter

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Delay, Gru, Node, Reduce, Window, needs
from edge_gru_kernels.errors import EdgeGruError

Unit = tuple[Node, ...]


def units(graph: Graph) -> list[Unit]:
    """The graph as loops and single nodes, each after all that it needs. A loop holds a Delay."""
    heads = _component_heads(graph)
    members: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        members[heads[node]].append(node)
    found = [tuple(nodes) for nodes in members.values()]
    for unit in found:
        if len(unit) > 1:
            _check_loop(unit)
    place = {head: index for index, head in enumerate(members)}
    before = {
        index: [place[heads[needed]] for node in unit for needed in needs(node) if heads[needed] is not head]
        for index, (head, unit) in enumerate(members.items())
    }
    return [found[index] for index in TopologicalSorter(before).static_order()]


def directions(unit: Unit) -> set[bool]:
    """The `reverse` flags of a unit's states: none if it can run either way."""
    return {node.reverse for node in unit if isinstance(node, Gru | Delay)}


def _component_heads(graph: Graph) -> dict[Node, Node]:
    """For each node, one that stands for all that it both needs and feeds (Kosaraju's algorithm)."""
    heads: dict[Node, Node] = {}
    for head in reversed(_needs_first(graph)):
        pending = [head]
        while pending:
            if (node := pending.pop()) not in heads:
                heads[node] = head
                pending += graph.users[node]
    return heads


def _needs_first(graph: Graph) -> list[Node]:
    """The order in which a depth-first search through each node's needs finishes with them."""
    order, seen = [], set()
    pending = [(node, False) for node in graph.nodes]
    while pending:
        node, is_finished = pending.pop()
        if is_finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((needed, False) for needed in needs(node))]
    return order


def _check_loop(loop: Unit) -> None:
    if len(directions(loop)) > 1 or any(isinstance(node, Reduce | Window) for node in loop):
        names = ", ".join(dict.fromkeys(node.name for node in loop if node.name))
        raise EdgeGruError(
            f"The loop through {names} feeds a step with values from other steps of the same sequence. "
            "Export its recurrent layers one by one with --only."
        )
