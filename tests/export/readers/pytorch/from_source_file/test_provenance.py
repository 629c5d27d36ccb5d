"""Checkpoints of another class or set of weights than --model reads, and tensors that they lack."""

import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import edge_gru
from saved_networks import assert_computes, read_file, refusal, sequences, undecided

NET = """
import torch
import torch.nn.functional as F
from torch import nn
class Net(nn.Module):
    gain = 1.0
    def __init__(self):
        super().__init__()
        self.gru, self.fc = nn.GRU(4, 6, batch_first=True), nn.Linear(6, 3)
        {init}
    def fit_to(self, x):
        {method}
    def forward(self, x):
        {forward}
        return self.fc(self.gru(x * self.gain)[0])
"""
OUTER = """
class Other(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Net()
    def forward(self, x):
        return {}
"""
OTHERS = [
    OUTER.format("self.inner(x).softmax(-1)"),
    OUTER.format("self.inner(x / 2)"),
    "class Other(Net):\n    def forward(self, x): return super().forward(x).tanh()\n",
    "class Middle(Net):\n    gain = 3.0\nclass Other(Middle): ...\n",
]
SAVE = "torch.save(net.state_dict(), 'model.pth')\n"
MODEL = "train.py:Net"
BUFFER = "self.register_buffer('mean', torch.zeros(4), persistent=False)"
TRAINED = "self.mean = torch.zeros(4, requires_grad=True)"
CENTRED = "\n        x = x - self.mean"
pytestmark = pytest.mark.usefixtures("own_folder")


def network(init="", method="pass", forward=""):
    return NET.format(init=init, method=method, forward=forward)


def train(script):
    Path("train.py").write_text(script)
    torch.manual_seed(0)
    return runpy.run_path("train.py")["net"].eval()


@pytest.mark.parametrize("other", OTHERS)
def test_an_outer_class_or_a_subclass_is_offered(other):
    net = train(network() + other + "net = Other()\n" + SAVE)
    its_own, as_named = undecided("model.pth", model=MODEL).ways
    assert_computes(read_file("model.pth", **its_own.options), net)
    assert read_file("model.pth", model=MODEL, **as_named.options).graph


@pytest.mark.parametrize("other", OTHERS)
def test_the_other_class_may_be_in_another_file(other):
    train(network() + other + "net = Other()\n" + SAVE)
    Path("layers.py").write_text(network())
    Path("train.py").write_text("from layers import *\n" + other + "net = Other()\n" + SAVE)
    assert undecided("model.pth", model="layers.py:Net").ways[0].options == {"model": "train.py:Other"}


@pytest.mark.parametrize(
    "script",
    [
        OUTER.format("self.inner(x)") + "net = Other()\n",
        OUTER.format("self.inner(x.float())") + "net = Other()\n",
        OTHERS[0] + "net = Other().inner\n",
        OTHERS[2] + "net, rival = Net(), Other()\n",
        "class Other(Net):\n    def training_step(self, x): return self(x).sum()\nnet = Other()\n",
        "class Other(Net):\n    def __init__(self):\n        super().__init__()\n"
        "        self.more = nn.Linear(3, 3)\nnet = Net().eval() if Other() else None\n",
    ],
)
def test_a_class_that_adds_nothing_or_was_not_saved_is_no_rival(script):
    net = train(network() + script + SAVE)
    assert_computes(read_file("model.pth", model=MODEL), net)


def train_apart(layers, script, **files):
    """The class is in layers.py, and train.py imports it."""
    for name, text in {"layers": layers, **files}.items():
        Path(f"{name}.py").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(".")
        net = train("from layers import *\n" + script + SAVE)
    for name in ("layers", *files):
        sys.modules.pop(name, None)
    return net


SUBCLASS = "class Other(Net):\n    def __init__(self):\n        super().__init__()\n        {}\n"
GIVEN = OUTER.replace("(self):", "(self, inner):").replace("= Net()", "= inner")
PASSED = OUTER.format("y").replace("return", "y = self.inner(x)\n        return")
WATCHED = (
    "from layers import *\nnet = Net()\nnet.load_state_dict(a)\nnet.register_forward_hook(b)\nnp.save(c)"
)
INHERITED = OUTER.replace("Other", "Task").replace("self.inner = Net()", "").format("self.inner(x / 2)")
CONFIGURED = "import config" + network("self.fc, self.gain = nn.Linear(6, config.SIZE), config.GAIN")
SHARED = "class Config: gain = 1.0\ngiven, table = Config(), dict(gain=1.0)" + network("self.gain = {}")
SETTER = network(method="self.gain = x")


@pytest.mark.parametrize(
    ("layers", "script", "files"),
    [
        (network() + SUBCLASS.format("self.gru = nn.LSTM(4, 6)"), "net, _ = Net(), Other()\n", {}),
        (network() + SUBCLASS.format("self.size = 6"), "net = Other()\n", {}),
        (network(), PASSED + "net = Other()\n", {}),
        (
            network() + OUTER.format("self.inner(x / 2)").replace("Net()", "nn.Sequential()"),
            PASSED + "net = Other()\n",
            {},
        ),
        (network(), "net = Net()\n", {"serve": OTHERS[2] + "Other().load_state_dict(saved)"}),
        (SETTER, "net = Net()\n", {}),
        (CONFIGURED, "config.SIZE = 5\nnet = Net()\n", {"config": "GAIN, SIZE = 1.0, 9"}),
        (network(), "class Solver:\n    def go(self):\n        self.gain = self.train()\nnet = Net()\n", {}),
        (network(), "net = Net()\n", {"plot": WATCHED}),
        (network() + OTHERS[2] + "__all__ = ['Net', 'Other', 'torch']\n", "net = Net()\n", {}),
        (network(), "net = Net()\nnet.labels = 'abc'\n", {}),
        (network(), "net = Net()\nnet.fc = nn.Linear(6, 3)\n", {}),
        (network("", "self.fc.bias.data.fill_(x)", "self.fc.bias"), "net = Net()\nnet.fit_to(1)\n", {}),
    ],
)
def test_a_class_that_is_trained_in_another_file_needs_no_option(layers, script, files):
    net = train_apart(layers, script, **files)
    assert_computes(read_file("model.pth", model="layers.py:Net"), net)


@pytest.mark.parametrize(
    ("layers", "script", "files"),
    [
        (SETTER, "net = Net()\nnet.fit_to(2.0)\n", {}),
        (SETTER, "from tune import tune\nnet = Net()\ntune(net)\n", {"tune": "def tune(m): m.fit_to(2.0)"}),
        (network(), "net = Net()\nnet.gain, net.labels = 2.0, 'abc'\n", {}),
        (network(), "net = nn.DataParallel(Net())\nnet.module.gain = 2.0\n", {}),
        (network(), "net = Net()\nsetattr(net, 'gain', 2.0)\n", {}),
        (
            network(),
            INHERITED + SUBCLASS.replace("Net", "Task").format("self.inner = Net()") + "net = Other()\n",
            {},
        ),
        (CONFIGURED, "config.GAIN = 2.0\nnet = Net()\n", {"config": "GAIN, SIZE = 1.0, 9"}),
        (SHARED.format("given.gain"), "given.gain = 2.0\nnet = Net()\n", {}),
        (SHARED.format("table['gain']"), "table['gain'] = 2.0\nnet = Net()\n", {}),
        (network(), "def tune(module): module.gain = 2.0\nnet = Net()\ntune(net)\n", {}),
        (
            network(method="torch.save(self, x)") + "if __name__ == '__main__': Net()\n",
            "net = Net()\nnet.gain = 2.0\n",
            {},
        ),
        (network(), "Net.gain = 2.0\nnet = Net()\n", {}),
        (network() + "def build(): return Net()\n", "net = build()\nnet.gain = 2.0\n", {}),
        (network() + OTHERS[2] + "KINDS = {'a': Other}\n", "net = KINDS['a']()\n", {}),
        (network() + GIVEN.format("self.inner(x / 2)"), "net = Other(Net())\n", {}),
        (
            network(),
            "from outer import Other\nnet = Other(Net())\n",
            {"outer": "from torch import nn" + GIVEN.format("self.inner(x / 2)")},
        ),
    ],
)
def test_the_script_that_trained_the_class_is_offered(layers, script, files):
    net = train_apart(layers, script, **files)
    first = undecided("model.pth", model="layers.py:Net").ways[0]
    assert first.options["model"].startswith("train.py:")
    assert_computes(read_file("model.pth", **first.options), net)


def test_a_trainer_may_leave_the_loop_to_another_file():
    train_apart(network(), "net = Net()\n", engine="def run(net): net(0).backward()")
    Path("train.py").write_text(
        "from layers import *\nimport engine\nnet = Net()\nnet.gain = 2.0\nengine.run(net)"
    )
    assert "train.py:4 changes 'gain'" in refusal("model.pth", model="layers.py:Net")


def test_a_class_that_does_not_fit_without_its_trainer_offers_that():
    net = train_apart(network() + GIVEN.format("self.inner(x / 2)"), "net = Other(Net())\n")
    (way,) = undecided("model.pth", model="layers.py:Other").ways
    assert_computes(read_file("model.pth", **way.options), net)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("net = Net()\nnet.fc.register_forward_hook(lambda *_: 0)\n", "train.py:3"),
        ("net = nn.Sequential(Net(), nn.Sigmoid())\n", "Sequential"),
        ("if True:\n    class Other(Net): gain = 2.0\n    net = Other()\n", "may be from Other"),
    ],
)
def test_steps_that_a_trainer_adds_stop_the_export(script, cause):
    train_apart(network(), script)
    assert cause in refusal("model.pth", model="layers.py:Net")


def test_a_pickled_module_names_its_class(monkeypatch):
    Path("train.py").write_text(network() + OTHERS[2])
    monkeypatch.setitem(sys.modules, "train", module := types.ModuleType("train"))
    exec(Path("train.py").read_text(), vars(module))
    torch.save(module.Other(), "model.pth")
    assert undecided("model.pth", model=MODEL).ways[0].options == {"model": "train.py:Other"}


def two_sets(end=""):
    names = "net, ema = Net(), Net()\n"
    near = "for a, b in zip(ema.parameters(), net.parameters()): a.data = b.data * 1.003\n"
    save = "torch.save({'model': net.state_dict(), 'ema': ema.state_dict()}, 'model.pth')\n"
    train(network() + names + near + save + end)
    nets = {key: runpy.run_path("train.py")["Net"]() for key in ("model", "ema")}
    for key, weights in torch.load("model.pth").items():
        nets[key].requires_grad_(False).load_state_dict(weights)
    return nets


@pytest.mark.parametrize(
    "end",
    [
        "net.load_state_dict(torch.load('model.pth')['ema'])",
        "saved = torch.load('model.pth')\nstate = saved.get('ema', saved['model'])",
        "which = 'ema'\nnet.load_state_dict(torch.load('model.pth')[which])",
    ],
)
def test_a_script_that_loads_another_set_is_not_overridden(end):
    nets = two_sets(end)
    ways = undecided("model.pth", model=MODEL).ways
    assert [way.options for way in ways] == [{"only": "ema"}, {"only": "model"}]
    assert_computes(read_file("model.pth", model=MODEL, only="ema"), nets["ema"])


def test_a_script_may_load_either_of_two_equal_sets():
    save = "torch.save({'model': net.state_dict(), 'best': net.state_dict()}, 'model.pth')\n"
    net = train(network() + "net = Net()\n" + save + "net.load_state_dict(torch.load('model.pth')['best'])")
    assert_computes(read_file("model.pth", model=MODEL), net)


def test_a_script_that_only_saves_another_set_needs_no_option():
    nets = two_sets("net.load_state_dict(torch.load('model.pth')['model'])")
    assert_computes(read_file("model.pth", model=MODEL), nets["model"])


@pytest.mark.parametrize("options", [{"model": MODEL}, {"layers": "gru,fc"}, {}])
@pytest.mark.parametrize(("key", "only"), [("model", None), ("ema", "ema")])
def test_expected_picks_the_set_that_it_came_from(options, key, only):
    x = sequences()
    data = {"x": x, "expected": two_sets()[key](x)}
    assert edge_gru.export("model.pth", data=data, min_snr=30, **options).record["read"]["only"] == only


def test_a_search_that_fails_names_the_other_set():
    nets, x = two_sets(), sequences()
    nets["ema"].fc.weight *= -1
    torch.save({key: net.state_dict() for key, net in nets.items()}, "model.pth")
    data = {"x": x, "expected": nets["ema"](x)}
    with pytest.raises(edge_gru.EdgeGruError, match="--only ema"):
        edge_gru.export("model.pth", data=data)
    model = edge_gru.export("model.pth", data=data, layers="gru,fc")
    np.testing.assert_allclose(model.run(x), data["expected"], atol=0.02)


@pytest.mark.parametrize(
    ("init", "method", "forward", "end"),
    [
        (BUFFER, "pass", "if self.training: self.mean.data.copy_(x.mean((0, 1)))", ""),
        (BUFFER, "pass", "if self.training: self.mean[:] = x.mean((0, 1))", ""),
        (BUFFER, "self.mean = x.mean((0, 1))", "if self.training: self.fit_to(x)", ""),
        (BUFFER, "if not self.training: return\n        self.mean = x.mean((0, 1))", "self.fit_to(x)", ""),
        (BUFFER, "pass", "F.batch_norm(x.mT, self.mean, torch.ones(4), training=self.training)", ""),
        (TRAINED, "pass", "", "torch.optim.SGD(list(net.parameters()) + [net.mean], lr=1)\n"),
    ],
)
def test_a_tensor_that_training_changes_and_the_file_lacks_is_refused(init, method, forward, end):
    train(network(init, method, forward + CENTRED) + "net = Net()\n" + end + SAVE)
    assert "mean" in refusal("model.pth", model=MODEL)


@pytest.mark.parametrize(("init", "method"), [(BUFFER, "self.mean = x.mean((0, 1))"), (TRAINED, "pass")])
def test_a_tensor_that_could_be_changed_needs_a_script_that_shows_it_was_not(init, method):
    net = train(network(init, method, CENTRED) + "net = Net()\n" + SAVE)
    assert_computes(read_file("model.pth", model=MODEL), net)
    Path("train.py").write_text(network(init, method, CENTRED))
    assert "mean" in refusal("model.pth", model=MODEL)


def test_expected_shows_that_another_file_set_nothing():
    net, x = train(network(BUFFER, "self.mean = x", CENTRED) + "net = Net()\n" + SAVE), sequences()
    Path("train.py").write_text(network(BUFFER, "self.mean = x", CENTRED))
    model = edge_gru.export("model.pth", model=MODEL, data={"x": x, "expected": net(x)})
    np.testing.assert_allclose(model.run(x), net(x).detach(), atol=0.02)


@pytest.mark.parametrize("even_rows", [0, 200])
@pytest.mark.parametrize("rows", ["torch.arange(x.size(1))", ":x.size(1)"])
@pytest.mark.parametrize("forward", ["x = x + {}", "return self.gru(x)[0][..., :4] + {}"])
def test_a_table_of_positions_is_refused_at_other_lengths(forward, rows, even_rows):
    init = f"self.table = nn.Parameter(torch.randn(300, 4) * (torch.arange(300)[:, None] >= {even_rows}))"
    train(network(init, forward=forward.format(f"self.table[{rows}]")) + "net = Net()\n" + SAVE)
    x = sequences(2, 250, 4)
    with pytest.raises(edge_gru.EdgeGruError, match=r"table of positions|steps"):
        edge_gru.export("model.pth", model=MODEL).run(x)


def test_a_trained_global_is_refused():
    train(network(forward="x = x - MEAN") + "MEAN = torch.zeros(4, requires_grad=True)\nnet = Net()\n" + SAVE)
    assert "MEAN" in refusal("model.pth", model=MODEL)
