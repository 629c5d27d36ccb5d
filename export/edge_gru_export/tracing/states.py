"""Turns the states that a source passes in and out into the model's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.gathers import origins
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Delay, Gru, Node, Rearranging, Reduce, start_state


def own_states(graph: Graph) -> Graph:
    """Makes the model's own the states that the source takes as inputs and hands back as outputs."""
    starts = dict.fromkeys(end.name for end in graph.inputs if not end.port.is_sequence)
    owned = absorb_starts(in_source_order(graph, [end.node for end in graph.inputs]), starts)
    if len(owned.inputs) == len(graph.inputs):
        return owned
    results = tuple(output for output in owned.outputs if not is_final_state(owned, output.node))
    return Graph(owned.inputs, results or owned.outputs[:1])


def state_notes(inputs: Sequence[str], graph: Graph) -> list[str]:
    kept = {terminal.name for terminal in graph.inputs}
    if states := ", ".join(name for name in inputs if name not in kept):
        return [f"The model keeps its own state in place of {states}. It starts at zero."]
    return []


def absorb_starts(graph: Graph, starts: Mapping[str, Node | None]) -> Graph:
    """Gives each named input its start value, or zeros, if it only starts states."""
    for name, start in starts.items():
        if len(graph.inputs) > 1:
            graph = _absorbed(graph, {end.name: end for end in graph.inputs}[name], start) or graph
    return graph


def _absorbed(graph: Graph, given: Terminal, start: Node | None) -> Graph | None:
    """The graph without an input that only starts its states. None if the input is used for more."""
    views = {given.node}
    for node in graph.nodes:
        used = [source for source in node.sources if source in views]
        if used and isinstance(node, Rearranging):
            views.add(node)
        elif used and not (isinstance(node, Gru | Delay) and used == [start_state(node)]):
            return None
    if any(terminal.node in views for terminal in graph.outputs):
        return None
    value = start or layers.constant(np.zeros(given.node.width))
    others = Graph(tuple(terminal for terminal in graph.inputs if terminal is not given), graph.outputs)
    return others.rewrite(lambda node, copy: value if node is given.node else copy)


def in_source_order(graph: Graph, holders: Sequence[Node]) -> Graph:
    """Orders the states as the source passes them. `holders` give their starts, or hold their last values."""
    places: dict[tuple[Node, int], int] = {}
    for holder in holders:
        for origin, columns in origins(holder, np.arange(holder.width)):
            parts = origins(origin.source, columns) if isinstance(origin, Reduce) else [(origin, columns)]
            for key in ((part, int(column)) for part, own in parts for column in own):
                places.setdefault(key, len(places))
    ranks = {}
    for node in graph.nodes:
        if isinstance(node, Gru | Delay):
            ends = filter(None, (start_state(node), node.feed if isinstance(node, Delay) else node))
            heads = [next(origins(end, np.arange(1))) for end in ends]
            if found := [places[key] for part, own in heads if (key := (part, int(own[0]))) in places]:
                ranks[node] = min(found)
    serials = dict(zip(sorted(ranks, key=ranks.__getitem__), sorted(n.serial for n in ranks), strict=True))
    return graph.rewrite(lambda node, copy: replace(copy, serial=serials[node]) if node in serials else copy)


def is_final_state(graph: Graph, node: Node) -> bool:
    """Whether a node holds nothing but recurrent states, as they are after the last step."""
    states = {
        node.feed if isinstance(node, Delay) else node
        for node in graph.nodes
        if isinstance(node, Gru | Delay)
    }

    def parts(whole: Node) -> list[Node]:
        return [origin for origin, _ in origins(whole, np.arange(whole.width))]

    return all(
        isinstance(part, Reduce) and part.kind in ("last", "first") and states.issuperset(parts(part.source))
        for part in parts(node)
    )
