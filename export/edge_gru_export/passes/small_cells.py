"""Merges small cells that run side by side over the same bands, and pads each to whole vectors.

A step of a tiny cell is all overhead, and the runtime wants a band's state to be a multiple of 16.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export.graph import fused_cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.cells import Cell
from edge_gru_export.graph.gathers import side_by_side, take, with_zero
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Array, Columns, Node
from edge_gru_export.passes.rules import substitute
from edge_gru_kernels.states import padded


@dataclass(frozen=True, eq=False)
class _Banded:
    node: g.GruStep | g.LstmGates | g.Sweep
    projection: g.BandDense
    weight: Array  # every gate's recurrent rows
    old: tuple[Node, ...]  # the states that it reads, and what it makes of them
    new: tuple[Node | None, ...]

    @property
    def hidden(self) -> int:
        return int(self.weight.shape[1])

    @property
    def delays(self) -> list[g.Delay]:
        """Its states, if it keeps them for itself from step to step."""
        pairs = zip(self.old, self.new, strict=False)
        own = [old for old, new in pairs if isinstance(old, g.Delay) and old.feed is new and old.steps == 1]
        return own if len(own) == len(self.old) else []

    @property
    def kind(self) -> object:
        settings = getattr(self.node, "reset", None), getattr(self.node, "clamp", None)
        keeping = [delay.reverse for delay in self.delays]
        return (
            type(self.node),
            len(self.weight) // self.hidden,
            self.projection.bands,
            self.node.clock,
            settings,
            keeping,
        )


def merge_small_cells(graph: Graph) -> Graph:
    while uneven := [cell for cell in _banded_cells(graph) if cell.hidden != padded(cell.hidden)]:
        group, room = uneven[:1], padded(uneven[0].hidden) - uneven[0].hidden
        for cell in uneven[1:]:
            if cell.kind == group[0].kind and cell.hidden <= room and _are_independent([*group, cell]):
                group.append(cell)
                room -= cell.hidden
        graph = substitute(graph, _merged(group))
    return graph


def _banded_cells(graph: Graph) -> list[_Banded]:
    found = []
    for projection, node in graph.projections.items():
        if not isinstance(projection, g.BandDense):
            continue
        if isinstance(node, g.Sweep):
            found.append(_Banded(node, projection, node.weight, (), (node,)))
        elif isinstance(node, g.GruStep):
            weight = np.vstack([node.gate_weight, node.candidate_weight])
            found.append(_Banded(node, projection, weight, node.sources[1:], (node,)))
        elif isinstance(node, g.LstmGates):
            memory = next(user for user in graph.users[node] if isinstance(user, g.LstmMemory))
            output = next((user for user in graph.users[node] if user is not memory), None)
            found.append(
                _Banded(node, projection, node.weight, (node.sources[1], memory.sources[1]), (output, memory))
            )
    return found


def _are_independent(group: Sequence[_Banded]) -> bool:
    given = [node for cell in group for node in (cell.projection, *(() if cell.delays else cell.old))]
    needed = Graph((), tuple(Terminal("", node, ()) for node in given)).nodes
    return not any(cell.node in needed for cell in group)


def _merged(group: Sequence[_Banded]) -> dict[Node, Node]:
    """One cell whose weights are the group's along a diagonal, and each old state as a part of its own."""
    first, bands = group[0], group[0].projection.bands
    x, windows = side_by_side(
        [cell.projection.source for cell in group], [cell.projection.windows for cell in group]
    )
    edges = np.cumsum([0, *(cell.hidden for cell in group)])
    cell = _diagonal(group, edges)
    reset: g.Reset = getattr(first.node, "reset", "after")
    old = [_joined_state(group, place, cell.hidden) for place in range(len(first.old))]
    new = (
        fused_cells.step(x, windows, cell, old, reset)
        if old
        else (fused_cells.sweep(x, windows, cell, reset),)
    )
    if isinstance(new[0], g.GruStep | g.Sweep):
        new = (replace(new[0], clamp=getattr(first.node, "clamp", None)),)
    for state, feed in zip(old, new, strict=False):
        if first.delays and isinstance(state, g.Delay):
            state.connect(feed)
    found: dict[Node, Node] = {}
    for member, start in zip(group, edges, strict=False):
        own = np.add.outer(np.arange(bands) * cell.hidden + start, np.arange(member.hidden))
        pairs = (*zip(member.new, new, strict=True), *zip(member.delays, old, strict=False))
        found |= {node: take(whole, own) for node, whole in pairs if node}
    return found


def _diagonal(group: Sequence[_Banded], edges: Columns) -> Cell:
    gates, hidden = len(group[0].weight) // group[0].hidden, padded(edges[-1])
    inputs = np.cumsum([0, *(cell.projection.weight.shape[1] for cell in group)])
    input_weight, recurrent_weight = np.zeros((gates, hidden, inputs[-1])), np.zeros((gates, hidden, hidden))
    input_bias, recurrent_bias = np.zeros((2, gates, hidden))
    for place, cell in enumerate(group):
        units = slice(*edges[place : place + 2])
        input_weight[:, units, inputs[place] : inputs[place + 1]] = cell.projection.weight.reshape(
            gates, cell.hidden, -1
        )
        recurrent_weight[:, units, units] = cell.weight.reshape(gates, cell.hidden, -1)
        input_bias[:, units] = cell.projection.bias.reshape(gates, -1)
        if (bias := getattr(cell.node, "candidate_bias", None)) is not None:
            recurrent_bias[-1, units] = bias
    name = group[0].node.name + f" and {len(group) - 1} more" * (len(group) > 1)
    weights = input_weight.reshape(gates * hidden, -1), recurrent_weight.reshape(gates * hidden, -1)
    return Cell(name, *weights, input_bias.reshape(-1), recurrent_bias.reshape(-1))


def _joined_state(group: Sequence[_Banded], place: int, hidden: int) -> Node:
    bands, delays = group[0].projection.bands, [cell.delays[place] for cell in group if cell.delays]
    parts = [g.start_state(delay) or layers.constant(np.zeros(delay.width)) for delay in delays]
    parts = parts or [cell.old[place] for cell in group]
    whole, columns = side_by_side(parts, [np.arange(part.width).reshape(bands, -1) for part in parts])
    joined = take(
        with_zero(whole),
        np.pad(columns, [(0, 0), (0, hidden - columns.shape[1])], constant_values=whole.width),
    )
    return replace(delays[0], sources=(joined,), columns=joined.width) if delays else joined
