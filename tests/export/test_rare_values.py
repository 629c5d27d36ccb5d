"""Values that the checks on random inputs seldom reach."""

import math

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


def test_a_start_state_may_be_far_larger_than_any_in_the_data():
    net, x = seeded(1), torch.randn(64, 12, 4)
    model = edge_gru.export(net, example=x[:2], data=x)
    x[:, 0] *= 100
    assert snr(model.run(x), net(x)) > 33


def test_the_start_state_of_each_band_may_be_large():
    def run(net, x):
        bands = x.reshape(len(x), -1, 3, 4).transpose(1, 2).flatten(0, 1)
        states = net.gru(bands, net.fc(bands[:, 0])[None])[0]
        return states.reshape(len(x), 3, -1, 16).transpose(1, 2)

    net, x = Net(run), torch.randn(32, 9, 12)
    model = edge_gru.export(net, example=x[:2], data=x)
    x[:, 0] *= 300
    assert snr(model.run(x), net(x)) > 25


def test_a_given_state_that_a_gru_for_each_band_cannot_hold_is_refused():
    def run(net, x):
        bands = x.reshape(len(x), -1, 3, 4).transpose(1, 2).flatten(0, 1)
        return net.gru(bands)[0].reshape(len(x), 3, -1, 16).transpose(1, 2)

    x = torch.randn(2, 9, 12)
    model = edge_gru.export(Net(run), example=x)
    state = model.run(x, return_state=True)[1]
    with pytest.raises(EdgeGruError, match="within ±62"):
        model.run(x, state=np.full_like(state, 100))


@pytest.mark.parametrize("start", [torch.tanh, lambda h: h.sigmoid() * 5])
def test_a_start_state_with_a_bound_keeps_the_fused_cell(start):
    net = Net(lambda m, x: m.gru(x, start(m.fc(x[:, 0]))[None])[0])
    assert "gru" in edge_gru.export(net, example=torch.randn(2, 9, 4)).runtime.manifest["operations"]


def test_a_high_power_of_a_square_is_right():
    net, x = Net(lambda m, x: (m.gru(x)[0].square() + 1) ** 8.5), torch.randn(16, 9, 4)
    assert snr(edge_gru.export(net, example=x, data=x).run(x), net(x)) > 40


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("kept", [3, 5, 40])
def test_lengths_at_which_a_slice_wraps_around_are_refused(kept, is_live, tmp_path):
    net, x = Net(lambda m, x: m.gru(x)[0][:, x.size(1) - kept :].sum(1)), torch.randn(4, 61, 4)
    path, open_axes = tmp_path / "m.onnx", {"x": {0: "b", 1: "t"}}
    torch.onnx.export(net, (x,), path, input_names=["x"], dynamic_axes=open_axes, dynamo=False)
    model = edge_gru.export(net if is_live else path)
    for steps in (kept, 61):
        assert snr(model.run(x[:, :steps]), net(x[:, :steps])) > 40
    for given in ({"x": x[:, : kept - 1]}, {"x": x, "lengths": [61, 61, kept - 1, 61]}):
        with pytest.raises(EdgeGruError, match=f"at least {kept} steps"):
            model.run(**given)
    assert edge_gru.bundle(model, tmp_path / "c", max_steps=64).files


def test_a_slice_from_the_end_takes_any_length():
    net, x = Net(lambda m, x: m.gru(x)[0][:, -3:].sum(1)), torch.randn(4, 9, 4)
    assert snr(edge_gru.export(net, example=x).run(x[:, :2]), net(x[:, :2])) > 40


@pytest.mark.parametrize(
    "is_long",
    [
        lambda x: 3000.0 < x.size(1),  # noqa: SIM300
        lambda x: math.log(x.size(1)) > math.log(3000),
        lambda x: np.array(x.shape).max() > 3000,
        lambda x: len([0] * x.size(1)) != len(([0] * x.size(1))[:3000]),
    ],
)
def test_a_limit_that_no_size_is_seen_to_meet_is_checked_where_the_code_names_it(is_long):
    net = Net(lambda m, x: m.gru(x)[0] * (2 if is_long(x) else 1))
    with pytest.raises(EdgeGruError, match="could not be followed exactly"):
        edge_gru.export(net, example=torch.randn(2, 9, 4))


def test_a_limit_that_the_code_does_not_name_is_found():
    net = Net(lambda m, x: m.gru(x)[0] * (2 if math.log(x.size(1)) > 8 else 1))
    with pytest.raises(EdgeGruError, match="could not be followed exactly"):
        edge_gru.export(net, example=torch.randn(2, 9, 4))


@pytest.mark.filterwarnings("ignore")
def test_a_file_for_one_sequence_runs_each_as_it_would_alone(tmp_path):
    net = Net(lambda m, x: m.gru(x)[0].transpose(0, 1).reshape(len(x), -1, 16))
    x = torch.randn(3, 9, 4)
    torch.onnx.export(net, (x[:1],), tmp_path / "m.onnx", dynamo=False)
    model = edge_gru.export(tmp_path / "m.onnx")
    assert snr(model.run(x), torch.cat([net(each[None]) for each in x])) > 40
    assert "runs each of a batch as the file would" in " ".join(model.record["notes"])


@pytest.mark.parametrize("constant", [-9999.0, -1e9, 1e10])
def test_a_huge_constant_is_refused_as_a_value_even_where_no_check_reaches_it(constant):
    net = Net(lambda m, x: m.gru(x)[0].masked_fill(x[..., :1] > 50, constant))
    with pytest.raises(EdgeGruError, match="uses it as a value"):
        edge_gru.export(net, example=torch.randn(2, 9, 4))


def test_a_huge_constant_may_not_mask_values_that_could_be_as_large():
    net = Net(lambda m, x: m.gru(x)[0].mean(1)[:, :4] + x.masked_fill(x[..., :1] > 2, -1e9).amax(1))
    with pytest.raises(EdgeGruError, match="masks values of any size"):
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
