"""Finds the few directions of a layer's input that its effect on the outputs mostly depends on.

They come from the SVD of G^½ W C^½, where C is the covariance of the layer's input, and G that of the
gradient of a random projection of the outputs with respect to its result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.matrices import Matrix, matrices
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.measure.error_meter import ErrorMeter, WantedOutput
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.optimize.close_calls import score_meter
from edge_gru_export.optimize.gradients import Gradients
from edge_gru_export.quantize.moments import Moments
from edge_gru_export.quantize.quantizer import growing_with_length, with_moved_biases
from edge_gru_export.quantize.rounding import ErrorCost, error_cost

_MOST_VALUES = 1 << 24  # of all the nodes, which are kept with their gradients
_NARROWEST = 12  # rows or columns; a smaller layer has nothing to gain
_WIDEST = 4096  # beyond which the SVD would take minutes
_RUN = 64  # steps whose errors are taken to add up as one
_FEWEST_RUNS = 512  # if the data has fewer, it is tried with several projections
_MOST_PROJECTIONS = 4
# Shares of the mean variance, for every direction: other data will stray a little from those seen.
_INPUT_DAMPING, _RESULT_DAMPING = 1e-4, 1e-2


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A node's weights, stacked, are left @ right. The first components matter most."""

    matrices: tuple[Matrix, ...]
    left: Array
    right: Array
    centres: tuple[Array, ...]  # for each matrix, the operand at which its bias makes up for what is dropped
    row_costs: tuple[ErrorCost, ...]  # for each matrix, what errors in its results cost
    noise: Array  # that keeping only so many components is predicted to make, in an arbitrary unit

    @property
    def node(self) -> Node:
        return self.matrices[0].node


def find_spectra(graph: Graph, meter: ErrorMeter) -> list[Spectrum]:
    """Of each node that could have a basis, from the meter's sequences."""
    grouped: dict[Node, list[Matrix]] = defaultdict(list)
    for matrix in matrices(graph):
        if matrix.operand and not isinstance(matrix.node, g.Sweep):
            grouped[matrix.node].append(matrix)
    groups = [group for group in grouped.values() if _is_worth_trying(group)]
    if not groups:
        return []
    meter = meter.part(_MOST_VALUES / (graph.total_width * len(meter.samples) * meter.longest))
    observed = dict(zip(graph.nodes, observe_whole(graph, meter.samples, graph.nodes), strict=True))
    runs = len(meter.samples) * -(-meter.longest // _RUN)
    affordable = _MOST_VALUES // (graph.total_width * len(meter.samples) * meter.longest)
    count = max(min(-(-_FEWEST_RUNS // runs), affordable, _MOST_PROJECTIONS), 1)
    ends = list(zip((output.node for output in graph.outputs), meter.targets, strict=True))
    if scores := score_meter(graph, meter):
        ends += zip(scores.layers.values(), scores.targets, strict=True)
    passes = [Gradients(graph, observed, dict(_projection(ends, seed))) for seed in range(count)]
    growing, spectra = growing_with_length(graph), []
    for group in groups:
        operands, centres = [], []
        for matrix in group:
            assert matrix.operand
            vectors, real = matrix.operand.vectors(matrix.operand.node, observed), observed[matrix.node][1]
            vectors = vectors.reshape(*real.shape, -1, matrix.columns)
            has_bias = matrix.bias_place and matrix.node not in growing
            centres.append(vectors[real].mean((0, 1)) * bool(has_bias))
            operands.append((vectors - centres[-1]) * real[..., None, None])
        results = [np.stack([each.of_result(matrix) for each in passes]) for matrix in group]
        spectra.append(_decompose(group, operands, results, centres))
    return spectra


def with_ranks(graph: Graph, ranks: Mapping[Spectrum, int]) -> Graph:
    """Each of these nodes keeps so many components, and its biases make up for the mean of the rest."""
    fields, moves = {}, []
    for spectrum, rank in ranks.items():
        # Columns of one size lose least to a row's one scale. Mixed, they can cancel each other's errors.
        mix = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank)))[0]
        left, sizes = spectrum.left[:, :rank], np.sqrt(np.square(spectrum.left[:, :rank]).mean(0))
        weight, basis = left @ spectrum.right[:rank], mix @ (spectrum.right[:rank] * sizes[:, None])
        parts = np.split(weight, [spectrum.matrices[0].rows])[: len(spectrum.matrices)]
        names = ("weight",) if len(parts) == 1 else ("gate_weight", "candidate_weight")
        fields[spectrum.node] = {"basis": basis, **dict(zip(names, parts, strict=True))}
        for matrix, kept, centre in zip(spectrum.matrices, parts, spectrum.centres, strict=True):
            if matrix.bias_place:
                moves.append((matrix.bias_place, (matrix.weight / matrix.gain - kept) @ centre))
    return with_moved_biases(graph, moves, lambda original, node: replace(node, **fields.get(original, {})))


def _is_worth_trying(group: Sequence[Matrix]) -> bool:
    sides = sum(matrix.rows for matrix in group), group[0].columns
    return min(sides) >= _NARROWEST and max(sides) <= _WIDEST


def _projection(ends: Sequence[tuple[Node, WantedOutput]], seed: int) -> Iterator[tuple[Node, Array]]:
    """Random signs for each output, scaled as the meter weighs an error there."""
    random = np.random.default_rng(seed)
    for node, target in ends:
        signals = np.minimum(target.signal, target.features.signals if target.features else np.inf)
        signs = random.choice([-1.0, 1.0], target.values.shape) * target.counted[..., None]
        yield node, signs / np.sqrt(signals * max(np.count_nonzero(signs), 1))


def _decompose(
    group: Sequence[Matrix], operands: Sequence[Array], results: Sequence[Array], centres: Sequence[Array]
) -> Spectrum:
    """`operands` are (batch, time, bands, columns), and `results` (projections, batch, time, bands, rows)."""
    weight = np.vstack([matrix.weight / matrix.gain for matrix in group])
    gradients = np.concatenate(results, -1)
    # A few close calls would otherwise decide everything, and other data has other close calls.
    powers = np.square(gradients).sum((0, 2, 3, 4))
    evened = (powers / (powers.mean() or 1) + 1e-6) ** (-1 / 4)
    inputs = _root(np.concatenate(operands), _INPUT_DAMPING)
    outputs = _root(gradients * evened[:, None, None, None], _RESULT_DAMPING)
    row_costs = (
        _row_cost(d * evened[:, None, None, None] / m.gain[:, 0]) for m, d in zip(group, results, strict=True)
    )
    directions = np.linalg.svd(outputs.T @ weight @ inputs, full_matrices=False)[0]
    left, right = np.linalg.solve(outputs.T, directions), (outputs @ directions).T @ weight

    lefts = np.split(left, [group[0].rows])
    effects = sum((d @ part) * (x @ right.T) for d, part, x in zip(results, lefts, operands, strict=False))
    by_run = np.add.reduceat(np.sum(effects, 3), np.arange(0, gradients.shape[2], _RUN), 2)
    noise = np.square(np.cumsum(by_run[..., ::-1], -1)).sum((0, 1, 2))
    return Spectrum(
        tuple(group), left, right, tuple(centres), tuple(row_costs), np.maximum.accumulate(noise)[::-1]
    )


def _row_cost(gradients: Array) -> ErrorCost:
    moments = Moments(gradients.shape[-1])
    moments.add(gradients.reshape(-1, gradients.shape[-1]) / (gradients.std() or 1))
    return error_cost(moments, np.zeros(gradients.shape[-1]), [], are_probes=True)


def _root(vectors: Array, damping: float) -> Array:
    """R, such that R @ R.T is in proportion to the vectors' mean products, damped."""
    rows = vectors.reshape(-1, vectors.shape[-1])
    products = rows.T @ rows
    return np.linalg.cholesky(products / (products.diagonal().mean() or 1) + damping * np.eye(len(products)))
