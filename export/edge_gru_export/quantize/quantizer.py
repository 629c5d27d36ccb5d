"""Fits encodings to a graph's matrices, and moves the biases to suit the rounded weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edge_gru_export.graph.matrices import BiasPlace, matrices
from edge_gru_export.graph.nodes import Array, Combine, Delay, Graph, Gru, Node, Normalize, Reduce
from edge_gru_export.measure.samples import Samples
from edge_gru_export.quantize.encodings import Encodings, Fitting
from edge_gru_export.quantize.moments import measure_moments
from edge_gru_export.quantize.rounding import error_cost
from edge_gru_export.writer.stored_matrices import StoredMatrix


@dataclass(frozen=True, eq=False)
class Quantizer:
    graph: Graph
    fittings: tuple[Fitting, ...]  # one for each of its matrices
    anchors: tuple[Array | None, ...]  # the operand at which a matrix's bias cancels its error

    def fit(self, encodings: Encodings) -> list[StoredMatrix]:
        return [encoding.fit(fitting) for encoding, fitting in zip(encodings, self.fittings, strict=True)]

    def corrected_graph(self, stored: Sequence[StoredMatrix]) -> Graph:
        """With each bias moved by what its rounded weights get wrong at their anchor."""
        corrections: dict[Node, list[tuple[BiasPlace, Array]]] = defaultdict(list)
        for fitting, anchor, rounded in zip(self.fittings, self.anchors, stored, strict=True):
            matrix = fitting.matrix
            if anchor is not None and (place := matrix.bias_place):
                missed = (matrix.weight - rounded.dequantize()) @ anchor / matrix.gain[:, 0]
                corrections[place.node].append((place, missed))

        def change(original: Node, node: Node) -> Node:
            for place, missed in corrections[original]:
                bias = getattr(node, place.field).astype(float)
                bias[place.start :][: len(missed)] += missed
                node = replace(node, **{place.field: bias})
            return node

        return self.graph.rewrite(change)


def fit_quantizer(graph: Graph, samples: Samples) -> Quantizer:
    found, growing = matrices(graph), growing_with_length(graph)
    fittings, anchors = [], []
    for matrix, moments in zip(found, measure_moments(graph, found, samples), strict=True):
        # After a sum over time the mean depends on the length, so no bias can take up the mean error.
        centred = matrix.bias_place is not None and matrix.node not in growing
        fittings.append(Fitting(matrix, error_cost(moments, centred)))
        anchors.append(moments.mean if centred else None)
    return Quantizer(graph, tuple(fittings), tuple(anchors))


def growing_with_length(graph: Graph) -> set[Node]:
    """The values that come from a sum over time which nothing divides by the length, as a mean does."""
    powers: dict[Node, int] = {}  # of the length
    for node in graph.nodes:
        given = [powers[source] for source in node.sources]
        match node:
            case Reduce(kind="sum"):
                powers[node] = given[0] + 1
            case Reduce(kind="count"):
                powers[node] = 1
            case Delay(feed=Combine(kind="add") as total) if graph.users[node] == [total]:  # a running sum
                powers[node] = 1
            case Combine(kind="multiply" | "divide"):
                powers[node] = given[0] + (given[1] if node.kind == "multiply" else -given[1])
            case Gru() | Normalize():
                powers[node] = 0
            case _:
                powers[node] = max(given, default=0)
    return {node for node, power in powers.items() if power > 0}
