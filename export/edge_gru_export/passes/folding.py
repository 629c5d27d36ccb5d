"""Rules that fold linear operations into the weights beside them."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.gathers import Picked, assemble, on_clock, picks_of, resolve
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.layers import affine
from edge_gru_export.graph.nodes import Array, Node
from edge_gru_export.passes.rules import Readers

_UNEVENNESS_ALLOWED = 2.0


def drop_identity(node: Node, readers: Readers) -> Node | None:
    match node:
        case g.Affine() if (node.scale == 1).all() and not node.shift.any():
            return node.source
        case g.Slice() | g.Concat() if node.width == node.source.width:
            return node.source
        case g.Window() if (node.kernel, node.before, node.clock) == (1, 0, node.source.clock):
            return None if node.anchor == "mirror" else node.source
        case g.Slice(sources=(g.Slice() as inner,)):
            start = inner.start + node.start
            return replace(node, sources=inner.sources, start=start, stop=start + node.width)
    return None


def merge_gathers(node: Node, readers: Readers) -> Node | None:
    """A rearrangement of rearrangements is one, where either is a Gather."""
    if not isinstance(node, g.Rearranging):
        return None
    inner = [source for source in node.sources if isinstance(source, g.Rearranging)]
    if not any(isinstance(part, g.Gather) for part in (node, *inner)):
        return None
    merged = on_clock(assemble(resolve(node)), node.clock)
    return merged if inner or not isinstance(merged, g.Gather) else None


def fold_affine_into_bands(node: Node, readers: Readers) -> Node | None:
    """A scaling for each channel goes into the convolution before it, past any crop or merging of groups."""
    if not isinstance(node, g.Affine) or len(readers(node.source)) != 1:
        return None
    joined = node.source if isinstance(node.source, g.Rearranging) else g.Concat(node.sources)
    if not isinstance(node.source, g.Gather) and not all(
        isinstance(part, g.BandDense) for part in joined.sources
    ):
        return None
    scaled: list[Node] = []
    for part, own, columns in Picked(joined.sources, picks_of(joined)).parts():
        if not isinstance(part, g.BandDense | g.Dense) or len(readers(part)) != 1:
            return None
        rows, (scale, shift) = columns % len(part.weight), np.ones((2, len(part.weight)))
        scale[rows], shift[rows] = node.scale[own], node.shift[own]
        if (scale[rows] != node.scale[own]).any() or (shift[rows] != node.shift[own]).any():
            return None
        scaled.append(replace(part, weight=part.weight * scale[:, None], bias=part.bias * scale + shift))
    return replace(joined, sources=tuple(scaled))


def constant_to_affine(node: Node, readers: Readers) -> Node | None:
    if not isinstance(node, g.Combine):
        return None
    left, right = node.sources
    constant, other = (right, left) if isinstance(right, g.Constant) else (left, right)
    if not isinstance(constant, g.Constant) or other.width != node.width:
        return None
    value = constant.value
    match node.kind:
        case "add":
            return affine(other, 1, value, node.name)
        case "subtract" if constant is right:
            return affine(other, 1, -value, node.name)
        case "subtract":
            return affine(other, -1, value, node.name)
        case "multiply":
            return affine(other, value, 0, node.name)
        case "divide" if constant is right and value.all():
            return affine(other, 1 / value, 0, node.name)
    return None


def fold_affine_backward(node: Node, readers: Readers) -> Node | None:
    if not isinstance(node, g.Affine):
        return None
    source, scale, shift = node.source, node.scale, node.shift
    match source:
        case g.Affine() if len(readers(source)) == 1 or isinstance(source.source, g.Input):
            total = source.shift * scale + shift
            total[np.abs(total) < 1e-12 * np.abs(shift)] = 0  # shifts that undo each other
            return affine(source.source, source.scale * scale, total, node.name or source.name)
        case g.Dense() if len(readers(source)) == 1:
            return replace(source, weight=source.weight * scale[:, None], bias=source.bias * scale + shift)
        case g.Embedding() if len(readers(source)) == 1:
            return replace(source, table=source.table * scale + shift)
    return None


def fold_affine_through_relu(node: Node, readers: Readers) -> Node | None:
    """The size of a scaling passes back through a ReLU into the rows before it, whose scales absorb it."""
    match node:
        case g.Affine(sources=(g.Activation(kind="relu", sources=(g.Dense() as dense,)) as relu,)):
            sizes = np.abs(node.scale)
            if len(readers(relu)) == len(readers(dense)) == 1 and sizes.all() and (sizes != 1).any():
                scaled = replace(dense, weight=dense.weight * sizes[:, None], bias=dense.bias * sizes)
                return replace(node, sources=(replace(relu, sources=(scaled,)),), scale=np.sign(node.scale))
    return None


def fold_into_table(node: Node, readers: Readers) -> Node | None:
    """A function of one token's embedding is worked out for each token beforehand."""
    if not isinstance(node, g.Activation | g.Normalize | g.Slice | g.Softmax):
        return None
    embedding = node.source
    if not isinstance(embedding, g.Embedding) or len(readers(embedding)) != 1:
        return None
    vectors = g.Input((), embedding.width)
    ends = Terminal("", vectors, ()), Terminal("", replace(node, sources=(vectors,)), ())
    [rows] = evaluate(Graph(ends[:1], ends[1:]), [embedding.table[None]])
    return replace(embedding, table=rows[0])


def fold_affine_forward(node: Node, readers: Readers) -> Node | None:
    """A BatchNorm over nearly dead units would make a few columns huge and cost the rest their precision.

    Such a scaling stays an operation of its own. That of an input always folds: conditioning evens it.
    """
    if not isinstance(node, g.Dense):
        return None
    for inputs_only in (False, True):
        bare, scale, shift = _peel(node.source, inputs_only)
        if bare is node.source:
            break
        weight = node.weight * scale
        if inputs_only or _unevenness(weight) <= _UNEVENNESS_ALLOWED * _unevenness(node.weight):
            return replace(node, sources=(bare,), weight=weight, bias=node.bias + node.weight @ shift)
    return None


def merge_products(node: Node, readers: Readers) -> Node | None:
    """A product of a product, or of an embedding, becomes one where that takes no more weights."""
    if not isinstance(node, g.Dense):
        return None
    source, sharers = node.source, readers(node.source)
    if not isinstance(source, g.Dense | g.Embedding) or not sharers:
        return None
    inner = source.table.T if isinstance(source, g.Embedding) else source.weight
    freed = inner.size / len(sharers) if all(isinstance(sharer, g.Dense) for sharer in sharers) else 0
    if node.width * inner.shape[1] > node.weight.size + freed:
        return None
    weight = node.weight @ inner
    if isinstance(source, g.Embedding):
        return replace(source, table=weight.T + node.bias, name=node.name)
    return replace(node, sources=source.sources, weight=weight, bias=node.bias + node.weight @ source.bias)


class _Peeled(NamedTuple):
    """A node's value as bare * scale + shift."""

    bare: Node
    scale: Array
    shift: Array


def _peel(node: Node, inputs_only: bool) -> _Peeled:
    whole = _Peeled(node, np.ones(node.width), np.zeros(node.width))
    if isinstance(node, g.Affine) and (isinstance(node.source, g.Input) or not inputs_only):
        return _Peeled(node.source, node.scale, node.shift)
    if not isinstance(node, g.Rearranging | g.Repeat | g.Reduce | g.Window):
        return whole
    parts = [_peel(source, inputs_only) for source in node.sources]
    sources = tuple(part.bare for part in parts)
    if sources == node.sources:
        return whole
    scale, shift = np.hstack([part.scale for part in parts]), np.hstack([part.shift for part in parts])
    match node:
        case g.Slice() | g.Gather():
            scale, shift = scale[picks_of(node)], shift[picks_of(node)]
        case g.Reduce(kind="count"):
            return whole
        case g.Reduce() if (node.kind == "sum" and shift.any()) or (node.kind == "max" and scale.min() < 0):
            return whole
        case g.Window():
            if shift.any() and node.may_read_zeros:  # the shift must not reach the padding
                if (scale == 1).all() or not scale.all():
                    return whole
                sources, shift = (affine(sources[0], 1, shift / scale),), np.zeros_like(shift)
            scale, shift = np.tile(scale, node.kernel), np.tile(shift, node.kernel)
    return _Peeled(replace(node, sources=sources, name=""), scale, shift)  # no longer that layer's value


def _unevenness(weight: Array) -> float:
    """The largest column's peak over the typical one's."""
    peaks = np.abs(weight).max(0)
    return float(peaks.max() / np.median(peaks[peaks > 0])) if peaks.any() else 1.0
