import numpy as np
import pytest

from edge_gru_export.graph import layers
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.matrices import matrices
from edge_gru_export.measure.samples import Samples
from edge_gru_export.quantize.encodings import Int8
from edge_gru_export.quantize.moments import measure_moments
from edge_gru_export.quantize.quantizer import fit_quantizer
from edge_gru_export.writer.stored_matrices import representable
from small_graphs import Builder, floats, graph_of


def quantizer_for(weight, inputs, gates=()):
    x = floats(weight.shape[1])
    return fit_quantizer(graph_of(x, layers.dense(x, weight, gates=gates)), Samples((inputs[None],)))


def fitted(weight, inputs, gates=(), **encoding):
    return quantizer_for(weight, inputs, gates).fit([Int8(**encoding)])[0]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def nearest(weight):
    scale = np.abs(weight).max() / 127
    return np.rint(weight / scale) * scale


@pytest.mark.parametrize("columns", [48, 200, 900])
def test_correlated_inputs_let_errors_cancel_on_fresh_data(columns):
    b = Builder()
    mixing, weight = b.sequences(6, columns), b.weights(16, columns)
    seen, fresh = (b.sequences(2000, 6) @ mixing + 0.05 * b.sequences(2000, columns) for _ in range(2))
    rounded = fitted(weight, seen).dequantize()
    assert rms(fresh @ (rounded - weight).T) < rms(fresh @ (nearest(weight) - weight).T) / 3


def test_the_expected_loss_is_the_error_made():
    b = Builder()
    weight, inputs = b.weights(8, 20), b.sequences(5000, 20) * np.linspace(0.5, 2, 20)
    [fitting], encoding = quantizer_for(weight, inputs).fittings, Int8(by_row=True)
    errors = inputs @ (encoding.fit(fitting).dequantize() - weight).T
    np.testing.assert_allclose(encoding.loss(fitting), np.square(errors).mean(0), rtol=0.03)


def test_the_bias_takes_up_the_mean_error_of_states_that_stay_near_rest():
    b, x = Builder(), floats(3)
    graph, rows = graph_of(x, b.dense(b.gru(x, 8), 4)), 0.1 * b.sequences(20, 30, 3)
    quantizer = fit_quantizer(graph, Samples((rows,)))
    stored, head = quantizer.fit([Int8()] * 4), graph.outputs[0].node
    [states] = evaluate(graph, [rows], nodes=[head.source])
    bias = quantizer.corrected_graph(stored).outputs[0].node.bias
    errors = states @ (stored[-1].dequantize() - head.weight).T + bias - head.bias
    np.testing.assert_allclose(errors.mean((0, 1)), 0, atol=1e-12)


def test_no_bias_is_added_to_silence():
    b = Builder()
    quantizer = quantizer_for(b.weights(4, 3), b.sequences(100, 3) + 5)
    assert not quantizer.corrected_graph(quantizer.fit([Int8()])).outputs[0].node.bias.any()


def test_the_first_rung_has_one_scale_for_each_gate():
    b = Builder()
    weight = b.weights(12, 10) * np.repeat([1, 5, 0.2], 4)[:, None]
    scales = fitted(weight, b.sequences(99, 10), ("r", "z", "n")).scales.reshape(3, 4)
    assert (scales == scales[:, :1]).all()
    assert len(set(scales[:, 0])) == 3


def test_an_outlier_is_clipped_where_other_columns_can_stand_in_for_it():
    b = Builder()
    weight = b.weights(300, 16)
    weight[0, 0] = 8 * np.abs(weight).max()
    inputs = b.sequences(3000, 2) @ b.sequences(2, 16) + 0.01 * b.sequences(3000, 16)
    scales = fitted(weight, inputs).scales
    assert scales[0] * 127 < 0.9 * weight[0, 0]


def test_a_weight_on_a_column_that_the_data_leaves_idle_is_kept():
    b = Builder()
    weight, inputs = b.weights(30, 16), b.sequences(500, 16)
    weight[0, 0], inputs[:, 0] = 5, 0
    assert fitted(weight, inputs).dequantize()[0, 0] == pytest.approx(5, rel=0.02)


def test_weights_already_on_an_8_bit_grid_are_exact():
    b = Builder()
    weight = b.rng.integers(-120, 121, (40, 30)) / 256
    np.testing.assert_array_equal(fitted(weight, b.sequences(200, 30)).dequantize(), weight)


def test_a_residual_sharpens_its_rows_alone():
    b = Builder()
    weight = b.weights(10, 30)
    quantized = fitted(weight, b.sequences(200, 30), by_row=True, residual=range(3, 7))
    errors = np.abs(quantized.dequantize() - weight).max(1) / np.abs(weight).max()
    assert (errors < 1e-4).tolist() == [False] * 3 + [True] * 4 + [False] * 3
    np.testing.assert_array_equal(representable(quantized.scales), quantized.scales)


def test_moments_are_of_the_states_that_each_step_starts_from():
    b, x = Builder(), floats(2)
    graph = graph_of(x, b.gru(x, 3, reverse=True))
    rows, lengths = b.sequences(2, 4, 2), np.array([4, 2])
    [states] = evaluate(graph, [rows], lengths)
    moments = measure_moments(graph, matrices(graph), Samples((rows,), lengths))
    np.testing.assert_allclose(moments[1].mean, (states[0, 1:].sum(0) + states[1, 1]) / 6)
