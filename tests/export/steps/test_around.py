"""--before, --after and --denormalize, against the same steps in PyTorch."""

import json

import numpy as np
import pytest
import torch
from sklearn.preprocessing import MinMaxScaler
from torch import nn

import edge_gru
from edge_gru import EdgeGruError
from followed import network
from front_door import Net, cli, cli_json, fp32

X = np.random.default_rng(0).standard_normal((24, 12, 4)).astype(np.float32)


def snr(truth, found):
    assert truth.shape == found.shape
    return 10 * np.log10(truth.var(0).sum() / np.square(truth - found).mean(0).sum())


class Looped(nn.Module):
    """Its state is a delay, which names a clock: that of a strided convolution."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.rnn = nn.Conv1d(4, 6, 2, stride=2), nn.RNN(6, 8, batch_first=True)

    def forward(self, x):
        return self.rnn(self.conv(x.transpose(1, 2)).transpose(1, 2))[0]


def test_steps_run_around_a_module_and_are_replayed_for_its_reference():
    net, raw = Net(), X * 50 + 1000
    model = edge_gru.export(
        net, data=raw, before="subtract(1000), divide(50)", after="multiply([12.5, 2, 1]), add(80)"
    )
    assert snr(fp32(net, X) * [12.5, 2, 1] + 80, model.run(raw)) > 40
    assert model.record["measured_against"] == "source"
    assert edge_gru.check(model, raw, net).passed
    net.fc.weight.data *= 1.5
    assert not edge_gru.check(model, raw, net).passed


def test_a_step_before_may_change_the_clock_of_ragged_sequences():
    net, lengths = Looped(), np.arange(24) % 5 + 8
    data = {"x": X, "lengths": lengths}
    model = edge_gru.export(net, data=data, example=torch.tensor(X), before="avg_pool(2)", after="mean+max")
    states = [
        fp32(net, x[None, : n // 2 * 2].reshape(1, -1, 2, 4).mean(2))[0]
        for x, n in zip(X, lengths, strict=True)
    ]
    assert snr(np.array([[*h.mean(0), *h.max(0)] for h in states]), model.run(X, lengths)) > 40
    assert edge_gru.check(model, data, edge_gru.Reference(net, example=torch.tensor(X))).passed


def test_the_input_scaler_follows_the_steps_before():
    net = Net()
    model = edge_gru.export(net, data=X, before="abs", normalize=(0.8, 0.6))
    assert snr(fp32(net, (np.abs(X) - 0.8) / 0.6), model.run(X)) > 40


def test_the_input_that_is_added_after_is_the_raw_one():
    net, raw = Net(outputs=4, last=False), X * 3 + 20
    model = edge_gru.export(net, data=raw, normalize=(20, 3), denormalize=(0, 9), after="add_input")
    assert snr(fp32(net, X) * 9 + raw, model.run(raw)) > 40


def test_a_scaler_gives_real_units_for_the_columns_that_are_predicted():
    net = Net(outputs=2)
    scaler = MinMaxScaler().fit([[0, 99_000, 5, -20], [1, 104_000, 6, 40]])
    model = edge_gru.export(net, data=X, denormalize=scaler, targets=[4, 2])
    truth, found = fp32(net, X) * [60, 5000] + [-20, 99_000], model.run(X)
    assert min(snr(truth[:, at], found[:, at]) for at in range(2)) > 40
    with pytest.raises(EdgeGruError, match=r"4 columns.*2 output.*--targets"):
        edge_gru.export(net, data=X, denormalize=scaler)


class Ahead(Net):
    def __init__(self, *shape):
        super().__init__(outputs=6)
        self.shape = shape

    def forward(self, x):
        return super().forward(x).view(-1, *self.shape)


@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_a_scalers_columns_hold_for_each_step_ahead(shape):
    net, along = Ahead(*shape), (2,) if shape[1] == 2 else (2, 1)
    model = edge_gru.export(net, data=X, denormalize=([5, -9], [2, 3]))
    assert snr(fp32(net, X), (model.run(X) - np.reshape([5, -9], along)) / np.reshape([2, 3], along)) > 38


def test_one_targets_steps_ahead_are_not_taken_for_as_many_columns():
    with pytest.raises(EdgeGruError, match=r"6 columns.*6 x 1 output.*--targets"):
        edge_gru.export(Ahead(6, 1), data=X, denormalize=(np.arange(6), np.ones(6)))


def test_expected_in_real_units_finds_a_state_dicts_forward_pass(tmp_path):
    net, (weights, data, scaler, out) = (
        Net(outputs=1),
        (tmp_path / n for n in ("n.pth", "d.npz", "s.json", "m.egru")),
    )
    torch.save(net.state_dict(), weights)
    np.savez(data, x=X * 4, expected=fp32(net, X) * 7 + 300)
    scaler.write_text(json.dumps({"mean": {"wind": 1, "load": 300}, "std": {"wind": 2, "load": 7}}))
    options = ("--before", "divide(4)", "--denormalize", scaler, "--targets", "load")
    assert "output scaling" in cli("export", weights, "--data", data, *options, "-o", out).stdout
    assert cli_json("check", out, "--data", data, "--reference", weights)["passed"]


@pytest.mark.parametrize(
    ("net", "keywords", "cause"),
    [
        (Net(), {"before": "mean"}, "for a whole sequence"),
        (Net(), {"before": "transpose"}, "--layers only"),
        (Net(), {"after": "multiply([1, 2])"}, "takes 2 features but gets 3"),
        (Net(), {"after": "divide(0)"}, "other than 0"),
        (Net(), {"after": "sofmax"}, "Did you mean 'softmax'"),
        (Net(), {"targets": "1"}, "--denormalize"),
        (Net(tokens=9), {"before": "relu"}, "token ids"),
    ],
)
def test_steps_that_do_not_fit_are_refused(net, keywords, cause):
    with pytest.raises(EdgeGruError, match=cause):
        edge_gru.export(net, **keywords)


@pytest.mark.parametrize("axis", [2, 3])
def test_deltas_go_on_the_axis_that_the_source_has_for_them(axis):
    net = network(lambda self, x: self.gru(x.flatten(2))[0], gru=nn.GRU(8, 5, batch_first=True))
    edged = np.pad(X, ((0, 0), (1, 1), (0, 0)), "edge")
    stacked = np.stack([X, (edged[:, 2:] - edged[:, :-2]) / 2], axis)
    model = edge_gru.export(net, example=torch.tensor(stacked), before="deltas(reach=1)")
    assert snr(fp32(net, stacked), model.run(X)) > 35


def test_a_softmax_that_could_go_along_two_axes_is_refused():
    net = network(lambda self, x: self.net(x).view(-1, 2, 3), net=Net(outputs=6))
    with pytest.raises(EdgeGruError, match=r"any axis of an output of \(2, 3\)"):
        edge_gru.export(net, example=torch.tensor(X), after="softmax")


def test_parts_stated_for_the_input_do_not_overrule_the_outputs_shape():
    net = network(lambda self, x: self.gru(x)[0].unflatten(2, (5, 2)), gru=nn.GRU(10, 10, batch_first=True))
    audio, window = torch.tensor(X.reshape(2, -1)) / 4, torch.hann_window(8)
    z = torch.stft(audio, 8, 4, window=window, pad_mode="constant", return_complex=True).mT
    masks = torch.view_as_complex(torch.tensor(fp32(net, torch.cat([z.real, z.imag], 2))))
    steps = {"before": "stft(8, hop=4, padding=center, parts=halves)", "after": "complex_mask, istft"}
    found = edge_gru.export(net, data=audio, **steps).run(audio)
    assert snr(torch.istft((z * masks).mT, 8, 4, window=window).numpy(), found) > 35


@pytest.mark.parametrize(
    ("step", "wanted"),
    [
        ("magnitude", np.abs),
        ("librosa.amplitude_to_db(amin=0.1)", lambda z: 20 * np.log10(np.maximum(abs(z), 0.1))),
        ("power", lambda z: abs(z) ** 2),
        ("power(0.5), features(1, 3)", lambda z: abs(z[..., 1:3]) ** 0.5),
        ("features(1, 3, parts=pairs), magnitude", lambda z: abs(z[..., 1:3])),
    ],
)
@pytest.mark.parametrize("shape", [(5, 2), (2, 5)])
def test_a_spectrum_from_the_source_is_taken_bin_by_bin(step, wanted, shape):
    net = network(lambda self, x: self.gru(x)[0].unflatten(2, shape), gru=nn.GRU(5, 10, batch_first=True))
    audio = X.reshape(2, -1) / 4
    sizes = abs(np.fft.rfft(audio.reshape(2, -1, 8))).astype(np.float32)
    real, imaginary = np.moveaxis(fp32(net, sizes), 2 + shape.index(2), 0)
    model = edge_gru.export(net, data=audio, before="frames(8), rfft, magnitude", after=step)
    assert snr(wanted(real + 1j * imaginary), model.run(audio)) > 35


def test_two_numbers_for_each_bin_may_be_two_masks():
    with pytest.raises(EdgeGruError, match="parts=none"):
        edge_gru.export(Net(5, 10, last=False), before="stft(8), magnitude", after="features(0, 5), mask")


def test_parts_on_a_middle_axis_are_refused():
    net = network(lambda self, x: self.net(x).view(-1, 3, 2, 5), net=Net(outputs=30))
    with pytest.raises(EdgeGruError, match="between others"):
        edge_gru.export(net, data=X, after="magnitude(parts=halves)")


def test_an_axis_of_two_is_complex_only_if_something_says_so():
    net = network(lambda self, x: self.net(x).view(-1, 3, 2), net=Net(outputs=6))
    with pytest.raises(EdgeGruError, match="parts=none"):
        edge_gru.export(net, data=X, after="magnitude")
    for parts, wanted in ("pairs", np.linalg.norm(fp32(net, X), axis=2)), ("none", abs(fp32(net, X))):
        assert snr(wanted, edge_gru.export(net, data=X, after=f"magnitude(parts={parts})").run(X)) > 35


@pytest.mark.parametrize("exponent", [1, 3, 4])
def test_a_whole_power_of_real_numbers_has_its_sign(exponent):
    model = edge_gru.export(Net(), data=X, after=f"power({exponent})")
    assert snr(fp32(Net(), X) ** exponent, model.run(X)) > 35
