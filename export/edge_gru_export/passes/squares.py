"""Keeps squares out of storage. A square has twice the range of its root, and its small values would be lost.

The root or the logarithm of a sum of squares, or of fourth powers, is rewritten to use their norm.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TypeGuard

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.bands import pair_by_pair
from edge_gru_export.graph.gathers import take
from edge_gru_export.graph.nodes import Node
from edge_gru_export.passes.rules import Readers

_SETTLED = "norm over time"  # names a root that must not be rewritten again


def take_norm_first(node: Node, readers: Readers) -> Node | None:
    if not isinstance(node, g.Power | g.Log) or node.name == _SETTLED:
        return None
    if isinstance(node, g.Log) and (least := _least(node.source)) and math.log(least) > node.at_zero:
        return replace(node, at_zero=math.log(least))
    for order in (4, 2):
        if root := _Roots(order).size_of(node.source):
            if isinstance(node, g.Log):
                return layers.affine(g.Log((root,), node.at_zero / order), order, name=node.name)
            exponent = node.exponent * order
            if abs(exponent) > g.MAX_POWER:
                return g.Power((g.Power((root,), node.exponent),), order, name=node.name)
            return root if exponent == 1 else replace(node, sources=(root,), exponent=exponent)
    return None


def _least(node: Node) -> float:
    """The epsilon that was added to a value, or that bounds it, to keep it from zero."""
    match node:
        case g.Affine() if np.ptp(node.shift) == 0 and node.shift[0] >= 0 and node.scale.min() >= 0:
            return float(node.shift[0] + node.scale.min() * _least(node.source))
        case g.Combine(kind="maximum" | "minimum"):
            return (max if node.kind == "maximum" else min)(map(_least, node.sources))
        case g.Constant():
            return max(float(node.value.min()), 0)
        case g.Concat() | g.Gather() | g.Slice():
            return min(map(_least, node.sources))
    return 0


class _Roots:
    """Finds a node whose `order`th power is a given one, where that is made of such powers."""

    def __init__(self, order: int) -> None:
        self.order = order
        self.found: dict[Node, Node | None] = {}

    def size_of(self, node: Node) -> Node | None:
        root = self.of(node) if node.clock else None
        inner = root
        while isinstance(inner, g.Slice) or _is_gain(inner):
            inner = inner.source
        return root if root is None or _is_norm(inner) else layers.activation(root, "abs")

    def of(self, node: Node) -> Node | None:
        """It may be negative."""
        if node not in self.found:
            self.found[node] = self._find(node)
        return self.found[node]

    def _find(self, node: Node) -> Node | None:
        power = 1 / self.order
        match node:
            case g.Constant():
                return layers.constant(node.value**power) if node.value.min() >= 0 else None
            case g.Combine(kind="multiply", sources=(a, b)) if a is b:
                return a if self.order == 2 else _Roots(2).of(a)
            case g.Combine(kind="multiply", sources=(sign, size)) if signed := _under_sign(sign):
                # sign(x) * relu(|x|), as PyTorch writes a p-norm pool
                return self.of(size) if self.of(size) is self.of(signed) else None
            case g.Combine(kind="divide", sources=(total, count)) if count.width == 1 and _is_count(count):
                root = self.of(total)
                return root and layers.combine("divide", root, g.Power((count,), power))
            case g.Filterbank() if self.order != 2:
                return None
        roots = [root for source in node.sources if (root := self.of(source))] if _keeps_powers(node) else []
        return self._from_roots(node, roots) if roots and len(roots) == len(node.sources) else None

    def _from_roots(self, node: Node, roots: list[Node]) -> Node:
        power, root = 1 / self.order, roots[0]
        match node:
            case g.Affine():
                scaled = layers.affine(root, node.scale**power)
                return self._norm(scaled, layers.constant(node.shift**power)) if node.shift.any() else scaled
            case g.Combine(kind="add"):
                return self._norm(*roots)
            case g.Combine():
                return replace(node, sources=tuple(layers.activation(root, "abs") for root in roots))
            case g.Depthwise():
                members = node.windows.swapaxes(0, 1)
                weights = np.broadcast_to(node.weight[:, None] ** power, members.shape)
                weighed = layers.affine(take(root, members), weights)
                return pair_by_pair(weighed, np.arange(weighed.width).reshape(len(members), -1), self._norm)
            case g.Filterbank():
                return replace(node, sources=(root,), weight=np.sqrt(node.weight), is_norm=True)
            case g.Reduce(kind="sum"):  # as shares of each feature's peak, their powers have little range
                peak = g.Reduce((layers.activation(root, "abs"),), "max")
                shares = layers.combine("divide", root, peak)
                for _ in range(self.order // 2):
                    shares = layers.combine("multiply", shares, shares)
                total = replace(node, sources=(shares,))
                return layers.combine("multiply", peak, g.Power((total,), power, name=_SETTLED))
            case g.Activation() | g.Rectify():
                return root
        return replace(node, sources=tuple(roots))

    def _norm(self, a: Node, b: Node) -> Node:
        spread = partial(np.resize, new_shape=max(a.width, b.width))
        return g.Hypot(tuple(take(x, spread(np.arange(x.width))) for x in (a, b)), self.order)


def _keeps_powers(node: Node) -> bool:
    """Whether it only adds, scales, bounds or rearranges values that are not negative."""
    match node:
        case g.Affine():
            return bool(min(node.scale.min(), node.shift.min()) >= 0)
        case g.Depthwise() | g.Filterbank(is_norm=False):
            return bool(node.weight.min() >= 0)
        case g.Combine():
            return node.kind in ("add", "maximum", "minimum")
        case g.Reduce():
            return node.kind in ("first", "last", "sum")
        case g.Activation():
            return node.kind == "relu"
    return isinstance(node, g.Rearranging | g.Rectify | g.Repeat | g.Window)


def _under_sign(node: Node) -> Node | None:
    """The x of step(x) - step(-x)."""
    match node:
        case g.Combine(
            kind="subtract",
            sources=(
                g.Activation(kind="step", source=x),
                g.Activation(kind="step", source=g.Affine() as negated),
            ),
        ) if negated.source is x and negated.scale.max() < 0 and not negated.shift.any():
            return x
    return None


def _is_gain(node: Node | None) -> TypeGuard[g.Affine]:
    return isinstance(node, g.Affine) and node.scale.min() >= 0 and not node.shift.any()


def _is_norm(node: Node | None) -> bool:
    return isinstance(node, g.Hypot) or (isinstance(node, g.Filterbank) and node.is_norm)


def _is_count(node: Node) -> bool:
    return (
        _is_count(node.source)
        if isinstance(node, g.Affine)
        else isinstance(node, g.Reduce) and node.kind == "count"
    )
