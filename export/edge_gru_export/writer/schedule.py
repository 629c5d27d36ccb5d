"""Sorts a graph's work into scans: passes over one clock's steps, in one direction."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from heapq import heappop, heappush

from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.loops import Unit, directions, units
from edge_gru_export.graph.nodes import (
    Delay,
    FusedCell,
    Gru,
    Node,
    Reduce,
    Repeat,
    Retiming,
    needs,
    start_state,
)


@dataclass
class Scan:
    clock: Clock
    reverse: bool | None = None  # until a state decides it
    units: list[Unit] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)


def schedule(graph: Graph, unscanned: Set[Node]) -> list[Scan]:
    """Each scan takes all the work that is ready for it. Constants are left to the scans that use them.

    Samples that are `unscanned` go between the caller and their frames directly.
    """
    scanned = [unit for unit in units(graph) if unit[0].clock is not None and unit[0] not in unscanned]
    work = _with_projections(graph, scanned)
    order = TopologicalSorter(_needed_places(work))
    order.prepare()
    ready = sorted(order.get_ready())
    outputs = {
        index: end.node.source if end.node in unscanned else end.node
        for index, end in enumerate(graph.outputs)
    }
    whole: set[Node] = {node for node in graph.nodes if node.clock is None}
    brief = {unit for unit in work if _is_brief(graph, unit)}
    scans = []
    while ready or outputs:
        # Values per sequence go first, since a scan over time that lacked them would have to be split.
        clocks = [_clock(work[place]) for place in ready]
        clocks += [node.clock or PER_SEQUENCE for node in outputs.values() if node in whole]
        scan = Scan(PER_SEQUENCE if PER_SEQUENCE in clocks else clocks[0])
        inside: set[Node] = set()
        postponed, runs_to_the_end = [], False
        while ready:
            unit = work[place := heappop(ready)]
            turns = directions(unit) | {scan.reverse} - {None}
            fits = _clock(unit) == scan.clock and len(turns) < 2 and not _awaits_the_end(unit, inside)
            if not fits or (unit in brief and runs_to_the_end):
                postponed.append(place)
                continue
            scan.units.append(unit)
            scan.reverse = next(iter(turns), None)
            inside.update(unit)
            runs_to_the_end |= bool(directions(unit)) and unit not in brief
            order.done(place)
            for freed in order.get_ready():
                heappush(ready, freed)
        for index, node in list(outputs.items()):
            is_known = node in whole or (node in inside and not isinstance(node, Reduce))
            if is_known and (node.clock or PER_SEQUENCE) == scan.clock:
                scan.outputs.append(index)
                del outputs[index]
        whole |= inside
        ready = postponed
        scans.append(scan)
    return scans


def _needed_places(work: list[Unit]) -> dict[int, set[int]]:
    places = {node: place for place, unit in enumerate(work) for node in unit}
    return {
        place: {places[needed] for node in unit for needed in needs(node) if needed in places} - {place}
        for place, unit in enumerate(work)
    }


def _with_projections(graph: Graph, found: list[Unit]) -> list[Unit]:
    """A cell's projection is several times its width, so it runs in the cell's own scan and is never kept."""
    alone = {unit[0] for unit in found if len(unit) == 1} & graph.projections.keys()
    return [
        (*(node.source for node in unit if isinstance(node, FusedCell) and node.source in alone), *unit)
        for unit in found
        if unit[0] not in alone
    ]


def _is_brief(graph: Graph, unit: Unit) -> bool:
    """Whether it runs in reverse and only its last step is read, so that a scan of its own stops early."""
    users = [user for node in unit for user in graph.users[node] if user not in unit]
    is_output = any(output.node in unit for output in graph.outputs)
    picks = all(isinstance(user, Reduce) and user.kind == "last" for user in users)
    return picks and not is_output and directions(unit) == {True}


def _clock(unit: Unit) -> Clock:
    node = unit[0]
    clock = node.source.clock if isinstance(node, Reduce) else node.clock
    assert clock is not None
    return clock


def _awaits_the_end(unit: Unit, inside: set[Node]) -> bool:
    """Whether the unit needs more of a value `inside` the scan than its steps so far."""
    for node in unit:
        start = start_state(node) if isinstance(node, Gru | Delay) else None
        for needed in inside.intersection(needs(node)):
            if isinstance(node, Retiming | Repeat) or isinstance(needed, Reduce) or needed is start:
                return True
    return False
