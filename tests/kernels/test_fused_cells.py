"""The fused cells whose states have no bound, against float64 and closed forms."""

import numpy as np
import pytest
import torch

from bits import assert_same_bits
from edge_gru import backends, load
from edge_gru_export.graph import cells, fused_cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from networks import band_windows, cell, fused, graph_of, model_of, snr, sweep
from torch_twins import seeded


def lstm_graph(weights):
    x = g.Input((), weights.input_weight.shape[1])
    states = [g.Delay((), weights.hidden, x.clock, group=group) for group in "hc"]
    results = fused_cells.step(x, band_windows(None, x, 1), weights, states)
    for state, new in zip(states, results, strict=True):
        state.connect(new)
    return graph_of([x], results)


def leaky_counters(forget):
    """Unit k admits tanh(x[k]), and has the forget gate sigmoid(forget[k])."""
    size = len(forget)
    weight = np.vstack([np.zeros((2 * size, size)), np.eye(size), np.zeros((size, size))])
    bias = np.concatenate([np.full(size, 30), forget, np.zeros(size), np.full(size, 30)])
    return model_of(lstm_graph(cells.Cell("counters", weight, np.zeros((4 * size, size)), bias)))


@pytest.mark.parametrize("size", [0, 1e-3, 1, 3000])
def test_an_lstm_follows_pytorch_from_any_start(size):
    module, rng = seeded(torch.nn.LSTM, 5, 20).double(), np.random.default_rng(0)
    x, start = rng.normal(size=(100, 5)), (rng.normal(size=(1, 20)), size * rng.normal(size=(1, 20)))
    model = model_of(lstm_graph(cells.Cell("lstm", *(p.detach().numpy() for p in module.parameters()))))
    expected, _ = module(torch.tensor(x), tuple(map(torch.tensor, start)))
    np.testing.assert_allclose(
        model.run(x, state=start)[0], expected.detach(), atol=1e-3 if size > 1 else 2e-4
    )


def test_cells_that_drift_to_thousands_follow_their_closed_form_for_a_million_steps():
    forget = np.array([0.0, 3, 7, 9, 10])
    h, c = leaky_counters(forget).run(np.full((1_000_000, 5), 0.5, np.float32))
    kept, steps = 1 / (1 + np.exp(-forget)), np.arange(1, 1_000_001, 37)[:, None]
    expected = np.tanh(0.5) * (1 - kept**steps) / (1 - kept)
    assert expected.max() > 10_000
    np.testing.assert_allclose(c[::37], expected, rtol=3e-4)
    np.testing.assert_allclose(h[::37], np.tanh(expected), atol=1e-4)


def test_a_cell_that_counts_without_end_leaves_its_neighbour_its_bits():
    x = np.full((1_000_000, 3), [20, -20, 0], np.float32)
    x[-200:, 2] = np.random.default_rng(0).normal(0, 0.3, 200)
    h, c = leaky_counters([30, 30, 0]).run(x)
    np.testing.assert_allclose(c[[59_999, -1], :2], [[60_000, -60_000], [1e6, -1e6]], rtol=1e-6)
    expected = np.convolve(np.tanh(x[-200:, 2]), 0.5 ** np.arange(200))[:200]
    np.testing.assert_allclose(h[-200:], np.c_[np.ones(200), -np.ones(200), np.tanh(expected)], atol=1e-3)


def test_a_cell_that_counts_far_and_back_returns_on_time():
    x = np.repeat(np.float32([20, -20]), [100_000, 100_003])[:, None]
    h, c = leaky_counters([30]).run(x)
    np.testing.assert_array_equal(c[:, 0], np.cumsum(np.sign(x)))
    np.testing.assert_allclose(h, np.tanh(c), atol=2e-4)


@pytest.mark.parametrize("backend", backends())
def test_cells_pass_to_floats_and_back_with_the_same_bits_however_they_are_run(backend):
    file, rng = leaky_counters([30, 2, 0] * 7).data, np.random.default_rng(0)
    x, start = rng.normal(size=(3, 40, 21)).astype(np.float32), rng.normal(size=(2, 1, 3, 21))
    x[:, :, 0] = np.repeat([20, -20], [15, 25])
    start[1, 0, :, 0], start[1, 0, 1, 2] = (65_530.3, 0, -3e9), 1e6
    model, state, pieces = load(file, backend), tuple(start), []
    whole = load(file, "scalar").run(x, state=state)
    for step in range(40):
        results, state = model.run(x[:, step : step + 1], state=state, return_state=True)
        pieces.append(results)
    assert_same_bits([np.hstack(each) for each in zip(*pieces, strict=True)], whole)
    assert_same_bits(model.run(x, state=tuple(start)), whole)
    np.testing.assert_allclose(whole[1][0, [14, 39], 0], [65_545.3, 65_520.3], atol=0.01)


def test_a_shut_lstm_leaks_nothing():
    start = np.array([[0.7, -3, 2.0**-24]], np.float32)
    _, c = leaky_counters([30, 30, 30]).run(np.zeros((20_000, 3)), state=(0 * start, start))
    np.testing.assert_array_equal(c[-1], start[0])


@pytest.mark.parametrize("reset", ["after", "before", "none"])
@pytest.mark.parametrize("size", [1e-6, 1e-3, 1, 1e3, 1e6])
def test_a_relu_state_of_any_size_keeps_its_bits(size, reset):
    """A ReLU commutes with scaling, so these weights give `size` times the states that they do for 1."""
    rng, x = np.random.default_rng(0), g.Input((), 5)
    plain = cell(rng, 5, 20, 2 if reset == "none" else 3, scale=0.5)
    rows = np.where(np.arange(len(plain.input_weight)) < len(plain.input_weight) - 20, 1, size)
    weights = plain.input_weight * rows[:, None], plain.recurrent_weight * rows[:, None] / size
    state = g.Delay((), 20, x.clock)
    scaled = cells.Cell("relu", *weights, *(bias * rows for bias in plain.biases()))
    state.connect(fused_cells.relu_gru_step(x, scaled, state, reset))
    graph, inputs = graph_of([x], [state.feed]), [rng.normal(size=(2, 100, 5)).astype(np.float32)]
    (expected,), (result,) = evaluate(graph, inputs), model_of(graph).run_rows(inputs)
    assert 0.1 < expected.std() / size < 1
    assert snr(expected, result) > 80


def test_a_relu_state_recovers_from_a_spike():
    rng, x = np.random.default_rng(0), g.Input((), 5)
    graph, rows = graph_of([x], fused(rng, x, 20, "relu")), rng.normal(size=(1, 3000, 5)).astype(np.float32)
    spiked = rows.copy()
    spiked[0, 10] *= 30
    (expected,), (result,) = evaluate(graph, [spiked]), model_of(graph).run_rows([spiked])
    assert snr(expected[:, 100:], result[:, 100:]) > 80


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_cell_across_many_bands(kind):
    rng, x = np.random.default_rng(0), g.Input((), 40)
    graph, rows = (
        graph_of([x], [sweep(rng, x, 16, kind, 257)]),
        [rng.normal(size=(1, 3, 40)).astype(np.float32)],
    )
    assert snr(*evaluate(graph, rows), *model_of(graph).run_rows(rows)) > 72


@pytest.mark.parametrize("size", [62, 63.9, 1e9])
def test_a_banded_gru_saturates_its_start_state(size):
    def states(start):
        rng, x = np.random.default_rng(0), g.Input((), 3)
        starts = (layers.constant(np.resize([start, -start], 32)),)
        return graph_of([x], fused(rng, x, 16, "gru", 2, starts=starts)), [np.ones((1, 3, 3), np.float32)]

    graph, rows = states(size)
    assert snr(*evaluate(*states(62)), *model_of(graph).run_rows(rows)) > 60
