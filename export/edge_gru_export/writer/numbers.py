"""Puts biases, scales and constants into the runtime's fixed-point formats."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.graph.nodes import Array
from edge_gru_export.writer.stored_matrices import StoredMatrix
from edge_gru_kernels._native import lib
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.states import padded

_WORD = np.iinfo(np.int32)
_GATE_BIAS_LIMIT = 1 << 28


@dataclass(frozen=True)
class Bias:
    mantissas: NDArray[np.int32] | None
    exponent: int


def block_float(values: Array, bits: int = 30) -> tuple[NDArray[np.int32], int]:
    """Integers of at most `bits` bits, and the exponent that they share."""
    largest = float(np.abs(values).max())
    exponent = max(math.frexp(largest)[1] - bits if largest else -math.inf, -lib.EGRU_MAX_EXPONENT)
    return np.rint(np.ldexp(values, -int(exponent))).astype("<i4"), int(exponent)


def pattern(values: Array, least_exponent: int = -lib.EGRU_MAX_EXPONENT) -> bytes:
    """An `egru_pattern`: the shortest whole rows of the values that repeat."""
    rows = range(lib.EGRU_ROW_WORDS, len(values), lib.EGRU_ROW_WORDS)
    period = next(
        (size for size in rows if np.array_equal(values[size:], values[:-size])), padded(len(values))
    )
    exponent = max(block_float(values)[1], least_exponent)
    mantissas = np.rint(np.ldexp(np.resize(values, period), -exponent))
    return np.append([exponent, period], mantissas).astype("<i4").tobytes()


def bias_of(matrix: Matrix) -> Bias:
    """The GRU's gates take Q16. Elsewhere a bias keeps 29 bits, which leaves room to add the product."""
    if matrix.bias is None or not matrix.bias.any():
        return Bias(None, -lib.EGRU_GATE_BITS if matrix.feeds_gates else -lib.EGRU_MAX_EXPONENT)
    if not matrix.feeds_gates:
        return Bias(*block_float(matrix.bias, 29))
    mantissas = np.rint(np.ldexp(matrix.bias, lib.EGRU_GATE_BITS))
    if np.abs(mantissas).max() > _GATE_BIAS_LIMIT:
        raise EdgeGruError(
            f"Layer '{matrix.name}' has a gate bias of {np.abs(matrix.bias / matrix.gain[:, 0]).max():.4g}, "
            "too large for the runtime. If it cancels an offset in the input, give --data or --normalize."
        )
    return Bias(mantissas.astype("<i4"), -lib.EGRU_GATE_BITS)


def headroom(matrices: Sequence[StoredMatrix]) -> int:
    """The bits that a 16-bit operand gives up, to be multiplied by all of these matrices."""
    return max(int(all(one.can_spare_a_bit() for one in matrices)), *(one.headroom() for one in matrices))


def update_bounds(clamp: tuple[float, float] | None) -> tuple[int, int]:
    """Bounds on the update gate, as bounds on its pre-activation."""

    def pre_activation(z: float) -> int:
        if not 0 < z < 1:
            return int(_WORD.min if z <= 0 else _WORD.max)
        return round(math.ldexp(math.log2(z / (1 - z)), lib.EGRU_GATE_BITS))

    low, high = clamp or (0, 1)
    return pre_activation(low), pre_activation(high)
