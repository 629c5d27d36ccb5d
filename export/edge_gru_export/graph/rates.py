"""When a stream can give each step of a clock that runs slower or later than its input."""

from __future__ import annotations

import math

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import Clock, DerivedClock, ResampledClock, period_of
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.signals import is_frame

_LATEST = 2**16


class Rates:
    """After n steps of its parent, a stream has given (n + lead) // stride steps of a clock."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._leads: dict[Clock | None, int] = {}
        windows = [node for node in graph.nodes if isinstance(node, g.Window) and _sets_pace(node)]
        earlier = None
        while earlier != self._leads:
            earlier = dict(self._leads)
            for window in windows:
                self._leads[window.clock] = min(self.lead(window.clock), self._earliest(window))
            if min(self._leads.values(), default=0) < -_LATEST:  # clocks that wait for one another
                break

    def lead(self, clock: Clock | None) -> int:
        assert isinstance(clock, ResampledClock)
        return self._leads.get(clock, min(clock.grow, clock.stride - 1))

    def is_in_time(self, window: g.Window) -> bool:
        """Whether all that the window reads has come when its clock ticks."""
        return self._own_lead(window) <= self._earliest(window)

    def wait(self, window: g.Window) -> int:
        """By how many steps the window is too early, if it has no clock of its own to run late on."""
        return 0 if _sets_pace(window) else max(-self._earliest(window), 0)

    def history(self, window: g.Window) -> int:
        """How many of its source's steps a stream must keep for it."""
        waiting = window.stride - 1 - self._own_lead(window)
        return max(window.before + window.lag + waiting + self._source_lead(window), 1)

    def held_back(self, clock: Clock | None) -> int:
        """How many steps of the input go by, at most, before a stream gives a step that `run` would."""
        if not isinstance(clock, DerivedClock):
            return 0
        own = clock.grow - self.lead(clock) if isinstance(clock, ResampledClock) else 0
        return self.held_back(clock.parent) + math.ceil(own * period_of(clock.parent))

    def latency(self) -> int:
        """By how many of their own steps the signals lag; without any, the first output's `held_back`."""
        return max(signal_lags(self._graph), default=self.held_back(self._graph.outputs[0].node.clock))

    def _earliest(self, window: g.Window) -> int:
        return self._source_lead(window) + window.before - window.span + window.stride

    def _own_lead(self, window: g.Window) -> int:
        return self.lead(window.clock) if _sets_pace(window) else 0

    def _source_lead(self, window: g.Window) -> int:
        source = window.source.clock
        is_base = source == window.clock or _is_child(window.clock, source)
        return 0 if is_base else self.lead(source)


def has_rates(graph: Graph) -> bool:
    return any(isinstance(node, g.Retiming) or isinstance(node.clock, DerivedClock) for node in graph.nodes)


def signal_lags(graph: Graph) -> set[int]:
    """By how many steps a stream gives each output of samples later than a whole run."""
    return {end.node.before for end in graph.outputs if isinstance(end.node, g.Unpack)}


def is_signal_model(graph: Graph) -> bool:
    return any(is_frame(node) or isinstance(node, g.Unpack) for node in graph.nodes)


def _is_child(clock: Clock | None, parent: Clock | None) -> bool:
    return isinstance(clock, ResampledClock) and clock.parent == parent


def _sets_pace(window: g.Window) -> bool:
    return window.clock != window.source.clock and not _is_child(window.source.clock, window.clock)
