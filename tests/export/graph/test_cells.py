"""Every kind of cell, against PyTorch's layers or the cell's equations."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_kernels.errors import EdgeGruError
from networks import cell, graph_of, model_of
from torch_twins import cell_of, forward, seeded, twin

X = np.random.default_rng(0).normal(size=(3, 9, 4))
LENGTHS = [6, 9, 1]


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("kind", "options"),
    [(torch.nn.GRU, {}), (torch.nn.LSTM, {}), (torch.nn.RNN, {}), (torch.nn.RNN, {"nonlinearity": "relu"})],
)
def test_stacked_bidirectional_layers_match_pytorch(kind, options, bias):
    module = seeded(kind, 4, 5, num_layers=2, bias=bias, bidirectional=True, batch_first=True, **options)
    (result,) = evaluate(twin(module), [X], np.array(LENGTHS))
    np.testing.assert_allclose(result, forward(module, X, lengths=LENGTHS)[0], atol=1e-12)


def test_final_states_are_pytorchs_h_n_and_c_n():
    module, x = seeded(torch.nn.LSTM, 4, 5, bidirectional=True, batch_first=True), g.Input((), 4)
    finals = [
        cells.final_state(cells.lstm(x, cell_of(module, 0, reverse))[part], reverse)
        for part in (0, 1)
        for reverse in (False, True)
    ]
    results = np.array(evaluate(graph_of([x], finals), [X], np.array(LENGTHS)))
    np.testing.assert_allclose(results[:, :, 0], np.concatenate(forward(module, X, lengths=LENGTHS)[1]))


def gru_by_its_equations(weights, reset, update_keeps_state, gate, candidate):
    w, u, b, c = (
        torch.tensor(tensor).split(weights.hidden)
        for tensor in (weights.input_weight, weights.recurrent_weight, *weights.biases())
    )
    h, states = torch.zeros(len(X), weights.hidden).double(), []
    for x in torch.tensor(X).unbind(1):
        r, z = (gate(x @ w[i].T + b[i] + h @ u[i].T + c[i]) for i in (0, -2))
        memory = (r * h if reset == "before" else h) @ u[-1].T + c[-1]
        n = candidate(x @ w[-1].T + b[-1] + (r * memory if reset == "after" else memory))
        h = z * h + (1 - z) * n if update_keeps_state else (1 - z) * h + z * n
        states.append(h)
    return torch.stack(states, 1).numpy()


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("update_keeps_state", [True, False])
@pytest.mark.parametrize("reset", ["after", "before", "none"])
def test_every_variant_of_the_gru_matches_its_equations(reset, update_keeps_state, fused):
    weights, x = cell(np.random.default_rng(0), 4, 5, 2 if reset == "none" else 3), g.Input((), 4)
    ours = [lambda v: layers.activation(v, "hard_sigmoid"), lambda v: layers.activation(v, "relu")]
    theirs = [torch.sigmoid, torch.tanh] if fused else [torch.nn.functional.hardsigmoid, torch.relu]
    states = cells.gru(x, weights, None, reset, *([None, None] if fused else ours), update_keeps_state)
    graph, expected = (
        graph_of([x], [states]),
        gru_by_its_equations(weights, reset, update_keeps_state, *theirs),
    )
    assert isinstance(states, g.Gru) == fused
    np.testing.assert_allclose(evaluate(graph, [X])[0], expected, atol=1e-12)
    np.testing.assert_allclose(model_of(graph).run(X), expected, atol=5e-4)


def test_a_clamp_bounds_the_update_gate():
    weights, x = cell(np.random.default_rng(0), 4, 5, 2, scale=3), g.Input((), 4)
    graph = graph_of([x], [replace(cells.gru(x, weights, reset="none"), clamp=(0.2, 0.7))])
    expected = gru_by_its_equations(weights, "none", True, lambda v: v.sigmoid().clamp(0.2, 0.7), torch.tanh)
    np.testing.assert_allclose(evaluate(graph, [X])[0], expected, atol=1e-12)
    np.testing.assert_allclose(model_of(graph).run(X), expected, atol=5e-4)


@pytest.mark.parametrize(
    ("gates", "build"),
    [
        (3, cells.gru),
        (3, lambda x, weights: cells.gru(x, weights, update_keeps_state=False)),
        (3, lambda x, weights: cells.gru(x, weights, gate=lambda v: layers.activation(v, "sigmoid"))),
        (4, lambda x, weights: cells.lstm(x, weights)[0]),
        (1, cells.rnn),
    ],
)
def test_masked_steps_are_as_if_they_were_not_there(gates, build):
    weights, x, mask = cell(np.random.default_rng(0), 4, 5, gates), g.Input((), 4), g.Input((), 1)
    counts = np.array([1, 0, 0, 1, 1, 0, 1, 0, 0])
    (skipped,) = evaluate(graph_of([x], [build(x, weights)]), [X[:, counts == 1]])
    graph = graph_of([x, mask], [build(x, replace(weights, mask=mask))])
    inputs, expected = [X, np.tile(counts[:, None], (3, 1, 1))], skipped[:, counts.cumsum() - 1]
    np.testing.assert_allclose(evaluate(graph, inputs)[0], expected, atol=1e-12)
    np.testing.assert_allclose(model_of(graph).run(inputs), expected, atol=5e-4)


def test_gates_are_restacked_in_the_order_given():
    assert cells.reorder_gates(np.arange(6), (1, 2, 0)).tolist() == [2, 3, 4, 5, 0, 1]


def test_a_cell_that_does_not_fit_is_refused_by_name():
    rng, x = np.random.default_rng(0), g.Input((), 4)
    for source, weights, problem in [
        (x, cell(rng, 4, 5, gates=4), "15 rows"),
        (x, cell(rng, 3, 5), "takes 3 features but gets 4"),
        (g.Reduce((x,), "last"), cell(rng, 4, 5), "needs a sequence"),
    ]:
        with pytest.raises(EdgeGruError, match=f"'cell.*{problem}"):
            cells.gru(source, weights)
