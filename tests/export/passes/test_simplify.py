import numpy as np
import pytest

from edge_gru_export.graph import cells, layers, signals
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.bands import band_dense
from edge_gru_export.graph.clocks import PER_SEQUENCE
from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.gathers import take, with_zero
from edge_gru_export.passes import simplify
from edge_gru_export.passes.streams import stream_windows
from networks import model_of
from small_graphs import Builder, count, floats, graph_of, last, token_ids

LENGTHS = np.array([23, 1, 2, 9, 16])


def simplified(x, *outputs):
    """The graph after the passes, having checked that its function is the same."""
    graph, rng = graph_of(x, *outputs), np.random.default_rng(1)
    result = stream_windows(simplify(graph))
    rows = rng.integers(x.tokens, size=(5, 23, 1)) if x.tokens else rng.standard_normal((5, 23, x.width))
    for before, after in zip(
        evaluate(graph, [rows], LENGTHS), evaluate(result, [rows], LENGTHS), strict=True
    ):
        np.testing.assert_allclose(after, before, rtol=1e-9, atol=1e-9)
    for node in result.nodes:
        if isinstance(node, g.Gru):
            assert isinstance(node.source, g.Dense | g.Embedding)
            assert result.users[node.source] == [node]
    return result


def test_scaling_folds_into_the_products_on_both_sides():
    b, x = Builder(), floats(3)
    assert count(simplified(x, b.affine(b.dense(b.affine(b.gru(b.affine(x), 5)), 2))), g.Affine) == 0


@pytest.mark.parametrize("dilation", [1, 3])
@pytest.mark.parametrize("spread", [1, 3])
def test_a_causal_convolution_that_narrows_its_bands_keeps_its_results(dilation, spread):
    bands, channels, taps, rng = 6, 16, 4, np.random.default_rng(0)
    x = floats(bands * channels)
    window = g.Window((x,), taps, dilation=dilation, before=(taps - 1) * dilation)
    columns = np.arange(window.width).reshape(taps, bands, channels)
    padded = np.pad(columns, [(0, 0), (spread // 2,) * 2, (0, 0)], constant_values=window.width)
    seen = np.stack([padded[:, band : band + spread].ravel() for band in range(bands)])
    y = band_dense(with_zero(window), seen, rng.normal(size=(2, seen.shape[1])), rng.normal(size=2))
    delays = [node for node in simplified(x, y).nodes if isinstance(node, g.Delay)]
    assert [delay.width for delay in delays] == [y.width] * (taps - 1)


def cache_of(x, ages):
    """A state that holds x's last steps, feature by feature with the oldest first; and each age's columns."""
    cache = g.Delay((), x.width * ages, x.clock)
    columns = np.arange(cache.width).reshape(x.width, ages)
    newest = cache.width + np.arange(x.width)[:, None]
    cache.connect(take(layers.concat([cache, x]), np.hstack([columns[:, 1:], newest])))
    return cache, {age: columns[:, ages - age] for age in range(1, ages + 1)}


def delays_of(graph):
    return sorted((node.steps, node.width) for node in graph.nodes if isinstance(node, g.Delay))


def test_a_cache_that_moves_along_becomes_a_delay_between_each_two_ages_that_are_read():
    b, x = Builder(), floats(20)
    cache, ages = cache_of(x, 7)
    read = take(cache, np.concatenate([ages[2], ages[6][3:]]))
    assert delays_of(simplified(x, b.dense(read, 2))) == [(2, 20), (4, 17)]


def test_a_cache_of_single_numbers_that_are_all_read_stays_whole():
    b, x = Builder(), floats(1)
    assert delays_of(simplified(x, b.dense(cache_of(x, 40)[0], 2))) == [(1, 40)]


def test_a_state_that_goes_round_in_a_circle_stays_whole():
    b, x = Builder(), floats(20)
    state = g.Delay((), 60, x.clock)
    state.connect(take(layers.concat([state, x]), np.r_[20:40, 0:20, 60:80]))
    assert delays_of(simplified(x, b.dense(state, 2), x)) == [(1, 60)]


def test_scaling_folds_through_joins_slices_and_steps():
    b, x = Builder(), floats(3)
    states = b.affine(b.gru(x, 6))
    joined = layers.concat([layers.columns(states, 1, 4), last(states), x])
    assert count(simplified(x, b.dense(joined, 2)), g.Affine) == 0


def test_a_shift_does_not_cross_zero_padding():
    b, x = Builder(), floats(3)
    window = g.Window((b.affine(b.gru(x, 4)),), 3, before=1, after=1)
    assert count(simplified(x, b.dense(window, 2)), g.Affine) == 1


def test_normalisation_before_a_padded_convolution_moves_into_the_input():
    b, x = Builder(), floats(2)
    window = g.Window((layers.affine(x, [1 / 30, 2], [-1000 / 30, 1]),), 3, before=1, after=1)
    result = simplified(x, b.dense(window, 2))
    assert count(result, g.Affine) == 0
    assert result.inputs[0].node.offset.tolist() == [1000, -0.5]


def test_a_scaling_that_would_swamp_the_other_columns_stays_apart():
    b, x = Builder(), floats(3)
    result = simplified(x, b.dense(layers.affine(b.gru(x, 4), [1, 1, 300, 1]), 8))
    assert count(result, g.Affine) == 1


def test_an_uneven_scaling_after_a_relu_folds_into_the_rows_before_it():
    b, x = Builder(), floats(3)
    scaled = layers.affine(layers.activation(b.dense(x, 4), "relu"), [1, -2, 300, 1], b.weights(4))
    assert count(simplified(x, b.gru(scaled, 8)), g.Affine) == 0


def test_a_head_that_is_averaged_over_time_runs_once():
    b, x = Builder(), floats(3)
    result = simplified(x, layers.mean_over_time(b.dense(b.gru(x, 5), 2)))
    assert [node.clock for node in result.nodes if node.name == "fc"] == [PER_SEQUENCE]


def test_functions_of_an_embedding_fold_into_its_table():
    b, x = Builder(), token_ids(12)
    embedded = layers.activation(layers.layer_norm(b.embedding(x, 16), b.weights(16)), "relu")
    assert [type(node) for node in simplified(x, b.gru(embedded, 8)).nodes] == [g.Input, g.Embedding, g.Gru]


def test_a_last_step_head_runs_once():
    b, x = Builder(), floats(3)
    head = g.Softmax((b.dense(layers.activation(b.dense(b.gru(x, 5), 4, "fc1"), "relu"), 2, "fc2"),))
    clocks = {node.name: node.clock for node in simplified(x, last(head)).nodes}
    assert clocks["fc1"] == clocks["fc2"] == PER_SEQUENCE


def test_a_head_whose_steps_are_also_an_output_is_not_doubled():
    b, x = Builder(), floats(3)
    head = b.dense(b.gru(x, 5), 2)
    assert count(simplified(x, head, last(head)), g.Dense) == 2


@pytest.mark.parametrize(("tokens", "products"), [(12, 0), (500, 2)])
def test_an_embedding_folds_into_both_directions_only_if_it_gets_no_larger(tokens, products):
    b, x = Builder(), token_ids(tokens)
    embedded = b.embedding(x, 16)
    result = simplified(x, layers.concat([b.gru(embedded, 8), b.gru(embedded, 8, reverse=True)]))
    assert count(result, g.Dense) == products


@pytest.mark.parametrize(("inputs", "middle", "products"), [(3, 16, 1), (40, 2, 2)])
def test_two_products_merge_unless_the_first_is_a_bottleneck(inputs, middle, products):
    b, x = Builder(), floats(inputs)
    assert count(simplified(x, b.gru(b.dense(x, middle), 8)), g.Dense) == products


def test_a_padded_causal_convolution_becomes_delays_apart_from_the_recurrent_state():
    b, x = Builder(), floats(4)
    window = g.Window((g.Window((x,), before=4),), 3, dilation=2)
    result = simplified(x, b.gru(layers.activation(b.dense(window, 4), "relu"), 4))
    assert count(result, g.Window) == 0
    assert [[type(node) for node in group] for group in result.state_groups] == [[g.Gru], [g.Delay, g.Delay]]


def test_a_convolution_cropped_to_be_causal_becomes_delays():
    b, x = Builder(), floats(2)
    convolved = layers.activation(b.dense(g.Window((x,), 3, before=2, after=2), 4), "relu")
    assert count(simplified(x, b.gru(g.Window((convolved,), after=-2), 4)), g.Window) == 0


def test_windows_stay_where_the_model_cannot_stream_anyway():
    b, x = Builder(), floats(2)
    assert count(simplified(x, b.gru(g.Window((x,), 3, before=2), 4, reverse=True)), g.Window) == 1


def random_layer(b, node, earlier):
    def pick(*options):
        return options[b.rng.integers(len(options))]

    partner = pick(*(other for other in earlier if other.clock in (node.clock, PER_SEQUENCE)))
    constant = layers.constant(b.rng.uniform(0.5, 2, pick(1, node.width)))
    stepwise = [
        lambda: b.dense(node, pick(1, 3, 6)),
        lambda: layers.affine(node, b.weights(node.width), pick(0, b.weights(node.width))),
        lambda: layers.activation(node, pick("tanh", "relu")),
        lambda: layers.concat([node, partner]),
        lambda: layers.columns(node, node.width // 2, node.width),
        lambda: layers.combine(pick("add", "subtract", "multiply", "divide", "maximum"), node, constant),
        lambda: layers.combine("subtract", constant, node),
    ]
    padding = pick("zeros", "zeros", "replicate")
    timed = [
        lambda: b.gru(node, 3),
        lambda: g.Window((node,), before=pick(0, 1, 2), after=pick(0, 1), padding=padding),
        lambda: g.Window((node,), 2, dilation=2, before=pick(2, 3), after=pick(0, -1), padding=padding),
        lambda: g.Window((node,), 2, stride=pick(1, 2), before=1, after=1, padding=padding),
        lambda: g.Reduce((node,), pick("last", "first", "sum", "max", "count")),
        lambda: layers.mean_over_time(node),
    ]
    return pick(*stepwise, *([] if node.clock == PER_SEQUENCE else timed))()


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_keep_their_function(seed):
    b, nodes = Builder(seed), [floats(3)]
    for _ in range(8):
        nodes.append(random_layer(b, nodes[-1], nodes))
    simplified(nodes[0], b.dense(nodes[-1], 2), *([nodes[4]] if seed % 3 == 0 else []))


def test_an_offset_that_cpus_would_disagree_on_is_not_stored():
    b, x = Builder(), floats(2)
    assert simplified(x, b.gru(layers.affine(x, 1, [1e-35, 2]), 4)).inputs[0].node.offset.tolist() == [0, -2]


def test_a_gated_square_is_not_taken_for_a_signed_one():
    x = floats(3)
    square = layers.combine("multiply", x, x)
    gate = layers.combine("multiply", layers.activation(square, "step"), layers.activation(x, "sigmoid"))
    simplified(x, g.Power((layers.combine("multiply", gate, square),), 0.5))


def test_the_root_of_a_signed_sum_of_squares_is_a_norm():
    x = floats(2)
    total = layers.combine("add", *layers.split(layers.combine("multiply", x, x), 2))
    size = layers.activation(layers.activation(total, "abs"), "relu")
    signed = layers.combine("multiply", layers.activation(total, "sign"), size)
    assert count(simplified(x, g.Power((signed,), 0.5)), g.Power) == 0


def test_the_root_of_a_negated_norm_squared_is_positive():
    x = floats(2)
    negated = layers.affine(g.Hypot(tuple(layers.split(x, 2))), -2)
    simplified(x, g.Power((layers.combine("multiply", negated, negated),), 0.5))


def test_a_shift_does_not_reach_the_zeros_that_a_lag_reads():
    b, x = Builder(), floats(1)
    simplified(x, b.dense(g.Window((b.affine(x),), 16, 4, lag=1), 3))


def test_a_pruned_gru_on_a_spectrum_keeps_its_projection():
    rng, x = np.random.default_rng(0), floats(16)
    pruned = rng.normal(size=(24, 9)) * (rng.random((24, 9)) < 0.15)
    cell = cells.Cell("gru", pruned, rng.normal(0, 0.3, (24, 8)))
    assert count(simplified(x, cells.gru(g.Hypot(signals.spectrum(x, 16)), cell)), g.Filterbank) == 0


def attention(b, x, gain=1):
    states = b.gru(x, 6)
    scores = b.dense(layers.activation(b.dense(states, 4), "tanh"), 1)
    weights = layers.softmax_over_time(layers.affine(scores, gain, 0))
    return weights, g.Reduce((layers.combine("multiply", weights, states),), "sum")


def test_attention_with_bounded_scores_takes_one_pass_and_keeps_no_step():
    b, x = Builder(), floats(3)
    graph = simplified(x, attention(b, x)[1])
    assert count(graph, g.Repeat) == 0
    model = model_of(graph)
    assert model.memory(steps=1000).scratch == model.memory(steps=100).scratch


@pytest.mark.parametrize(("gain", "repeats"), [(100, 0), (1000, 1)])
def test_attention_with_large_scores_neither_overflows_nor_vanishes(gain, repeats):
    b, x = Builder(), floats(3)
    pooled = attention(b, x, gain)[1]
    graph, rows = simplified(x, pooled), np.random.default_rng(2).standard_normal((5, 23, 3), np.float32)
    assert count(graph, g.Repeat) == repeats
    lengths = np.array([23, 0, 1, 9, 16])
    [found] = model_of(graph).run_rows([rows], lengths)
    np.testing.assert_allclose(found, evaluate(graph_of(x, pooled), [rows], lengths)[0], atol=gain * 1e-4)


def test_attention_weights_that_are_also_returned_are_worked_out_once():
    b, x = Builder(), floats(3)
    graph = simplified(x, *attention(b, x))
    assert sum(isinstance(node, g.Combine) and node.kind == "divide" for node in graph.nodes) == 1


def test_the_bands_of_a_convolution_that_nothing_reads_are_left_out():
    x, rng = floats(24), np.random.default_rng(0)
    y = band_dense(x, np.arange(24).reshape(6, 4), rng.normal(size=(3, 4)), rng.normal(size=3))
    graph = simplified(x, take(y, np.array([13, 3, 4])), layers.columns(y, 7, 9))
    assert [node.bands for node in graph.nodes if isinstance(node, g.BandDense)] == [3]


@pytest.mark.parametrize(
    ("gain", "jump", "products"), [([0.5, -3, 2], 0, 0), ([0.5, -1, 2], 0, 0), ([0.5, -3, 2], 1, 2)]
)
def test_a_leaky_relu_that_is_spelled_out_is_one_operation(gain, jump, products):
    x = floats(3)
    above, below = layers.activation(x, "step"), layers.affine(x, [0.1, -0.4, 0], jump)
    sides = [layers.combine("multiply", *pair) for pair in ((x, above), (below, layers.affine(above, -1, 1)))]
    graph = simplified(x, layers.combine("add", layers.affine(x, gain, 0.3), layers.combine("add", *sides)))
    assert sum(isinstance(node, g.Combine) and node.kind == "multiply" for node in graph.nodes) == products


@pytest.mark.parametrize(
    ("rows", "sign", "error", "products"),
    [
        (slice(34), 1, 0, 0),
        (slice(34), -1, 0, 0),
        (slice(17), 1, 0, 0),
        (slice(17, 34), -1, 0, 0),
        (slice(34), 1, 1e-5, 1),
    ],
)
def test_a_convolution_with_windowed_sines_is_a_fourier_transform(rows, sign, error, products):
    x, turns = floats(25), np.fft.rfft(np.diag(np.hanning(25)), 32).T
    weight = np.vstack([turns.real, sign * turns.imag])[rows]
    weight[3, 9] += error
    assert count(simplified(x, layers.dense(x, weight)), g.Dense) == products
