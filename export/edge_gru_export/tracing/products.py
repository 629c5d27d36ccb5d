"""Products of a tensor with weights, or with another tensor."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.bands import band_dense, grouped_dense
from edge_gru_export.graph.gathers import resolve, take
from edge_gru_export.graph.nodes import Array, Columns, Constant, Node
from edge_gru_export.tracing.ancestry import ancestors
from edge_gru_export.tracing.broadcast import align
from edge_gru_export.tracing.ids import vocabulary
from edge_gru_export.tracing.maths import add, elementwise, multiply
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.statistics import reduce
from edge_gru_export.tracing.tensor import Operand, Symbolic, along_features, is_data, over_bands, stored
from edge_gru_kernels._native import lib


def linear(x: Symbolic, weight: Operand, bias: Operand | None = None, name: str = "") -> Symbolic:
    """Along the last axis. `weight` is (outputs, inputs)."""
    matrix, shift = layers.floats(stored(weight)), None if bias is None else stored(bias)
    if x.shape[-1] != matrix.shape[1]:
        raise Unsupported(f"takes {matrix.shape[1]} features but gets {x.shape[-1]}")

    def multiply_bands(node: Node, rows: Columns) -> Node:
        if len(rows) == 1 and isinstance(resolve(node, rows).origins[-1], Constant):
            # A loop's first step reads a start state of zeros, and must still look like the later ones.
            return layers.dense(take(node, rows), matrix, shift, name)
        return band_dense(node, rows, matrix, shift, name)

    return over_bands(x, [-1], multiply_bands, "multiplies")


def grouped_linear(x: Symbolic, weight: Array, bias: Array | None = None, name: str = "") -> Symbolic:
    """`x` is (..., groups, inputs) and `weight` (groups, outputs, inputs). All outputs are one axis."""

    def multiply_groups(node: Node, rows: Columns) -> Node:
        return grouped_dense(node, rows.reshape(len(rows), len(weight), -1), weight, bias, name)

    return over_bands(x, [-2, -1], multiply_groups, "multiplies")


def matmul(left: Operand, right: Operand, name: str = "") -> Symbolic:
    """NumPy's matmul, with a constant on either side or between two tensors."""
    if isinstance(left, Symbolic) and not isinstance(right, Symbolic) and right.ndim == 2:
        return linear(left, right.T, None, name)
    first, second = "ij"[-min(left.ndim, 2) :], "jk"[: min(right.ndim, 2)]
    return einsum(f"...{first},...{second}->...{first[:-1]}{second[1:]}", [left, right], name)


def add_product(
    left: Operand, right: Operand, term: Operand | None, alpha: float = 1, beta: float = 1, name: str = ""
) -> Operand:
    """alpha * left @ right + beta * term."""
    is_data = isinstance(left, Symbolic) or isinstance(right, Symbolic)
    product = multiply(matmul(left, right, name) if is_data else stored(left) @ stored(right), alpha)
    return product if term is None else add(product, multiply(term, beta))


def einsum(equation: str, operands: Sequence[Operand], name: str = "") -> Symbolic:
    terms, result = _subscripts(equation, [operand.ndim for operand in operands])
    if len(operands) > 2 or any(len(set(term)) != len(term) for term in terms):
        raise Unsupported(f"computes the product '{equation}'")
    if any(map(is_data, operands)):  # constants that were repeated for each sequence are weights again
        operands = [x if _may_vary(x) else stored(x) for x in operands]
    pairs = sorted(zip(operands, terms, strict=True), key=lambda pair: not isinstance(pair[0], Symbolic))
    x, labels = pairs[0]
    assert isinstance(x, Symbolic)
    for other, others in pairs[1:]:
        x, labels = _product(x, labels, other, others, result, name)
    x = reduce(x, "sum", [place for place, label in enumerate(labels) if label not in result], name=name)
    kept = [label for label in labels if label in result]
    return x.permute([kept.index(label) for label in result])


def _may_vary(x: Operand) -> bool:
    """Data, or what a loop's first step computes from a state of zeros and later ones from data."""
    return isinstance(x, Symbolic) and (
        is_data(x) or not any(isinstance(node, Constant) and node.value.any() for node in ancestors([x.node]))
    )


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
        groups = "".join(others[place] for place in shared)
        if fresh and all(
            x.axes[labels.index(label)] == other.shape[others.index(label)] for label in groups + summed
        ):
            kept = "".join(label for label in labels if label not in groups + summed)
            weight = np.einsum(f"{others}->{groups}{fresh}{summed}", other)
            x = x.permute([labels.index(label) for label in kept + groups + summed])
            count = math.prod(weight.shape[: len(groups)])
            y = grouped_linear(
                x.reshape((*x.shape[: len(kept)], count, -1)),
                weight.reshape(count, -1, math.prod(weight.shape[-len(summed) :])),
                None,
                name,
            )
            return y.reshape(x.shape[: len(kept)] + weight.shape[: -len(summed)]), kept + groups + fresh
    every = labels + fresh
    left, right = _spread(x, labels, every), _spread(other, others, every)
    places = [every.index(label) for label in summed]
    return _as_matrices(left, right, places, name) or elementwise("multiply", left, right, name), every


def _as_matrices(left: Operand, right: Operand, summed: Sequence[int], name: str) -> Symbolic | None:
    """Their product, summed over features, if each has features that the other lacks, as in attention.

    Multiplying number by number would first copy each many times over.
    """
    if not all(isinstance(x, Symbolic) and not vocabulary(x.node) for x in (left, right)):
        return None
    a, b = align([left, right])
    sizes, axes = np.array([a.columns.shape, b.columns.shape]), np.arange(a.ndim)
    rows, columns = axes[sizes[0] > sizes[1]], axes[sizes[0] < sizes[1]]
    inner = [at for at in summed if sizes[0, at] == sizes[1, at] and isinstance(a.axes[at], int)]
    groups = np.setdiff1d(axes, [*rows, *columns, *inner])
    shape = np.where(np.isin(axes, inner), 1, np.broadcast_shapes(*sizes))
    height, depth, width = (int(each.prod()) for each in (shape[rows], sizes[0, inner], shape[columns]))
    if 1 in (height, depth, width) or depth > lib.EGRU_MOST_MATMUL_DEPTH:
        return None
    a.run.budget.spend(math.prod(shape))
    order = [*groups, *rows, *inner, *columns]
    first, second = (take(x.node, x.columns.transpose(order)) for x in (a, b))
    node = layers.matmul(first, second, height, depth, width, name)
    places = np.arange(node.width).reshape(shape[order]).transpose(np.argsort(order))
    return replace(a, node=node).rearranged(places)


def _spread(x: Operand, labels: str, every: str) -> Operand:
    order = [labels.index(label) for label in every if label in labels]
    shape = [x.shape[labels.index(label)] if label in labels else 1 for label in every]
    return (x.permute(order) if isinstance(x, Symbolic) else x.transpose(order)).reshape(shape)
