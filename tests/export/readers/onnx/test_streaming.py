"""Which of a file's inputs are states. One that is only shaped like an output is data."""

import numpy as np
import pytest
import torch
from torch import nn

from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, read_graph, run_graph
from onnx_models import from_torch, noise, run_onnx


class Net(nn.Module):
    def __init__(self, run, features=4):
        super().__init__()
        torch.manual_seed(0)
        self.run, self.gru, self.fc = run, nn.GRU(3, 4, batch_first=True), nn.Linear(features, 2)
        self.cell, self.lstm, self.plain = nn.GRUCell(3, 4), nn.LSTMCell(3, 4), nn.RNNCell(3, 4)

    def forward(self, *inputs):
        return self.run(self, *inputs)

    def last(self, x):
        return self.gru(x)[0][:, -1]


WINDOWS = {
    "feature": (lambda m, x, a: m.fc(torch.cat([m.last(x), a], 1)), 6),
    "bounded": (lambda m, x, a: m.fc(torch.cat([m.last(x), a], 1)).tanh(), 6),
    "added": (lambda m, x, a: m.fc(m.last(x)) + a, 4),
    "two outputs": (lambda m, x, a: (m.fc(m.last(x)) + a, m.last(x)), 4),
}


@pytest.mark.parametrize("steps", [1, 9])
@pytest.mark.parametrize("names", [("a", "y"), ("load_prev", "load")])
@pytest.mark.parametrize("kind", WINDOWS)
def test_an_input_beside_a_window_is_data(kind, names, steps, tmp_path):
    inputs = noise(1, steps, 3), noise(1, 2)
    naming = {"input_names": ["x", names[0]], "output_names": [names[1]]}
    path = from_torch(Net(*WINDOWS[kind]), inputs, tmp_path, open_axes=(), **naming)
    assert_outputs(run_graph(read_graph(path), *inputs), run_onnx(path, *inputs))


def masking(m, x, spectrum, h):
    y, h = m.gru(x, h)
    return m.fc(y).sigmoid() * spectrum, h


@pytest.mark.parametrize("names", [("spectrum", "clean"), ("spectrum_in", "spectrum_out")])
def test_an_input_that_a_step_masks_is_data(names, tmp_path):
    net, example = Net(masking), (noise(1, 1, 3), noise(1, 1, 2), noise(1, 1, 4))
    naming = {"input_names": ["x", names[0], "h_in"], "output_names": [names[1], "h_out"]}
    graph = read_graph(from_torch(net, example, tmp_path, open_axes=(), **naming))
    inputs = noise(2, 7, 3), noise(2, 7, 2)
    expected, _ = net(*map(torch.as_tensor, inputs), None)
    assert_outputs(run_graph(graph, *inputs), [expected.detach().numpy()])


def test_a_step_that_names_no_state_is_refused_if_an_input_may_be_either(tmp_path):
    net = Net(lambda m, x, a, b: (m.fc(m.cell(x, b)) * a, m.cell(x, b)))
    path = from_torch(net, (noise(1, 3), noise(1, 2), noise(1, 4)), tmp_path, open_axes=())
    with pytest.raises(EdgeGruError, match="does not show whether they are a state"):
        read_graph(path)


@pytest.mark.parametrize(
    ("step", "count"),
    [
        (lambda m, x, a: (m.cell(x, a),), 1),
        (lambda m, x, a: (m.plain(x, a),), 1),
        (lambda m, x, a, b: m.lstm(x, (a, b)), 2),
    ],
)
def test_a_bare_cells_states_need_no_names(step, count, tmp_path):
    net, states = Net(step), [np.zeros((1, 4), np.float32)] * count
    path = from_torch(net, (noise(1, 3), *states), tmp_path, open_axes=())
    x, history = noise(1, 5, 3), []
    for frame in x[0]:
        history.append(states := run_onnx(path, frame[None], *states))
    assert_outputs(run_graph(read_graph(path), x), [np.stack(y, 1) for y in zip(*history, strict=True)])
