"""Arithmetic on symbolic tensors: elementwise, products, reductions and normalisation."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce as fold
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_gru_export.graph import layers
from edge_gru_export.graph.cells import Function
from edge_gru_export.graph.clocks import is_sequence
from edge_gru_export.graph.nodes import CombineKind, Constant, Embedding, Input, Node, Reduce, Softmax, Window
from edge_gru_export.tracing.broadcast import align
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import Operand, Symbolic, along_features
from edge_gru_export.tracing.vectors import take
from edge_gru_kernels.ports import TIME

Reduction = Literal["sum", "mean", "max", "min"]
MAX_COPIES = 64  # of a layer that is applied to several vectors in each step
MAX_POWER = 4


def pointwise(x: Symbolic, function: Function) -> Symbolic:
    """Applies a function that treats every feature alike."""
    used, columns = np.unique(x.columns, return_inverse=True)
    return replace(x, node=function(take(x.node, used)), columns=columns.reshape(x.columns.shape))


def activation(
    x: Symbolic, kind: str, alpha: float | None = None, beta: float | None = None, name: str = ""
) -> Symbolic:
    return pointwise(x, lambda node: layers.activation(node, kind, alpha, beta, name))


def prelu(x: Symbolic, slopes: Operand, name: str = "") -> Symbolic:
    rectified = activation(x, "relu")
    return elementwise(
        "add", rectified, elementwise("multiply", elementwise("subtract", x, rectified), slopes), name
    )


def elementwise(kind: CombineKind, left: Operand, right: Operand, name: str = "") -> Symbolic:
    """NumPy's broadcasting. At least one operand is symbolic."""
    a, b = align([left, right])
    grids = np.broadcast_arrays(a.columns, b.columns)
    # Working in the order in which the wider operand already is saves shuffling its features.
    lead = max(
        (0, 1), key=lambda side: (not isinstance((a, b)[side].node, Constant), (a, b)[side].columns.size)
    )
    order = np.argsort(grids[lead], None, kind="stable")
    first, second = (
        take(x.node, x.columns if x.columns.size == 1 else grid.reshape(-1)[order])
        for x, grid in zip((a, b), grids, strict=True)
    )
    node = None
    if not isinstance(right, Symbolic) and isinstance(second, Constant) and first.width == len(order):
        node = _with_constant(kind, first, second.value, name)
    elif not isinstance(left, Symbolic) and isinstance(first, Constant) and second.width == len(order):
        if kind == "subtract":
            node = layers.affine(second, -1, first.value, name)
        elif kind != "divide":
            node = _with_constant(kind, second, first.value, name)
    result = replace(a, node=node or layers.combine(kind, first, second, name))
    return result.rearranged(np.argsort(order).reshape(grids[0].shape))


def power(x: Symbolic, exponent: float) -> Symbolic:
    if exponent not in range(1, MAX_POWER + 1):
        raise Unsupported(f"raises a value to the power {exponent:g}")
    return fold(lambda a, b: elementwise("multiply", a, b), [x] * int(exponent))


def over_features(x: Symbolic, axes: Sequence[int], function: Function, doing: str = "works") -> Symbolic:
    """Applies a function to each vector that the axes span. One last axis, of results, replaces them."""
    places = [axis % x.ndim for axis in axes]
    for place in places:
        x = along_features(x, place, doing)
    x = x.permute([place for place in range(x.ndim) if place not in places] + places)
    rows = x.columns.reshape(-1, math.prod(x.shape[-len(places) :]))
    if len(rows) > MAX_COPIES:
        raise Unsupported(f"is applied to {len(rows)} vectors in each step")
    results = [function(take(x.node, row)) for row in rows]
    return x.run.tensor(layers.concat(results), (*x.axes[: -len(places)], results[0].width))


def linear(x: Symbolic, weight: ArrayLike, bias: ArrayLike | None = None, name: str = "") -> Symbolic:
    """Along the last axis. `weight` is (outputs, inputs)."""
    matrix = layers.floats(weight)
    order = np.argsort(x.columns, None)
    whole = x.columns.size == x.axes[-1] == x.node.width == len(np.unique(x.columns))
    if whole and (np.diff(order) != 1).any():  # a permutation costs nothing once it is in the weights
        x, matrix = x.holding(x.node), matrix[:, order]
    return over_features(x, [-1], lambda node: layers.dense(node, matrix, bias, name), "multiplies")


def vocabulary(node: Node) -> int:
    """How many ids there are, if the node is an input of ids or some of its steps; otherwise 0."""
    picks = isinstance(node, Reduce) and node.kind in ("first", "last")
    crops = isinstance(node, Window) and node.kernel == 1 and max(node.before, node.after) <= 0
    return vocabulary(node.source) if picks or crops else node.tokens if isinstance(node, Input) else 0


def embedding(ids: Symbolic, table: ArrayLike, name: str = "") -> Symbolic:
    rows, tokens = layers.floats(table), vocabulary(ids.vector())
    if not tokens:
        raise Unsupported("looks up ids that are not an input of the model")
    if len(rows) < tokens:
        raise Unsupported(f"has {len(rows)} rows for {tokens} ids")

    def looked_up(node: Node) -> Node:
        if isinstance(node, Input):
            return Embedding((node,), rows[:tokens], name=name)
        return replace(node, sources=(looked_up(node.source),))

    return ids.run.tensor(looked_up(ids.vector()), (*ids.axes, rows.shape[1]))


def matmul(left: Operand, right: Operand, name: str = "") -> Symbolic:
    """NumPy's matmul, with a constant on either side or between two tensors."""
    first, second = "ij"[-min(left.ndim, 2) :], "jk"[: min(right.ndim, 2)]
    return einsum(f"...{first},...{second}->...{first[:-1]}{second[1:]}", [left, right], name)


def einsum(equation: str, operands: Sequence[Operand], name: str = "") -> Symbolic:
    terms, result = _subscripts(equation, [operand.ndim for operand in operands])
    if len(operands) > 2 or any(len(set(term)) != len(term) for term in terms):
        raise Unsupported(f"computes the product '{equation}'")
    pairs = sorted(zip(operands, terms, strict=True), key=lambda pair: not isinstance(pair[0], Symbolic))
    x, labels = pairs[0]
    assert isinstance(x, Symbolic)
    for other, others in pairs[1:]:
        x, labels = _product(x, labels, other, others, result, name)
    x = reduce(x, "sum", [place for place, label in enumerate(labels) if label not in result], name=name)
    kept = [label for label in labels if label in result]
    return x.permute([kept.index(label) for label in result])


def reduce(
    x: Symbolic, kind: Reduction, axes: Sequence[int], keepdims: bool = False, name: str = ""
) -> Symbolic:
    """Over features, time or both."""
    if kind == "min":
        return pointwise(reduce(pointwise(x, _negate), "max", axes, keepdims, name), _negate)
    places = sorted({axis % x.ndim for axis in axes})
    for place in places:
        if x.axes[place] == TIME:
            x = replace(pointwise(x, lambda node: _over_time(node, kind, name)), axes=_without_time(x))
        elif x.axes[place] != 1:
            x = over_features(x, [place], lambda node: _of_vector(node, kind, name), "reduces").move(
                -1, place
            )
    return x if keepdims or not places else x.squeeze(places)


def softmax(x: Symbolic, axis: int, log: bool = False, name: str = "") -> Symbolic:
    if x.axes[axis] != TIME:
        return over_features(x, [axis], lambda v: Softmax((v,), log, name=name), "normalises").move(-1, axis)
    if log:
        raise Unsupported("takes a log-softmax over time")
    return pointwise(x, lambda node: layers.softmax_over_time(node, name))


def layer_norm(
    x: Symbolic,
    rank: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    epsilon: float = 1e-5,
    centre: bool = True,
    name: str = "",
) -> Symbolic:
    """Over the last `rank` axes. RMSNorm where `centre` is false."""
    scale, shift = 1.0 if weight is None else weight, 0.0 if bias is None else bias

    def normalize(node: Node) -> Node:
        return layers.layer_norm(node, scale, shift, epsilon, centre, name)

    return over_features(x, range(-rank, 0), normalize, "normalises").reshape(x.shape)


def batch_norm(
    x: Symbolic,
    mean: ArrayLike,
    variance: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    epsilon: float = 1e-5,
    name: str = "",
) -> Symbolic:
    """With stored statistics, and channels on axis 1."""
    clock = x.node.clock if x.axes[1] == TIME else None  # set where each step is a channel
    if clock is None:
        x = along_features(x, 1, "normalises")
    else:
        x.require_one_length()
    given = (mean, variance, 1.0 if weight is None else weight, 0.0 if bias is None else bias)
    mean, variance, weight, bias = (np.broadcast_to(layers.floats(v), x.shape[1]) for v in given)
    if clock is not None:
        scale = weight / np.sqrt(variance + epsilon)
        scales, shifts = (layers.by_step(v, clock) for v in (scale, bias - mean * scale))
        return pointwise(
            x, lambda v: layers.combine("add", layers.combine("multiply", v, scales), shifts, name)
        )
    channel = np.indices(x.columns.shape)[1].reshape(-1)
    mean, variance, weight, bias = (v[channel] for v in (mean, variance, weight, bias))
    return x.holding(layers.batch_norm(x.vector(), mean, variance, weight, bias, epsilon, name))


def _with_constant(kind: CombineKind, x: Node, value: NDArray[Any], name: str) -> Node | None:
    match kind:
        case "add" | "subtract":
            return layers.affine(x, 1, value if kind == "add" else -value, name) if value.any() else x
        case "multiply" | "divide":
            scale = value if kind == "multiply" else 1 / value
            return layers.affine(x, scale, 0, name) if (scale != 1).any() else x
    return None


def _negate(x: Node) -> Node:
    return layers.affine(x, -1)


def _without_time(x: Symbolic) -> tuple[str | int, ...]:
    return tuple(1 if axis == TIME else axis for axis in x.axes)


def _over_time(x: Node, kind: Reduction, name: str) -> Node:
    assert is_sequence(x.clock)
    if kind == "mean":
        return layers.mean_over_time(x, name)
    return Reduce((x,), "sum" if kind == "sum" else "max", name=name)


def _of_vector(x: Node, kind: Reduction, name: str) -> Node:
    if kind == "max":
        while x.width > 1:  # the halves overlap where the width is odd
            half = (x.width + 1) // 2
            x = layers.combine(
                "maximum", layers.columns(x, 0, half), layers.columns(x, x.width - half, x.width)
            )
        return x
    return layers.dense(x, np.full((1, x.width), 1 if kind == "sum" else 1 / x.width), None, name or kind)


def _subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Each operand's labels and the result's, with any ellipsis spelled out."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms = given.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    spelled = [term.replace("...", spare[:count][::-1]) for term, count in zip(terms, hidden, strict=True)]
    return spelled, result.replace("...", spare[: max(hidden)][::-1])


def _product(
    x: Symbolic, labels: str, other: Operand, others: str, result: str, name: str
) -> tuple[Symbolic, str]:
    """The product of two operands, and its labels. What is left to sum is the caller's to sum."""
    fresh = "".join(label for label in others if label not in labels)
    summed = "".join(label for label in others if label in labels and label not in result)
    if not isinstance(other, Symbolic) and summed:
        shared = [place for place, label in enumerate(others) if label not in fresh + summed]
        first = other[tuple(slice(1) if place in shared else slice(None) for place in range(other.ndim))]
        if (other == first).all():  # one matrix, perhaps repeated for each sequence
            weight = np.einsum(f"{others}->{fresh}{summed}", first)
            sizes = weight.shape[: len(fresh)]
            kept = "".join(label for label in labels if label not in summed)
            for label in summed:
                x = along_features(x, labels.index(label), "multiplies")
            x = x.permute([labels.index(label) for label in kept + summed])
            leading = x.shape[: len(kept)]
            y = linear(x.reshape((*leading, -1)), weight.reshape(math.prod(sizes), -1), None, name)
            return y.reshape(leading + sizes), kept + fresh
    every = labels + fresh
    return elementwise("multiply", _spread(x, labels, every), _spread(other, others, every), name), every


def _spread(x: Operand, labels: str, every: str) -> Operand:
    order = [labels.index(label) for label in every if label in labels]
    shape = [x.shape[labels.index(label)] if label in labels else 1 for label in every]
    return (x.permute(order) if isinstance(x, Symbolic) else x.transpose(order)).reshape(shape)
