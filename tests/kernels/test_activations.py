"""The tables, through the runtime, at every input value that it can tell apart."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from bits import assert_same_bits
from edge_gru import backends
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from networks import graph_of, model_of

CURVES = {
    "elu": functional.elu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "mish": functional.mish,
    "silu": functional.silu,
    "softplus": functional.softplus,
}


def grid(start, stop, bits):
    """Every multiple of 2**-bits, in rows of near neighbours, since a row shares one exponent."""
    return (np.arange(start << bits, stop << bits, dtype=np.float32) / 2**bits).reshape(-1, 256)


def on_every_backend(build, x):
    source = g.Input((), x.shape[1])
    graph = graph_of([source], [build(source)])
    first, *others = (model_of(graph, backend).run(x) for backend in backends())
    for other in others:
        assert_same_bits(other, first)
    return first.astype(np.float64)


def activate(kind, x):
    return on_every_backend(lambda source: layers.activation(source, kind), x)


def exact(function, x):
    return function(torch.from_numpy(x).double()).numpy()


def test_sigmoid_is_close_everywhere_and_relatively_so_in_its_tail():
    x = grid(-24, 24, 16)
    y, expected = activate("sigmoid", x), exact(torch.sigmoid, x)
    assert (np.abs(y - expected) <= 1.5e-4 * np.minimum(expected, 0.2) + 2.0**-30).all()
    assert (y.min(), y[x == 0], y.max()) == (0, 0.5, 1)


def test_tanh_is_close_everywhere_and_odd():
    x = grid(0, 12, 17)
    y = activate("tanh", x)
    assert np.abs(y - exact(torch.tanh, x)).max() < 6e-5
    assert (y[0, 0], y.max()) == (0, 1)
    np.testing.assert_array_equal(activate("tanh", -x), -y)


def test_exp_is_relatively_close_everywhere():
    x = grid(-20, 20, 16)
    assert np.abs(activate("exp", x) / exact(torch.exp, x) - 1).max() < 1.5e-4
    far = np.linspace(-85, 88, 1000, dtype=np.float32)[:, None]
    assert np.abs(activate("exp", far) / exact(torch.exp, far) - 1).max() < 1.5e-4


@pytest.mark.parametrize("kind", CURVES)
def test_a_curve_is_close_everywhere(kind):
    x = grid(-18, 18, 12)
    assert np.abs(activate(kind, x) - exact(CURVES[kind], x)).max() < 4e-5
    source = g.Input((), 256)
    model = model_of(graph_of([source], [layers.activation(source, kind)]))
    for start in range(-16, 16):
        x = grid(0, 1, 20) + start
        assert np.abs(model.run(x) - CURVES[kind](torch.from_numpy(x)).numpy()).max() < 4e-5


@pytest.mark.parametrize("kind", ["sigmoid", "tanh", *CURVES])
def test_the_far_ends_hold(kind):
    x = np.outer([-1, 1], 10.0 ** np.arange(2, 39)).astype(np.float32).reshape(-1, 1)
    expected = exact(CURVES.get(kind) or getattr(torch, kind), x)
    np.testing.assert_allclose(activate(kind, x), expected, rtol=1e-7, atol=1e-5)


@pytest.mark.parametrize("backend", backends())
def test_the_update_gate_keeps_one_minus_z_relatively_exact(backend):
    source = g.Input((), 1)
    cell = cells.Cell("gate", np.array([[1.0], [0.0]]), np.zeros((2, 1)))
    model = model_of(graph_of([source], [cells.gru(source, cell, reset="none")]), backend)
    x = grid(0, 16, 10).reshape(-1, 1, 1)
    # The candidate is 0, so one step takes 1 - z of the state. A large state shows it more finely.
    _, state = model.run(x, state=np.full((1, len(x), 1), 60), return_state=True)
    expected = 60 * exact(torch.sigmoid, -x.ravel())
    assert (np.abs(60 - state.ravel() - expected) <= 1.5e-4 * expected + 2.0**-24).all()
