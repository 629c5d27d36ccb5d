"""Models and streams across threads and processes."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from bits import assert_same_bits, given, inputs_for
from edge_gru import EdgeGruError, load
from networks import STREAMING, file_of, model_of, network, plain_gru


@pytest.fixture(scope="module")
def model():
    return model_of(plain_gru(np.random.default_rng(0), hidden=100))


@pytest.fixture
def x():
    return np.random.default_rng(1).normal(size=(4, 30, 5)).astype(np.float32)


@pytest.fixture
def switch_interval():
    before = sys.getswitchinterval()
    yield sys.setswitchinterval
    sys.setswitchinterval(before)


@pytest.mark.parametrize("method", ["run", "feed", "step"])
def test_calls_release_the_gil(model, method, switch_interval):
    stream, x = model.stream(64), np.ones((64, 4, 5), np.float32)
    call, argument = {"run": (model.run, x), "feed": (stream.feed, x), "step": (stream.step, x[:, 0].copy())}[
        method
    ]
    call(argument)
    # The interpreter now takes the GIL from no thread, so the other runs only if a call gives it up.
    switch_interval(1000)
    gate, has_run = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: has_run.append(gate.acquire()))
    other.start()
    gate.release()
    for _ in range(20_000):
        if not has_run:
            call(argument)
    ran_meanwhile = bool(has_run)
    other.join()
    assert ran_meanwhile


def test_threads_share_a_model(model, x, switch_interval):
    switch_interval(1e-6)
    jobs = [x[index % 4 :, : 29 + index % 2] * index for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(list(pool.map(model.run, jobs)), [model.run(job) for job in jobs])


def test_two_threads_on_one_stream_get_an_error_or_a_correct_result(switch_interval):
    switch_interval(1e-6)
    graph = plain_gru(np.random.default_rng(0), hidden=100)
    graph.nodes[1].bias[100:200] += 7  # so slow a state that each step's result is its own
    model, frame = model_of(graph), np.ones(5, np.float32)
    stream = model.stream()

    def work(advance):
        results = []
        while len(results) < 300:
            try:
                results.append(advance().tobytes())
            except EdgeGruError as error:
                assert "Another thread" in str(error)
        return results

    with ThreadPoolExecutor(2) as pool:
        stepped, fed = pool.map(work, [lambda: stream.step(frame), lambda: stream.feed(frame[None])])
    expected, state = model.run(np.tile(frame, (600, 1)), return_state=True)
    assert sorted(stepped + fed) == sorted(y.tobytes() for y in expected)
    assert_same_bits(stream.state, state)


@pytest.mark.parametrize("duplicate", [lambda it: pickle.loads(pickle.dumps(it)), copy.copy, copy.deepcopy])
@pytest.mark.parametrize("family", STREAMING)
def test_a_copied_stream_goes_on_alone_from_where_it_was(family, duplicate):
    rng = np.random.default_rng(0)
    graph = network(family, rng)
    stream, inputs = model_of(graph).stream(2), given(inputs_for(graph, rng, 2, 5))
    first = stream.feed(inputs)
    other = duplicate(stream)
    assert_same_bits(other.feed(inputs), stream.feed(inputs))
    other.reset()
    assert_same_bits(other.feed(inputs), first)


def test_a_pickled_model_keeps_its_names_and_chosen_backend(x):
    model = load(file_of(plain_gru(np.random.default_rng(0)), classes=["a", "b", "c"]), "scalar")
    other = pickle.loads(pickle.dumps(model))
    assert (other.backend, other.classes) == ("scalar", ("a", "b", "c"))
    assert_same_bits(other.run(x), model.run(x))


def test_models_and_streams_work_under_joblib(model, x):
    stream = model.stream(4)
    stream.feed(x)
    jobs = [*(joblib.delayed(model.run)(sequence) for sequence in x), joblib.delayed(stream.feed)(x)]
    # With no threshold, every array reaches its worker as a read-only memory map.
    results = joblib.Parallel(2, max_nbytes=0)(jobs)
    assert_same_bits(results, [*model.run(x), stream.feed(x)])
