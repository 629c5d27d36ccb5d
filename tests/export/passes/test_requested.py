import numpy as np
import pytest

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.passes import simplify
from edge_gru_export.passes.requested import clamp_update_gates, describe_normalization, normalize_input
from edge_gru_kernels.errors import EdgeGruError
from small_graphs import Builder, floats, graph_of, token_ids


@pytest.mark.parametrize(
    "candidate", [None, lambda x: layers.activation(x, "tanh")], ids=["fused", "unfused"]
)
def test_the_clamp_lets_a_shut_update_gate_leak(candidate):
    x = floats(1)
    cell = cells.Cell("gru", np.zeros((3, 1)), np.zeros((3, 1)), np.array([0.0, 30.0, 30.0]))
    graph = simplify(clamp_update_gates(graph_of(x, cells.gru(x, cell, candidate=candidate)), 0.1, 0.9))
    np.testing.assert_allclose(evaluate(graph, [np.zeros((1, 3, 1))])[0].ravel(), [0.1, 0.19, 0.271])


@pytest.mark.parametrize("bounds", [(0.9, 0.1), (-0.1, 0.5), (0.1, 1.5), (float("nan"), 1)])
def test_a_clamp_outside_zero_to_one_is_refused(bounds):
    x = floats(1)
    with pytest.raises(EdgeGruError, match="within 0 to 1"):
        clamp_update_gates(graph_of(x, Builder().gru(x, 2)), *bounds)


def test_a_clamp_with_no_update_gate_is_refused():
    x = floats(1)
    with pytest.raises(EdgeGruError, match="has none"):
        clamp_update_gates(graph_of(x, Builder().dense(x, 2)), 0.1, 0.9)


def test_a_normalised_graph_takes_raw_values():
    b, x, mean, std = Builder(), floats(2), np.array([101325.0, -3.0]), np.array([30.0, 0.001])
    graph, standard = graph_of(x, b.gru(x, 3)), b.sequences(2, 5, 2)
    raw = simplify(normalize_input(graph, describe_normalization(graph, mean, std)))
    np.testing.assert_allclose(evaluate(raw, [standard * std + mean]), evaluate(graph, [standard]), atol=1e-8)


@pytest.mark.parametrize(
    ("x", "mean", "std", "message"),
    [
        (floats(2), [0, 0, 0], [1, 1, 1], "2 input features"),
        (floats(2), [0, 0], [1, 0], "above zero"),
        (floats(2), [0, np.nan], [1, 1], "finite"),
        (token_ids(5), [0], [1], "token ids"),
    ],
)
def test_unusable_normalisation_is_refused(x, mean, std, message):
    with pytest.raises(EdgeGruError, match=message):
        describe_normalization(graph_of(x, x), mean, std)
