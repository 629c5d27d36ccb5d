"""Scripts that change their module, or what builds it. Really running each gives the expected values."""

import json
import runpy
import sys
import types

import pytest
import torch

import edge_gru
from edge_gru_export.undecided import Undecided
from saved_networks import assert_computes, read_file, sequences

NET = """
import copy, json, torch
from torch import nn
import torch.nn.functional as F
GAIN = 1.0
class Net(nn.Module):
    def __init__(self, pool="last", steps=(), **others):
        super().__init__()
        self.gru, self.fc, self.act = nn.GRU(4, 6, batch_first=True), nn.Linear(6, 3), nn.LeakyReLU()
        self.pool, self.scale, self.gains, self.shift = pool, GAIN, [1.0, *steps], None
        self.losses = []
    def set_scale(self, scale):
        self.scale = scale
    def forward(self, x):
        out = self.act(self.gru(x * self.scale * self.gains[-1])[0])
        out = out if self.shift is None else F.relu(out)
        return self.fc(out.mean(1) if self.pool == "mean" else out[:, -1])
saved = json.load(open("c.json"))
yes = saved["yes"]
"""
SAVE = "\ntorch.save(net.state_dict(), 'm.pth')\n"
STEP = "net(torch.randn(2, 5, 4)).sum().backward()"
MEAN, TRIPLE = {"pool": "mean"}, {"scale": 3.0}

FOLLOWED = {
    "a method": "net = Net()\nnet.set_scale(3.0)",
    "a method under another name": "net = Net()\ntune = getattr(net, 'set_scale')\ntune(3.0)",
    "setattr": "net = Net()\nsetattr(net, 'pool', 'mean')",
    "a helper": "def tune(m, by):\n    m.act.negative_slope = by\nnet = Net()\ntune(net, 0.5)",
    "an alias": "net = Net()\nact = net.act\nact.negative_slope = 0.5",
    "a list of modules": "nets = [Net()]\nfor net in nets:\n    net.scale = 3.0",
    "a table of settings": "class C: pool = 'last'\nc = C()\n"
    "for k, v in {'pool': 'mean'}.items(): setattr(c, k, v)\nnet = Net(c.pool)",
    "a global set by a function": "def setup():\n    global POOL\n    POOL = 'mean'\n"
    "def main():\n    global net\n    setup()\n    net = Net(POOL)\nPOOL = 'last'\nmain()",
    "a list under two names": "a = [2.0]\nb = a\nb += [3.0]\nnet = Net(steps=a)",
    "a base class's constructor": "class A:\n    def __init__(self): self.pool = 'mean'\n"
    "class B(A):\n    pool = 'last'\n    def __init__(self): super().__init__()\nnet = Net(B().pool)",
    "a patched class": "old = Net.forward\nNet.forward = lambda self, x: old(self, x) * 2\nnet = Net()",
    "a decorator": "def doubled(f):\n    def run(*args): return 2 * f(*args)\n    return run\n"
    "class Net(Net):\n    @doubled\n    def forward(self, x): return self.gru(x)[0]\nnet = Net()",
    "a wrapper's constructor": "class Outer(nn.Module):\n    def __init__(self, inner):\n"
    "        super().__init__()\n        inner.scale = 3.0\nnet = Net()\nOuter(net)",
    "a layer changed before use": "act = nn.LeakyReLU()\nact.negative_slope = 0.5\n"
    "net = Net()\nnet.act = act",
    "a call in a failing expression": "net = Net()\nprint(f\"{saved['yes']:d} {net.set_scale(3.0)}\")",
    "a call with unknown keywords": "def tune(m, **rest): m.scale = 3.0\nnet = Net()\ntune(net, **saved)",
    "an import with a fallback": "try:\n    from absent import tanh\nexcept ImportError:\n"
    "    from torch.nn import Tanh as tanh\nnet = Net()\nnet.act = tanh()",
    "an earlier class that does not fit": "first = Net()\n"
    + NET[NET.index("class") :].replace("6", "7").replace("[:, -1]", ".amax(1)")
    + "net = Net()",
    "a class run twice": "net = Net('mean')\n" + NET[NET.index("class") :],
    "training": f"""
import logging, time
from tqdm import tqdm
def init(m):
    if isinstance(m, nn.Linear):
        nn.init.xavier_uniform_(m.weight)
        m.bias.data.fill_(0.1)
class Stopper:
    def __init__(self): self.best = None
    def __call__(self, loss, model): self.best = copy.deepcopy(model.state_dict())
def timed(f):
    def run(*args, **kwargs):
        start = time.time()
        return f(*args, **kwargs)
    return run
@timed
def train(net, loader, config):
    optimizer, stopper = torch.optim.Adam(net.parameters(), lr=config["lr"]), Stopper()
    for epoch in range(2):
        net.train()
        for x in tqdm(loader, disable=True):
            net.zero_grad()
            {STEP}
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            net.losses.append(epoch)
        stopper(0, net)
        if not yes:
            break
    net.load_state_dict(stopper.best)
    return net.eval()
@torch.no_grad()
def evaluate(model):
    return model(torch.randn(1, 5, 4)).argmax(), sum(p.numel() for p in model.parameters())
config = dict(pool="mean", lr=0.1)
logging.getLogger().info(config)
json.dumps(config)
try:
    for fold in range(saved["yes"]):
        net = Net(config["pool"]).to("cpu")
        net.scale = 2.0
        net.apply(init)
        for name, p in net.named_parameters():
            p.requires_grad = True
        net.gru.flatten_parameters()
        print(net, net.fc.weight.shape, evaluate(net))
        train(net, torch.utils.data.DataLoader(torch.zeros(2, 5, 4)), config)
        best = copy.deepcopy(net)
except KeyboardInterrupt:
    print("stopped")
""",
    "sizes put into a configuration from a file": "import types\nc = types.SimpleNamespace(**saved)\n"
    "net = Net('mean', config=c)\nc.hidden_size = 6",
    "a trainer's metrics": "class Net(Net):\n    def __init__(self):\n        super().__init__()\n"
    "        self.metric = nn.Identity()\n    def training_step(self, x): self.metric.update(x)\nnet = Net()",
    "built by another module": "class Outer(nn.Module):\n    def __init__(self, pool):\n"
    "        super().__init__()\n        self.inner = Net(pool)\nnet = Outer('mean').inner",
    "a trainer": "import lightning\nnet = Net('mean')\nlightning.Trainer(max_epochs=2).fit(net)",
    "a logger that is handed on": "import logging, trainers\ndef show(log, net): log.info(net)\n"
    "net = Net('mean')\nshow(logging.getLogger() if yes else None, net)",
}
ASKED = {
    "a method": ("net = Net()\nnet.set_scale(saved['scale'])", TRIPLE),
    "setattr from a file": (
        "class C: pool = 'last'\nc = C()\nfor k, v in saved.items(): setattr(c, k, v)\nnet = Net(c.pool)",
        MEAN,
    ),
    "a missing import": (
        "try:\n    import absent\n    POOL = 'last'\nexcept ImportError:\n    POOL = 'mean'\nnet = Net(POOL)",
        MEAN,
    ),
    "a condition": ("net = Net()\nif yes:\n    net.scale = 3.0", TRIPLE),
    "through a wrapper": (
        "class Outer(nn.Module):\n    def __init__(self, inner):\n        super().__init__()\n"
        "        self.inner = inner\n    def forward(self, x): pass\n"
        "net = Net()\nOuter(net).inner.scale = 3.0",
        TRIPLE,
    ),
    "a module that was not seen built": (
        "net = eval(saved['pool'][:0] + 'Net()')\nnet.scale = 3.0",
        {**TRIPLE, "pool": "last", "steps": []},
    ),
    "a launcher's keywords": (
        "import threading\nclass C: pool = 'last'\ndef main(**given):\n    global net\n"
        "    for k, v in given.items(): setattr(C, k, v)\n    net = Net(C.pool)\n"
        "threading.Thread(target=main, kwargs=saved).run()",
        MEAN,
    ),
    "a launcher's options": (
        "import click\n@click.command()\n@click.option('--pool', default='mean')\ndef main(pool='last'):\n"
        "    global net\n    net = Net(pool)\nmain(args=[], standalone_mode=False)",
        MEAN,
    ),
    "a test of its type": (
        "class Net(Net):\n    def forward(self, x):\n"
        "        return super().forward(x) * (2 if isinstance(self.shift, float) else 1)\n"
        "net = Net()\nnet.shift = saved['scale']",
        {"shift": 3.0},
    ),
    "nonlocal": (
        "def f():\n    p = 'last'\n    def g():\n        nonlocal p\n        p = 'mean'\n"
        "    if yes: g()\n    return Net(p)\nnet = f()",
        MEAN,
    ),
    "a table's unknown entry": (
        "c = {1: {'p': 'last'}}\nc.get(yes)['p'] = 'mean'\nnet = Net(c[1]['p'])",
        MEAN,
    ),
    "a view of a tensor": ("t = torch.ones(1)\nt[:1].fill_(3)\nnet = Net(steps=[t])", {"steps.0": 3.0}),
    "its list under another name": ("net = Net()\ng = net.gains\ng += [3.0]", {"gains": [3.0]}),
    "a handler": (
        "try:\n    saved['no']\n    p = 'last'\nexcept KeyError:\n    p = 'mean'\nnet = Net(p)",
        MEAN,
    ),
    "a suppressed error": (
        "import contextlib\np = 'mean'\nwith contextlib.suppress(ImportError):\n"
        "    import absent\n    p = 'last'\nnet = Net(p)",
        MEAN,
    ),
    "a function that may give None": (
        "def f():\n    if not yes: return 'mean'\nnet = Net(f())",
        {"pool": None},
    ),
    "another module's constructor": (
        "c = {'p': 'last'}\nclass Other(nn.Module):\n    def __init__(self, c): c['p'] = 'mean'\n"
        "Other(c)\nnet = Net(c['p'])",
        MEAN,
    ),
    "a method of a library's subclass": (
        "import trainers\nclass Mine(trainers.Callback):\n    def go(self):\n"
        "        global GAIN\n        GAIN = 3.0\nMine().go()\nnet = Net()",
        {"GAIN": 3.0},
    ),
    "a short circuit": ("net = Net()\nyes and net.set_scale(3.0)", TRIPLE),
    "a comprehension": ("net = Net()\n[net.set_scale(3.0) for _ in saved]", TRIPLE),
    "an early return": ("def f(m):\n    if not yes: return\n    m.scale = 3.0\nnet = Net()\nf(net)", TRIPLE),
    "a match": ("net = Net()\nmatch saved['pool']:\n    case 'mean': net.scale = 3.0", TRIPLE),
    "a callback": ("net = Net()\nlist(map(lambda by: net.set_scale(by), [3.0]))", TRIPLE),
    "every layer": (
        "net = Net()\nfor m in net.modules():\n    m.negative_slope = 0.5",
        {"negative_slope": 0.5},
    ),
    "apply": ("net = Net()\nnet.apply(lambda m: setattr(m, 'scale', 3.0))", TRIPLE),
    "a lost alias": ("net = Net()\n{True: net}.get(yes).set_scale(3.0)", TRIPLE),
    "a helper under a condition": (
        "c = {'pool': 'last'}\ndef f(d): d['pool'] = 'mean'\nif yes: f(c)\nnet = Net(**c)",
        MEAN,
    ),
    "a dict under two names": ("c = {}\nd = c\nd.update(saved)\nnet = Net(**c)", MEAN),
    "vars": (
        "import argparse\na = argparse.Namespace(pool='last')\nvars(a).update(saved)\nnet = Net(a.pool)",
        MEAN,
    ),
    "globals": ("pool = 'last'\nglobals().update(saved)\nnet = Net(pool)", {"pool": "mean", "GAIN": 1.0}),
    "exec": ("pool = 'last'\nexec('pool = \"mean\"')\nnet = Net(pool)", {"pool": "mean", "GAIN": 1.0}),
    "a strange package": (
        "import trainers\nc = {'pool': 'last'}\ntrainers.adapt(c)\nnet = Net(c['pool'])",
        MEAN,
    ),
    "a list": ("s = [1.0]\nif yes: s.append(3.0)\nnet = Net(steps=s)", {"steps": [3.0]}),
    "the module's list": ("net = Net()\nnet.gains.append(3.0)", {"gains": [3.0]}),
    "a loop's last pass": (
        "by = 1.0\nfor _ in range(2):\n    net = Net(steps=[by])\n    by = 3.0",
        {"steps": [3.0]},
    ),
    "a global that is used again": ("GAIN = 3.0\nnet = Net()\nGAIN = 1.0", {"GAIN": 3.0}),
    "a change after saving": ("net = Net()" + SAVE + "net.scale = 3.0", TRIPLE),
    "a copy": ("other = Net()\nnet = copy.deepcopy(other)\nnet.scale = 3.0", TRIPLE),
    "a test for None": ("net = Net()\nnet.shift = saved.get('shift')", {"shift": None}),
    "the environment": ("import os\nnet = Net('last' if 'NO_SUCH' in os.environ else 'mean')", MEAN),
    "a trainer's hook": (
        "import lightning\nclass Net(Net):\n    def on_train_end(self): self.scale = 3.0\n"
        "net = Net()\nlightning.Trainer().fit(net)",
        TRIPLE,
    ),
    "a trainer's callback": (
        "import lightning\nclass Boost:\n    def on_fit_end(self, trainer, module): module.scale = 3.0\n"
        "trainer = lightning.Trainer(callbacks=[Boost()])\nnet = Net()\ntrainer.fit(net)",
        TRIPLE,
    ),
    "a method of a strange package's object": (
        "import trainers\nc = {'pool': 'last'}\ntrainers.Tool().adapt(c)\nnet = Net(c['pool'])",
        MEAN,
    ),
    "a strange package's constructor": (
        "import trainers\nc = {'pool': 'last'}\ntrainers.Task(c)\nnet = Net(c['pool'])",
        MEAN,
    ),
    "forward() in training": (
        "class Net(Net):\n    def forward(self, x):\n        if self.training: self.scale = 3.0\n"
        f"        return super().forward(x)\nnet = Net()\n{STEP}",
        TRIPLE,
    ),
    "a class defined twice": (
        "net = Net()" + SAVE + NET[NET.index("class") :].replace("[:, -1]", ".amax(1)") + "other = Net()",
        {"Net": "train.py:6"},
    ),
}
STOPPED = {  # at the last line
    "a hook": "net = Net()\nnet.gru.register_forward_pre_hook(lambda m, a: (a[0] * 3,))",
    "hooks on every layer": "net = Net()\nfor m in net.children(): m.register_forward_hook(lambda *a: None)",
    "a strange package": "import trainers\nnet = Net()\ntrainers.adapt(vars(net)) if yes else None",
    "a layer for a strange package": "import trainers\nnet = Net()\ntrainers.adapt_layer(net.act)",
    "a strange object's method": "import trainers\nnet = Net()\ntool = trainers.Tool()\ntool.fit(net)",
    "one that the script has too": "import trainers\nclass Mine:\n    def fit(self, net): pass\n"
    "net = Net()\ntool = trainers.Tool()\ntool.fit(net)",
    "one of two objects": "import lightning, trainers\nnet = Net()\n"
    "tool = trainers.Tool() if yes else lightning.Trainer()\ntool.fit(net)",
    "a layer's unusual method": "net = Net()\nif not yes: net.act.sharpen(2)",
    "attributes from a file": "net = Net()\nfor k, v in saved.items(): setattr(net, k, v)",
    "layers replaced by name": "net = Net()\nfor p in net.modules():\n    for n, m in p.named_children():\n"
    "        if n == 'act': setattr(p, n, nn.Tanh())",
    "its dict": "net = Net()\nnet.__dict__.update(saved)",
    "a layer under a condition": "net = Net()\nif yes: net.act = nn.Tanh()",
    "a patched library": "net = Net()\nF.leaky_relu = F.leaky_relu",
    "exec": "net = Net()\nexec('net.scale = 3.0')",
}


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Really runs the script, with a package that is gone by the time of the export. Gives its module."""
    trainers = types.ModuleType("trainers")
    trainers.adapt = lambda values: values.update(MEAN)
    trainers.adapt_layer = lambda layer: setattr(layer, "negative_slope", 0.5)
    trainers.Task, trainers.Callback = trainers.adapt, object
    trainers.Tool = lambda: types.SimpleNamespace(adapt=trainers.adapt, fit=lambda net: net.set_scale(3.0))

    class Trainer:
        def __init__(self, callbacks=(), **options):
            self.callbacks = callbacks

        def fit(self, net):
            getattr(net, "on_train_end", list)()
            for callback in self.callbacks:
                callback.on_fit_end(self, net)

    def run(script):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "c.json").write_text(json.dumps({"yes": True, **MEAN, **TRIPLE}))
        (tmp_path / "train.py").write_text(NET + script + SAVE)
        torch.manual_seed(0)
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "trainers", trainers)
            patch.setitem(sys.modules, "lightning", types.SimpleNamespace(Trainer=Trainer))
            return runpy.run_path("train.py", run_name="__main__")["net"].eval()

    return run


def read(**given):
    return read_file("m.pth", model="train.py:Net", model_args=given)


def stop():
    with pytest.raises(Undecided) as caught:
        read()
    return caught.value


@pytest.mark.parametrize("script", FOLLOWED.values(), ids=FOLLOWED)
def test_what_the_text_tells_is_followed(train, script):
    net = train(script)
    assert_computes(read(), net)


@pytest.mark.parametrize(("script", "given"), ASKED.values(), ids=ASKED)
def test_a_value_that_passed_over_code_may_change_is_asked_for(train, script, given):
    net = train(script)
    assert any(f"'{name}'" in str(stop()) for name in given)
    assert_computes(read(**given), net)


@pytest.mark.parametrize("script", STOPPED.values(), ids=STOPPED)
def test_a_line_that_may_change_the_module_is_named(train, script):
    train(script)
    assert f"train.py:{len((NET + script).splitlines())} may change the module" in str(stop())


def test_a_network_that_differs_on_a_gpu_is_asked_about(train):
    net = train("net = Net('mean' if torch.cuda.is_available() else 'last')")
    assert [way.options["model_args"]["has_accelerator"] for way in stop().ways] == [False, True]
    net.pool = "mean"
    assert_computes(read(has_accelerator=True), net)


@pytest.mark.parametrize("place", ["x.to(device)", "x.type(Tensor)", "x.cuda() if on_gpu else x"])
def test_a_gpu_that_only_holds_the_numbers_needs_no_option(train, place):
    net = train(
        "on_gpu = torch.cuda.is_available()\ndevice = torch.device('cuda' if on_gpu else 'cpu')\n"
        "Tensor = torch.cuda.FloatTensor if on_gpu else torch.FloatTensor\n"
        f"class Net(Net):\n    def forward(self, x): return self.gru({place})[0]\nnet = Net().to(device)"
    )
    assert_computes(read(), net)


def test_the_user_can_say_that_a_line_changes_nothing(train):
    net = train("net = Net('mean')\nnet.gru.register_forward_hook(lambda *a: None)")
    (way,) = stop().ways
    assert_computes(read(**way.options["model_args"]), net)


OPTION = (
    "import argparse\np = argparse.ArgumentParser()\np.add_argument('--{}', {})\nargs = p.parse_args([])\n"
)


def test_an_option_keeps_what_the_script_computes_from_it(train):
    net = train(OPTION.format("scale", "default=1.5") + "net = Net()\nnet.scale = 2 * args.scale")
    assert_computes(read(**stop().ways[0].options["model_args"]), net)


def test_an_option_that_would_add_a_hook_is_asked_for(train):
    train(
        OPTION.format("hook", "action='store_true'")
        + "net = Net()\nif args.hook: net.register_forward_hook(print)"
    )
    assert stop().ways[0].options == {"model_args": {"hook": False}}


@pytest.mark.parametrize("end", ["", "if __name__ == '__main__':\n    print(Net('last'))"])
def test_arguments_are_not_trusted_where_the_training_is_in_another_file(train, tmp_path, end):
    train("net = Net('mean')")
    (tmp_path / "train.py").write_text(NET + end)
    (never_called,) = stop().ways  # set_scale()
    with pytest.raises(Undecided) as caught:
        read(**never_called.options["model_args"])
    assert [way.options["model_args"]["pool"] for way in caught.value.ways] == ["last", "mean"]


CONFIRMED = {
    "an option": OPTION.format("pool", "default='last'").replace("[]", "['--pool=mean']")
    + "net = Net(args.pool)",
    "a value from a file": "net = Net(saved['pool'])",
    "a condition": ASKED["a condition"][0],
    "a harmless hook": "net = Net()\nnet.gru.register_forward_hook(lambda *a: None)",
    "a class defined twice": ASKED["a class defined twice"][0],
}


@pytest.mark.parametrize("script", CONFIRMED.values(), ids=CONFIRMED)
def test_expected_outputs_settle_what_the_script_leaves_open(train, script):
    net, x = train(script), sequences(16, 9, 4)
    expected = net(x).detach()
    model = edge_gru.export("m.pth", model="train.py:Net", data={"x": x, "expected": expected})
    assert torch.allclose(torch.as_tensor(model.run(x)), expected, atol=0.01)


def test_expected_outputs_do_not_excuse_a_hook_that_matters(train):
    net, x = train(STOPPED["a hook"]), sequences(16, 9, 4)
    with pytest.raises(edge_gru.EdgeGruError, match="may change the module"):
        edge_gru.export("m.pth", model="train.py:Net", data={"x": x, "expected": net(x).detach()})


def test_a_neighbours_configuration_that_the_script_updates_is_asked_for(train, tmp_path):
    net = train("net = Net('mean')")
    (tmp_path / "config.py").write_text("values = {'pool': 'last'}")
    script = "from config import values\nvalues.update(saved)\nnet = Net(values['pool'])"
    (tmp_path / "train.py").write_text(NET + script + SAVE)
    assert "needs 'pool'" in str(stop())
    assert_computes(read(**MEAN), net)


def test_keywords_that_the_constructor_reads_are_not_taken_to_be_absent(train):
    script = "class Net(Net):\n    def __init__(self, **given): super().__init__(given.get('pool', 'last'))\n"
    net = train(script + "net = Net(**saved)")
    (way,) = stop().ways
    assert_computes(read(**way.options["model_args"], **MEAN), net)


def test_no_file_of_the_project_is_written_over(train, tmp_path):
    train("net = Net()")
    (tmp_path / "main.py").write_text("from train import Net\n")
    assert {tmp_path / "main.py", tmp_path / "train.py"} <= read_file("m.pth", model="main.py:Net").files
    with pytest.raises(edge_gru.EdgeGruError, match=r"train\.py"):
        edge_gru.export("m.pth", "train.py", model="main.py:Net")
    assert (tmp_path / "train.py").read_text().startswith(NET)


@pytest.mark.parametrize(
    "member",
    [
        "def __init__(self): super().__init__('mean' if torch.cuda.is_available() else 'last')",
        "def forward(self, x): return self.gru(x)[0] * (2 if torch.cuda.device_count() else 1)",
    ],
)
def test_a_network_that_itself_looks_for_a_gpu_is_asked_about(train, member, monkeypatch):
    net = train(f"class Net(Net):\n    {member}\nnet = Net()")
    assert [way.options["model_args"]["has_accelerator"] for way in stop().ways] == [False, True]
    assert_computes(read(has_accelerator=False), net)
    source, net.pool = read(has_accelerator=True), "mean"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert_computes(source, net)


@pytest.mark.parametrize(
    "body",
    [
        "return self.gru(x, torch.zeros(1, len(x), 6).to('cuda' if torch.cuda.is_available() else 'cpu'))[0]",
        "return self.gru(x.cuda() if torch.cuda.is_available() else x)[0]",
    ],
)
def test_a_forward_that_only_moves_to_a_gpu_needs_no_option(train, body):
    net = train(f"class Net(Net):\n    def forward(self, x): {body}\nnet = Net()")
    assert_computes(read(), net)


def test_an_unfamiliar_function_is_not_trusted_for_its_name(train, monkeypatch):
    package = types.SimpleNamespace(prepare=lambda net: net.set_scale(3.0))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lab_tools", package)
        train("import lab_tools\nnet = Net()\nlab_tools.prepare(net)")
    assert "may change the module" in str(stop())
