"""Arithmetic on each element of a tensor, with NumPy's broadcasting."""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import layers
from edge_gru_export.graph.bands import pair_by_pair
from edge_gru_export.graph.gathers import resolve, take
from edge_gru_export.graph.nodes import (
    MAX_POWER,
    Activation,
    CombineKind,
    Constant,
    Embedding,
    Log,
    Node,
    Power,
    Softmax,
    Unpack,
)
from edge_gru_export.tracing.ancestry import constant_value
from edge_gru_export.tracing.broadcast import align, expand
from edge_gru_export.tracing.equality import exact_values
from edge_gru_export.tracing.ids import embedding, vocabulary
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import (
    Operand,
    Symbolic,
    Value,
    each_feature,
    pointwise,
    storage_order,
    stored,
)
from edge_gru_kernels.ports import TIME

_NEUTRAL = {"add": 0, "multiply": 1}
MODERATED = "mask constant"  # names a node that holds what `moderate` changed
_NO_BOUND = 1e38  # exporters write the largest float for none
_USUAL_MASK = -1e9  # among zeros; another number of that size may be an offset, as of a time stamp
_SILENCING = 1e3  # as a score, softmax gives its negative no weight at all


def elementwise(kind: CombineKind, left: Value, right: Value, name: str = "") -> Symbolic:
    """At least one operand is symbolic."""
    if any(isinstance(x, Symbolic) and vocabulary(x.node) for x in (left, right)):
        raise Unsupported("does arithmetic on token ids")
    if kind in ("multiply", "divide") and (weighed := _hop_by_hop(kind, left, right, name)):
        return weighed
    is_huge = isinstance(right, np.ndarray) and right.size == 1 and abs(right.item()) > 1e9
    if kind == "multiply" and is_huge and isinstance(left, Symbolic) and 1 in exact_values(left.node):
        right, name = np.copysign(_SILENCING, stored(right)), MODERATED
    a, b = align([_operand(left), _operand(right)])
    grids = np.broadcast_arrays(a.columns, b.columns)
    a.run.budget.spend(grids[0].size)
    # Working in the order in which the wider operand already is saves shuffling its features.
    lead = max((0, 1), key=lambda side: _weight((a, b)[side]))
    order = storage_order((a, b)[lead].node, grids[lead])
    first, second = (
        take(x.node, x.columns if x.columns.size == 1 else grid.reshape(-1)[order])
        for x, grid in zip((a, b), grids, strict=True)
    )
    second = first if left is right else second  # which shows a square for what it is
    node = None
    if not isinstance(right, Symbolic) and isinstance(second, Constant) and first.width == len(order):
        node = with_constant(kind, first, second.value, name)
    elif not isinstance(left, Symbolic) and isinstance(first, Constant) and second.width == len(order):
        if kind == "subtract":
            node = layers.affine(second, -1, first.value, name)
        elif kind != "divide":
            node = with_constant(kind, second, first.value, name)
    result = replace(a, node=node or layers.combine(kind, first, second, name))
    return result.rearranged(np.argsort(order).reshape(grids[0].shape))


def combine(kind: CombineKind, *operands: Value, name: str = "") -> Operand:
    """Of any number of operands, from left to right. They may all be constants."""

    def pair(left: Operand, right: Operand) -> Operand:
        if not isinstance(right, Symbolic) and right.shape == () and right == _NEUTRAL.get(kind):
            return left
        if isinstance(left, Symbolic) or isinstance(right, Symbolic):
            return elementwise(kind, left, right, name)
        return np.asarray(getattr(np, kind)(left, right))

    return reduce(pair, map(_operand, operands))


add, subtract = partial(combine, "add"), partial(combine, "subtract")
multiply, divide = partial(combine, "multiply"), partial(combine, "divide")
maximum, minimum = partial(combine, "maximum"), partial(combine, "minimum")


def average(*operands: Value, name: str = "") -> Operand:
    return divide(add(*operands), len(operands), name=name)


def lerp(start: Value, end: Value, weight: Value) -> Operand:
    return add(start, multiply(subtract(end, start), weight))


def power(x: Symbolic, exponent: Value) -> Symbolic:
    degree = float(stored(exponent, "exponent").item())
    if not 0 < abs(degree) <= MAX_POWER:
        raise Unsupported(f"raises a value to the power {degree:g}")
    if degree % 1:
        return pointwise(x, lambda node: Power((node,), degree))
    if degree < 0:
        return elementwise("divide", 1, power(x, -degree))
    return pointwise(x, partial(_whole_power, degree=int(degree)))


def square_root(x: Symbolic) -> Symbolic:
    return power(x, 0.5)


def logarithm(x: Symbolic, base: float = math.e, plus: float = 0) -> Operand:
    """Of x + `plus`. A softmax and a sigmoid have logarithms of their own, which never underflow."""
    if plus:
        return logarithm(elementwise("add", x, plus), base)
    if isinstance(x.node, Softmax) and not x.node.log:
        x = replace(x, node=replace(x.node, log=True))
    elif isinstance(x.node, Activation) and x.node.kind == "sigmoid":
        x = replace(x, node=layers.activation(x.node.source, "log_sigmoid"))
    else:
        x = pointwise(x, lambda node: Log((node,)))
    return multiply(x, 1 / math.log(base))


def hypot(x: Value, y: Value) -> Symbolic:
    squares = add(*(power(part, 2) if isinstance(part, Symbolic) else np.square(part) for part in (x, y)))
    assert isinstance(squares, Symbolic)
    return square_root(squares)


def compare(left: Value, relation: str, right: Value) -> Symbolic:
    """A mask of zeros and ones. `relation` is named as in Python's `operator`."""
    number = None if isinstance(right, Symbolic) or np.size(right) > 1 else np.asarray(right).item()
    if isinstance(left, Symbolic) and number is not None:
        holds = getattr(operator, relation)
        if vocabulary(left.node):
            return embedding(left, holds(np.arange(vocabulary(left.node)), number), "mask")
        if isinstance(left.node, Embedding):
            table = layers.floats(holds(left.node.table.astype(np.float32), number))
            return replace(left, node=Embedding(left.node.sources, table, name="mask"))
    if relation in ("eq", "ne"):
        if not (isinstance(left, Symbolic) and number in exact_values(left.node)):
            raise Unsupported("tests values for equality, which rounding blurs")
        differs = activation(activation(elementwise("subtract", left, right), "abs"), "step")
        return differs if relation == "ne" else elementwise("subtract", 1, differs)
    if number is not None:
        right = float(np.float32(number))  # as the source compares it
    larger, smaller = (left, right) if relation in ("gt", "le") else (right, left)
    exceeds = activation(elementwise("subtract", larger, smaller), "step")
    return exceeds if relation in ("gt", "lt") else elementwise("subtract", 1, exceeds)


def clip(x: Symbolic, low: Value | None = None, high: Value | None = None, name: str = "") -> Symbolic:
    if tokens := vocabulary(x.node):
        least, most = (
            stored(own if bound is None else bound, "bounds") for bound, own in ((low, 0), (high, tokens))
        )
        if least.max() <= 0 and most.min() >= tokens - 1:  # the model refuses other ids
            return x
    bounds: dict[CombineKind, Value | None] = {"maximum": low, "minimum": high}
    for kind, bound in bounds.items():
        if isinstance(bound, Symbolic) or (bound is not None and (np.abs(bound) < _NO_BOUND).any()):
            x = elementwise(kind, x, bound, name)
    return x


def where(condition: Operand, chosen: Value, other: Value) -> Operand:
    """A symbolic condition is a mask of zeros and ones."""
    if (
        isinstance(condition, Symbolic)
        and isinstance(condition.node, Embedding)
        and not condition.node.table.any()
    ):
        condition = np.zeros((1,) * condition.ndim, bool)  # as for ids past the vocabulary
    sides = [x if isinstance(x, Symbolic) else moderate(layers.floats(x)) for x in (other, chosen)]
    if not isinstance(condition, Symbolic):
        # A mask that is made from the lengths is the same on all real steps.
        real = stored(align([*sides, condition])[-1], "mask")
        if real.any() == real.all() and isinstance(kept := sides[int(real.all())], Symbolic):
            return expand(kept, np.broadcast_shapes(condition.shape, *(x.shape for x in sides)))
        for side, (fill, values) in enumerate(((other, chosen), (chosen, other))):
            if (
                isinstance(values, Symbolic)
                and not isinstance(fill, Symbolic)
                and np.all(fill < -9 * _SILENCING)
            ):
                sides[side] = subtract(sides[side], _largest_size(values))  # below them, whatever their size
    names = [MODERATED * (not isinstance(x, Symbolic) and _is_moderated(x)) for x in (other, chosen)]
    return add(
        multiply(sides[1], condition, name=names[1]),
        multiply(sides[0], subtract(1, condition), name=names[0]),
    )


def add_mask(scores: Value, mask: Value, name: str = "") -> Operand:
    """A sum whose second term may be a constant that hides scores, which is then no offset."""
    if isinstance(scores, Symbolic) and not isinstance(mask, Symbolic):
        term = np.asarray(mask)
        hidden = np.asarray((term < -_NO_BOUND) | ((term == _USUAL_MASK) & (term == 0).any()))
        if hidden.any():
            return where(hidden, -np.inf, add(scores, np.where(hidden, 0, term), name=name))
    return add(scores, mask, name=name)


def _largest_size(x: Symbolic) -> Symbolic:
    """Among a step's features."""
    sizes = layers.activation(x.vector(), "abs")
    largest = pair_by_pair(sizes, np.arange(sizes.width)[:, None], partial(layers.combine, "maximum"))
    shape = [size if isinstance(axis, str) else 1 for axis, size in zip(x.axes, x.columns.shape, strict=True)]
    return replace(x, node=largest).rearranged(np.zeros(shape, np.intp))


def moderate(values: NDArray[Any]) -> NDArray[Any]:
    """Brings what stands for infinity in a mask, such as -1e9, near enough to leave its neighbours bits."""
    return np.select([values < -9 * _SILENCING, values >= 1e9], [-_SILENCING, _SILENCING], values)


def _is_moderated(values: Any) -> bool:
    return bool((moderate(layers.floats(values)) != values).any())


def activation(x: Symbolic, kind: str, alpha: Any = None, beta: Any = None, name: str = "") -> Symbolic:
    """See `layers.ACTIVATION_SETTINGS`."""
    if tokens := vocabulary(x.node):  # as the sign of ids is a mask
        every = layers.constant(np.arange(tokens))
        return embedding(x, constant_value(layers.activation(every, kind, alpha, beta)), name)
    return pointwise(x, lambda node: layers.activation(node, kind, alpha, beta, name))


def prelu(x: Symbolic, slopes: Operand, name: str = "") -> Symbolic:
    x, aligned = align([x, slopes])
    return each_feature(
        x,
        lambda node, each: layers.activation(node, "leaky_relu", each, name=name),
        stored(aligned, "slopes"),
    )


def with_constant(kind: str, x: Node, value: NDArray[Any], name: str) -> Node | None:
    """The operation as a scale and a shift, where it is one."""
    match kind:
        case "add" | "subtract":
            return layers.affine(x, 1, value if kind == "add" else -value, name) if value.any() else x
        case "multiply" | "divide":
            scale = value if kind == "multiply" else 1 / value
            return layers.affine(x, scale, 0, name) if (scale != 1).any() else x
    return None


def _hop_by_hop(kind: CombineKind, x: Value, envelope: Value, name: str) -> Symbolic | None:
    """Samples from an overlap-add, scaled by the sum of its windows, which repeats with each hop.

    That sum fades at both ends, so this holds only if the source cuts those off, as the check will show.
    """
    if not (isinstance(x, Symbolic) and isinstance(envelope, np.ndarray) and x.axes[-1:] == (TIME,)):
        return None
    made = x.vector()
    if not (isinstance(made, Unpack) and made.width == 1 and envelope.size == x.steps > 4 * made.hop):
        return None
    start = (x.steps // 2 + made.before) // made.hop * made.hop - made.before
    hop, following = envelope.reshape(-1)[start : start + 2 * made.hop].reshape(2, -1)
    if envelope.shape[-1] != x.steps or envelope.ndim > x.ndim or not np.allclose(hop, following, 1e-5, 0):
        return None
    return x.holding(replace(made, sources=(with_constant(kind, made.source, hop, name) or made.source,)))


def _weight(x: Symbolic) -> tuple[bool, int, bool]:
    is_one_node = np.squeeze(x.columns).ndim < 2 or len(resolve(x.node, x.columns).origins) == 1
    return not isinstance(x.node, Constant), x.columns.size, is_one_node


def _operand(value: Value) -> Operand:
    return value if isinstance(value, Symbolic) else layers.floats(value)


def _whole_power(x: Node, degree: int) -> Node:
    if degree == 1:
        return x
    half = _whole_power(x, degree // 2)
    square = layers.combine("multiply", half, half)
    return layers.combine("multiply", square, x) if degree % 2 else square
