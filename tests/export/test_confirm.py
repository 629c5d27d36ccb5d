"""`expected` confirms a forward pass and a layout, if no rival fits it as well."""

import numpy as np
import pytest
import torch
from torch import nn

import edge_gru
from edge_gru import EdgeGruError


@pytest.fixture
def net():
    torch.manual_seed(0)
    layers = {"gru": nn.GRU(4, 12, batch_first=True), "fc": nn.Linear(12, 3, bias=False)}
    return nn.ModuleDict(layers).requires_grad_(False)


@pytest.fixture
def x():
    return torch.randn(200, 7, 4, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def export(net, x, tmp_path):
    def exported(expected=None, inputs=x, extras=None, **options):
        torch.save(net.state_dict(), tmp_path / "model.pth")
        data = {"x": inputs, "expected": expected, **(extras or {})}
        return edge_gru.export(tmp_path / "model.pth", data=data, **options)

    return exported


def read_as(model):
    return model.record["read"]["layers"], model.record["read"]["layout"]


@pytest.mark.parametrize(
    ("layers", "forward"),
    [
        ("gru,fc", lambda fc, h: fc(h)),
        ("gru,last,fc", lambda fc, h: fc(h[:, -1])),
        ("gru,last,relu,fc", lambda fc, h: fc(h[:, -1].relu())),
        ("gru,fc,sigmoid", lambda fc, h: fc(h).sigmoid()),
    ],
)
def test_expected_outputs_find_the_forward_pass(net, x, export, layers, forward):
    model = export(forward(net.fc, net.gru(x)[0]))
    assert read_as(model) == (layers, "batch-first")
    assert model.record["forward_evidence"] == "expected"


def test_half_precision_outputs_still_confirm(net, x, export):
    assert read_as(export(net.fc(net.gru(x)[0]).half()))[0] == "gru,fc"


def test_padding_in_the_expected_outputs_is_ignored(net, x, export):
    expected = net.fc(net.gru(x)[0])
    expected[:, 4:] = 99
    assert read_as(export(expected, extras={"lengths": np.full(len(x), 4)}))[0] == "gru,fc"


def test_expected_outputs_are_compared_after_normalisation(net, x, export):
    assert read_as(export(net.fc(net.gru(x)[0]), 2 * x + 5, normalize=(5, 2)))[0] == "gru,fc"


def test_outputs_that_no_candidate_gives_stop_with_the_nearest_of_their_shape(net, x, export):
    with pytest.raises(EdgeGruError, match=r"does not match any of the usual.*--layers gru,last,") as caught:
        export(net.fc(net.gru(x)[0][:, -1] + 0.02))
    assert "edge_gru.export(" not in str(caught.value)
    with pytest.raises(EdgeGruError, match="None has its shape"):
        export(torch.ones(200, 5))


def test_expected_outputs_overrule_layers(net, x, export):
    with pytest.raises(EdgeGruError, match="does not match the forward pass"):
        export(net.fc(net.gru(x)[0].relu()), layers="gru,fc")
    with pytest.raises(EdgeGruError, match=r"has shape \(200, 3\)"):
        export(net.fc(net.gru(x)[0][:, -1]), layers="gru,fc")


@pytest.mark.parametrize("count", [200, 7])
@pytest.mark.parametrize(("steps", "layers"), [(slice(None), "gru,fc"), (-1, "gru,last,fc")])
def test_expected_outputs_find_the_layout(net, x, export, steps, layers, count):
    expected, inputs = net.fc(net.gru(x[:count])[0].transpose(0, 1)[steps]), x[:count].transpose(0, 1)
    model = export(expected, inputs)
    assert read_as(model) == (layers, "time-first")
    np.testing.assert_allclose(model.run(inputs), expected, atol=0.01)
    with pytest.raises(EdgeGruError, match="Add --layout time-first"):
        export(expected, inputs, layers=layers)


def test_one_sequence_confirms_the_steps_but_not_the_layout(net, x, export):
    series = x.reshape(-1, 4)
    model = export(net.fc(net.gru(series)[0]), series)
    assert read_as(model) == ("gru,fc", None)
    with pytest.raises(EdgeGruError, match="--layout"):
        model.run(x)


def test_samples_of_one_step_cannot_tell_the_readout(net, x, export):
    with pytest.raises(EdgeGruError, match="Several forward passes") as caught:
        export(net.fc(net.gru(x[:, :1])[0].mean(1)), x[:, :1], layout="batch-first")
    assert "layers='gru,last,fc'" in str(caught.value)
    assert "layers='gru,mean,fc'" in str(caught.value)


@pytest.mark.parametrize("has_the_rare_case", [False, True])
def test_a_final_relu_is_told_only_by_data_that_reaches_it(net, x, export, has_the_rare_case):
    x = 0.1 * x
    net.fc = nn.Linear(12, 1).requires_grad_(False)
    net.fc.bias += 0.02 - net.fc(net.gru(x)[0][:, -1]).min()
    if has_the_rare_case:
        x[1] = 30 * x[net.fc(net.gru(30 * x)[0][:, -1]).argmin()]
    expected = net.fc(net.gru(x)[0][:, -1]).relu()
    if has_the_rare_case:
        assert read_as(export(expected, x))[0] == "gru,last,fc,relu"
    else:
        with pytest.raises(EdgeGruError, match="layers='gru,last,fc,relu'"):
            export(expected, x)


def test_a_rival_that_computes_the_same_function_does_not_count(net, x, export):
    net.fc = nn.Linear(12, 3).requires_grad_(False)
    net.fc.bias += 5  # beyond the reach of the weights, so that a final ReLU never acts
    assert read_as(export(net.fc(net.gru(x)[0][:, -1])))[0] == "gru,last,fc"


def test_an_activation_that_the_file_names_is_a_rival(net, x, export):
    net.relu6, net.out = nn.ReLU6(), nn.Linear(3, 2).requires_grad_(False)
    hidden = net.fc(net.gru(0.3 * x)[0][:, -1])
    net.fc.weight *= 5.9 / hidden.max()
    with pytest.raises(EdgeGruError, match=r"(?s)Several forward passes.*fc,relu6,out"):
        export(net.out(net.relu6(net.fc(net.gru(0.3 * x)[0][:, -1]))), 0.3 * x)


def test_labels_confirm_nothing(net, x, export):
    with pytest.raises(EdgeGruError, match="does not record its forward pass"):
        export(extras={"labels": net.fc(net.gru(x)[0][:, -1]).argmax(-1)})
