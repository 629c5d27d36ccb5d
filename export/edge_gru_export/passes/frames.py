"""Moves work from the rate of a signal's samples to that of its frames, and keeps its spectra precise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.nodes import Node
from edge_gru_export.graph.signals import LEAST_FRAME, fourier_matrix, is_frame, radices, spectrum
from edge_gru_export.graph.step_functions import step_function
from edge_gru_export.passes.rules import Readers

_SAMPLE_BY_SAMPLE = g.Activation | g.Affine | g.Combine | g.Rectify
_EXACT = 3e-7  # of the largest weight: float32's rounding
_LONGEST_KERNEL = 4096
_MOST_USED = 0.9  # of a spectrum's bins, for the rest to be worth leaving out
_MOST_FILLED = 0.25  # of a matrix, for it to be a filterbank


def frame_first(node: Node, readers: Readers) -> Node | None:
    """Gain and pre-emphasis apply to whole frames, which then come straight from the input."""
    if not (is_frame(node) and isinstance(node, g.Window)):
        return None
    inner = node.source
    match inner:
        case g.Affine() if not (inner.shift.any() and node.may_read_zeros):
            return layers.affine(replace(node, sources=inner.sources), inner.scale, inner.shift, node.name)
        case g.Combine(kind="add" | "subtract") if all(part.clock for part in inner.sources):
            parts = tuple(replace(node, sources=(part,), name="") for part in inner.sources)
            return replace(inner, sources=parts, name=node.name)
        case g.Window(source=g.Input(), padding="zeros") if (
            inner.only_pads and inner.before == -inner.after > 0
        ):
            return replace(node, sources=inner.sources, lag=node.lag + inner.before)
    return None


def unpack_last(node: Node, readers: Readers) -> Node | None:
    """Gain and limits on the samples that a model gives apply to whole hops."""
    if not isinstance(node, _SAMPLE_BY_SAMPLE) or node.width != 1:
        return None
    packed = [source for source in node.sources if source.clock]
    if len(packed) != 1 or not isinstance(unpack := packed[0], g.Unpack) or not _keeps_zero(node):
        return None
    changed: Node
    if isinstance(node, g.Affine):
        changed = layers.affine(unpack.source, node.scale)
    elif isinstance(node, g.Rectify):
        changed = layers.activation(unpack.source, "leaky_relu", node.slopes)
    else:
        changed = replace(
            node, sources=tuple(unpack.source if x is unpack else x for x in node.sources), name=""
        )
    return replace(unpack, sources=(changed,), name=node.name)


def transform_quickly(node: Node, readers: Readers) -> Node | None:
    """An STFT that is spelled as a convolution: windowed cosines, windowed sines, or one after the other."""
    if not isinstance(node, g.Dense) or node.gates or node.bias.any() or node.width < LEAST_FRAME:
        return None
    weight = node.weight
    if weight[0].min() < -_EXACT or not weight.any():  # the first row is the window, or zeros
        return None
    for size, parts in ((node.width - 2, (0, 1)), (2 * node.width - 2, (0,)), (2 * node.width - 2, (1,))):
        if size % 2 or not node.source.width <= size <= _LONGEST_KERNEL or not radices(size // 2):
            continue
        halves = np.split(fourier_matrix(size)[:, : node.source.width], 2)
        for sign in (1, -1):  # of the sines, which is a matter of convention
            basis = np.vstack([halves[part] * sign**part for part in parts])
            window = (basis * weight).sum(0) / np.maximum((basis**2).sum(0), 1)
            if np.abs(basis * window - weight).max() < _EXACT * np.abs(weight).max():
                bins = spectrum(layers.affine(node.source, window), size)
                return layers.concat([layers.affine(bins[part], sign**part) for part in parts], node.name)
    return None


def weigh_spectrum_precisely(node: Node, readers: Readers) -> Node | None:
    """A product narrows its operand to 16 bits, which the quiet bins of a spectrum would not survive."""
    if not isinstance(node, g.Dense) or node.bias.any() or not _is_spectral(node.source):
        return None
    if node.gates:  # a fused cell takes its gates from a product alone
        return None
    if node.weight.min() < 0 and np.count_nonzero(node.weight) > _MOST_FILLED * node.weight.size:
        return None
    return g.Filterbank(node.sources, node.weight, name=node.name)


def leave_out_unused_bins(node: Node, readers: Readers) -> Node | None:
    """A filterbank may stop far short of the highest bin, and each magnitude costs a square root."""
    if not (isinstance(node, g.Filterbank) and isinstance(sizes := node.source, g.Hypot)):
        return None
    used = np.flatnonzero(node.weight.any(0))
    if len(readers(sizes)) != 1 or not len(used) or used[-1] >= _MOST_USED * sizes.width:
        return None
    parts = tuple(layers.columns(part, 0, int(used[-1]) + 1) for part in sizes.sources)
    return replace(node, sources=(replace(sizes, sources=parts),), weight=node.weight[:, : used[-1] + 1])


def _keeps_zero(node: Node) -> bool:
    """Zeros follow the last hop, and must stay zeros."""
    with np.errstate(all="ignore"):
        given = [x.value if isinstance(x, g.Constant) else np.zeros(1) for x in node.sources]
        return (
            all(x.clock or isinstance(x, g.Constant) for x in node.sources)
            and not step_function(node, float)(*given).any()
        )


def _is_spectral(node: Node) -> bool:
    """Whether it comes from a Fourier transform, with no logarithm or weights since."""
    seen, pending = {node}, [node]
    for each in pending:
        if isinstance(each, g.Fourier):
            return True
        if isinstance(each, g.Affine | g.Combine | g.Filterbank | g.Hypot | g.Power | g.Rearranging):
            pending += set(each.sources) - seen
            seen.update(each.sources)
    return False
