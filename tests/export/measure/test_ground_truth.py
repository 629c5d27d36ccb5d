"""The figure is of the user's own network, on the user's own data."""

import numpy as np
import pytest

from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.measure.samples import Samples
from edge_gru_export.pipeline import Options, convert
from edge_gru_export.source import ReadOptions
from edge_gru_kernels.errors import AccuracyError, EdgeGruError
from edge_gru_kernels.model import load
from small_graphs import Builder, floats, graph_of, last, source_of


def network(readout=lambda states: states):
    b, x = Builder(), floats(3)
    return graph_of(x, b.dense(readout(b.gru(x, 8)), 1))


def record(graph, samples, run=None, **options):
    return load(convert(source_of(graph, run=run), ReadOptions(), samples, Options(**options))).record


def running(graph, change=lambda outputs, samples: outputs):
    return lambda samples: [change(evaluate(graph, samples.inputs, samples.lengths)[0], samples)]


@pytest.fixture
def rows():
    return Builder(1).sequences(16, 20, 3)


def test_the_record_says_what_the_figure_was_measured_against(rows):
    graph = network()
    plain, known = Samples((rows,)), Samples((rows,), expected=tuple(evaluate(graph, [rows])))
    assert record(graph, plain)["measured_against"] == "reading"
    assert record(graph, None)["measured_against"] == "reading"
    assert record(graph, known)["measured_against"] == "expected"
    assert record(graph, known, running(graph))["measured_against"] == "source"
    assert record(graph, None, running(graph))["measured_against"] == "checked_reading"
    assert (
        record(graph, plain, running(graph), gate_clamp=(0.4, 0.6))["measured_against"] == "checked_reading"
    )


def test_a_slight_misreading_shows_in_the_figure(rows):
    graph = network()
    off = 10 ** (-42 / 20) * evaluate(graph, [rows])[0].std()
    run = running(graph, lambda outputs, _: outputs + off)
    assert record(graph, Samples((rows,)), run)["snr_db"] == pytest.approx(42, abs=1)


@pytest.mark.parametrize("options", [{}, {"gate_clamp": (0.01, 0.99)}])
def test_a_source_that_contradicts_the_reading_is_refused(rows, options):
    graph = network()
    with pytest.raises(AccuracyError, match="as it was read matches what the source itself gives"):
        record(graph, Samples((rows,)), running(graph, lambda outputs, _: 1.1 * outputs), **options)


@pytest.mark.parametrize("length", [2, 40])
def test_a_branch_on_a_length_that_one_sequence_of_many_has(length):
    graph, lengths = network(last), np.full(20_000, 20)
    lengths[777] = length

    def branch(outputs, samples):
        steps = samples.inputs[0].shape[1] if samples.lengths is None else samples.lengths[:, None, None]
        return outputs + (steps == length)

    with pytest.raises(AccuracyError, match="branch"):
        record(graph, Samples((Builder(1).sequences(20_000, 40, 3),), lengths), running(graph, branch))


def test_a_branch_on_a_length_beyond_the_pieces_that_are_sampled(monkeypatch):
    monkeypatch.setattr("edge_gru_export.measure.splitting._MOST_STEPS", 256)
    graph, samples = network(last), Samples((Builder(1).sequences(3, 1000, 3),))
    assert record(graph, samples, running(graph))["longest_measured"] == 1000
    with pytest.raises(AccuracyError, match=r"1,000 steps.*branch"):
        record(graph, samples, running(graph, lambda y, given: y + (given.inputs[0].shape[1] > 900)))


def test_expected_is_held_to_its_last_step(monkeypatch):
    monkeypatch.setattr("edge_gru_export.measure.splitting._MOST_STEPS", 256)
    graph, rows = network(), Builder(1).sequences(1, 2000, 3)
    [expected] = evaluate(graph, [rows])
    assert record(graph, Samples((rows,), expected=(expected,)))["measured_against"] == "expected"
    expected[:, 1500:] *= 2
    with pytest.raises(AccuracyError, match="2,000 steps"):
        record(graph, Samples((rows,), expected=(expected,)))


def test_an_expected_in_half_precision_does_not_cap_the_floor(rows):
    graph = network()
    samples = Samples((rows,), expected=(evaluate(graph, [rows])[0].astype(np.float16).astype(np.float32),))
    assert record(graph, samples)["measured_against"] == "expected"
    strict = record(graph, samples, min_snr=72)
    assert strict["measured_against"] == "checked_reading"
    assert strict["snr_db"] >= 72


def test_an_expected_from_bfloat16_may_match_to_under_40_db(rows):
    graph = network()
    [exact] = evaluate(graph, [rows])
    noisy = (exact + 0.02 * exact.std() * Builder(2).sequences(*exact.shape)).astype(np.float32)
    coarse = (noisy.view(np.uint32) & 0xFFFF0000).view(np.float32)
    assert record(graph, Samples((rows,), expected=(coarse,)))["measured_against"] == "checked_reading"
    with pytest.raises(EdgeGruError, match="does not match"):
        record(graph, Samples((rows,), expected=(noisy,)))


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize("can_run", [True, False])
def test_a_float64_feature_that_float32_cannot_hold_is_named(rows, with_data, can_run):
    graph, mean, std = network(), np.array([0, 48.1371, 0]), np.array([1, 3e-6, 1])
    samples = Samples((rows * std + mean,)) if with_data else None
    with pytest.raises(AccuracyError, match=r"float32, which cannot hold feature 1 "):
        record(graph, samples, running(graph) if can_run else None, normalize=(mean, std))


def test_the_source_gets_its_inputs_scaled_in_float64(rows):
    graph, mean, std = network(), np.array([0, 48.1371, 0]), np.array([1, 1e-4, 1])
    raw = (rows * std + mean).astype(np.float32)
    assert record(graph, Samples((raw,)), running(graph), normalize=(mean, std))["snr_db"] > 50
