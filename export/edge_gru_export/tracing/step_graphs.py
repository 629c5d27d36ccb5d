"""Runs a graph that computes one step, with its states passed in and out, over a whole sequence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import Clock, is_sequence
from edge_gru_export.graph.gathers import on_clock, picks_of, resolve, take
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Concat, Delay, LstmMemory, Node, Rearranging
from edge_gru_export.tracing.recurrence import CELL_STATE


@dataclass(frozen=True)
class Carried:
    """A state of a step graph: the placeholder that the step reads, and what it leaves for the next."""

    old: Node
    new: Node
    start: Node  # a constant or a value per sequence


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
        moved[state.old], fed = _as_delays(state, clock, reverse)
        loose += fed
    for node in _in_order([*outputs, *(feed for _, feed in loose if not isinstance(feed, Delay))]):
        if node not in moved and any(source in moved for source in node.sources):
            moved[node] = rebuilt(node, [moved.get(source, source) for source in node.sources])
    for delay, feed in loose:
        delay.connect(on_clock(moved.get(feed, feed), clock))
    return [on_clock(moved.get(node, node), clock) for node in outputs]


def delay_for(feed: Node, start: tuple[Node, ...], width: int, clock: Clock, reverse: bool) -> Delay:
    """The Delay for a state that one step computes as `feed`."""
    group = "c" if feed.name.endswith(CELL_STATE) or isinstance(feed, LstmMemory) else "h"
    serial = feed.serial + (1 << 48) * (group == "c")  # a step computes c first, but the state is (h, c)
    return Delay(
        start, width, clock, 1, reverse, group, name=feed.name.removesuffix(CELL_STATE), serial=serial
    )


def rebuilt(node: Node, sources: Sequence[Node]) -> Node:
    """The same operation on other sources, of which some may now be sequences."""
    clock = next((source.clock for source in sources if is_sequence(source.clock)), None)
    moved = tuple(on_clock(source, clock) if source.clock else source for source in sources)
    if isinstance(node, Rearranging) and not isinstance(node, Concat):
        return take(Concat(moved), picks_of(node))
    return replace(node, sources=moved)


def _as_delays(state: Carried, clock: Clock, reverse: bool) -> tuple[Node, list[tuple[Delay, Node]]]:
    """The old state as Delays, each with its feed."""
    fed: list[tuple[Delay, Node]] = []
    holds = np.zeros(state.old.width, np.intp)
    for origin, own, columns in resolve(state.new).parts():
        places = np.flatnonzero(own)[np.argsort(columns, kind="stable")]
        holds[places] = sum(earlier.width for earlier, _ in fed) + np.arange(len(places))
        delay = delay_for(origin, (take(state.start, places),), len(places), clock, reverse)
        fed.append((delay, take(origin, np.sort(columns))))
    return take(layers.concat([delay for delay, _ in fed]), holds), fed


def _in_order(ends: Sequence[Node]) -> tuple[Node, ...]:
    return Graph((), tuple(Terminal("", node, ()) for node in ends)).nodes
