"""What `Model.memory` reports, and what calls really take."""

import tracemalloc

import numpy as np
import pytest

from edge_gru import EdgeGruError
from networks import STREAMING, model_of, network, plain_gru


@pytest.fixture(scope="module")
def model():
    return model_of(plain_gru(np.random.default_rng(0)), "scalar")


@pytest.mark.parametrize("family", STREAMING)
def test_a_model_that_streams_needs_no_more_memory_for_longer_input(family):
    model = model_of(network(family, np.random.default_rng(0)))
    for batch in (1, 33):
        short, long = model.memory(batch, 1000), model.memory(batch, 10**7)
        assert (short.state, short.scratch) == (long.state, long.scratch)


def test_a_bidirectional_model_needs_memory_in_proportion_to_length():
    model = model_of(network("pooling", np.random.default_rng(0)))
    assert 9 < model.memory(1, 100_000).scratch / model.memory(1, 10_000).scratch <= 10


def test_state_and_buffers_grow_with_the_batch_and_scratch_stops(model):
    one, many = model.memory(), model.memory(1000, 7)
    assert (many.weights, many.packed) == (len(model.data), 0)
    assert (many.state, many.inputs, many.outputs) == (1000 * one.state, 7000 * 5 * 4, 7000 * 3 * 4)
    assert many.scratch == model.memory(100_000, 7).scratch


def test_a_stream_takes_no_more_memory_as_it_goes_on(model):
    stream, x = model.stream(), np.ones((50_000, 5), np.float32)
    stream.feed(x)
    tracemalloc.start()
    try:
        for frame in x[:5000]:
            stream.step(frame)
        result = stream.feed(x)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held <= peak < result.nbytes + 50_000


@pytest.mark.parametrize(("batch", "steps"), [(0, 1), (1, 0), (2**40, 1), (1, 2**31)])
def test_sizes_out_of_range_are_refused(model, batch, steps):
    with pytest.raises(EdgeGruError, match=r"at least 1|too large"):
        model.memory(batch, steps)
