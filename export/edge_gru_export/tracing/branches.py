"""Finds the sizes at which a source changes course, as it does at `if x.size(1) > self.keep`.

Each comparison that involves a size is recorded as its *margin*: one side less the other. How a margin moves
between two runs tells where it will cross zero, wherever the numbers came from.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

RunSizes = tuple[int, ...]  # the batch size, then the steps on each clock
_NEVER = 2**26  # a limit beyond this stands for no limit


class Margins(dict[tuple[Hashable, str], float]):
    """The least and the greatest margin at each place in the source, which a loop may pass many times."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()  # the sizes that the user's code has learned, compared or not

    def record(self, place: Hashable, margins: ArrayLike) -> None:
        values = np.ravel(margins)
        if values.size and np.isfinite(values).all():
            self[place, "least"] = min(float(values.min()), self.get((place, "least"), math.inf))
            self[place, "greatest"] = max(float(values.max()), self.get((place, "greatest"), -math.inf))


def untried_sizes(runs: Mapping[RunSizes, Margins], axes: Sequence[int]) -> set[RunSizes]:
    """RunSizes at which some comparison should come out in a way that no run has shown. Only `axes` vary."""
    found = set()
    for place in {place for margins in runs.values() for place in margins}:
        known = {sizes: margins[place] for sizes, margins in runs.items() if place in margins}
        base = next(iter(known))
        for axis in axes:
            line = {at[axis]: known[at] for at in known if _resized(at, axis, base[axis]) == base}
            found |= {_resized(base, axis, size) for size in _other_sides(line) if 1 <= size < _NEVER}
    return found - set(runs)


def _other_sides(margins: Mapping[int, float]) -> Iterator[int]:
    low, high = min(margins), max(margins)
    if low == high:
        yield low + 1 + low // 4  # a second run will show the slope
    elif rise := margins[high] - margins[low]:
        zero = low - margins[low] * (high - low) / rise
        # Just past a limit, what the source then does may hardly show.
        sides = {0: round(zero), 1: math.ceil(1.25 * zero) + 2 * (zero > 0), -1: math.ceil(zero) - 1}
        seen = {np.sign(margin * rise) for margin in margins.values()}
        has_settled = any(margin == margins[high] and 2 * size <= high for size, margin in margins.items())
        for side, size in sides.items():
            if side not in seen and not (has_settled and size > high):  # as min(steps, 300) settles
                yield size


def _resized(sizes: RunSizes, axis: int, size: int) -> RunSizes:
    return (*sizes[:axis], size, *sizes[axis + 1 :])
