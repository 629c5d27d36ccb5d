"""PyTorch's spellings of arithmetic, activations and reductions."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from edge_gru_export import tracing as s
from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import length_on
from edge_gru_export.graph.nodes import Combine, Node, Reduce
from edge_gru_export.readers.pytorch.function_call import FunctionCall
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, Value
from edge_gru_export.tracing.ancestry import ancestors
from edge_gru_export.tracing.indexing import FromEnd
from edge_gru_export.tracing.tensor import stored

_ACTIVATIONS = {kind: kind for kind in layers.ACTIVATION_SETTINGS} | {
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
    "special_expit": "sigmoid",
    "absolute": "abs",
}


def _activation(kind: str, x: Symbolic, *values: Any, name: str, **named: Any) -> Symbolic:
    keys = list(layers.ACTIVATION_SETTINGS[kind])[len(values) :]
    alpha, beta, *_ = *values, *(named.pop(key, None) for key in keys), None, None
    if named:
        raise Unsupported(f"has the setting {next(iter(named))}")
    return s.activation(x, kind, alpha, beta, name)


def _rrelu(x: Symbolic, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Symbolic:
    if training:
        raise Unsupported("draws its slopes at random even in eval mode")
    return s.activation(x, "leaky_relu", (lower + upper) / 2)


def _divide(x: Value, other: Value, rounding_mode: str | None = None) -> Operand:
    """In x.sum(1) / x.size(1), the divisor stands for each sequence's length."""
    if rounding_mode:
        raise Unsupported("rounds a quotient")
    if isinstance(x, Symbolic) and not isinstance(other, Symbolic):
        total = next((n for n in ancestors([x.node]) if isinstance(n, Reduce) and n.kind == "sum"), None)
        if total and np.allclose(other, x.run.steps(total.source.clock)) and _is_length(other, total.source):
            other = s.step_count(x.run.tensor(total.source, [total.width]))
    return s.divide(x, other)


def _is_length(divisor: Value, summed: Node) -> bool:
    """The 5 in x[:, -5:].sum(1) / 5 stays 5 where there are fewer steps."""
    sizes = length_on(summed.clock, lambda _: 2**20), length_on(summed.clock, lambda _: 2**22)
    return isinstance(divisor, FromEnd) or bool(sizes[0] != sizes[1])


def _add(x: Value, other: Value, alpha: float = 1, *, call: FunctionCall) -> Operand:
    return s.maximum(x, other) if call.result.dtype is torch.bool else s.add_mask(x, s.multiply(other, alpha))


def _of_flags(
    kind: s.Reduction, x: Symbolic, axis: Any = None, keepdims: bool = False, *, call: FunctionCall
) -> Symbolic:
    return s.reduce(x if call.given_type is torch.bool else s.compare(x, "ne", 0), kind, axis, keepdims)


def _exponential(x: Symbolic, base: Value) -> Symbolic:
    if (stored(base, "base") <= 0).any():
        raise Unsupported("takes powers of a base that is not positive")
    return s.activation(s.elementwise("multiply", x, np.log(stored(base))), "exp")


def _log_sum_exp(x: Symbolic, axis: Any, keepdims: bool = False) -> Operand:
    largest = s.reduce(x, "max", axis, True)
    total = s.reduce(s.activation(s.elementwise("subtract", x, largest), "exp"), "sum", axis, keepdims)
    return s.add(s.logarithm(total), largest.reshape(total.shape))


def _cosine(x1: Operand, x2: Operand, axis: int = 1, epsilon: float = 1e-8) -> Symbolic:
    axis -= max(x1.ndim, x2.ndim) * (axis >= 0)
    first, second = (
        s.unit_length(x, 2, axis, epsilon)
        if isinstance(x, Symbolic)
        else x / np.maximum(np.linalg.norm(x, 2, axis, True), epsilon)
        for x in (x1, x2)
    )
    return s.reduce(s.elementwise("multiply", first, second), "sum", axis)


def _bilinear(x: Symbolic, other: Operand, weight: Operand, bias: Any = None, *, name: str) -> Operand:
    halfway = s.einsum("...i,oij->...oj", [x, weight], name)
    return s.add(s.einsum("...oj,...j->...o", [halfway, other], name), 0 if bias is None else bias)


def _nan_to_num(x: Symbolic, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Symbolic:
    """The runtime refuses inputs that are not finite, so only a division can make such a value."""
    divisors = (n.sources[1] for n in ancestors([x.node]) if isinstance(n, Combine) and n.kind == "divide")
    if (nan, posinf, neginf) != (0, None, None) and any(divisor.clock for divisor in divisors):
        raise Unsupported("gives a value of its own to a division by zero")
    return x


def _extreme(
    kind: s.Reduction, x: Symbolic, axis: Any = None, keepdims: bool = False, other: Any = None
) -> Any:
    if isinstance(other := axis if other is None else other, Symbolic | np.ndarray):
        return (s.maximum if kind == "max" else s.minimum)(x, other)
    return s.reduce(x, kind, axis, keepdims), Unsupported(
        "uses the position of the largest or smallest value"
    )


def _reduce(kind: s.Reduction, x: Symbolic, axis: Any = None, keepdims: bool = False) -> Symbolic:
    return s.reduce(x, kind, axis, keepdims)


def _variance(
    x: Symbolic,
    axis: Any = None,
    unbiased: bool = True,
    keepdims: bool = False,
    correction: float | None = None,
) -> Symbolic:
    return s.variance(x, axis, unbiased if correction is None else correction, keepdims)


def _deviation(*args: Any, **settings: Any) -> Symbolic:
    return s.square_root(_variance(*args, **settings))


def _with_mean(
    spread: s.Rule, x: Symbolic, axis: Any = None, *args: Any, **settings: Any
) -> tuple[Symbolic, Symbolic]:
    first: Symbolic = spread(x, axis, *args, **settings)
    return first, s.reduce(x, "mean", axis).reshape(first.shape)


def _norm(x: Symbolic, p: Any = 2, axis: Any = None, keepdims: bool = False, ord: Any = None) -> Symbolic:
    return s.norm(x, 2 if (ord or p) in (None, "fro") else p if ord is None else ord, axis, keepdims)


def _matrix_or_vector_norm(
    x: Symbolic, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Symbolic:
    if ord not in (None, "fro") and np.size(axis) > 1:
        raise Unsupported(f"takes the {ord}-norm of a matrix")
    return _norm(x, ord, axis, keepdims)


def _difference(x: Symbolic, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Symbolic:
    joined = s.cat([part for part in (prepend, x, append) if part is not None], axis)
    return reduce(s.difference, [axis] * n, joined)


def _softmax(log: bool, x: Symbolic, axis: int | None = None, *, name: str) -> Symbolic:
    return s.softmax(x, int(x.ndim not in (1, 3)) if axis is None else axis, log, name)  # PyTorch's default


def _einsum(equation: str, *operands: Any, name: str) -> Symbolic:
    return s.einsum(equation, operands[0] if isinstance(operands[0], list | tuple) else operands, name)


RULES: dict[str, s.Rule] = {
    "add radd": _add,
    "sub subtract": lambda x, other, alpha=1: s.subtract(x, s.multiply(other, alpha)),
    "rsub": lambda x, other, alpha=1: s.subtract(other, s.multiply(x, alpha)),
    "mul multiply rmul and logical_and": lambda x, other: s.multiply(x, other),
    "div divide truediv true_divide": _divide,
    "rdiv rtruediv": lambda x, other: _divide(other, x),
    "maximum or logical_or": lambda x, other: s.maximum(x, other),
    "minimum": lambda x, other: s.minimum(x, other),
    "neg": s.COMMON_RULES["negative"],
    "invert logical_not bitwise_not": lambda x: s.subtract(1, x),
    "pow": lambda x, exponent: s.power(x, exponent) if isinstance(x, Symbolic) else _exponential(exponent, x),
    "rpow": _exponential,
    "expm1": lambda x: s.subtract(s.activation(x, "exp"), 1),
    **s.COMMON_RULES,
    "hypot": lambda x, other: s.hypot(x, other),
    "lerp": s.lerp,
    "addcmul": lambda x, tensor1, tensor2, value=1: s.add(x, s.multiply(tensor1, tensor2, value)),
    "clamp clip clamp_min": lambda x, min=None, max=None: s.clip(x, min, max),
    "clamp_max": lambda x, max: s.clip(x, None, max),
    "nan_to_num": _nan_to_num,
    "eq ne gt ge lt le": lambda x, other, *, call: s.compare(x, call.function, other),
    "where": lambda condition, x, other: s.where(condition, x, other),
    "threshold": lambda x, threshold, value: s.where(s.compare(x, "gt", threshold), x, value),
    "masked_fill": lambda x, mask, value: s.where(mask, value, x),
    **{spelling: partial(_activation, kind) for spelling, kind in _ACTIVATIONS.items()},
    "rrelu": _rrelu,
    "prelu": lambda x, weight: s.prelu(x, weight.reshape((-1,) + (1,) * (x.ndim - 2))),
    "glu": s.glu,
    "softmax": partial(_softmax, False),
    "log_softmax": partial(_softmax, True),
    "normalize": lambda x, p=2, axis=1, epsilon=1e-12: s.unit_length(x, p, axis, epsilon),
    "sum": partial(_reduce, "sum"),
    "mean": partial(_reduce, "mean"),
    "max amax": partial(_extreme, "max"),
    "min amin": partial(_extreme, "min"),
    "any": partial(_of_flags, "max"),
    "all": partial(_of_flags, "min"),
    "logsumexp": _log_sum_exp,
    "var": _variance,
    "std": _deviation,
    "var_mean": partial(_with_mean, _variance),
    "std_mean": partial(_with_mean, _deviation),
    "cosine_similarity": _cosine,
    "bilinear": _bilinear,
    "norm linalg_vector_norm": _norm,
    "linalg_norm": _matrix_or_vector_norm,
    "cumsum": s.cumulative_sum,
    "diff": _difference,
    "matmul mv": lambda x, other, *, name: s.matmul(x, other, name),
    "mm bmm": lambda x, mat2, *, name: s.matmul(x, mat2, name),
    "rmatmul": lambda x, other, *, name: s.matmul(other, x, name),
    "addmm baddbmm": lambda x, a, b, *, name, beta=1, alpha=1: s.add_product(a, b, x, alpha, beta, name),
    "einsum": _einsum,
}
