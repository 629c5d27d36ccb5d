"""Networks on which an export once claimed far more than it gave, against PyTorch and ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import edge_gru
from followed import network
from front_door import cli, fp32
from graph_runs import snr


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def gru_and_head(forward, inputs=6, outputs=4):
    return network(forward, gru=nn.GRU(inputs, 24, batch_first=True), fc=nn.Linear(24, outputs))


def test_a_miss_without_data_exits_1_and_writes_nothing(tmp_path):
    torch.save({name: 0.6 * torch.randn_like(w) for name, w in nn.GRU(8, 64).state_dict().items()}, "m.pth")
    cli("export", "m.pth", "--layout", "batch-first", status=1)
    assert not (tmp_path / "m.egru").exists()


@pytest.mark.parametrize("seed", [10, 13, 18])
def test_an_lstm_with_relu_that_some_probes_blow_up(seed):
    rng, bias = np.random.default_rng(seed), np.zeros((1, 160))
    bias[0, 40:60] = 1  # as Keras starts an LSTM
    weights = {
        "W": rng.uniform(-0.204, 0.204, (1, 80, 64)),
        "R": np.linalg.qr(rng.normal(size=(80, 20)))[0][None],
        "B": bias,
        "D": rng.uniform(-0.49, 0.49, (20, 5)),
    }
    activations = ["Sigmoid", "Relu", "Relu"]
    graph = helper.make_graph(
        [
            helper.make_node("LSTM", ["x", "W", "R", "B"], ["h"], hidden_size=20, activations=activations),
            helper.make_node("MatMul", ["h", "D"], ["y"]),
        ],
        "lstm",
        [helper.make_tensor_value_info("x", 1, ["T", "N", 64])],
        [helper.make_tensor_value_info("y", 1, ["T", 1, "N", 5])],
        [numpy_helper.from_array(w.astype("f4"), name) for name, w in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8), "m.onnx")
    x = rng.normal(size=(24, 8, 64)).astype("f4")
    [expected] = onnxruntime.InferenceSession("m.onnx").run(None, {"x": x})
    assert snr(expected, edge_gru.export("m.onnx").run(x)) > 66


def test_a_detector_that_no_probe_sets_off():
    net = gru_and_head(lambda self, x: self.fc(self.gru(x)[0][:, -1]).sigmoid(), inputs=13, outputs=1)
    x = 6 * torch.randn(1, 1, 13) + torch.randn(200, 29, 13)
    with torch.no_grad():
        states = net.gru(x)[0][:, -1]
        net.fc.weight.copy_(6 * states.mean(0))
        net.fc.bias.fill_(-(states @ net.fc.weight.T).median())  # fires on half of x
    model = edge_gru.export(net)
    assert snr(fp32(net, x.numpy()), model.run(x)) > max(model.record["snr_db"] - 6, 60)


@pytest.mark.parametrize("level", [0.01, 0.001])
def test_a_hand_written_norm_on_quiet_input(level):
    net = gru_and_head(lambda self, x: self.fc(self.gru(x / (x.pow(2).mean(-1, True).sqrt() + 1e-9))[0]))
    x = torch.randn(64, 24, 6)
    model, quiet = edge_gru.export(net, example=x[:2], data=x), level * x.numpy()
    assert snr(fp32(net, quiet), model.run(quiet)) > 48


def test_a_z_score_over_time_of_features_in_different_units():
    def standardised(self, x):
        x = (x - x.mean(1, keepdim=True)) / torch.sqrt(x.var(1, keepdim=True, unbiased=False) + 1e-5)
        return self.fc(self.gru(x)[0][:, -1])

    net, x = gru_and_head(standardised), torch.randn(64, 24, 6) * torch.tensor([1e5, 1, 1, 1, 1, 1])
    assert snr(fp32(net, x.numpy()), edge_gru.export(net, example=x).run(x)) > 52
