"""Which values can be tested for equality, since no rounding moves a number to them or away."""

from __future__ import annotations

import numpy as np

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.nodes import Node


def exact_values(node: Node) -> tuple[int, ...]:
    return (0, 1) if _is_flag(node) else (0,) if _is_raw(node) or _is_size(node) else ()


def _is_raw(node: Node) -> bool:
    picks = isinstance(node, g.Reduce) and node.kind in ("first", "last")
    only_moves = picks or isinstance(node, g.Rearranging | g.Window)
    return isinstance(node, g.Input) or (only_moves and all(map(_is_raw, node.sources)))


def _is_flag(node: Node) -> bool:
    match node:
        case g.Embedding():
            return bool(np.isin(node.table, (0, 1)).all())
        case g.Affine():
            return bool(np.isin([node.shift, node.shift + node.scale], (0, 1)).all()) and _is_flag(
                node.source
            )
        case g.Combine(kind="multiply" | "maximum") | g.Concat() | g.Gather() | g.Slice():
            return all(map(_is_flag, node.sources))
    return isinstance(node, g.Activation) and node.kind == "step"


def _is_size(node: Node) -> bool:
    """Never negative, and zero only where all the inputs or flags in it are."""
    match node:
        case g.Rectify():
            return bool((node.slopes == -1).all()) and _is_raw(node.source)
        case g.Combine(kind="multiply", sources=(left, right)) if left is right:
            return _is_raw(left)
        case g.Dense():
            return (
                not node.bias.any()
                and bool(0 < node.weight.min() == node.weight.max())
                and _is_size(node.source)
            )
        case g.Combine(kind="add" | "maximum") | g.Concat() | g.Gather() | g.Slice() | g.Power():
            return all(map(_is_size, node.sources))
    return _is_flag(node)
