"""Builds small float graphs with seeded weights, and exports them."""

import numpy as np

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.matrices import matrices
from edge_gru_export.measure.samples import Samples
from edge_gru_export.pipeline import Options, convert
from edge_gru_export.source import ReadOptions, Source
from edge_gru_kernels.model import load


class Builder:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def weights(self, *shape):
        return self.rng.uniform(-1, 1, shape) / np.sqrt(shape[-1])

    def dense(self, x, rows, name="fc"):
        return layers.dense(x, self.weights(rows, x.width), self.weights(rows), name)

    def affine(self, x, name="bn"):
        return layers.affine(x, self.rng.uniform(0.8, 1.25, x.width), self.weights(x.width), name)

    def cell(self, inputs, hidden, name="gru", reverse=False):
        shapes = [(3 * hidden, inputs), (3 * hidden, hidden), (3 * hidden,), (3 * hidden,)]
        return cells.Cell(name, *(self.weights(*shape) for shape in shapes), reverse)

    def gru(self, x, hidden, name="gru", reverse=False, **options):
        return cells.gru(x, self.cell(x.width, hidden, name, reverse), **options)

    def embedding(self, ids, width):
        return g.Embedding((ids,), self.rng.standard_normal((ids.tokens, width)), name="embedding")

    def sequences(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)


def floats(width):
    return g.Input((), width)


def token_ids(tokens):
    return g.Input((), 1, tokens=tokens)


def last(x):
    return g.Reduce((x,), "last")


def graph_of(x, *outputs):
    def terminal(name, node):
        time = () if node.clock == PER_SEQUENCE else ("time",)
        return Terminal(name, node, ("batch", *time, *([] if getattr(node, "tokens", 0) else [node.width])))

    return Graph((terminal("x", x),), tuple(terminal(f"y{at}", node) for at, node in enumerate(outputs)))


def source_of(graph, **fields):
    parameters = sum(m.weight.size + (0 if m.bias is None else m.bias.size) for m in matrices(graph))
    return Source(graph, "test graph", "forward", parameters, **fields)


def export(graph, rows=None, **options):
    samples = None if rows is None else Samples((rows,))
    return load(convert(source_of(graph), ReadOptions(), samples, Options(**options)))


def count(graph, kind):
    return sum(isinstance(node, kind) for node in graph.nodes)
