"""Turns the states that a source passes in and out into the model's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import is_sequence
from edge_gru_export.graph.gathers import origins
from edge_gru_export.graph.nodes import (
    Constant,
    Delay,
    Graph,
    Gru,
    Node,
    Rearranging,
    Reduce,
    Sweep,
    Terminal,
    start_state,
)
from edge_gru_export.passes.fusion import fuse_grus
from edge_gru_export.tracing.maths import refuse_moderated_values
from edge_gru_export.tracing.recurrence import UNKEPT
from edge_gru_export.tracing.refusals import ONE_LAYER, DoesNotRun, refusal
from edge_gru_export.tracing.vectors import constant_value


def absorb_start(graph: Graph, given: Terminal, start: Node | None = None) -> Graph | None:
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


def tidy(graph: Graph, way_forward: str = ONE_LAYER) -> Graph:
    """Finishes a followed graph. A sweep with no recurrence over time shows that time was taken for bands."""
    refuse_moderated_values(graph)
    sweeps = [node for node in graph.nodes if isinstance(node, Sweep)]
    once = [node for node in sweeps if not is_sequence(node.clock)]
    if once and graph.inputs[0].port.is_sequence:
        problem = "runs along an axis that is not time, or along steps that were made features"
        raise refusal(once[0].name, f"{problem} (as a table of positions does)", way_forward)
    if sweeps and not any(isinstance(node, Gru | Delay) for node in graph.nodes):
        raise DoesNotRun(f"'{sweeps[0].name}' runs across features, and no layer runs along time")
    if unkept := next((node.name for node in graph.nodes if node.name.endswith(UNKEPT)), None):
        problem = "is an LSTM across the bands of a step whose last cell state is used"
        raise refusal(unkept.removesuffix(UNKEPT), problem, "Use its outputs or its last h alone.")
    return fuse_grus(_fold_constants(graph))


def _fold_constants(graph: Graph) -> Graph:
    """Computes what depends on no input, and leaves out start states of zero."""

    def folded(node: Node, copy: Node) -> Node:
        if copy.clock is None and not isinstance(copy, Constant):
            return layers.constant(constant_value(copy))
        start = start_state(copy) if isinstance(copy, Gru | Delay) else None
        if isinstance(start, Constant) and not start.value.any():
            return replace(copy, sources=copy.sources[:-1])
        return copy

    return graph.rewrite(folded)
