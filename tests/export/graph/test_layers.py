"""The layers around a cell against PyTorch: in the float graph, and in the runtime."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from edge_gru_export import tracing
from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_kernels.errors import EdgeGruError
from networks import graph_of, model_of

X = np.random.default_rng(0).normal(0, 3, (2, 11, 6))
VECTORS = torch.tensor(np.random.default_rng(1).uniform(0.5, 2, (4, 6)))


def convolved(x, weight, bias=None, stride=1, dilation=1, padding="zeros"):
    sequence = tracing.Run(2, {x.clock: 11}).tensor(x, ("batch", x.width, "time"))
    with tracing.blame("it"):
        return tracing.convolve(
            tracing.pad(sequence, -1, 2, 2, padding), weight, bias, stride, dilation
        ).vector()


def assert_matches(build, function, tolerance=2e-4):
    source = g.Input((), 6)
    graph, expected = graph_of([source], [build(source)]), function(torch.tensor(X)).numpy()
    np.testing.assert_allclose(evaluate(graph, [X])[0], expected, atol=1e-8)
    np.testing.assert_allclose(model_of(graph).run_rows([X])[0], expected, atol=tolerance)


def channels_first(function):
    return lambda x: function(x.mT).mT


ACTIVATIONS = [
    *(
        (kind, (), getattr(functional, kind.replace("_", ""), None) or getattr(functional, kind))
        for kind in (
            *("relu", "relu6", "sigmoid", "tanh", "elu", "selu", "gelu", "mish", "silu", "softplus"),
            *("softsign", "hardtanh", "hard_sigmoid", "hard_swish", "leaky_relu", "log_sigmoid"),
        )
    ),
    ("identity", (), torch.clone),
    ("abs", (), torch.abs),
    ("gelu_tanh", (), lambda x: functional.gelu(x, approximate="tanh")),
    ("elu", (0.3,), lambda x: functional.elu(x, 0.3)),
    ("hardtanh", (-2, 0), lambda x: functional.hardtanh(x, -2, 0)),
    ("hard_sigmoid", (0.2, 0.4), lambda x: (0.2 * x + 0.4).clamp(0, 1)),
    ("leaky_relu", (VECTORS[0].numpy(),), channels_first(lambda x: functional.prelu(x, VECTORS[0]))),
]


@pytest.mark.parametrize(("kind", "parameters", "function"), ACTIVATIONS, ids=[row[0] for row in ACTIVATIONS])
def test_activations(kind, parameters, function):
    assert_matches(lambda x: layers.activation(x, kind, *parameters), function)


@pytest.mark.parametrize(
    ("low", "high"),
    [(-1, None), (None, 0.5), (-np.inf, 2), (0, 1e9), (-3.4e38, 3.4e38), (-1e6, -1), (80, 90)],
)
def test_clipping_keeps_its_precision_however_far_the_bounds(low, high):
    assert_matches(lambda x: layers.clip(x, low, high), lambda x: x.clamp(low, high), 1e-6)


def test_far_bounds_still_hold():
    assert_matches(
        lambda x: layers.combine(
            "minimum", layers.constant(200), layers.clip(layers.affine(x, 100), -300, None)
        ),
        lambda x: (100 * x).clamp(-300, 200),
    )


def test_batch_norm():
    assert_matches(
        lambda x: layers.batch_norm(x, *VECTORS.numpy(), 0.1),
        channels_first(lambda x: functional.batch_norm(x, *VECTORS, eps=0.1)),
    )


def test_layer_norm_and_rms_norm():
    weight, bias = VECTORS[:2]
    assert_matches(
        lambda x: layers.layer_norm(x, weight.numpy(), bias.numpy(), 0.3),
        lambda x: functional.layer_norm(x, [6], weight, bias, 0.3),
    )
    assert_matches(
        lambda x: layers.layer_norm(x, weight.numpy(), centre=False),
        lambda x: functional.rms_norm(x, [6], weight, 1e-5),
    )


@pytest.mark.parametrize(("log", "function"), [(False, torch.softmax), (True, torch.log_softmax)])
@pytest.mark.parametrize("scale", [1e-3, 1, 30])
def test_softmax(log, function, scale):
    assert_matches(lambda x: g.Softmax((layers.affine(x, scale),), log), lambda x: function(scale * x, -1))


@pytest.mark.parametrize("padding", ["zeros", "replicate", "reflect", "circular"])
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "groups"), [(1, 1, 1, 1), (3, 2, 1, 2), (4, 3, 2, 6)]
)
def test_convolutions(padding, kernel, stride, dilation, groups):
    torch.manual_seed(0)
    module = torch.nn.Conv1d(6, 12, kernel, stride, 2, dilation, groups, padding_mode=padding)
    module.double().requires_grad_(False)
    assert_matches(
        lambda x: convolved(x, module.weight.numpy(), module.bias.numpy(), stride, dilation, padding),
        channels_first(module),
        1e-3,
    )


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 1, 1), (5, 3, 2)])
def test_pools(kernel, stride, pad):
    assert_matches(
        lambda x: layers.max_pool(g.Window((x,), kernel, stride, 1, pad, pad, "replicate")),
        channels_first(lambda x: functional.max_pool1d(x, kernel, stride, pad)),
    )
    assert_matches(
        lambda x: layers.average_pool(g.Window((x,), kernel, stride, 1, pad, pad)),
        channels_first(lambda x: functional.avg_pool1d(x, kernel, stride, pad)),
    )


def test_mean_and_softmax_over_time():
    assert_matches(layers.mean_over_time, lambda x: x.mean(1, keepdim=True))
    assert_matches(layers.softmax_over_time, lambda x: x.softmax(1))


def test_constants_single_features_and_single_steps_are_broadcast():
    def build(x):
        scaled = layers.combine("divide", x, layers.affine(layers.columns(x, 2, 3), 0.1, 5))
        return layers.concat([layers.constant([1, 2]), scaled, g.Reduce((x,), "first")])

    def expected(x):
        parts = torch.tensor([1.0, 2.0]), x / (0.1 * x[..., 2:3] + 5), x[:, :1]
        return torch.cat([part.expand(2, 11, -1) for part in parts], -1)

    assert_matches(build, expected)


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda x: layers.activation(x, "cosine", name="it"), "activation 'cosine'"),
        (lambda x: layers.dense(x, np.ones((2, 5)), name="it"), "takes 5 features but gets 6"),
        (lambda x: layers.affine(x, np.ones(5), name="it"), "takes 5 features but gets 6"),
        (lambda x: convolved(x, np.ones((4, 4, 1))), "takes 4 channels"),
        (lambda x: layers.combine("add", x, layers.columns(x, 0, 2), "it"), "combines 2 features with 6"),
        (lambda x: layers.concat([x, g.Window((x,), 2)], "it"), "different lengths"),
    ],
)
def test_layers_that_do_not_fit_are_refused_by_name(build, problem):
    with pytest.raises(EdgeGruError, match=f"Layer 'it' .*{problem}"):
        build(g.Input((), 6))
