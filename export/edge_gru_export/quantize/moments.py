"""Measures what each matrix multiplies, which tells how much an error in each direction costs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np

from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.matrices import Matrix, Operand
from edge_gru_export.graph.nodes import Array, Dense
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
    def power(self) -> float:
        """The mean squared length of a vector."""
        return float(sum(np.trace(products) for products in self._products)) / max(self.count, 1)

    def products_about(self, anchor: Array) -> list[Array]:
        """The mean products of the vectors less `anchor`. About their mean, that is their covariance."""
        mean, gap = self.mean, self.mean - anchor
        return [
            products / max(self.count, 1) - np.outer(mean[at], mean[at]) + np.outer(gap[at], gap[at])
            for at, products in zip(self.groups, self._products, strict=True)
        ]


def measure_moments(graph: Graph, found: Sequence[Matrix], samples: Samples) -> list[Moments]:
    """One for each matrix."""
    moments = {matrix.operand: Moments(matrix.columns) for matrix in found if matrix.operand}
    for operand, vectors in operand_vectors(graph, moments, samples):
        moments[operand].add(vectors)
    return [moments[matrix.operand] if matrix.operand else _of_table(graph, matrix) for matrix in found]


def operand_vectors(
    graph: Graph, operands: Collection[Operand], samples: Samples
) -> Iterator[tuple[Operand, Array]]:
    """Each operand's vectors, as (count, columns), for a few sequences at a time."""
    needed = list(dict.fromkeys(node for operand in operands for node in (operand.node, *operand.needs)))
    for chunk in observe(graph, samples, needed) if needed else ():
        observed = dict(zip(needed, chunk, strict=True))
        for operand in operands:
            vectors = operand.vectors(operand.node, observed)[observed[operand.node][1]]
            vectors = vectors.reshape(-1, vectors.shape[-1])
            basis = operand.through.basis if operand.through else None
            yield operand, vectors if basis is None else vectors @ basis.T


def _of_table(graph: Graph, table: Matrix) -> Moments:
    """A table multiplies nothing; its errors cost what its readers make of them."""
    moments, readers = Moments(table.columns), graph.users[table.node]
    products = [reader for reader in readers if isinstance(reader, Dense)]
    if len(products) == len(readers):
        for dense in products:
            moments.add(dense.weight)
    return moments
