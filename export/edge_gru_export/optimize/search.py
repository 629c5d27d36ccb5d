"""Searches for a cheaper model: first for each layer's rank, and then for each matrix's encoding."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from edge_gru_export.graph.matrices import matrices
from edge_gru_export.graph.nodes import Product
from edge_gru_export.graph.signals import samples_a_frame
from edge_gru_export.optimize.allowance import Allowance
from edge_gru_export.optimize.descent import Picks
from edge_gru_export.optimize.low_rank import Spectrum, find_spectra, with_ranks
from edge_gru_export.optimize.options import Candidate, EncodingOptions
from edge_gru_export.optimize.ranks import RankOptions
from edge_gru_export.optimize.strays import with_strays
from edge_gru_export.quantize.encodings import Fitting, finest
from edge_gru_export.quantize.ladder import Ladder
from edge_gru_export.quantize.quantizer import Quantizer, fit_quantizer
from edge_gru_export.quantize.rounding import round_with_residual
from edge_gru_export.writer import serialize
from edge_gru_kernels.model import Model, load
from edge_gru_kernels.record import Goal

Ranks = frozenset[tuple[Spectrum, int]]

# Of the noise that is allowed, how much low rank may make. The rest is left to the encodings.
_RANK_SHARE = {"speed": 0.8, "size": 0.5}
# Low bits hide large errors in directions that the data never takes. So they may bring the noise only to this
# share, or use this much of what the ranks leave.
_LOW_BIT_SHARE, _LOW_BIT_REST = 0.4, 0.15
_CLEAR_GAIN = 0.5  # with more than this share of the weights left, whole matrices are tried too
_BUDGET_ROUNDS = 4


class Search:
    """For one goal. With `may_be_slower`, a matrix may be finer than in the `default` export."""

    def __init__(self, default: Candidate, goal: Goal, may_be_slower: bool = False) -> None:
        self._default, self._goal, self._may_be_slower = default, goal, may_be_slower
        self._graph, self._progress = default.ladder.graph, default.ladder.progress
        self._progress("Finding each layer's rank", 0, 1)
        real = default.ladder.meters[-1]
        self._fit = with_strays(self._graph, real, seed=0)
        self._spectra = find_spectra(self._graph, self._fit)
        self._ranks = RankOptions(self._spectra, goal, real.steps / samples_a_frame(self._graph))
        self._encodings: Callable[[Ranks], EncodingOptions] = cache(self._encodings_at)

    def cheapest(self, allowance: Allowance) -> Candidate:
        """One that keeps to the allowance, and is no slower or larger than the default; or the default."""
        room = 1 - min(allowance.used(self._default.model), 1) / 2
        ranks = self._lowest_ranks(allowance, room * _RANK_SHARE[self._goal])
        found = [self._cheapest_at(ranks, allowance)]
        if ranks and found[0].weights > _CLEAR_GAIN * self._default.weights:
            found.append(self._cheapest_at(frozenset(), allowance))
        return min(
            [self._default, *found], key=lambda each: each.size if self._goal == "size" else each.host_time
        )

    def most_accurate(self, size: int, allowance: Allowance) -> Candidate:
        """That takes no more than `size` bytes; or else the smallest.

        The ranks that suit depend on the noise that the size forces, so the two are settled in turns.
        """
        found: dict[Ranks, tuple[int, float, Candidate]] = {}
        ranks: Ranks = frozenset()
        while ranks not in found and len(found) < _BUDGET_ROUNDS:
            best = self._most_accurate_at(ranks, size)
            excess, used = max(best.size - size, 0), allowance.used(best.model)
            found[ranks] = excess, used, best
            ranks = (
                self._ranks_that_fit(size, 4 / len(found))
                if excess
                else self._lowest_ranks(allowance, _RANK_SHARE["size"] * used)
            )
        return min(found.values(), key=lambda each: each[:2])[2]

    def _cheapest_at(self, ranks: Ranks, allowance: Allowance) -> Candidate:
        options, default = self._encodings(ranks), self._default
        self._progress("Choosing encodings", 0, 1)
        by_ranks = min(allowance.used(self._unrounded(dict(ranks))), 1) if self._goal == "size" else 0
        with_low_bits = max(_LOW_BIT_SHARE, by_ranks + _LOW_BIT_REST * (1 - by_ranks))

        @cache
        def holds(picks: Picks) -> bool:
            tried = options.picked(picks)
            most = with_low_bits if tried.has_low_bits else 1
            return allowance.used(tried.model, most) <= most

        best = options.picked(picks := options.descent.cheapest(holds))
        is_no_worse = best.host_time <= default.host_time and best.size <= default.size
        return best if holds(picks) and is_no_worse else default

    def _most_accurate_at(self, ranks: Ranks, size: int) -> Candidate:
        options = self._encodings(ranks)
        return options.picked(options.descent.quietest(lambda picks: options.picked(picks).size <= size))

    def _lowest_ranks(self, allowance: Allowance, share: float) -> Ranks:
        self._progress("Choosing ranks", 0, 1)
        picks = self._ranks.descent.cheapest(
            lambda tried: allowance.used(self._unrounded(self._ranks.picked(tried)), share) <= share
        )
        return frozenset(self._ranks.picked(picks).items())

    def _ranks_that_fit(self, size: int, weights_a_byte: float) -> Ranks:
        """The highest that would, or else the lowest."""
        room = (size - self._default.size + self._default.weights) * weights_a_byte / 2

        def fits(picks: Picks) -> bool:
            graph = with_ranks(self._graph, self._ranks.picked(picks))
            return sum(matrix.weight.size for matrix in matrices(graph)) <= room

        return frozenset(self._ranks.picked(self._ranks.descent.quietest(fits)).items())

    def _unrounded(self, ranks: Mapping[Spectrum, int]) -> Model:
        graph = with_ranks(self._graph, ranks)
        return load(serialize(graph, [round_with_residual(matrix) for matrix in matrices(graph)]))

    def _encodings_at(self, ranks: Ranks) -> EncodingOptions:
        ladder, usual, slowest = self._default.ladder, iter(self._default.encodings), []
        if ranks or self._goal == "size":
            ladder = Ladder(self._quantizer_at(dict(ranks)), ladder.meters, self._progress)
        for matrix in ladder.matrices:
            encoding = finest(matrix) if matrix.is_basis else next(usual)
            is_factor = isinstance(matrix.node, Product) and matrix.node.basis is not None
            slowest.append(finest(matrix) if is_factor or self._may_be_slower else encoding)
        return EncodingOptions(ladder, self._goal, tuple(slowest), self._fit)

    def _quantizer_at(self, ranks: Mapping[Spectrum, int]) -> Quantizer:
        quantizer = fit_quantizer(with_ranks(self._graph, ranks), self._fit.samples)
        row_costs = {
            (matrix.node, matrix.gates): cost
            for spectrum in self._spectra
            for matrix, cost in zip(spectrum.matrices, spectrum.row_costs, strict=True)
        }
        wholes, fittings = iter(self._default.ladder.matrices), []
        for fitting in quantizer.fittings:
            whole = None if fitting.matrix.is_basis else next(wholes)
            by_rows = row_costs.get((whole.node, whole.gates)) if whole else None
            fittings.append(Fitting(fitting.matrix, replace(fitting.cost, by_rows=by_rows)))
        return replace(quantizer, fittings=tuple(fittings))
