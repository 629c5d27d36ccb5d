"""A stored window, against the same model run on slices."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

import edge_gru
from edge_gru import EdgeGruError
from edge_gru_kernels._native import lib
from edge_gru_kernels.arrays import WORD
from edge_gru_kernels.calls import Call, edge_of
from front_door import Net, cli, cli_json, fp32

WINDOW = 6
X = np.random.default_rng(0).standard_normal((3, 25, 4)).astype(np.float32)


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.fc = nn.GRU(4, 8, bidirectional=True), nn.Linear(16, 3)

    def forward(self, x):
        states = self.gru(x)[0]
        return self.fc(states.mean(0)), states.amax(0)


class Flattened(Net):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(16 * WINDOW, 2)

    def forward(self, x):
        return self.fc(self.gru(x)[0].flatten(1))


@pytest.fixture(scope="module")
def model():
    return edge_gru.export(Net(), window=WINDOW)


def plain(model, rows):
    """No more steps than the window holds, which all run."""
    assert model.inputs[0].sizes(rows.shape)[1] <= WINDOW
    return model.run(rows)


def test_run_answers_from_each_sequences_last_steps(model):
    truth = fp32(Net(), X[:, -WINDOW:])
    assert np.abs(model.run(X) - truth).max() < 0.01 * truth.std() < np.abs(fp32(Net(), X) - truth).max()
    lengths = [25, 3, 10]
    alone = [plain(model, x[max(n - WINDOW, 0) : n]) for x, n in zip(X, lengths, strict=True)]
    assert np.array_equal(model.run(X, lengths), alone)
    with pytest.raises(EdgeGruError, match="from 0 to 25"):
        model.run(X, [26, 1, 1])


def test_a_stream_answers_from_the_steps_so_far_and_then_slides(model):
    stream = model.stream()
    for at, frame in enumerate(X[0], 1):
        assert np.array_equal(stream.step(frame), plain(model, X[0, max(at - WINDOW, 0) : at]))
        assert stream.ready == (at >= WINDOW)
    stream.reset()
    assert np.array_equal(stream.feed(X[1, :2]), plain(model, X[1, :2]))


@pytest.mark.parametrize("hop", [1, 4, 9])
def test_hops_fall_on_the_same_steps_however_a_ragged_batch_is_cut(hop):
    model, rng = edge_gru.export(Pooled(), window=WINDOW, hop=hop), np.random.default_rng(hop)
    series = rng.standard_normal((3, 200, 4)).astype(np.float32)
    stream, seen = model.stream(batch=3), np.zeros(3, int)
    for most in (1, 3, 1, 17, 2, 2, 30, 5, 0, 8):
        lengths = rng.integers(not seen.any(), most + 1, 3)
        chunk = np.stack([x[at : at + most] for x, at in zip(series, seen, strict=True)], 1)
        found = stream.feed(chunk, lengths)
        seen += lengths
        ends = np.maximum(seen - (seen - WINDOW) % hop, 1)
        assert np.array_equal(stream.fresh, ends > seen - lengths)
        for at, end in enumerate(ends):
            truth = plain(model, series[at, max(end - WINDOW, 0) : end])
            assert all(np.array_equal(ours[at], theirs) for ours, theirs in zip(found, truth, strict=True))


def test_a_model_of_one_length_repeats_its_first_step_until_the_window_is_full():
    model = edge_gru.export(Flattened(), example=torch.zeros(2, WINDOW, 4), window=WINDOW)
    assert np.array_equal(model.stream().feed(X[0, :3]), model.run(X[0, [0, 0, 0, 0, 1, 2]]))


def test_a_model_with_several_rates_slides_too():
    model = edge_gru.export(Net(), before="avg_pool(2)", window=WINDOW, hop=2)
    stream = model.stream()
    stream.feed(X[0, :7])
    assert np.array_equal(stream.feed(X[0, 7:11]), plain(model, X[0, 4:10]))


def test_a_refused_step_or_a_copy_leaves_the_window_as_it_was(model):
    stream = model.stream()
    stream.feed(X[0, :9])
    with pytest.raises(EdgeGruError, match="NaN"):
        stream.feed(np.vstack([X[1, :2], np.full((1, 4), np.nan)]))
    copy = pickle.loads(pickle.dumps(stream))
    assert all(np.array_equal(each.step(X[0, 9]), plain(model, X[0, 4:10])) for each in (stream, copy))
    with pytest.raises(EdgeGruError, match="steps that it holds"):
        stream.state = np.zeros((1, 16), np.float32)


def test_memory_holds_the_window_and_does_not_grow_with_the_call(model):
    short, long = model.memory(2, 1), model.memory(2, 10_000)
    assert (short.state, short.scratch) == (long.state, long.scratch)
    assert short.state == 2 * 4 * (4 + 3 + WINDOW * 4) + model.runtime.state_size(2)


def test_a_series_is_cut_and_labelled_examples_stay_whole(tmp_path):
    net, series, path = Net(), tmp_path / "series.npy", tmp_path / "m.egru"
    examples = {"x": X[:, :WINDOW], "expected": fp32(net, X[:, :WINDOW]), "labels": [0, 1, 2]}
    model = edge_gru.export(net, path, data=examples, window=WINDOW)
    assert edge_gru.check(model, examples).passed
    assert edge_gru.check(model, X, net).steps == 3 * WINDOW
    assert edge_gru.check(model, X[0], net).sequences == 4
    np.save(series, X[0])
    assert cli_json("run", path, series)["outputs"][0]["values"] == model.run(X[0]).tolist()
    assert cli_json("run", path, series, "--stride", 2)["outputs"][0]["shape"] == [10, 3]
    assert "last 6 steps" in cli("inspect", path).stdout


def test_a_window_only_cuts_the_data_of_a_model_that_answers_at_every_step():
    assert edge_gru.export(Net(last=False), data=X[0], window=WINDOW).window is None
    with pytest.raises(EdgeGruError, match="once a sequence"):
        edge_gru.export(Net(last=False), window=WINDOW)
    with pytest.raises(EdgeGruError, match="--hop"):
        edge_gru.export(Net(), hop=2)


@pytest.mark.parametrize("carried", [{"return_state": True}, {"state": np.zeros((1, 3, 16))}])
def test_a_carried_state_is_refused_as_it_would_outlast_the_window(model, carried):
    with pytest.raises(EdgeGruError, match=r"last 6 steps.*Use stream\(\)"):
        model.run(X, **carried)


@pytest.mark.parametrize(
    ("steps", "is_carried", "status"),
    [
        (WINDOW, False, lib.EGRU_OK),
        (WINDOW + 1, False, lib.EGRU_BAD_LENGTH),
        (1, True, lib.EGRU_CANNOT_STREAM),
    ],
)
def test_the_c_runtime_never_runs_past_the_window(model, steps, is_carried, status):
    call = Call(model.runtime, [edge_of(port, 1, steps, True) for port in model.inputs + model.outputs], 0, 1)
    state = np.zeros((1, model.runtime.state_size(1) // 4), WORD)
    arrays = [X[0, :steps], np.zeros(model.outputs[0].width, np.float32)]
    call.settle(state if is_carried else None)
    call.point(arrays)
    assert (lib.egru_run(call.c), lib.egru_feed(call.c)) == (status, lib.EGRU_CANNOT_STREAM)
