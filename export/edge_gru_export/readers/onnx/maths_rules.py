"""ONNX's spellings of arithmetic, activations and reductions."""

from __future__ import annotations

from functools import partial
from typing import Any

from edge_gru_export import tracing as s
from edge_gru_export.readers.onnx.operator_call import OperatorCall
from edge_gru_export.tracing import Operand, Symbolic, Unsupported, integers

# ONNX's name for each, with ours and the default alpha and beta of those that have them.
ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "Abs": ("abs", ()),
    "Celu": ("celu", (1.0,)),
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
    "Swish": ("silu", (1.0,)),
    "Tanh": ("tanh", ()),
}
_RELATIONS = {"Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le", "Equal": "eq"}
_SOFTMAX_ALONG_ONE_AXIS = 13  # the operator set; earlier ones take all axes from `axis` on together


def _activation(kind: str, defaults: tuple[float, ...]) -> s.Rule:
    settings: dict[str, Any] = dict(zip(("alpha", "beta"), defaults, strict=False))
    return partial(s.activation, kind=kind, **settings)


def _gemm(
    a: Operand,
    b: Operand,
    c: Any = None,
    *,
    name: str,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Operand:
    a, b = (x.transpose(1, 0) if flag else x for x, flag in ((a, transA), (b, transB)))
    return s.add_product(a, b, c, alpha, beta, name)


def _reduction(operation: s.Rule) -> s.Rule:
    def rule(
        x: Symbolic, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0, *, name: str
    ) -> Any:
        return operation(x, integers(axes) or (() if noop_with_empty_axes else None), bool(keepdims), name)

    return rule


def _comparison(relation: str) -> s.Rule:
    return lambda left, right: s.compare(left, relation, right)


def _cumulative_sum(x: Symbolic, axis: Operand, exclusive: int = 0, reverse: int = 0) -> Symbolic:
    if exclusive or reverse:
        raise Unsupported("is exclusive or reversed")
    return s.cumulative_sum(x, *integers(axis))


def _softmax(log: bool, x: Symbolic, axis: int | None = None, *, call: OperatorCall) -> Symbolic:
    if call.program.opset >= _SOFTMAX_ALONG_ONE_AXIS:
        return s.softmax(x, -1 if axis is None else axis, log, call.layer)
    leading = x.shape[: 1 if axis is None else axis]
    return s.softmax(x.reshape([*leading, -1]), -1, log, call.layer).reshape(x.shape)


RULES: dict[str, s.Rule] = {
    "Add": s.add_mask,
    "Sum": s.add,
    "Sub": s.subtract,
    "Mul And": s.multiply,
    "Div": s.divide,
    "Max Or": s.maximum,
    "Min": s.minimum,
    "Mean": s.average,
    "Neg": s.COMMON_RULES["negative"],
    "Not": lambda x: s.subtract(1, x),
    "Pow": s.power,
    **{name: s.COMMON_RULES[name.lower()] for name in ("Reciprocal", "Sqrt", "Log")},
    **{name: partial(s.activation, kind=name.lower()) for name in ("Sin", "Cos", "Sign")},
    **{name: _comparison(relation) for name, relation in _RELATIONS.items()},
    "Clip": lambda x, min=None, max=None, *, name: s.clip(x, min, max, name),
    "Where": s.where,
    **{operator: _activation(*entry) for operator, entry in ACTIVATIONS.items()},
    "Gelu": lambda x, approximate=None, *, name: s.activation(x, "gelu", approximate, name=name),
    "Selu": lambda x, alpha=None, gamma=None, *, name: s.activation(x, "selu", alpha, gamma, name),
    "PRelu": s.prelu,
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    "ReduceSum": _reduction(lambda x, *along: s.reduce(x, "sum", *along)),
    "ReduceMean": _reduction(lambda x, *along: s.reduce(x, "mean", *along)),
    "ReduceMax": _reduction(lambda x, *along: s.reduce(x, "max", *along)),
    "ReduceMin": _reduction(lambda x, *along: s.reduce(x, "min", *along)),
    "ReduceSumSquare": _reduction(lambda x, *along: s.reduce(s.power(x, 2), "sum", *along)),
    "ReduceL1": _reduction(lambda x, *along: s.norm(x, 1, *along)),
    "ReduceL2": _reduction(lambda x, *along: s.norm(x, 2, *along)),
    "CumSum": _cumulative_sum,
    "MatMul": s.matmul,
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation, name: s.einsum(equation, operands, name),
}
