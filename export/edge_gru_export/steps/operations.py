"""Builds the steps that have no weights."""

from __future__ import annotations

from typing import cast

import numpy as np

from edge_gru_export import limits
from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import PER_SEQUENCE, InputClock
from edge_gru_export.graph.nodes import Array, CombineKind, Input, Node, Reduce, ReduceKind, Softmax
from edge_gru_export.steps.language import Step
from edge_gru_export.steps.vocabulary import ARITHMETIC, POOLS, SETTINGS, SOFTMAXES
from edge_gru_export.tracing.maths import with_constant
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import Run, Symbolic
from edge_gru_export.tracing.windows import pool
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

_ANY_LENGTH = 2**40  # stands for the input's length where that is free: longer than any pool


def apply(step: Step, x: Node, start: Input) -> Node:
    """`start` is the input of the whole chain."""
    kind = step.kind
    if step.readouts:
        return layers.concat([readout(each, x) for each in step.readouts])
    if kind in ARITHMETIC:
        return arithmetic(step, x, np.array(step.numbers("by")))
    if kind in POOLS:
        return _pool(step, as_sequence(step, x, start))
    if kind == "flatten":
        return _flatten(step, x, start)
    if kind == "add_input":
        return _add_input(step, x, start)
    if kind == "channels_first":
        raise EdgeGruError("channels_first describes the input or the output. Put it first or last.")
    if kind in SOFTMAXES:
        if step.number("dim") not in ((-1, 1, 2) if x.clock == PER_SEQUENCE else (-1, 2)):
            raise Unsupported(f"takes a softmax along axis {step.setting('dim')} and not over the features")
        return Softmax((x,), kind == "log_softmax", name=step.label)
    settings = [
        step.choice(name, ("none", "tanh")) if name == "approximate" else step.number(name)
        for name in SETTINGS.get(kind, {})
    ]
    alpha, beta, *_ = *settings, None, None
    return layers.activation(x, kind, alpha, beta, step.label)


def readout(kind: str, x: Node) -> Node:
    if kind == "h_n":
        raise EdgeGruError("h_n has no recurrent layer just before it. Move it there, or use last.")
    return (
        layers.mean_over_time(x, kind) if kind == "mean" else Reduce((x,), cast(ReduceKind, kind), name=kind)
    )


def arithmetic(step: Step, x: Node, values: Array) -> Node:
    if values.size != max(values.shape, default=1):
        raise step.bad("by", "a number, or a tensor with one value for each feature")
    if step.kind == "divide" and not values.all():
        raise step.bad("by", "a number other than 0")
    by = step.setting("by")
    name = step.kind if isinstance(by, tuple) else f"{step.kind}({by})"
    return with_constant(cast(CombineKind, step.kind), x, values, name) or x


def _add_input(step: Step, x: Node, start: Input) -> Node:
    features = start.width if step.setting("features") == "all" else step.count("features", 0)
    if start.tokens or x.clock != start.clock:
        raise EdgeGruError("add_input needs an input of floats, and a result for each of its steps.")
    if features not in (0, 1, x.width) or features > start.width:
        raise step.bad("features", f"1 or the result's {x.width}, and no more than the input's {start.width}")
    return layers.combine("add", x, layers.columns(start, 0, features), step.label) if features else x


def as_sequence(step: Step, x: Node, start: Input) -> Symbolic:
    """(batch, features, time), for the operations of `tracing`."""
    if x.clock == PER_SEQUENCE:
        raise EdgeGruError(
            f"'{step.label}' needs a sequence but gets one vector. Check the order of the layers."
        )
    clock = start.clock if isinstance(start.clock, InputClock) else InputClock()
    return Run(2, {clock: clock.required or _ANY_LENGTH}).tensor(x, (BATCH, x.width, TIME))


def _flatten(step: Step, x: Node, start: Input) -> Node:
    if x.clock == PER_SEQUENCE:
        return x
    sequence = as_sequence(step, x, start).transpose(1, 2)
    if not (isinstance(start.clock, InputClock) and start.clock.required) or sequence.steps < 1:
        raise step.bad("steps", "the length of the input")
    limits.check_limit(f"Layer '{step.label}'", sequence.steps * x.width, limits.MAX_WIDTH, "features")
    return sequence.time_as_features().vector()


def _pool(step: Step, sequence: Symbolic) -> Node:
    kernel, padding, is_max = step.count("kernel_size"), step.count("padding", 0), step.kind == "max_pool"
    limits.check_limit(f"Layer '{step.label}'", kernel, limits.MAX_LAYERS, "steps in its window")
    if 2 * padding > kernel:
        raise step.bad("padding", "half of kernel_size at most")
    pooled = pool(
        sequence,
        "max" if is_max else "mean",
        kernel,
        step.count("stride", 0) or kernel,
        step.count("dilation") if is_max else 1,
        padding,
        step.flag("ceil_mode"),
        is_max or step.flag("count_include_pad"),
        step.label,
    )
    return pooled.vector()
