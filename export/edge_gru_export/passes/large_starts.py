"""Takes apart the GRUs whose start states could pass what the fused kernel holds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph.evaluate import Lengths, evaluate
from edge_gru_export.graph.nodes import Delay, Graph, Gru, Node, Terminal, start_state
from edge_gru_export.passes.rules import substitute
from edge_gru_kernels._native import lib
from edge_gru_kernels.ports import BATCH

_LOUDER = 16  # inputs may be this many times as large as the samples


def make_room_for_starts(graph: Graph, inputs: Sequence[NDArray[Any]], lengths: Lengths | None) -> Graph:
    starts = {node: start for node in graph.nodes if isinstance(node, Gru) and (start := start_state(node))}
    if not starts:
        return graph
    louder = [
        rows if end.port.tokens else rows + (_LOUDER - 1) * (rows - rows.mean((0, 1)))
        for end, rows in zip(graph.inputs, inputs, strict=True)
    ]
    ends = tuple(Terminal("start", start, (BATCH, start.width)) for start in starts.values())
    large = {
        gru
        for samples in (inputs, louder)
        for gru, rows in zip(starts, evaluate(Graph(graph.inputs, ends), samples, lengths), strict=True)
        if np.abs(rows).max() > lib.EGRU_STATE_LIMIT
    }
    return substitute(graph, {gru: _unfused(gru) for gru in starts if gru in large}) if large else graph


def _unfused(gru: Gru) -> Node:
    assert gru.clock is not None
    name, gates = gru.name, ("z",) if gru.reset == "none" else ("r", "z")
    state = Delay(gru.sources[1:], gru.width, gru.clock, 1, gru.reverse, name=name, serial=gru.serial)
    recurrent = layers.dense(state, gru.gate_weight, None, f"{name}.gates", gates)
    *resets, update = cells.gru_gates(gru.source, recurrent, gru.width, None)
    recall = partial(
        layers.dense, weight=gru.candidate_weight, bias=gru.candidate_bias, name=f"{name}.candidate"
    )
    fresh = cells.gru_candidate(gru.source, state, resets, gru.reset, recall, None)
    result = cells.gru_blend(state, fresh, layers.clip(update, *gru.clamp) if gru.clamp else update, name)
    state.connect(result)
    return result
