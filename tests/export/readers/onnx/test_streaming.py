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


def masking_low_bins(m, x, spectrum, h):
    y, h = masking(m, x, spectrum, h)
    return torch.cat([y[..., :1], spectrum[..., 1:]], 2), h


@pytest.mark.parametrize("step", [masking, masking_low_bins])
@pytest.mark.parametrize("names", [("spectrum", "clean"), ("spectrum_in", "spectrum_out")])
def test_an_input_that_a_step_masks_is_data(step, names, tmp_path):
    net, example = Net(step), (noise(1, 1, 3), noise(1, 1, 2), noise(1, 1, 4))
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


def test_an_overlap_add_buffer_needs_no_name(tmp_path):
    def step(m, x, a, b):
        b = m.cell(x, b)
        total = a + b
        return total[:, :2], nn.functional.pad(total[:, 2:], (0, 2)), b

    a = b = np.zeros((1, 4), np.float32)
    path = from_torch(Net(step), (noise(1, 3), a, b), tmp_path, open_axes=())
    x, history = noise(1, 5, 3), []
    for frame in x[0]:
        y, a, b = run_onnx(path, frame[None], a, b)
        history.append(y)
    assert_outputs(run_graph(read_graph(path), x), [np.stack(history, 1)])


def crossed_lstm(m, x, a, b):
    h, c = m.lstm(x, (a, b))
    return m.fc(h), c, h


def crossed_stack(m, x, a, b, cell="cell"):
    a = getattr(m, cell)(x, a)
    b = getattr(m, cell)(a[:, :3], b)
    return m.fc(b), b, a


NUMBERED = {f"{end}_names": [f"{end}_{place}" for place in range(3)] for end in ("input", "output")}


def test_numbers_in_names_do_not_settle_what_the_operators_leave_open(tmp_path):
    net, inputs = Net(lambda *given: crossed_stack(*given, "plain")), (noise(1, 3), noise(1, 4), noise(1, 4))
    with pytest.raises(EdgeGruError, match="does not show whether they are a state"):
        read_graph(from_torch(net, inputs, tmp_path, open_axes=(), **NUMBERED))


@pytest.mark.parametrize("step", [crossed_lstm, crossed_stack])
def test_numbers_in_names_do_not_pair_states_that_are_handed_back_in_another_order(step, tmp_path):
    a = b = np.zeros((1, 4), np.float32)
    path = from_torch(Net(step), (noise(1, 3), a, b), tmp_path, open_axes=(), **NUMBERED)
    x, history = noise(1, 5, 3), []
    for frame in x[0]:
        y, b, a = run_onnx(path, frame[None], a, b)
        history.append(y)
    assert_outputs(run_graph(read_graph(path), x), [np.stack(history, 1)])
