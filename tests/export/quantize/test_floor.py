"""An export reaches its floor or is refused, and claims no figure that it has not earned."""

from dataclasses import replace

import numpy as np
import pytest

import edge_gru
from edge_gru.reports import model_text, verdict
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_kernels.errors import AccuracyError
from graph_runs import snr
from small_graphs import Builder, export, floats, graph_of, last, token_ids


def snr_on(model, graph, rows):
    return snr(evaluate(graph, [rows])[0], model.run_rows([rows])[0])


def lively_gru(gain, hidden=48, seed=0, drive=1):
    """Recurrent weights that are large enough make it chaotic, unless its input drives it hard."""
    x, cell = floats(4), Builder(seed).cell(4, hidden)
    cell = replace(
        cell, input_weight=drive * cell.input_weight, recurrent_weight=gain * cell.recurrent_weight
    )
    return graph_of(x, cells.gru(x, cell))


def test_a_miss_without_data_is_refused():
    with pytest.raises(AccuracyError, match=r"on generated probes.*finer weights do not help"):
        export(lively_gru(12))


@pytest.mark.parametrize("gain", [pytest.param(4.6, id="on quiet probes"), pytest.param(5, id="on a few")])
def test_chaos_within_the_assumed_range_is_refused(gain):
    with pytest.raises(AccuracyError, match=r"on generated probes.*Give real inputs with --data"):
        export(lively_gru(gain, drive=5))


def test_an_error_that_grows_on_quiet_probes_gets_finer_weights():
    graph = lively_gru(4.2, drive=5)
    assert snr_on(export(graph), graph, Builder(3).sequences(8, 500, 4) / 30) > 43


def test_chaos_on_large_inputs_alone_narrows_the_assumed_range():
    x, cell = floats(4), Builder().cell(4, 48)
    cell.input_weight[:48], cell.input_bias[:48] = (2, 0, 0, 0), -4  # the reset gate opens past 2
    cell.recurrent_weight[:96] = 0
    graph = graph_of(x, cells.gru(x, replace(cell, recurrent_weight=20 * cell.recurrent_weight)))
    model, rows = export(graph), 0.1 * Builder(1).sequences(8, 500, 4)
    assert model.record["assumed_inputs"][0]["high"] == 1.5
    assert snr_on(model, graph, rows + 2.5) < 30 < 40 < snr_on(model, graph, rows + 1)


def test_an_error_that_grows_beyond_the_length_of_the_data_gets_finer_weights():
    graph, b = lively_gru(4.9), Builder(1)
    rows, long = b.sequences(64, 12, 4), b.sequences(8, 2000, 4)
    assert snr_on(export(graph, rows, scales="row"), graph, long) < 37
    assert snr_on(export(graph, rows), graph, long) > 39


def test_chaos_beyond_the_length_of_the_data_is_recorded():
    graph, b = lively_gru(6), Builder(1)
    model = export(graph, b.sequences(64, 12, 4))
    assert model.record["longest_measured"] == 12
    fresh = snr_on(model, graph, b.sequences(8, 2048, 4))
    assert model.record["long_run"] == {"steps": 2048, "snr_db": pytest.approx(fresh, abs=3)}
    assert "up to 12 steps only" in dict(model_text.overview(model))["Long runs"]
    short, long = (
        verdict.outcome(edge_gru.check(model, {"x": x, "expected": evaluate(graph, [x])[0]}))
        for x in (b.sequences(8, 12, 4), b.sequences(4, 2048, 4))
    )
    assert short.startswith("Passed, with a doubt: INT8 strays from FP32 on longer sequences")
    assert long.startswith("FAILED")


def relu_recurrence(gain):
    b, x = Builder(), floats(4)
    state = g.Delay((), 8, x.clock)
    total = layers.combine("add", layers.dense(x, b.weights(8, 4)), layers.affine(state, gain))
    state.connect(hidden := layers.activation(total, "relu"))
    return graph_of(x, b.dense(hidden, 2))


def test_no_figure_comes_from_probes_that_blow_up():
    with pytest.raises(AccuracyError, match="grows without bound"):
        export(relu_recurrence(1.1))


def test_a_state_that_only_sums_its_input_has_not_blown_up():
    assert not export(relu_recurrence(1)).record["notes"]


@pytest.mark.parametrize("kind", ["sigmoid", "tanh", "relu"])
def test_an_output_that_no_probe_moves_is_judged_by_its_scores(kind):
    b, x = Builder(), floats(4)
    scores = b.dense(last(b.gru(x, 16)), 1)
    [output] = export(graph_of(x, layers.activation(layers.affine(scores, 1, -20), kind))).record["outputs"]
    assert output["by_scores"]
    assert 50 <= output["snr_db"] < 90


def test_a_constant_output_gets_no_figure_from_probes():
    x = floats(4)
    with pytest.raises(AccuracyError, match="constant on every generated probe"):
        export(graph_of(x, layers.dense(Builder().gru(x, 8), np.zeros((3, 8)), [1.0, 2, 3])))


def test_the_range_that_the_probes_assumed_is_recorded():
    x, cell = floats(4), Builder().cell(4, 16)
    cell.input_weight[:, 3] /= 1000
    usual, loud = export(graph_of(x, cells.gru(x, cell))).record["assumed_inputs"]
    assert usual == {"name": "x", "features": [0, 2], "low": -3, "high": 3}
    assert loud["features"] == [3, 3]
    assert loud["high"] == -loud["low"] == pytest.approx(3000, rel=0.2)


def head_of(weight_scales, bias, activation=None):
    b, x = Builder(), floats(4)
    weight = b.weights(len(bias), 24) * np.array(weight_scales)[:, None]
    head = layers.dense(b.gru(x, 24), weight, np.array(bias, float), "fc")
    return graph_of(x, layers.activation(head, activation) if activation else head)


@pytest.mark.parametrize("activation", [None, "relu", "softplus"])
@pytest.mark.parametrize("with_data", [True, False])
def test_one_large_feature_does_not_hide_a_broken_one(with_data, activation):
    graph = head_of([1e6, 0.01, 1], [1e6, 0, 0], activation)
    with pytest.raises(AccuracyError, match=r"Feature [12] \(from 0\) of output 'y0'.*too small"):
        export(graph, Builder(1).sequences(16, 30, 4) if with_data else None)


def test_a_broken_feature_shows_in_two_sequences():
    head = head_of([1e6, 0.01, 1], [1e6, 0, 0])
    with pytest.raises(AccuracyError, match="Feature 1"):
        export(graph_of(head.inputs[0].node, last(head.outputs[0].node)), Builder(1).sequences(2, 30, 4))


def test_each_feature_reaches_the_floor_where_the_pooled_figure_alone_would():
    graph, b = head_of([1, 1, 1], [0, 1, -1]), Builder(1)
    model, rows = export(graph, b.sequences(32, 30, 4), min_snr=65), b.sequences(32, 30, 4)
    [expected], actual = evaluate(graph, [rows]), model.run(rows)
    assert min(snr(expected[..., at], actual[..., at]) for at in range(3)) > 64


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize(
    ("scales", "bias", "activation"),
    [
        pytest.param([1, 1, 0], [0, 0, 0], None, id="zero"),
        pytest.param([1, 1, 1e-20], [0, 0, 1e-20], None, id="decayed"),
        pytest.param([1, 1, 0], [0, 0, 7], None, id="constant"),
        pytest.param([1, 1, 1], [0, -0.35, -9], "relu", id="seldom on"),
        pytest.param([1, 1, 1], [0, 12, -12], "sigmoid", id="saturated"),
        pytest.param([1, 1, 1], [0, -8, -20], "softplus", id="far down a curve"),
    ],
)
def test_an_idle_feature_does_not_fail_the_export(scales, bias, activation, with_data):
    graph, rows = head_of(scales, bias, activation), Builder(1).sequences(2, 16, 30, 4)
    assert snr_on(export(graph, rows[0] if with_data else None), graph, rows[1]) > 47


def test_class_scores_share_one_unit():
    b, x = Builder(), token_ids(20)
    scores = layers.dense(b.gru(b.embedding(x, 8), 24), b.weights(20, 24), np.linspace(-0.3, 0.3, 20))
    model = export(graph_of(x, scores), b.rng.integers(20, size=(32, 20, 1)), min_snr=55)
    assert "features" not in model.record["outputs"][0]


def without_biases():
    b, x = Builder(), floats(6)
    cell = replace(b.cell(6, 84), input_bias=np.zeros(252), recurrent_bias=np.zeros(252))
    return graph_of(x, layers.dense(cells.gru(x, cell), b.weights(2, 84)))


def plainly_rounded_snr(graph, rows):
    def nearest(_, node):
        def rounded(weight):
            step = np.abs(weight).max(1, keepdims=True) / 127
            return np.rint(weight / step) * step

        names = [name for name in ("weight", "gate_weight", "candidate_weight") if hasattr(node, name)]
        return replace(node, **{name: rounded(getattr(node, name)) for name in names})

    return snr(evaluate(graph, [rows])[0], evaluate(graph.rewrite(nearest), [rows])[0])


@pytest.mark.parametrize("fitted_to", [None, 0.03, 1, 10])
def test_what_is_fitted_to_one_level_is_no_worse_than_plain_rounding_at_another(fitted_to):
    graph, (seen, fresh) = without_biases(), Builder(1).rng.random((2, 32, 30, 6)) + 0.5
    model = export(graph, fitted_to and fitted_to * seen)
    assert not model.run(0 * fresh).any()
    for rows in (level * signal for level in (0.1, 1, 10) for signal in (fresh, fresh - 1)):
        assert snr_on(model, graph, rows) > plainly_rounded_snr(graph, rows) - 3


@pytest.mark.parametrize("spread", [0, 0.02])
def test_a_feature_that_the_data_holds_steady_does_not_spoil_quiet_inputs(spread):
    graph, (seen, fresh) = without_biases(), Builder(1).sequences(2, 32, 30, 6)
    seen[..., 0] = 0.7 + spread * seen[..., 0]
    model, quiet = export(graph, seen), fresh / 30
    assert not model.run(0 * fresh).any()
    assert snr_on(model, graph, quiet) > plainly_rounded_snr(graph, quiet) - 3


def test_a_small_change_in_an_ordinary_value_keeps_its_precision():
    b, x = Builder(), floats(1)
    graph, (seen, fresh) = graph_of(x, b.dense(x, 1)), 1 + 1e-4 * b.sequences(2, 32, 30, 1)
    assert snr_on(export(graph, seen), graph, fresh) > 60


@pytest.mark.parametrize(("min_snr", "quietest"), [(40, 30), (60, 10)])
def test_without_data_the_floor_holds_on_inputs_as_quiet_as_the_record_says(min_snr, quietest):
    b, x = Builder(), floats(4)
    graph = graph_of(x, b.dense(b.gru(x, 24), 1))
    model = export(graph, min_snr=min_snr)
    assert model.record["quietest"] == quietest
    assert snr_on(model, graph, b.sequences(32, 100, 4) / quietest) > min_snr
