"""Makes several steps of each one, and cuts the result to the length of another sequence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from edge_gru_export.graph import signals
from edge_gru_export.graph.clocks import Clock, DerivedClock, ExpandedClock, root_of
from edge_gru_export.graph.nodes import Node, Stepwise, Unpack, Window
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import Symbolic, pointwise
from edge_gru_kernels.ports import TIME

_SUMMED = partial(signals.overlap_add, to_the_end=True)


def clock_lasting(x: Symbolic, steps: int) -> Clock | None:
    """The first of the run's sequences that is so long, from which a size is taken to have been read."""
    related = (clock for clock in x.run.clocks if root_of(clock) == root_of(x.node.clock))
    return next((clock for clock in related if x.run.steps(clock) == steps), None)


def unpack(x: Symbolic, before: int, steps: int, time: Clock | None = None) -> Symbolic:
    """The last axis holds consecutive steps. `steps` of them are kept, after the first `before`.

    Without `time`, as many are left out at the end of a sequence of any length.
    """
    hop, hops = x.shape[-1], x.move(-1, 0).vector()
    assert hops.clock
    time = time or ExpandedClock(hops.clock, hop, steps - x.steps * hop)
    return x.run.tensor(Unpack((hops,), hop, before, time), x.axes[:-1])


def overlap_add(frames: Symbolic, hop: int, summed: Callable[[Node, int], Node] = _SUMMED) -> Symbolic:
    """The last axis is a frame. It becomes the hop that it completes, and steps follow for the tail."""
    if TIME not in frames.axes:
        raise Unsupported("adds up overlapping frames along an axis that is not time")
    by_sample, channels = frames.move(-1, 0), frames.columns.size // frames.shape[-1]
    hops = summed(by_sample.vector(), hop * channels)
    return frames.run.tensor(hops, (hop, *by_sample.axes[1:])).move(0, -1)


def fold(frames: Symbolic, hop: int, before: int, steps: int) -> Symbolic:
    """Overlap-add, as `unpack` cuts it. A length other than the frames' own comes from another sequence."""
    hops = overlap_add(frames, hop)
    is_natural = steps + 2 * before == (frames.steps - 1) * hop + frames.shape[-1]
    return unpack(hops, before, steps, None if is_natural else given_length(frames, steps))


def given_length(x: Symbolic, steps: int) -> Clock | None:
    """The clock of a length that the source asks for. None if it is a number, which holds at one length."""
    clock = clock_lasting(x, steps)
    if clock is None:
        x.require_one_length()
    return clock


def cropped(node: Unpack, before: int, after: int) -> Unpack:
    """The amounts are those of a padding, and not positive."""
    if isinstance(node.time, ExpandedClock):
        time: Clock | None = replace(node.time, grow=node.time.grow + before + after)
    else:
        time = Window((node,), before=before, after=after).clock
    assert time
    return replace(node, before=node.before - before, time=time)


def fitted(x: Symbolic, start: int, steps: int) -> Symbolic | None:
    """Samples that the model has made, from `start`, cut or padded to the length of an earlier sequence.

    Or any sequence, cut to the length of such samples, as a decoder's skip is.
    """
    time = clock_lasting(x, steps)
    if not (_is_expanded(x.node.clock) or _is_unpacked(x.vector())):
        made = (clock for clock in x.run.clocks if _is_expanded(clock) and x.run.steps(clock) == steps)
        # At this length a skip may be just as long already, but at others it is longer.
        is_skip = time != root_of(x.node.clock) and isinstance(x.node.clock, DerivedClock)
        time = next(made, None) if is_skip or _is_expanded(time) else None
    if time is None:
        return None

    def moved(node: Node) -> Node | None:
        return replace(node, before=node.before + start, time=time) if isinstance(node, Unpack) else None

    def fit(node: Node) -> Node:
        is_whole = (
            isinstance(node, Unpack) and node.before + x.steps >= x.run.steps(node.source.clock) * node.hop
        )
        found = at_retimings(node, moved) if start + steps <= x.steps or is_whole else None
        return found or Unpack((node,), 1, start, time)

    return pointwise(x, fit)


def repeated(x: Symbolic, count: int) -> Symbolic:
    """Each step so many times."""
    return unpack(x.rearranged(np.repeat(x.columns[..., None], count, -1), (*x.axes, 0)), 0, x.steps * count)


def at_retimings(node: Node, change: Callable[[Node], Node | None]) -> Node | None:
    """Changes the nodes where the steps were made, through all that has treated each step alone since."""

    @cache
    def changed(node: Node) -> Node | None:
        if node.clock is None:
            return node
        if not isinstance(node, Stepwise):
            return change(node)
        sources = [new for source in node.sources if (new := changed(source))]
        return replace(node, sources=tuple(sources)) if len(sources) == len(node.sources) else None

    return changed(node)


def _is_unpacked(node: Node) -> bool:
    return bool(at_retimings(node, lambda made: made if isinstance(made, Unpack) else None))


def _is_expanded(clock: Clock | None) -> bool:
    return isinstance(clock, ExpandedClock) or (
        isinstance(clock, DerivedClock) and _is_expanded(clock.parent)
    )
