"""Reads from the operations of a file from version 0.1 what later files state."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.model import Model

Span = tuple[float, float]

_FAR = 1e100  # not infinity, which a factor of zero would turn into NaN
_ANY, _UNIT = (-_FAR, _FAR), (0.0, 1.0)
_COMBINATIONS = operator.add, operator.sub, max, min, operator.mul


def has_unmarked_probabilities(model: Model) -> bool:
    """Whether it predates PROB, and every score is squashed on its way to the first output."""
    if "measured_against" in model.record:
        return False
    handle = model.runtime.handle
    spans: dict[object, Span] = defaultdict(lambda: _ANY)
    states: dict[int, Span] = defaultdict(lambda: _UNIT)

    def place(value: int) -> object:  # which a slice shares with its whole
        return handle.values[value].region, handle.values[value].slot

    for op in 2 * list(handle.ops[0 : handle.summary.op_count]):  # the second time, states are known
        given = getattr(op, "as")
        if op.code == lib.EGRU_OP_OUTPUT and not given.output.port:
            spans["output"] = spans[place(op.a)]
        elif op.code == lib.EGRU_OP_REMEMBER:
            states[given.remember.state] = spans[place(op.a)]
        elif op.code == lib.EGRU_OP_RECALL:
            spans[place(op.out)] = states[given.recall.state]
        elif op.out < handle.summary.value_count:
            spans[place(op.out)] = _span(handle, op, lambda value: spans[place(value)])
    return _is_share(spans["output"])


def _is_share(span: Span) -> bool:
    """Sums and means are not told apart, so the values must bear out that it stays under 1."""
    return span[0] > -1e-6 and span[1] < _FAR**0.5


def _span(handle: Any, op: Any, of: Callable[[int], Span]) -> Span:
    given = getattr(op, "as")

    def words(at: int, count: int) -> list[int]:
        return list(ffi.cast("int32_t *", handle.data + at)[0:count])

    ends: Any = _ANY
    match op.code:
        case lib.EGRU_OP_SIGMOID | lib.EGRU_OP_SOFTMAX | lib.EGRU_OP_EXP:
            ends = _UNIT
        case lib.EGRU_OP_REDUCE if given.reduce.kind == lib.EGRU_REDUCE_COUNT:
            ends = _UNIT
        case lib.EGRU_OP_RECIPROCAL if _is_share(of(op.a)):
            ends = _UNIT
        case lib.EGRU_OP_TANH:
            ends = -1, 1
        case lib.EGRU_OP_RELU:
            ends = np.maximum(of(op.a), 0)
        case lib.EGRU_OP_REDUCE | lib.EGRU_OP_REPEAT | lib.EGRU_OP_SPREAD | lib.EGRU_OP_WINDOW:
            ends = of(op.a)
        case lib.EGRU_OP_CONSTANT:
            ends = (
                np.array(words(given.constant.mantissas_at, handle.values[op.out].width))
                * 2.0**given.constant.exponent
            )
        case lib.EGRU_OP_CONCAT:
            ends = [of(part) for part in words(given.concat.values_at, given.concat.count)]
        case lib.EGRU_OP_COMBINE:
            ends = [_COMBINATIONS[given.combine.kind](a, b) for a in of(op.a) for b in of(op.b)]
    ends = np.clip(ends, *_ANY)
    return float(ends.min()), float(ends.max())
