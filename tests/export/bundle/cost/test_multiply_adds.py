"""Multiply-adds a step, against counts by hand."""

import numpy as np
import pytest

from edge_gru_export.bundle import multiply_adds
from edge_gru_export.graph import cells
from edge_gru_export.graph import nodes as g
from networks import band_dense, cell, dense, depthwise, fused, graph_of, gru, model_of, sweep

GRU = 3 * 20 * (12 + 20)
CASES = {
    "a GRU and a Linear": (lambda rng, x: dense(rng, gru(rng, x, 20), 3), GRU + 60),
    "a head on the last step": (lambda rng, x: dense(rng, g.Reduce((gru(rng, x, 20),), "last"), 3), GRU + 60),
    "backwards": (lambda rng, x: gru(rng, x, 20, reverse=True), GRU),
    "an LSTM": (lambda rng, x: cells.lstm(x, cell(rng, 12, 7, 4))[0], 4 * 7 * (12 + 7)),
    "a Linear for each band": (lambda rng, x: band_dense(rng, x, 5, 4, 2), 5 * 5 * 4),
    "a GRU for each band": (lambda rng, x: fused(rng, x, 16, "gru", 6)[0], 6 * 3 * 16 * (3 + 16)),
    "an LSTM across bands": (lambda rng, x: sweep(rng, x, 16, "lstm", 6), 6 * 4 * 16 * (3 + 16)),
    "depthwise": (lambda rng, x: depthwise(rng, x, 5, 3, 4), 5 * 3 * 4),
    "a product of two values": (lambda rng, x: g.MatMul((x, x), 2, 3, 2), 2 * 2 * 3 * 2),
    "a hop of two steps": (lambda rng, x: dense(rng, g.Window((dense(rng, x, 5),), 2, 2), 6), 2 * 60 + 60),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_product(case):
    build, expected = CASES[case]
    x = g.Input((), 12)
    assert multiply_adds(model_of(graph_of([x], [build(np.random.default_rng(0), x)]))) == expected


def test_an_embedding_multiplies_nothing():
    rng, ids = np.random.default_rng(0), g.Input((), 1, tokens=11)
    assert multiply_adds(model_of(graph_of([ids], [g.Embedding((ids,), rng.normal(size=(11, 4)))]))) == 0
