"""Values that the checks on random inputs seldom reach."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import edge_gru
from edge_gru import EdgeGruError


class Net(nn.Module):
    def __init__(self, run, **settings):
        super().__init__()
        torch.manual_seed(0)
        self.run, self.gru, self.fc = run, nn.GRU(4, 16, batch_first=True, **settings), nn.Linear(4, 16)
        self.eval().requires_grad_(False)

    def forward(self, x):
        return self.run(self, x)


class Packs(Net):
    def forward(self, x, lengths):
        packed = self.gru(pack_padded_sequence(x, lengths, True, enforce_sorted=False))[0]
        return self.run(packed, lengths)


def snr(got, want):
    return 10 * np.log10(want.numpy().var() / np.mean((got - want.numpy()) ** 2))


def seeded(size, layers=1):
    def run(net, x):
        return net.gru(x, size * net.fc(x[:, 0]).expand(layers, -1, -1))[0]

    return Net(run, num_layers=layers)


@pytest.mark.parametrize(("size", "with_data"), [(15, True), (15, False), (200, True)])
def test_a_start_state_may_pass_the_limit_of_the_fused_cell(size, with_data):
    net, x = seeded(size, 2), torch.randn(64, 12, 4)
    model = edge_gru.export(net, example=x[:2], data=x if with_data else None)
    assert (size * net.fc(8 * x[:, 0])).abs().max() > 200
    assert snr(model.run(8 * x), net(8 * x)) > 25


@pytest.mark.parametrize("constant", [-9999.0, -1e9, 1e10])
def test_a_huge_constant_is_refused_as_a_value_even_where_no_check_reaches_it(constant):
    net = Net(lambda m, x: m.gru(x)[0].masked_fill(x[..., :1] > 50, constant))
    with pytest.raises(EdgeGruError, match="uses it as a value"):
        edge_gru.export(net, example=torch.randn(2, 9, 4))


def test_a_huge_constant_may_mask_scores():
    def attends(net, x):
        states = net.gru(x)[0]
        return (states * states[..., :1].masked_fill(x[..., :1] > 50, -1e9).softmax(1)).sum(1)

    net, x = Net(attends), torch.randn(16, 9, 4)
    model = edge_gru.export(net, example=x)
    x[:, -3:, 0] = 60
    assert snr(model.run(x), net(x)) > 35


@pytest.mark.parametrize(
    "run",
    [
        lambda packed, _: pad_packed_sequence(packed, True, padding_value=0.5)[0].sum(1),
        lambda packed, _: pad_packed_sequence(packed, True, padding_value=-0.01)[0].amax(1),
        lambda packed, _: pad_packed_sequence(packed, True, total_length=200)[0].mean(1),
        lambda packed, _: pad_packed_sequence(packed, True, total_length=200)[0][:, -1],
    ],
)
def test_unpacking_whose_padding_reaches_the_result_is_refused(run):
    with pytest.raises(EdgeGruError, match=r"followed exactly|length"):
        edge_gru.export(Packs(run), example=(torch.randn(2, 9, 4), torch.tensor([9, 9])))


def test_unpacking_with_a_value_that_keeps_padding_out_of_a_maximum():
    net = Packs(lambda packed, _: pad_packed_sequence(packed, True, -torch.inf)[0].amax(1))
    x, lengths = torch.randn(4, 9, 4), torch.tensor([3, 9, 1, 5])
    assert snr(edge_gru.export(net, example=(x, lengths)).run(x, lengths), net(x, lengths)) > 35
