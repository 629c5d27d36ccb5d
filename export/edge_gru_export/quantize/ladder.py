"""Climbs from one scale a tensor, to one a row, to residuals, until the measured error meets an aim."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.graph.nodes import Array
from edge_gru_export.measure.error_meter import ErrorMeter
from edge_gru_export.measure.splitting import multiply_adds
from edge_gru_export.progress import Progress
from edge_gru_export.quantize.encodings import Encoding, Encodings, Fitting, Int8, finest
from edge_gru_export.quantize.quantizer import Quantizer
from edge_gru_export.quantize.rounding import round_with_residual
from edge_gru_export.writer import serialize
from edge_gru_export.writer.stored_matrices import StoredMatrix
from edge_gru_kernels.model import Model, load

_ROW_GAIN = 1.2  # row scales must cut some tensor's expected error by this factor
_PIECES = 48  # about how many pieces of the model have their error measured apart
_MOST_PIECES = 192  # each takes a model of its own to measure, so the time grows with their square
_PIECE_WORK = 3e10  # multiply-adds for all of those measurements
_NEAR_BEST = 1.25  # where even residuals throughout miss the aim, this near to them will do
# A price is mostly run time, so a table or a last-step head gets a residual before a recurrent matrix does.
TIME_WORTH = 8  # bytes that are worth spending to save one multiply-add at every step
_BLOCK_PACE = 0.8  # beside a recurrent product's time, that of one which takes many steps at once
_PER_SEQUENCE_PACE = 0.1


@dataclass(frozen=True)
class Spending:
    """What encodings may add to the first rung."""

    size: float = math.inf  # bytes
    residuals: float = math.inf  # weights


@dataclass(frozen=True)
class Piece:
    """Rows of one tensor, which get a residual together."""

    matrix: int
    rows: range
    tensor: str


class Ladder:
    """Noise is as `ErrorMeter.noise` gives it: the cautious figure, by the harshest of the meters."""

    def __init__(self, quantizer: Quantizer, meters: Sequence[ErrorMeter], progress: Progress) -> None:
        self.quantizer, self.meters, self.progress = quantizer, meters, progress
        self.graph, self._fittings = quantizer.graph, quantizer.fittings
        self.matrices = [fitting.matrix for fitting in quantizer.fittings]
        self.exact: Encodings = tuple(map(finest, self.matrices))
        self._noise: dict[Encodings, Array] = {}
        self._blame: dict[Encodings, dict[Piece, Array]] = {}

    def model(self, encodings: Encodings) -> Model:
        return self._load(self.quantizer.fit(encodings))

    def noise(self, encodings: Encodings) -> Array:
        if encodings not in self._noise:
            self._noise[encodings] = _harshest(self.meters, self.model(encodings))
        return self._noise[encodings]

    def extra_bytes(self, encodings: Encodings) -> int:
        return sum(map(_extra_bytes, self.matrices, encodings))

    def residual_weights(self, encodings: Encodings) -> int:
        pairs = zip(self.matrices, encodings, strict=True)
        return sum(encoding.time(matrix) - matrix.weight.size for matrix, encoding in pairs)

    def fits(self, encodings: Encodings, budget: Spending) -> bool:
        return budget == Spending() or (
            self.extra_bytes(encodings) <= budget.size
            and self.residual_weights(encodings) <= budget.residuals
        )

    def add_row_scales(self, encodings: Encodings, budget: Spending) -> Encodings:
        """They cost no time, so they go wherever they help and fit, the cheapest first."""
        order = sorted(range(len(encodings)), key=lambda at: _extra_bytes(self.matrices[at], Int8().finer()))
        for done, at in enumerate(order):
            self.progress("Rounding weights", done, len(order))
            raised = _with(encodings, at, encodings[at].finer())
            if raised != encodings and self.fits(raised, budget):
                coarse, fine = (each[at].loss(self._fittings[at]) for each in (encodings, raised))
                tensors = self.matrices[at].tensors().values()
                if any(coarse[rows].sum() > _ROW_GAIN * fine[rows].sum() for rows in tensors):
                    encodings = raised
        return encodings

    def climb(self, start: Encodings, aim: float | Array, budget: Spending) -> Encodings:
        """Takes the steps predicted to gain most for their price, measures, and goes on if need be."""
        if (self.noise(start) <= aim).all():
            return start
        best = self.noise(self.exact)
        target = np.maximum(aim, _NEAR_BEST * best)
        if len(self._pieces) > _MOST_PIECES:
            return self._climb_by_halves(start, target, budget)
        shares = self.blame(start)
        encodings = start
        for attempt in itertools.count():
            if (self.noise(encodings) <= target).all():
                break
            self.progress("Adding residuals", attempt, attempt + 1)
            # Each miss shows the predictions to be hopeful, so the next attempt aims lower.
            wanted = (target - best) / np.maximum(self.noise(encodings) - best, 1e-30) * 0.9**attempt
            raised = self._advance(encodings, _Forecast(self._fittings, start, shares), wanted, budget)
            if raised == encodings:
                break
            encodings = raised
        return self._prune(encodings, start, np.maximum(target, self.noise(encodings)))

    def blame(self, encodings: Encodings) -> dict[Piece, Array]:
        """The noise that each piece makes, measured with all other weights as good as exact."""
        if encodings not in self._blame:
            self._blame[encodings] = self._measure_pieces(encodings)
        return self._blame[encodings]

    def _climb_by_halves(self, start: Encodings, target: Array, budget: Spending) -> Encodings:
        """Gives residuals to as few of the last matrices as will do, in a handful of measurements."""

        def raised(count: int) -> Encodings:
            return start[: len(start) - count] + self.exact[len(start) - count :]

        most = bisect_left(range(1, len(start) + 1), True, key=lambda n: not self.fits(raised(n), budget))
        return raised(bisect_left(range(most), True, key=lambda n: all(self.noise(raised(n)) <= target)))

    def _measure_pieces(self, encodings: Encodings) -> dict[Piece, Array]:
        steps = sum(meter.steps for meter in self.meters)
        share = _PIECE_WORK / (2 * multiply_adds(self.graph) * steps * (len(self._pieces) + 1))
        meters = [meter.part(share) for meter in self.meters]
        exact = self.quantizer.fit(self.exact)
        floor, shares = _harshest(meters, self._load(exact)), {}
        for done, piece in enumerate(self._pieces):
            self.progress("Measuring each tensor", done, len(self._pieces))
            fitting, encoding = self._fittings[piece.matrix], encodings[piece.matrix]
            if encoding.loss(fitting)[piece.rows].any():
                weight, trial = fitting.matrix.weight.copy(), list(exact)
                weight[piece.rows] = encoding.fit(fitting).dequantize()[piece.rows]
                trial[piece.matrix] = round_with_residual(replace(fitting.matrix, weight=weight))
                # A few sequences may show no error at all, which must not rule a piece out.
                shares[piece] = np.maximum(_harshest(meters, self._load(trial)) - floor, 1e-3 * floor + 1e-30)
        return shares

    @cached_property
    def _pieces(self) -> list[Piece]:
        tensors = sum(len(matrix.tensors()) for matrix in self.matrices)
        pieces = []
        for at, matrix in enumerate(self.matrices):
            peaks = np.abs(matrix.weight).max(1)
            for name, rows in matrix.tensors().items():
                count = min(max(_PIECES // tensors, 1), 4)
                edges = set(np.linspace(rows.start, rows.stop, count + 1).astype(int).tolist())
                worst = rows.start + int(peaks[rows].argmax())
                if 2 * peaks[worst] ** 2 > np.square(peaks[rows]).sum():  # an outlier's row stands alone
                    edges |= {worst, worst + 1}
                pieces += [Piece(at, range(*ends), name) for ends in itertools.pairwise(sorted(edges))]
        return pieces

    def _advance(
        self, encodings: Encodings, forecast: _Forecast, wanted: Array, budget: Spending
    ) -> Encodings:
        """Steps until each output's predicted noise is the `wanted` share of what it is now."""
        goal = np.maximum(forecast.total(encodings) * wanted, 1e-300)
        while (over := forecast.total(encodings) > goal).any():
            worth = {}
            for at, encoding in self._steps(encodings):
                raised, matrix = _with(encodings, at, encoding), self.matrices[at]
                gain = ((forecast.of(at, encodings[at]) - forecast.of(at, encoding)) / goal)[over].sum()
                if gain > 0 and self.fits(raised, budget):
                    worth[raised] = gain / max(_price(matrix, encoding) - _price(matrix, encodings[at]), 1)
            if not worth:
                break
            encodings = max(worth, key=worth.__getitem__)
        return encodings

    def _steps(self, encodings: Encodings) -> Iterator[tuple[int, Encoding]]:
        yield from ((at, encoding.finer()) for at, encoding in enumerate(encodings))
        yield from ((piece.matrix, encodings[piece.matrix].finer(piece.rows)) for piece in self._pieces)

    def _prune(self, encodings: Encodings, start: Encodings, target: Array) -> Encodings:
        """A residual costs time at every step, so any that the later ones made needless is taken back."""
        added = [at for at, encoding in enumerate(encodings) if encoding.finer() != start[at].finer()]
        for at in sorted(added, key=lambda at: -_price(self.matrices[at], encodings[at])):
            lowered = _with(encodings, at, start[at].finer())
            if (self.noise(lowered) <= target).all():
                encodings = lowered
        return encodings

    def _load(self, stored: Sequence[StoredMatrix]) -> Model:
        return load(serialize(self.quantizer.corrected_graph(stored), stored))


class _Forecast:
    """Predicts noise: each piece's, as measured under some encodings, in proportion to its rounding loss."""

    def __init__(
        self, fittings: Sequence[Fitting], measured: Encodings, shares: Mapping[Piece, Array]
    ) -> None:
        self._fittings, self._known = fittings, dict[tuple[int, Encoding], Array]()
        outputs = len(next(iter(shares.values()), [0]))
        self._per_loss = [np.zeros((fitting.matrix.rows, outputs)) for fitting in fittings]
        for piece, share in shares.items():
            loss = measured[piece.matrix].loss(fittings[piece.matrix])[piece.rows].sum()
            self._per_loss[piece.matrix][piece.rows] = share / max(loss, 1e-200)

    def of(self, at: int, encoding: Encoding) -> Array:
        if (at, encoding) not in self._known:
            self._known[at, encoding] = encoding.loss(self._fittings[at]) @ self._per_loss[at]
        return self._known[at, encoding]

    def total(self, encodings: Encodings) -> Array:
        return np.asarray(np.sum([self.of(at, encoding) for at, encoding in enumerate(encodings)], 0))


def _extra_bytes(matrix: Matrix, encoding: Encoding) -> int:
    """Beyond the first rung."""
    return encoding.size(matrix) - Int8().size(matrix)


def pace(matrix: Matrix) -> float:
    """How much a multiply-add of one of its products adds to a step's time."""
    products = matrix.products_a_step * (1 if matrix.is_recurrent else _BLOCK_PACE)
    return products * (_PER_SEQUENCE_PACE if matrix.node.clock == PER_SEQUENCE else 1)


def _price(matrix: Matrix, encoding: Encoding) -> float:
    """Size and run time beyond the first rung, together, in bytes."""
    extra_time = pace(matrix) * (encoding.time(matrix) - matrix.weight.size)
    return _extra_bytes(matrix, encoding) + TIME_WORTH * extra_time


def _harshest(meters: Sequence[ErrorMeter], model: Model) -> Array:
    return np.asarray(np.max([meter.noise(meter.run(model), cautious=True) for meter in meters], 0))


def _with(encodings: Encodings, at: int, encoding: Encoding) -> Encodings:
    return (*encodings[:at], encoding, *encodings[at + 1 :])
