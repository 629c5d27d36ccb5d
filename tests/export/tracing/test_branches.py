"""A source that changes course at some size is refused, and one that only looks at its sizes is not."""

import itertools
import math
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from edge_gru_kernels.errors import EdgeGruError
from followed import assert_same, follow, network, noise, outputs
from graph_runs import assert_outputs, read_graph, run_graph
from onnx_models import from_torch


def net(forward, keep=300):
    layers = {"gru": nn.GRU(4, 6, batch_first=True), "cell": nn.GRUCell(4, 6), "bn": nn.BatchNorm1d(6)}
    layers["both"] = nn.GRU(4, 3, batch_first=True, bidirectional=True)
    return network(
        forward,
        **layers,
        keep=keep,
        seconds=3000.0,
        special={keep: True},
        config={"limits": [np.int64(keep)]},
    )


def changing(condition):
    return lambda self, x: self.gru(-x if condition(self, x) else x)[0].mean(1)


CONDITIONS = {
    "one sequence": lambda self, x: x.size(0) == 1,
    "large batch": lambda self, x: len(x) > self.keep,
    "attribute": lambda self, x: x.size(1) > self.keep,
    "nested setting": lambda self, x: self.config["limits"][0] <= x.shape[1],
    "one length": lambda self, x: x.size(1) == self.keep,
    "one step": lambda self, x: x.size(1) < 2,
    "seconds": lambda self, x: x.size(1) / 100 > 2.5,
    "product": lambda self, x: x.numel() > 3000,
    "int": lambda self, x: int(x.size(1)) > self.keep,
    "len": lambda self, x: len(x.unbind(1)) > self.keep,
    "chunks": lambda self, x: math.ceil(float(x.size(1)) / 100) > 3,
    "multiple": lambda self, x: not x.size(1) % self.keep,
    "after a stride": lambda self, x: x[:, ::16].size(1) > 20,
    "both": lambda self, x: len(x) == 1 and x.size(1) > self.keep,
    "float on the left": lambda self, x: self.seconds < x.size(1),
    "tensor": lambda self, x: x.size(1) > torch.ones(()) * 3000,
    "through math": lambda self, x: math.sqrt(x.size(1)) > 40,
    "set": lambda self, x: x.size(1) in {300, 400},
    "dict": lambda self, x: self.special.get(x.size(1)),
    "constant float on the left": lambda self, x: 0.01 * x.size(1) > 28,
    "logarithm": lambda self, x: math.log2(len(x)) > 8.5,
    "NumPy's logarithm": lambda self, x: np.log2(len(x)).astype(int) > 7,
    "NumPy's minimum of the batch": lambda self, x: np.minimum(len(x), self.keep) - np.array(len(x)),
    "NumPy's array of the batch": lambda self, x: (np.arange(len(x)) > self.keep).any(),
    "NumPy's number": lambda self, x: np.float32(len(x)) > self.keep,
    "list of the batch": lambda self, x: ([0] * len(x))[self.keep :],
    "band": lambda self, x: 300 < x.size(1) < 310,
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_branch_on_a_size_is_found(name):
    with pytest.raises(EdgeGruError, match="could not be followed exactly"):
        follow(net(changing(CONDITIONS[name])), noise(2, 12, 4))
    assert not {"len", "int", "float"} & globals().keys()


def test_an_examples_batch_is_not_taken_for_features_to_get_round_a_branch():
    module = network(
        LIMITED["batch norm above one"], gru=nn.GRU(1, 6, batch_first=True), bn=nn.BatchNorm1d(6)
    )
    with pytest.raises(EdgeGruError, match="could not be followed exactly"):
        follow(module, noise(2, 12, 1))


def restarts(self, x):
    h, steps = None, []
    for t, frame in enumerate(x.unbind(1)):
        steps.append(h := self.cell(frame, None if t == self.keep else h))
    return torch.stack(steps, 1)


def stops(self, x):
    h = None
    for t in range(x.size(1)):
        if t >= self.keep:
            break
        h = self.cell(x[:, t], h)
    return h


def counts(self, x):
    h = None
    for done, frame in zip(itertools.count(), x.unbind(1), strict=False):
        h = h if done > self.seconds else self.cell(frame, h)
    return h


def clamps(self, x, lengths):
    return self.gru(pack_padded_sequence(x, lengths.clamp(max=self.keep), True, False))[1]


LIMITED = {
    "batch norm above one": lambda self, x: self.bn(h) if len(h := self.gru(x)[1][0]) > 1 else h,
    "min": lambda self, x: self.gru(x[:, : min(x.size(1), self.keep)])[0][:, -1],
    "split": lambda self, x: torch.cat([self.gru(part)[0] for part in x.split(self.keep, 1)], 1),
    "range": lambda self, x: torch.cat(
        [self.gru(x[:, t : t + self.keep])[0] for t in range(0, x.size(1), self.keep)], 1
    ),
    "positions": lambda self, x: self.gru(x * (torch.arange(x.size(1)) < self.keep)[:, None])[0],
    "restarts": restarts,
    "stops": stops,
    "counts": counts,
    "clamps": clamps,
}


@pytest.mark.parametrize("name", LIMITED)
def test_a_limit_that_only_other_sizes_reach_is_found(name):
    with pytest.raises(EdgeGruError, match="could not be followed exactly"):
        follow(net(LIMITED[name]))


SECONDS, RATE = 30, 100


def recent(steps):
    return steps[-SECONDS * RATE :]


def queued(self, steps):
    self.queue.clear()
    self.queue.extend(steps)
    return self.queue


# None names its limit, 3,000, as a number.
CUTS = {
    "product of globals, in a helper": lambda self, steps: recent(steps),
    "product in a configuration": lambda self, steps: steps[: self.sound.seconds * self.sound.rate],
    "queue": queued,
    "zip": lambda self, steps: [step for step, _ in zip(steps, self.table, strict=False)],
    "islice": lambda self, steps: [*itertools.islice(steps, len(self.table))],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CUTS)
def test_a_limit_on_a_python_list_is_found(name):
    module = net(changing(lambda self, x: len(CUTS[name](self, [0] * x.size(1))) != x.size(1)))
    module.sound, module.queue = SimpleNamespace(seconds=30, rate=100), deque(maxlen=3000)
    module.table = [1.0] * 3000
    with pytest.raises(EdgeGruError, match=r"could not be followed exactly.* 3\d\d\d steps"):
        follow(module, noise(2, 12, 4))
    assert (type(RATE), type(module.sound.rate), type(np)) == (int, int, type(math))


@pytest.mark.parametrize(
    ("cut", "steps"),
    [(lambda steps: steps[:3000], 3750), (lambda steps: [*itertools.islice(steps, 240)], 300)],
)
def test_a_limit_on_a_list_may_be_written_in_place(cut, steps):
    module = net(changing(lambda self, x: len(cut([0] * x.size(1))) != x.size(1)))
    with pytest.raises(EdgeGruError, match=f"could not be followed exactly.* {steps} steps"):
        follow(module, noise(2, 12, 4))


def test_a_limit_on_a_list_beyond_what_can_be_checked_is_refused():
    with pytest.raises(EdgeGruError, match=r"may cut a list.*would take too long"):
        follow(net(changing(lambda self, x: ([0] * x.size(1))[self.keep :]), 10**6), noise(2, 12, 4))


def test_a_large_number_beside_slices_of_tensors_and_layers_is_no_limit():
    def forward(self, x):
        y, h = self.gru(x)
        for layer, gain in zip(self.stack[: self.depth], [1, 2], strict=True):
            y = layer(y) * gain
        return y.mean(1) * np.sqrt(self.keep).item() / math.sqrt(x.shape[-1:][0]) + h[-self.depth :][0]

    stack = nn.ModuleList(nn.Linear(6, 6) for _ in range(3))
    module = network(forward, gru=nn.GRU(4, 6, batch_first=True), stack=stack, depth=2, keep=10**6)
    module.keep, x = 10**6, noise(3, 40, 4)
    np.testing.assert_allclose(outputs(follow(module), x)[0], module(x).detach(), atol=1e-3)


LAST_STEPS = {
    "input": lambda self, x: self.gru(x[:, x.size(1) - self.keep :])[0].mean(1),
    "output": lambda self, x: self.gru(x)[0][:, x.shape[1] - self.keep : x.shape[1]],
    "all but the last": lambda self, x: self.gru(x)[0][:, x.size(1) - self.keep : x.size(1) - 1].mean(1),
    "narrow": lambda self, x: self.gru(x)[0].narrow(1, x.size(1) - self.keep, self.keep).mean(1),
}


@pytest.mark.parametrize(("name", "keep"), [*itertools.product(LAST_STEPS, [3, 10]), ("input", 200)])
def test_a_slice_from_the_length_less_a_constant_takes_the_last_steps(name, keep):
    module = net(LAST_STEPS[name], keep)
    source = follow(module, noise(2, keep + 5, 4))
    for x in (noise(1, keep, 4), noise(3, 2 * keep + 40, 4)):
        assert_same(outputs(source, x), module(x))
    assert not source.graph.inputs[0].node.clock.required
    if name in ("input", "output"):  # just below, the others fail or give NaN in PyTorch
        assert source.fewest_steps == keep


def test_a_slice_that_cannot_wrap_around_takes_any_length():
    module = net(lambda self, x: self.gru(x[:, max(x.size(1) - self.keep, 0) :])[0].mean(1), 10)
    source = follow(module)
    assert not source.fewest_steps
    for x in (noise(1, 4, 4), noise(3, 50, 4)):
        assert_same(outputs(source, x), module(x))


@pytest.mark.slow
def test_a_distant_limit_is_checked_too():
    with pytest.raises(EdgeGruError, match="with 20002 steps"):
        follow(net(changing(CONDITIONS["attribute"]), 16_000), noise(2, 12, 4))


def test_a_limit_beyond_what_can_be_checked_is_refused():
    with pytest.raises(EdgeGruError, match="1,000,000 steps would take too long"):
        follow(net(changing(CONDITIONS["attribute"]), 10**6), noise(2, 12, 4))


def ordinary(self, x):
    if x.dim() == 2:
        x = x[None]
    batch, steps, features = x.shape
    assert isinstance(steps, int) and 0 < steps <= self.keep and x.shape == (batch, steps, 4)
    if features != self.gru.input_size or steps > 10**9:
        raise ValueError
    h = torch.zeros(1, int(batch), 6) + torch.zeros(1, dtype=float).float()
    y = self.gru(x[:, : min(steps, self.keep)], h)[0].reshape(batch * steps, -1)
    y = y.view(batch, steps, 6)[range(batch), steps - 1]
    return y if batch > 1 else y.clone()


def test_assertions_and_branches_that_change_nothing_are_followed():
    module = net(ordinary)
    for x in (noise(1, 5, 4), noise(3, 300, 4)):
        assert_same(outputs(follow(module), x), module(x))


def on_length(x):
    return -x if x.size(1) > 400 else x


def on_batch(x):
    return -x if x.size(0) > 50 else x


def nested(x):
    if x.size(0) > 0:
        x = -x if x.size(1) > 400 else x + 0
    return x


BRANCHES = {
    "length": on_length,
    "batch": on_batch,
    "nested": nested,
    "slice": lambda x: x[:, x.size(1) - 400 :],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_in_an_onnx_file_is_found(name, tmp_path):
    branch = BRANCHES[name] if name == "slice" else torch.jit.script(BRANCHES[name])
    module = net(lambda self, x: self.gru(branch(x))[0].mean(1))
    with pytest.raises(EdgeGruError, match="could not be followed exactly"):
        read_graph(from_torch(module, [noise(2, 9, 4)], tmp_path))


MIXING = {
    "mean of the batch": lambda self, x: self.gru(x + x.mean(0))[0],
    "states viewed": lambda self, x: self.both(x)[1].view(x.size(0), -1),
    "softmax over the batch": lambda self, x: self.gru(x)[0] * self.gru(x)[0].softmax(0),
}


@pytest.mark.parametrize("name", MIXING)
def test_a_file_frozen_at_one_sequence_takes_no_batch_if_its_source_mixes_them(name, tmp_path):
    module, x = net(MIXING[name]), noise(1, 9, 4)
    graph = read_graph(from_torch(module, [x], tmp_path, open_axes=()))
    assert graph.inputs[0].axes == ("batch", 1, "time", 4)  # the file's own batch stays at one
    assert_outputs([run_graph(graph, x.numpy()[None])[0].ravel()], [module(x).detach().numpy().ravel()])
