"""Rewrites that let a model stream, and are left out where it cannot."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.bands import band_dense
from edge_gru_export.graph.clocks import Clock, ExpandedClock, ResampledClock, is_sequence
from edge_gru_export.graph.gathers import resolve, take, with_zero
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.layers import concat
from edge_gru_export.graph.nodes import Node
from edge_gru_export.graph.rates import Rates, is_signal_model
from edge_gru_export.graph.signals import delayed, is_framed
from edge_gru_export.graph.streaming import stream_obstacle
from edge_gru_export.passes.folding import merge_gathers
from edge_gru_export.passes.rules import Readers, apply_rules
from edge_gru_kernels.errors import EdgeGruError

_NARROWING = (
    4  # times as many inputs as results at each tap, from which the results are worth keeping instead
)


def stream_windows(graph: Graph) -> Graph:
    """Causal windows become delays. In a model of a signal, those that look ahead run on late clocks."""
    graph = apply_rules(graph, [_multiply_before_delaying])
    windows = [node for node in graph.nodes if isinstance(node, g.Window)]
    causal = {window for window in windows if _is_causal(window)}
    if len(causal) < len(windows):
        causal = {window for window in causal if not is_framed(graph, window.source)}
    # A group each keeps a convolution's history out of the array that holds the recurrent states.
    groups = {node: f"window {place}" for place, node in enumerate(graph.nodes) if node in causal}
    streaming = graph.rewrite(
        lambda old, node: _delays(node, groups[old]) if isinstance(node, g.Window) and old in causal else node
    )
    if is_signal_model(graph) and stream_obstacle(streaming):
        try:
            streaming = _waiting(streaming)
        except EdgeGruError:  # its branches cannot be brought to one clock
            return graph
    return graph if stream_obstacle(streaming) else apply_rules(streaming, [merge_gathers])


def _keeps_length(window: g.Window) -> bool:
    return window.clock == window.source.clock and window.stride == 1


def _is_causal(window: g.Window) -> bool:
    return window.is_plain and _keeps_length(window) and window.after <= 0 and window.padding == "zeros"


def _multiply_before_delaying(node: Node, readers: Readers) -> Node | None:
    """A causal convolution that narrows its bands keeps each tap's few results, not its inputs."""
    if not isinstance(node, g.BandDense) or node.gates:
        return None
    (window, *padding), picks = resolve(node.source, node.windows)
    if not (isinstance(window, g.Window) and _is_causal(window) and window.kernel > 1 and not window.after):
        return None
    if any(not isinstance(other, g.Constant) or other.value.any() for other in padding):
        return None
    taps, columns = np.divmod(picks, width := window.source.width)
    columns[taps == window.kernel] = width  # the zero beside the bands
    by_tap = [np.flatnonzero(taps.min(0) == tap) for tap in range(window.kernel)]
    rows, seen = len(node.weight), columns[:, by_tap[0]]
    is_alike = all(np.array_equal(columns[:, own], seen) for own in by_tap)
    if not is_alike or (taps > taps.min(0))[columns < width].any() or _NARROWING * rows > seen.shape[1]:
        return None
    weight, bias = np.vstack([node.weight[:, own] for own in by_tap]), node.bias
    stacked = band_dense(
        with_zero(window.source), seen, weight, np.pad(bias, (len(weight) - rows, 0)), node.name
    )
    places = np.arange(stacked.width).reshape(node.bands, window.kernel, rows)
    total, *later = (take(stacked, places[:, tap]) for tap in range(window.kernel))
    for part in later:
        total = g.Combine((delayed(total, window.dilation), part), "add")
    return replace(total, name=node.name)


def _delays(window: g.Window, group: str) -> Node:
    def kept(feed: Node, steps: int) -> Node:
        assert feed.clock is not None
        delay = g.Delay((), feed.width, feed.clock, steps, group=group)
        delay.connect(feed)
        return delay

    taps = [kept(window.source, -window.after) if window.after else window.source]
    for _ in range(window.kernel - 1):
        taps.append(kept(taps[-1], window.dilation))
    return concat(taps[::-1], window.name)


def _lateness(graph: Graph) -> dict[Node, int]:
    """How many steps each node must wait for the windows before it."""
    late, rates = dict.fromkeys(graph.nodes, 0), Rates(graph)
    for _ in graph.nodes:  # a delay learns of its feed in the next round
        earlier = dict(late)
        for node in graph.nodes:
            late[node] = max((late[needed] for needed in g.needs(node)), default=0)
            if isinstance(node, g.Window) and node.stride == 1:
                late[node] += rates.wait(node)
            elif isinstance(node, g.Retiming) or not is_sequence(node.clock):
                late[node] = 0
        if late == earlier:
            break
    return late


def _waiting(graph: Graph) -> Graph:
    late, copies = _lateness(graph), dict[Node, Node]()

    def awaited(source: Node, steps: int) -> Node:
        is_early = late[source] < steps and is_sequence(source.clock)
        return g.Window((copies[source],), late=steps) if is_early else copies[source]

    for node in graph.nodes:
        if isinstance(node, g.Window):
            copies[node] = replace(node, sources=(copies[node.source],), late=late[node])
        elif isinstance(node, g.Unpack) and late[node.source]:
            copies[node] = _unpacked_late(node, copies[node.source], late[node.source])
        elif isinstance(node, g.Delay):
            sources = tuple(copies[source] for source in node.sources)
            copies[node] = replace(node, sources=sources, time=_late_clock(node.time, late[node]))
        else:
            copies[node] = replace(
                node, sources=tuple(awaited(source, late[node]) for source in node.sources)
            )
    for node, copy in copies.items():
        if isinstance(node, g.Delay) and isinstance(copy, g.Delay):
            copy.connect(awaited(node.feed, late[node]))
    inputs, outputs = (
        tuple(replace(end, node=copies[end.node]) for end in ends) for ends in (graph.inputs, graph.outputs)
    )
    return Graph(inputs, outputs)


def _late_clock(clock: Clock, steps: int) -> Clock:
    return g.Window((g.Input((), 1, clock),), late=steps).clock or clock


def _unpacked_late(node: g.Unpack, source: Node, steps: int) -> Node:
    """Silence fills the wait, so that each hop in still gives a hop out."""
    padded, wait, time = g.Window((source,), before=steps), steps * node.hop, node.time
    if isinstance(time, ExpandedClock):
        assert isinstance(padded.clock, ResampledClock)
        time = ExpandedClock(padded.clock, time.stride, time.grow - wait)
    return replace(node, sources=(padded,), before=node.before + wait, time=time)
