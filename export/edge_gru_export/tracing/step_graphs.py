"""Runs a graph that computes one step, with its states passed in and out, over a whole sequence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import Clock, is_sequence
from edge_gru_export.graph.gathers import on_clock, picks_of, resolve, take
from edge_gru_export.graph.nodes import Columns, Concat, Delay, Graph, LstmMemory, Node, Rearranging, Terminal
from edge_gru_export.tracing.recurrence import CELL_STATE

_MOST_AGE = 4096  # steps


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
        others = [*outputs, *(other.new for other in states if other is not state)]
        moved[state.old], fed = _as_delays(state, others, clock, reverse)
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


def _as_delays(
    state: Carried, others: Sequence[Node], clock: Clock, reverse: bool
) -> tuple[Node, list[tuple[Delay, Node]]]:
    """The old state as Delays, each with its feed. One Delay spans the ages of a cache that nothing reads."""
    origin_of, ages = _history(state)
    is_read = _is_read(state, others) if ages.max() > 1 else ages > 0
    fed: list[tuple[Delay, Node]] = []
    holds = np.zeros(state.old.width, np.intp)
    for origin, own, columns in resolve(state.new, origin_of).parts():
        places = np.flatnonzero(own)[np.argsort(columns, kind="stable")]
        columns = np.sort(columns)
        kept = columns[ages[places] == 1]
        feed, age = take(origin, kept), 0
        for older in np.unique(ages[own & is_read]).tolist():
            is_that_old = ages[places] == older
            start = () if state.start is None else (take(state.start, places),)
            delay = delay_for(origin, start, len(kept), clock, reverse)
            if ages[places].max() > 1:
                delay = replace(delay, steps=older - age, group="cache")
            within = np.arange(len(kept)) if older == 1 else np.searchsorted(kept, columns[is_that_old])
            holds[places[is_that_old]] = sum(earlier.width for earlier, _ in fed) + within
            fed.append((delay, feed))
            feed, age = delay, older
    return take(layers.concat([delay for delay, _ in fed]), holds), fed


def _history(state: Carried) -> tuple[Columns, Columns]:
    """For each element of a state: the element of the new state that it once was, and how many steps ago.

    A convolution's cache moves each value along, step by step. Anything else is one step old.
    """
    origin_of, ages = np.arange(state.old.width), np.ones(state.old.width, np.intp)
    came_from = np.full(state.old.width, -1)
    for origin, own, columns in resolve(state.new).parts():
        if origin is state.old and state.start is None:
            came_from[own] = columns
    moving = came_from >= 0
    for _ in range(_MOST_AGE):
        if not moving.any():
            return origin_of, ages
        origin_of[moving] = came_from[origin_of[moving]]
        ages[moving] += 1
        moving &= came_from[origin_of] >= 0
    return np.arange(state.old.width), np.ones_like(ages)  # some go round in a circle


def _is_read(state: Carried, others: Sequence[Node]) -> NDArray[np.bool_]:
    """Which elements of the old state are used for more than moving them along."""
    computed = (node for node in _in_order([*others, state.new]) if not isinstance(node, Rearranging))
    is_read = np.zeros(state.old.width, bool)
    for used in {*others, *(source for node in computed for source in node.sources)}:
        for origin, _, columns in resolve(used).parts():
            if origin is state.old:
                is_read[columns] = True
    return is_read


def _in_order(ends: Sequence[Node]) -> tuple[Node, ...]:
    return Graph((), tuple(Terminal("", node, ()) for node in ends)).nodes
