"""Picks features out of nodes, looking through the slices and concatenations that made them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import Clock, is_sequence
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.nodes import Array, Concat, Constant, Graph, Input, Node, Repeat, Slice, Terminal

Columns = NDArray[np.intp]


def take(node: Node, columns: Columns) -> Node:
    """The node's features in the order of `columns`."""
    columns = columns.reshape(-1)
    if np.array_equal(columns, np.arange(node.width)):
        return node
    parts = []
    for origin, picked in origins(node, columns):
        if isinstance(origin, Constant):
            parts.append(layers.constant(origin.value[picked]))
        else:
            runs = np.split(picked, np.flatnonzero(np.diff(picked) != 1) + 1)
            parts += [layers.columns(origin, int(run[0]), int(run[-1]) + 1) for run in runs]
    return on_clock(layers.concat(parts), node.clock)


def origins(node: Node, columns: Columns) -> Iterator[tuple[Node, Columns]]:
    """The nodes that compute these features, run by run, each with its own numbers for them."""
    if isinstance(node, Slice):
        yield from origins(node.source, columns + node.start)
    elif isinstance(node, Concat):
        starts = np.cumsum([0] + [source.width for source in node.sources])
        owners = np.searchsorted(starts, columns, "right") - 1
        for run in np.split(np.arange(len(columns)), np.flatnonzero(np.diff(owners)) + 1):
            owner = owners[run[0]]
            yield from origins(node.sources[owner], columns[run] - starts[owner])
    else:
        yield node, columns


def on_clock(node: Node, clock: Clock | None) -> Node:
    """Repeats a constant, or a value per sequence, at every step of a sequence's clock."""
    if clock is None or not is_sequence(clock) or node.clock == clock:
        return node
    return Repeat((node,), clock)


def ancestors(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they are computed from within one step, nearest first."""
    found = list(dict.fromkeys(nodes))
    seen = set(found)
    for node in found:
        fresh = [source for source in dict.fromkeys(node.sources) if source not in seen]
        seen.update(fresh)
        found += fresh
    return found


def constant_value(node: Node) -> Array:
    """The value of a node that has no clock."""
    if isinstance(node, Constant):
        return node.value
    graph = Graph((Terminal("", Input((), 1), ()),), (Terminal("", node, ()),))
    return evaluate(graph, [np.zeros((1, 1, 1))])[0].reshape(-1)
