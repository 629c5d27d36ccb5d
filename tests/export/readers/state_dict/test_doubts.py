"""A class near the checkpoint confirms or contradicts --layers. Running it gives the expected values."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import edge_gru
from front_door import cli
from saved_networks import assert_computes, read_file, refusal, sequences, suggested_layers, undecided

SCRIPT = """
import torch
from torch import nn
from torch.nn import LayerNorm as Norm
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import weight_norm
K, FLAG = 3, True
class Doubled(nn.Linear):
    def forward(self, x): return 2 * super().forward(x)
class Scaled(nn.Module):
    def forward(self, scale, direction): return scale * direction
    def right_inverse(self, weight): return torch.full((len(weight), 1), 2.0), weight / 2
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Conv1d(4, 4, 3, dilation=2)
    def forward(self, x): return self.inner(x)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = {front}
        self.rnn = {rnn}
        self.norm = {norm}
        self.fc = {fc}
        {more}
    def forward(self, x):
        return self.fc(self.norm(self.rnn(self.front(x.mT).mT)[0][:, -1]))
"""
USUAL = {
    "front": "nn.Conv1d(4, 4, 3)",
    "rnn": "nn.GRU(4, 6, batch_first=True)",
    "norm": "nn.LayerNorm(6)",
    "fc": "nn.Linear(6, 3)",
    "more": "",
}
LAYERS = "front,rnn,last,norm,fc"
MIMIC = "parametrize.register_parametrization(self.fc, 'weight', Scaled())"
pytestmark = pytest.mark.usefixtures("own_folder")


def write(name, end="", **layers):
    Path(name).write_text(SCRIPT.format(**USUAL | layers) + end)


def train(**layers):
    write("train.py", **layers)
    torch.manual_seed(0)
    net = runpy.run_path("train.py")["Net"]().eval().requires_grad_(False)
    torch.save(net.state_dict(), "model.pth")
    return net


@pytest.mark.parametrize(
    "layers",
    [
        {},
        {"norm": "Norm(6, eps=1e-5).to('cpu')"},
        {"norm": "torch.nn.RMSNorm(6, eps=None)"},
        {"norm": "nn.PReLU(6)"},
        {
            "norm": "nn.LayerNorm(6) if FLAG else nn.Identity()",
            "more": "if not FLAG: self.rnn = nn.LSTM(4, 6)",
        },
        {"front": "nn.Sequential(nn.Conv1d(4, 4, 3, 1, 'valid', (1,)))"},
        {"fc": "weight_norm(nn.Linear(6, 3))"},
        {"fc": "nn.Linear(6, 3) if FLAG else Block()"},
        {"rnn": "nn.GRU(4, 6, **dict(batch_first=True))"},
    ],
)
def test_the_class_tells_each_layers_kind(layers):
    net = train(**layers)
    source = read_file("model.pth", layers=LAYERS)
    assert_computes(source, net)
    Path("train.py").unlink()
    assert_computes(read_file("model.pth", layers=source.layers), net)


def test_the_running_program_is_read_too(tmp_path, monkeypatch):
    net = train()
    (tmp_path / "far").mkdir()
    monkeypatch.setattr(
        sys.modules["__main__"], "__file__", str(Path("train.py").rename("../far/train.py")), raising=False
    )
    assert_computes(read_file("model.pth", layers=LAYERS), net)


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("old.py", {"norm": "nn.GroupNorm(2, 6)"}),
        ("train.py", {"norm": "make_norm(6)"}),
        ("train.py", {"norm": "layers.LayerNorm(6)"}),
        ("train.py", {"norm": "nn.LayerNorm(6) if FLAG else nn.GroupNorm(2, 6)"}),
        ("train.py", {"end": "net = Net()\nnet.norm = nn.GroupNorm(2, 6)"}),
        ("train.py", {"end": "class Sub(Net):\n    def __init__(self): self.norm = nn.GroupNorm(2, 6)"}),
    ],
)
def test_classes_that_disagree_or_do_not_show_the_kind_are_no_evidence(name, layers):
    train()
    write(name, **layers)
    assert "Layer 'norm'" in refusal("model.pth", layers=LAYERS)


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ({"norm": "nn.GroupNorm(2, 6)"}, "nn.GroupNorm(2, 6)"),
        ({"front": "nn.ConvTranspose1d(4, 4, 3)"}, "nn.ConvTranspose1d(4, 4, 3)"),
        ({"fc": "Doubled(6, 3)"}, "Doubled(6, 3)"),
        ({"more": MIMIC}, "register_parametrization()"),
    ],
)
def test_a_layer_of_another_class_stops_the_export(layers, cause):
    train(**layers)
    stopped = undecided("model.pth", layers=LAYERS)
    assert f"comes from {cause} in train.py:Net" in stopped.problem
    assert stopped.ways[0].options == {"model": "train.py:Net"}
    assert "kind=" in read_file("model.pth", **stopped.ways[1].options).layers


BLOCKS = """
import torch
from torch import nn
class Conv1d(nn.Conv1d):
    def forward(self, x): return super().forward(x).tanh()
class Strided(nn.Module):
    def __init__(self, kernel, stride=1):
        super().__init__()
        self.inner = nn.Conv1d(4, 4, kernel, stride=stride)
    def forward(self, x): return self.inner(x)
def Plain(): return nn.Conv1d(4, 4, 3)
"""


@pytest.fixture
def train_with_blocks(monkeypatch):
    """The layers in front come from blocks.py, which only Python's path leads to if it is in `folder`."""

    def train_with(imports, front, folder="."):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "blocks.py").write_text(BLOCKS)
        monkeypatch.syspath_prepend(folder)
        return train(front=front, end=imports)

    yield train_with
    sys.modules.pop("blocks", None)


@pytest.mark.parametrize(
    ("imports", "front", "folder"),
    [
        ("from blocks import Conv1d", "Conv1d(4, 4, 3)", "."),
        ("from blocks import *", "Conv1d(4, 4, 3)", "."),
        ("import blocks", "blocks.Conv1d(4, 4, 3)", "."),
        ("from blocks import Conv1d", "Conv1d(4, 4, 3)", "installed"),
    ],
)
def test_a_layer_of_an_imported_class_stops_the_export(train_with_blocks, imports, front, folder):
    train_with_blocks(imports, front, folder)
    assert f"comes from {front} in" in refusal("model.pth", layers="front(padding=valid),rnn,last,norm,fc")


def test_an_imported_function_is_not_taken_for_a_class(train_with_blocks):
    net = train_with_blocks("from blocks import Plain", "Plain()")
    assert_computes(read_file("model.pth", layers="front(padding=valid),rnn,last,norm,fc"), net)


def test_an_imported_block_is_followed_with_its_arguments(train_with_blocks):
    layers = LAYERS.replace("front", "front.inner")
    net = train_with_blocks("from blocks import Strided", "Strided(3)")
    assert_computes(read_file("model.pth", layers=layers), net)
    net = train_with_blocks("from blocks import Strided", "Strided(3, 2)")
    its_own = suggested_layers(refusal("model.pth", layers=layers))[0]
    assert_computes(read_file("model.pth", layers=its_own), net)


def test_an_embedding_that_rescales_its_rows_stops_the_export():
    train(front="nn.Embedding(9, 4, max_norm=1)")
    assert "max_norm=1" in refusal("model.pth", layers=LAYERS)


def test_a_file_with_no_head_is_compared_with_its_class_too():
    Path("train.py").write_text(
        "class Mine(nn.GRU): ...\nclass Net:\n def __init__(self): self.rnn = Mine(4, 6)\n"
        " def forward(self): ..."
    )
    torch.save(torch.nn.GRU(4, 6).state_dict(prefix="rnn."), "model.pth")
    assert "comes from Mine(4, 6)" in refusal("model.pth")


@pytest.mark.parametrize(
    ("layers", "step"),
    [
        ({"front": "nn.Conv1d(4, 4, 3, padding=1)"}, "front"),
        ({"front": "nn.Conv1d(4, 4, 3, 2, 1, padding_mode='reflect')"}, "front"),
        ({"front": "nn.Conv1d(4, 4, K, padding=K // 2)"}, "front"),
        ({"front": "nn.Conv1d(4, 4, 3, padding=2, dilation=2)"}, "front(padding=2)"),
        ({"front": "nn.Sequential(nn.Dropout(), weight_norm(nn.Conv1d(4, 4, 3, stride=(2,))))"}, "front.1"),
        ({"front": "Block()"}, "front.inner"),
        ({"front": "nn.Conv1d(4, 4, 3, **dict(padding=1))"}, "front"),
        ({"front": "nn.Conv1d(4, 4, 3, groups=K + 1)"}, "front"),
        ({"rnn": "nn.RNN(4, 6, nonlinearity='relu', batch_first=True)"}, "front"),
        ({"norm": "nn.LayerNorm(6, 0.1)"}, "front"),
        ({"norm": "nn.BatchNorm1d(6, eps=0.1)"}, "front"),
    ],
)
def test_a_setting_that_a_step_leaves_out_is_spelled_out(layers, step):
    net = train(**layers)
    message = refusal("model.pth", layers=LAYERS.replace("front", step))
    assert "leaves out" in message and "--model train.py:Net" in message
    its_own, defaults = suggested_layers(message)
    assert_computes(read_file("model.pth", layers=its_own), net)
    assert read_file("model.pth", layers=defaults).layers == defaults


def test_the_class_takes_the_place_of_the_steps():
    net, x = train(front="nn.Conv1d(4, 4, K, padding=K - 1)"), sequences()
    stopped = cli("export", "model.pth", "--layers", LAYERS, status=2).stderr
    assert " edge-gru export model.pth --model train.py:Net\n  If it computes these: " in stopped
    model = edge_gru.export("model.pth", layers=LAYERS, ask=lambda *_: 0)
    np.testing.assert_allclose(model.run(x), net(x), atol=0.03)


def test_expected_picks_the_settings():
    net, x = train(front="nn.Conv1d(4, 4, 3, padding=1)"), sequences()
    model = edge_gru.export("model.pth", layers=LAYERS, data={"x": x, "expected": net(x)})
    assert model.record["read"]["layers"].startswith("front(padding=1")
    np.testing.assert_allclose(model.run(x), net(x), atol=0.03)


def test_the_steps_of_an_earlier_export_are_not_doubted_again():
    net = train()
    Path("train.py").unlink()
    assert_computes(read_file("model.pth", layers=LAYERS, is_recorded=True), net)
