"""The forms in which a file holds a matrix's weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.nodes import Array
from edge_gru_export.writer.container import layout
from edge_gru_kernels._native import lib

RESIDUAL_STEPS = 256  # a residual counts in 1/256 of its row's scale
_FACTOR_LIMIT = 32767
_WIDE = 32  # columns
_FEW_ROWS = 32
_LOW_BIT_ROWS = 8  # stored together, so that a column of them is whole bytes
_LOW_BIT_SLACK = 3  # bytes after them, which the runtime may read


class StoredMatrix(Protocol):
    """What an encoding makes of a matrix."""

    @property
    def layout(self) -> int:
        """Its share of that field of `egru_matrix`."""

    def dequantize(self) -> Array:
        """The weights that it stands for."""

    def headroom(self) -> int:
        """The bits that a 16-bit operand gives up, so that no row's sum passes 2**30, whatever the signs."""

    def can_spare_a_bit(self) -> bool:
        """Whether an operand's last bit is worth nothing, and backends are faster without it."""

    def serialize(self, add: Callable[[bytes], int]) -> dict[str, int]:
        """Its fields of `egru_matrix`. `add` puts bytes in the file, and gives their offset."""


@dataclass(frozen=True, eq=False)
class Int8Matrix:
    """Stands for scales[:, None] * (weights + residual / RESIDUAL_STEPS).

    `scales` come from `representable`. The residual covers one run of rows, from `residual_start`.
    """

    weights: NDArray[np.int8]
    scales: Array
    residual: NDArray[np.int8] | None = None
    residual_start: int = 0
    takes_bytes: bool = False

    @property
    def layout(self) -> int:
        return layout(lib.EGRU_ROW_MAJOR) + int(lib.EGRU_TAKES_BYTES) * self.takes_bytes

    def dequantize(self) -> Array:
        steps = self.weights.astype(np.float64)
        if self.residual is not None:
            steps[self.residual_start :][: len(self.residual)] += self.residual / RESIDUAL_STEPS
        return steps * self.scales[:, None]

    def headroom(self) -> int:
        reach = np.abs(self.weights, dtype=np.int16).sum(1).max()
        if self.residual is not None:
            fine = np.abs(self.residual, dtype=np.int16).sum(1).max(initial=0)
            reach = max(reach + fine // RESIDUAL_STEPS + 1, fine)
        return max((int(reach) - 1).bit_length() - 15, 0)

    def can_spare_a_bit(self) -> bool:
        """Backends can then add a weight to an operand in 16 bits, which pays only over many rows."""
        rows, columns = self.weights.shape
        return self.residual is None and columns >= _WIDE and rows > _FEW_ROWS

    def serialize(self, add: Callable[[bytes], int]) -> dict[str, int]:
        (factors, exponent), residual = _split_scales(self.scales), self.residual
        per_row = bool((factors != factors[0]).any())
        return {
            "weights": add(self._weight_bytes()),
            "residual": 0 if residual is None else add(residual.tobytes()),
            "residual_start": 0 if residual is None else self.residual_start,
            "residual_rows": 0 if residual is None else len(residual),
            "factors": add((factors if per_row else factors[:1]).astype("<i2").tobytes()),
            "factor_step": int(per_row),
            "exponent": exponent,
        }

    def _weight_bytes(self) -> bytes:
        return self.weights.tobytes()


@dataclass(frozen=True, eq=False)
class LowBitMatrix(Int8Matrix):
    """Its weights fit in `bits` bits, and it has neither a residual nor byte operands."""

    bits: int = field(kw_only=True)

    @property
    def layout(self) -> int:
        return layout(self.bits)

    def _weight_bytes(self) -> bytes:
        rows, columns = self.weights.shape
        blocks = np.pad(self.weights, ((0, -rows % _LOW_BIT_ROWS), (0, 0))).reshape(
            -1, _LOW_BIT_ROWS, columns
        )
        bits = np.unpackbits(blocks.swapaxes(1, 2)[..., None].view(np.uint8), -1, self.bits, "little")
        return np.packbits(bits, bitorder="little").tobytes() + bytes(_LOW_BIT_SLACK)


def low_bit_size(rows: int, columns: int, bits: int) -> int:
    return -(-rows // _LOW_BIT_ROWS) * columns * bits + _LOW_BIT_SLACK


def representable(scales: Array) -> Array:
    """A matrix's scales, one a row, each rounded up to a whole factor of one shared power of two."""
    factors, exponent = _split_scales(scales)
    return np.ldexp(factors.astype(np.float64), exponent)


def _split_scales(scales: Array) -> tuple[NDArray[np.int64], int]:
    # Denormal and zero matrices still get a usable scale.
    largest = max(float(scales.max()), 2.0**-160)
    exponent = math.ceil(math.log2(largest / _FACTOR_LIMIT))
    return np.ceil(np.ldexp(scales, -exponent)).clip(1, _FACTOR_LIMIT).astype(np.int64), exponent
