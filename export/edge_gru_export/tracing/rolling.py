"""Rolls a loop that was followed step by step back into one step over time.

A *family* is the same value at consecutive steps. Its members are the same operation on the families of
their sources, down to steps of a sequence and values that never change. Where a family is another one
shifted by a step, it is a state, and its odd member is the start state.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph.clocks import Clock, FixedClock, is_sequence
from edge_gru_export.graph.gathers import on_clock
from edge_gru_export.graph.nodes import Affine, Combine, Delay, Gru, Input, Node, Reduce, Repeat, Window
from edge_gru_export.tracing.ancestry import ancestors
from edge_gru_export.tracing.indexing import select
from edge_gru_export.tracing.step_graphs import delay_for, rebuilt
from edge_gru_export.tracing.tensor import Run, Symbolic
from edge_gru_kernels.ports import TIME

MIN_STEPS = 3  # fewer do not show which member of a family is the odd one
_Key = tuple[Clock, int, tuple[int, int]]


class _NotALoop(Exception):
    pass


class _Family(NamedTuple):
    members: Sequence[Node]
    first: int = 0  # the step of the first member


def picked_step(node: Node, run: Run) -> tuple[Node, int] | None:
    """The sequence and the step, if the node is one step of a sequence."""
    if not isinstance(node, Reduce) or node.kind not in ("first", "last"):
        return None
    source, before, after = node.source, 0, 0
    if isinstance(source, Window) and source.only_crops:
        before, after, source = source.before, source.after, source.source
    return source, -before if node.kind == "first" else run.steps(source.clock) - 1 + after


@dataclass
class Roller:
    run: Run
    _rolled: dict[_Key, Node | None] = field(default_factory=dict)  # None while in hand
    _numbers: dict[Node, int] = field(default_factory=dict)
    _numbering: dict[Hashable, int] = field(default_factory=dict)
    _operations: dict[Node, Hashable] = field(default_factory=dict)
    _digests: dict[Hashable, int] = field(default_factory=dict)
    _loose: deque[tuple[Delay, _Family]] = field(default_factory=deque)
    _cycles: int = 0
    _restores_starts: bool = False

    def along(self, x: Symbolic, axis: int) -> Symbolic | None:
        """The tensor with that axis as time, if a loop computed it position by position."""
        steps = x.axes[axis]
        if not isinstance(steps, int) or is_sequence(x.node.clock):
            return None
        parts = [select(x, axis, step) for step in range(steps)]
        sequence = self.sequence([part.vector() for part in parts])
        return self.run.tensor(sequence, (TIME, *parts[0].axes)).move(0, axis) if sequence else None

    def final(self, members: Sequence[Node]) -> Node | None:
        """The last of a loop's values, given in the order in which they were computed, at any length."""
        if sequence := self.sequence(members):
            return Reduce((sequence,), "last")
        sequence = self.sequence(members[::-1])
        return sequence and Reduce((sequence,), "first")

    def sequence(self, members: Sequence[Node]) -> Node | None:
        """One node that takes these values in turn, if there is one."""
        steps = len(members)
        if (
            steps < MIN_STEPS
            or not self._alike(members[1:-1])
            or len(set(map(self._number, members))) < steps
        ):
            return None
        picks = filter(None, (picked_step(node, self.run) for node in ancestors([members[steps // 2]])))
        paced = [source.clock for source, step in picks if 0 < step < steps - 1]
        clock = next((c for c in paced if c and self.run.steps(c) == steps), FixedClock(steps))
        for self._restores_starts in (False, True):
            if result := self._rolled_up(members, clock, bool(paced)):
                return result
        return None

    def _rolled_up(self, members: Sequence[Node], clock: Clock, is_paced: bool) -> Node | None:
        before, cycles = dict(self._rolled), self._cycles
        known = self._key(_Family(members), clock) in before
        try:
            result = self._roll(_Family(members), clock)
            while self._loose:
                delay, family = self._loose.popleft()
                delay.connect(on_clock(self._roll(family, clock), clock))
            if not is_sequence(result.clock) or not (is_paced or known or self._cycles > cycles):
                raise _NotALoop
        except (_NotALoop, RecursionError):
            self._rolled, self._loose = before, deque()
            return None
        return result

    def _roll(self, family: _Family, clock: Clock) -> Node:
        members = family.members
        if len(members) < 2:
            raise _NotALoop
        if len({self._number(member) for member in members}) == 1:
            return members[0]
        if known := self._rolled.get(self._key(family, clock)):
            return known
        if self._restores_starts and (first := self._with_its_start(members)):
            family = _Family([first, *members[1:]], family.first)
        keys = self._keys(family, clock)
        self._rolled.update((key, None) for key in keys if key not in self._rolled)
        node = self._steps_of(family, clock) or self._state(family, clock) or self._operation(family, clock)
        self._rolled.update((key, node) for key in keys if self._rolled[key] is None)
        return node

    def _with_its_start(self, members: Sequence[Node]) -> Node | None:
        """A first sum as the later ones are, where a start state of plain numbers has become its shift."""
        first, later = members[:2]
        if not isinstance(later, Combine) or later.kind not in ("add", "subtract") or self._alike(members):
            return None
        sign = 1 if later.kind == "add" else -1
        is_shifted = isinstance(first, Affine) and (first.scale == 1).all()
        term, shift = (first.source, first.shift) if isinstance(first, Affine) and is_shifted else (first, 0)
        start = layers.constant(np.broadcast_to(sign * shift, first.width))
        sides = [side for side in range(1 + (sign > 0)) if self._alike([term, later.sources[side]])]
        if not sides:
            return None
        side = min(sides, key=lambda side: first in ancestors([later.sources[side]]))
        return replace(later, sources=(start, term) if side else (term, start))

    def _steps_of(self, family: _Family, clock: Clock) -> Node | None:
        picks = [pick for member in family.members if (pick := picked_step(member, self.run))]
        if len(picks) < len(family.members):
            return None
        source = picks[0][0]
        wanted = [(self._number(source), step) for step in range(family.first, family.first + len(picks))]
        if source.clock != clock or [(self._number(node), step) for node, step in picks] != wanted:
            raise _NotALoop
        return source

    def _state(self, family: _Family, clock: Clock) -> Delay | None:
        members, first = family
        shifts = {}
        if first == 0:
            shifts[False] = (members[0], _Family(members[1:], 0))
        if first + len(members) == self.run.steps(clock):
            shifts[True] = (members[-1], _Family(members[:-1], first + 1))
        found = [reverse for reverse, (_, feed) in shifts.items() if self._key(feed, clock) in self._rolled]
        self._cycles += bool(found)
        if not found and not self._alike(members):
            found = [reverse for reverse, (_, feed) in shifts.items() if self._alike(feed.members)]
        if not found:
            return None
        start, feed = shifts[found[0]]
        if start.width != feed.members[0].width:
            raise _NotALoop
        delay = delay_for(feed.members[0], (start,), start.width, clock, found[0])
        self._loose.append((delay, feed))
        return delay

    def _operation(self, family: _Family, clock: Clock) -> Node:
        node = family.members[0]
        if is_sequence(node.clock) or isinstance(node, Reduce | Repeat) or not self._alike(family.members):
            raise _NotALoop
        families = zip(*(member.sources for member in family.members), strict=True)
        return rebuilt(node, [self._roll(_Family(members, family.first), clock) for members in families])

    def _keys(self, family: _Family, clock: Clock) -> list[_Key]:
        """Any two neighbours tell a family from all others, and from itself backwards."""
        pairs = itertools.pairwise(map(self._number, family.members))
        return [(clock, step, pair) for step, pair in enumerate(pairs, family.first)]

    def _key(self, family: _Family, clock: Clock) -> _Key:
        if not (keys := self._keys(family, clock)):
            raise _NotALoop
        return keys[len(keys) // 2]

    def _alike(self, members: Sequence[Node]) -> bool:
        picks = all(picked_step(member, self.run) for member in members)
        return picks or len({self._signature(member) for member in members}) == 1

    def _number(self, node: Node) -> int:
        """The same for nodes that compute the same thing."""
        pending = [node]
        while pending:
            top = pending.pop()
            if waiting := [source for source in top.sources if source not in self._numbers]:
                pending += [top, *waiting]
            else:
                key = (self._signature(top), *(self._numbers[source] for source in top.sources))
                self._numbers[top] = self._numbering.setdefault(key, len(self._numbering))
        return self._numbers[node]

    def _signature(self, node: Node) -> Hashable:
        """What a node does, apart from its sources."""
        if isinstance(node, Input | Delay | Gru):
            return node
        if node not in self._operations:
            settings = [getattr(node, each.name) for each in fields(node) if each.init and not each.kw_only]
            widths = tuple(source.width for source in node.sources)
            self._operations[node] = (type(node).__name__, widths, *map(self._hashable, settings[1:]))
        return self._operations[node]

    def _hashable(self, setting: Hashable) -> Hashable:
        if not isinstance(setting, np.ndarray):
            return setting
        view = (setting.ctypes.data, setting.shape, setting.strides)  # most steps share their weights
        if view not in self._digests:
            self._digests[view] = hash(setting.tobytes())
        return setting.shape, self._digests[view]
