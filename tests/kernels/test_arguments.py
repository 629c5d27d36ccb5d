"""What callers pass is converted correctly, or refused with the state left as it was."""

import numpy as np
import pytest
import torch

from bits import assert_same_bits, inputs_for
from edge_gru import EdgeGruError, backends, load
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import InputClock
from edge_gru_export.graph.graph import Graph, Terminal
from networks import file_of, graph_of, gru, model_of, network, plain_gru


@pytest.fixture(scope="module")
def model():
    return model_of(plain_gru(np.random.default_rng(0)))


@pytest.fixture(scope="module")
def token_model():
    rng, ids = np.random.default_rng(0), g.Input((), 1, tokens=11)
    return model_of(graph_of([ids], [gru(rng, g.Embedding((ids,), rng.normal(size=(11, 4))), 6)]))


@pytest.fixture
def x():
    """Whole numbers, which every type holds exactly."""
    return np.random.default_rng(1).integers(0, 4, (3, 8, 5)).astype(np.float32)


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[..., ::-1].copy()[..., ::-1],
    "fortran": np.asfortranarray,
    "misaligned": misaligned,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder()),
    "int64": lambda x: x.astype(np.int64),
    "int32": lambda x: x.astype(np.int32),
    "uint8": lambda x: x.astype(np.uint8),
    "list": np.ndarray.tolist,
    "tensor": torch.tensor,
    "strided tensor": lambda x: torch.tensor(x).repeat_interleave(2, -1)[..., ::2],
}
FLOATS = {
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "tensor with gradient": lambda x: torch.tensor(x, requires_grad=True),
}


@pytest.mark.parametrize("form", {**LAYOUTS, **FLOATS})
def test_any_form_of_the_same_numbers_gives_the_same_bits(model, x, form):
    convert, expected = {**LAYOUTS, **FLOATS}[form], model.run(x)
    assert_same_bits(model.run(convert(x)), expected)
    assert_same_bits(model.run(convert(x[1])), expected[1])
    assert_same_bits(model.stream(3).feed(convert(x)), expected)
    assert_same_bits(model.stream(3).step(convert(x[:, 0])), expected[:, 0])
    assert_same_bits(model.stream().step(convert(x[1, 0])), expected[1, 0])
    start = np.tile(x[None, :, 0], 4)
    assert_same_bits(model.run(x, state=convert(start)), model.run(x, state=start))


@pytest.mark.parametrize("form", LAYOUTS)
def test_any_form_of_the_same_ids_and_lengths_gives_the_same_bits(token_model, form):
    convert, ids = LAYOUTS[form], np.arange(24, dtype=np.int32).reshape(3, 8) % 11
    lengths = np.array([8, 2, 5], np.int32)
    expected = token_model.run(ids, lengths)
    assert_same_bits(token_model.run(convert(ids), convert(lengths)), expected)
    assert_same_bits(token_model.stream(3).step(convert(ids[:, 0])), expected[:, 0])


@pytest.mark.parametrize("token", [7, np.int64(7), np.array(7), torch.tensor(7), [7]])
def test_a_lone_token_steps_in_any_form(token_model, token):
    assert_same_bits(token_model.stream().step(token), token_model.run([7])[0])


@pytest.mark.parametrize(
    ("axes", "order"), [(("time", "batch", 5), (1, 0, 2)), (("batch", 5, "time"), (0, 2, 1))]
)
def test_a_model_keeps_its_sources_order_of_axes(x, axes, order):
    graph = plain_gru(np.random.default_rng(0), outputs=5)
    ends = ((Terminal(ports[0].name, ports[0].node, axes),) for ports in (graph.inputs, graph.outputs))
    turned, plain = model_of(Graph(*ends)), model_of(graph)
    expected = plain.run(x, [8, 2, 5]).transpose(order)
    for threads in (1, 2):
        assert_same_bits(turned.run(x.transpose(order), [8, 2, 5], threads), expected)
    assert_same_bits(turned.stream(3).feed(x.transpose(order), [8, 2, 5]), expected)
    assert_same_bits(turned.stream(3).step(x[:, 0]), plain.run(x)[:, 0])


def test_inputs_are_never_written_and_results_never_reused(model, x):
    before, first = x.copy(), model.run(x)
    kept = first.copy()
    model.run(x + 1)
    assert_same_bits((x, first), (before, kept))


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (0, 0)])
def test_empty_input_gives_empty_output(model, shape):
    assert model.run(np.zeros((*shape, 5))).shape == (*shape, 3)


def with_last(x, value):
    spoiled = np.array(x, np.result_type(x, np.asarray(value)))
    spoiled.flat[-1] = value
    return spoiled


def assert_refused(stream, message, method, *arguments, **options):
    before = stream.state
    with pytest.raises(EdgeGruError, match=message):
        method(*arguments, **options)
    assert_same_bits(stream.state, before)


@pytest.mark.parametrize("backend", backends())
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e39])
@pytest.mark.parametrize(("batch", "steps"), [(1, 1), (2, 32), (1, 33), (3, 200), (33, 1), (70, 5)])
def test_a_non_finite_input_is_refused_before_any_state_moves(model, batch, steps, value, backend):
    model, x = load(model.data, backend), np.ones((batch, steps, 5), np.float32)
    stream = model.stream(batch)
    stream.feed(x)
    assert_refused(stream, "NaN", stream.feed, with_last(x, value))
    assert_refused(stream, "NaN", stream.feed, with_last(x, value), [*np.arange(batch - 1) % steps, steps])
    assert_refused(stream, "NaN", stream.step, with_last(x[:, 0], value))
    assert_refused(stream, "NaN", model.run, with_last(x, value), threads=2)
    assert_same_bits(stream.feed(x), model.run(np.tile(x, (1, 2, 1)))[:, steps:])


@pytest.mark.parametrize("token", [11, -1, 2**32, 2**32 + 3, -(2**32), 2**63 - 1, 1.5])
@pytest.mark.parametrize(("batch", "steps"), [(1, 1), (2, 100), (40, 2)])
def test_a_bad_id_is_refused_before_any_state_moves(token_model, batch, steps, token):
    stream, ids = token_model.stream(batch), np.full((batch, steps), 10)
    stream.feed(ids)
    assert_refused(stream, "0 to 10|integers", stream.feed, with_last(ids, token))
    assert_refused(stream, "0 to 10|integers", stream.step, with_last(ids[:, 0], token))
    lone = token_model.stream()
    assert_refused(lone, "0 to 10|integers", lone.step, token)


def test_a_bad_input_that_is_used_after_the_gru_moves_no_state():
    rng, clock = np.random.default_rng(0), InputClock()
    early, late = g.Input((), 3, clock), g.Input((), 6, clock)
    stream = model_of(graph_of([early, late], [g.Combine((gru(rng, early, 6), late), "add")])).stream()
    frames = np.ones(3, np.float32), np.ones(6, np.float32)
    stream.step(frames)
    assert_refused(stream, "NaN", stream.step, (frames[0], with_last(frames[1], np.nan)))


def test_a_bad_second_input_is_refused_before_any_state_moves():
    rng = np.random.default_rng(0)
    graph = network("tokens", rng)
    stream, (ids, side) = model_of(graph).stream(2), inputs_for(graph, rng, 2, 4)
    assert_refused(stream, "NaN", stream.feed, (ids, with_last(side, np.nan)))
    assert_refused(stream, "NaN", stream.step, (ids[:, 0], with_last(side, np.nan)))
    assert_refused(stream, "2 inputs", stream.feed, ids)
    assert_refused(stream, "same number", stream.feed, (ids, side[:1]))


@pytest.mark.parametrize("shape", [(), (5,), (3, 8, 4), (3, 8, 6), (3, 5, 8), (2, 8, 5), (1, 3, 8, 5)])
def test_a_wrong_shape_is_refused(model, x, shape):
    stream = model.stream(3)
    stream.feed(x)
    assert_refused(stream, "shape|sequences", stream.feed, np.ones(shape, np.float32))
    assert_refused(stream, "shape", stream.step, np.ones(shape, np.float32))


@pytest.mark.parametrize(
    "frame",
    [np.ones(4, np.float32), np.ones((5, 1), np.float32), np.ones(5, complex), [[1], [1, 2]], "abcde", None],
    ids=["short", "column", "complex", "ragged", "text", "none"],
)
def test_a_frame_that_is_not_one_step_of_real_numbers_is_refused(model, frame):
    stream = model.stream()
    stream.step(np.ones(5))
    assert_refused(stream, "'x0'", stream.step, frame)


@pytest.mark.parametrize(
    "lengths", [[8, 8], [9, 1, 1], [-1, 1, 1], [2**32 + 1, 1, 1], [1.5, 1, 1], [[1, 1, 1]]]
)
def test_bad_lengths_are_refused(model, x, lengths):
    stream = model.stream(3)
    assert_refused(stream, "lengths", stream.feed, x, lengths)
    assert_refused(stream, "lengths", model.run, x, lengths)


@pytest.mark.parametrize(
    "out", [np.zeros(4, np.float32), np.zeros(3), np.broadcast_to(np.float32(0), 3), [0.0] * 3]
)
def test_an_unusable_out_is_refused(model, x, out):
    stream = model.stream()
    assert_refused(stream, "`out`", stream.step, x[0, 0], out=out)


def test_a_bad_state_or_reset_is_refused(x):
    stream = model_of(network("cells", np.random.default_rng(0))).stream(3)
    stream.feed(x)
    zeros = np.zeros((3, 3, 20))
    for state in zeros[:2], zeros[..., 1:], with_last(zeros, np.nan), with_last(zeros, 63):
        assert_refused(stream, "state", setattr, stream, "state", state)
    for rows in [0, 3], [True, False], [0.5], "0":
        assert_refused(stream, "rows", stream.reset, rows)


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_counts_must_be_whole_and_positive(model, x, count):
    with pytest.raises(EdgeGruError, match="threads"):
        model.run(x, threads=count)
    with pytest.raises(EdgeGruError, match="batch"):
        model.stream(batch=count)


def test_a_model_for_one_length_refuses_others(x):
    source = g.Input((), 5, InputClock(required=8))
    model = model_of(graph_of([source], [gru(np.random.default_rng(0), source, 4)]))
    assert model.run(x).shape == (3, 8, 4)
    for arguments in (x[:, :7],), (x, [8, 7, 8]):
        with pytest.raises(EdgeGruError, match="exactly 8 steps"):
            model.run(*arguments)


def test_an_assumed_layout_refuses_a_shape_that_could_be_either(x):
    model = load(file_of(plain_gru(np.random.default_rng(0)), record={"layout_assumed": True}))
    assert model.run(x[:1, :1]).shape == (1, 1, 3)
    with pytest.raises(EdgeGruError, match="--layout"):
        model.run(x[:, :1])


def test_an_unknown_backend_is_refused_with_the_choices(model):
    with pytest.raises(EdgeGruError, match="scalar"):
        load(model.data, "abacus")


@pytest.mark.parametrize("too_large", ["input", "output"])
def test_a_call_that_cannot_fit_in_memory_is_refused(model, x, too_large, monkeypatch):
    stream = model.stream(batch=3)
    if too_large == "input":
        x = np.broadcast_to(x[:, :1], (3, 2**54, 5))
    else:
        monkeypatch.setattr("edge_gru_kernels.plans._empty", lambda *_: np.empty(2**60, np.uint8))
    for call in (model.run, lambda x: model.run(x, return_state=True), stream.feed):
        with pytest.raises(EdgeGruError, match=r"not enough memory.*smaller batch"):
            call(x)
    assert not stream.state.any()
