"""Masks: 1 at each step that counts and 0 at each that does not, wherever in a sequence they stand."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.nodes import Delay, Embedding, Input, Node
from edge_gru_export.tracing.maths import activation, elementwise
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.statistics import reduce
from edge_gru_export.tracing.tensor import Symbolic, pointwise

_PAST_ONE = 2.0**126  # takes the smallest normal float32 to 1
_SMALLEST_VALUE = 2.0**-55  # whose neighbours lie 2**-80 or more away


def any_differs(x: Symbolic, value: float, name: str = "") -> Symbolic:
    """Whether any feature on the last axis is not `value`. Only what is never rounded can be compared."""
    value, node = float(np.float32(value)), x.vector()
    if x.columns.size != x.axes[-1] or not np.isfinite(value):
        raise Unsupported(f"compares something other than a step's features with {value:g}")
    if isinstance(node, Embedding):
        table = layers.floats((node.table != value).any(1, keepdims=True))
        return x.run.tensor(Embedding(node.sources, table, name=name), x.axes[:-1])
    if not (isinstance(x.node, Input) and x.node.exact):
        raise Unsupported(f"looks for exactly {value:g} in computed values, which rounding blurs")
    if 0 < abs(value) < _SMALLEST_VALUE:
        raise Unsupported(f"looks for exactly {value:g}, which is too near to 0 to tell from its neighbours")
    distance = reduce(activation(pointwise(x, lambda v: layers.affine(v, 1, -value)), "abs"), "max", [-1])
    same = activation(pointwise(distance, lambda v: layers.affine(v, -_PAST_ONE, 1)), "relu")
    return pointwise(same, lambda v: layers.affine(v, -1, 1, name))


def masked_mean(x: Symbolic, mask: Symbolic, axis: int, keepdims: bool, name: str = "") -> Symbolic:
    """Zero where no step counts."""
    total, count = (
        reduce(part, "sum", [axis], keepdims) for part in (elementwise("multiply", x, mask), mask)
    )
    return elementwise("divide", total, elementwise("maximum", count, np.array(1.0)), name)


def has_begun(mask: Node, reverse: bool) -> Node:
    """1 from the first step that counts, in the order of the scan."""
    assert mask.clock is not None
    earlier = Delay((), 1, mask.clock, 1, reverse, "mask")
    begun = layers.combine("maximum", earlier, mask)
    earlier.connect(begun)
    return begun
