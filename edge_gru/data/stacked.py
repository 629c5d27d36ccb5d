"""Finds several series in a table that has no time or id to show them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.data.columns import Column

_FEWEST_STEPS = 8  # in a series; shorter runs could be chance
_JUMP = 8  # times the change that nine rows in ten stay under
# A count of hours, days or weeks starts again too.
_CALENDAR = {12, 24, 28, 29, 30, 31, 48, 52, 53, 60, 96, 144, 288, 365, 366, 1440}


def counts_each_series(column: Column) -> bool:
    """Whether it counts steps from 0 or 1 and starts again, whatever its name."""
    numbers = np.array(column.numbers[:-1])  # the last is from the table's end
    starts = np.flatnonzero(np.diff(numbers) != 1) + 1
    if not starts.size or numbers[0] not in (0, 1) or (numbers[starts] != numbers[0]).any():
        return False
    lengths = np.diff(starts, prepend=0)
    return bool(lengths.min() >= _FEWEST_STEPS) and not _CALENDAR.issuperset(lengths.tolist())


def stacked_steps(values: NDArray[Any]) -> int:
    """The length of each series, where most columns jump at even intervals that divide the table; else 0."""
    changes = np.abs(np.diff(values, axis=0))
    if len(changes) < _FEWEST_STEPS:
        return 0
    usual = np.quantile(changes[:: len(changes) // 4096 + 1], 0.9, axis=0)
    has_jumped = (changes > _JUMP * usual)[:, usual > 0]
    starts = np.flatnonzero(2 * has_jumped.sum(1) > has_jumped.shape[1]) + 1
    if not starts.size:
        return 0
    steps = int(np.gcd.reduce([len(values), *starts]))
    # Two series may meet at like values by chance.
    return steps * (steps >= _FEWEST_STEPS and 2 * len(starts) >= len(values) // steps - 1)
