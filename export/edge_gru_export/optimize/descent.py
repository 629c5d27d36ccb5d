"""Picks one option for each part of a model, trading cost for noise where that is cheapest."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

Picks = tuple[int, ...]  # for each part, the place of an option

_ROUNDS, _LAST_TRIES = 6, 6


class Option(NamedTuple):
    cost: float
    noise: float  # predicted


class Descent:
    """A path from each part's quietest option to its cheapest. Steps that save most for their noise lead."""

    def __init__(self, parts: Sequence[Sequence[Option]]) -> None:
        self._parts = parts
        start = tuple(min(range(len(part)), key=lambda at: part[at].noise) for part in parts)
        steps = sorted((*step, at) for at, part in enumerate(parts) for step in _hull(part, start[at]))
        self._steps = [(at, option) for _, _, option, at in steps]
        self.path = _path(start, self._steps)

    def cheapest(self, holds: Callable[[Picks], bool]) -> Picks:
        """As far down as `holds`, or else the start. Lesser steps then take up what room is left.

        Small steps may crowd out a large one, so the largest that was left is also tried first.
        """
        start = self.path[0]
        found = [picks := _descended(start, self._steps, holds)]
        left = {at: option for at, option in reversed(self._steps) if self._saving(picks, at, option) > 0}
        if left and picks != start:
            at, option = max(left.items(), key=lambda step: self._saving(picks, *step))
            if holds(start := _with(start, at, option)):
                steps = [step for step in self._steps if self._saving(start, *step) > 0]
                found.append(_descended(start, steps, holds))
        return self._nudged(min(found, key=self._cost), holds)

    def _cost(self, picks: Picks) -> float:
        return sum(part[option].cost for part, option in zip(self._parts, picks, strict=True))

    def _saving(self, picks: Picks, at: int, option: int) -> float:
        return self._parts[at][picks[at]].cost - self._parts[at][option].cost

    def _nudged(self, picks: Picks, holds: Callable[[Picks], bool]) -> Picks:
        stuck: set[int] = set()
        for _ in range(_LAST_TRIES):
            steps = [
                (_rate(part[picks[at]], part[option]), option, at)
                for at, part in enumerate(self._parts)
                if at not in stuck and (option := _next_cheaper(part, picks[at])) is not None
            ]
            if not steps:
                break
            _, option, at = min(steps)
            if holds(tried := _with(picks, at, option)):
                picks = tried
            else:
                stuck.add(at)
        return picks

    def quietest(self, fits: Callable[[Picks], bool]) -> Picks:
        """The first that `fits`, or else the end, with any room that is left given back."""
        reached = min(bisect_left(self.path, True, key=fits), len(self.path) - 1)
        picks, stuck = self.path[reached], set()
        for earlier, later in zip(self.path[:reached][::-1], self.path[reached::-1], strict=False):
            at = next(at for at, option in enumerate(later) if option != earlier[at])
            if at not in stuck and fits(tried := _with(picks, at, earlier[at])):
                picks = tried
            else:
                stuck.add(at)
        return picks


def _descended(picks: Picks, steps: Sequence[tuple[int, int]], holds: Callable[[Picks], bool]) -> Picks:
    """Predictions err, so a part whose step fails stays where it is while the others go on."""
    for turn in range(_ROUNDS):
        path = _path(picks, steps)
        taken = _last_holding(path, holds, gallops=turn > 0)
        picks = path[taken]
        steps = [step for step in steps[taken:] if step[0] != steps[taken][0]]
    return picks


def _path(start: Picks, steps: Sequence[tuple[int, int]]) -> list[Picks]:
    return list(accumulate(steps, lambda picks, step: _with(picks, *step), initial=start))


def _last_holding(path: Sequence[Picks], holds: Callable[[Picks], bool], gallops: bool) -> int:
    """A search that `gallops` expects it near the start."""
    low, high = 0, 1 if gallops else len(path)
    while high < len(path) and holds(path[high]):
        low, high = high, 2 * high
    return bisect_left(path, True, low + 1, min(high, len(path)), key=lambda tried: not holds(tried)) - 1


def _hull(options: Sequence[Option], at: int) -> list[tuple[float, int, int]]:
    """The steps along the lower convex hull, each as its rate, its turn and the option that it reaches."""
    steps: list[tuple[float, int, int]] = []
    while rates := [(_rate(options[at], o), to) for to, o in enumerate(options) if o.cost < options[at].cost]:
        rate, at = min(rates)
        steps.append((max(rate, steps[-1][0]) if steps else rate, len(steps), at))
    return steps


def _next_cheaper(options: Sequence[Option], at: int) -> int | None:
    cheaper = [to for to, option in enumerate(options) if option.cost < options[at].cost]
    return min(cheaper, key=lambda to: options[to][::-1], default=None)


def _rate(old: Option, new: Option) -> float:
    return (new.noise - old.noise) / (old.cost - new.cost)


def _with(picks: Picks, at: int, option: int) -> Picks:
    return (*picks[:at], option, *picks[at + 1 :])
