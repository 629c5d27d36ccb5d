"""The integer arithmetic against PyTorch and plain integers, where it is most likely to fail."""

import numpy as np
import pytest
import torch

from bits import assert_same_bits
from edge_gru import backends, load
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.writer import serialize
from edge_gru_export.writer.stored_matrices import Int8Matrix
from networks import FAMILIES, graph_of, model_of, network, rows_for, snr
from torch_twins import forward, seeded, twin

pytestmark = pytest.mark.parametrize("backend", backends())


@pytest.mark.parametrize("hidden", [1, 4, 20, 50, 87, 100, 300])
def test_a_gru_follows_pytorch(hidden, backend):
    module = seeded(torch.nn.GRU, 7, hidden, num_layers=2, bidirectional=True, batch_first=True)
    x, lengths = np.random.default_rng(0).normal(size=(3, 12, 7)), [5, 12, 1]
    y, state = model_of(twin(module), backend).run(x, lengths, return_state=True)
    expected, expected_state = forward(module, x, lengths=lengths)
    np.testing.assert_allclose(y, expected, atol=1.5e-4)
    np.testing.assert_allclose(state, expected_state, atol=1.5e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_operation_follows_the_float_graph(family, backend):
    rng = np.random.default_rng(0)
    graph = network(family, rng)
    rows, lengths = rows_for(graph, rng, 5, 12), np.array([12, 0, 7, 1, 9])
    results = model_of(graph, backend).run_rows(rows, lengths)
    for expected, result in zip(evaluate(graph, rows, lengths), results, strict=True):
        assert snr(expected, result) > 65


@pytest.mark.parametrize("with_residual", [False, True])
@pytest.mark.parametrize("columns", [256, 258, 259, 517, 1025, 1040, 4099, 65536])
def test_sign_aligned_inputs_do_not_wrap(columns, with_residual, backend):
    signs = np.random.default_rng(columns).choice([-1, 1], (18, columns))
    signs[:2] = [[1], [-1]]
    weights = (127 * signs).astype(np.int8)
    x = g.Input((), columns)
    graph = graph_of([x], [layers.dense(x, weights)])
    file = serialize(graph, [Int8Matrix(weights, np.ones(18), weights if with_residual else None)])
    # Just under a power of two, so that the operand rounds to its very largest.
    result = load(file, backend).run(signs * (1 - 2.0**-24))
    expected = signs @ weights.T.astype(np.int64) * (1 + with_residual / 256)
    np.testing.assert_allclose(result, expected, atol=1e-4 * 127 * columns)


def test_a_wide_gru_with_a_sign_aligned_state_does_not_wrap(backend):
    hidden = 1100
    module = seeded(torch.nn.GRU, 1, hidden, batch_first=True)
    module.weight_hh_l0.fill_(1 / hidden)[::2] *= -1
    x, start = np.zeros((3, 1, 1)), np.ones((1, 3, hidden)) * [[1], [-1], [1 - 2.0**-20]]
    result = model_of(twin(module), backend).run(x, state=start)
    np.testing.assert_allclose(result, forward(module, x, start)[0], atol=3e-4)


@pytest.mark.parametrize("size", [1e3, 1e6, 1e30])
def test_huge_inputs_saturate_the_gates_as_in_pytorch(size, backend):
    module = seeded(torch.nn.GRU, 1, 20, batch_first=True)
    x = np.random.default_rng(0).choice([-size, size], (2, 10, 1))
    np.testing.assert_allclose(model_of(twin(module), backend).run(x), forward(module, x)[0], atol=1e-3)


@pytest.mark.parametrize("scale", [0, 1e-42, 1e-20])
def test_zero_and_denormal_weights_leave_the_biases(scale, backend):
    module = seeded(torch.nn.GRU, 3, 5, batch_first=True)
    module.weight_ih_l0 *= scale
    module.weight_hh_l0 *= scale
    x = np.random.default_rng(0).normal(size=(2, 10, 3))
    np.testing.assert_allclose(model_of(twin(module), backend).run(x), forward(module, x)[0], atol=1e-4)


def test_silence_stays_silent(backend):
    module = seeded(torch.nn.GRU, 3, 20, bias=False, batch_first=True)
    assert not model_of(twin(module), backend).run(np.zeros((1000, 3))).any()


def test_floats_pass_through_unchanged_and_denormals_become_zero(backend):
    rng = np.random.default_rng(0)
    x = g.Input((), 1)
    model = model_of(graph_of([x], [x]), backend)
    values = np.ldexp(rng.uniform(0.5, 0.99, 5000), rng.integers(-55, 129, 5000)) * rng.choice([-1, 1], 5000)
    values = values.astype(np.float32)[:, None]
    assert_same_bits(model.run(values), values)
    assert not model.run(np.array([[1e-39], [-1e-45], [-0.0]])).any()


def test_an_offset_is_subtracted_as_float32_does(backend):
    rng = np.random.default_rng(0)
    for offset in np.float32([101325.3, -0.001, 1, 3e20]):
        x = g.Input((), 1, offset=np.array([offset]), shift=np.array([-3]))
        values = offset * (1 + rng.normal(size=(5000, 1)) * 10.0 ** rng.integers(-7, 9, (5000, 1)))
        values = values.astype(np.float32)
        assert_same_bits(model_of(graph_of([x], [x]), backend).run(values), (values - offset) / 8)


def test_a_million_steps_show_no_growth_in_error(backend):
    module = seeded(torch.nn.GRU, 2, 8, batch_first=True)
    module.bias_hh_l0[8:16] += 2
    stream, rng, errors = model_of(twin(module), backend).stream(), np.random.default_rng(0), []
    for _ in range(10):
        x = rng.standard_normal((100_000, 2), np.float32)
        # This GRU forgets its start within 500 steps, so PyTorch need only run each chunk's end.
        expected = forward(module, x[None, -1000:])[0][0, 500:]
        errors.append(np.sqrt(np.mean((stream.feed(x)[-500:] - expected) ** 2)))
    assert max(errors) < 3e-5
    assert max(errors[5:]) < 1.5 * errors[0]


def integrator(pre_activations, backend):
    """Each unit moves towards tanh(x) by 1 - sigmoid(its pre-activation) of the way."""
    hidden = len(pre_activations)
    x = g.Input((), 1)
    weights = np.repeat([[0.0], [1.0]], hidden, 0), np.zeros((2 * hidden, hidden))
    cell = cells.Cell("slow", *weights, np.concatenate([pre_activations, np.zeros(hidden)]))
    return model_of(graph_of([x], [cells.gru(x, cell, reset="none")]), backend)


def test_a_slow_integrator_follows_its_closed_form_for_a_million_steps(backend):
    pre_activations = np.array([7.0, 8, 9, 10])
    result = integrator(pre_activations, backend).run(np.full((1_000_000, 1), np.arctanh(0.5)))[99::100]
    kept = torch.sigmoid(torch.tensor(pre_activations)).numpy()
    expected = 0.5 * (1 - kept ** np.arange(100, 1_000_001, 100)[:, None])
    # A step of less than half a unit in Q24 is lost, as it is in float32.
    assert (np.abs(result - expected).max(0) < 3e-5 + 2.0**-25 / (1 - kept)).all()
    assert snr(expected[:100], result[:100]) > 78


def test_a_shut_update_gate_leaks_nothing(backend):
    start = np.array([[0.7, -0.7, 2.0**-24, -1]], np.float32)
    model = integrator(np.full(4, 25.0), backend)
    x = np.random.default_rng(0).normal(size=(50_000, 1))
    np.testing.assert_array_equal(model.run(x, state=start)[-1], start[0])
