"""Finds the products that read a graph's float inputs as they are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.gathers import picks_of
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Node


@dataclass(frozen=True)
class InputProduct:
    """A product that reads an input as it is. `columns` says which feature each of its columns is, or -1."""

    dense: g.Dense
    columns: NDArray[np.int64]

    def by_feature(self, values: Array, width: int) -> Array:
        """The largest of the `values`, one a column, that each of the input's features meets."""
        peaks = np.zeros(width + 1)
        np.maximum.at(peaks, self.columns, values)
        return peaks[:-1]


def float_inputs(graph: Graph) -> list[g.Input]:
    return [node for node in graph.nodes if isinstance(node, g.Input) and not node.tokens]


def input_products(graph: Graph, source: g.Input) -> list[InputProduct]:
    carried = carriers(graph, source)
    products = (node for node in graph.nodes if isinstance(node, g.Dense) and node.source in carried)
    return [InputProduct(dense, carried[dense.source]) for dense in products]


def compared_features(graph: Graph, source: g.Input) -> NDArray[np.bool_]:
    """Which of the input's features meet a threshold before they meet learned weights."""
    carried, found = carriers(graph, source), np.zeros(source.width + 1, bool)
    tested: set[Node] = {
        node for node in graph.nodes if isinstance(node, g.Activation) and node.kind == "step"
    }
    for node in reversed(graph.nodes):
        is_learned = isinstance(node, g.Dense | g.BandDense) and np.ptp(node.weight) > 0
        if node in tested and node in carried:
            found[carried[node]] = True
        if node in tested and not is_learned and (node not in carried or (carried[node] < 0).any()):
            tested.update(node.sources)
    return found[:-1]


def carriers(graph: Graph, source: g.Input) -> dict[Node, NDArray[np.int64]]:
    """The nodes that only rearrange the input, with the feature in each of their columns."""
    carried: dict[Node, NDArray[np.int64]] = {source: np.arange(source.width)}
    for node in graph.nodes:
        if not any(part in carried for part in node.sources):
            continue
        columns = np.hstack([carried.get(part, np.full(part.width, -1)) for part in node.sources])
        match node:
            case g.Concat() | g.Repeat() | g.Reduce(kind="last" | "first"):
                carried[node] = columns
            case g.Slice() | g.Gather():
                carried[node] = columns[picks_of(node)]
            case g.Window():
                carried[node] = np.tile(columns, node.kernel)
    return carried
