"""From a spectrum's sizes to features: bands, logarithms, cepstra, deltas and running averages."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from edge_gru_export.graph import layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.bands import pair_by_pair
from edge_gru_export.graph.nodes import Array, Node, Padding

DECIBELS = 10 / math.log(10)  # for each unit of a power's natural logarithm


def weighed(x: Node, weight: Array, name: str) -> Node:
    return g.Filterbank((x,), weight, name=name)


def logarithm(x: Node, floor: float, offset: float, factor: float, name: str) -> Node:
    """factor * ln(max(x + offset, floor))"""
    bounded = layers.clip(layers.affine(x, 1, offset) if offset else x, floor or None, None)
    return layers.affine(g.Log((bounded,), name=name), factor, name=name)


def peak_of_clip(x: Node, name: str) -> Node:
    loudest = pair_by_pair(x, np.arange(x.width)[:, None], partial(layers.combine, "maximum"))
    return g.Reduce((loudest,), "max", name=name)


def within_top(x: Node, top_db: float | None) -> Node:
    if top_db is None:
        return x
    return layers.combine("maximum", x, layers.affine(peak_of_clip(x, "top_db"), 1, -top_db))


def slope(x: Node, reach: int, padding: Padding, name: str) -> Node:
    """Of the straight line that best fits `reach` steps on either side."""
    kernel = 2 * reach + 1
    taps = layers.split(g.Window((x,), kernel, before=reach, after=reach, padding=padding, name=name), kernel)
    total = sum(2 * n * n for n in range(reach + 1))
    terms = (
        layers.affine(layers.combine("subtract", taps[reach + n], taps[reach - n]), n / total)
        for n in range(1, reach + 1)
    )
    return reduce(partial(layers.combine, "add"), terms)


def running_average(x: Node, decay: float, start: Array) -> Node:
    """m = decay * m + (1 - decay) * x, in a form whose gain stays 1 when its factor is rounded."""
    assert x.clock
    earlier = g.Delay((layers.constant(start),), x.width, x.clock, group="average")
    mean = layers.combine("add", earlier, layers.affine(layers.combine("subtract", x, earlier), 1 - decay))
    earlier.connect(mean)
    return mean
