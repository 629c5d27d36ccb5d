"""The arithmetic in a model's products, whatever the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from edge_gru_export.bundle.interface import first_answer, has_rates, longest_call
from edge_gru_export.writer.container import parameters_of
from edge_gru_kernels._native import lib
from edge_gru_kernels.model import Model


def multiply_adds(model: Model) -> int:
    """In the matrices and convolutions, for a step; or for a hop, if the model has one.

    Of a whole sequence, it is the mean over the steps.
    """
    runtime = model.runtime

    def total(steps: int) -> int:
        return sum(count * runtime.clock_steps(clock, steps) for clock, count in _products(runtime.handle))

    if has_rates(model):
        return total(first_answer(model) + model.hop) - total(first_answer(model))
    if model.stream_obstacle:
        return round(total(longest_call(model, None)) / longest_call(model, None))
    return total(model.window or 1)


def _products(handle: Any) -> Iterator[tuple[int, int]]:
    """Each product's clock, and its multiply-adds at a step of that."""
    ops = [(op, parameters_of(op)) for op in handle.ops[0 : handle.summary.op_count]]
    # An operation has the matrices from the one that it names up to the next one's.
    firsts = {given["matrix"] for _, given in ops if "matrix" in given}
    ends = dict(pairwise([*sorted(firsts), handle.summary.matrix_count]))
    clock = 0
    for op, given in ops:
        if op.code == lib.EGRU_OP_SCAN:
            clock = given["clock"]
        elif op.code == lib.EGRU_OP_DEPTHWISE:
            yield clock, handle.values[op.out].width * given["taps"]
        elif op.code == lib.EGRU_OP_MATMUL:
            yield clock, handle.values[op.out].width * given["depth"]
        elif "matrix" in given and op.code != lib.EGRU_OP_EMBEDDING:
            matrices = list(handle.matrices[given["matrix"] : ends[given["matrix"]]])
            is_dense = op.code in (lib.EGRU_OP_DENSE, lib.EGRU_OP_BAND_DENSE)
            bands = handle.values[op.out].width // (matrices[-1].rows if is_dense else matrices[0].columns)
            yield clock, bands * sum(matrix.rows * matrix.columns for matrix in matrices)
