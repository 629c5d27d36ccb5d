"""Races edge-gru against the peers on one cell. Only an accurate result counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from racing.cache import Cache
from racing.cells import STEPS, Cell, Floats
from racing.clock import Call, median_seconds
from racing.peers import ENTRANTS, OURS
from racing.peers.base import Run

ACCURATE = 0.04  # RMS error, relative to the RMS of the FP32 outputs


class UnfairRaceError(Exception):
    """There is no lead to report."""


@dataclass(frozen=True)
class Result:
    """Times are in microseconds for each real step of each sequence."""

    cell: str
    ours_us: float
    best_peer: str
    best_peer_us: float
    lead: float
    ceiling_share: float
    times_us: dict[str, float]  # of the accurate entrants
    errors: dict[str, float]  # of all


def relative_error(expected: ArrayLike, found: ArrayLike) -> float:
    return float(np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(np.asarray(expected)))


def race(cell: Cell, peers: Sequence[str], cache: Cache, rounds: int, ceiling: float) -> Result:
    # A peer that cannot skip padding runs it, and is not charged for clearing those outputs.
    real = np.arange(STEPS)[:, None] < cell.lengths()
    expected, chunks = cell.expected(), np.split(cell.x(), STEPS // cell.call_steps)
    errors: dict[str, float] = {}
    calls: dict[str, Call] = {}
    for name in (OURS, *peers):
        if ENTRANTS[name].enters(cell):
            run = ENTRANTS[name].load(cell, cache)
            errors[name] = relative_error(expected[real], _outputs(run, chunks).reshape(expected.shape)[real])
            if errors[name] <= ACCURATE:
                calls[name] = partial(_play, run, chunks)
    if OURS not in calls or len(calls) == 1:
        raise UnfairRaceError(f"{cell}: edge-gru and a peer must both be accurate. Their errors: {errors}")

    times = {name: 1e6 * seconds / int(real.sum()) for name, seconds in median_seconds(calls, rounds).items()}
    ours, best = times[OURS], min(times.keys() - {OURS}, key=times.__getitem__)
    share = 1e6 * cell.shape.multiply_adds / ours / ceiling
    return Result(str(cell), ours, best, times[best], times[best] / ours, share, times, errors)


def _outputs(run: Run, chunks: Sequence[Floats]) -> Floats:
    state, outputs = None, []
    for x in chunks:
        y, state = run(x, state)
        outputs.append(y.copy())
    return np.stack(outputs)


def _play(run: Run, chunks: Sequence[Floats]) -> None:
    state = None
    for x in chunks:
        _, state = run(x, state)
