"""Finds several series in a table that has no time or id to show them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.data.columns import Column

_FEWEST_STEPS = 8  # in a series; shorter runs could be chance
_FEWEST_JUMPS = 3
_JUMP = 8  # times the change that nine rows in ten stay under
_OWN_WAY = 0.3  # the jumps' second singular value over their first
_UNEVEN = 1.25  # months differ by less, even in working days
# A day in hours, minutes, HHMM, seconds and HHMMSS; and a device's timers.
_WRAPS = (24, 1440, 2400, 86_400, 240_000, 2**16, 2**24, 2**32)
_STEP_NAME = re.compile(r"(t|ts|timestep|elapsed|cycle|year)( time| [mu]?s)?")


def counts_each_series(column: Column) -> bool:
    """Whether it counts evenly and starts again: in ones from 0 or 1, unless its name tells of a count.

    Hours, packets and frames start again too, but after runs of one length.
    """
    numbers = np.array(column.numbers[:-1])  # the last is from the table's end
    if len(numbers) < _FEWEST_STEPS:
        return False
    first, step = numbers[0], numbers[1] - numbers[0]
    if not (step > 0 if column.may_count else step == 1 and first in (0, 1)):
        return False
    starts = np.flatnonzero(~np.isclose(np.diff(numbers), step, rtol=0.01, atol=0)) + 1
    if not starts.size or (numbers[starts] != first).any():
        return False
    lengths = np.diff(starts, prepend=0)
    is_uneven = max(*lengths, len(numbers) - starts[-1]) > _UNEVEN * lengths.min()
    is_step = _STEP_NAME.fullmatch(column.words) and not wraps_round(column)
    return bool(lengths.min() >= _FEWEST_STEPS and (is_uneven or is_step))


def wraps_round(column: Column) -> bool:
    latest = max(column.numbers)
    return any(0.95 * wrap <= latest < wrap for wrap in _WRAPS)


def stacked_steps(values: NDArray[Any]) -> int:
    """The length of each series, where most columns jump at even intervals that divide the table; else 0."""
    changes = np.diff(values, axis=0)
    if len(changes) < _FEWEST_STEPS:
        return 0
    usual = np.quantile(np.abs(changes[:: len(changes) // 4096 + 1]), 0.9, axis=0)
    has_jumped = (np.abs(changes) > _JUMP * usual)[:, usual > 0]
    starts = np.flatnonzero(2 * has_jumped.sum(1) > has_jumped.shape[1]) + 1
    steps = int(np.gcd.reduce([len(values), *starts]))
    # Two series may meet at like values by chance.
    if steps < _FEWEST_STEPS or not starts.size or 2 * len(starts) < len(values) // steps - 1:
        return 0
    # Set points jump too, but between jumps they hold still, or have noise alone.
    series = values.reshape(-1, steps, values.shape[1])
    wanders = series.std(1).mean(0) > np.diff(series, axis=1).std(1).mean(0)
    jumps = changes[starts - 1][:, usual > 0] * has_jumped[starts - 1]
    return steps * _are_unrelated(jumps[:, wanders[usual > 0]])


def _are_unrelated(jumps: NDArray[Any]) -> bool:
    """One series jumps too. A reset always goes one way, and a switch moves the columns together."""
    jumps = jumps[:, (jumps.min(0) < 0) & (jumps.max(0) > 0)]
    if len(jumps) < _FEWEST_JUMPS or jumps.shape[1] < 2:
        return False
    first, second, *_ = np.linalg.svd(jumps / np.linalg.norm(jumps, axis=0), compute_uv=False)
    return bool(second > _OWN_WAY * first)
