import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import edge_gru
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.pipeline import Options, reference_graph
from edge_gru_export.quantize import ladder
from edge_gru_export.quantize.quantizer import growing_with_length
from edge_gru_export.writer import named_layers, serialize
from edge_gru_kernels.errors import AccuracyError, EdgeGruError
from small_graphs import Builder, export, floats, graph_of, last, source_of, token_ids


def snrs(model, graph, rows):
    pairs = zip(evaluate(graph, [rows]), model.run_rows([rows]), strict=True)
    return [10 * np.log10(expected.var() / np.mean((actual - expected) ** 2)) for expected, actual in pairs]


def weakest(model):
    return model.record["outputs"][0]["features"]["snr_db"]


def treatments(model):
    return {tensor["name"]: tensor["treatment"] for tensor in model.record["tensors"]}


def with_residual(model):
    return {name for name, treatment in treatments(model).items() if treatment == "residual"}


def regressor(inputs=4, hidden=24):
    b, x = Builder(), floats(inputs)
    return graph_of(x, b.dense(b.gru(x, hidden), 3))


def rows_for(graph, seed=1, sequences=32):
    return Builder(seed).sequences(sequences, 30, graph.inputs[0].node.width)


def fragile_head():
    """The second output is tiny, and each row of its head has a huge weight on a unit that is always zero."""
    b, x = Builder(), floats(4)
    states = b.gru(x, 24)
    padded = layers.concat(
        [states, layers.activation(layers.affine(layers.columns(states, 0, 1), 1, -2), "relu")]
    )
    weight = 1e-3 * b.weights(3, 25)
    weight[:, -1] = 0.05
    return graph_of(x, b.dense(states, 3, "large"), layers.dense(padded, weight, name="small"))


def test_a_very_deep_model_reaches_its_floor_in_a_few_measurements(monkeypatch):
    b, x = Builder(), floats(4)
    states = b.gru(x, 8)
    for _ in range(200):
        states = layers.combine(
            "add", states, layers.activation(layers.affine(b.dense(states, 8), 0.1), "tanh")
        )
    graph, written = graph_of(x, states), []
    monkeypatch.setattr(ladder, "serialize", lambda *parts: written.append(1) or serialize(*parts))
    rows = rows_for(graph, sequences=8)
    model = export(graph, rows, min_snr=55)
    assert snrs(model, graph, rows)[0] >= 54
    assert with_residual(model) and len(written) < 20


def climbed(with_data):
    graph = fragile_head()
    return export(graph, rows_for(graph) if with_data else None).data


@pytest.mark.parametrize("with_data", [True, False])
def test_the_same_source_gives_the_same_bytes_in_another_process(with_data):
    script = (
        f"import runpy, sys; sys.stdout.buffer.write(runpy.run_path({__file__!r})['climbed']({with_data}))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "2"}
    other = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    assert other.stdout == climbed(with_data)


@pytest.mark.parametrize("floor", [40, 56, 70])
def test_the_floor_holds_on_fresh_data_and_the_record_tells_the_truth(floor):
    graph = regressor()
    model = export(graph, rows_for(graph), min_snr=floor)
    [fresh] = snrs(model, graph, rows_for(graph, seed=2))
    assert fresh > floor - 1
    assert model.record["snr_db"] == pytest.approx(fresh, abs=1.5)
    assert model.record["measured_on"] == {"kind": "data", "sequences": 16, "steps": 480, "held_out": True}


def test_files_grow_only_with_the_floor():
    graph = regressor(hidden=64)
    easy, harder, hardest = (export(graph, rows_for(graph), min_snr=floor) for floor in (40, 68, 78))
    assert not with_residual(easy)
    assert len(easy.data) < len(harder.data) < len(hardest.data)


def test_a_small_output_is_judged_apart_and_only_its_layer_gets_a_residual():
    graph = fragile_head()
    model = export(graph, rows_for(graph))
    assert min(snrs(model, graph, rows_for(graph, seed=2))) > 39
    assert with_residual(model) == {"small"}


@pytest.mark.parametrize("scales", ["tensor", "row"])
def test_fixed_scales_get_no_residual_and_a_miss_names_the_layer(scales):
    graph = fragile_head()
    with pytest.raises(AccuracyError, match=r"Output 'y1'.* at fault is 'small'"):
        export(graph, rows_for(graph), scales=scales)
    with pytest.raises(AccuracyError, match=r"on generated probes.* at fault is 'small'"):
        export(graph, scales=scales)
    assert set(treatments(export(graph, scales=scales, min_snr=0)).values()) == {scales}


def test_a_floor_beyond_the_arithmetic_names_the_layer_that_magnifies_it():
    b, x = Builder(), floats(4)
    nearly_equal = layers.affine(b.gru(x, 2), 1e-6, 1)
    graph = graph_of(x, layers.dense(layers.activation(nearly_equal, "tanh"), [[1, -1]], name="difference"))
    with pytest.raises(AccuracyError, match="at fault is 'difference'"):
        export(graph, rows_for(graph))


def test_without_data_raw_inputs_get_a_residual_and_the_rest_only_if_the_floor_takes_it():
    graph, raw = regressor(hidden=96), {f"gru.input.{gate}" for gate in "rzn"}
    usual, strict = export(graph), export(graph, min_snr=75)
    assert with_residual(usual) == raw
    assert "gru.recurrent.n" in with_residual(strict)
    assert snrs(strict, graph, rows_for(graph))[0] > 75
    assert strict.record["measured_on"]["kind"] == "probes"


def test_a_large_model_is_at_most_30_percent_or_says_why_not():
    graph = regressor(inputs=64, hidden=160)
    usual, strict = (export(graph, rows_for(graph, sequences=8), min_snr=floor) for floor in (40, 60))
    assert len(usual.data) <= 0.3 * usual.record["fp32_bytes"] < len(strict.data)
    assert usual.record["size_note"] is None
    assert "residuals that keep gru" in strict.record["size_note"]


def test_row_scales_do_not_take_a_large_vocabulary_past_30_percent():
    b, x = Builder(), token_ids(11_000)
    model = export(
        graph_of(x, b.gru(b.embedding(x, 9), 24)), b.rng.integers(11_000, size=(16, 20, 1)), min_snr=30
    )
    assert treatments(model)["embedding"] == "tensor"
    assert len(model.data) <= 0.3 * model.record["fp32_bytes"]


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize("factor", [0, 1e-42])
def test_zero_and_denormal_weights_are_harmless(factor, with_data):
    b, x = Builder(), floats(3)
    cell = b.cell(3, 8)
    cell.input_weight[::3] *= factor
    cell.input_weight[:, 1] *= factor
    graph = graph_of(
        x, b.dense(cells.gru(x, replace(cell, recurrent_weight=cell.recurrent_weight * factor)), 2)
    )
    assert snrs(export(graph, rows_for(graph) if with_data else None), graph, rows_for(graph, seed=2))[0] > 39


@pytest.mark.parametrize("value", [0, 0.7, 1e-42])
def test_constant_data_gives_a_model_that_suits_other_data_too(value):
    b, x = Builder(), floats(4)
    graph = graph_of(x, b.dense(last(b.gru(x, 16)), 1))
    assert snrs(export(graph, np.full((6, 30, 4), value, np.float32)), graph, rows_for(graph))[0] > 38


def test_a_saturated_output_does_not_fail_the_export():
    b, x = Builder(), floats(4)
    graph = graph_of(x, layers.activation(layers.affine(b.dense(b.gru(x, 8), 1), 1, 14), "sigmoid"))
    model = export(graph, rows_for(graph))
    assert not with_residual(model)
    assert model.run(rows_for(graph)).min() > 0.9999


def test_a_skip_connection_keeps_a_large_offset_exact():
    b, x = Builder(), floats(2)
    change = b.dense(b.gru(layers.affine(x, 1 / 30, -101_325 / 30), 8), 2)
    graph = graph_of(x, layers.combine("add", x, layers.affine(change, 30)))
    rows = rows_for(graph) * 30 + 101_325
    assert min(snrs(export(graph, data), graph, rows)[0] for data in (rows, None)) > 45


def test_the_clamp_is_measured_against_itself_and_its_cost_recorded():
    graph, rows = regressor(), rows_for(regressor())
    model = export(graph, rows, gate_clamp=(0.45, 0.55))
    assert model.record["gate_clamp"]["snr_db"] == pytest.approx(snrs(model, graph, rows)[0], abs=1)
    assert model.record["gate_clamp"]["snr_db"] < 30
    assert snrs(model, reference_graph(source_of(graph), model.record), rows)[0] > 52


@pytest.mark.parametrize("with_data", [True, False])
def test_a_normalised_model_takes_raw_values(with_data):
    graph, mean, std = regressor(), np.array([101_325, 0, -4, 1e-3]), np.array([30, 1e4, 1, 1e-5])
    raw = (rows_for(graph) * std + mean).astype(np.float32)
    model = export(graph, raw if with_data else None, normalize=(mean, std))
    [expected] = evaluate(graph, [(raw - mean) / std])
    assert np.std(model.run(raw) - expected) < 0.01 * expected.std()


def test_the_reference_graph_matches_layer_for_layer():
    b, x = Builder(), floats(3)
    window = g.Window((b.affine(x),), 3, before=2, name="window")
    graph = graph_of(
        x, last(b.dense(b.gru(layers.activation(b.dense(window, 6, "conv"), "relu", name="relu"), 8), 2))
    )
    rows = rows_for(graph) * [1, 100, 1] + [40, 0, 0]
    model = export(graph, rows, normalize=([40, 0, 0], [1, 100, 1]))
    reference = reference_graph(source_of(graph), model.record)
    assert model.stream_obstacle is None
    assert model.layers == ("conv", "relu", "gru", "fc")
    for name in model.layers:
        [expected] = evaluate(reference, [rows], nodes=[named_layers(reference)[name]])
        assert np.std(model.layer_rows(name, [rows]) - expected) < 0.02 * expected.std(), name


def test_of_two_residuals_that_would_do_the_one_that_takes_less_time_is_chosen():
    b, x = Builder(), floats(4)
    states = b.gru(x, 8)

    def fragile(source, name):
        idle = layers.activation(layers.affine(layers.columns(source, 0, 1), 1, -2), "relu")
        weight = b.weights(16, 9)
        weight[:, -1] = 20
        return layers.dense(layers.concat([source, idle]), weight, name=name)

    each_step = layers.activation(fragile(states, "each step"), "tanh")
    graph = graph_of(x, layers.combine("add", g.Reduce((each_step,), "max"), fragile(last(states), "once")))
    rows = rows_for(graph, sequences=512)
    plain = weakest(export(graph, rows, scales="row", min_snr=0))
    assert with_residual(export(graph, rows, min_snr=plain + 0.5)) == {"once"}


@pytest.mark.parametrize(("inputs", "hidden"), [(8, 32), (57, 128), (200, 24)])
def test_a_plain_gru_gets_no_residual(inputs, hidden):
    graph = regressor(inputs, hidden)
    assert not with_residual(export(graph, rows_for(graph)))


@pytest.mark.parametrize(("shift", "protected"), [(0, set()), (9, {"fc"})])
def test_a_head_is_protected_where_sure_predictions_hide_its_error(shift, protected):
    b, x = Builder(), floats(4)
    scores = layers.affine(b.dense(last(b.gru(x, 24)), 1), 1, shift)
    graph = graph_of(x, layers.activation(scores, "sigmoid"))
    model = export(graph, rows_for(graph))
    assert with_residual(model) == protected
    assert any("close calls" in note for note in model.record["notes"]) == bool(protected)


def test_a_small_model_aims_higher_on_few_sequences():
    graph = regressor()
    many = rows_for(graph, sequences=64)
    floor = weakest(export(graph, many)) - 3
    assert not with_residual(export(graph, many, min_snr=floor))
    assert export(graph, many.reshape(2, -1, 4), min_snr=floor).record["snr_db"] > floor + 4


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize(("tokens", "treatment"), [(20, "residual"), (60, "row")])
def test_a_folded_table_gets_a_residual_only_from_the_weights_that_folding_saved(
    tokens, treatment, with_data
):
    b, x = Builder(), token_ids(tokens)
    graph = graph_of(x, b.gru(b.embedding(x, 64), 80))
    model = export(graph, b.rng.integers(tokens, size=(16, 20, 1)) if with_data else None, min_snr=30)
    assert treatments(model)["gru.input"] == treatment


def test_data_too_short_for_a_convolution_is_refused():
    x = floats(2)
    with pytest.raises(EdgeGruError, match="too short"):
        export(graph_of(x, Builder().dense(g.Window((x,), 9), 2)), np.ones((4, 5, 2)))


@pytest.mark.parametrize("options", [{"min_snr": float("nan")}, {"scales": "channel"}])
def test_unusable_options_are_refused(options):
    with pytest.raises(EdgeGruError, match="Give"):
        Options(**options)


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize(
    ("sizes", "offsets"), [([1e4, 1, 1e-2], [0, 0, 0]), ([30, 5, 0.1], [101325, 20, 0.5])]
)
def test_a_large_feature_of_an_output_hides_no_error_in_a_small_one(sizes, offsets, with_data):
    b, x = Builder(), floats(4)
    head = b.dense(b.gru(x, 24), 3)
    sizes = np.array(sizes, float)
    graph = graph_of(x, replace(head, weight=head.weight * sizes[:, None], bias=head.bias * sizes + offsets))
    model, rows = export(graph, rows_for(graph) if with_data else None), rows_for(graph, seed=2)
    (expected,), (actual,) = evaluate(graph, [rows]), model.run_rows([rows])
    each = 10 * np.log10(expected.var((0, 1)) / np.mean((actual - expected) ** 2, (0, 1)))
    assert each.min() > 43
    assert model.record["outputs"][0]["features"]["snr_db"] == pytest.approx(each.min(), abs=5)
    (found,) = edge_gru.check(model, {"x": rows, "expected": expected}).outputs
    assert (found.worst_feature, found.feature_snr_db) == (each.argmin(), pytest.approx(each.min(), abs=0.05))


@pytest.mark.parametrize("steps", [5, 40, 2000])
def test_a_sum_over_time_is_accurate_at_lengths_other_than_the_probes(steps):
    b, x = Builder(), floats(4)
    graph = graph_of(x, b.dense(g.Reduce((b.gru(x, 24),), "sum"), 3))
    rows = np.random.default_rng(0).normal(size=(16, steps, 4)).astype(np.float32)
    assert snrs(export(graph), graph, rows)[0] > 44


def test_sums_grow_with_length_and_means_and_attention_do_not():
    x = floats(4)
    total = g.Reduce((x,), "sum")
    attended = g.Reduce((layers.combine("multiply", x, layers.softmax_over_time(x)),), "sum")
    mean = layers.combine("divide", total, g.Reduce((x,), "count"))
    before = g.Delay((), 4, x.clock)
    before.connect(running := layers.combine("add", before, x))
    ends = total, running, attended, mean
    assert growing_with_length(graph_of(x, *ends)) & set(ends) == {total, running}
