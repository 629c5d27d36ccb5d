"""Fits encodings to a graph's matrices, and moves the biases to suit the rounded weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.inputs import float_inputs
from edge_gru_export.graph.matrices import BiasPlace, matrices
from edge_gru_export.graph.nodes import Array, Combine, Delay, Gru, Node, Normalize, Reduce
from edge_gru_export.graph.signals import samples_a_frame
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.splitting import first_steps, has_outputs, takes_any_length
from edge_gru_export.quantize.encodings import Encodings, Fitting
from edge_gru_export.quantize.moments import measure_moments
from edge_gru_export.quantize.rounding import error_cost
from edge_gru_export.writer.stored_matrices import StoredMatrix

_OTHER_LEVELS = 1 / 8, 4, 128  # the last saturates the gates, or brings very quiet data to a usual size
_LEVEL_STEPS = 512


@dataclass(frozen=True, eq=False)
class Quantizer:
    graph: Graph
    fittings: tuple[Fitting, ...]  # one for each of its matrices
    anchors: tuple[Array, ...]  # the operand at which a matrix's bias cancels its error

    def fit(self, encodings: Encodings) -> list[StoredMatrix]:
        return [encoding.fit(fitting) for encoding, fitting in zip(encodings, self.fittings, strict=True)]

    def corrected_graph(self, stored: Sequence[StoredMatrix]) -> Graph:
        """With each bias moved by what its rounded weights get wrong at their anchor."""
        moves = []
        for fitting, anchor, rounded in zip(self.fittings, self.anchors, stored, strict=True):
            matrix = fitting.matrix
            if place := matrix.bias_place:
                missed = (matrix.weight - rounded.dequantize()) @ anchor / matrix.gain[:, 0]
                moves.append((place, missed))
        return with_moved_biases(self.graph, moves)


def with_moved_biases(
    graph: Graph,
    moves: Sequence[tuple[BiasPlace, Array]],
    also: Callable[[Node, Node], Node] = lambda _, node: node,
) -> Graph:
    """`also` is a further change, as `Graph.rewrite` takes it."""
    by_node: dict[Node, list[tuple[BiasPlace, Array]]] = defaultdict(list)
    for place, move in moves:
        by_node[place.node].append((place, move))

    def change(original: Node, node: Node) -> Node:
        for place, move in by_node[original]:
            bias = getattr(node, place.field).astype(float)
            bias[place.start :][: len(move)] += move
            node = replace(node, **{place.field: bias})
        return also(original, node)

    return graph.rewrite(change)


def fit_quantizer(graph: Graph, samples: Samples, are_probes: bool = False) -> Quantizer:
    """Nothing is fitted to the samples' level alone.

    Rounding heeds softer and louder copies of them too, and biases heed the model at rest.
    """
    found, growing = matrices(graph), growing_with_length(graph)
    seen = measure_moments(graph, found, samples)
    levels = (0, *_OTHER_LEVELS) if float_inputs(graph) else ()
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = [measure_moments(graph, found, _at_level(graph, samples, level)) for level in levels]
    fittings, anchors = [], []
    for matrix, moments, at_rest, *others in zip(found, seen, *(scaled or [seen]), strict=True):
        # After a sum over time the error depends on the length, so no bias can take it up.
        has_bias = matrix.bias_place and matrix.node not in growing
        anchor = _anchor(moments.mean, at_rest.mean) if has_bias else np.zeros(matrix.columns)
        fittings.append(Fitting(matrix, error_cost(moments, anchor, others, are_probes)))
        anchors.append(anchor)
    return Quantizer(graph, tuple(fittings), tuple(anchors))


def _anchor(mean: Array, at_rest: Array) -> Array:
    """As near to the mean operand as leaves the model at rest with no more error than plain rounding.

    A bias that took up the whole mean error would add that error to silence, and cost a quiet signal up to
    25 dB beside plain rounding.
    """
    if not np.isfinite(at_rest).all():
        return mean
    reach, gap = np.linalg.norm(at_rest), np.linalg.norm(mean - at_rest)
    return mean if gap <= reach else at_rest + (mean - at_rest) * reach / gap


def _at_level(graph: Graph, samples: Samples, level: float) -> Samples:
    """A part of the samples, with the float inputs that many times as far from their offsets."""
    part = samples.take(slice(max(len(samples) // 4, 1)))
    if takes_any_length(graph) and has_outputs(
        graph, short := first_steps(graph, part, _LEVEL_STEPS * samples_a_frame(graph))
    ):
        part = short
    offsets: dict[Node, Array] = {node: node.conditioning()[0] for node in float_inputs(graph)}
    inputs = (
        (rows - offsets[end.node]) * level + offsets[end.node] if end.node in offsets else rows
        for end, rows in zip(graph.inputs, part.inputs, strict=True)
    )
    return Samples(tuple(inputs), part.lengths)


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
