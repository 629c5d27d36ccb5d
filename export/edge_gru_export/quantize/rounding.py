"""Error-compensating rounding (the GPTQ method): each column is rounded to cancel the errors before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.graph.nodes import Array
from edge_gru_export.quantize.moments import Moments
from edge_gru_export.writer.stored_matrices import RESIDUAL_STEPS, Int8Matrix, representable

_TOP = 127
_BLOCK = 64  # columns whose earlier errors are gathered in one matrix product
# Added to every direction's variance, as a share of the average, so that none is trusted to stay unused.
_DAMPING = 3e-4
# Real inputs go where probes do not. There, errors are then about 2 dB over plain rounding's at worst, not 5.
_PROBE_DAMPING = 0.02
_SCARCITY_DAMPING = 0.02  # times columns over samples
# Errors are pushed into directions that the samples leave quiet, and a louder or softer signal may not.
_OTHER_LEVEL_SHARE = 0.005
_IDLE = 0.1  # of the average variance: the least that a column counts for when a weight is clipped
_SEARCH_WEIGHTS = 1 << 20  # how many weights the search for one tensor's scales may round
_MOST_TRIES = 128
_CLIPS = 8  # scales that are tried for low-bit weights
_BOTH_WAYS_WORK = 400_000_000  # multiply-adds that rounding a matrix along both axes may take
_HARDEST_CLIP = 0.3  # of the scale that just fits, at two bits
_STRETCH = 0.15  # scales are tried this far either side of the one that just fits


@dataclass(frozen=True, eq=False)
class Rounded:
    steps: NDArray[np.int8]
    scales: Array
    loss: Array  # the mean squared error that each row is expected to make


@dataclass(frozen=True, eq=False)
class ErrorCost:
    """An error e in one row of weights costs the sum, over groups, of |e[columns] @ factor|**2."""

    groups: tuple[tuple[NDArray[np.intp], Array], ...]  # columns in the order of rounding; upper factor
    unseen: Array  # how far each column's activity falls short of idling
    by_rows: ErrorCost | None = None  # likewise for one column, if rows are to cancel each other's errors too

    def carries(self) -> tuple[NDArray[np.intp], Array, Array]:
        """All columns in their order; for each, the shares of earlier errors that it cancels; its pivot."""
        order = np.concatenate([columns for columns, _ in self.groups])
        shares, start = np.zeros((len(order),) * 2, np.float32), 0
        for columns, factor in self.groups:
            span = slice(start, start := start + len(columns))
            shares[span, span] = np.tril((factor / factor.diagonal()).T, -1)
        return order, shares, np.concatenate([factor.diagonal() for _, factor in self.groups])


def error_cost(
    moments: Moments, anchor: Array, other_levels: Sequence[Moments], are_probes: bool
) -> ErrorCost:
    """For a matrix whose bias cancels its error at the operand `anchor`, which is zero if it has no bias."""
    groups, unseen = [], []
    others = [other.products_about(anchor) for other in other_levels]
    for group, own, *at_levels in zip(moments.groups, moments.products_about(anchor), *others, strict=True):
        width, spread = len(own), np.trace(own)
        usable = (products for products in at_levels if 1e-200 < np.trace(products) < np.inf)
        covariance = own + _OTHER_LEVEL_SHARE * spread * sum(each / np.trace(each) for each in usable)
        level = (spread + 1e-3 * moments.power / len(moments.groups)) / width  # constant data has no spread
        if level < 1e-200:
            covariance, level = np.eye(width), 1.0
        scarcity = _SCARCITY_DAMPING * width / max(moments.count, 1)
        damping = scarcity + (_PROBE_DAMPING if are_probes else _DAMPING)
        order, factor = _factorize(covariance + damping * level * np.eye(width))
        groups.append((order + group.start, factor))
        unseen.append(np.maximum(_IDLE * level - covariance.diagonal(), 0))
    return ErrorCost(tuple(groups), np.hstack(unseen))


def round_matrix(matrix: Matrix, cost: ErrorCost, by_row: bool) -> Rounded:
    """With one scale for each tensor, or for each row."""
    if cost.by_rows and by_row and matrix.operand and matrix.operand.through:
        return round_to_bits(matrix, cost, 8)
    parts = [_round_tensor(matrix, matrix.weight[rows], cost, by_row) for rows in matrix.tensors().values()]
    return Rounded(
        np.vstack([part.steps for part in parts]),
        np.hstack([part.scales for part in parts]),
        np.hstack([part.loss for part in parts]),
    )


def round_to_bits(matrix: Matrix, cost: ErrorCost, bits: int) -> Rounded:
    """With a scale for each row. The fewer the bits, the more it pays to clip."""
    top = 2 ** (bits - 1) - 1
    ends, fitting = (max(-top - 1, -_TOP), top), np.abs(matrix.weight).max(1) / top
    shares = np.geomspace(1 + _STRETCH, _HARDEST_CLIP ** (2 / 2 ** (bits / 2)), _CLIPS)
    tries = _BOTH_WAYS_WORK // (matrix.weight.size * (matrix.rows + matrix.columns))
    if not (cost.by_rows and tries):
        return _best_of(matrix.weight, representable(np.outer(shares, fitting)), cost, True, ends)
    candidates = representable(np.outer(shares[:: -(-_CLIPS // tries)], fitting))
    return _round_both_ways(matrix.weight, candidates, cost.by_rows, cost, ends)


def round_to_sixteens(matrix: Matrix, cost: ErrorCost, fine: Rounded) -> Rounded:
    """Four-bit weights, as steps of 16 times -7 to 7 at the scales of `fine`."""
    rounded = _best_of(matrix.weight, 16 * fine.scales[None], cost, True, (-7, 7))
    return Rounded(16 * rounded.steps, fine.scales, rounded.loss)


def _round_both_ways(
    weight: Array, candidates: Array, by_rows: ErrorCost, by_columns: ErrorCost, ends: tuple[int, int]
) -> Rounded:
    """Each weight cancels the errors above it and to its left, so an anti-diagonal is rounded at once."""
    (rows, above, row_pivots), (columns, left, column_pivots) = by_rows.carries(), by_columns.carries()
    wanted, scales = weight[rows][:, columns], candidates[:, rows]
    errors = np.zeros((len(scales), *weight.shape), np.float32)
    carried = np.zeros((len(scales), *weight.T.shape), np.float32)  # with those to their left
    steps, loss = np.zeros(errors.shape, np.int8), np.zeros(len(scales))
    for wave in range(len(rows) + len(columns) - 1):
        down = slice(max(wave - len(columns) + 1, 0), min(wave + 1, len(rows)))
        i, across = np.arange(down.start, down.stop), slice(wave - down.stop + 1, wave - down.start + 1)
        j = wave - i
        from_left = np.einsum("cnk,nk->cn", errors[:, down], left[across][::-1])
        from_above = np.einsum("cnk,nk->cn", carried[:, across][:, ::-1], above[down])
        target = wanted[i, j] + from_left + from_above
        steps[:, rows[i], columns[j]] = chosen = np.rint(target / scales[:, down]).clip(*ends)
        errors[:, i, j] = error = wanted[i, j] - chosen * scales[:, down]
        carried[:, j, i] = error + from_left
        loss += np.square(target - chosen * scales[:, down]) @ np.square(row_pivots[i] * column_pivots[j])
    best = int(loss.argmin())
    return Rounded(steps[best].copy(), candidates[best], np.full(len(rows), loss[best] / len(rows)))


def round_with_residual(matrix: Matrix, rows: slice = slice(None)) -> Int8Matrix:
    """Sixteen bits a weight, in two INT8 tensors; the loss that remains is counted as none."""
    weight = matrix.weight[rows]
    scales = _usable_scales(matrix, np.abs(weight).max(1) / _TOP)
    ideal = weight / scales[:, None]
    steps = np.rint(ideal)
    residual = np.rint((ideal - steps) * RESIDUAL_STEPS).clip(-_TOP, _TOP)
    return Int8Matrix(steps.astype(np.int8), scales, residual.astype(np.int8))


def _usable_scales(matrix: Matrix, scales: Array) -> Array:
    """Rounded up to a grid that the whole matrix shares, so that rows from different searches can mix."""
    ceiling = np.abs(matrix.weight).max() / _TOP * (1 + _STRETCH)
    return representable(np.append(np.minimum(scales, ceiling), ceiling))[:-1]


def _round_tensor(matrix: Matrix, weight: Array, cost: ErrorCost, by_row: bool) -> Rounded:
    """Rounds with many scales at once, and keeps the best: some clip an outlier, and some are lucky."""
    candidates = _candidate_scales(weight, by_row)
    usable = _usable_scales(matrix, candidates.reshape(-1)).reshape(candidates.shape)
    return _best_of(weight, usable, cost, by_row, (-_TOP, _TOP))


def _best_of(
    weight: Array, candidates: Array, cost: ErrorCost, by_row: bool, ends: tuple[int, int]
) -> Rounded:
    scales = candidates.reshape(-1)
    steps, loss = _round(np.tile(weight, (len(candidates), 1)) / scales[:, None], cost, ends)
    loss = (loss * scales**2).reshape(candidates.shape)
    best = (loss.argmin(0) if by_row else loss.sum(1).argmin()) * len(weight) + np.arange(len(weight))
    return Rounded(steps[best], scales[best], loss.reshape(-1)[best])


def _candidate_scales(weight: Array, by_row: bool) -> Array:
    """(candidates, rows)."""
    sizes = np.abs(weight)
    fitting = (sizes.max(1) if by_row else np.full(len(weight), sizes.max())) / _TOP
    tries = min(_SEARCH_WEIGHTS // weight.size, _MOST_TRIES)
    near = np.linspace(1 - _STRETCH, 1 + _STRETCH, tries + 2)[1:-1]
    clipping = np.geomspace(1 - _STRETCH, 1 / 8, tries // 8)
    candidates = np.outer([1, *near, *clipping], fitting)
    # Weights that were trained on an 8-bit grid are exact with that grid's step.
    grid = sizes.min(where=sizes > 0, initial=np.inf)
    if sizes.max() / (_TOP + 2) <= grid < np.inf:
        candidates = np.vstack([candidates, np.full(len(weight), grid)])
    return candidates


def _factorize(covariance: Array) -> tuple[NDArray[np.intp], Array]:
    """A pivoted Cholesky factor. Late columns have few others to cancel them, so the quietest go last."""
    width = len(covariance)
    order, factor = np.empty(width, np.intp), np.zeros((width, width))
    variances = covariance.diagonal().copy()
    for place in reversed(range(width)):
        order[place] = column = np.argmin(variances)
        later = factor[place + 1 :]
        factor[place] = (covariance[column] - later[:, column] @ later) / np.sqrt(variances[column])
        variances -= factor[place] ** 2
        variances[column] = np.inf
    return order, np.triu(factor.T[order])


def _round(ideal: Array, cost: ErrorCost, ends: tuple[int, int]) -> tuple[NDArray[np.int8], Array]:
    """Whole steps near `ideal`, and each row's loss."""
    steps = np.empty(ideal.shape, np.int8)
    # Clipping a weight is not free just because the samples happened to leave its column idle.
    loss = np.square(ideal - ideal.clip(*ends)) @ cost.unseen
    for columns, factor in cost.groups:
        wanted = np.ascontiguousarray(ideal.T[columns], np.float32)
        pivots = factor.diagonal()
        carry = np.ascontiguousarray((factor / pivots).T, np.float32)
        errors, misses = np.empty_like(wanted), np.empty_like(wanted)
        for start in range(0, len(columns), _BLOCK):
            block = slice(start, start + _BLOCK)
            targets = wanted[block] + carry[block, :start] @ errors[:start]
            for at, target in enumerate(targets, start):
                target += carry[at, start:at] @ errors[start:at]
                chosen = np.rint(target).clip(*ends)
                errors[at], misses[at] = wanted[at] - chosen, target - chosen
        steps[:, columns] = np.rint(wanted - errors).T
        loss += pivots**2 @ np.square(misses)
    return steps, loss
