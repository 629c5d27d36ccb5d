"""Operators and attributes that PyTorch's exporters do not write, against ONNX Runtime."""

import re
from pathlib import Path

import numpy as np
import pytest

from edge_gru_export.readers.onnx.follow import RULES
from edge_gru_export.readers.onnx.patterns import NORMALIZE
from graph_runs import assert_outputs, read_graph, run_graph
from onnx_models import Sketch, noise, run_onnx


def channels(g, y):
    return g.Transpose(y, perm=[1, 2, 0])


def spelled_tanh_gelu(g, y):
    curve = g.Tanh(g.Mul(0.7978846, g.Add(y, g.Mul(0.044715, g.Pow(y, 3.0)))))
    return g.Mul(g.Mul(y, 0.5), g.Add(curve, 1.0))


def branch(g, y):
    arms = [Sketch(prefix=name) for name in "ab"]
    first, second = arms[0].graph(arms[0].Relu(y)), arms[1].graph(arms[1].Neg(y))
    return g.If(g.Equal(g.Gather(g.Shape(y), 2), 1), then_branch=first, else_branch=second)


# The operator set, and what follows a GRU's (time, batch, 4).
TAILS = {
    "attributes for inputs": (
        10,
        lambda g, y: g.Clip(g.Pad(y, pads=[2, 0, 1, 1, 0, 0], value=0.0), min=-0.2, max=0.3),
    ),
    "first slice": (9, lambda g, y: g.Slice(y, starts=[1, 1], ends=[-1, 3], axes=[0, 2])),
    "softmax over several axes": (11, lambda g, y: g.Softmax(g.Reshape(y, [0, 0, 2, 2]), axis=2)),
    "same upper": (
        17,
        lambda g, y: g.Conv(channels(g, y), g.weights(2, 4, 4), auto_pad="SAME_UPPER", strides=[3]),
    ),
    "same lower": (
        17,
        lambda g, y: g.Conv(channels(g, y), g.weights(4, 2, 2), auto_pad="SAME_LOWER", group=2),
    ),
    "same pool": (
        17,
        lambda g, y: g.AveragePool(channels(g, y), kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER"),
    ),
    "counted padding": (
        17,
        lambda g, y: g.AveragePool(channels(g, y), kernel_shape=[3], pads=[2, 1], count_include_pad=1),
    ),
    "dilated pool": (17, lambda g, y: g.MaxPool(channels(g, y), kernel_shape=[2], dilations=[3])),
    "global pools": (17, lambda g, y: g.Sub(g.GlobalMaxPool(c := channels(g, y)), g.GlobalAveragePool(c))),
    "scaled product": (
        17,
        lambda g, y: g.Gemm(
            g.Transpose(g.Gather(y, -1)), g.weights(4, 2), g.weights(2), alpha=0.5, beta=2.0, transA=1
        ),
    ),
    "einsum": (17, lambda g, y: g.Einsum(y, g.weights(4, 3), equation="tbh,hk->btk")),
    "many operands": (17, lambda g, y: g.Mean(g.Sum(0.5, 1.0, y), g.Max(y, 0.1, g.Neg(y)), g.Min(y, -0.1))),
    "defaults": (17, lambda g, y: g.Concat(g.HardSigmoid(y), g.LeakyRelu(y), g.Elu(y), g.Selu(y), axis=2)),
    "spelled gelu": (17, spelled_tanh_gelu),
    "spelled rms norm": (
        18,
        lambda g, y: g.Mul(y, g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(y, y), [-1]), 0.01)))),
    ),
    "rms norm": (23, lambda g, y: g.RMSNormalization(y, g.weights(4), epsilon=0.01)),
    "swish": (24, lambda g, y: g.Swish(y, alpha=1.7)),
    "uneven split": (18, lambda g, y: g.Split(g.Tile(y, [1, 1, 2]), axis=2, num_outputs=3, outputs=3)[2]),
    "edge padding": (
        19,
        lambda g, y: g.Pad(g.Pad(y, [1, 2], "", [0], mode="edge"), [2, 0], "", [0], mode="wrap"),
    ),
    "strided slice": (
        17,
        lambda g, y: g.ReduceMin(g.Slice(y, [1], [2**62], [0], [2]), axes=[0, 2], keepdims=0),
    ),
    "picked features": (17, lambda g, y: g.Gather(g.CastLike(y, 1.0), np.array([[3, 0], [1, 1]]), axis=2)),
    "scaled by the root of the length": (
        17,
        lambda g, y: g.Div(y, g.Sqrt(g.Cast(g.Slice(g.Shape(y), [0], [1]), to=1))),
    ),
    "pool with an idle axis": (
        17,
        lambda g, y: g.MaxPool(g.Unsqueeze(channels(g, y), [2]), kernel_shape=[1, 3], strides=[1, 2]),
    ),
    "branch on a size": (17, branch),
}


@pytest.mark.parametrize("name", TAILS)
def test_operators_match_onnx_runtime(name, tmp_path):
    sketch, (opset, tail) = Sketch(), TAILS[name]
    steps = sketch.GRU(sketch.input("x", ["time", "batch", 3]), *sketch.cell("GRU", 3, 4), hidden_size=4)
    path = sketch.save(tmp_path, tail(sketch, sketch.Reshape(steps, [0, -1, 4])), opset=opset)
    graph = read_graph(path)
    for x in (noise(10, 2, 3), noise(17, 5, 3)):
        assert_outputs(run_graph(graph, x), run_onnx(path, x))


def test_the_manual_lists_exactly_the_operators_that_are_read():
    page = (Path(__file__).parents[4] / "docs" / "onnx.md").read_text()
    table = page.partition("| Kind | Operators |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == set(RULES) - {NORMALIZE}
