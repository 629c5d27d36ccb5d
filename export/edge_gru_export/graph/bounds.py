"""How large each value of a graph can become, whatever the inputs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.graph.step_functions import step_function

_UNBOUNDED = 1e150  # not infinity, which a weight of zero would turn into NaN
_ROUNDS = 4  # a state that still grows after so many steps is taken to have no bound


def bounds(graph: Graph) -> dict[Node, Array]:
    """For each node, a magnitude for each feature that it never passes."""
    fed = {node: np.zeros(node.width) for node in graph.nodes if isinstance(node, g.Delay)}
    found: dict[Node, Array] = {}
    for turn in itertools.count():
        for node in graph.nodes:
            bound = np.maximum(_bound(node, found), fed[node] if isinstance(node, g.Delay) else 0)
            found[node] = np.broadcast_to(np.minimum(bound, _UNBOUNDED), node.width)
        grown = {node: more for node in fed if (more := found[node.feed] > found[node]).any()}
        if not grown:
            break
        for node, more in grown.items():
            fed[node] = np.where(more, found[node.feed] if turn < _ROUNDS else _UNBOUNDED, fed[node])
    return found


def _bound(node: Node, found: Mapping[Node, Array]) -> Array | float:
    given = [found[source] for source in node.sources]
    match node:
        case g.Constant():
            return np.abs(node.value)
        case g.Embedding():
            return np.asarray(np.abs(node.table).max(0))
        case g.Dense() | g.BandDense():
            return step_function(replace(node, weight=abs(node.weight), bias=abs(node.bias)), float)(*given)
        case g.Affine():
            return given[0] * np.abs(node.scale) + np.abs(node.shift)
        case g.Concat() | g.Gather() | g.Slice() | g.Combine(kind="add" | "multiply" | "maximum"):
            return step_function(node, float)(*given)
        case g.Combine(
            kind="divide", sources=(g.Reduce(kind="sum") as total, g.Reduce(kind="count") as count)
        ):
            return found[total.source] if total.source.clock == count.source.clock else _UNBOUNDED
        case g.Activation(kind="sigmoid" | "tanh") | g.Softmax(log=False) | g.LstmOutput() | g.Sweep():
            return 1
        case g.Activation(kind="relu" | "elu" | "gelu" | "gelu_tanh" | "mish" | "silu"):
            return given[0]
        case g.Normalize():
            return float(np.sqrt(node.width))
        case g.Gru() | g.GruStep(has_relu=False):
            return np.maximum(given[1] if given[1:] else 0, 1)
        case g.Delay() | g.Repeat() | g.Reduce(kind="first" | "last" | "max"):
            return given[0] if given else 0
        case g.Window():
            return np.tile(given[0], node.kernel)
    return _UNBOUNDED
