"""The ranks that a search chooses from, with what each costs and is predicted to lose."""

from __future__ import annotations

from collections.abc import Sequence

from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.optimize.descent import Descent, Option, Picks
from edge_gru_export.optimize.low_rank import Spectrum
from edge_gru_export.quantize.ladder import pace
from edge_gru_kernels.record import Goal
from edge_gru_kernels.states import padded

_RANK_STEP = 4  # kernels take rows and columns in fours
_BLOCK_ROWS = 8  # of low-bit weights
_PRODUCT_OVERHEAD = 1500  # multiply-adds that one more product is worth on a host
_WAITING_ROWS = 80  # in a loop, it could multiply as many while it waits for a basis
_BASIS_RECORDS = 400  # weights that would take as much of a file
# A loop magnifies what it drops on rare sequences, which the data may lack. So it keeps a direction for every
# so many units, up to the panel that a host multiplies in any case.
_UNITS_A_DIRECTION, _PANEL = 8, 16
_STEPS_A_DIRECTION = 8  # with fewer, a basis fits the data's own steps and no others


class RankOptions:
    """For each spectrum, the whole matrix and every rank that is faster and that the data's `steps` show."""

    def __init__(self, spectra: Sequence[Spectrum], goal: Goal, steps: float) -> None:
        self._spectra, self._ranks, parts = spectra, [], []
        for spectrum in spectra:
            first, (rows, most), columns = spectrum.matrices[0], spectrum.left.shape, spectrum.right.shape[1]
            least = min(columns // _UNITS_A_DIRECTION, _PANEL) * first.is_recurrent
            shown = steps * first.products_a_step / _STEPS_A_DIRECTION
            ranks = [rank for rank in range(_RANK_STEP, most, _RANK_STEP) if least <= rank <= shown]
            overhead = basis_overhead(first)
            faster = [r for r in ranks if padded(r) * columns + r * rows + overhead < rows * columns]
            worth = pace(first) if goal == "speed" else 1
            fixed = overhead if goal == "speed" else _BASIS_RECORDS
            costs = (worth * (_basis_rows(r, goal) * columns + r * rows + fixed) for r in faster)
            parts.append([Option(worth * rows * columns, 0), *map(Option, costs, spectrum.noise[faster])])
            self._ranks.append([0, *faster])
        self.descent = Descent(parts)

    def picked(self, picks: Picks) -> dict[Spectrum, int]:
        each = zip(self._spectra, self._ranks, picks, strict=True)
        return {spectrum: ranks[pick] for spectrum, ranks, pick in each if pick}


def basis_overhead(matrix: Matrix) -> float:
    """The multiply-adds that a host could do in the time that it loses to each product with a basis."""
    waits = matrix.is_recurrent and matrix.products_a_step == 1
    return max(_PRODUCT_OVERHEAD * min(pace(matrix), 1), _WAITING_ROWS * matrix.columns * waits)


def _basis_rows(rank: int, goal: Goal) -> float:
    """That are paid for. A host multiplies whole panels of them, and a microcontroller only the real ones."""
    return (padded(rank) + rank) / 2 if goal == "speed" else rank + -rank % _BLOCK_ROWS
