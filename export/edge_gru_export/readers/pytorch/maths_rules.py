"""PyTorch's arithmetic, activations and reductions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import CombineKind, Normalize, Reduce
from edge_gru_export.readers.pytorch.call import Call, Rules, spread
from edge_gru_export.tracing import Operand, Symbolic, Unsupported
from edge_gru_export.tracing.broadcast import align
from edge_gru_export.tracing.maths import Reduction, vocabulary
from edge_gru_export.tracing.vectors import ancestors, constant_value

rules = Rules()
Value = Operand | float
MASK_LIMIT = 1e4  # stands for infinity in a masked score: softmax gives it no weight at all
_COMBINES: dict[str, CombineKind] = {
    **dict.fromkeys(("add", "radd"), "add"),
    **dict.fromkeys(("sub", "subtract", "rsub"), "subtract"),
    **dict.fromkeys(("mul", "multiply", "rmul", "and", "logical_and"), "multiply"),
    **dict.fromkeys(("div", "divide", "truediv", "true_divide", "rdiv", "rtruediv"), "divide"),
    **dict.fromkeys(("maximum", "or", "logical_or"), "maximum"),
    "minimum": "minimum",
}
_REDUCTIONS: dict[str, Reduction] = {
    "sum": "sum",
    "mean": "mean",
    **dict.fromkeys(("max", "amax"), "max"),
    **dict.fromkeys(("min", "amin"), "min"),
}
_SPELLINGS = {"hardsigmoid": "hard_sigmoid", "hardswish": "hard_swish", "special_expit": "sigmoid"}


@rules(*_COMBINES)
def _combine(
    call: Call, input: Value, other: Value, alpha: float = 1, rounding_mode: str | None = None
) -> Symbolic:
    if rounding_mode:
        raise Unsupported("rounds a quotient")
    left, right = _operand(input), _operand(other)
    if call.function in ("rsub", "rdiv", "rtruediv"):
        left, right = right, left
    kind = _COMBINES[call.function]
    if kind == "divide" and isinstance(left, Symbolic) and not isinstance(right, Symbolic):
        right = _as_step_count(left, right) or right
    return s.elementwise(kind, left, right if alpha == 1 else _times(right, alpha))


@rules("neg", "negative")
def _negate(call: Call, input: Symbolic) -> Operand:
    return _times(_operand(input), -1)


@rules("invert", "logical_not", "bitwise_not")
def _complement(call: Call, input: Symbolic) -> Symbolic:
    return s.elementwise("subtract", np.ones(()), input)


@rules("reciprocal")
def _reciprocal(call: Call, input: Symbolic) -> Symbolic:
    return s.elementwise("divide", np.ones(()), input)


@rules("pow", "square")
def _power(call: Call, input: Symbolic, exponent: float = 2) -> Symbolic:
    if exponent < 0:
        return _reciprocal(call, _power(call, input, -exponent))
    return s.square_root(input) if exponent == 0.5 else s.power(input, float(exponent))


@rules("sqrt", "rsqrt")
def _root(call: Call, input: Symbolic) -> Symbolic:
    return _power(call, input, 0.5 if call.function == "sqrt" else -0.5)


@rules("log")
def _logarithm(call: Call, input: Symbolic) -> Symbolic:
    return s.logarithm(input)


@rules("var", "std")
def _spread_of(
    call: Call,
    input: Symbolic,
    dim: Any,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Symbolic:
    variance = s.variance(input, spread((dim,)), unbiased if correction is None else correction, keepdim)
    return variance if call.function == "var" else s.square_root(variance)


@rules("norm", "linalg_norm", "linalg_vector_norm")
def _length(
    call: Call, input: Symbolic, p: Any = None, dim: Any = None, keepdim: bool = False, **options: Any
) -> Symbolic:
    order = options.get("ord", p)
    if order not in (None, "fro", 1, 2):
        raise Unsupported(f"takes the {order}-norm")
    total = s.reduce(
        s.activation(input, "abs") if order == 1 else s.power(input, 2), "sum", spread((dim,)), keepdim
    )
    return total if order == 1 else s.square_root(total)


@rules("cumsum")
def _cumulative_sum(call: Call, input: Symbolic, dim: int) -> Symbolic:
    return s.cumulative_sum(input, dim)


@rules("diff")
def _difference(call: Call, input: Symbolic, dim: int = -1, prepend: Operand | None = None) -> Symbolic:
    x = input if prepend is None else s.cat([prepend, input], dim)
    return s.elementwise("subtract", s.narrow(x, dim, slice(1, None)), s.narrow(x, dim, slice(-1)))


@rules("lerp")
def _lerp(call: Call, input: Value, end: Value, weight: Value) -> Operand:
    return _plus(_operand(input), _times(_plus(_operand(end), _times(_operand(input), -1)), weight))


@rules("addcmul")
def _addcmul(call: Call, input: Operand, tensor1: Operand, tensor2: Operand, value: float = 1) -> Operand:
    return _plus(input, _times(_times(tensor1, tensor2), value))


@rules("eq", "ne", "gt", "ge", "lt", "le")
def _compare(call: Call, input: Symbolic, other: float) -> Symbolic:
    """A test of token ids, such as for padding, is a table of zeros and ones."""
    if not isinstance(input, Symbolic) or not vocabulary(input.node):
        raise Unsupported("compares values")
    table = getattr(operator, call.function)(np.arange(vocabulary(input.node)), float(other))
    return s.embedding(input, table[:, None], "mask").reshape(input.shape)


@rules("where")
def _where(call: Call, condition: Operand, input: Value, other: Value) -> Operand:
    chosen, rest = (_operand(v) if isinstance(v, Symbolic) else _finite(v) for v in (input, other))
    if not isinstance(condition, Symbolic):
        mask = align([chosen if isinstance(chosen, Symbolic) else rest, condition])[1].node
        values = set(constant_value(mask))
        kept = chosen if values == {1} else rest
        if len(values) == 1 and isinstance(kept, Symbolic):
            return s.expand(kept, tuple(call.result.shape))
        condition = condition.astype(float)
    return _plus(_times(chosen, condition), _times(rest, _plus(_times(condition, -1), np.ones(()))))


@rules("masked_fill")
def _masked_fill(call: Call, input: Operand, mask: Operand, value: float) -> Operand:
    return _where(call, mask, value, input)


@rules("clamp", "clip", "clamp_min")
def _clamp(call: Call, input: Symbolic, min: Value | None = None, max: Value | None = None) -> Symbolic:
    if min is not None:
        input = s.elementwise("maximum", input, _operand(min))
    return input if max is None else s.elementwise("minimum", input, _operand(max))


@rules("clamp_max")
def _clamp_max(call: Call, input: Symbolic, max: Value) -> Symbolic:
    return _clamp(call, input, None, max)


@rules("nan_to_num")
def _finite_already(call: Call, input: Symbolic, *args: Any, **kwargs: Any) -> Symbolic:
    return input  # the runtime refuses inputs that are not finite


@rules("relu", "relu6", "sigmoid", "tanh", "exp", "silu", "mish", "selu", "abs", "softsign", "log_sigmoid")
@rules(*_SPELLINGS)
def _activation(call: Call, input: Symbolic, inplace: bool = False) -> Symbolic:
    return s.activation(input, _SPELLINGS.get(call.function, call.function))


@rules("leaky_relu")
def _leaky_relu(call: Call, input: Symbolic, negative_slope: float = 0.01, inplace: bool = False) -> Symbolic:
    return s.activation(input, "leaky_relu", negative_slope)


@rules("rrelu")
def _rrelu(call: Call, input: Symbolic, lower: float, upper: float, **flags: bool) -> Symbolic:
    return s.activation(input, "leaky_relu", (lower + upper) / 2)


@rules("prelu")
def _prelu(call: Call, input: Symbolic, weight: Operand) -> Operand:
    return s.prelu(input, weight.reshape((-1,) + (1,) * (input.ndim - 2)))


@rules("elu")
def _elu(call: Call, input: Symbolic, alpha: float = 1.0, inplace: bool = False) -> Symbolic:
    return s.activation(input, "elu", alpha)


@rules("celu")
def _celu(call: Call, input: Symbolic, alpha: float = 1.0, inplace: bool = False) -> Operand:
    return _times(s.activation(s.elementwise("divide", input, np.asarray(alpha)), "elu"), alpha)


@rules("gelu")
def _gelu(call: Call, input: Symbolic, approximate: str = "none") -> Symbolic:
    return s.activation(input, "gelu_tanh" if approximate == "tanh" else "gelu")


@rules("hardtanh")
def _hardtanh(
    call: Call, input: Symbolic, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Symbolic:
    return _clamp(call, input, min_val, max_val)


@rules("softplus")
def _softplus(call: Call, input: Symbolic, beta: float = 1.0, threshold: float = 20.0) -> Operand:
    return _times(s.activation(s.elementwise("multiply", input, np.asarray(beta)), "softplus"), 1 / beta)


@rules("glu")
def _glu(call: Call, input: Symbolic, dim: int = -1) -> Operand:
    value, gate = s.split(input, dim, [input.shape[dim] // 2] * 2)
    return _times(value, s.activation(gate, "sigmoid"))


@rules("softmax", "log_softmax")
def _softmax(call: Call, input: Symbolic, dim: int | None = None, *args: Any, **kwargs: Any) -> Symbolic:
    axis = int(input.ndim not in (1, 3)) if dim is None else dim  # PyTorch's own default
    return s.softmax(input, axis, call.function == "log_softmax", call.layer)


@rules("normalize")
def _unit_length(
    call: Call, input: Symbolic, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: None = None
) -> Operand:
    if p != 2:
        raise Unsupported(f"normalises by the {p:g}-norm")
    size = input.shape[dim]
    unit = s.over_features(input, [dim], lambda v: Normalize((v,), eps**2 / size, False), "normalises")
    return _times(unit.move(-1, dim), size**-0.5)


@rules(*_REDUCTIONS)
def _reduce(call: Call, input: Symbolic, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    kind, other = _REDUCTIONS[call.function], options.get("other", dim)
    if isinstance(other, Symbolic | np.ndarray):
        return s.elementwise("maximum" if kind == "max" else "minimum", input, other)
    reduced = s.reduce(input, kind, range(input.ndim) if dim is None else spread((dim,)), keepdim)
    if isinstance(call.result, tuple):
        return reduced, Unsupported("uses the position of the largest or smallest value")
    return reduced


@rules("matmul", "mm", "bmm", "mv", "rmatmul")
def _matmul(call: Call, input: Operand, *others: Operand, **named: Operand) -> Symbolic:
    operands = _as_weights([input, *others, *named.values()])
    left, right = operands[::-1] if call.function == "rmatmul" else operands
    return s.matmul(left, right, call.layer)


@rules("addmm", "baddbmm")
def _add_product(call: Call, input: Operand, left: Operand, right: Operand) -> Operand:
    return _plus(_matmul(call, left, right), input)


@rules("einsum")
def _einsum(call: Call, equation: str, *operands: Any) -> Symbolic:
    given = operands[0] if isinstance(operands[0], list | tuple) else operands
    return s.einsum(equation, _as_weights(given), call.layer)


def _operand(value: Value) -> Operand:
    if not isinstance(value, Symbolic):
        return layers.floats(value)
    if vocabulary(value.node):
        raise Unsupported("does arithmetic on token ids")
    return value


def _finite(value: Value) -> Operand:
    return layers.floats(np.clip(np.asarray(value, float), -MASK_LIMIT, MASK_LIMIT))


def _plus(left: Operand, right: Operand) -> Operand:
    if isinstance(left, Symbolic) or isinstance(right, Symbolic):
        return s.elementwise("add", left, right)
    return np.asarray(left + right)


def _times(left: Operand, right: Value) -> Operand:
    if isinstance(left, Symbolic) or isinstance(right, Symbolic):
        return s.elementwise("multiply", left, _operand(right))
    return np.asarray(left * right)


def _as_step_count(total: Symbolic, divisor: Operand) -> Symbolic | None:
    """In x.sum(1) / x.size(1), the divisor stands for each sequence's length."""
    for node in ancestors([total.node]):
        if isinstance(node, Reduce) and node.kind == "sum":
            if not np.allclose(np.asarray(divisor), total.run.steps(node.source.clock)):
                return None
            return total.run.tensor(Reduce(node.sources, "count"), (1,) * total.ndim)
    return None


def _as_weights(operands: Sequence[Operand]) -> list[Operand]:
    """Constants that were repeated for each sequence are weights again when they meet the data."""
    if all(not isinstance(x, Symbolic) or x.node.clock is None for x in operands):
        return list(operands)
    return [
        constant_value(x.node)[x.columns] if isinstance(x, Symbolic) and x.node.clock is None else x
        for x in operands
    ]
