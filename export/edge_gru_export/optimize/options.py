"""The encodings that a search chooses from, with what each costs and is predicted to lose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.matrices import Matrix, sharing_operands
from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.measure.splitting import multiply_adds
from edge_gru_export.optimize.close_calls import score_meter
from edge_gru_export.optimize.descent import Descent, Option, Picks
from edge_gru_export.optimize.ranks import basis_overhead
from edge_gru_export.quantize.encodings import ByteOperands, Encoding, Encodings, Int8, LowBit
from edge_gru_export.quantize.ladder import TIME_WORTH, Ladder, pace
from edge_gru_kernels.model import Model
from edge_gru_kernels.record import Goal

# Under these, rounding an operand to bytes takes longer than it saves.
_BYTE_ROWS, _BYTE_COLUMNS = 192, 48
_CACHED_WEIGHTS = 32768  # a host reads this many from its first cache, as fast as it can multiply them
_HALVED_ROWS = 64  # the fewest that a host packs two to a byte
# Of a multiply-add, on average over kinds of call. A sequence reads only recurrent weights at every step.
_HALVED_SAVING = {True: 1 / 4, False: 1 / 8}  # by whether it is recurrent
_YARDSTICK = LowBit(6)  # coarse enough to stand out from other noise, and fine enough to act linearly
_MEASURING_WORK = 3e10  # multiply-adds, for all of a model's matrices


@dataclass(frozen=True, eq=False)
class Candidate:
    ladder: Ladder
    encodings: Encodings

    @cached_property
    def model(self) -> Model:
        """Without a record."""
        return self.ladder.model(self.encodings)

    @property
    def size(self) -> int:
        return self.model.file_size

    @property
    def weights(self) -> int:
        return sum(matrix.weight.size for matrix in self.ladder.matrices)

    @property
    def has_low_bits(self) -> bool:
        return any(isinstance(encoding, LowBit) for encoding in self.encodings)

    @property
    def work(self) -> int:
        """For a step, as `Encoding.time` counts it."""
        return sum(encoding.time(matrix) * matrix.products_a_step for matrix, encoding in self._each_step)

    @property
    def host_time(self) -> float:
        bases = (matrix for matrix, _ in self._each_step if matrix.is_basis)
        return self.work + sum(basis_overhead(matrix) * matrix.products_a_step for matrix in bases)

    @property
    def _each_step(self) -> list[tuple[Matrix, Encoding]]:
        """What runs once a sequence counts only if all does."""
        pairs = list(zip(self.ladder.matrices, self.encodings, strict=True))
        return [pair for pair in pairs if pair[0].node.clock != PER_SEQUENCE] or pairs


class EncodingOptions:
    """A matrix's noise is measured in one encoding, and taken to follow its rounding loss in the others.

    None is offered an encoding that takes more time than its `slowest`.
    """

    def __init__(self, ladder: Ladder, goal: Goal, slowest: Encodings, meter: ErrorMeter) -> None:
        self._ladder, found = ladder, ladder.matrices
        self._groups = sharing_operands(found) if goal == "speed" else [[at] for at in range(len(found))]
        work = 2 * multiply_adds(ladder.graph) * meter.steps * (len(self._groups) + 1)
        meter, exact = meter.part(_MEASURING_WORK / work), ladder.model(ladder.exact)
        self._meters = {
            each: each.aimed_at(each.run(exact), each.against)
            for each in filter(None, (meter, score_meter(ladder.graph, meter)))
        }
        self._choices, parts = [], []
        for done, group in enumerate(self._groups):
            ladder.progress("Measuring each matrix", done, len(self._groups))
            self._choices.append(list(self._offers(group, goal, tuple(slowest[at] for at in group))))
            yardstick = (_YARDSTICK if goal == "size" else Int8(True),) * len(group)
            per_loss = self._noise(group, yardstick) / (self._loss(group, yardstick) or 1)
            parts.append([self._option(group, goal, choice, per_loss) for choice in self._choices[-1]])
        self.descent = Descent(parts)

    def picked(self, picks: Picks) -> Candidate:
        chosen: dict[int, Encoding] = {}
        for group, choices, pick in zip(self._groups, self._choices, picks, strict=True):
            chosen.update(zip(group, choices[pick], strict=True))
        return Candidate(self._ladder, tuple(chosen[at] for at in range(len(chosen))))

    def _offers(self, group: list[int], goal: Goal, slowest: Encodings) -> Iterator[Encodings]:
        plain = tuple(Int8(known != Int8()) for known in slowest)
        yield from dict.fromkeys([slowest, plain])
        if goal == "size":
            yield from ((LowBit(bits),) for bits in range(2, 8))
        elif _gains_from_bytes([self._ladder.matrices[at] for at in group]):
            ends = (self._coarse_ends(self._ladder.matrices[at]) for at in group)
            for coarse in product(*ends):
                yield tuple(ByteOperands(e.by_row, coarse=end) for e, end in zip(plain, coarse, strict=True))

    def _coarse_ends(self, matrix: Matrix) -> list[int]:
        is_cached = sum(each.weight.size for each in self._ladder.matrices) <= _CACHED_WEIGHTS
        return [
            0,
            *(rows.stop for rows in matrix.tensors().values() if not is_cached and rows.stop >= _HALVED_ROWS),
        ]

    def _option(self, group: list[int], goal: Goal, choice: Encodings, per_loss: float) -> Option:
        pairs = [(self._ladder.matrices[at], encoding) for at, encoding in zip(group, choice, strict=True)]
        cost = sum(e.size(m) + (goal == "speed") * TIME_WORTH * pace(m) * e.time(m) for m, e in pairs)
        if isinstance(choice[0], ByteOperands):
            saved = sum(
                e.coarse * m.columns * _HALVED_SAVING[m.is_recurrent] * pace(m)
                for m, e in pairs
                if isinstance(e, ByteOperands)
            )
            return Option(cost - TIME_WORTH * saved, self._noise(group, choice))
        return Option(cost, per_loss * self._loss(group, choice))

    def _loss(self, group: list[int], choice: Encodings) -> float:
        fittings = self._ladder.quantizer.fittings
        return sum(float(each.loss(fittings[at]).sum()) for at, each in zip(group, choice, strict=True))

    def _noise(self, group: list[int], choice: Encodings) -> float:
        """That of this group alone."""
        changed = dict(zip(group, choice, strict=True))
        model = self._ladder.model(tuple(changed.get(at, e) for at, e in enumerate(self._ladder.exact)))
        return max(float(aimed.noise(each.run(model), True).max()) for each, aimed in self._meters.items())


def _gains_from_bytes(group: Sequence[Matrix]) -> bool:
    rows = sum(matrix.rows for matrix in group)
    return group[0].operand is not None and rows >= _BYTE_ROWS and group[0].columns >= _BYTE_COLUMNS
