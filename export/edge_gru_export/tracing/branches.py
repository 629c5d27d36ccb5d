"""Finds the sizes at which a source changes course, as it does at `if x.size(1) > self.keep`.

Each comparison that involves a size is recorded as its *margin*: one side less the other. How a margin moves
between two runs tells where it will cross zero, wherever the numbers came from.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

RunSizes = tuple[int, ...]  # the batch size, then the steps on each clock
_NEVER = 2**26  # a limit beyond this stands for no limit
_LARGEST_FLOAT = 10**5


@dataclass
class HiddenLimits:
    """What tells of a limit that leaves no comparison, as a slice of a Python list does not."""

    seen: set[int] = field(default_factory=set)  # the sizes that the user's code has learned
    leaked: set[float] = field(default_factory=set)  # those that it put where they cannot be watched
    numbers: set[float] = field(default_factory=set)  # that it has at hand, or computes
    cuts_lists: bool = False

    def is_exposed(self, other: HiddenLimits) -> bool:
        """Whether a size that differs in the other run could meet such a limit."""
        return self.leaked != other.leaked or (self.cuts_lists and self.seen != other.seen)

    def add_number(self, number: float) -> None:
        """A float seldom bounds a slice, and a large one is no reason to refuse a model."""
        if 0 <= number < (_NEVER if isinstance(number, int) else _LARGEST_FLOAT):
            self.numbers.add(number)


class Margins(dict[tuple[Hashable, str], float]):
    """The least and the greatest margin at each place in the source, which a loop may pass many times."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = HiddenLimits()
        self.makes_range = False  # from a size, so that what becomes of it is watched
        self.mends_values = False  # it looks for NaN or infinity
        self.cuts: dict[Hashable, float] = {}  # the bounds of slices that were computed from a size

    def record_cut(self, place: Hashable, bounds: ArrayLike) -> None:
        """As in x[:, steps - 300 :], which counts from the end while it is negative."""
        self.record(place, np.minimum(bounds, 0))
        self.cuts[place] = float(np.min(bounds, initial=self.cuts.get(place, _NEVER)))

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


def lengths_near_wraps(runs: Mapping[int, Margins]) -> list[int]:
    """From the runs at two lengths: those around which a slice's bound turns negative, longest first."""
    (short, before), (long, after) = runs.items()
    found = set()
    for place in before.cuts.keys() & after.cuts.keys():
        if (rise := after.cuts[place] - before.cuts[place]) > 0:
            stride = (long - short) / rise  # steps for each place that the bound moves
            zero = short - before.cuts[place] * stride
            found |= {round(zero + turns * stride) for turns in (1, 0, -1, -2)} if zero > 2 else set()
    return sorted((steps for steps in found if 1 <= steps < _NEVER), reverse=True)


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
