from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from edge_gru_export.measure.confirm import confirm_forward
from edge_gru_export.measure.samples import Samples
from edge_gru_export.readers import read
from edge_gru_export.source import ReadOptions
from edge_gru_kernels.errors import EdgeGruError


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.ModuleDict(
        {"gru": nn.GRU(4, 12, batch_first=True), "fc": nn.Linear(12, 3, bias=False)}
    ).requires_grad_(False)


@pytest.fixture
def x():
    return torch.randn(200, 7, 4, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def confirm(net, x, tmp_path):
    def run(expected=None, labels=None, lengths=None, scaling=None, inputs=x, **options):
        torch.save(net.state_dict(), tmp_path / "model.pth")
        source = read(tmp_path / "model.pth", ReadOptions(search=expected is not None, **options))
        known = () if expected is None else (expected.numpy(),)
        return confirm_forward(source, Samples((inputs.numpy(),), lengths, known, labels), scaling)

    return run


@pytest.mark.parametrize(
    ("layers", "forward"),
    [
        ("gru,fc", lambda fc, h: fc(h)),
        ("gru,last,fc", lambda fc, h: fc(h[:, -1])),
        ("gru,last,relu,fc", lambda fc, h: fc(h[:, -1].relu())),
        ("gru,fc,sigmoid", lambda fc, h: fc(h).sigmoid()),
    ],
)
def test_expected_outputs_find_the_forward_pass(net, x, confirm, layers, forward):
    source, evidence = confirm(forward(net.fc, net.gru(x)[0]))
    assert (source.layers, evidence) == (layers, "expected")
    assert not source.forward_assumed
    assert not source.layout_assumed


def test_half_precision_outputs_still_confirm(net, x, confirm):
    assert confirm(net.fc(net.gru(x)[0]).half())[0].layers == "gru,fc"


def test_padding_in_the_expected_outputs_is_ignored(net, x, confirm):
    expected = net.fc(net.gru(x)[0])
    expected[:, 4:] = 99
    assert confirm(expected, lengths=np.full(len(x), 4))[0].layers == "gru,fc"


def test_expected_outputs_are_compared_after_normalisation(net, x, confirm):
    scaling = {"mean": [5.0], "std": [2.0]}
    assert confirm(net.fc(net.gru(x)[0]), inputs=2 * x + 5, scaling=scaling)[0].layers == "gru,fc"


def test_outputs_that_no_candidate_gives_stop_the_export(net, x, confirm):
    with pytest.raises(EdgeGruError, match="does not match any of the usual"):
        confirm(net.fc(net.gru(x)[0] ** 2))


def test_expected_outputs_overrule_layers(net, x, confirm):
    with pytest.raises(EdgeGruError, match="does not match the forward pass"):
        confirm(net.fc(net.gru(x)[0].relu()), layers="gru,fc")
    with pytest.raises(EdgeGruError, match=r"has shape \(200, 3\)"):
        confirm(net.fc(net.gru(x)[0][:, -1]), layers="gru,fc")


@pytest.mark.parametrize("steps", [slice(None), -1])
def test_time_first_data_is_recognised(net, x, confirm, steps):
    expected = net.fc(net.gru(x)[0].transpose(0, 1)[steps])
    with pytest.raises(EdgeGruError, match="--layout time-first"):
        confirm(expected, inputs=x.transpose(0, 1))
    assert confirm(expected, layout="time-first")[1] == "expected"


def test_labels_that_suit_another_candidate_stop_the_export(net, x, confirm):
    with pytest.raises(EdgeGruError, match=r"--layers gru,(last,)?relu,fc\n"):
        confirm(labels=net.fc(net.gru(x)[0][:, -1].relu()).numpy())


@pytest.mark.parametrize("noise", [0, 0.1, 100])
def test_labels_alone_leave_a_fitting_pass_assumed(net, x, confirm, noise):
    scores = net.fc(net.gru(x)[0][:, -1])
    source, evidence = confirm(labels=(scores + noise * torch.randn(scores.shape)).argmax(-1).numpy())
    assert (source.layers, source.forward_assumed, evidence) == ("gru,fc", True, "labels")


def test_a_file_with_a_gap_is_refused_without_expected_outputs(net, tmp_path):
    torch.save(net.state_dict(), tmp_path / "model.pth")
    source = replace(read(tmp_path / "model.pth", ReadOptions()), refusal="Name the layers.")
    with pytest.raises(EdgeGruError, match="Name the layers"):
        confirm_forward(source, None, None)
