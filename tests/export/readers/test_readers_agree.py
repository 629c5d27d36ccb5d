"""One table of networks, read through every reader that can express each, and compared with PyTorch."""

import itertools
import json
import runpy
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from keras import ops

from followed import follow, noise, randomised
from graph_runs import count_states, read_graph, run_graph
from onnx_models import from_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
SCRIPT = """
import torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.front, self.rnn, self.back, self.fc = {0.front}, {0.rnn}, {0.back}, nn.Linear({0.width}, 2)

    def forward(self, x):
        y = self.rnn({0.before})[0]
        return self.fc({0.after})
"""
ALONG_TIME = "self.{}({}.transpose(1, 2)).transpose(1, 2)".format


@dataclass(frozen=True)
class Network:
    """x, of 3 features -> `before` -> `rnn` -> `after` -> a Linear. Six fields are PyTorch's code."""

    before: str = "x"
    after: str = "y"
    front: str = "None"
    back: str = "None"
    rnn: str = "nn.GRU(3, 4, batch_first=True)"
    width: int = 4
    layers: str | None = None
    keras: Callable | None = None  # gives the layers and functions before the Dense
    rtneural: tuple[dict, ...] = ()  # an entry for each of them


def gru():
    return L.GRU(4, return_sequences=True)


def activation(after, word=None, function=None):
    """On values that reach well past the bends."""
    return Network(
        after=after.replace("Y", "(y * 8)"),
        layers=word and f"rnn,multiply(8),{word},fc",
        keras=function and (lambda: [gru(), L.Rescaling(8.0), function]),
    )


def formula(after, function=None, width=4):
    return Network(after=after, width=width, keras=function and (lambda: [gru(), function]))


GRU = {"type": "gru"}
NETWORKS = {
    "gru": Network(layers="rnn,fc", keras=lambda: [gru()], rtneural=(GRU,)),
    "lstm and tanh": Network(
        rnn="nn.LSTM(3, 4, batch_first=True)",
        after="y.tanh()",
        layers="rnn,tanh,fc",
        keras=lambda: [L.LSTM(4, return_sequences=True), L.Activation("tanh")],
        rtneural=({"type": "lstm"}, {"type": "activation", "activation": "tanh"}),
    ),
    "bidirectional": Network(
        rnn="nn.GRU(3, 4, batch_first=True, bidirectional=True)",
        after="y[:, -1]",
        width=8,
        layers="rnn,last,fc",
        keras=lambda: [L.Bidirectional(gru()), lambda y: y[:, -1]],
    ),
    "causal convolution": Network(
        front="nn.Conv1d(3, 3, 3, dilation=2)",
        before=ALONG_TIME("front", "F.pad(x, (0, 0, 4, 0))"),
        layers="front(padding=causal,dilation=2),rnn,fc",
        keras=lambda: [L.Conv1D(3, 3, padding="causal", dilation_rate=2), gru()],
        rtneural=({"type": "conv1d", "kernel_size": [3], "dilation": [2]}, GRU),
    ),
    "grouped convolution with same padding": Network(
        front="nn.Conv1d(3, 3, 4, padding='same', groups=3)",
        before=ALONG_TIME("front", "x"),
        layers="front(padding=same,groups=3),rnn,fc",
        keras=lambda: [L.Conv1D(3, 4, padding="same", groups=3), gru()],
    ),
    "full-width Conv2d": Network(
        front="nn.Conv2d(1, 3, (2, 3), stride=(2, 1), padding=(1, 0))",
        before="self.front(x[:, None])[..., 0].transpose(1, 2)",
    ),
    "Conv2d and a pool along bands": Network(
        front="nn.Conv2d(1, 3, (3, 2), padding=(1, 0))",
        before="F.max_pool2d(self.front(x[:, None]), (1, 2)).relu()[..., 0].transpose(1, 2)",
        layers="front(bands=3,padding=[1,0]),max_pool2d([1,2]),relu,rnn,fc",
        keras=lambda: [
            *(L.Reshape((-1, 3, 1)), L.ZeroPadding2D((1, 0)), L.Conv2D(3, (3, 2), activation="relu")),
            *(L.MaxPooling2D((1, 2)), L.Reshape((-1, 3)), gru()),
        ],
    ),
    "causal Conv2d": Network(
        front="nn.Conv2d(1, 2, (2, 3), (1, 2), (0, 1))",
        before="self.front(F.pad(x[:, None], (0, 0, 1, 0))).transpose(1, 2).flatten(2)",
        rnn="nn.GRU(4, 4, batch_first=True)",
        layers="front(bands=3,padding=[0,1],stride=[1,2],causal=True),rnn,fc",
    ),
    "Conv2d with its channels last": Network(
        front="nn.Conv2d(1, 2, 2)",
        before="F.avg_pool2d(self.front(x[:, None]), (2, 1)).permute(0, 2, 3, 1).flatten(2)",
        rnn="nn.GRU(4, 4, batch_first=True)",
        layers="front(bands=3),avg_pool2d([2,1]),channels_last,rnn,fc",
        keras=lambda: [
            L.Reshape((-1, 3, 1)),
            L.Conv2D(2, 2),
            L.AveragePooling2D((2, 1)),
            L.Reshape((-1, 4)),
            gru(),
        ],
    ),
    "transposed convolution along bands": Network(
        back="nn.ConvTranspose2d(1, 1, (1, 3), (1, 2))",
        after="self.back(y[:, None])[:, 0]",
        width=9,
        keras=lambda: [
            gru(),
            L.Reshape((-1, 4, 1)),
            L.Conv2DTranspose(1, (1, 3), (1, 2)),
            L.Reshape((-1, 9)),
        ],
    ),
    "upsampling": Network(
        after="F.interpolate(y[:, None], scale_factor=(1.0, 2.0), mode='bilinear')[:, 0]",
        width=8,
        keras=lambda: [
            gru(),
            L.Reshape((-1, 4, 1)),
            L.UpSampling2D((1, 2), interpolation="bilinear"),
            L.Reshape((-1, 8)),
        ],
    ),
    "4-norm pool": formula("F.lp_pool2d(y[:, None], 4, (2, 2))[:, 0]", width=2),
    "reflected bands": formula(
        "F.pad(y, (2, 1), 'reflect')", lambda y: ops.pad(y, ((0, 0), (0, 0), (2, 1)), "reflect"), 7
    ),
    "logarithms": formula(
        "y.abs().log1p() + (y * y + 0.1).log()", lambda y: ops.log1p(ops.abs(y)) + ops.log(y * y + 0.1)
    ),
    "sine and cosine": formula("(y * 8).sin() * y.cos()", lambda y: ops.sin(y * 8) * ops.cos(y)),
    "choice by the data": formula(
        "torch.where(y > 0.1, y, -2 * y)", lambda y: ops.where(ops.greater(y, 0.1), y, y * -2)
    ),
    "max pool": Network(
        back="nn.MaxPool1d(3, 2)",
        after=ALONG_TIME("back", "y"),
        layers="rnn,max_pool(3,2),fc",
        keras=lambda: [gru(), L.MaxPooling1D(3, 2)],
    ),
    "padded average pool": Network(
        back="nn.AvgPool1d(3, 1, 1, count_include_pad=False)",
        after=ALONG_TIME("back", "y"),
        layers="rnn,avg_pool(3,1,1,count_include_pad=False),fc",
        keras=lambda: [gru(), L.AveragePooling1D(3, 1, "same")],
    ),
    "batch norm": Network(
        back="nn.BatchNorm1d(4)",
        after=ALONG_TIME("back", "y"),
        layers="rnn,back,fc",
        keras=lambda: [gru(), L.BatchNormalization(epsilon=1e-5)],
        rtneural=(GRU, {"type": "batchnorm", "epsilon": 1e-5}),
    ),
    "layer norm": Network(
        back="nn.LayerNorm(4)",
        after="self.back(y)",
        layers="rnn,back(kind=layer_norm),fc",
        keras=lambda: [gru(), L.LayerNormalization(epsilon=1e-5)],
    ),
    "prelu": Network(
        back="nn.PReLU(4)",
        after=ALONG_TIME("back", "y"),
        layers="rnn,back(kind=prelu),fc",
        keras=lambda: [gru(), L.PReLU(shared_axes=[1])],
        rtneural=(GRU, {"type": "prelu"}),
    ),
    "mean over time": Network(
        after="y.mean(1)", layers="rnn,mean,fc", keras=lambda: [gru(), L.GlobalAveragePooling1D()]
    ),
    "sum divided by length": Network(after="y.sum(1) / y.size(1)", layers="rnn,mean,fc"),
    "z-score over time": Network(
        before="(x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, unbiased=False) + 1e-5).sqrt()"
    ),
    "spelled z-score over time": Network(
        before="(c := x - x.mean(1, keepdim=True)) / (c.pow(2).mean(1, keepdim=True) + 1e-5).sqrt()"
    ),
    "unbiased z-score over time": Network(
        before="(x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-5)"
    ),
    "centred in time and scaled across features": Network(
        before="(c := x - x.mean(1, keepdim=True)) / (c.pow(2).mean(2, keepdim=True) + 0.1).sqrt()"
    ),
    "deviation over time and features": formula("y.mean(1) * y.std((1, 2))[:, None]"),
    "variance": formula("y.var(1, unbiased=False)", lambda y: ops.var(y, 1)),
    "smallest": formula("y.amin(1)", lambda y: ops.min(y, 1)),
    "root": formula("(y + 2) ** 0.5", lambda y: ops.power(y + 2, 0.5)),
    "inverse": formula("(y + 2) ** -1", lambda y: ops.reciprocal(y + 2)),
    "inverse root": formula("(y * y + 1).rsqrt()", lambda y: ops.rsqrt(ops.square(y) + 1)),
    "clamp": formula("y.clamp(-0.1, 0.2)", lambda y: ops.clip(y, -0.1, 0.2)),
    "running sum": formula("y.cumsum(1)", lambda y: ops.cumsum(y, 1)),
    "unit length": formula("F.normalize(y, dim=-1)"),
    "unit length with a high floor": formula("F.normalize(y, dim=-1, eps=0.7)"),
    "unit sum": formula("F.normalize(y, p=1, dim=-1)"),
    "some features masked": formula("torch.where(torch.tensor([True, False, True, True]), y, -2 * y)"),
    "padded with a value": formula("F.pad(y, (1, 0, 2, 1), value=0.5)", width=5),
    "attention": formula("(y.softmax(1) * y).sum(1)", lambda y: ops.sum(ops.softmax(y, 1) * y, 1)),
    "celu": activation("F.celu(Y, 0.5)", "celu(0.5)", lambda y: ops.celu(y, 0.5)),
    "elu": activation("F.elu(Y, 0.5)", "elu(0.5)", lambda y: ops.elu(y, 0.5)),
    "gelu": activation("F.gelu(Y)", "gelu", lambda y: ops.gelu(y, False)),
    "gelu by tanh": activation("F.gelu(Y, approximate='tanh')", "gelu(tanh)", ops.gelu),
    "hard sigmoid": activation("F.hardsigmoid(Y)", "hard_sigmoid", ops.hard_sigmoid),
    "hard swish": activation("F.hardswish(Y)", "hard_swish", ops.hard_swish),
    "hard tanh": activation("F.hardtanh(Y)", "hardtanh", ops.hard_tanh),
    "leaky relu": activation("F.leaky_relu(Y, 0.3)", "leaky_relu(0.3)", lambda y: ops.leaky_relu(y, 0.3)),
    "log sigmoid": activation("F.logsigmoid(Y)", "log_sigmoid", ops.log_sigmoid),
    "log softmax": activation("Y.log_softmax(-1)", "log_softmax", ops.log_softmax),
    "selu": activation("F.selu(Y)", "selu", ops.selu),
    "sharp softplus": activation("F.softplus(Y, 2)", "softplus(2)"),
    "softsign": activation("F.softsign(Y)", "softsign", ops.softsign),
}


def keras_weights(part):
    """A PyTorch layer's tensors, as Keras lays them out."""
    tensors = [tensor.numpy() for tensor in part.state_dict().values() if tensor.ndim]
    if not isinstance(part, torch.nn.RNNBase):
        return [tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T for tensor in tensors]
    is_gru, weights = isinstance(part, torch.nn.GRU), []
    for start in range(0, len(tensors), 4):
        order = np.r_[4:8, 0:4, 8:12] if is_gru else np.arange(16)
        kernel, recurrent, *biases = (tensor[order].T for tensor in tensors[start : start + 4])
        weights += [kernel, recurrent, np.stack(biases) if is_gru else sum(biases)]
    return weights


def keras_twin(network, module):
    """The model, and its layers."""
    steps = [*network.keras(), L.Dense(2)]
    y = x = keras.Input((None, 3))
    for step in steps:
        y = step(y)
    weighted = [step for step in steps if getattr(step, "weights", None)]
    for layer, part in zip(weighted, filter(torch.nn.Module.state_dict, module.children()), strict=True):
        values = zip(keras_weights(part), layer.weights, strict=True)
        layer.set_weights([value.reshape(weight.shape) for value, weight in values])
    return keras.Model(x, y), steps


def graphs(network, module, folder):
    example = noise(2, 12, 3)
    yield "live module", follow(module, example).graph
    torch.save(module.state_dict(), folder / "net.pth")
    yield "--model", read_graph(folder / "net.pth", model=f"{folder / 'net.py'}:Net", example=example)
    yield "ONNX", read_graph(from_torch(module, [example], folder))
    if network.layers:
        yield "--layers", read_graph(folder / "net.pth", layers=network.layers)
    if network.keras:
        model, steps = keras_twin(network, module)
        model.save(folder / "net.keras")
        yield "Keras", read_graph(folder / "net.keras")
    if network.rtneural:
        entries = [
            entry | {"weights": [weight.tolist() for weight in layer.get_weights()]}
            for entry, layer in zip((*network.rtneural, {"type": "dense"}), steps, strict=True)
        ]
        (folder / "net.json").write_text(json.dumps({"in_shape": [None, None, 3], "layers": entries}))
        yield "RTNeural", read_graph(folder / "net.json")


@pytest.mark.parametrize("name", NETWORKS)
def test_every_reader_gives_what_pytorch_computes(name, tmp_path):
    (tmp_path / "net.py").write_text(SCRIPT.format(NETWORKS[name]))
    module = randomised(runpy.run_path(tmp_path / "net.py")["Net"]())
    read = dict(graphs(NETWORKS[name], module, tmp_path))
    for x in (noise(3, 9, 3), 3 * noise(1, 22, 3)):
        results = {reader: run_graph(graph, x)[0] for reader, graph in read.items()}
        results["PyTorch"] = module(x).detach().numpy()
        for (first, ours), (second, theirs) in itertools.combinations(results.items(), 2):
            assert ours.shape == theirs.shape, f"{first} and {second}"
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4, err_msg=f"{first} and {second}")
    assert len({count_states(graph) for graph in read.values()}) == 1  # the same cells were fused
