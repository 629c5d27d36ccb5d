"""Start states, and a stream's state as callers read, assign and reset it."""

import numpy as np
import pytest
import torch

from bits import assert_same_bits, given, inputs_for
from edge_gru import EdgeGruError, backends, load
from edge_gru_export.graph import cells
from edge_gru_export.graph import nodes as g
from networks import STREAMING, cell, dense, file_of, graph_of, gru, model_of, network, plain_gru
from torch_twins import forward, seeded, twin


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def model(rng):
    return model_of(plain_gru(rng))


@pytest.fixture
def x(rng):
    return rng.normal(size=(3, 8, 5)).astype(np.float32)


@pytest.fixture
def module():
    return seeded(torch.nn.GRU, 5, 20, num_layers=2, batch_first=True)


@pytest.mark.parametrize("backend", backends())
@pytest.mark.parametrize("reach", [0, 1, 5, 60])
def test_a_start_state_of_any_size_follows_pytorch(module, x, rng, reach, backend):
    start = rng.uniform(-reach, reach, (2, 3, 20))
    results = model_of(twin(module), backend).run(x, state=start, return_state=True)
    for result, expected in zip(results, forward(module, x, start), strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-4 * max(reach, 1) ** 1.5)


def test_an_absent_start_state_is_zero(model, x):
    assert_same_bits(model.run(x), model.run(x, state=np.zeros((1, 3, 20))))
    assert not model.stream().state.any()


def test_a_learned_start_state_begins_every_run_and_follows_every_reset(module, x, rng):
    learned = rng.uniform(-3, 3, 20)
    model = model_of(twin(module, learned))
    np.testing.assert_allclose(model.run(x), forward(module, x, np.tile(learned, (2, 3, 1)))[0], atol=5e-4)
    stream = model.stream(3)
    stream.feed(x)
    stream.reset()
    assert_same_bits(stream.feed(x), model.run(x))
    np.testing.assert_allclose(model.run(x, state=np.zeros((2, 3, 20))), forward(module, x)[0], atol=2e-4)


def test_an_lstm_takes_and_returns_h_and_c(x, rng):
    module = seeded(torch.nn.LSTM, 5, 9, num_layers=2, batch_first=True)
    start = rng.uniform(-1, 1, (2, 3, 9)), rng.uniform(-100, 100, (2, 3, 9))
    y, state = model_of(twin(module)).run(x, state=start, return_state=True)
    expected, expected_state = forward(module, x, start)
    np.testing.assert_allclose(y, expected, atol=2e-3)
    np.testing.assert_allclose(state, expected_state, atol=1e-2)


def test_a_gru_and_an_lstm_of_one_width_each_show_their_own_state(x, rng):
    source = g.Input((), 5)
    first = gru(rng, source, 4)
    model = model_of(graph_of([source], [first, *cells.lstm(first, cell(rng, 4, 4, 4))]))
    outputs, state = model.run(x, return_state=True)
    np.testing.assert_allclose(np.concatenate(state), [y[:, -1] for y in outputs], rtol=1e-6)


def test_a_sequence_of_no_steps_keeps_its_state(model, x, rng):
    start = np.round(rng.uniform(-1, 1, (1, 3, 20)) * 1024) / 1024
    _, state = model.run(x, [3, 0, 8], state=start, return_state=True)
    np.testing.assert_array_equal(state[:, 1], start[:, 1])


@pytest.mark.parametrize("family", STREAMING)
def test_a_state_read_out_and_assigned_resumes_with_the_same_bits_on_any_backend(family, rng):
    graph = network(family, rng)
    file = file_of(graph, rng)
    early, late = (given(inputs_for(graph, rng, 3, steps)) for steps in (7, 5))
    first = load(file, "scalar").stream(3)
    first.feed(early)
    state = first.state
    expected = first.feed(late)
    for model in (load(file, backend) for backend in backends()):
        second = model.stream(3)
        second.feed(late)
        second.state = state
        assert_same_bits(second.feed(late), expected)
        assert_same_bits(second.state, first.state)
        assert_same_bits(model.run(early, return_state=True)[1], state)
        assert_same_bits(model.run(late, state=state, threads=2), expected)


def test_states_are_copied_in_and_out(model, x):
    stream, start = model.stream(3), np.full((1, 3, 20), 0.25, np.float32)
    stream.state = start
    stream.state[:] = 9
    assert_same_bits(stream.feed(x), model.run(x, state=start))
    assert (start == 0.25).all()


@pytest.mark.parametrize(
    "rows", [[0, 2], (0, 2), np.array([2, 0]), [True, False, True], torch.tensor([0, 2])]
)
def test_resetting_some_rows_leaves_the_others(rows, rng):
    graph = network("loops", rng)
    model, (x,) = model_of(graph), inputs_for(graph, rng, 3, 8)
    stream = model.stream(3)
    stream.feed(x[:, :4])
    stream.reset(rows)
    for result, fresh, whole in zip(stream.feed(x[:, 4:]), model.run(x[:, 4:]), model.run(x), strict=True):
        assert_same_bits(result[::2], fresh[::2])
        assert_same_bits(result[1], whole[1, 4:])


def test_a_mask_of_integers_is_not_taken_for_row_numbers(model):
    with pytest.raises(EdgeGruError, match="booleans"):
        model.stream(3).reset(np.array([0, 0, 1], np.uint8))


def test_interleaved_streams_and_runs_do_not_meet(model, x):
    streams, expected = [model.stream() for _ in x], model.run(x)
    for step in range(x.shape[1]):
        for index, stream in enumerate(streams):
            assert_same_bits(stream.step(x[index, step]), expected[index, step])
            model.run(x[::-1])


@pytest.mark.parametrize("batch", [5, 70])
def test_each_row_of_a_stream_may_advance_at_its_own_pace(batch, rng):
    graph = network("loops", rng)
    model, (x,) = model_of(graph), inputs_for(graph, rng, batch, 18)
    stream, done, expected = model.stream(batch), np.zeros(batch, int), model.run(x)
    for lengths in rng.integers(0, 7, (3, batch)):
        places = np.arange(batch)[:, None], done[:, None] + np.arange(6)
        real = np.arange(6) < lengths[:, None]
        results = stream.feed(x[places], lengths)
        assert_same_bits([y[real] for y in results], [y[places][real] for y in expected])
        done += lengths


def test_a_last_step_head_answers_as_if_the_sequence_ended_there(x, rng):
    source = g.Input((), 5)
    model = model_of(graph_of([source], [dense(rng, g.Reduce((gru(rng, source, 20),), "last"), 2)]))
    stream = model.stream(3)
    assert_same_bits(stream.step(x[:, 0]), model.run(x[:, :1]))
    assert_same_bits(stream.feed(x[:, 1:4]), model.run(x[:, :4]))
    assert_same_bits(stream.feed(x[:, 4:], [4, 1, 2]), model.run(x, [8, 5, 6]))


def test_a_last_step_head_repeats_its_answer_for_a_row_that_gets_no_steps(x, rng):
    source = g.Input((), 5)
    model = model_of(graph_of([source], [dense(rng, g.Reduce((gru(rng, source, 20),), "last"), 2)]))
    stream = model.stream(3)
    stream.feed(x[:, :4])
    assert_same_bits(stream.feed(x[:, 4:], [4, 0, 2]), model.run(x, [8, 4, 6]))


def test_results_that_are_kept_stay_as_they_were_through_later_and_refused_steps(model, x):
    frames, stream, kept = np.tile(x[0], (20, 1))[:100], model.stream(), []
    for frame in frames:
        kept.append(stream.step(frame))
        with pytest.raises(EdgeGruError, match="NaN"):
            stream.step(frame * np.nan)
    assert len(kept) == 100
    assert_same_bits(np.stack(kept), model.run(frames))


def test_a_step_returns_a_fresh_array_unless_given_one(model, x):
    stream, expected = model.stream(), model.run(x[0])
    kept = [stream.step(frame) for frame in x[0, :4]]
    columns = np.zeros((3, 4), np.float32)
    for frame, out in zip(x[0, 4:], columns.T, strict=True):
        assert stream.step(frame, out=out) is out
    assert_same_bits(np.concatenate([kept, columns.T]), expected)


def test_several_outputs_go_into_a_tuple_of_arrays(x, rng):
    model = model_of(network("loops", rng))
    expected = model.stream(3).step(x[:, 0])
    out = tuple(np.zeros_like(y) for y in expected)
    model.stream(3).step(x[:, 0], out=out)
    assert_same_bits(out, expected)


def test_a_step_may_write_over_its_own_input(rng):
    model, frame = model_of(plain_gru(rng, 5, 20, 5)), rng.normal(size=5).astype(np.float32)
    expected = model.stream().step(frame)
    assert_same_bits(model.stream().step(frame, out=frame), expected)


@pytest.mark.parametrize(("family", "cause"), [("pooling", "whole sequence"), ("decoder", "computes")])
def test_a_model_that_needs_the_whole_sequence_refuses_to_stream(family, cause, rng):
    with pytest.raises(EdgeGruError, match=f"layer '.+' .*{cause}"):
        model_of(network(family, rng)).stream()


@pytest.mark.parametrize("kind", [torch.nn.GRU, torch.nn.LSTM])
@pytest.mark.parametrize("lengths", [None, [8, 3, 6], [8, 0, 1]])
def test_the_last_step_of_a_bidirectional_stack_is_the_same_with_and_without_its_state(kind, lengths, x):
    module = seeded(kind, 5, 7, num_layers=2, bidirectional=True, batch_first=True)
    whole = twin(module)
    picks = [g.Reduce((half,), "last") for half in whole.outputs[0].node.sources]
    model = model_of(graph_of([whole.inputs[0].node], [g.Concat(tuple(picks))]))
    y, state = model.run(x, lengths, return_state=True)
    assert_same_bits(model.run(x, lengths), y)
    if lengths is None:
        expected, expected_state = forward(module, x)
        np.testing.assert_allclose(y, expected[:, -1], atol=1e-3)
        np.testing.assert_allclose(state, expected_state, atol=1e-3)
