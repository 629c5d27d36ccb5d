"""Conditions raw float inputs, whose features may differ by orders of magnitude or sit on a large offset.

Each column gets an offset and a power of two, and the weights that read it undo both. The rows of a head
may differ as much, and get a power of two that is undone after the product.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.inputs import (
    InputProduct,
    carriers,
    compared_features,
    float_inputs,
    input_products,
)
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.graph.signals import is_framed
from edge_gru_export.measure.observing import observe_whole
from edge_gru_export.measure.probes import weight_sizes
from edge_gru_export.measure.samples import Samples
from edge_gru_export.measure.snr import CONSTANT_SPREAD
from edge_gru_export.passes import fold
from edge_gru_export.passes.inputs import condition

# Rounding cancels the error that a smaller mean brings. Taking it off would turn silence into a loud input.
_OFFSET_SPREADS = 16
_LARGE_DRIVE = 16  # a mean times its weights; one with less is an ordinary value, which the data holds steady
_FINEST_SPREAD = 2.0**-8  # of the mean: 16 bits hold a smaller one too coarsely, unless the mean is taken off
_LARGE_BIAS = 2.0  # trained biases pass this in one gate at most; a folded offset shows in all
_LOWEST_POWER = -24
_LOWEST_SHARED_POWER = -10  # where more than weights read the input, it must keep 20 of its 30 bits
_WORTH_AN_OPERATION = 4  # powers of two between columns
_SMALL_ROW_POWER = -9  # of a head's largest row: the factor of a smaller one leaves too little of its sum
_LOWEST_ROW_POWER = -13  # that a 16-bit multiplier holds beside 1
_LARGE_OFFSET = 2.0**16  # times a row's weights: a product that adds such a bias itself cuts that row short
_MOST_RUNS = 32


def measured_centres(graph: Graph, samples: Samples) -> dict[Node, Array]:
    inputs = float_inputs(graph)
    centres: dict[Node, Array] = {}
    for node in inputs:
        [(rows, real)] = observe_whole(Graph(graph.inputs, ()), samples, [node])
        mean, spread = rows[real].mean(0), rows[real].std(0)
        size, weights = np.abs(mean), weight_sizes(graph, node)
        is_ordinary = (weights > 0) & (size * weights < _LARGE_DRIVE)
        is_fine = (CONSTANT_SPREAD * size < spread) & (spread < _FINEST_SPREAD * size)
        centres[node] = np.where(is_fine | (~is_ordinary & (size > _OFFSET_SPREADS * spread)), mean, 0)
    return centres


def inferred_centres(graph: Graph) -> dict[Node, Array]:
    """Without data, an offset shows as biases that are large because they cancel it."""
    centres: dict[Node, Array] = {}
    for node in float_inputs(graph):
        centres[node] = np.zeros(node.width)
        if not is_framed(graph, node) and (found := input_products(graph, node)):
            weight = np.vstack([_summed_by_feature(product, node.width) for product in found])
            centres[node] = _cancelling_input(weight, np.hstack([product.dense.bias for product in found]))
    return centres


def condition_inputs(graph: Graph, centres: Mapping[Node, Array]) -> Graph:
    def change(original: Node, node: Node) -> Node:
        if not isinstance(original, g.Input) or not isinstance(node, g.Input) or node.tokens:
            return node
        powers = _evening_powers(input_products(graph, original), node.width)
        if _is_shared(graph, original):  # undoing the powers would take an operation of its own
            powers = powers.clip(powers.max() + _LOWEST_SHARED_POWER) * (
                np.ptp(powers) >= _WORTH_AN_OPERATION
            )
        # Taking a centre off and adding it again would move an input that equals a threshold.
        centre = np.where(compared_features(graph, original), 0, centres[original])
        return condition(node, centre, powers * (not is_framed(graph, original)))

    return fold(graph.rewrite(change))


def even_out_heads(graph: Graph) -> Graph:
    heads = {output.node for output in graph.outputs if not graph.users[output.node]}

    def change(original: Node, node: Node) -> Node:
        if original not in heads or not isinstance(node, g.Dense) or not node.weight.any():
            return node
        peaks = np.abs(node.weight).max(1)
        shares = peaks / peaks.max()
        powers = np.ceil(np.log2(np.where(shares > 2.0**_LOWEST_POWER, shares, 1)))
        is_dwarfed = np.abs(node.bias).max() > _LARGE_OFFSET * peaks.max() * 2.0 ** powers.min()
        if powers.min() > _SMALL_ROW_POWER and not is_dwarfed:
            return node
        # Rows further apart than one multiplier spans are scaled in runs, which each have their own exponent.
        edges = np.flatnonzero(np.diff(powers // _LOWEST_ROW_POWER)) + 1
        if len(edges) > _MOST_RUNS:
            edges, powers = edges[:0], powers.clip(_LOWEST_ROW_POWER)
        scale = 2.0**powers
        evened = replace(node, weight=node.weight / scale[:, None], bias=np.zeros(node.width))
        runs = [slice(*ends) for ends in pairwise([0, *edges.tolist(), node.width])]
        if len(runs) == 1:
            return g.Affine((evened,), scale, node.bias, name=node.name)
        parts = (
            g.Affine((g.Slice((evened,), run.start, run.stop),), scale[run], node.bias[run]) for run in runs
        )
        return g.Concat(tuple(parts), name=node.name)

    return graph.rewrite(change)


def _is_shared(graph: Graph, source: g.Input) -> bool:
    """Whether anything but a product reads the input's values."""
    carried = carriers(graph, source)
    users = (user for node in carried for user in graph.users[node])
    is_output = any(output.node in carried for output in graph.outputs)
    return is_output or not all(user in carried or isinstance(user, g.Dense) for user in users)


def _evening_powers(found: list[InputProduct], width: int) -> Array:
    """Powers of two that bring each feature's weights up to the peak of the tensors that hold them.

    The feature shrinks in proportion, to the size of its effect, which is also how its 16 bits are best
    spent. Beside hidden states, whose size is given, it is their weights that set the peak.
    """
    alone, beside = np.zeros((2, width))
    for product in found:
        for tensor in np.split(np.abs(product.dense.weight), len(product.dense.gates) or 1):
            peaks = tensor.max(0)
            others = peaks[product.columns < 0].max(initial=0)
            shares = beside if others else alone
            np.maximum(shares, product.by_feature(peaks / (others or peaks.max() or 1), width), out=shares)
    if (both := (alone > 0) & (beside > 0)).any():  # a tensor of inputs alone suits any common factor
        alone *= np.median(beside[both] / alone[both])
    share = np.maximum(alone, beside)
    if not share.any():
        return share
    return np.asarray(np.ceil(np.log2(np.maximum(share, share.max() * 2.0**_LOWEST_POWER))))


def _summed_by_feature(product: InputProduct, width: int) -> Array:
    summed = np.zeros((width + 1, product.dense.width))
    np.add.at(summed, product.columns, product.dense.weight.T)
    return summed[:-1].T


def _cancelling_input(weight: Array, bias: Array) -> Array:
    """An input with few non-zero features that brings large biases back to a usual size, or zeros."""
    centre = np.zeros(weight.shape[1])
    if np.median(np.abs(bias)) < _LARGE_BIAS:
        return centre
    norms = np.maximum(np.linalg.norm(weight, axis=0), np.finfo(np.float64).tiny)
    directions, left, chosen = weight / norms, bias, []
    while np.median(np.abs(left)) > _LARGE_BIAS / 4:  # orthogonal matching pursuit
        lengths = np.linalg.norm(directions, axis=0)
        usable = lengths > 1e-6
        if not usable.any():
            break
        best = int(np.argmax(np.abs(left @ directions) / np.where(usable, lengths, np.inf)))
        unit = directions[:, best] / lengths[best]
        left, directions = left - unit * (unit @ left), directions - np.outer(unit, unit @ directions)
        chosen.append(best)
    if np.median(np.abs(left)) < np.median(np.abs(bias)) / 2:
        centre[chosen] = np.linalg.lstsq((weight / norms)[:, chosen], -bias, rcond=None)[0] / norms[chosen]
    return centre
