"""Tensor operations that a Functional model records: keras.ops in Keras 3, and TensorFlow's in Keras 2."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.nodes import Padding
from edge_gru_export.readers.keras import activations
from edge_gru_export.readers.keras.use import Use

TENSORFLOW_LAYERS = ("TFOpLambda", "SlicingOpLambda")


def apply_operation(use: Use) -> s.Symbolic:
    # The function's name is only compared with the table's; it is never looked up.
    called = use.get("function", use.layer.kind)
    rule = RULES.get(called.rpartition(".")[2].lower().removeprefix("reduce_").replace("_", ""))
    if rule is None:
        raise use.layer.refuse(f"computes {called}, which edge-gru cannot run")
    given = {**use.layer.config, **use.kwargs}
    settings = {
        key: given[key] for key in inspect.signature(rule).parameters if key in given and key != "name"
    }
    use.honoured.update(settings)
    try:
        result: s.Symbolic = s.apply_rule(rule, use.args, settings, use=use, name=use.name)
    except TypeError as error:
        raise s.Unsupported(f"calls {called} with arguments of an unusual kind") from error
    return result


def _binary(operation: s.Rule) -> s.Rule:
    return lambda x, y, *, name: operation(x, y, name=name)


def _reduce(
    kind: s.Reduction, x: s.Symbolic, axis: Any = None, keepdims: bool = False, *, name: str
) -> s.Symbolic:
    return s.reduce(x, kind, axis, keepdims, name)


def _activation(spelling: str, x: s.Symbolic, *, use: Use) -> s.Symbolic:
    return s.pointwise(x, activations.function(use, spelling, use.name))


def _gelu(x: s.Symbolic, approximate: bool | None = None, *, use: Use) -> s.Symbolic:
    is_approximate = use.layer.kind not in TENSORFLOW_LAYERS if approximate is None else approximate
    return s.activation(x, "gelu_tanh" if is_approximate else "gelu", name=use.name)


def _pad(
    x: s.Symbolic,
    paddings: Any = None,
    pad_width: Any = None,
    mode: str = "constant",
    constant_values: Any = None,
) -> s.Symbolic:
    if mode.lower() not in ("constant", "reflect"):
        raise s.Unsupported(f"pads in the mode '{mode}'")
    padding: Padding = "reflect" if mode.lower() == "reflect" else "zeros"
    for axis, (before, after) in enumerate(np.broadcast_to(paddings or pad_width, (x.ndim, 2)).tolist()):
        x = s.pad(x, axis, before, after, padding, constant_values or 0)
    return x


# In lower case, with no underscores. A rule takes the function's arguments, and may take `name` and `use`.
RULES = s.spellings(
    {
        "add": _binary(s.add),
        "subtract": _binary(s.subtract),
        "multiply": _binary(s.multiply),
        "divide truediv truedivide": _binary(s.divide),
        "maximum": _binary(s.maximum),
        "minimum": _binary(s.minimum),
        "pow power": lambda x, y: s.power(x, y),
        **s.COMMON_RULES,
        **{kind: partial(s.activation, kind=kind) for kind in ("sin", "cos", "sign")},
        "greater": lambda x, y: s.compare(x, "gt", y),
        "less": lambda x, y: s.compare(x, "lt", y),
        "where": lambda condition, x1, x2: s.where(condition, x1, x2),
        "clip": lambda x, x_min, x_max, *, name: s.clip(x, x_min, x_max, name),
        "notequal": lambda x, y: s.compare(x, "ne", y),
        **{spelling.replace("_", ""): partial(_activation, spelling) for spelling in activations.KINDS},
        "exp": partial(_activation, "exponential"),
        "abs absolute": lambda x, *, name: s.activation(x, "abs", name=name),
        "elu": lambda x, alpha=1.0, *, name: s.activation(x, "elu", alpha, name=name),
        "celu": lambda x, alpha=1.0, *, name: s.activation(x, "celu", alpha, name=name),
        "gelu": _gelu,
        "leakyrelu": lambda x, alpha=0.2, negative_slope=None, *, name: s.activation(
            x, "leaky_relu", alpha if negative_slope is None else negative_slope, name=name
        ),
        "softmax": lambda x, axis=-1, *, name: s.softmax(x, axis, False, name),
        "logsoftmax": lambda x, axis=-1, *, name: s.softmax(x, axis, True, name),
        "sum": partial(_reduce, "sum"),
        "mean": partial(_reduce, "mean"),
        "max amax": partial(_reduce, "max"),
        "min amin": partial(_reduce, "min"),
        "var variance": lambda x, axis=None, keepdims=False: s.variance(x, axis, 0, keepdims),
        "std": lambda x, axis=None, keepdims=False: s.square_root(s.variance(x, axis, 0, keepdims)),
        "cumsum": s.cumulative_sum,
        "getitem": lambda x, slice_spec: s.index(
            x, slice_spec if isinstance(slice_spec, list) else [slice_spec]
        ),
        "concat concatenate": lambda parts, axis=0: s.cat(parts, axis),
        "stack": lambda parts, axis=0: s.stack(parts, axis),
        "reshape": lambda x, shape=None, newshape=None: x.reshape(shape or newshape),
        "pad": _pad,
        "expanddims": s.Symbolic.unsqueeze,
        "squeeze": lambda x, axis=None: x.squeeze(axis),
        "transpose": lambda x, perm=None, axes=None: x.permute(perm or axes),
    }
)
