"""--model FILE.py:NAME on scripts as people write them. Really running each gives the expected values."""

import json
import os
import runpy
import sys
import textwrap

import pytest
import torch

from edge_gru_export.undecided import Undecided
from saved_networks import assert_computes, read_file, refusal, sequences, token_ids

HEAD = "import torch\nfrom torch import nn\n"
NET = """
class Net(nn.Module):
    def __init__(self, inputs, hidden, outputs, layers=1, both=False, pool="last", dropout=0.1):
        super().__init__()
        self.gru = nn.GRU(inputs, hidden, layers, batch_first=True, bidirectional=both)
        self.drop, self.pool = nn.Dropout(dropout), pool
        self.fc = nn.Linear(hidden * (2 if both else 1), outputs)

    def forward(self, x):
        y = self.drop(self.gru(x)[0])
        return self.fc(y.mean(1) if self.pool == "mean" else y[:, -1])
"""
TRAIN = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(2):
    loss = model(torch.randn(5, 7, 4)).square().mean()
    loss.backward()
    optimizer.step()
    print(epoch, loss.item())
torch.save(model.state_dict(), "model.pth")
"""
SAVE = '\ntorch.save(model.state_dict(), "model.pth")\n'
DATA = 'X = torch.load("data.pt")\n'  # (10, 7, 4), and gone by the time of the export
SCRIPTS = {
    "top level": NET + "HIDDEN = 2 * 3\nmodel = Net(4, HIDDEN, 3, pool='mean')" + TRAIN,
    "sizes from data": NET + DATA + "model = Net(X.shape[2], len(X) + 1, X.size(1), pool='mean')" + TRAIN,
    "never built": NET + "model = globals()['Net'](4, 9, 2, 3, True)" + TRAIN,
    "missing packages": "try:\n    import no_such_plots as plt\nexcept ImportError:\n    plt = None\n"
    + NET
    + "model = Net(4, 5, 3)\nif plt:\n    import no_such_logger\n    plt.show()"
    + SAVE,
    "argparse": NET
    + """
import argparse
def parse():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.add_argument("--log", type=argparse.FileType("w"), default="log.txt")
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--layers", type=int, default=1)
    parser.add_argument("--both", action="store_true")
    parser.add_argument("--name", default="first")
    return parser.parse_args()
def main(args):
    global model
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = Net(4, args.hidden, 3, args.layers, args.both, "mean").to(device)
    torch.save(model.state_dict(), "model.pth")
if __name__ == "__main__":
    main(parse())
""",
    "globals": DATA
    + """
device = "cuda" if torch.cuda.is_available() else "cpu"
labels = {}
for row in X[:3]:
    labels[len(labels)] = row
n_features = X.shape[-1]
SCALE, hidden_size = 0.5, 6
MEAN = torch.tensor([1.0, 2, 3, 4]).to(device)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(n_features, hidden_size, batch_first=True).to(device)
        self.fc = nn.Linear(hidden_size, len(labels))
    def forward(self, x):
        h = torch.zeros(1, x.size(0), hidden_size).to(device)
        return self.fc(self.gru((x - MEAN) * SCALE, h)[0][:, -1])
model = Net()"""
    + TRAIN,
    "config file": """
import json
class Net(nn.Module):
    def __init__(self, config):
        super().__init__()
        sizes = config["model"]
        self.gru = nn.GRU(sizes["inputs"], sizes["hidden"], sizes["layers"], batch_first=True,
                          bidirectional=sizes["bidirectional"])
        self.drop = nn.Dropout(sizes["dropout"])
        self.fc = nn.Linear(sizes["hidden"] * (1 + sizes["bidirectional"]), config["classes"])
    def forward(self, x):
        return self.fc(self.drop(self.gru(x)[0]))
with open("config.json") as file:
    config = json.load(file)
model = Net(config)"""
    + TRAIN,
    "config objects": NET
    + """
import os
from dataclasses import dataclass, field
@dataclass
class Sizes:
    hidden: int = 5
    names: list = field(default_factory=list)
    def __post_init__(self):
        os.makedirs("runs", exist_ok=True)
        self.outputs = self.hidden - 2
class Config:
    inputs = torch.load("data.pt").shape[2]
    def __init__(self, pool):
        self.pool, self.sizes = pool, Sizes(hidden=7)
        open("log.txt", "w").close()
config = Config("mean")
model = Net(Config.inputs, config.sizes.hidden, config.sizes.outputs, pool=config.pool)"""
    + TRAIN,
    "parts": NET.replace("Net", "Part")
    + DATA
    + """
class Net(nn.Module):
    def __init__(self, part, head, activation=nn.Tanh):
        super().__init__()
        self.part, self.head, self.activation = part, head, activation()
    def forward(self, x):
        return self.head(self.activation(self.part(x)))
part = Part(X.shape[2], 6, 5, pool="mean")
model = nn.DataParallel(Net(part, nn.Linear(5, 2), activation=nn.ReLU))"""
    + TRAIN,
    "a search": NET
    + """
def trial(hidden):
    for fold in range(2):
        net = Net(4, hidden, 3, pool="mean")
    return net
for size in (5, 8):
    model = trial(size)"""
    + TRAIN,
    "a builder": NET.replace("Net", "Inner")
    + DATA
    + """
def Net(inputs, widths=(6, 5)):
    layers = [Inner(inputs, 7, widths[0])]
    for pair in zip(widths, widths[1:]):
        layers += [nn.ReLU(), nn.Linear(*pair)]
    return nn.Sequential(*layers)
model = Net(X.shape[-1])"""
    + TRAIN,
    "looked up": NET + DATA + "model = [Net][len(X) - 10](4, 6, 3, pool='mean')" + SAVE,
    "a list of classes": NET
    + "for name, kind in {'gru': Net}.items():\n    model = kind(4, 6, 3, pool='mean')"
    + SAVE,
    "statistics of the data": DATA
    + """
class Net(nn.Module):
    def __init__(self, data_mean, class_weights):
        super().__init__()
        self.register_buffer("mean", data_mean)
        self.gru = nn.GRU(len(data_mean), 6, batch_first=True)
        self.criterion = nn.CrossEntropyLoss(class_weights)
    def forward(self, x):
        return self.gru(x - self.mean)[0]
model = Net(X.mean((0, 1)) + torch.randn(4), torch.rand(6))"""
    + SAVE,
    "a launcher": NET
    + """
import click
def synthetic(count):
    return [noisy(index) for index in range(count)]
def noisy(index):
    return index + torch.rand(1)
data = synthetic(3000)
@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.option("--hidden", default=64)
@click.option("--layers", default=1)
def main(hidden, layers):
    global model
    model = Net(4, hidden, 3, layers, pool="mean")
if __name__ == "__main__":
    main(standalone_mode=False)"""
    + SAVE,
    "two cells": """
class Net(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.rnn = getattr(nn, cell)(4, 6, batch_first=True)
    def forward(self, x):
        return self.rnn(x)[0]
model, other = Net("GRU"), Net("LSTM")"""
    + SAVE,
    "scripted helper": """
@torch.jit.script
def squash(x):
    return x * torch.sigmoid(x)
"""
    + NET.replace("self.gru(x)", "self.gru(squash(x))")
    + "model = Net(4, 5, 3)\nmodel.pool = 'mean'"
    + SAVE,
}
COMMAND_LINE = ["--data", "x", "--hidden", "7", "--layers", "3", "--both"]


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Writes the files, really runs train.py, and leaves only them and the checkpoint. Gives its model."""

    def run(script, **others):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "argv", ["train.py", *COMMAND_LINE])
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        for name, code in {"train.py": script, **others}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(HEAD + textwrap.dedent(code))
        torch.save(torch.zeros(10, 7, 4), "data.pt")
        sizes = {"inputs": 4, "hidden": 6, "layers": 2, "dropout": 0.2, "bidirectional": True}
        (tmp_path / "config.json").write_text(json.dumps({"model": sizes, "classes": 3}))
        torch.manual_seed(0)
        model = runpy.run_path("train.py", run_name="__main__")["model"]
        for name in others:
            package, *_ = parts = name.removesuffix(".py").split("/")
            for module in (package, ".".join(parts)):
                sys.modules.pop(module, None)
        for path in list(tmp_path.iterdir()):
            if path.suffix in (".pt", ".json", ".txt") or path.name == "runs":
                path.rmdir() if path.is_dir() else path.unlink()
        return model.eval()

    return run


def offered(model="train.py:Net"):
    """The --model-args of each command that the refusal offers."""
    with pytest.raises(Undecided) as caught:
        read_file("model.pth", model=model)
    return [way.options["model_args"] for way in caught.value.ways]


def contents(folder):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")
    }


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_gives_its_module_and_changes_nothing(name, train, tmp_path, capsys):
    model = train(SCRIPTS[name])
    before, modules = contents(tmp_path), set(sys.modules)
    capsys.readouterr()
    assert_computes(read_file("model.pth", model="train.py:Net"), model)
    assert contents(tmp_path) == before and capsys.readouterr().out == ""
    assert not [name for name in set(sys.modules) - modules if name.startswith("edge_gru_script")]


TEXT = """
class Net(nn.Module):
    def __init__(self, embedding_matrix, hidden, pad_idx, batch_size):
        super().__init__()
        self.embedding = nn.Embedding(*embedding_matrix.shape, padding_idx=pad_idx)
        FILL
        self.gru = nn.GRU(embedding_matrix.shape[1], hidden, batch_first=True)
        self.start = torch.zeros(1, batch_size, hidden)
    def forward(self, ids):
        return self.gru(self.embedding(ids), self.start)[0]
model = Net(VECTORS, len(X) - 3, len(X) - 9, len(X) - 8)
"""


@pytest.mark.parametrize(
    ("fill", "vectors"),
    [
        (
            "self.embedding.weight.data.copy_(torch.from_numpy(embedding_matrix))",
            "torch.randn(30, 5).numpy()",
        ),
        ("self.embedding = nn.Embedding.from_pretrained(embedding_matrix)", "torch.randn(30, 5)"),
    ],
)
def test_pretrained_embeddings_and_a_padding_id_need_not_be_given(train, fill, vectors):
    model = train(DATA + TEXT.replace("FILL", fill).replace("VECTORS", vectors) + SAVE)
    assert_computes(read_file("model.pth", model="train.py:Net"), model, token_ids(30))


def test_neighbouring_files_do_not_train_either(train, tmp_path):
    files = {
        "nets/rnn.py": "from .shared import *\n"
        + NET.replace('"last"', "POOL")
        + "model = Net(4, 2, 2)"
        + SAVE,
        "nets/shared.py": "POOL = 'mean'\n",
        "settings.py": DATA + "inputs, hidden = X.shape[2], 6\nopen('log.txt', 'w').close()\n",
    }
    model = train(
        "import settings\nfrom nets.rnn import Net\nmodel = Net(settings.inputs, 6, 3)" + SAVE, **files
    )
    before = contents(tmp_path)
    assert_computes(read_file("model.pth", model="train.py:Net"), model)
    assert_computes(read_file("model.pth", model="nets/rnn.py:Net"), model)
    assert contents(tmp_path) == before


def test_a_variable_or_a_notebook_can_be_named(train, tmp_path):
    model = train(SCRIPTS["top level"])
    assert_computes(read_file("model.pth", model="train.py:model"), model)
    cells = [{"cell_type": "code", "source": ["%matplotlib inline\n", "!pip install x\n", HEAD]}]
    cells += [
        {"cell_type": "markdown", "source": "It's here"},
        {"cell_type": "code", "source": SCRIPTS["top level"]},
    ]
    (tmp_path / "train.ipynb").write_text(json.dumps({"cells": cells}))
    assert_computes(read_file("model.pth", model="train.ipynb:Net"), model)


def test_the_process_is_left_as_it_was(train, tmp_path):
    model = train(SCRIPTS["top level"])
    meddling = (
        "import os, sys\nos.environ['MEDDLED'] = '1'\nsys.path.append('x')\nos.chdir('..')\nsys.exit()\n"
    )
    meddling += "torch.manual_seed(5)\ntorch.set_default_dtype(torch.float64)\nwhile True:\n    pass\n"
    (tmp_path / "train.py").write_text(HEAD + meddling + SCRIPTS["top level"])
    random, path = torch.get_rng_state(), list(sys.path)
    assert_computes(read_file("model.pth", model="train.py:Net"), model)
    assert "MEDDLED" not in os.environ and sys.path == path and torch.equal(random, torch.get_rng_state())


def test_the_note_shows_how_the_module_was_built(train):
    train(SCRIPTS["argparse"])
    (note,) = [note for note in read_file("model.pth", model="train.py:Net").notes if "Built" in note]
    assert "hidden=7, outputs=3, layers=3, both=True, pool='mean'" in note and "gave hidden=7" in note


def test_the_checkpoints_hyperparameters_come_before_the_scripts_and_the_users_before_both(train):
    model = train(NET + "model = Net(4, 6, 3)" + SAVE)
    torch.save({"state_dict": model.state_dict(), "hyper_parameters": {"pool": "mean"}}, "model.pth")
    assert_computes(read_file("model.pth", model="train.py:Net", model_args={"pool": "last"}), model)
    assert_computes(
        read_file("model.pth", model="train.py:Net", model_args=[4, 6, 3, 1, False, "last"]), model
    )
    model.pool = "mean"
    assert_computes(read_file("model.pth", model="train.py:Net"), model)


SPLIT = """
class Net(nn.Module):
    def __init__(self, raw, squashed):
        super().__init__()
        self.raw, self.gru = raw, nn.GRU(raw + squashed, 6, batch_first=True)
    def forward(self, x):
        return self.gru(torch.cat([x[..., : self.raw], x[..., self.raw :].tanh()], -1))[0]
"""


@pytest.mark.parametrize(
    ("script", "given"),
    [
        (NET + DATA + "model = Net(4, 6, 3, pool='mean' if len(X) > 5 else 'last')", {"pool": "mean"}),
        (NET + "other, model = Net(4, 6, 3), Net(4, 6, 3, pool='mean')", {"pool": "mean"}),
        (
            DATA + "top = len(X)\n" + NET.replace("gru(x)", "gru(x / top)") + "model = Net(4, 6, 3)",
            {"top": 10},
        ),
        (
            NET + "import sys\nmodel = Net(4, 6, 3, pool='mean' if sys.argv[2] == 'x' else 'last')",
            {"pool": "mean"},
        ),
        (NET + DATA + "model = Net(4, 6, 3, **{'pool': 'mean' for _ in X})", {"pool": "mean"}),
        (SPLIT + DATA + "model = Net(len(X) - 9, X.shape[2] - 1)", {"raw": 1}),
    ],
    ids=[
        "from data",
        "built two ways",
        "a global",
        "from the command line",
        "unpacked",
        "only their sum shows",
    ],
)
def test_a_value_that_nothing_tells_is_asked_for_and_never_guessed(train, script, given):
    model = train(script + SAVE)
    message = refusal("model.pth", model="train.py:Net")
    assert "--model-args" in message and f"'{next(iter(given))}'" in message
    assert_computes(read_file("model.pth", model="train.py:Net", model_args=given), model)


@pytest.mark.parametrize(
    ("drawn", "use"),
    [
        ("torch.randn(4, 4)", "x @ self.mix"),
        ("[nn.Linear(4, 4)]", "self.mix[0](x)"),
        ("{'a': nn.Parameter(torch.randn(4))}", "x * self.mix['a']"),
        ("np.random.rand(4)", "x * torch.tensor(self.mix).float()"),
        ("random.random()", "x * self.mix"),
        ("torch.randint(4, (99,))", "x[..., self.mix[:4]]"),
    ],
)
def test_random_numbers_that_were_not_saved_are_refused(train, drawn, use):
    net = "import random, numpy as np" + NET.replace("self.drop,", f"self.mix = {drawn}\n        self.drop,")
    if "randint" not in drawn:
        model = train(net + "model = Net(4, 6, 3)" + SAVE)
        assert_computes(read_file("model.pth", model="train.py:Net"), model, sequences())
    train(net.replace("gru(x)", f"gru({use})") + "model = Net(4, 6, 3)" + SAVE)
    assert "draws mix at random" in refusal("model.pth", model="train.py:Net")


def test_a_layer_outside_the_module_is_refused_if_forward_runs_it(train):
    net = "front = nn.Linear(4, 4)" + NET
    model = train(net + "model = Net(4, 6, 3)" + SAVE)
    assert_computes(read_file("model.pth", model="train.py:Net"), model)
    train(net.replace("gru(x)", "gru(front(x))") + "model = Net(4, 6, 3)" + SAVE)
    assert "the layer at train.py:3 at random" in refusal("model.pth", model="train.py:Net")


@pytest.mark.parametrize("script", ["", "model = Net(4, 6, 3)"], ids=["class alone", "built otherwise"])
def test_a_pickled_module_keeps_its_own_attributes(train, tmp_path, monkeypatch, script):
    held = """self.mix, self.act, self.mean, self.gains = torch.randn(4), nn.LeakyReLU(), 0, {"x": 1}
        self.register_buffer("shift", torch.zeros(4), persistent=False)
        self.drop,"""
    x = "(x - torch.tensor(self.mean)) * self.mix * self.gains['x'] + self.shift"
    net = NET.replace("self.drop,", held).replace("self.gru(x)[0]", f"self.act(self.gru({x})[0])")
    model = train(net + "model = Net(4, 6, 3)" + SAVE)
    (tmp_path / "train.py").write_text(HEAD + net + script)
    monkeypatch.setattr(sys.modules["__main__"], "Net", type(model), raising=False)
    type(model).__module__ = "__main__"
    model.pool, model.act.negative_slope = "mean", 0.5
    model.mean, model.gains["x"], model.shift = torch.rand(4).numpy(), 2.0, torch.ones(4)
    torch.save(model, "whole.pth")
    assert_computes(read_file("whole.pth", model="train.py:Net"), model)
    model.act = torch.nn.Tanh()
    torch.save(model, "whole.pth")
    assert "'act' is a Tanh" in refusal("whole.pth", model="train.py:Net")


def test_a_module_that_a_trainer_holds_under_its_variables_name(train):
    holder = """
class Holder(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.model = inner
    def forward(self, x):
        return self.model(x)
model = Holder(Net(4, 6, 3, pool="mean"))"""
    model = train(NET + holder + SAVE)
    assert_computes(read_file("model.pth", model="train.py:Net"), model)


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        ("train.py", {}, "as in train.py:Net"),
        ("absent.py:Net", {}, "Cannot read"),
        ("model.pth:Net", {}, "not valid Python"),
        ("train.py:net", {}, "Give one of: Net"),
        ("train.py:main", {}, "trains or saves"),
        ("train.py:parse", {}, "gives a Namespace"),
        ("train.py:Lit", {}, "No module named 'no_such_trainer'"),
        ("train.py:Net", {"hiden": 3}, "has hiden, but"),
        ("train.py:Net", [1] * 9, "has 9 values"),
        ("train.py:Net", {"hidden": "many"}, "failed with TypeError"),
    ],
)
def test_a_bad_request_is_named(train, tmp_path, model, arguments, cause):
    train(NET + "model = Net(4, 6, 3)" + SAVE)
    more = "import no_such_trainer as pl\nclass Lit(pl.Module):\n    pass\nimport argparse\n"
    more += (
        "def parse():\n    return argparse.Namespace()\ndef main():\n    model = Net(4, 6, 3)\n   " + SAVE[:1]
    )
    (tmp_path / "train.py").write_text(HEAD + NET + more + "    " + SAVE[1:])
    before = contents(tmp_path)
    assert cause in refusal("model.pth", model=model, model_args=arguments)
    assert contents(tmp_path) == before


OPTIONS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--hidden", type=int, default=64)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--pool", default="last")
args = parser.parse_args(["--hidden", "6", "--pool", "mean"])
model = Net(4, args.hidden, 3, pool=args.pool)
"""


def test_a_default_that_leaves_no_trace_in_the_checkpoint_is_asked_for(train):
    model = train(NET + OPTIONS + SAVE)
    assert offered() == [{"pool": "last"}, {"pool": "mean"}]
    assert_computes(read_file("model.pth", model="train.py:Net", model_args={"pool": "mean"}), model)


ACTIVATED = """
import argparse
class Net(nn.Module):
    def __init__(self, act=nn.ReLU, scale=1.0, skip=True, cell="GRU", batch_first=True):
        super().__init__()
        self.rnn = getattr(nn, cell)(4, 4, batch_first=batch_first)
        self.act, self.scale, self.skip = act(), scale, skip

    def forward(self, x):
        y = self.act(self.rnn(x)[0]) * self.scale
        return y + x if self.skip else y
parser = argparse.ArgumentParser()
parser.add_argument("--opt", {})
args = parser.parse_args([])
"""
OPEN = {
    "a class by name": ("default='ReLU'", "model = Net(getattr(nn, args.opt))", "ReLU"),
    "a table": ("default='a'", "model = Net({'a': nn.ReLU, 'b': nn.Tanh}.get(args.opt, nn.ReLU))", "a"),
    "a branch": ("default='a'", "model = Net(nn.Tanh if args.opt == 'b' else nn.ReLU)", "a"),
    "no default": ("type=float", "model = Net(scale=args.opt or 1.0)", None),
    "a list": ("type=int, nargs='+', default=[2]", "model = Net(scale=args.opt[0])", [2]),
    "a number in quotes": ("type=int, default='2'", "model = Net(scale=args.opt)", 2),
    "a flag as a number": ("type=int, default=1", "model = Net(skip=bool(args.opt))", 1),
    "an attribute": ("type=float, default=2.0", "model = Net()\nmodel.scale = args.opt", 2.0),
    "a global function": (
        "action='store_true'",
        "ACT = torch.tanh if args.opt else torch.relu\nclass Net(Net):\n"
        "    def forward(self, x): return ACT(super().forward(x))\nmodel = Net()",
        False,
    ),
    "a closure": (
        "type=float, default=2.0",
        "def times(by): return lambda: lambda x: x * by\nmodel = Net(times(args.opt))",
        2.0,
    ),
    "the layout": ("action='store_true'", "model = Net(batch_first=args.opt)", False),
    "all at once": ("dest='scale', type=float, default=2.0", "model = Net(**vars(args))", 2.0),
}
SETTLED = {
    "the cell": ("default='GRU'", "model = Net(cell=args.opt)"),
    "another network": ("default='a'", "if args.opt == 'a':\n    model = Net(scale=2.0)"),
    "a name for the run": ("default='first'", "model = Net()\nmodel.title = args.opt"),
}


@pytest.mark.parametrize(("option", "call", "default"), OPEN.values(), ids=OPEN)
def test_every_kind_of_option_that_changes_the_network_is_asked_for(train, option, call, default):
    model = train(ACTIVATED.format(option) + call + SAVE)
    given = offered()[0]
    assert [*given.values()] == [default]
    assert_computes(read_file("model.pth", model="train.py:Net", model_args=given), model)


@pytest.mark.parametrize(("option", "call"), SETTLED.values(), ids=SETTLED)
def test_an_option_that_cannot_have_changed_the_network_is_not(train, option, call):
    model = train(ACTIVATED.format(option) + call + SAVE)
    assert_computes(read_file("model.pth", model="train.py:Net"), model)


def test_the_defaults_of_a_function_that_a_launcher_calls_are_not_trusted(train):
    main = "def main(pool='last'):\n    global model\n    model = Net(4, 6, 3, pool=pool)\n"
    train(NET + main + "import threading\nthreading.Thread(target=main, args=['mean']).run()" + SAVE)
    assert offered() == [{"pool": "last"}, {"pool": "mean"}]


def test_what_a_script_changes_inside_its_module_is_kept(train):
    outer = """
class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.gains = Net(4, 6, 3), {"out": 1.0}
        self.tail = nn.Sequential(nn.LeakyReLU(), nn.Identity())

    def forward(self, x):
        return self.tail(self.inner(x)) * self.gains["out"]
model = Outer()
model.tail[0].negative_slope = 0.5
model.tail[-1] = nn.Sigmoid()
model.gains["out"] = 3.0
model.inner.pool = "mean"
model.inner.gru = model.inner.gru.float()
model.inner.drop = nn.Tanh()
model.inner.fc.weight.data = torch.randn(3, 6)
model.inner.fc.bias = nn.Parameter(torch.randn(3))
model.inner.gru.weight_ih_l0.requires_grad = False
model.inner.gru.flatten_parameters()
"""
    model = train(NET + outer + SAVE)
    assert_computes(read_file("model.pth", model="train.py:Outer"), model)
