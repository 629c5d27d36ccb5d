"""The ways to store a matrix. A new one is a subclass of `Encoding`, which the ladder reaches by `finer`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.graph.nodes import Array
from edge_gru_export.quantize.rounding import (
    ErrorCost,
    Rounded,
    round_matrix,
    round_to_bits,
    round_to_sixteens,
    round_with_residual,
)
from edge_gru_export.writer.stored_matrices import Int8Matrix, LowBitMatrix, StoredMatrix, low_bit_size
from edge_gru_kernels.record import TensorRecord

NO_ROWS = range(0)
_SCALE_BYTES = 2
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Fitting:
    """A matrix to encode, with what an error in its weights costs."""

    matrix: Matrix
    cost: ErrorCost
    _results: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def once(self, work: Callable[..., _Result], *options: Hashable) -> _Result:
        """`work(matrix, cost, *options)`, kept for the other encodings that need it."""
        if (work, options) not in self._results:
            self._results[work, options] = work(self.matrix, self.cost, *options)
        return cast(_Result, self._results[work, options])


@dataclass(frozen=True)
class Encoding(ABC):
    """Suits any matrix, whether it is multiplied or looked up."""

    @abstractmethod
    def fit(self, fitting: Fitting) -> StoredMatrix:
        """The weights in this encoding, ready to serialize."""

    @abstractmethod
    def loss(self, fitting: Fitting) -> Array:
        """The mean squared error that each row is expected to make."""

    @abstractmethod
    def size(self, matrix: Matrix) -> int:
        """In bytes."""

    @abstractmethod
    def time(self, matrix: Matrix) -> int:
        """Of one product, in multiply-adds of an 8-bit weight and a 16-bit operand."""

    @abstractmethod
    def finer(self, rows: range = NO_ROWS) -> Encoding:
        """The next rung for these rows. For no rows, the finest that takes no more time."""

    @abstractmethod
    def describe(self, matrix: Matrix) -> list[TensorRecord]:
        """For the file's record."""


@dataclass(frozen=True)
class Int8(Encoding):
    """A scale for each tensor or row, and for one run of rows a second tensor of what the first missed."""

    by_row: bool = False
    residual: range = NO_ROWS

    def fit(self, fitting: Fitting) -> Int8Matrix:
        if len(self.residual) == fitting.matrix.rows:
            return round_with_residual(fitting.matrix)
        plain, rows = fitting.once(round_matrix, self.by_row), slice(self.residual.start, self.residual.stop)
        if not self.residual:
            return Int8Matrix(plain.steps, plain.scales)
        fine, steps, scales = (
            round_with_residual(fitting.matrix, rows),
            plain.steps.copy(),
            plain.scales.copy(),
        )
        steps[rows], scales[rows] = fine.weights, fine.scales
        return Int8Matrix(steps, scales, fine.residual, rows.start)

    def loss(self, fitting: Fitting) -> Array:
        loss = fitting.once(round_matrix, self.by_row).loss.copy()
        loss[self.residual.start : self.residual.stop] = 0
        return loss

    def size(self, matrix: Matrix) -> int:
        has_row_scales = self.by_row or len(matrix.gates) > 1  # the file knows nothing of gates
        return self.time(matrix) + _SCALE_BYTES * (matrix.rows if has_row_scales else 1)

    def time(self, matrix: Matrix) -> int:
        return (matrix.rows + len(self.residual)) * matrix.columns

    def finer(self, rows: range = NO_ROWS) -> Int8:
        if not (rows and self.residual):
            return Int8(True, rows or self.residual)
        return Int8(True, range(min(self.residual.start, rows.start), max(self.residual.stop, rows.stop)))

    def describe(self, matrix: Matrix) -> list[TensorRecord]:
        records: list[TensorRecord] = []
        for name, rows in matrix.tensors().items():
            covered = int(np.isin(np.arange(rows.start, rows.stop), self.residual).sum())
            records.append(
                {
                    "name": name,
                    "shape": [rows.stop - rows.start, matrix.columns],
                    "treatment": "residual" if covered else "row" if self.by_row else "tensor",
                }
            )
            if 0 < covered < rows.stop - rows.start:
                records[-1]["residual_rows"] = covered
        return records


@dataclass(frozen=True)
class ByteOperands(Int8):
    """INT8 weights, with no residual, times operands rounded to 8 bits. Its `loss` is the weights' alone.

    The first `coarse` rows have 4-bit weights. A host packs them two to a byte, and reads them in half the
    time; the file holds them as INT8, so they cost a microcontroller nothing.
    """

    coarse: int = 0

    def fit(self, fitting: Fitting) -> Int8Matrix:
        rounded = self._rounded(fitting)
        return Int8Matrix(rounded.steps, rounded.scales, takes_bytes=True)

    def loss(self, fitting: Fitting) -> Array:
        return self._rounded(fitting).loss

    def _rounded(self, fitting: Fitting) -> Rounded:
        fine, end = fitting.once(round_matrix, self.by_row), self.coarse
        coarse = fitting.once(round_to_sixteens, fine) if end else fine
        return Rounded(
            np.vstack([coarse.steps[:end], fine.steps[end:]]),
            fine.scales,
            np.hstack([coarse.loss[:end], fine.loss[end:]]),
        )

    def size(self, matrix: Matrix) -> int:
        return Int8(self.by_row).size(matrix)

    def time(self, matrix: Matrix) -> int:
        return matrix.weight.size // 2

    def describe(self, matrix: Matrix) -> list[TensorRecord]:
        records = super().describe(matrix)
        for record, rows in zip(records, matrix.tensors().values(), strict=True):
            record["operand_bits"] = 8
            if self.coarse > rows.start:
                record["coarse_rows"] = min(self.coarse, rows.stop) - rows.start
        return records


@dataclass(frozen=True)
class LowBit(Encoding):
    """Weights of two to seven bits, with a scale for each row."""

    bits: int

    def fit(self, fitting: Fitting) -> LowBitMatrix:
        rounded = fitting.once(round_to_bits, self.bits)
        return LowBitMatrix(rounded.steps, rounded.scales, bits=self.bits)

    def loss(self, fitting: Fitting) -> Array:
        return fitting.once(round_to_bits, self.bits).loss

    def size(self, matrix: Matrix) -> int:
        return low_bit_size(matrix.rows, matrix.columns, self.bits) + _SCALE_BYTES * matrix.rows

    def time(self, matrix: Matrix) -> int:
        return matrix.weight.size

    def finer(self, rows: range = NO_ROWS) -> Int8:
        return Int8().finer(rows)

    def describe(self, matrix: Matrix) -> list[TensorRecord]:
        return [{**record, "bits": self.bits} for record in Int8(True).describe(matrix)]


Encodings = tuple[Encoding, ...]  # one for each of a graph's matrices


def finest(matrix: Matrix) -> Encoding:
    """Sixteen bits a weight, which is as good as exact."""
    return Int8(True, range(matrix.rows))
