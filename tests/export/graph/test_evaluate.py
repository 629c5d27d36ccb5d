"""The float evaluator, which every export is measured against, against PyTorch and NumPy."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import FixedClock
from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_kernels.errors import EdgeGruError
from networks import FAMILIES, graph_of, gru, network, rows_for
from torch_twins import cell_of, forward, seeded, twin

X = np.random.default_rng(0).normal(size=(3, 9, 4))
LENGTHS = np.array([6, 9, 4])


def evaluated(build, lengths=None):
    source = g.Input((), 4)
    return evaluate(graph_of([source], [build(source)]), [X], lengths)[0]


def assert_each_sequence(build, expected_of):
    """`expected_of` takes one sequence's real steps."""
    for result, x, length in zip(evaluated(build, LENGTHS), X, LENGTHS, strict=True):
        expected = np.atleast_2d(expected_of(x[:length]))
        np.testing.assert_allclose(result[: len(expected)], expected, atol=1e-12)
        assert not result[len(expected) :].any()


@pytest.mark.parametrize("family", FAMILIES)
def test_padding_changes_nothing_whatever_it_holds(family):
    rng = np.random.default_rng(0)
    graph = network(family, rng, hidden=6)
    (first, *others), lengths = rows_for(graph, rng, 4, 9), np.array([9, 0, 1, 5], np.uint8)
    first[np.arange(9) >= lengths[:, None]] = 999 if family == "tokens" else np.nan
    padded = evaluate(graph, [first, *others], lengths)
    for index, length in enumerate(lengths):
        alone = evaluate(graph, [first[index, None, :length], *(x[index, None] for x in others)])
        for together, (y,) in zip(padded, alone, strict=True):
            np.testing.assert_allclose(together[index, : len(y)], y, atol=1e-12)
            assert not together[index, len(y) :].any()


@pytest.mark.parametrize("family", FAMILIES)
def test_float32_stays_float32_and_an_empty_batch_stays_empty(family):
    rng = np.random.default_rng(0)
    graph = network(family, rng, hidden=6)
    rows = rows_for(graph, rng, 2, 9)
    for short, long in zip(evaluate(graph, rows, dtype=np.float32), evaluate(graph, rows), strict=True):
        assert (short.dtype, long.dtype) == (np.float32, np.float64)
        np.testing.assert_allclose(short, long, atol=1e-4, rtol=1e-4)
    assert not any(len(y) for y in evaluate(graph, [x[:0] for x in rows]))


def test_inner_nodes_can_be_asked_for():
    module = seeded(torch.nn.GRU, 4, 5, batch_first=True)
    graph = twin(module)
    states = graph.outputs[0].node
    projected, result = evaluate(graph, [X], nodes=[states.source, states])
    np.testing.assert_allclose(result, forward(module, X)[0])
    expected = functional.linear(torch.tensor(X), module.weight_ih_l0, module.bias_ih_l0)
    np.testing.assert_allclose(projected[..., 10:], expected[..., 10:])


def test_an_input_is_centred_and_then_scaled():
    source = g.Input((), 4, offset=np.float32([1, 0, -2, 8]), shift=np.array([0, 3, -1, 0]))
    (result,) = evaluate(graph_of([source], [source]), [X])
    np.testing.assert_array_equal(result, (X - [1, 0, -2, 8]) * [1, 8, 0.5, 1])


def test_one_number_may_start_every_unit():
    module = seeded(torch.nn.GRU, 4, 5, batch_first=True)
    result = evaluated(lambda x: cells.gru(x, cell_of(module), layers.constant(0.5)))
    np.testing.assert_allclose(result, forward(module, X, np.full((1, 3, 5), 0.5))[0])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("last", lambda x: x[-1]),
        ("first", lambda x: x[0]),
        ("sum", lambda x: x.sum(0)),
        ("max", lambda x: x.max(0)),
        ("count", len),
    ],
)
def test_reductions_see_only_real_steps(kind, expected):
    assert_each_sequence(lambda x: g.Reduce((x,), kind), expected)
    assert (evaluated(lambda x: g.Reduce((x,), kind), np.zeros(3, int)) == (kind == "count")).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"anchor": "mirror"}, lambda x: x[::-1]),
        ({"anchor": "end", "limit": 5}, lambda x: x[-5:]),
        ({"limit": 5}, lambda x: x[:5]),
        ({"before": -1, "after": -2}, lambda x: x[1:-2]),
        ({"before": -1, "stride": 3}, lambda x: x[1::3]),
        ({"kernel": 2, "dilation": 2}, lambda x: np.hstack([x[:-2], x[2:]])),
        ({"before": 3, "after": 1, "padding": "circular"}, lambda x: np.vstack([x[-3:], x, x[:1]])),
    ],
)
def test_windows_pick_the_steps_that_indexing_does(options, expected):
    assert_each_sequence(lambda x: g.Window((x,), **options), expected)


def test_centred_windows_split_their_overhang_as_same_padding_does():
    def expected(x):
        steps = -(-len(x) // 3)
        overhang = max((steps - 1) * 3 + 4 - len(x), 0)
        padded = np.pad(x, [(overhang // 2, overhang - overhang // 2), (0, 0)])
        return [padded[3 * step :][:4].ravel() for step in range(steps)]

    assert_each_sequence(lambda x: g.Window((x,), 4, 3, after=3, anchor="centre"), expected)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_delay_starts_from_its_start_at_each_sequences_own_end(reverse):
    def build(x):
        delay = g.Delay((layers.constant([7] * 4),), 4, x.clock, 2, reverse)
        delay.connect(x)
        return delay

    start = np.full((2, 4), 7)
    assert_each_sequence(build, lambda x: np.vstack([x[2:], start] if reverse else [start, x[:-2]]))


def test_a_vector_repeats_on_a_clock_of_set_length():
    assert_each_sequence(
        lambda x: g.Repeat((g.Reduce((x,), "last"),), FixedClock(11)), lambda x: [x[-1]] * 11
    )


def test_real_steps_follow_a_change_of_length():
    source = g.Input((), 4)
    window = g.Window((source,), 5, 2)
    real = real_steps(graph_of([source], [window]), window, [X], LENGTHS)
    assert real.tolist() == [[True, False, False], [True, True, True], [False, False, False]]


@pytest.mark.parametrize(
    "feed_of",
    [
        lambda x: gru(np.random.default_rng(0), x, 4, reverse=True),
        lambda x: layers.combine("add", x, g.Reduce((x,), "sum")),
        lambda x: g.Window((x,), anchor="mirror"),
    ],
)
def test_a_loop_that_needs_other_steps_is_refused(feed_of):
    def build(x):
        delay = g.Delay((), 4, x.clock, name="memory")
        delay.connect(feed_of(layers.combine("add", x, delay)))
        return delay

    with pytest.raises(EdgeGruError, match="loop through memory"):
        evaluated(build)
