"""Runs the float graph over samples in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.measure.metrics import Mask
from edge_gru_export.measure.samples import Samples

_CHUNK_VALUES = 1 << 23  # of all the nodes, while a chunk is evaluated


def observe(graph: Graph, samples: Samples, nodes: Sequence[Node]) -> Iterator[list[tuple[Array, Mask]]]:
    """The float value of each node, and which of its steps are real, a few sequences at a time."""
    steps = max(rows.shape[1] for rows in samples.inputs)
    for _, chunk in samples.chunks(_CHUNK_VALUES // (max(steps, 1) * graph.total_width)):
        masks = [real_steps(graph, node, chunk.inputs, chunk.lengths) for node in nodes]
        yield list(zip(evaluate(graph, chunk.inputs, chunk.lengths, nodes), masks, strict=True))


def observe_whole(graph: Graph, samples: Samples, nodes: Sequence[Node]) -> list[tuple[Array, Mask]]:
    return [
        (np.concatenate([values for values, _ in chunks]), np.concatenate([real for _, real in chunks]))
        for chunks in zip(*observe(graph, samples, nodes), strict=True)
    ]
