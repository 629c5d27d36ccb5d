"""Describes any picking of features as a few strided copies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edge_gru_export.graph.nodes import Columns

_PARTNERS = 48  # later runs that are tried as the second of a series


class Move(NamedTuple):
    """As `egru_move`."""

    source: int
    target: int
    length: int
    repeats: int
    source_step: int
    target_step: int


def moves_for(sources: Columns, targets: Columns) -> list[Move]:
    """Copies that take each source place to its target, which are in rising order."""
    starts = np.flatnonzero(np.append(True, (np.diff(sources) != 1) | (np.diff(targets) != 1)))
    lengths = np.diff(starts, append=len(sources))
    found = []
    for length in np.unique(lengths).tolist():
        own = starts[lengths == length]
        found += _series(dict(zip(targets[own].tolist(), sources[own].tolist(), strict=True)), length)
    return found


def _series(runs: dict[int, int], length: int) -> list[Move]:
    """Greedily, the longest evenly spaced series from each run that is left. `runs` maps target to source."""
    found, order = [], list(runs)
    for place, target in enumerate(order):
        if (source := runs.get(target)) is None:
            continue
        best = Move(source, target, length, 1, 0, 0)
        for partner in filter(runs.__contains__, order[place + 1 : place + 1 + _PARTNERS]):
            source_step, target_step, count = runs[partner] - source, partner - target, 2
            if target + best.repeats * target_step > order[-1]:
                break
            while runs.get(target + count * target_step) == source + count * source_step:
                count += 1
            if count > best.repeats:
                best = Move(source, target, length, count, source_step, target_step)
        for step in range(best.repeats):
            del runs[target + step * best.target_step]
        found.append(best)
    return found
