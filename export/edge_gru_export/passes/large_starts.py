"""Takes apart the GRUs whose states could pass what the fused kernels hold."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph.bands import band_dense
from edge_gru_export.graph.bounds import bounds
from edge_gru_export.graph.gathers import take
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Delay, Gru, GruStep, Node, start_state
from edge_gru_export.passes.rules import substitute
from edge_gru_kernels._native import lib


def make_room_for_starts(graph: Graph) -> Graph:
    grus = [
        node
        for node in graph.nodes
        if (isinstance(node, Gru) and start_state(node)) or (isinstance(node, GruStep) and not node.has_relu)
    ]
    largest = bounds(graph) if grus else {}
    large: dict[Node, Node] = {
        gru: _unfused(gru) for gru in grus if largest[gru].max() > lib.EGRU_STATE_LIMIT
    }
    return substitute(graph, large) if large else graph


def _unfused(gru: Gru | GruStep) -> Node:
    if isinstance(gru, GruStep):
        return _step(gru, gru.sources[1])
    assert gru.clock is not None
    state = Delay(gru.sources[1:], gru.width, gru.clock, 1, gru.reverse, name=gru.name, serial=gru.serial)
    state.connect(_step(gru, state))
    return state.feed


def _step(gru: Gru | GruStep, state: Node) -> Node:
    name, gates = gru.name, ("z",) if gru.reset == "none" else ("r", "z")
    bands = np.arange(gru.width).reshape(-1, len(gru.candidate_weight))

    def by_gate(x: Node) -> Node:
        return take(x, np.arange(x.width).reshape(len(bands), -1, bands.shape[1]).swapaxes(0, 1))

    def recall(x: Node) -> Node:
        return band_dense(x, bands, gru.candidate_weight, gru.candidate_bias, f"{name}.candidate")

    projected = by_gate(gru.source)
    recurrent = by_gate(band_dense(state, bands, gru.gate_weight, None, f"{name}.gates", gates))
    *resets, update = cells.gru_gates(projected, recurrent, gru.width, None)
    fresh = cells.gru_candidate(projected, state, resets, gru.reset, recall, None)
    return cells.gru_blend(state, fresh, layers.clip(update, *gru.clamp) if gru.clamp else update, name)
