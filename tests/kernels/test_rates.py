"""Streams with several rates: the same bits however they are cut, and those of a whole run."""

import pickle
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.passes import simplify
from edge_gru_export.passes.streams import stream_windows
from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.calls import Call, Edge
from edge_gru_kernels.errors import EdgeGruError
from networks import graph_of, model_of, snr
from rate_networks import AT_RATES, refined
from reference_runtime import Runtime

STEPS = 700


@cache
def built(name):
    graph = AT_RATES.get(name, refined)(np.random.default_rng(0))
    x = np.random.default_rng(1).normal(size=(3, STEPS, graph.inputs[0].node.width)).astype(np.float32)
    return graph, model_of(stream_windows(simplify(graph))), x


def listed(outputs):
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def fed(stream, x, cuts):
    parts = [listed(stream.feed(x[:, start:stop])) for start, stop in pairwise([0, *cuts, x.shape[1]])]
    ports = stream.model.outputs
    return [
        np.concatenate(y, 1) if port.is_sequence else y[-1] for port, *y in zip(ports, *parts, strict=True)
    ]


@pytest.mark.parametrize("name", [*AT_RATES, "refined"])
def test_a_whole_run_is_right_at_any_length(name):
    graph, model, x = built(name)
    for steps, lengths in ((STEPS, None), (97, np.array([40, 97, 0])), (23, np.array([23, 1, 22]))):
        expected = evaluate(graph, [x[:, :steps]], lengths)
        for result, rows in zip(model.run_rows([x[:, :steps]], lengths), expected, strict=True):
            assert result.shape == rows.shape
            assert snr(rows, result) > 60


@pytest.mark.parametrize("name", AT_RATES)
def test_any_cuts_give_the_bits_of_a_whole_run(name):
    _, model, x = built(name)
    whole, at_once = listed(model.run(x)), fed(model.stream(3), x, [])
    for port, y, streamed in zip(model.outputs, whole, at_once, strict=True):
        aligned = streamed[:, model.latency :] if port.is_sequence else streamed
        assert np.array_equal(aligned, y[:, : aligned.shape[1]])
        assert aligned.shape[1] >= y.shape[1] - model.latency - 2 * model.hop
    rng = np.random.default_rng(2)
    for cuts in (range(STEPS), np.sort(rng.integers(0, STEPS, 9)), np.sort(rng.integers(0, STEPS, 150))):
        assert all(map(np.array_equal, fed(model.stream(3), x, cuts), at_once))


@pytest.mark.parametrize(("name", "latency"), [("denoiser", 30), ("look_ahead", 50)])
def test_a_denoiser_gives_a_hop_for_each_hop(name, latency):
    _, model, x = built(name)
    stream = model.stream()
    assert (model.hop, model.latency) == (10, latency)
    assert [len(stream.feed(x[0, :count])) for count in (10, 9, 1, 0, 25, 5)] == [10, 0, 10, 0, 20, 10]
    assert model.run(x[0, :333]).shape == (333, 1)


@pytest.mark.parametrize("name", AT_RATES)
def test_a_stream_resumes_from_its_state_and_survives_bad_input(name):
    _, model, x = built(name)
    stream, other = model.stream(3), model.stream(3)
    stream.feed(x[:, :105])
    other.state = stream.state
    copy = pickle.loads(pickle.dumps(stream))
    for count in (1, 200):
        bad = x[:, :count].copy()
        bad[-1, -1] = np.nan
        with pytest.raises(EdgeGruError, match="NaN"):
            stream.feed(bad)
    expected = fed(stream, x, [])
    assert all(all(map(np.array_equal, fed(each, x, []), expected)) for each in (other, copy))


def test_a_batch_stays_in_step():
    _, model, x = built("denoiser")
    stream = model.stream(3)
    stream.feed(x[:, :15])
    with pytest.raises(EdgeGruError, match="into a frame"):
        stream.reset([1])
    stream.feed(x[:, :5])
    stream.reset([1])
    assert np.array_equal(stream.feed(x)[1], model.stream().feed(x[1]))
    with pytest.raises(EdgeGruError, match="feed"):
        stream.step(x[:, 0])
    with pytest.raises(EdgeGruError, match="feed"):
        model.run(x, state=model.run(x, return_state=True)[1])


@pytest.mark.parametrize("name", ["denoiser", "centred", "strided"])
@pytest.mark.parametrize("call", ["egru_run", "egru_feed"])
def test_pcm_gives_the_bits_of_its_floats(name, call):
    _, model, x = built(name)
    pcm = (x[:1] * 5000).astype(np.int16)
    expected = listed((model.run if call == "egru_run" else model.stream().feed)(pcm / np.float32(32768)))
    arrays = [pcm, *(np.ones(y.shape, np.int16) for y in expected)]
    made = Call(model.runtime, [Edge(a.shape, a.shape[1], a.size, a.shape[2], None) for a in arrays], 0, 1)
    made.settle(None)
    made.point(arrays)
    for buffer in made.buffers:
        buffer.number, buffer.exponent, buffer.size = lib.EGRU_SHORT, -15, buffer.size // 2
    assert getattr(lib, call)(made.c) == lib.EGRU_OK
    for result, y in zip(arrays[1:], expected, strict=True):
        assert np.abs(result - (y * 32768.0).clip(-32768, 32767)).max() <= 0.502
    reference = Runtime(model.data, short_exponent=-15)
    documented = getattr(reference, call.removeprefix("egru_"))([pcm[0] / np.float32(32768)])
    assert all(map(np.array_equal, (y[0] for y in arrays[1:]), documented))
    made.buffers[0].size -= ffi.sizeof("int16_t")
    assert getattr(lib, call)(made.c) == lib.EGRU_TOO_SMALL


def test_the_latency_is_that_of_the_audio_wherever_it_stands():
    graph, _, x = built("denoiser")
    start, audio = graph.inputs[0].node, graph.outputs[0].node
    level = next(node for node in graph.nodes if isinstance(node, g.Log))
    model = model_of(stream_windows(simplify(graph_of([start], [level, audio]))))
    live, whole = model.stream(3).feed(x)[1], model.run(x)[1]
    assert model.latency == 30
    assert np.array_equal(live[:, 30:], whole[:, :-30])


def test_signals_that_would_lag_unequally_do_not_stream():
    x = g.Input((), 1)
    signals = [g.Unpack((g.Window((x,), 16, 16, before=lag),), 16, lag, x.clock) for lag in (0, 8)]
    with pytest.raises(EdgeGruError, match="lag by different amounts"):
        model_of(graph_of([x], signals)).stream()


@pytest.mark.parametrize("kind", ["nearest_product", "nearest_quotient"])
@pytest.mark.parametrize("stride", [3, 8, 160])
def test_nearest_steps_are_placed_as_in_float32(kind, stride):
    x = g.Input((), 1)
    slow = g.Window((x,), stride=stride)
    graph = graph_of([x], [g.Interpolate((slow,), kind, x.clock), g.Interpolate((x,), kind, slow.clock)])
    model = model_of(graph)
    for steps in (*range(1, 300), 160_013):
        ramp = np.arange(steps, dtype=np.float32)[None, :, None]
        assert all(map(np.array_equal, model.run(ramp), evaluate(graph, [ramp])))


def test_a_bad_sample_after_the_last_frame_is_refused_too():
    _, model, x = built("refined")
    bad = x[:, :4].copy()
    bad[0, -1] = np.inf
    with pytest.raises(EdgeGruError, match="NaN"):
        model.run(bad)
