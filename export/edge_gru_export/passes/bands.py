"""Leaves out the bands of a convolution that nothing reads."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.bands import band_dense
from edge_gru_export.graph.gathers import Picked, picks_of
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Node

_MOST_READ = 0.8  # of the bands, for the rest to be worth leaving out


def drop_unread_bands(graph: Graph) -> Graph:
    """A one-frame file often convolves its whole cache, and keeps the results for one frame."""
    outputs = {terminal.node for terminal in graph.outputs}

    def pruned(node: Node, copy: Node) -> Node:
        if not isinstance(copy, g.BandDense) or node in outputs:
            return copy
        rows, is_read = len(copy.weight), np.zeros(copy.bands, bool)
        for user in graph.users[node]:
            if not isinstance(user, g.Rearranging):
                return copy
            for source, _, columns in Picked(user.sources, picks_of(user)).parts():
                if source is node:
                    is_read[columns // rows] = True
        if not 0 < is_read.mean() <= _MOST_READ:
            return copy
        kept = band_dense(copy.source, copy.windows[is_read], copy.weight, copy.bias, copy.name, copy.gates)
        places = np.maximum(np.cumsum(is_read) - 1, 0)
        return g.Gather((kept,), np.add.outer(places * rows, np.arange(rows)).reshape(-1))

    return graph.rewrite(pruned)
