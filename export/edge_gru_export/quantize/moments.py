"""Measures what each matrix multiplies, which tells how much an error in each direction costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from edge_gru_export.graph.functions import sigmoid
from edge_gru_export.graph.matrices import Matrix
from edge_gru_export.graph.nodes import Array, Dense, Graph, Gru, Node, start_state
from edge_gru_export.measure.metrics import Mask
from edge_gru_export.measure.observing import observe
from edge_gru_export.measure.samples import Samples

_GROUP = 768  # columns further apart are taken as unrelated, which keeps the cost linear in the width


class Moments:
    """The mean of some vectors, and their mean products within each group of columns."""

    def __init__(self, width: int) -> None:
        edges = np.linspace(0, width, -(-width // _GROUP) + 1).astype(int).tolist()
        self.groups = [slice(*ends) for ends in pairwise(edges)]
        self.count = 0
        self._sum = np.zeros(width)
        self._products = [np.zeros((group.stop - group.start,) * 2) for group in self.groups]

    def add(self, vectors: Array) -> None:
        self.count += len(vectors)
        self._sum += vectors.sum(0)
        for group, products in zip(self.groups, self._products, strict=True):
            products += vectors[:, group].T @ vectors[:, group]

    @property
    def mean(self) -> Array:
        return self._sum / max(self.count, 1)

    @property
    def products(self) -> list[Array]:
        return [products / max(self.count, 1) for products in self._products]


def measure_moments(graph: Graph, found: Sequence[Matrix], samples: Samples) -> list[Moments]:
    """One for each matrix. An embedding multiplies nothing; its errors cost what its readers make of them."""
    keys = [_operand(matrix) for matrix in found]
    moments = {key: Moments(matrix.weight.shape[1]) for key, matrix in zip(keys, found, strict=True)}
    needed: dict[Node, None] = {}
    for node, kind in moments:
        if kind == "table":
            _add_readers(moments[node, kind], graph.users[node])
        else:
            needed |= dict.fromkeys([node] if kind == "value" else _cell_nodes(node, kind))
    for chunk in observe(graph, samples, list(needed)) if needed else ():
        seen = dict(zip(needed, chunk, strict=True))
        for (node, kind), accumulated in moments.items():
            if kind != "table":
                rows, real = seen[node]
                accumulated.add((rows if kind == "value" else _cell_operand(node, kind, seen))[real])
    return [moments[key] for key in keys]


def _operand(matrix: Matrix) -> tuple[Node, str]:
    """Equal for matrices that multiply the same vectors."""
    node = matrix.node
    if isinstance(node, Gru):
        return node, "reset state" if matrix.role == "candidate" and node.reset == "before" else "state"
    return (node.source, "value") if isinstance(node, Dense) else (node, "table")


def _add_readers(moments: Moments, readers: Sequence[Node]) -> None:
    products = [reader for reader in readers if isinstance(reader, Dense)]
    if len(products) == len(readers):
        for dense in products:
            moments.add(dense.weight)


def _cell_nodes(gru: Node, kind: str) -> list[Node]:
    return [gru, *(gru.sources if kind == "reset state" else gru.sources[1:])]


def _cell_operand(gru: Node, kind: str, seen: Mapping[Node, tuple[Array, Mask]]) -> Array:
    assert isinstance(gru, Gru)
    (states, real), seed = seen[gru], start_state(gru)
    lag, edge = (-1, slice(-1, None)) if gru.reverse else (1, slice(1))
    follows = np.roll(real, lag, 1)
    follows[:, edge] = False
    earlier = np.where(follows[..., None], np.roll(states, lag, 1), 0 if seed is None else seen[seed][0])
    if kind == "state":
        return earlier
    hidden = gru.width
    return earlier * sigmoid(seen[gru.source][0][..., :hidden] + earlier @ gru.gate_weight[:hidden].T)
