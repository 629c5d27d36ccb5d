from dataclasses import replace

import numpy as np
import pytest

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.matrices import matrices
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.measure.samples import Samples
from edge_gru_export.optimize.gradients import Gradients
from networks import dense, graph_of, gru, network, rows_for

FAMILIES = [
    "cells",
    "loops",
    "functions",
    "tokens",
    "bands",
    "maths",
    "fused",
    "pooling",
    "decoder",
    "seeded",
]


def assert_predicts_a_small_change_of_each_matrix(graph, rng):
    samples = Samples(tuple(rows_for(graph, rng, 3, 7)), np.array([7, 4, 1]))
    observed = dict(zip(graph.nodes, observe_whole(graph, samples, graph.nodes), strict=True))
    seeds = {end.node: rng.normal(size=observed[end.node][0].shape) for end in graph.outputs}
    gradients = Gradients(graph, observed, seeds)

    def projection(matrix, change):
        is_gru = isinstance(matrix.node, g.Gru | g.GruStep)
        name = ("candidate_" if matrix.gates == ("n",) else "gate_") * is_gru + "weight"
        moved = {name: getattr(matrix.node, name) + change}
        changed = graph.rewrite(lambda old, node: replace(node, **moved) if old is matrix.node else node)
        outputs = evaluate(changed, samples.inputs, samples.lengths)
        return sum((y * seed).sum() for y, seed in zip(outputs, seeds.values(), strict=True))

    for matrix in (matrix for matrix in matrices(graph) if matrix.operand):
        change, result = rng.normal(0, 1e-7, matrix.weight.shape), gradients.of_result(matrix)
        operands = matrix.operand.vectors(matrix.operand.node, observed)
        predicted = (result * (operands @ change.T).reshape(result.shape)).sum()
        actual = (projection(matrix, change) - projection(matrix, -change)) / 2
        assert predicted == pytest.approx(actual, rel=5e-3, abs=1e-9), matrix.name


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_finite_differences(family):
    rng = np.random.default_rng(0)
    assert_predicts_a_small_change_of_each_matrix(network(family, rng, hidden=4), rng)


def test_gradients_pass_a_strided_and_padded_convolution():
    rng, x = np.random.default_rng(0), g.Input((), 3)
    window = g.Window((gru(rng, x, 4),), 3, stride=2, before=2)
    assert_predicts_a_small_change_of_each_matrix(graph_of([x], [dense(rng, window, 2)]), rng)
