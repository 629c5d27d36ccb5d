"""`Source.run` gives what the user's own module or file gives for each sequence by itself."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from edge_gru_export.measure.samples import Samples
from edge_gru_export.readers import read
from edge_gru_export.source import ReadOptions
from edge_gru_kernels.errors import EdgeGruError
from followed import follow, network, noise
from onnx_models import from_torch

X, LENGTHS = noise(7, 11, 4), np.array([3, 9, 1, 9, 5, 0, 7])


def net(forward):
    layers = {"gru": nn.GRU(4, 3, batch_first=True, bidirectional=True), "cell": nn.LSTMCell(4, 6)}
    return network(forward, **layers, fc=nn.Linear(6, 2), conv=nn.Conv1d(4, 4, 3))


def assert_runs(source, alone):
    (got,) = source.run(Samples((X.numpy(),), LENGTHS))
    assert len(got) == len(X)
    for row, length in enumerate(LENGTHS):
        if length:
            wanted = alone(X[row : row + 1, :length]).detach().reshape(-1, got.shape[2])
            np.testing.assert_allclose(got[row, : len(wanted)], wanted, atol=1e-5)


@pytest.mark.parametrize("route", ["module", "open file", "frozen file"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_source_without_lengths_never_sees_padding(route, pooled, tmp_path):
    module = net(lambda self, x: self.fc(self.gru(x)[0].mean(1) if pooled else self.gru(x)[0]))
    if route == "module":
        assert_runs(follow(module), module)
    else:
        path = from_torch(module, [X[:2]], tmp_path, open_axes=(0, 1) if route == "open file" else ())
        assert_runs(read(path, ReadOptions()), module)


def test_a_module_that_packs_gets_sorted_lengths():
    module = net(lambda self, x, lengths: self.gru(pack_padded_sequence(x, lengths, True))[1][0])
    assert_runs(follow(module), lambda x: module(x, [x.shape[1]]))


def test_a_module_made_for_one_batch_size():
    module = net(lambda self, x: self.gru(x, torch.zeros(2, self.batch_size, 3))[0])
    module.batch_size = 4
    assert_runs(follow(module), lambda x: module.gru(x)[0])


@pytest.mark.parametrize("through_onnx", [False, True])
def test_one_step_is_run_over_time(through_onnx, tmp_path):
    def forward(self, x, h, c):
        h, c = self.cell(x, (h, c))
        return self.fc(h), h, c

    def alone(x):
        state, steps = [torch.zeros(1, 6)] * 2, []
        for frame in x.unbind(1):
            y, *state = module(frame, *state)
            steps.append(y)
        return torch.cat(steps)

    module, example = net(forward), (X[:1, 0], noise(1, 6), noise(1, 6))
    names = {"input_names": ["x", "h_in", "c_in"], "output_names": ["y", "h_out", "c_out"]}
    source = from_torch(module, example, tmp_path, open_axes=(), **names) if through_onnx else module
    assert_runs(read(source, ReadOptions()), alone)


def test_a_state_that_stayed_an_input_takes_the_samples_values():
    module = net(lambda self, x, hidden: self.gru(x, hidden)[0][..., :3] * hidden[0, :, None])
    hidden = noise(2, 7, 3)
    (got,) = follow(module).run(Samples((X.numpy(), hidden.transpose(0, 1).reshape(7, 1, 6).numpy())))
    np.testing.assert_allclose(got, module(X, hidden).detach(), atol=1e-5)


def test_a_source_that_fails_on_the_data_says_so():
    source = follow(net(lambda self, x: self.gru(self.conv(x.mT).mT)[0]))
    with pytest.raises(EdgeGruError, match=r"Net.forward itself fails on the data.*2 steps.*Kernel size"):
        source.run(Samples((X.numpy()[:, :2],)))


@pytest.mark.parametrize("through_onnx", [False, True])
def test_a_bound_call_is_the_sources_own(through_onnx, tmp_path):
    module = net(lambda self, x: self.gru(self.conv(x.transpose(1, 2)).transpose(1, 2))[0])
    source = read(from_torch(module, [X], tmp_path) if through_onnx else module, ReadOptions())
    result = source.bind(Samples((X.numpy(),)), 1)()
    np.testing.assert_allclose(result[0] if through_onnx else result, module(X).detach(), atol=1e-5)
    with pytest.raises(EdgeGruError, match="itself fails"):
        source.bind(Samples((X.numpy()[:, :1],)), 1)
