"""Climbs from one scale a tensor, to one a row, to residuals, until the measured error meets an aim."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge_gru_export.graph.matrices import Quantized
from edge_gru_export.graph.nodes import Array, Graph
from edge_gru_export.measure.error_meter import Judge
from edge_gru_export.measure.splitting import multiply_adds
from edge_gru_export.progress import Progress
from edge_gru_export.quantize.encodings import Choice, Forms, Plan, correct_biases, quantize_all
from edge_gru_export.writer import serialize
from edge_gru_kernels.model import Model, load

_ROW_GAIN = 1.2  # row scales must cut some tensor's expected error by this factor
_PIECES = 48  # about how many pieces of the model have their error measured apart
_MOST_PIECES = 192  # each takes a model of its own to measure, so the time grows with their square
_PIECE_WORK = 3e10  # multiply-adds for all of those measurements
_NEAR_BEST = 1.25  # where even residuals throughout miss the aim, this near to them will do


@dataclass(frozen=True)
class Budget:
    """What a plan may add to the first rung."""

    size: float = math.inf  # bytes
    residuals: float = math.inf  # weights


@dataclass(frozen=True)
class Piece:
    """Rows of one tensor, which get a residual together."""

    matrix: int
    rows: range
    tensor: str


class Ladder:
    """Noise is an array of each output's error as a share of its signal, by the harshest of the judges.

    Each output's standardised noise follows those, so that a large feature cannot hide a broken small one.
    """

    def __init__(
        self, graph: Graph, forms: Sequence[Forms], judges: Sequence[Judge], progress: Progress
    ) -> None:
        self.graph, self.forms, self.judges, self.progress = graph, forms, judges, progress
        self.exact: Plan = tuple(form.exact for form in forms)
        self._noise: dict[Plan, Array] = {}
        self._blame: dict[Plan, dict[Piece, Array]] = {}

    def model(self, plan: Plan) -> Model:
        return self._load(quantize_all(self.forms, plan))

    def noise(self, plan: Plan) -> Array:
        if plan not in self._noise:
            self._noise[plan] = _harshest(self.judges, self.model(plan))
        return self._noise[plan]

    def extra_bytes(self, plan: Plan) -> int:
        return sum(form.extra_bytes(choice) for form, choice in zip(self.forms, plan, strict=True))

    def residual_weights(self, plan: Plan) -> int:
        return sum(len(choice.residual) * form.columns for form, choice in zip(self.forms, plan, strict=True))

    def fits(self, plan: Plan, budget: Budget) -> bool:
        return self.extra_bytes(plan) <= budget.size and self.residual_weights(plan) <= budget.residuals

    def add_row_scales(self, plan: Plan, budget: Budget) -> Plan:
        """They cost no time, so they go wherever they help and fit, the cheapest first."""
        order = sorted(range(len(plan)), key=lambda at: self.forms[at].extra_bytes(Choice(by_row=True)))
        for done, at in enumerate(order):
            self.progress("Rounding weights", done, len(order))
            form, raised = self.forms[at], _with(plan, at, replace(plan[at], by_row=True))
            if self.fits(raised, budget):
                coarse, fine = form.rounded(by_row=False).loss, form.rounded(by_row=True).loss
                if any(
                    coarse[rows].sum() > _ROW_GAIN * fine[rows].sum()
                    for rows in form.matrix.tensors().values()
                ):
                    plan = raised
        return plan

    def climb(self, start: Plan, aim: float | Array, budget: Budget) -> Plan:
        """Takes the steps predicted to gain most for their price, measures, and goes on if need be."""
        if (self.noise(start) <= aim).all():
            return start
        best = self.noise(self.exact)
        target = np.maximum(aim, _NEAR_BEST * best)
        if len(self._pieces) > _MOST_PIECES:
            return self._climb_by_halves(start, target, budget)
        shares = self.blame(start)
        plan = start
        for attempt in itertools.count():
            if (self.noise(plan) <= target).all():
                break
            self.progress("Adding residuals", attempt, attempt + 1)
            # Each miss shows the predictions to be hopeful, so the next attempt aims lower.
            wanted = (target - best) / np.maximum(self.noise(plan) - best, 1e-30) * 0.9**attempt
            raised = self._advance(plan, _Forecast(self.forms, start, shares), wanted, budget)
            if raised == plan:
                break
            plan = raised
        return self._prune(plan, start, np.maximum(target, self.noise(plan)))

    def blame(self, plan: Plan) -> dict[Piece, Array]:
        """The noise that each piece makes, measured with all other weights as good as exact."""
        if plan not in self._blame:
            self._blame[plan] = self._measure_pieces(plan)
        return self._blame[plan]

    def _climb_by_halves(self, start: Plan, target: Array, budget: Budget) -> Plan:
        """Gives residuals to as few of the last matrices as will do, in a handful of measurements."""

        def raised(count: int) -> Plan:
            return start[: len(start) - count] + self.exact[len(start) - count :]

        most = bisect_left(range(1, len(start) + 1), True, key=lambda n: not self.fits(raised(n), budget))
        return raised(bisect_left(range(most), True, key=lambda n: all(self.noise(raised(n)) <= target)))

    def _measure_pieces(self, plan: Plan) -> dict[Piece, Array]:
        steps = sum(judge.steps for judge in self.judges)
        share = _PIECE_WORK / (2 * multiply_adds(self.graph) * steps * (len(self._pieces) + 1))
        judges = [judge.part(share) for judge in self.judges]
        exact = quantize_all(self.forms, self.exact)
        floor, shares = _harshest(judges, self._load(exact)), {}
        for done, piece in enumerate(self._pieces):
            self.progress("Measuring each tensor", done, len(self._pieces))
            form, choice = self.forms[piece.matrix], plan[piece.matrix]
            if form.loss(choice)[piece.rows].any():
                trial = list(exact)
                trial[piece.matrix] = form.quantized(replace(choice, residual=range(form.rows)), piece.rows)
                # A few sequences may show no error at all, which must not rule a piece out.
                shares[piece] = np.maximum(_harshest(judges, self._load(trial)) - floor, 1e-3 * floor + 1e-30)
        return shares

    @cached_property
    def _pieces(self) -> list[Piece]:
        tensors = sum(len(form.matrix.tensors()) for form in self.forms)
        pieces = []
        for at, form in enumerate(self.forms):
            peaks = np.abs(form.matrix.weight).max(1)
            for name, rows in form.matrix.tensors().items():
                count = min(max(_PIECES // tensors, 1), 4)
                edges = set(np.linspace(rows.start, rows.stop, count + 1).astype(int).tolist())
                worst = rows.start + int(peaks[rows].argmax())
                if 2 * peaks[worst] ** 2 > np.square(peaks[rows]).sum():  # an outlier's row stands alone
                    edges |= {worst, worst + 1}
                pieces += [Piece(at, range(*ends), name) for ends in itertools.pairwise(sorted(edges))]
        return pieces

    def _advance(self, plan: Plan, forecast: _Forecast, wanted: Array, budget: Budget) -> Plan:
        """Steps until each output's predicted noise is the `wanted` share of what it is now."""
        goal = np.maximum(forecast.total(plan) * wanted, 1e-300)
        while (over := forecast.total(plan) > goal).any():
            worth = {}
            for at, choice in self._steps(plan):
                raised, form = _with(plan, at, choice), self.forms[at]
                gain = ((forecast.of(at, plan[at]) - forecast.of(at, choice)) / goal)[over].sum()
                if gain > 0 and self.fits(raised, budget):
                    worth[raised] = gain / max(form.price(choice) - form.price(plan[at]), 1)
            if not worth:
                break
            plan = max(worth, key=worth.__getitem__)
        return plan

    def _steps(self, plan: Plan) -> Iterator[tuple[int, Choice]]:
        yield from ((at, Choice(by_row=True)) for at, choice in enumerate(plan) if not choice.by_row)
        yield from ((piece.matrix, plan[piece.matrix].covering(piece.rows)) for piece in self._pieces)

    def _prune(self, plan: Plan, start: Plan, target: Array) -> Plan:
        """A residual costs time at every step, so any that the later ones made needless is taken back."""
        added = [at for at, choice in enumerate(plan) if choice.residual != start[at].residual]
        for at in sorted(added, key=lambda at: -self.forms[at].price(plan[at])):
            lowered = _with(plan, at, replace(start[at], by_row=True))
            if (self.noise(lowered) <= target).all():
                plan = lowered
        return plan

    def _load(self, quantized: Sequence[Quantized]) -> Model:
        return load(serialize(correct_biases(self.graph, self.forms, quantized), quantized))


class _Forecast:
    """Predicts noise: each piece's, as measured under one plan, in proportion to its rounding loss."""

    def __init__(self, forms: Sequence[Forms], measured: Plan, shares: Mapping[Piece, Array]) -> None:
        self.forms, self._known = forms, dict[tuple[int, Choice], Array]()
        outputs = len(next(iter(shares.values()), [0]))
        self._per_loss = [np.zeros((form.rows, outputs)) for form in forms]
        for piece, share in shares.items():
            loss = forms[piece.matrix].loss(measured[piece.matrix])[piece.rows].sum()
            self._per_loss[piece.matrix][piece.rows] = share / max(loss, 1e-200)

    def of(self, at: int, choice: Choice) -> Array:
        if (at, choice) not in self._known:
            self._known[at, choice] = self.forms[at].loss(choice) @ self._per_loss[at]
        return self._known[at, choice]

    def total(self, plan: Plan) -> Array:
        return np.asarray(np.sum([self.of(at, choice) for at, choice in enumerate(plan)], 0))


def _harshest(judges: Sequence[Judge], model: Model) -> Array:
    runs = ((judge, judge.run(model)) for judge in judges)
    shares = [[*judge.noise(rows, cautious=True), *judge.standardised_noise(rows)] for judge, rows in runs]
    return np.asarray(np.max(shares, 0))


def _with(plan: Plan, at: int, choice: Choice) -> Plan:
    return (*plan[:at], choice, *plan[at + 1 :])
