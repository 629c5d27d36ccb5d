"""Turns a state that is moved along at each step, as a convolution's cache is, into delays that stay put."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.gathers import on_clock, resolve, take
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Columns, Delay, Node
from edge_gru_export.passes.folding import merge_gathers
from edge_gru_export.passes.rules import apply_rules, substitute
from edge_gru_kernels._native import lib


def split_caches(graph: Graph) -> Graph:
    while found := next(filter(None, (_delays_for(graph, cache) for cache in _caches(graph))), None):
        # Until its readers see through it, each would seem to need every layer that fills the cache.
        graph = apply_rules(substitute(graph, found), [merge_gathers])
    return graph


def _caches(graph: Graph) -> Iterator[Delay]:
    return (node for node in _plain_delays(graph.nodes) if node in resolve(node.feed).origins)


def _plain_delays(nodes: Sequence[Node]) -> Iterator[Delay]:
    """Of one step forwards, from zeros."""
    for node in nodes:
        if isinstance(node, Delay) and node.steps == 1 and not node.reverse:
            start = g.start_state(node)
            if start is None or (isinstance(start, g.Constant) and not start.value.any()):
                yield node


def _delays_for(graph: Graph, cache: Delay) -> dict[Node, Node] | None:
    """A chain for each value that enters the cache, in which one Delay spans the ages that nothing reads."""
    entering = list(_plain_delays(resolve(cache.feed).origins))
    read = _read_columns(graph, cache, entering)
    parts = [cache, *(delay for delay in entering if delay is not cache and not read[delay].any())]
    feed = g.Concat(tuple(part.feed for part in parts))
    if not (history := _history(parts, feed)):
        return None
    entries, ages = (values[: cache.width] for values in history)
    links: list[Delay] = []
    holds = np.zeros(cache.width, np.intp)
    for origin, own, columns in resolve(feed, entries).parts():
        wanted = read[cache][own]
        places, columns = np.flatnonzero(own)[wanted], columns[wanted]
        newer, held, age = origin, np.arange(origin.width), 0
        for older in np.unique(ages[places]).tolist():
            if len(links) * lib.EGRU_ROW_WORDS >= cache.width:  # such narrow delays cost more than the moving
                return None
            kept = np.unique(columns[ages[places] >= older])
            link = Delay((), len(kept), cache.time, older - age, group="cache", name=cache.name)
            link.connect(on_clock(take(newer, np.searchsorted(held, kept)), cache.time))
            is_that_old = ages[places] == older
            start = sum(earlier.width for earlier in links)
            holds[places[is_that_old]] = start + np.searchsorted(kept, columns[is_that_old])
            links.append(link)
            newer, held, age = link, kept, older
    return {cache: take(g.Concat(tuple(links)), holds)} if links else None


def _history(parts: Sequence[Delay], feed: Node) -> tuple[Columns, Columns] | None:
    """For each element of the parts: where in the feed it entered, and how many steps ago.

    There is no answer if some go round in a circle.
    """
    starts = dict(zip(parts, np.cumsum([0, *(part.width for part in parts)]), strict=False))
    places = np.arange(feed.width)
    entries, is_moved = places.copy(), np.zeros(feed.width, bool)
    for origin, own, columns in resolve(feed).parts():
        if isinstance(origin, Delay) and origin in starts:
            entries[own], is_moved[own] = starts[origin] + columns, True
    moves = is_moved.astype(np.intp)
    for _ in range(feed.width.bit_length()):  # each turn looks twice as far back
        entries, moves = entries[entries], moves + moves[entries]
    return None if is_moved[entries].any() else (entries, moves + 1)


def _read_columns(graph: Graph, cache: Delay, delays: Sequence[Delay]) -> dict[Node, NDArray[np.bool_]]:
    """Which elements of each Delay are used for more than filling the cache."""
    read: dict[Node, NDArray[np.bool_]] = {delay: np.zeros(delay.width, bool) for delay in delays}
    users = (node for node in graph.nodes if node is not cache and not isinstance(node, g.Rearranging))
    for used in {
        *(end.node for end in graph.outputs),
        *(needed for node in users for needed in g.needs(node)),
    }:
        for origin, _, columns in resolve(used).parts():
            if origin in read:
                read[origin][columns] = True
    return read
