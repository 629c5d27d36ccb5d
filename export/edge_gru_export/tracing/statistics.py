"""Functions that the runtime has no operation for, built from those that it has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import Activation, Delay, Node, Reduce, Softmax
from edge_gru_export.tracing.maths import elementwise, over_features, pointwise, power, reduce
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import Symbolic
from edge_gru_kernels.ports import TIME

ROOT_RANGE = 2.0**20  # square roots are exact from the inverse of this up to it
_ROOT_ERROR = 1e-6


def square_root(x: Symbolic) -> Symbolic:
    return pointwise(x, _heron)


def variance(x: Symbolic, axes: Sequence[int], correction: float = 0, keepdims: bool = False) -> Symbolic:
    """Over features, time or both. The sum of squares is divided by their number less `correction`."""
    squares = power(elementwise("subtract", x, reduce(x, "mean", axes, True)), 2)
    features = math.prod(size for axis in axes if isinstance(size := x.axes[axis], int))
    count: Symbolic | np.ndarray = np.asarray(features - correction, float)
    if any(x.axes[axis] == TIME for axis in axes):
        count = x.run.tensor(layers.affine(Reduce((x.node,), "count"), features, -correction), ())
    return elementwise("divide", reduce(squares, "sum", axes, keepdims), count)


def logarithm(x: Symbolic) -> Symbolic:
    """Of a softmax or a sigmoid, which have logarithms of their own."""
    if isinstance(x.node, Softmax) and not x.node.log:
        return replace(x, node=replace(x.node, log=True))
    if isinstance(x.node, Activation) and x.node.kind == "sigmoid":
        return replace(x, node=layers.activation(x.node.source, "log_sigmoid"))
    raise Unsupported("takes the logarithm of something other than a softmax or a sigmoid")


def cumulative_sum(x: Symbolic, axis: int) -> Symbolic:
    if x.axes[axis] == TIME:
        return pointwise(x, _running_total)
    triangle = np.tri(x.shape[axis])
    return over_features(x, [axis], lambda node: layers.dense(node, triangle, None, "cumsum")).move(-1, axis)


def _running_total(x: Node) -> Node:
    assert x.clock is not None
    before = Delay((), x.width, x.clock, name="cumsum")
    total = layers.combine("add", before, x)
    before.connect(total)
    return total


def _heron(square: Node) -> Node:
    """Heron's steps, each scaled to centre the error. Seven of them then cover the whole range."""
    root, worst = layers.affine(square, 1, 1), ROOT_RANGE
    while True:
        worst = math.sqrt((worst + 1 / worst) / 2)
        root = layers.affine(root, 0.5 / worst)
        if worst < 1 + _ROOT_ERROR:
            return root
        root = layers.combine("add", root, layers.combine("divide", square, root))
