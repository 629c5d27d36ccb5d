"""Files compute what their graphs do, describe themselves, and are refused before they could mislead."""

import numpy as np
import pytest

from bits import assert_same_bits
from edge_gru import EdgeGruError, backends, load
from edge_gru_export.graph import cells, layers
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.clocks import FixedClock, InputClock
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.writer import named_layers
from networks import FAMILIES, cell, dense, file_of, graph_of, gru, model_of, network, plain_gru, rows_for
from random_graphs import random_graph
from reference_runtime import operations, records


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_close(result, expected):
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, atol=2e-3 * np.abs(expected).max(initial=1))


@pytest.mark.parametrize("seed", range(100))
def test_a_graph_wired_at_random_computes_what_the_evaluator_does(seed):
    graph, rng = random_graph(seed, 12 + seed % 3 * 8), np.random.default_rng(seed)
    steps = int(rng.choice([0, 1, 2, 9, 30, 30]))
    rows, lengths = rows_for(graph, rng, 5, steps), rng.integers(0, steps + 1, 5)
    results = model_of(graph).run_rows(rows, lengths)
    for result, expected in zip(results, evaluate(graph, rows, lengths), strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_named_layer_shows_its_own_value(family, rng):
    graph = network(family, rng, hidden=6)
    model, named = model_of(graph), named_layers(graph)
    rows, lengths = rows_for(graph, rng, 3, 40), np.array([7, 40, 0])
    assert model.layers == tuple(named)
    for name, expected in zip(named, evaluate(graph, rows, lengths, named.values()), strict=True):
        assert_close(model.layer_rows(name, rows, lengths), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_same_graph_built_twice_gives_the_same_bytes(family):
    first, second = (file_of(network(family, np.random.default_rng(0))) for _ in range(2))
    assert first == second


def test_an_output_may_be_an_input_a_constant_or_another_output(rng):
    x, unused = g.Input((), 2), g.Input((), 3)
    graph = graph_of([x, unused], [x, x])
    fixed = Terminal("fixed", layers.constant([1.5, -2]), ("batch", 2))
    model, rows = model_of(Graph(graph.inputs, (*graph.outputs, fixed))), np.float32([[[1, 2], [3, 4]]])
    assert_same_bits(model.run((rows, np.ones((1, 2, 3)))), (rows, rows, np.float32([[1.5, -2]])))


def stack(rng, depth, reverse=False):
    x = y = g.Input((), 20)
    for _ in range(depth):
        y = gru(rng, y, 20, reverse=reverse)
    return graph_of([x], [y])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_stack_in_one_direction_is_one_scan_whose_scratch_does_not_grow(rng, reverse):
    shallow, deep = (model_of(stack(rng, depth, reverse)) for depth in (2, 9))
    assert [name for name, *_ in operations(deep.data)].count("scan") == 1
    assert deep.memory(1, 10_000).scratch == shallow.memory(1, 100).scratch


def test_shared_weights_and_equal_scales_are_stored_once():
    x, weight = g.Input((), 8), np.sign(np.random.default_rng(0).normal(size=(8, 8)))
    first, second = records(file_of(graph_of([x], [layers.dense(layers.dense(x, weight), weight)])), "MATX")
    assert (first.weights, first.factor_step) == (second.weights, 0)


def test_the_record_and_names_come_back_as_text(rng):
    names = ['"a" */', "学习", "", "two\nlines"]
    model = load(file_of(plain_gru(rng), record={"notes": names}, vocab=names, classes=names[:3]))
    assert (model.record, model.vocab, model.classes) == ({"notes": names}, tuple(names), tuple(names[:3]))
    assert model_of(plain_gru(rng)).vocab is None
    with pytest.raises(EdgeGruError, match="zero byte"):
        file_of(plain_gru(rng), classes=["a\0b"])


def test_a_tiny_offset_does_not_make_denormals_matter():
    x = g.Input((), 1, offset=np.float32([2.0**-110]), shift=np.array([40]))
    file = file_of(graph_of([x], [x]))
    for backend in backends():
        assert not load(file, backend).run(np.float32([[-(2.0**-127)]])).any()


def test_a_gate_bias_beyond_the_fixed_range_is_refused(rng):
    x, weights = g.Input((), 2), cell(rng, 2, 3)
    weights.input_bias[0] = 1e4
    with pytest.raises(EdgeGruError, match=r"'cell\.input' has a gate bias of 1e\+04"):
        file_of(graph_of([x], [cells.gru(x, weights)]))


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda x, size: g.Window((x,), stride=size, name="far"), 2**16),
        (lambda x, size: g.Window((x,), 2, dilation=size, before=size, name="far"), 2**16),
        (lambda x, size: g.Window((x,), after=-size, name="far"), 2**16),
        (lambda x, size: g.Window((x,), limit=size, name="far"), 2**20),
        (lambda x, size: g.Repeat((g.Reduce((x,), "last"),), FixedClock(size), name="far"), 2**20),
    ],
)
def test_a_reach_in_time_loads_up_to_its_limit_and_is_refused_by_name_past_it(build, limit):
    x = g.Input((), 1)
    model_of(graph_of([x], [build(x, limit)]))
    with pytest.raises(EdgeGruError, match=f"'far'.*the limit is {limit:,}"):
        file_of(graph_of([x], [build(x, limit + 1)]))


def test_lengths_may_change_as_often_as_there_are_clocks():
    def strided(times):
        x = y = g.Input((), 1)
        for _ in range(times):
            y = g.Window((y,), stride=2)
        return graph_of([x], [y])

    assert model_of(strided(61)).run(np.ones((9, 1))).tolist() == [[1]]
    with pytest.raises(EdgeGruError, match="more than 61 times"):
        file_of(strided(62))


@pytest.mark.parametrize(
    ("build", "obstacle"),
    [
        (lambda x: g.Reduce((x,), "last", name="it"), None),
        (lambda x: g.Reduce((x,), "first", name="it"), "'it' takes the first step"),
        (lambda x: g.Reduce((x,), "max", name="it"), "'it' pools"),
        (lambda x: g.Window((x,), 2, after=1, name="it"), "'it' looks at later steps"),
        (lambda x: layers.combine("add", x, g.Reduce((x,), "last"), "it"), "'it' gives every step"),
    ],
)
def test_the_file_says_whether_it_can_stream_and_why_not(build, obstacle, rng):
    x = g.Input((), 2)
    model = model_of(graph_of([x], [dense(rng, build(gru(rng, x, 3)), 1)]))
    assert records(model.data, "SUMM")[0].can_stream == (obstacle is None)
    assert obstacle in model.stream_obstacle if obstacle else model.stream_obstacle is None


def test_a_model_for_one_length_does_not_stream():
    x = g.Input((), 2, InputClock(required=4))
    assert "exactly 4 steps" in model_of(graph_of([x], [layers.dense(x, np.eye(2))])).stream_obstacle
