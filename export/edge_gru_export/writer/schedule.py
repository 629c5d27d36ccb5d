"""Sorts a graph's work into scans: passes over one clock's steps, in one direction."""

from __future__ import annotations

from dataclasses import dataclass, field

from edge_gru_export.clocks import PER_SEQUENCE, Clock
from edge_gru_export.graph import Delay, Graph, Gru, Node, Reduce, Repeat, Window, needs, start_state
from edge_gru_export.loops import Unit, directions, units


@dataclass
class Scan:
    clock: Clock
    reverse: bool | None = None  # until a state decides it
    units: list[Unit] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)


def schedule(graph: Graph) -> list[Scan]:
    """Each scan takes all the work that is ready for it. Constants are left to the scans that use them."""
    waiting = _with_projections([unit for unit in units(graph) if unit[0].clock is not None])
    outputs = dict(enumerate(terminal.node for terminal in graph.outputs))
    whole: set[Node] = {node for node in graph.nodes if node.clock is None}
    scans = []
    while waiting or outputs:
        # Values per sequence go first, since a scan over time that lacked them would have to be split.
        ready = [_clock(unit) for unit in waiting if _is_ready(unit, whole, whole)]
        ready += [node.clock or PER_SEQUENCE for node in outputs.values() if node in whole]
        scan = Scan(PER_SEQUENCE if PER_SEQUENCE in ready else ready[0])
        stepwise = set(whole)
        for unit in waiting:
            turns = directions(unit) | {scan.reverse} - {None}
            if _clock(unit) == scan.clock and len(turns) < 2 and _is_ready(unit, whole, stepwise):
                scan.units.append(unit)
                scan.reverse = next(iter(turns), None)
                stepwise.update(node for node in unit if not isinstance(node, Reduce))
        for index, node in list(outputs.items()):
            if node in stepwise and (node.clock or PER_SEQUENCE) == scan.clock:
                scan.outputs.append(index)
                del outputs[index]
        whole.update(node for unit in scan.units for node in unit)
        waiting = [unit for unit in waiting if unit[0] not in whole]
        scans.append(scan)
    return scans


def _with_projections(found: list[Unit]) -> list[Unit]:
    """A GRU's projection is three times its width, so it runs in the GRU's own scan and is never kept."""
    alone = {unit[0].source for unit in found if len(unit) == 1 and isinstance(unit[0], Gru)}
    return [
        (unit[0].source, unit[0]) if len(unit) == 1 and isinstance(unit[0], Gru) else unit
        for unit in found
        if unit[0] not in alone
    ]


def _clock(unit: Unit) -> Clock:
    node = unit[0]
    clock = node.source.clock if isinstance(node, Reduce) else node.clock
    assert clock is not None
    return clock


def _is_ready(unit: Unit, whole: set[Node], stepwise: set[Node]) -> bool:
    """`whole` values are complete; `stepwise` ones are at least computed up to the step at hand."""
    for node in unit:
        start = start_state(node) if isinstance(node, Gru | Delay) else None
        for needed in needs(node):
            available = whole if isinstance(node, Window | Repeat) or needed is start else stepwise
            if needed not in available and needed not in unit:
                return False
    return True
