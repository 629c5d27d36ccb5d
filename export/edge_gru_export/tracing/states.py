"""Turns the states that a source passes in and out into the model's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import Clock, is_sequence
from edge_gru_export.graph.nodes import (
    Concat,
    Constant,
    Delay,
    Graph,
    Gru,
    Node,
    Reduce,
    Slice,
    Terminal,
    start_state,
)
from edge_gru_export.tracing.recurrence import CELL_STATE
from edge_gru_export.tracing.vectors import constant_value, on_clock, origins, take


@dataclass(frozen=True)
class Carried:
    """A state of a step graph: the placeholder that the step reads, and what it leaves for the next."""

    old: Node
    new: Node
    start: Node | None = None  # a constant or a value per sequence; zeros if left out


def over_time(
    outputs: Sequence[Node],
    sequences: Mapping[Node, Node],
    states: Sequence[Carried],
    clock: Clock,
    reverse: bool = False,
) -> list[Node]:
    """The outputs of a step graph at every step of a clock.

    Build the step on placeholders, `Input((), width, PER_SEQUENCE)`. `sequences` maps those for one step's
    inputs to the sequences that they are steps of. A state that joins several layers' gets a Delay for each.
    """
    moved = dict(sequences)
    loose: list[tuple[Delay, Node]] = []
    for state in states:
        parts: dict[Node, list[tuple[int, int]]] = {}
        places = iter(range(state.new.width))
        for origin, columns in origins(state.new, np.arange(state.new.width)):
            parts.setdefault(origin, []).extend((int(column), next(places)) for column in columns)
        delays, order = [], []
        for origin, pairs in parts.items():
            columns, held = np.array(sorted(pairs)).T
            start = () if state.start is None else (take(state.start, held),)
            delays.append(delay_for(origin, start, len(held), clock, reverse))
            loose.append((delays[-1], take(origin, columns)))
            order += list(held)
        moved[state.old] = take(layers.concat(delays), np.argsort(order))
    ends = [*outputs, *(feed for _, feed in loose)]
    for node in _in_order(ends):
        if node not in moved and any(source in moved for source in node.sources):
            moved[node] = rebuilt(node, [moved.get(source, source) for source in node.sources])
    for delay, feed in loose:
        delay.connect(on_clock(moved.get(feed, feed), clock))
    return [on_clock(moved.get(node, node), clock) for node in outputs]


def delay_for(feed: Node, start: tuple[Node, ...], width: int, clock: Clock, reverse: bool) -> Delay:
    """The Delay for a state that one step computes as `feed`."""
    group, name = "c" if feed.name.endswith(CELL_STATE) else "h", feed.name.removesuffix(CELL_STATE)
    serial = feed.serial + (1 << 48) * (group == "c")  # a step computes c first, but the state is (h, c)
    return Delay(start, width, clock, 1, reverse, group, name=name, serial=serial)


def rebuilt(node: Node, sources: Sequence[Node]) -> Node:
    """The same operation on other sources, of which some may now be sequences."""
    if isinstance(node, Slice):
        return take(sources[0], np.arange(node.start, node.stop))
    clock = next((source.clock for source in sources if is_sequence(source.clock)), None)
    return replace(node, sources=tuple(on_clock(s, clock) if s.clock else s for s in sources))


def absorb_start(graph: Graph, given: Terminal, start: Node | None = None) -> Graph | None:
    """The graph without an input that only starts its states. None if the input is used for more."""
    views = {given.node}
    for node in graph.nodes:
        used = [source for source in node.sources if source in views]
        if used and isinstance(node, Slice | Concat):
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


def fold_constants(graph: Graph) -> Graph:
    """Computes what depends on no input, and leaves out start states of zero."""

    def folded(node: Node, copy: Node) -> Node:
        if copy.clock is None and not isinstance(copy, Constant):
            return layers.constant(constant_value(copy))
        start = start_state(copy) if isinstance(copy, Gru | Delay) else None
        if isinstance(start, Constant) and not start.value.any():
            return replace(copy, sources=copy.sources[:-1])
        return copy

    return graph.rewrite(folded)


def _in_order(ends: Sequence[Node]) -> tuple[Node, ...]:
    return Graph((), tuple(Terminal("", node, ()) for node in ends)).nodes
