"""`--optimize` and `--budget`: from the default export to the file that was asked for."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.optimize.allowance import Allowance, floor_offsets
from edge_gru_export.optimize.options import Candidate
from edge_gru_export.optimize.search import Search
from edge_gru_export.quantize.floor import Checks
from edge_gru_kernels.errors import AccuracyError, EdgeGruError
from edge_gru_kernels.record import Goal, OptimizedRecord, TradeRecord

_LOOSER_DB = 10  # the record also tells what a floor this much lower would give
_LOW_BIT_CODE = 4096  # bytes of flash that their kernels add to a bundle, which the file must save
_RECORD_SLACK = 16  # bytes by which a record's length may vary with the floor that it states


@dataclass(frozen=True, eq=False)
class Optimizer:
    """`usual` is the default's file, and `write` makes another's."""

    default: Candidate
    usual: bytes
    write: Callable[[Candidate, OptimizedRecord], bytes]
    checks: Checks
    classifies: bool
    min_snr: float

    def file(self, goal: Goal | None, budget: int | None) -> bytes:
        """The budget comes first: a goal's file that passes it gives way to one that does not."""
        if goal is None and budget is None:
            return self.usual
        if len(self.checks.meters) < 2:
            raise EdgeGruError(
                "The data is too short to hold any of it out, and --optimize and --budget are judged on what "
                "is held out. Give more sequences."
            )
        file = self._cheapest(goal) if goal else b""
        return file if budget is None or 0 < len(file) <= budget else self._within(budget)

    def _cheapest(self, goal: Goal) -> bytes:
        """The default's own file, unless another is better and no larger."""
        search = Search(self.default, goal)
        best = search.cheapest(self._allowance(self.min_snr, self.classifies))
        record: OptimizedRecord = {"goal": goal, "work": best.work, "default": self._trade(self.default)}
        most = len(self.usual) - _LOW_BIT_CODE * best.has_low_bits
        if best is self.default or len(file := self.write(best, record)) > most:
            return self.usual
        looser = search.cheapest(self._allowance(self.min_snr - _LOOSER_DB, self.classifies))
        if (looser.work < best.work) if goal == "speed" else (looser.size < best.size):
            record["looser"] = [*self._trade(looser, len(file) - best.size), self.min_snr - _LOOSER_DB]
        return fuller if len(fuller := self.write(best, record)) <= len(self.usual) else file

    def _within(self, budget: int) -> bytes:
        search, allowance = Search(self.default, "size", True), self._allowance(0, False)
        room, default = budget - (len(self.usual) - self.default.size), self._trade(self.default)
        while True:
            best = search.most_accurate(room, allowance)
            file = self.write(
                best, {"goal": "budget", "budget": budget, "work": best.work, "default": default}
            )
            excess = len(file) + _RECORD_SLACK - budget
            if excess <= 0 or best.size > room:
                break
            room = best.size - excess
        if len(self.usual) <= budget and (
            excess > 0 or allowance.used(self.default.model) <= allowance.used(best.model)
        ):
            return self.usual
        if excess > 0:
            raise AccuracyError(
                f"No floor fits in --budget {budget:,} bytes: the smallest file found takes "
                f"{budget + excess:,}. Raise the budget, or train a smaller network."
            )
        if (snr := self.checks.floor_held(best.model)) < self.min_snr:
            raise AccuracyError(
                f"The most accurate file that fits in --budget {budget:,} bytes reaches {snr:.1f} dB, short "
                f"of --min-snr {self.min_snr:g}. Lower --min-snr to {math.floor(snr)}, or raise the budget; "
                "--optimize size gives the smallest file that holds the floor."
            )
        return file

    def _allowance(self, min_snr: float, classifies: bool) -> Allowance:
        return Allowance(self._offsets, min_snr, self.default.model, classifies)

    @cached_property
    def _offsets(self) -> dict[ErrorMeter, float]:
        return floor_offsets(self.default.ladder.graph, self.checks)

    def _trade(self, candidate: Candidate, record_size: int | None = None) -> TradeRecord:
        snr = min(meter.pooled_snr(meter.run(candidate.model)) for meter in self.checks.counted)
        size = len(self.usual) if record_size is None else candidate.size + record_size
        return [size, candidate.work, round(snr, 1)]
