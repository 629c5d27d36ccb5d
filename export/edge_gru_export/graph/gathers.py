"""Picks features out of nodes, looking through the slices, concatenations and gathers that made them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import Clock, is_sequence
from edge_gru_export.graph.nodes import Columns, Concat, Constant, Gather, Node, Rearranging, Repeat, Slice

_FEW_RUNS = 8  # up to this many stay slices side by side, which the passes see through


class Picked(NamedTuple):
    """Features, numbered through the nodes that compute them, side by side. Constants are one last node."""

    origins: tuple[Node, ...]
    picks: Columns

    def parts(self) -> Iterator[tuple[Node, NDArray[np.bool_], Columns]]:
        """Each origin, where its features are among the picks, and its own numbers for them."""
        start = 0
        for origin in self.origins:
            own = (self.picks >= start) & (self.picks < start + origin.width)
            yield origin, own, self.picks[own] - start
            start += origin.width


def resolve(node: Node, columns: Columns | None = None) -> Picked:
    """By default, all of the node's features. The picks have the shape of `columns`."""
    columns = np.arange(node.width) if columns is None else columns
    found = sorted(_leaves(node, columns.reshape(-1)), key=lambda leaf: leaf[1][0])
    origins = list(dict.fromkeys(origin for origin, _, _ in found if not isinstance(origin, Constant)))
    starts = dict(zip(origins, np.cumsum([0, *(origin.width for origin in origins)]), strict=False))
    picks, values = np.full(columns.size, -1), np.zeros(columns.size)
    for origin, places, own in found:
        if isinstance(origin, Constant):
            values[places] = origin.value[own]
        else:
            picks[places] = starts[origin] + own
    if (is_constant := picks < 0).any():
        distinct, which = np.unique(values[is_constant], return_inverse=True)
        picks[is_constant] = sum(origin.width for origin in origins) + which
        origins.append(Constant((), distinct))
    return Picked(tuple(origins), picks.reshape(columns.shape))


def origins(node: Node, columns: Columns) -> Iterator[tuple[Node, Columns]]:
    """The nodes that compute these features, each with its own numbers for them."""
    return ((origin, own) for origin, _, own in resolve(node, columns).parts())


def take(node: Node, columns: Columns, few_runs: int = _FEW_RUNS) -> Node:
    """The node's features in the order of `columns`."""
    if not isinstance(node, Gather) and np.array_equal(columns.reshape(-1), np.arange(node.width)):
        return node
    return on_clock(assemble(resolve(node, columns.reshape(-1)), few_runs), node.clock)


def assemble(picked: Picked, few_runs: int = 1) -> Node:
    """One node that holds the features in order."""
    picks = picked.picks.reshape(-1)
    edges = np.cumsum([0, *(origin.width for origin in picked.origins)])
    owners = np.searchsorted(edges, picks, "right") - 1
    is_constant = np.array([isinstance(origin, Constant) for origin in picked.origins])[owners]
    breaks = np.flatnonzero((np.diff(owners) != 0) | ((np.diff(picks) != 1) & ~is_constant[1:])) + 1
    if len(breaks) >= few_runs:
        return Gather(picked.origins, picks)
    parts: list[Node] = []
    for owner, run in zip(owners[[0, *breaks]], np.split(picks, breaks), strict=True):
        origin, own = picked.origins[owner], run - edges[owner]
        if isinstance(origin, Constant):
            parts.append(Constant((), origin.value[own]))
        else:
            parts.append(
                origin if len(own) == origin.width else Slice((origin,), int(own[0]), int(own[-1]) + 1)
            )
    return parts[0] if len(parts) == 1 else Concat(tuple(parts))


def with_zero(node: Node) -> Node:
    """Its feature number `node.width` is zero."""
    return Concat((node, Constant((), np.zeros(1))))


def side_by_side(nodes: Sequence[Node], columns: Sequence[Columns]) -> tuple[Node, Columns]:
    """One node for several, and each one's columns joined along their last axis."""
    starts = np.cumsum([0, *(node.width for node in nodes)])
    return Concat(tuple(nodes)), np.concatenate(
        [own + start for own, start in zip(columns, starts, strict=False)], -1
    )


def picks_of(node: Rearranging) -> Columns:
    """Which features of its sources, side by side, the node holds."""
    if isinstance(node, Slice):
        return np.arange(node.start, node.stop)
    return node.picks if isinstance(node, Gather) else np.arange(node.width)


def on_clock(node: Node, clock: Clock | None) -> Node:
    """Repeats a constant, or a value per sequence, at every step of a sequence's clock."""
    if clock is None or not is_sequence(clock) or node.clock == clock:
        return node
    return Repeat((node,), clock)


def _leaves(node: Node, columns: Columns) -> Iterator[tuple[Node, Columns, Columns]]:
    pending = [(node, np.arange(len(columns)), columns)]
    while pending:
        node, places, columns = pending.pop()
        if not isinstance(node, Rearranging):
            yield node, places, columns
            continue
        columns = picks_of(node)[columns]
        edges = np.cumsum([0, *(source.width for source in node.sources)])
        owners = np.searchsorted(edges, columns, "right") - 1
        for owner in np.unique(owners):
            own = owners == owner
            pending.append((node.sources[owner], places[own], columns[own] - edges[owner]))
