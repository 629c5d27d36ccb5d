"""Moves scaling into the model's inputs, where it is applied in float, before anything is rounded."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.layers import affine
from edge_gru_export.graph.nodes import SMALLEST_OFFSET, Affine, Array, Input, Node

SHIFT_LIMIT = 40


def condition(node: Input, centre: Array, powers: Array) -> Node:
    """The same value, from an input that is less `centre` and times about 2**`powers`, and its undoing."""
    if node.exact:
        return node
    old_offset, old_shift = node.conditioning()
    with np.errstate(over="ignore"):
        offset = (old_offset + centre * 2.0**-old_shift).astype(np.float32)
    offset = np.where(np.isfinite(offset), offset, old_offset)
    offset[np.abs(offset) < SMALLEST_OFFSET] = 0
    shift = np.clip(old_shift + np.rint(powers), -SHIFT_LIMIT, SHIFT_LIMIT).astype(np.int64)
    moved = replace(node, offset=offset if offset.any() else None, shift=shift if shift.any() else None)
    return affine(
        moved, 2.0 ** (old_shift - shift), (offset.astype(np.float64) - old_offset) * 2.0**old_shift
    )


def absorb_scaling(graph: Graph) -> Graph:
    """Where a model begins by normalising its input, the input takes that over, to a power of two."""

    def change(original: Node, node: Node) -> Node:
        match node, graph.users[original]:
            case Input() as raw, [Affine(scale=scale, shift=shift)]:
                usable = np.where(scale == 0, 1, scale)
                return condition(raw, -shift / usable * (scale != 0), np.log2(np.abs(usable)))
        return node

    return graph.rewrite(change)
