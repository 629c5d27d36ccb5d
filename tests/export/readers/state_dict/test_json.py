"""State dicts as JSON: plain, and with GuitarML's `model_data`."""

import json

import numpy as np
import pytest
from torch import nn

import edge_gru
from saved_networks import Bag, assert_computes, read_file, refusal, sequences, simple


def as_lists(net):
    return {key: tensor.tolist() for key, tensor in net.state_dict().items()}


@pytest.fixture
def dump(tmp_path):
    def dumped(value, encoding="utf-8", **options):
        (tmp_path / "model.json").write_text(json.dumps(value, **options), encoding)
        return tmp_path / "model.json"

    return dumped


def amplifier(cell=nn.GRU, inputs=1, **settings):
    net = Bag(rec=cell(inputs, 6, batch_first=True), lin=nn.Linear(6, 1))
    usual = {"model": "SimpleRNN", "input_size": inputs, "skip": 1, "unit_type": cell.__name__}
    return net, {"model_data": usual | settings, "state_dict": as_lists(net)}


@pytest.mark.parametrize("options", [{}, {"sort_keys": True, "indent": 1}, {"encoding": "utf-16"}])
def test_nested_lists_are_tensors(dump, options):
    net, forward = simple()
    assert_computes(read_file(dump(as_lists(net), **options), layers="gru,fc"), forward)
    checkpoint = {"model": as_lists(net), "losses": [[1.0], [0.5, 0.2]], "names": ["a"], "epoch": 3}
    assert_computes(read_file(dump(checkpoint, **options), layers="gru,fc"), forward)
    assert "does not record its forward pass" in refusal(dump(as_lists(net), **options))


def test_a_bare_number_is_a_tensor_too(dump):
    net, forward = simple()
    path = dump(as_lists(net) | {"gain": 2.5})
    assert "leaves out gain" in refusal(path, layers="gru,fc")
    assert_computes(read_file(path, layers="gru,fc,multiply(gain)"), lambda x: 2.5 * forward(x))


@pytest.mark.parametrize(
    "bias", [[1, None, 2], [[1], [2, 3]], ["1", "2", "3"], [True] * 3, None, "1 2 3", {}, 1]
)
def test_a_weight_that_is_no_array_of_numbers_is_refused(dump, bias):
    assert "fc.bias" in refusal(dump(as_lists(simple()[0]) | {"fc.bias": bias}), layers="gru,fc")


@pytest.mark.parametrize(("cell", "inputs", "skip"), [(nn.GRU, 1, 1), (nn.LSTM, 3, 1.0), (nn.GRU, 2, 0)])
def test_guitarml_states_its_steps_and_its_skip(dump, cell, inputs, skip):
    net, model = amplifier(cell, inputs, skip=skip)
    source = read_file(dump(model))
    assert_computes(source, lambda x: net.lin(net.rec(x)[0]) + skip * x[..., :1], sequences(2, 9, inputs))
    assert source.layout_unstated


def test_expected_outputs_give_guitarmls_layout(dump):
    net, model = amplifier()
    x = sequences(8, 30, 1)
    x, expected = x.transpose(0, 1), (net.lin(net.rec(x)[0]) + x).detach().transpose(0, 1)
    exported = edge_gru.export(dump(model), data={"x": x, "expected": expected})
    np.testing.assert_allclose(exported.run(x), expected, atol=0.02)


def test_layers_do_not_drop_the_skip_unless_they_say_so(dump):
    net, model = amplifier()
    assert "--layers 'rec,lin,add_input(1)'" in refusal(dump(model), layers="rec,lin")
    source = read_file(dump(model), layers="rec,lin,add_input(0)")
    assert_computes(source, lambda x: net.lin(net.rec(x)[0]), sequences(2, 9, 1))


@pytest.mark.parametrize("settings", [{"model": "ClippedRNN"}, {"out_gain": 2}])
def test_a_setting_of_another_trainer_stops_the_export(dump, settings):
    assert f"does not know: {next(iter(settings))}" in refusal(dump(amplifier(**settings)[1]))


def test_a_class_is_built_with_the_files_skip(dump, tmp_path):
    (tmp_path / "nets.py").write_text(
        "from torch import nn\n"
        "class Amp(nn.Module):\n"
        "    def __init__(self, skip=1):\n"
        "        super().__init__()\n"
        "        self.rec, self.lin, self.skip = nn.GRU(1, 6, batch_first=True), nn.Linear(6, 1), skip\n"
        "    def forward(self, x):\n"
        "        return self.lin(self.rec(x)[0]) + self.skip * x\n"
    )
    net, model = amplifier(skip=0)
    source = read_file(dump(model), model=f"{tmp_path / 'nets.py'}:Amp")
    assert_computes(source, lambda x: net.lin(net.rec(x)[0]), sequences(2, 9, 1))
