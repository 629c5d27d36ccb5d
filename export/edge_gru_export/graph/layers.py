"""Builds the layers that stand around a recurrent cell from the graph's few kinds of node."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock, is_sequence
from edge_gru_export.graph.functions import ACTIVATIONS
from edge_gru_export.graph.nodes import (
    Activation,
    Affine,
    Array,
    Combine,
    CombineKind,
    Concat,
    Constant,
    Delay,
    Dense,
    MatMul,
    Node,
    Normalize,
    Rectify,
    Reduce,
    Repeat,
    Sine,
    Slice,
    Window,
)
from edge_gru_kernels.errors import EdgeGruError

# Every activation, with the settings that `activation` takes as alpha and beta. PyTorch's names and defaults.
ACTIVATION_SETTINGS: dict[str, dict[str, float | str]] = {
    **{
        kind: {}
        for kind in (
            *ACTIVATIONS,
            "relu6",
            "hard_swish",
            "softsign",
            "log_sigmoid",
            "abs",
            "sign",
            "sin",
            "cos",
        )
    },
    "celu": {"alpha": 1.0},
    "elu": {"alpha": 1.0},
    "gelu": {"approximate": "none"},
    "hard_sigmoid": {"slope": 1 / 6, "offset": 0.5},
    "hardtanh": {"min_val": -1.0, "max_val": 1.0},
    "leaky_relu": {"negative_slope": 0.01},
    "selu": {"alpha": 1.6732632423543772, "scale": 1.0507009873554805},
    "silu": {"beta": 1.0},
    "softplus": {"beta": 1.0, "threshold": 20.0},
}
_LINEAR_SOFTPLUS = 10  # from here on, softplus differs from its input by less than 5e-5


def floats(values: ArrayLike) -> Array:
    return np.asarray(values, np.float64)


def constant(value: ArrayLike) -> Node:
    return Constant((), floats(value).reshape(-1))


def dense(
    x: Node, weight: ArrayLike, bias: ArrayLike | None = None, name: str = "", gates: tuple[str, ...] = ()
) -> Node:
    """`weight` is (outputs, inputs)."""
    matrix = floats(weight)
    return Dense((x,), matrix, np.zeros(len(matrix)) if bias is None else floats(bias), gates, name=name)


def affine(x: Node, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0, name: str = "") -> Node:
    vectors = [floats(vector).reshape(-1) for vector in (scale, shift)]
    if wrong := [len(vector) for vector in vectors if len(vector) not in (1, x.width)]:
        raise EdgeGruError(
            f"Layer '{name}' takes {wrong[0]} features but gets {x.width}. Check the order of the layers."
        )
    return Affine((x,), np.broadcast_to(vectors[0], x.width), np.broadcast_to(vectors[1], x.width), name=name)


def combine(kind: CombineKind, left: Node, right: Node, name: str = "") -> Node:
    return Combine(_on_one_clock((left, right)), kind, name=name)


def matmul(left: Node, right: Node, rows: int, depth: int, columns: int, name: str = "") -> Node:
    return MatMul(_on_one_clock((left, right)), rows, depth, columns, name=name)


def concat(parts: Sequence[Node], name: str = "") -> Node:
    return parts[0] if len(parts) == 1 else Concat(_on_one_clock(parts), name=name)


def columns(x: Node, start: int, stop: int) -> Node:
    return x if (start, stop) == (0, x.width) else Slice((x,), start, stop)


def by_step(values: ArrayLike, clock: Clock) -> Node:
    """One of the values at each step, in turn: they start a state that is rotated."""
    start = constant(values)
    if start.width == 1:
        return start
    ring = Delay((start,), start.width, clock, group="position")
    first = columns(ring, 0, 1)
    ring.connect(concat([columns(ring, 1, ring.width), first]))
    return first


def split(x: Node, count: int) -> list[Node]:
    width = x.width // count
    return [columns(x, part * width, (part + 1) * width) for part in range(count)]


def clip(x: Node, low: float | None, high: float | None, name: str = "") -> Node:
    if low is not None and np.isfinite(low):
        x = combine("maximum", x, constant(low), name)
    if high is not None and np.isfinite(high):
        x = combine("minimum", x, constant(high), name)
    return x


def activation(x: Node, kind: str, alpha: Any = None, beta: Any = None, name: str = "") -> Node:
    """Any of ACTIVATION_SETTINGS, or ONNX's scaled tanh. Most are built from the few that the runtime has."""
    alpha_default, beta_default, *_ = *ACTIVATION_SETTINGS.get(kind, {}).values(), None, None
    alpha, beta = alpha_default if alpha is None else alpha, beta_default if beta is None else beta

    def leaky(curve: Node) -> Node:
        return combine("add", affine(Activation((x,), "relu"), 1 - floats(alpha)), affine(curve, alpha), name)

    def stretched(curve: str, inner: ArrayLike, outer: ArrayLike) -> Node:
        return affine(activation(affine(x, inner), curve), outer, name=name)

    match kind:
        case "identity":
            return x
        case "relu6":
            return clip(x, 0, 6, name)
        case "hardtanh":
            return clip(x, alpha, beta, name)
        case "hard_sigmoid":
            return clip(affine(x, alpha, beta), 0, 1, name)
        case "hard_swish":
            return combine("multiply", x, activation(x, "hard_sigmoid"), name)
        case "leaky_relu":  # PReLU too: alpha may be a vector
            return Rectify((x,), np.broadcast_to(floats(alpha), x.width), name=name)
        case "elu" if alpha != 1:
            return leaky(Activation((x,), "elu"))
        case "celu":
            return stretched("elu", 1 / floats(alpha), alpha)
        case "selu":
            return affine(activation(x, "elu", alpha), beta, name=name)
        case "gelu" if alpha != "none":
            return activation(x, f"gelu_{alpha}", name=name)
        case "softplus" if beta < _LINEAR_SOFTPLUS:
            raise EdgeGruError(
                f"Layer '{name}' is a softplus that jumps at threshold={beta:g}. Use the default."
            )
        case "silu" | "softplus" if alpha != 1:
            return stretched(kind, alpha, 1 / floats(alpha))
        case "scaled_tanh":
            return stretched("tanh", beta, alpha)
        case "log_sigmoid":
            return stretched("softplus", -1, -1)
        case "abs":
            return activation(x, "leaky_relu", -1, name=name)
        case "sign":
            return combine("subtract", activation(x, "step"), activation(affine(x, -1), "step"), name)
        case "sin" | "cos":
            return Sine((x,), np.pi / 2 * (kind == "cos"), name=name)
        case "softsign":
            return combine("divide", x, affine(activation(x, "abs"), 1, 1), name)
    for known in ACTIVATIONS:
        if kind == known:
            return Activation((x,), known, name=name)
    raise EdgeGruError(f"Layer '{name}' uses the activation '{kind}', which edge-gru lacks. Use another.")


def batch_norm(
    x: Node,
    mean: ArrayLike,
    variance: ArrayLike,
    weight: ArrayLike = 1.0,
    bias: ArrayLike = 0.0,
    epsilon: float = 1e-5,
    name: str = "",
) -> Node:
    scale = floats(weight) / np.sqrt(floats(variance) + epsilon)
    return affine(x, scale, floats(bias) - floats(mean) * scale, name)


def layer_norm(
    x: Node,
    weight: ArrayLike = 1.0,
    bias: ArrayLike = 0.0,
    epsilon: float = 1e-5,
    centre: bool = True,
    name: str = "",
) -> Node:
    return affine(Normalize((x,), epsilon, centre, name=name), weight, bias, name)


def max_pool(window: Window, name: str = "") -> Node:
    """Give a padded window "replicate" padding, which without dilation cannot change a maximum."""
    return reduce(lambda a, b: combine("maximum", a, b, name), split(window, window.kernel))


def average_pool(window: Window, name: str = "") -> Node:
    """Padding counts towards the average."""
    total = reduce(lambda a, b: combine("add", a, b), split(window, window.kernel))
    return affine(total, 1 / window.kernel, name=name)


def mean_over_time(x: Node, name: str = "") -> Node:
    return combine("divide", Reduce((x,), "sum", name=name), Reduce((x,), "count", name=name), name)


def softmax_over_time(x: Node, name: str = "") -> Node:
    weights = Activation((combine("subtract", x, Reduce((x,), "max", name=name)),), "exp")
    return combine("divide", weights, Reduce((weights,), "sum", name=name), name)


def _on_one_clock(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Repeats values per sequence at every step of the sequences beside them."""
    clock = next((node.clock for node in nodes if is_sequence(node.clock)), None)
    if clock is None:
        return tuple(nodes)
    return tuple(Repeat((node,), clock) if node.clock == PER_SEQUENCE else node for node in nodes)
