"""The forms that each matrix can take, and the model that a choice of them gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.matrices import Matrix, Quantized
from edge_gru_export.graph.nodes import Array, Combine, Delay, Dense, Graph, Gru, Node, Normalize, Reduce
from edge_gru_export.quantize.moments import Moments
from edge_gru_export.quantize.rounding import (
    ErrorCost,
    Rounded,
    error_cost,
    round_matrix,
    round_with_residual,
)
from edge_gru_kernels.record import TensorRecord

NO_ROWS = range(0)
_SCALE_BYTES = 2
_TIME_WORTH = 8  # bytes that are worth spending to save one multiply-add at every step
# Run time beside a recurrent product's: others take many steps at once, and a table is only looked up.
_PACE = {"gates": 1.0, "candidate": 1.0, "dense": 0.8, "embedding": 0.0}
_PER_SEQUENCE_PACE = 0.1


@dataclass(frozen=True)
class Choice:
    """How far one matrix has climbed the ladder."""

    by_row: bool = False
    residual: range = NO_ROWS

    def covering(self, rows: range) -> Choice:
        """With a residual on these rows too, and on any between, since a matrix has one run of them."""
        run = self.residual or rows
        return Choice(True, range(min(run.start, rows.start), max(run.stop, rows.stop)))


Plan = tuple[Choice, ...]  # one for each matrix


class Forms:
    """One matrix's roundings, each made when it is first needed.

    If its input `grows` with the length of the sequence, no bias can take up its mean error.
    """

    def __init__(self, matrix: Matrix, moments: Moments, grows: bool = False) -> None:
        self.matrix, self.moments, self.grows = matrix, moments, grows
        self.rows, self.columns = len(matrix.weight), len(matrix.weight.T)
        self.exact = Choice(True, range(self.rows))
        self._rounded: dict[bool, Rounded] = {}

    @property
    def bias_owner(self) -> Node | None:
        """The node whose bias is added to this matrix's products. A GRU's gates share their input's."""
        node = self.matrix.node
        if self.matrix.role == "gates":
            return node.source if isinstance(node.source, Dense) else None
        return None if self.matrix.bias is None or self.grows else node

    @property
    def runs_once(self) -> bool:
        return self.matrix.node.clock == PER_SEQUENCE

    def rounded(self, by_row: bool) -> Rounded:
        if by_row not in self._rounded:
            self._rounded[by_row] = round_matrix(self.matrix, self._cost, by_row)
        return self._rounded[by_row]

    def loss(self, choice: Choice) -> Array:
        return np.where(self._mask(choice.residual), 0, self.rounded(choice.by_row).loss)

    def extra_bytes(self, choice: Choice) -> int:
        """Beyond the first rung. A matrix of several tensors stores a scale for each row in any case."""
        scales = self.rows * _SCALE_BYTES * (choice.by_row and len(self.matrix.gates) < 2 and self.rows > 1)
        return scales + len(choice.residual) * self.columns

    def price(self, choice: Choice) -> float:
        """Size and run time together, in bytes."""
        pace = _PACE[self.matrix.role] * (_PER_SEQUENCE_PACE if self.runs_once else 1)
        return self.extra_bytes(choice) + _TIME_WORTH * pace * len(choice.residual) * self.columns

    def quantized(self, choice: Choice, spared: range = NO_ROWS) -> Quantized:
        """`spared` rows go without the residual that the choice gives them, to measure what it is worth."""
        plain, run = self.rounded(choice.by_row), choice.residual
        if not run:
            return Quantized(plain.steps, plain.scales)
        (fine, residual), covered = self._fine, self._mask(run) & ~self._mask(spared)
        return Quantized(
            np.where(covered[:, None], fine.steps, plain.steps),
            np.where(covered, fine.scales, plain.scales),
            (residual * covered[:, None])[run.start : run.stop],
            run.start,
        )

    def describe(self, choice: Choice) -> list[TensorRecord]:
        records: list[TensorRecord] = []
        for name, rows in self.matrix.tensors().items():
            covered = int(self._mask(choice.residual)[rows].sum())
            records.append(
                {
                    "name": name,
                    "shape": [rows.stop - rows.start, self.columns],
                    "treatment": "residual" if covered else "row" if choice.by_row else "tensor",
                }
            )
            if 0 < covered < rows.stop - rows.start:
                records[-1]["residual_rows"] = covered
        return records

    @cached_property
    def _cost(self) -> ErrorCost:
        return error_cost(self.moments, centred=self.bias_owner is not None)

    @cached_property
    def _fine(self) -> tuple[Rounded, NDArray[np.int8]]:
        return round_with_residual(self.matrix)

    def _mask(self, rows: range) -> NDArray[np.bool_]:
        index = np.arange(self.rows)
        return (rows.start <= index) & (index < rows.stop)


def growing_with_length(graph: Graph) -> set[Node]:
    """The values that come from a sum over time which nothing divides by the length, as a mean does."""
    powers: dict[Node, int] = {}  # of the length
    for node in graph.nodes:
        given = [powers[source] for source in node.sources]
        match node:
            case Reduce(kind="sum"):
                powers[node] = given[0] + 1
            case Reduce(kind="count"):
                powers[node] = 1
            case Delay(feed=Combine(kind="add") as total) if graph.users[node] == [total]:  # a running sum
                powers[node] = 1
            case Combine(kind="multiply" | "divide"):
                powers[node] = given[0] + (given[1] if node.kind == "multiply" else -given[1])
            case Gru() | Normalize():
                powers[node] = 0
            case _:
                powers[node] = max(given, default=0)
    return {node for node, power in powers.items() if power > 0}


def quantize_all(forms: Sequence[Forms], plan: Plan) -> list[Quantized]:
    return [form.quantized(choice) for form, choice in zip(forms, plan, strict=True)]


def correct_biases(graph: Graph, forms: Sequence[Forms], quantized: Sequence[Quantized]) -> Graph:
    """Moves each bias by what its rounded weights get wrong on average."""
    corrections: dict[Node, Array] = {}
    for form, rounded in zip(forms, quantized, strict=True):
        if owner := form.bias_owner:
            missed = (form.matrix.weight - rounded.dequantize()) @ form.moments.mean / form.matrix.gain[:, 0]
            corrections.setdefault(owner, np.zeros(owner.width))[: form.rows] += missed

    def change(original: Node, node: Node) -> Node:
        if isinstance(node, Dense):
            return replace(node, bias=node.bias + corrections.get(original, 0))
        if isinstance(node, Gru):
            return replace(node, candidate_bias=node.candidate_bias + corrections[original])
        return node

    return graph.rewrite(change)
