"""What the last layers of a graph say about how its outputs should be judged."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_kernels.ports import Port

_BOUNDS = {"sigmoid": [0.0, 1.0], "tanh": [-1.0, 1.0]}


def saturation_bounds(node: Node) -> list[float] | None:
    if isinstance(node, g.Reduce) and node.kind in ("last", "first", "max"):
        return saturation_bounds(node.source)
    kind = "tanh" if isinstance(node, g.Gru) else node.kind if isinstance(node, g.Activation) else ""
    return _BOUNDS.get(kind)


def is_probability(node: Node) -> bool:
    return (isinstance(node, g.Softmax) and not node.log) or saturation_bounds(node) == _BOUNDS["sigmoid"]


def scores_behind(node: Node) -> g.Dense | None:
    """The product whose results an output only squashes, scales or pools."""
    while node.sources and not isinstance(node, g.Weighted):
        node = max(node.sources, key=lambda source: (source.clock is not None, source.width))
    return node if isinstance(node, g.Dense) else None


class Heads:
    """The layers whose features are results, each perhaps in its own unit, such as a pressure and a humidity.

    A recurrent state is not one: a quiet unit of a hidden layer matters little. Nor is a convolution's
    picture of a spectrum, with its quiet bands.
    """

    def __init__(self, graph: Graph) -> None:
        states = {node.feed for node in graph.nodes if isinstance(node, g.Delay) and node.group == "h"}
        heads, banded = set[Node](), set[Node]()
        for node in graph.nodes:
            if isinstance(node, g.BandDense | g.Depthwise | g.MatMul) or (
                not isinstance(node, g.Weighted) and banded.intersection(node.sources)
            ):
                banded.add(node)
            if isinstance(node, g.Dense | g.Affine) or (node not in states and _passes_on(node, heads)):
                heads.add(node)
        ends = (end.node for end in graph.outputs if not (end.node in banded and _is_picture(end.port)))
        self.outputs = {end for end in ends if end in heads and end.width > 1 and not saturation_bounds(end)}
        wanted, operands = set(self.outputs), set[Node]()
        for node in reversed(graph.nodes):
            if node in wanted:
                operands.update(node.sources)
                wanted.update(() if isinstance(node, g.Dense) else heads.intersection(node.sources))
        self._layers = [node for node in graph.nodes if node in wanted]
        self.watched = [node for node in graph.nodes if node in wanted | operands]

    def feature_sizes(self, rms: Mapping[Node, Array]) -> dict[Node, Array]:
        """How large each feature would be if no terms cancelled and nothing saturated, constants aside.

        That tells a feature in small units from one that is idle. `rms` has each of the `watched` nodes.
        """
        sizes: dict[Node, Array] = {}
        for node in self._layers:
            given = [sizes.get(source, rms[source]) for source in node.sources]
            match node:
                case g.Dense():
                    size = np.sqrt(np.square(node.weight) @ np.square(rms[node.source]))
                case g.Affine():
                    size = np.abs(node.scale) * given[0]
                case g.Concat():
                    size = np.hstack([sizes.get(part, np.full(part.width, np.inf)) for part in node.sources])
                case g.Slice():
                    size = given[0][node.start : node.stop]
                case g.Combine(kind="multiply" | "divide") | g.Activation(kind="exp"):
                    size = rms[node]
                case g.Combine():
                    size = np.hypot(*given)
                case _:
                    size = np.minimum(given[0], 1 if saturation_bounds(node) else np.inf)
            sizes[node] = size
        return sizes


def _is_picture(port: Port) -> bool:
    return port.is_sequence and sum(size > 1 for size in port.features) > 1


def _passes_on(node: Node, heads: set[Node]) -> bool:
    match node:
        case g.Combine(kind="multiply"):  # not a mask or a weighting, which comes from an activation
            return any(isinstance(source, g.Dense) and source.width > 1 for source in node.sources)
        case g.Combine(kind="divide") | g.Activation() | g.Reduce() | g.Slice() | g.Softmax(log=True):
            return node.source in heads and node.width <= node.source.width
    return isinstance(node, g.Combine | g.Concat) and bool(heads.intersection(node.sources))
