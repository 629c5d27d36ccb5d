"""Neither the backend, the batch, the threads nor the way that input is cut into calls changes a bit."""

import numpy as np
import pytest

from bits import as_tuple, assert_same_bits, given, inputs_for
from edge_gru import backends, load
from edge_gru_export.graph import nodes as g
from networks import FAMILIES, STREAMING, coarse_gru, dense, file_of, graph_of, gru, network

HIDDEN = (1, 4, 20, 50, 87, 100, 300)
BATCHES = (1, 2, 3, 7, 33, 70)


def assert_split_changes_nothing(model, inputs, whole, cuts):
    """Feeds the pieces between `cuts`, and takes a piece of one step through `step`."""
    stream, steps = model.stream(batch=len(inputs[0])), inputs[0].shape[1]
    for start, stop in zip([0, *cuts], [*cuts, steps], strict=True):
        piece = start if stop == start + 1 else slice(start, stop)
        parts = [x[:, piece] if port.is_sequence else x for port, x in zip(model.inputs, inputs, strict=True)]
        results = (stream.step if stop == start + 1 else stream.feed)(given(parts))
        for port, result, expected in zip(model.outputs, as_tuple(results), as_tuple(whole), strict=True):
            if port.is_sequence or stop == steps:
                assert_same_bits(result, expected[:, piece] if port.is_sequence else expected)


def random_cuts(rng, steps):
    return sorted(set(rng.integers(1, steps, 4).tolist()))


@pytest.mark.parametrize("reset", ["after", "before", "none"])
@pytest.mark.parametrize("hidden", HIDDEN)
def test_a_gru_of_any_size_gives_the_same_bits_however_it_is_run(hidden, reset):
    rng = np.random.default_rng([hidden, len(reset)])
    for width in (1, int(rng.integers(2, 70))):
        x = g.Input((), width)
        states = gru(rng, x, hidden, reset, scale=rng.choice([1, 3]))
        graph = graph_of([x], [states, dense(rng, states, int(rng.integers(1, 40)))])
        file, (rows,) = file_of(graph, rng), inputs_for(graph, rng, max(BATCHES), 6)
        scalar = load(file, "scalar")
        alone = [np.stack(ys) for ys in zip(*map(scalar.run, rows), strict=True)]
        for model in (load(file, backend) for backend in backends()):
            for batch in BATCHES:
                assert_same_bits(model.run(rows[:batch]), [y[:batch] for y in alone])
            for batch, cuts in (1, range(1, 6)), (rng.choice(BATCHES), [2, 3]):
                assert_split_changes_nothing(model, [rows[:batch]], [y[:batch] for y in alone], cuts)


@pytest.mark.parametrize("backend", backends())
@pytest.mark.parametrize(("width", "hidden"), [(1, 43), (7, 64), (66, 87), (129, 131)])
def test_weights_that_pack_two_to_a_byte_give_the_same_bits_and_the_same_file(width, hidden, backend):
    rng = np.random.default_rng(hidden)
    graph, file = coarse_gru(rng, width, hidden)
    model, (rows,) = load(file, backend), inputs_for(graph, rng, max(BATCHES), 6)
    expected = load(file, "scalar").run(rows)
    for batch in BATCHES:
        assert_same_bits(model.run(rows[:batch]), expected[:batch])
    assert_split_changes_nothing(model, [rows[:1]], expected[:1], range(1, 6))
    assert model.data == file


@pytest.mark.parametrize("backend", backends())
def test_every_small_product_gives_the_same_bits_with_one_scale_or_many(backend):
    rng = np.random.default_rng(0)
    for columns in (*range(1, 36), 63, 64, 65, 127, 129, 257):
        x = g.Input((), columns)
        heads = [dense(rng, x, int(rows)) for rows in rng.integers(1, 100, 3)]
        # Equal peaks make equal scales, which the file stores as one.
        heads[0].weight[:, -1] = np.abs(heads[0].weight).max()
        heads[1].weight[:] *= 10.0 ** rng.integers(-5, 3, (heads[1].width, 1))
        graph = graph_of([x], heads)
        file, (rows,) = file_of(graph, rng), inputs_for(graph, rng, 1, 140)
        expected, model = load(file, "scalar").run(rows), load(file, backend)
        for steps in (*range(1, 14), 63, 64, 65, 140):
            assert_same_bits(model.run(rows[:, :steps]), [y[:, :steps] for y in expected])


@pytest.mark.parametrize("backend", backends())
@pytest.mark.parametrize("hidden", [1, 20, 50])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_operation_gives_the_same_bits_in_any_batch_and_on_any_threads(family, hidden, backend):
    rng = np.random.default_rng([hidden, len(family)])
    graph = network(family, rng, int(rng.choice([1, 5, 17])), hidden)
    file, inputs = file_of(graph, rng), inputs_for(graph, rng, max(BATCHES), 9)
    expected, model = as_tuple(load(file, "scalar").run(given(inputs))), load(file, backend)
    for batch, threads in zip((*BATCHES, 70, 70, 3), (1, 1, 2, 1, 1, 1, 2, 3, 8), strict=True):
        chosen = rng.permutation(max(BATCHES))[:batch]
        result = model.run(given([x[chosen] for x in inputs]), threads=threads)
        assert_same_bits(result, [y[chosen] for y in expected])


@pytest.mark.parametrize("backend", backends())
@pytest.mark.parametrize(("batch", "steps"), [(1, 200), (3, 70), (33, 12)])
@pytest.mark.parametrize("family", STREAMING)
def test_chunks_and_single_steps_give_the_bits_of_a_whole_run(family, batch, steps, backend):
    rng = np.random.default_rng([batch, len(family)])
    graph = network(family, rng, hidden=int(rng.choice([4, 20, 50])))
    file, inputs = file_of(graph, rng), inputs_for(graph, rng, batch, steps)
    whole, model = load(file, "scalar").run(given(inputs)), load(file, backend)
    for cuts in ([], range(1, steps), random_cuts(rng, steps)):
        assert_split_changes_nothing(model, inputs, whole, cuts)


@pytest.mark.parametrize("backend", backends())
@pytest.mark.parametrize(("batch", "steps"), [(7, 80), (70, 7)])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_batch_equals_each_sequence_alone(family, batch, steps, backend):
    rng = np.random.default_rng([batch, len(family)])
    graph = network(family, rng)
    model, inputs = load(file_of(graph, rng), backend), inputs_for(graph, rng, batch, steps)
    lengths = rng.permutation([0, 1, steps, *rng.integers(0, steps + 1, batch - 3)])
    # Padding is never read, so it may hold what a real step may not.
    inputs[0][np.arange(steps) >= lengths[:, None]] = -1 if model.inputs[0].tokens else np.nan
    padded = as_tuple(model.run(given(inputs), lengths))
    assert_same_bits(model.run(given(inputs), lengths, threads=3), padded)
    for index, length in enumerate(lengths):
        alone = model.run(given([inputs[0][index, :length], *(x[index] for x in inputs[1:])]))
        for together, y in zip(padded, as_tuple(alone), strict=True):
            assert_same_bits(together[index, : len(y)], y)
            assert not together[index, len(y) :].any()


@pytest.mark.parametrize("backend", backends())
@pytest.mark.parametrize("family", FAMILIES)
def test_earlier_calls_leave_no_trace(family, backend):
    rng = np.random.default_rng(1)
    graph = network(family, rng, hidden=7)
    file, inputs = file_of(graph, rng), given(inputs_for(graph, rng, 3, 8))
    used = load(file, backend)
    for batch, steps in (40, 30), (1, 100), (3, 8):
        used.run(given(inputs_for(graph, rng, batch, steps)))
    assert_same_bits(used.run(inputs), load(file, backend).run(inputs))


@pytest.mark.parametrize("backend", backends())
def test_a_spike_leaves_other_sequences_and_steps_alone(backend):
    rng = np.random.default_rng(2)
    x = g.Input((), 5)
    graph = graph_of([x], [dense(rng, x, 9), dense(rng, gru(rng, x, 20), 3)])
    model, calm = load(file_of(graph), backend), rng.normal(size=(4, 200, 5)).astype(np.float32)
    spiked = calm.copy()
    spiked[2, 10] *= 1e30
    untouched = np.ones((4, 200), bool)
    untouched[2, 10] = False
    (stepwise, recurrent), (calm_stepwise, calm_recurrent) = model.run(spiked), model.run(calm)
    assert_same_bits(stepwise[untouched], calm_stepwise[untouched])
    untouched[2, 10:] = False
    assert_same_bits(recurrent[untouched], calm_recurrent[untouched])
    np.testing.assert_allclose(recurrent[2, 150:], calm_recurrent[2, 150:], atol=1e-3)


@pytest.mark.parametrize(("rows", "columns"), [(16, 16), (17, 50), (64, 96), (96, 21), (15, 40)])
def test_a_transposition_moves_each_number_on_every_backend(rows, columns):
    x = np.random.default_rng(0).integers(-99, 99, (3, 2, rows * columns)).astype(np.float32)
    first, second = g.Input((), rows * columns), g.Input((), rows * columns)
    places = np.arange(2 * rows * columns).reshape(2, rows, columns)
    for picks in (places.transpose(2, 0, 1).ravel(), places[:, ::-1].transpose(0, 2, 1).ravel()):
        file = file_of(graph_of([first, second], [g.Gather((first, second), picks)]))
        for backend in backends():
            found = load(file, backend).run((x, x * 8))
            np.testing.assert_array_equal(found, np.concatenate([x, x * 8], -1)[..., picks])


@pytest.mark.parametrize(
    ("inputs", "hidden", "batch"), [(57, 70, 9), (300, 48, 30), (64, 260, 8), (520, 16, 33)]
)
@pytest.mark.parametrize("seed", range(3))
def test_large_products_give_the_same_bits_in_batches_and_step_by_step(inputs, hidden, batch, seed):
    rng = np.random.default_rng(seed)
    source, x = g.Input((), inputs), rng.normal(size=(batch, 4, inputs)).astype(np.float32)
    file = file_of(graph_of([source], [gru(rng, source, hidden)]), rng)
    expected = load(file, "scalar").run(x)
    for backend in backends():
        model = load(file, backend)
        np.testing.assert_array_equal(model.run(x), expected)
        np.testing.assert_array_equal(list(map(model.stream().step, x[0])), expected[0])
