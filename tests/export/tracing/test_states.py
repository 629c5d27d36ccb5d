"""The states that a source passes in and out keep its order, and its data may give their starts."""

import numpy as np
import pytest
import torch
from torch import nn

import edge_gru
from followed import network, noise
from graph_runs import snr
from onnx_models import from_torch

X, FIRST, SECOND = noise(32, 9, 4), noise(32, 6, seed=2).tanh(), noise(32, 6, seed=3).tanh()


def h_first(self, x, h, c):
    h, c = self.lstm(x, (h, c))
    return self.fc(h), h, c


def c_first(self, x, c, h):
    y, h, c = h_first(self, x, h, c)
    return y, c, h


def by_hand(self, x, h, c):
    admit, forget, emit = self.gates(torch.cat([x, h], 1)).sigmoid().chunk(3, 1)
    h = emit * (c := forget * c + admit).tanh()
    return self.fc(h), h, c


def upper_first(self, x, upper_state, lower_state):
    return self.upper(self.gru(x, lower_state[None])[0], upper_state[None])[0]


def net(forward):
    cells = {"gru": nn.GRU(4, 6, batch_first=True), "upper": nn.GRU(6, 6, batch_first=True)}
    return network(forward, **cells, lstm=nn.LSTMCell(4, 6), gates=nn.Linear(10, 18), fc=nn.Linear(6, 2))


def exported(forward, through_onnx, folder, **options):
    module, names = net(forward), list(forward.__code__.co_varnames[1:4])
    example = (X[:1] if forward is upper_first else X[:1, 0], FIRST[:1], SECOND[:1])
    if through_onnx:
        outputs = ["y", *(f"{name}_out" for name in names[1:] if forward is not upper_first)]
        path = from_torch(module, example, folder, open_axes=(), input_names=names, output_names=outputs)
        return edge_gru.export(path, **options)
    return edge_gru.export(module, example=example, **options)


def expected(forward):
    module, states, steps = net(forward), (FIRST, SECOND), []
    if forward is upper_first:
        return module(X, *states).detach().numpy()
    for frame in X.unbind(1):
        y, *states = module(frame, *states)
        steps.append(y)
    return torch.stack(steps, 1).detach().numpy()


@pytest.mark.parametrize("through_onnx", [False, True])
@pytest.mark.parametrize("forward", [h_first, c_first, by_hand, upper_first])
def test_states_keep_the_sources_order(forward, through_onnx, tmp_path):
    model = exported(forward, through_onnx, tmp_path)
    assert snr(expected(forward), model.run(X, state=(FIRST.numpy(), SECOND.numpy()))) > 55


def test_a_state_that_starts_as_none_keeps_the_order_in_which_it_is_returned():
    def forward(self, x, state=None):
        y, *state = by_hand(self, x, *(state or [x.new_zeros(len(x), 6)] * 2))
        return y, state

    state = np.stack([FIRST, SECOND])
    assert snr(expected(by_hand), edge_gru.export(net(forward)).run(X, state=state)) > 62


@pytest.mark.parametrize("through_onnx", [False, True])
@pytest.mark.parametrize("forward", [h_first, upper_first])
def test_start_states_that_the_data_holds_stay_inputs(forward, through_onnx, tmp_path):
    data = {"x": X, "x_1": FIRST, "x_2": SECOND, "expected": expected(forward)}
    model = exported(forward, through_onnx, tmp_path, data=data)
    assert snr(data["expected"], model.run([X, FIRST, SECOND])) > 56
    assert edge_gru.check(model, data, min_snr=35).passed
