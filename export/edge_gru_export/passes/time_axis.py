"""Rewrites along the time axis."""

from __future__ import annotations

from dataclasses import replace
from itertools import permutations

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.layers import mean_over_time
from edge_gru_export.graph.nodes import Node
from edge_gru_export.passes.rules import Readers

_SAFE_SCORE = 400  # its exponential, times any float32, is within the runtime's exponents


def pick_step_first(node: Node, readers: Readers) -> Node | None:
    """A head of which only the last (or first) step is used runs once, on that step."""
    if not isinstance(node, g.Reduce) or node.kind not in ("last", "first"):
        return None
    head = node.source
    if isinstance(head, g.Repeat):
        return head.source
    if not isinstance(head, g.Stepwise) or len(readers(head)) != 1:
        return None
    picked = tuple(
        source if source.clock is None else replace(node, sources=(source,)) for source in head.sources
    )
    return replace(head, sources=picked)


def average_first(node: Node, readers: Readers) -> Node | None:
    """A product that is only averaged over time runs once, on the average."""
    match node:
        case g.Combine(
            kind="divide",
            sources=(
                g.Reduce(kind="sum", sources=(g.Dense() as head,)) as total,
                g.Reduce(kind="count") as count,
            ),
        ) if (
            count.source is head
            and len(readers(head)) == 2
            and len(readers(total)) == len(readers(count)) == 1
        ):
            return replace(head, sources=(mean_over_time(head.source, node.name),))
    return None


def skip_largest_score(node: Node, readers: Readers) -> Node | None:
    """A softmax over time need not wait for the largest of scores that are bounded, as attention's are."""
    match node:
        case g.Combine(
            kind="divide",
            sources=(
                g.Activation(
                    kind="exp",
                    sources=(g.Combine(kind="subtract", sources=(scores, g.Repeat())),),
                ) as weights,
                g.Repeat(sources=(g.Reduce(kind="sum") as total,)) as spread,
            ),
        ) if total.source is weights and node.width == 1 and _is_safe_score(scores):
            weights = g.Activation((scores,), "exp")
            total = replace(total, sources=(weights,))
            return replace(node, sources=(weights, replace(spread, sources=(total,))))
    return None


def divide_after_pooling(node: Node, readers: Readers) -> Node | None:
    """Weights are normalised once, after their sum over time, which then keeps no step."""
    match node:
        case g.Reduce(kind="sum", sources=(g.Combine(kind="multiply") as weighted,)):
            for share, x in permutations(weighted.sources):
                match share:
                    case g.Combine(kind="divide", sources=(weights, g.Repeat(sources=(total,)))) if (
                        weights.clock and share.width == len(readers(share)) == len(readers(weighted)) == 1
                    ):
                        pooled = g.Reduce((g.Combine((weights, x), "multiply"),), "sum")
                        return g.Combine((pooled, total), "divide")
    return None


def merge_windows(node: Node, readers: Readers) -> Node | None:
    """A pad before a window, or a crop after its convolution, becomes that window's own padding."""
    if not (isinstance(node, g.Window) and node.is_plain):
        return None
    merged = _absorb_pad(node) or _absorb_crop(node, node.source, readers)
    return merged if merged and merged.clock == node.clock else None


def _is_safe_score(node: Node) -> bool:
    match node:
        case g.Dense(width=1, sources=(g.Activation(kind="tanh"),)):
            return bool(np.abs(node.weight).sum() + np.abs(node.bias).sum() <= _SAFE_SCORE)
    return False


def _absorb_pad(window: g.Window) -> Node | None:
    pad = window.source
    if not isinstance(pad, g.Window) or not pad.only_pads:
        return None
    if max(window.before, window.after) > 0:  # two paddings add up only if they go on in the same way
        same = pad.padding == window.padding and pad.padding in ("zeros", "replicate")
        if not same or min(pad.before, pad.after) < 0:
            return None
    before, after = window.before + pad.before, window.after + pad.after
    return replace(window, sources=pad.sources, before=before, after=after, padding=pad.padding)


def _absorb_crop(crop: g.Window, node: Node, readers: Readers) -> Node | None:
    if not crop.only_crops or len(readers(node)) != 1:
        return None
    if isinstance(node, g.Window) and node.is_plain:
        before, after = node.before + crop.before * node.stride, node.after + crop.after * node.stride
        return replace(node, before=before, after=after)
    if isinstance(node, g.Stepwise) and len(node.sources) == 1:
        source = _absorb_crop(crop, node.source, readers)
        return source and replace(node, sources=(source,))
    return None
