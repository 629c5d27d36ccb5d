from dataclasses import replace

import numpy as np
import pytest

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.measure.probes import probe_sequences
from edge_gru_export.measure.samples import Samples
from edge_gru_export.passes import fold
from edge_gru_export.quantize.input_conditioning import condition_inputs, inferred_centres, measured_centres
from small_graphs import Builder, count, floats, graph_of, token_ids


def in_units(std, mean, hidden=16):
    """A GRU whose weights have a normalisation folded in."""
    x, cell = floats(len(std)), Builder().cell(len(std), hidden)
    weight = cell.input_weight / std
    return graph_of(
        x, cells.gru(x, replace(cell, input_weight=weight, input_bias=cell.input_bias - weight @ mean))
    )


def test_guards_even_out_the_columns_and_keep_the_function():
    std, mean = np.array([1000, 1, 0.001, 30]), np.array([0, 0, 0, 101325])
    graph, rows = in_units(std, mean), Builder().sequences(4, 9, 4) * std + mean
    guarded = condition_inputs(graph, measured_centres(graph, Samples((rows,))))
    peaks = np.abs(guarded.outputs[0].node.source.weight).max(0)
    assert peaks.max() < 2.5 * peaks.min()
    assert count(guarded, g.Affine) == 0
    np.testing.assert_allclose(evaluate(guarded, [rows]), evaluate(graph, [rows]), atol=1e-9)


def test_an_input_beside_states_is_brought_to_their_size():
    b, x = Builder(), floats(1)
    head = b.dense(layers.concat([b.gru(layers.affine(x, 1e-4), 4), layers.affine(x, 1e-4)]), 3)
    graph = fold(graph_of(x, head))
    graph = condition_inputs(graph, {graph.inputs[0].node: np.zeros(1)})
    peaks = np.abs(graph.outputs[0].node.weight).max(0)
    assert peaks[-1] > peaks.max() / 2


def test_one_hot_inputs_keep_their_zeros():
    graph = in_units(np.ones(3), np.zeros(3))
    rows = np.eye(3)[np.arange(40) % 3].reshape(4, 10, 3)
    assert condition_inputs(graph, measured_centres(graph, Samples((rows,)))).inputs[0].node.offset is None


@pytest.mark.parametrize(("features", "shifted"), [(6, 1), (6, 6), (100, 2)])
def test_offsets_are_found_from_the_biases(features, shifted):
    mean = np.where(np.arange(features) < shifted, 101325.0, 0)
    graph = in_units(np.where(mean, 30, 1), mean)
    [centre] = inferred_centres(graph).values()
    np.testing.assert_allclose(centre, mean, rtol=1e-3)


def test_a_long_memory_is_not_taken_for_an_offset():
    x, cell = floats(30), Builder().cell(30, 8)
    cell.input_bias[8:16] = 9
    assert not inferred_centres(graph_of(x, cells.gru(x, cell)))[x].any()


def test_probes_take_the_range_that_the_weights_imply():
    std, mean = np.array([1000, 1, 1, 1, 30]), np.array([0, 0, 0, 0, 101325])
    graph = in_units(std, mean)
    standard = (probe_sequences(graph, inferred_centres(graph)).split.held.inputs[0] - mean) / std
    assert (np.abs(standard.mean((0, 1))) < 1).all()
    assert (standard.std((0, 1)) > 0.2).all()
    assert (standard.std((0, 1)) < 2).all()


def test_token_probes_cover_the_vocabulary_and_differ_between_the_parts():
    x = token_ids(30)
    split = probe_sequences(graph_of(x, Builder().embedding(x, 4)), {}).split
    assert set(split.fit.inputs[0].ravel().tolist()) == set(range(30))
    assert (split.fit.inputs[0] != split.held.inputs[0]).any()


def test_probes_grow_to_fill_a_long_convolution():
    x = floats(1)
    graph = graph_of(x, g.Window((x,), 2, dilation=3000))
    assert probe_sequences(graph, inferred_centres(graph)).split.held.inputs[0].shape[1] > 3001
