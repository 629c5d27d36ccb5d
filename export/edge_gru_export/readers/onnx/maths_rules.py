"""Arithmetic, activations and reductions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import CombineKind
from edge_gru_export.readers.onnx.call import Call, Integers, Rules, integers, stored
from edge_gru_export.readers.onnx.ids import moderate
from edge_gru_export.tracing import Operand, Symbolic, Unsupported
from edge_gru_export.tracing.broadcast import on_real_steps, step_count
from edge_gru_export.tracing.maths import Reduction

# ONNX's name for each, with ours and the default alpha and beta of those that have them.
ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "Abs": ("abs", ()),
    "Elu": ("elu", (1.0,)),
    "Exp": ("exp", ()),
    "HardSigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "HardSwish": ("hard_swish", ()),
    "LeakyRelu": ("leaky_relu", (0.01,)),
    "Mish": ("mish", ()),
    "Relu": ("relu", ()),
    "Sigmoid": ("sigmoid", ()),
    "Softplus": ("softplus", ()),
    "Softsign": ("softsign", ()),
    "Tanh": ("tanh", ()),
}
_SOFTMAX_ALONG_ONE_AXIS = 13  # the operator set; earlier ones take all axes from `axis` on together


def _activation(call: Call, x: Symbolic, alpha: float | None = None, beta: float | None = None) -> Symbolic:
    kind, defaults = ACTIVATIONS[call.node.op_type]
    usual_alpha, usual_beta, *_ = *defaults, None, None
    return s.activation(
        x, kind, usual_alpha if alpha is None else alpha, usual_beta if beta is None else beta, call.layer
    )


def _gelu(call: Call, x: Symbolic, approximate: str = "none") -> Symbolic:
    return s.activation(x, "gelu_tanh" if approximate == "tanh" else "gelu", name=call.layer)


def _swish(call: Call, x: Symbolic, alpha: float = 1.0) -> Symbolic:
    return _scaled(s.activation(_scaled(x, alpha), "silu", name=call.layer), 1 / alpha)


def _celu(call: Call, x: Symbolic, alpha: float = 1.0) -> Symbolic:
    return _scaled(s.activation(_scaled(x, 1 / alpha), "elu", name=call.layer), alpha)


def _prelu(call: Call, x: Symbolic, slope: Operand) -> Symbolic:
    slopes = np.broadcast_to(stored(slope), x.columns.shape).reshape(-1)
    return x.holding(layers.activation(x.vector(), "leaky_relu", slopes, name=call.layer))


def _scaled(x: Symbolic, factor: float) -> Symbolic:
    return s.elementwise("multiply", x, np.array(factor))


def _spend_on_broadcast(call: Call, operands: Sequence[Operand]) -> None:
    shapes = (x.columns.shape if isinstance(x, Symbolic) else x.shape for x in operands)
    sizes = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    call.follower.budget.spend(math.prod(map(max, sizes)))


def _spend_on_product(call: Call, operands: Sequence[Operand]) -> None:
    """At most one number for each pair of elements, apart from the axis that the operands share."""
    shapes = [x.columns.shape if isinstance(x, Symbolic) else x.shape for x in operands]
    shared = max(set(shapes[0]).intersection(*shapes[1:]), default=1)
    call.follower.budget.spend(math.prod(map(math.prod, shapes)) // shared)


def _combine(kind: CombineKind, call: Call, *operands: Operand) -> Operand:
    _spend_on_broadcast(call, operands)
    ordered = operands if len(operands) == 2 else sorted(operands, key=lambda x: not isinstance(x, Symbolic))
    return reduce(lambda a, b: s.elementwise(kind, a, b, call.layer), ordered)


def _divide(call: Call, x: Operand, divisor: Operand) -> Symbolic:
    if isinstance(x, Symbolic) and not isinstance(divisor, Symbolic) and call.is_computed(1):
        count = step_count(x)
        if count and divisor.size == 1 and divisor.item() == call.run.steps(count.source.clock):
            divisor = call.run.tensor(count, ())
    _spend_on_broadcast(call, (x, divisor))
    return s.elementwise("divide", x, divisor, call.layer)


def _mean(call: Call, *operands: Operand) -> Symbolic:
    return s.elementwise("divide", _combine("add", call, *operands), np.array(len(operands)))


def _where(call: Call, condition: Operand, chosen: Operand, other: Operand) -> Operand:
    like = chosen if isinstance(chosen, Symbolic) else other
    if not isinstance(condition, Symbolic) and isinstance(like, Symbolic):
        # A mask that is made from the lengths is the same on all real steps.
        real = on_real_steps(condition, like)
        if real.any() != real.all():
            raise Unsupported("masks some values and not others")
        return chosen if real.all() else other
    assert isinstance(condition, Symbolic)
    parts = [
        _combine("multiply", call, weight, x if isinstance(x, Symbolic) else moderate(x))
        for weight, x in ((condition, chosen), (_not(call, condition), other))
    ]
    return _combine("add", call, *parts)


def _not(call: Call, mask: Symbolic) -> Symbolic:
    return s.elementwise("subtract", np.array(1.0), mask)


def _clip(call: Call, x: Symbolic, min: Any = None, max: Any = None) -> Symbolic:
    bounds = (None if bound is None else np.asarray(stored(bound, "bounds")).item() for bound in (min, max))
    # Exporters write the largest float for no bound.
    low, high = (bound if bound is not None and abs(bound) < 1e38 else None for bound in bounds)
    return s.pointwise(x, lambda node: layers.clip(node, low, high, call.layer))


def _einsum(call: Call, *operands: Operand, equation: str) -> Symbolic:
    _spend_on_product(call, operands)
    return s.einsum(equation, operands, call.layer)


def _matmul(call: Call, left: Operand, right: Operand) -> Symbolic:
    _spend_on_product(call, (left, right))
    if isinstance(left, Symbolic) and not isinstance(right, Symbolic) and right.ndim == 2:
        return s.linear(left, right.T, None, call.layer)
    return s.matmul(left, right, call.layer)


def _gemm(
    call: Call,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Symbolic:
    a, b = (x.transpose(1, 0) if flag else x for x, flag in ((a, transA), (b, transB)))
    is_data = isinstance(a, Symbolic) or isinstance(b, Symbolic)
    product = _scaled(_matmul(call, a, b), alpha) if is_data else alpha * np.matmul(stored(a), stored(b))
    if c is not None:
        product = s.elementwise("add", product, _scaled(c, beta) if isinstance(c, Symbolic) else beta * c)
    assert isinstance(product, Symbolic)
    return product


def _reduce(
    kind: Reduction,
    call: Call,
    x: Symbolic,
    axes: Integers = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Symbolic:
    places = integers(axes) or range(0 if noop_with_empty_axes else x.ndim)
    return s.reduce(x, kind, places, bool(keepdims), call.layer)


def _sum_of_squares(call: Call, x: Symbolic, *inputs: Any, **settings: Any) -> Symbolic:
    return _reduce("sum", call, s.power(x, 2), *inputs, **settings)


def _length(call: Call, x: Symbolic, *inputs: Any, **settings: Any) -> Symbolic:
    return s.square_root(_sum_of_squares(call, x, *inputs, **settings))


def _cumulative_sum(
    call: Call, x: Symbolic, axis: Integers, exclusive: int = 0, reverse: int = 0
) -> Symbolic:
    if exclusive or reverse:
        raise Unsupported("is exclusive or reversed")
    return s.cumulative_sum(x, integers(axis)[0])


def _softmax(log: bool, call: Call, x: Symbolic, axis: int | None = None) -> Symbolic:
    if call.follower.program.opset >= _SOFTMAX_ALONG_ONE_AXIS:
        return s.softmax(x, -1 if axis is None else axis, log, call.layer)
    leading = x.shape[: 1 if axis is None else axis]
    return s.softmax(x.reshape([*leading, -1]), -1, log, call.layer).reshape(x.shape)


RULES: Rules = {
    **dict.fromkeys(ACTIVATIONS, _activation),
    "Add": partial(_combine, "add"),
    "Celu": _celu,
    "Clip": _clip,
    "Div": _divide,
    "Einsum": _einsum,
    "CumSum": _cumulative_sum,
    "Log": lambda call, x: s.logarithm(x),
    "ReduceL2": _length,
    "Sqrt": lambda call, x: s.square_root(x),
    "Gelu": _gelu,
    "Gemm": _gemm,
    "LogSoftmax": partial(_softmax, True),
    "MatMul": _matmul,
    "Max": partial(_combine, "maximum"),
    "Mean": _mean,
    "Min": partial(_combine, "minimum"),
    "Mul": partial(_combine, "multiply"),
    "Neg": lambda call, x: _scaled(x, -1),
    "Pow": lambda call, x, exponent: s.power(x, stored(exponent, "exponent").item()),
    "PRelu": _prelu,
    "Reciprocal": lambda call, x: s.elementwise("divide", np.array(1.0), x, call.layer),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceMin": partial(_reduce, "min"),
    "ReduceSum": partial(_reduce, "sum"),
    "ReduceSumSquare": _sum_of_squares,
    "Selu": lambda call, x, alpha=None, gamma=None: s.activation(x, "selu", alpha, gamma, call.layer),
    "Softmax": partial(_softmax, False),
    "Sub": partial(_combine, "subtract"),
    "Sum": partial(_combine, "add"),
    "Swish": _swish,
    "Where": _where,
    "Not": _not,
    "And": partial(_combine, "multiply"),
    "Or": partial(_combine, "maximum"),
}
