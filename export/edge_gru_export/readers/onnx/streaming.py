"""Turns a graph that computes one step, with its states as inputs and outputs, into a model over time."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edge_gru_export import tracing as s
from edge_gru_export.graph.clocks import InputClock
from edge_gru_export.graph.gathers import resolve
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Activation, Concat, Dense, Input, Node, Slice
from edge_gru_export.readers.onnx.readings import is_state_name
from edge_gru_export.tracing import Symbolic
from edge_gru_export.tracing.ancestry import ancestors
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME

_PRODUCT = 1000  # counts as this many other operations, so that a distance tells whether one lies on the way
_DIRECTION = re.compile(r"[\W_]|in(put)?|out(put)?|prev(ious)?|next|new|old")
_FIRST_OR_LAST = re.compile("(?<=^[hc])[0n]$")
Distances = Mapping[Node, float]


def pair_states(others: Mapping[str, Symbolic], outputs: Mapping[str, Symbolic]) -> dict[str, str]:
    """The output that each state takes its next value from, of the inputs other than the main one.

    Alike names decide. Otherwise it is the output of the same shape that the input reaches soonest.
    """
    distances = {name: _distances(y.vector()) for name, y in outputs.items()}
    alike = _alike_names(others, outputs, distances)
    candidates = sorted(
        ((old, new) not in alike, distances[new].get(x.node, math.inf), abs(place - rank), old, new)
        for place, (old, x) in enumerate(reversed([*others.items()]))
        for rank, (new, y) in enumerate(reversed([*outputs.items()]))
        if x.axes == y.axes
    )
    pairs: dict[str, str] = {}
    only_named = set[str]()
    for is_unlike, distance, _, old, new in candidates:
        if old in pairs or new in pairs.values():
            continue
        # An LSTM's h reaches the next h only through a product, but its c does so directly.
        is_direct = any(distances[new].get(x.node, math.inf) < _PRODUCT for x in others.values())
        is_kept = (is_direct or len(others) == 1) and _is_memory(others[old], new, outputs, distances)
        is_likely = is_kept or is_layer_state(old, others[old], outputs[new])
        if is_unlike and alike & pairs.items() and not is_likely:
            continue  # the file names its states, and this is none of them
        if is_unlike and not (is_likely and distance < math.inf):
            raise EdgeGruError(
                f"The input '{old}' is shaped like the output '{new}', and the file does not show whether "
                "they are a state. Name each state's input and output alike, as in h_in and h_out."
            )
        pairs[old] = new
        only_named.update([] if is_likely else [old])
    # If no result would be left, a pair such as spectrum_in and spectrum_out is data.
    data = only_named if len(pairs) == len(outputs) else set()
    return {old: pairs[old] for old in others if old in pairs and old not in data}


def is_layer_state(name: str, old: Symbolic, new: Symbolic) -> bool:
    """Whether the input is named as a state, or is what a GRU, LSTM or RNN operator took as one."""
    products = (node for node in ancestors([new.node]) if node.name.endswith(".recurrent"))
    return is_state_name(name) or any(
        _distances(product.source).get(old.node, math.inf) < _PRODUCT for product in products
    )


def over_time(
    inputs: Mapping[str, Symbolic],
    outputs: Mapping[str, Symbolic],
    states: Mapping[str, str],
) -> Graph:
    """Its last inputs are the start states."""
    clock = InputClock()

    def terminal(name: str, node: Node, step: Symbolic) -> Terminal:
        return Terminal(name, node, (BATCH, TIME, *step.columns.shape))

    data = {name: x for name, x in inputs.items() if name not in states}
    sequences: dict[Node, Node] = {
        x.node: replace(x.node, time=clock) for x in data.values() if isinstance(x.node, Input)
    }
    results = {name: y for name, y in outputs.items() if name not in states.values()} or outputs
    starts = {old: replace(inputs[old], node=replace(inputs[old].node)) for old in states}
    carried = [
        s.Carried(inputs[old].node, outputs[new].vector(), starts[old].node) for old, new in states.items()
    ]
    nodes = s.over_time([y.vector() for y in results.values()], sequences, carried, clock)
    return Graph(
        (
            *(terminal(name, sequences[x.node], x) for name, x in data.items()),
            *(x.terminal(name, x.ndim - 2) for name, x in starts.items()),
        ),
        tuple(terminal(name, node, y) for (name, y), node in zip(results.items(), nodes, strict=True)),
    )


def _alike_names(
    inputs: Mapping[str, Symbolic], outputs: Mapping[str, Symbolic], distances: Mapping[str, Distances]
) -> set[tuple[str, str]]:
    """Bare numbers only give an order: input_2 and input_3 may be output_1 and output_2, or be crossed.

    So they count only if each has its match, and reaches no other output more directly.
    """
    fitting = [(old, new) for old, x in inputs.items() for new, y in outputs.items() if x.axes == y.axes]
    alike = {(old, new) for old, new in fitting if _stem(old) == _stem(new)}
    numbered = {old for old, _ in fitting if _stem(old).isdigit()}
    found = {(old, new): distances[new].get(inputs[old].node, math.inf) for old, new in fitting}
    # Past a product, only products count: an LSTM's h is as near to the next h as to the next c.
    reach = {pair: far - far % _PRODUCT if _PRODUCT < far < math.inf else far for pair, far in found.items()}
    nearest = {old: min(reach[pair] for pair in fitting if pair[0] == old) for old in numbered}
    if numbered <= {old for old, new in alike if reach[old, new] == nearest.get(old)}:
        return alike
    return {(old, new) for old, new in alike if old not in numbered}


def _stem(name: str) -> str:
    return _FIRST_OR_LAST.sub("", _DIRECTION.sub("", name.lower()))


def _is_memory(
    old: Symbolic, new: str, outputs: Mapping[str, Symbolic], distances: Mapping[str, Distances]
) -> bool:
    """Whether the output shifts the input as a cache does, goes on to be used, or is a written-out cell's.

    A result that merely adds the input, masks it or takes it as a feature is none of these.
    """
    parts = list(resolve(outputs[new].vector()).parts())
    is_shifted = any(part is old.node and (own != np.flatnonzero(at)).any() for part, at, own in parts)
    computed = [part for part, _, _ in parts if part is not old.node and old.node in _distances(part)]
    is_used = any(part in found for part in computed for name, found in distances.items() if name != new)
    candidates = (
        node
        for node, distance in distances[new].items()
        if isinstance(node, Activation) and node.kind in ("tanh", "relu") and distance < _PRODUCT
    )
    is_cell = any(_distances(node).get(old.node, math.inf) < 2 * _PRODUCT for node in candidates)
    return is_shifted or is_used or is_cell


def _distances(end: Node) -> Distances:
    """How many operations lie between each ancestor and the end, by the shortest way."""
    found, pending = {end: 0.0}, deque([end])
    while pending:
        node = pending.popleft()
        distance = found[node] + (
            _PRODUCT if isinstance(node, Dense) else not isinstance(node, Slice | Concat)
        )
        for source in node.sources:
            if distance < found.get(source, math.inf):
                found[source] = distance
                pending.append(source)
    return found
