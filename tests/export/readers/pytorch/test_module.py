"""Sequence models, as people write their forward()."""

import copy
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from edge_gru_export.graph.nodes import Dense, Gru, Window
from edge_gru_kernels.errors import EdgeGruError
from followed import assert_same, count, follow, network, noise, outputs, randomised


def gru(inputs=4, hidden=6, **options):
    return nn.GRU(inputs, hidden, batch_first=True, **options)


def attend(self, x):
    out, _ = self.gru(x)
    weights = torch.softmax(self.score(out).squeeze(-1), dim=1)
    return self.fc(torch.bmm(weights.unsqueeze(1), out).squeeze(1))


def attend_to_last(self, x):
    out, h = self.gru(x)
    weights = F.softmax(torch.einsum("bth,bh->bt", out, h[-1]) / 6**0.5, -1)
    return torch.einsum("bt,bth->bh", weights, out)


def attend_additively(self, x):
    out, h = self.gru(x)
    query = h[-1].unsqueeze(1).repeat(1, out.size(1), 1)
    energy = torch.tanh(self.mix(torch.cat((query, out), 2))).transpose(1, 2)
    weights = torch.bmm(self.v.repeat(len(x), 1).unsqueeze(1), energy).softmax(2)
    return weights.bmm(out)[:, 0], weights.squeeze(1)


def in_place(self, x):
    out = self.gru(x)[0].clone()
    out += 1
    out[:, :, 0] = 0.5
    out[..., 1:3] *= 2
    return F.relu(out, inplace=True).mul_(3)


def chomped(self, x):
    y = x.transpose(1, 2)
    return self.gru((F.relu(self.wide(y))[:, :, :-4] + y).transpose(1, 2))[0]


def own_start(self, x):
    h0 = torch.zeros(2, x.size(0), 6, device=x.device).requires_grad_()
    out, _ = self.deep(x, h0.detach())
    return self.fc(self.drop(out[:, -1, :]))


def encode_decode(self, x):
    _, h = self.gru(x)
    return self.fc(self.decoder(h[-1].unsqueeze(1).repeat(1, x.size(1), 1), h)[0])


def channels(layer):
    return lambda self, x: self.gru(layer(self, x.permute(0, 2, 1)).permute(0, 2, 1))[0]


def parts():
    return {
        "gru": gru(),
        "deep": gru(num_layers=2, dropout=0.5),
        "both": gru(hidden=3, num_layers=2, bidirectional=True),
        "decoder": gru(6),
        "lstm": nn.LSTM(4, 6, batch_first=True),
        "fc": nn.Linear(6, 2),
        "mix": nn.Linear(12, 6),
        "score": nn.Linear(6, 1),
        "drop": nn.Dropout(),
        "norm": nn.LayerNorm(6),
        "rms": nn.RMSNorm(6),
        "bn": nn.BatchNorm1d(6),
        "bn_in": nn.BatchNorm1d(4),
        "prelu": nn.PReLU(6),
        "conv": nn.Conv1d(4, 4, 3),
        "wide": nn.Conv1d(4, 4, 3, padding=4, dilation=2),
        "v": nn.Parameter(torch.empty(6)),
        "h0": nn.Parameter(torch.empty(1, 1, 6)),
    }


FORWARDS = {
    "own start state": own_start,
    "h_n[-1]": lambda self, x: self.fc(self.deep(x)[1][-1]),
    "h_n squeezed": lambda self, x: self.fc(self.gru(x)[1].squeeze()),
    "h_n viewed": lambda self, x: self.fc(self.gru(x)[1].view(-1, 6)),
    "h_n of all layers": lambda self, x: self.mix(self.deep(x)[1].transpose(0, 1).reshape(len(x), -1)),
    "output and h_n": lambda self, x: self.both(x),
    "last by size": lambda self, x: self.gru(x)[0][:, x.size(1) - 1],
    "last as a slice": lambda self, x: self.fc(self.gru(x)[0][:, -1:, :]),
    "first and other steps": lambda self, x: (y := self.gru(x)[0])[:, 0] + y[:, 2] * y[:, -3],
    "last few steps": lambda self, x: self.fc(self.gru(x)[0][:, -4:]),
    "warm-up cut off": lambda self, x: self.gru(x)[0][:, 2:-1],
    "every other step": lambda self, x: self.gru(x[:, ::2])[0][:, 1:5],
    "differences": lambda self, x: self.gru(x[:, 1:] - x[:, :-1])[0],
    "joined directions": lambda self, x: self.fc(torch.cat(((h := self.both(x)[1])[-2], h[-1]), dim=1)),
    "directions by view": lambda self, x: self.both(x)[1].view(2, 2, -1, 3)[-1].sum(0),
    "summed directions": lambda self, x: (y := self.both(x)[0])[..., :3] + y[..., 3:],
    "last of both directions": lambda self, x: self.fc(self.both(x)[0][:, -1]),
    "flipped": lambda self, x: self.gru(x.flip(1))[0].flip([1]),
    "merged batch and time": lambda self, x: F.log_softmax(
        self.fc(self.bn(self.gru(x)[0].contiguous().view(-1, 6))), dim=1
    ).view(len(x), -1, 2),
    "learned start": lambda self, x: self.gru(x, 4 * self.h0.expand(-1, len(x), -1).contiguous())[0],
    "lstm": lambda self, x: ((r := self.lstm(x))[0], r[1][1][0]),
    "mean and max": lambda self, x: self.mix(torch.cat([(y := self.gru(x)[0]).mean(1), y.max(1)[0]], 1)),
    "min and sum": lambda self, x: (y := self.gru(x)[0]).amin(1) + y.sum(axis=1, keepdims=True)[:, 0],
    "sum over size": lambda self, x: self.gru(x)[0].sum(1) / x.size(1),
    "over features": lambda self, x: (y := self.gru(x)[0]).max(-1).values - y.mean(2),
    "global pools": lambda self, x: (
        F.adaptive_avg_pool1d(y := self.gru(x)[0].mT, 1)
        + F.adaptive_max_pool1d(y, 1)
        + F.max_pool1d(y, y.size(2))
    ).flatten(1),
    "attention": attend,
    "attention to the last state": attend_to_last,
    "additive attention": attend_additively,
    "attention by a vector": lambda self, x: (((y := self.gru(x)[0]) @ self.v).softmax(1)[..., None] * y).sum(
        1
    ),
    "norms": lambda self, x: self.rms(self.norm(self.gru(x)[0])),
    "batch norm over channels": channels(lambda self, y: self.bn_in(y)),
    "unit length": lambda self, x: F.normalize(self.prelu(self.bn(self.gru(x)[0][:, -1]))),
    "skip": lambda self, x: self.fc(self.gru(x)[0]) + x[:, :, [3, 0]],
    "arithmetic": lambda self, x: 1 - 2 / (self.gru((x - 3) / 2)[0] ** 2 + 1).clamp(max=1.2),
    "gated": lambda self, x: F.glu(self.gru(x)[0]),
    "in place": in_place,
    "left padding": channels(lambda self, y: self.conv(F.pad(y, (2, 0))) + y),
    "padding by cat": channels(lambda self, y: self.conv(torch.cat([y.new_zeros(len(y), 4, 2), y], 2)) + y),
    "padding by a value": channels(lambda self, y: self.conv(F.pad(y, (2, 1), value=0.7))),
    "chomp": chomped,
    "chomp by size": channels(lambda self, y: self.wide(y)[..., : y.size(-1)] + y),
    "encoder and decoder": encode_decode,
    "named outputs": lambda self, x: {"scores": self.fc(y := self.gru(x)[0]), "features": y},
    "asserts": lambda self, x: None if torch.isnan(x).any() else self.gru(x)[0],
    "unused result": lambda self, x: (torch.fft.fft(x), self.gru(x)[0])[1],
}


@pytest.mark.parametrize("name", FORWARDS)
def test_graph_matches_the_module_at_other_sizes(name):
    module = network(FORWARDS[name], **parts())
    source = follow(module, noise(2, 9, 4))
    for x in (noise(3, 14, 4), noise(8, 50, 4)):
        expected = module(x)
        assert_same(outputs(source, x), list(expected.values()) if isinstance(expected, dict) else expected)


@pytest.mark.parametrize("name", ["left padding", "padding by cat", "chomp", "chomp by size"])
def test_causal_convolutions_never_look_ahead(name):
    graph = follow(network(FORWARDS[name], **parts())).graph
    assert [node.after for node in graph.nodes if isinstance(node, Window)] == [0]
    assert graph.outputs[0].node.clock == graph.inputs[0].node.clock


ACTIVATIONS = "ReLU ReLU6 LeakyReLU RReLU ELU CELU SELU GELU SiLU Mish Tanh Sigmoid Hardtanh Hardsigmoid"
ALONG_TIME = [
    *(getattr(nn, name)() for name in [*ACTIVATIONS.split(), "Hardswish", "Softsign", "LogSigmoid"]),
    nn.Softplus(2),
    nn.GELU("tanh"),
    nn.Conv1d(4, 4, 4, padding="same", dilation=3),
    nn.Conv1d(4, 4, 5, stride=3, padding=1, groups=2, bias=False),
    *(nn.Conv1d(4, 4, 3, padding=2, padding_mode=mode) for mode in ("reflect", "replicate", "circular")),
    nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 2)),
    nn.MaxPool1d(2),
    nn.MaxPool1d(3, 2, 1, ceil_mode=True),
    nn.MaxPool1d(2, 3, dilation=2),
    nn.AvgPool1d(3, 2, 1),
    nn.AvgPool1d(3, 2, 1, count_include_pad=False),
    nn.AvgPool1d(4, ceil_mode=True),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("layer", ALONG_TIME, ids=lambda layer: type(layer).__name__)
def test_layers_before_a_gru(layer):
    module = network(channels(lambda self, y: self.layer(3 * y)), layer=layer, gru=gru())
    source = follow(module)
    for steps in (11, 12, 13, 14):
        assert_same(outputs(source, x := noise(2, steps, 4)), module(x))


@pytest.mark.parametrize("seed", range(24))
def test_sweep_of_recurrent_layers(seed):
    random = np.random.default_rng(seed)
    inputs, hidden, depth, batch, steps = (int(random.integers(1, top)) for top in (12, 20, 4, 6, 25))
    bias, batch_first, bidirectional = (bool(flag) for flag in random.integers(2, size=3))
    options = {"bias": bias, "batch_first": batch_first, "bidirectional": bidirectional}
    kind, extra = [
        (nn.GRU, {}),
        (nn.GRU, {}),
        (nn.LSTM, {}),
        (nn.RNN, {"nonlinearity": ["tanh", "relu"][seed // 4 % 2]}),
    ][seed % 4]
    layer = randomised(kind(inputs, hidden, depth, **options, **extra), seed)
    source = follow(layer)
    x = noise(*((batch, steps) if batch_first else (steps, batch)), inputs)
    assert_same(outputs(source, x), layer(x)[0])
    assert source.parameters == sum(weight.numel() for weight in layer.parameters())
    assert count(source, Gru) == (kind is nn.GRU) * depth * (1 + bidirectional)

    lengths = random.integers(0, steps + 1, batch)
    (padded,) = outputs(source, x, lengths=lengths)
    for row, length in enumerate(lengths):
        got, alone = (padded[row], x[row]) if batch_first else (padded[:, row], x[:, row])
        assert not got[length:].any()
        if length:
            assert_same([got[:length]], layer(alone[:length])[0])


def packed(self, x, lengths):
    out, h = self.both(pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
    out, sizes = pad_packed_sequence(out, batch_first=True)
    return self.fc(out.sum(1) / sizes[:, None]), h


def sorted_by_hand(self, x, lengths):
    lengths, order = lengths.sort(descending=True)
    _, h = self.gru(pack_padded_sequence(x[order], lengths.tolist(), batch_first=True))
    return h[0][order.argsort()]


def masked(self, x, lengths):
    out, _ = self.gru(x)
    mask = torch.arange(x.size(1))[None] < lengths[:, None]
    weights = self.score(out).squeeze(2).masked_fill(~mask, float("-inf")).softmax(1)
    mean = (out * mask.unsqueeze(-1)).sum(1) / (mask.sum(1, keepdim=True) + 1e-9)
    return (weights[..., None] * out).sum(1), mean, torch.where(mask[..., None], out, -1e9).max(1)[0]


WITH_LENGTHS = {
    "packed": packed,
    "sorted by hand": sorted_by_hand,
    "masks": masked,
    "indexed": lambda self, x, lengths: self.gru(x)[0][torch.arange(len(x)), lengths - 1],
    "indexed by range": lambda self, x, lengths: self.gru(x)[0][range(len(x)), lengths - 1, :],
    "gathered": lambda self, x, lengths: self.gru(x)[0].gather(
        1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, 6)
    ),
    "one by one": lambda self, x, lengths: torch.stack(
        [y[n - 1] for y, n in zip(self.gru(x)[0], lengths, strict=True)]
    ),
}


@pytest.mark.parametrize("with_example", [False, True])
@pytest.mark.parametrize("name", WITH_LENGTHS)
def test_a_lengths_argument_becomes_the_models_lengths(name, with_example):
    module = network(WITH_LENGTHS[name], **parts())
    source = follow(module, (noise(2, 9, 4), torch.tensor([9, 4])) if with_example else None)
    x, lengths = noise(4, 12, 4), torch.tensor([3, 12, 1, 7])
    assert_same(outputs(source, x, lengths=lengths), module(x, lengths))


def test_a_mask_argument_becomes_the_models_lengths():
    def forward(self, x, mask):
        return self.gru(x)[0].masked_fill(mask[..., None] == 0, -1e9).amax(1)

    module, lengths = network(forward, gru=gru()), torch.tensor([3, 12])
    x, mask = noise(2, 12, 4), torch.arange(12) < lengths[:, None]
    assert_same(outputs(follow(module), x, lengths=lengths), module(x, mask))


def mask_from_ids(self, ids):
    out, _ = self.gru(self.embedding(ids))
    weights = self.score(out).squeeze(-1).masked_fill(ids == 0, -1e9).softmax(1)
    real = (ids != 0).float().unsqueeze(-1)
    return (weights[..., None] * out).sum(1) + (out * real).sum(1) / real.sum(1).clamp(min=1)


@pytest.mark.parametrize("with_example", [False, True])
@pytest.mark.parametrize(
    "forward",
    [
        lambda self, ids: self.gru(self.embedding(ids.long()))[0],
        lambda self, ids: self.gru(self.embedding(ids.t()).transpose(0, 1))[1],
        mask_from_ids,
    ],
)
def test_token_inputs(forward, with_example):
    module = network(forward, embedding=nn.Embedding(9, 4, padding_idx=0), gru=gru(), score=nn.Linear(6, 1))
    ids = torch.tensor([[4, 8, 1, 2, 2, 7, 3], [5, 6, 3, 0, 0, 0, 0]])
    source = follow(module, ids[:, :3] if with_example else None)
    assert source.graph.inputs[0].port.tokens == 9
    assert_same(outputs(source, ids), module(ids))


def test_one_hot_ids():
    module = network(lambda self, ids: self.gru(F.one_hot(ids, 4).float())[0], gru=gru())
    ids = torch.tensor([[0, 3, 1, 2, 2]])
    assert_same(outputs(follow(module), ids), module(ids))


@pytest.mark.parametrize(
    ("forward", "shape", "axes"),
    [
        (lambda self, x: self.gru(x.transpose(0, 1))[0], (9, 2, 4), ("time", "batch", 4)),
        (lambda self, x: self.gru(x.transpose(1, 2))[0], (2, 4, 9), ("batch", 4, "time")),
        (lambda self, x: self.gru(x.squeeze(1).mT)[0], (2, 1, 4, 9), ("batch", 1, 4, "time")),
        (lambda self, x: self.gru(x.flatten(2))[0], (2, 9, 2, 2), ("batch", "time", 2, 2)),
        (lambda self, x: self.gru(x)[0], (4, 4, 4), ("batch", "time", 4)),
        (lambda self, x: self.gru(x)[0], (1, 1, 4), ("batch", "time", 4)),
        (lambda self, x: self.gru(x)[0], (9, 4), ("batch", "time", 4)),
        (lambda self, x: self.gru(x.view(1, -1, 4))[0][0], (9, 4), ("batch", "time", 4)),
    ],
)
def test_axes_are_found_by_what_the_module_does_with_them(forward, shape, axes):
    assert follow(network(forward, gru=gru()), noise(*shape).numpy()).graph.inputs[0].axes == axes


def test_a_series_without_a_feature_axis():
    module = network(lambda self, x: self.gru(x.unsqueeze(-1))[0].mean(-1), gru=gru(1))
    assert_same(outputs(follow(module), x := noise(3, 8)), module(x))


def test_several_inputs_may_have_their_own_lengths():
    def forward(self, source, target, context):
        _, h = self.gru(source)
        return self.decoder(target, h + self.fc(context))[0]

    module = network(forward, gru=gru(), decoder=gru(3), fc=nn.Linear(2, 6))
    inputs = noise(2, 10, 4), noise(2, 15, 3), noise(2, 2)
    for example in (None, (noise(3, 8, 4), noise(3, 8, 3), noise(3, 2))):
        assert_same(outputs(follow(module, example), *inputs), module(*inputs))


def test_inputs_that_meet_step_by_step_share_a_length():
    module = network(lambda self, a, b: self.gru(torch.cat([a, b], -1))[0], gru=gru())
    source = follow(module, {"a": noise(2, 8, 1), "b": noise(2, 8, 3)})
    assert_same(outputs(source, a := noise(3, 5, 1), b := noise(3, 5, 3)), module(a, b))


class CharModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.fc = nn.GRU(4, 6, 2), nn.Linear(6, 2)

    def init_hidden(self, batch_size):
        return next(self.parameters()).data.new(2, batch_size, 6).zero_().cuda()

    def forward(self, x, hidden):
        out, hidden = self.gru(x, hidden)
        return self.fc(out), hidden


@pytest.mark.parametrize("example", [None, (noise(9, 3, 4), noise(2, 3, 6))])
def test_a_hidden_argument_becomes_the_models_state(example):
    module = randomised(CharModel())
    source = follow(module, example)
    assert_same(outputs(source, x := noise(8, 3, 4)), module(x, None)[0])
    assert [len(group) for group in source.graph.state_groups] == [2]


def test_a_hidden_argument_that_does_more_than_start_a_layer_stays_an_input():
    module = network(lambda self, x, hidden: self.gru(x, hidden)[0] * hidden.transpose(0, 1), gru=gru())
    x, hidden = noise(3, 8, 4), noise(1, 3, 6)
    assert_same(outputs(follow(module), x, hidden), module(x, hidden))


@pytest.mark.parametrize("batch", [1, 4])
def test_a_module_made_for_one_batch_size_runs_at_any(batch):
    def forward(self, x):
        return self.fc(
            self.gru(x, torch.zeros(1, self.batch_size, 6))[0].reshape(self.batch_size, -1, 6)[:, -1]
        )

    module = network(forward, gru=gru(), fc=nn.Linear(6, 2), batch_size=batch)
    source = follow(module)
    module.batch_size = 3
    assert_same(outputs(source, x := noise(3, 8, 4)), module(x))


@pytest.mark.parametrize("example", [None, noise(2, 10, 4)])
def test_flattening_time_ties_the_model_to_its_length(example):
    module = network(lambda self, x: self.fc(self.gru(x)[0].flatten(1)), gru=gru(), fc=nn.Linear(60, 2))
    source = follow(module, example)
    assert source.graph.inputs[0].node.clock.required == 10
    assert_same(outputs(source, x := noise(3, 10, 4)), module(x))


def test_the_users_module_is_left_as_it_was(capsys):
    def forward(self, x):
        print("called")
        out, self.hidden = self.gru(x, self.hidden)
        return self.bn(out[:, -1])

    module = network(forward, gru=gru(), bn=nn.BatchNorm1d(6), hidden=None).train()
    module(noise(3, 8, 4))
    module.lock, hidden, weights = threading.Lock(), module.hidden, copy.deepcopy(module.state_dict())
    generator = torch.get_rng_state()
    capsys.readouterr()
    source = follow(module)
    assert module.training and module.bn.training and module.hidden is hidden and not module._forward_hooks
    assert all(torch.equal(value, weights[name]) for name, value in module.state_dict().items())
    assert torch.equal(generator, torch.get_rng_state()) and not capsys.readouterr().out

    module.eval().hidden = None  # the state that training left behind is no part of the model
    assert_same(outputs(source, x := noise(2, 5, 4)), module(x))


@pytest.mark.parametrize("wrap", [nn.DataParallel, nn.Module.half, nn.Module.double])
def test_wrapped_and_recast_modules(wrap):
    module = network(lambda self, x: self.gru(x)[0], gru=gru())
    source = follow(wrap(module), noise(2, 9, 4))
    assert_same(outputs(source, x := noise(2, 5, 4)), module.float()(x))


def test_only_takes_one_layer_out_of_a_network_that_is_refused():
    def forward(self, image):
        return self.gru(self.conv(image[:, None]).mean((1, 2)))[0]

    module = network(forward, conv=nn.Conv3d(1, 2, 1), gru=gru())
    for example in (None, noise(2, 1, 9, 4)):
        with pytest.raises(EdgeGruError, match=r"Layer 'conv' .*--only.*edge_gru\.torch\.convert"):
            follow(module, example)
    assert_same(outputs(follow(module, noise(2, 1, 9, 4), only="gru"), x := noise(2, 5, 4)), module.gru(x)[0])
    with pytest.raises(EdgeGruError, match=r"no recurrent layer 'rnn'.*one of: gru"):
        follow(module, only="rnn")


def test_layout_chooses_where_the_module_leaves_it_open_and_is_never_ignored():
    assert follow(nn.GRUCell(4, 6), layout="time-first").graph.inputs[0].axes == ("time", "batch", 4)
    with pytest.raises(EdgeGruError, match=r"takes \(batch, time, 4\), which is not time-first"):
        follow(gru(), layout="time-first")


def test_the_summary_names_the_layers_and_what_was_left_unused():
    module = network(
        lambda self, x: self.fc(self.gru(x)[0].mean(1).relu()),
        gru=gru(),
        fc=nn.Linear(6, 2),
        spare=nn.PReLU(),
    )
    source = follow(module, noise(2, 9, 4))
    assert source.forward == "x -> gru -> mean over time -> relu -> fc"
    assert source.notes == ("forward() does not use spare.weight.",)
    assert count(source, Dense) == 2


REFUSED = {
    "batch mean": (lambda self, x: self.gru(x - x.mean(0))[0], "mixes the sequences"),
    "h_n viewed wrongly": (lambda self, x: self.deep(x)[1].view(len(x), -1), "mixes the sequences"),
    "batch taken for time": (lambda self, x: self.time_first(x)[0][:, -1], "batch"),
    "self-attention": (lambda self, x: (y := self.gru(x)[0]) @ y.mT @ y, "every other step"),
    "attention layer": (lambda self, x: self.heads(y := self.gru(x)[0], y, y)[0], "Layer 'heads"),
    "batch statistics": (lambda self, x: self.untracked(self.gru(x)[0][:, -1]), "Layer 'untracked'"),
    "argmax": (lambda self, x: self.gru(x)[0].argmax(-1), "argmax"),
    "branch on data": (lambda self, x: self.gru(x if x.abs().max() < 1e3 else 0 * x)[0], "Net.forward"),
    "through numpy": (lambda self, x: self.gru(x + torch.tensor(x.numpy()))[0], "takes values out"),
    "branch on length": (lambda self, x: self.gru(x if x.size(1) < 100 else -x)[0], "131 steps"),
    "scaled by length": (lambda self, x: self.gru(x)[0] * x.size(1) ** 0.5, "could not be followed exactly"),
    "middle step": (lambda self, x: self.gru(x)[0][:, x.size(1) // 2], "could not be followed exactly"),
    "random start": (lambda self, x: self.gru(x, torch.randn(1, len(x), 6))[0], "random"),
    "dropout left on": (lambda self, x: F.dropout(self.gru(x)[0]), "training=self.training"),
    "write through a view": (lambda self, x: ((y := self.gru(x)[0])[..., 0].zero_(), y)[1], "calls zero"),
    "padding leaks in": (lambda self, x, lengths: self.both(x)[0][range(len(x)), lengths - 1], "padded"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_converted_is_refused_with_a_way_forward(name):
    forward, message = REFUSED[name]
    module = network(
        forward,
        **parts(),
        time_first=nn.GRU(4, 6),
        heads=nn.MultiheadAttention(6, 2, batch_first=True),
        untracked=nn.BatchNorm1d(6, track_running_stats=False),
    )
    with pytest.raises(EdgeGruError, match=message) as refusal:
        follow(module, noise(2, 9, 4))
    assert "--only" in str(refusal.value)


def test_an_example_that_does_not_fit_gets_the_modules_own_error():
    with pytest.raises(
        EdgeGruError, match=r"does not run on input shaped like the example.*Expected 4, got 3"
    ):
        follow(gru(), noise(2, 9, 3))


def test_a_module_whose_sequences_are_refused_is_not_taken_for_one_of_single_steps():
    module = network(lambda self, x: self.gru(x)[1].view(len(x), -1), gru=gru(bidirectional=True))
    with pytest.raises(EdgeGruError, match="mixes the sequences"):
        follow(module)


def test_a_module_for_rows_of_a_table_takes_no_time_axis():
    module = network(lambda self, x: self.gru(x.unsqueeze(1))[0][:, -1], gru=gru())
    assert_same(outputs(follow(module), noise(3, 4)), [module(noise(3, 4))])


def test_the_summary_lists_an_encoder_before_the_decoder_that_it_starts():
    def forward(self, x):
        return self.fc(self.decoder(x, self.lstm(x)[1][1] + self.gru(x)[1])[0])

    module = network(forward, decoder=gru(), gru=gru(), lstm=parts()["lstm"], fc=nn.Linear(6, 2))
    assert follow(module).forward == "x -> lstm -> last step -> gru -> last step -> decoder -> fc"


def test_a_mean_that_takes_in_unpacked_padding_is_refused():
    def forward(self, x, lengths):
        return pad_packed_sequence(self.gru(pack_padded_sequence(x, lengths, True, False))[0], True)[0].mean(
            1
        )

    for example in (None, (noise(4, 12, 4), torch.tensor([12, 9, 5, 3]))):
        with pytest.raises(EdgeGruError, match="Padding changes its result"):
            follow(network(forward, gru=gru()), example)


@pytest.mark.parametrize("bare", [False, True])
def test_a_packed_sequence_as_the_example(bare):
    module = network(lambda self, x: self.both(x)[1], **parts())
    x, lengths = noise(4, 12, 4), [3, 12, 1, 7]
    given = pack_padded_sequence(x, lengths, True, False)
    expected = pad_packed_sequence(module.both(given)[0], True)[0] if bare else module(given)
    source = follow(module.both if bare else module, pack_padded_sequence(noise(2, 9, 4), [9, 4], True))
    assert_same(outputs(source, x, lengths=lengths), expected)


@pytest.mark.parametrize("example", [None, noise(1, 2048, 4)])
@pytest.mark.parametrize("front", [nn.Conv1d(4, 4, 64, 16), lambda y: F.avg_pool1d(y, 400, 160)])
def test_a_wide_window_takes_any_length(front, example):
    module = network(channels(lambda self, y: self.front(y)), front=front, gru=gru())
    assert_same(outputs(follow(module, example), x := noise(2, 3000, 4)), module(x))


def test_hooks_are_part_of_the_module():
    module = network(lambda self, x: self.fc(self.gru(x)[0]), gru=gru(), fc=nn.Linear(6, 2))
    module.register_forward_pre_hook(lambda layer, inputs: inputs[0] + 1)
    module.gru.register_forward_pre_hook(lambda layer, inputs: 3 * inputs[0])
    module.fc.register_forward_hook(lambda layer, inputs, output: output.tanh_())
    assert_same(outputs(follow(module), x := noise(2, 5, 4)), module(x))
    assert_same(outputs(follow(module, only="gru"), x), module.gru(x)[0])

    wrapper = nn.DataParallel(module)
    wrapper.register_forward_hook(lambda layer, inputs, output: -output)
    with pytest.raises(EdgeGruError, match="DataParallel wraps the module, and has a hook"):
        follow(wrapper)


def test_an_example_overrules_an_arguments_name():
    def forward(self, x, wavelength, memory):
        return self.gru(x * wavelength[:, None, None], self.other(memory)[1])[0]

    module = network(forward, gru=gru(), other=gru())
    source, inputs = follow(module, (noise(2, 9, 4), noise(2), noise(2, 7, 4))), [noise(3, 5, 4), noise(3)]
    assert_same(outputs(source, *inputs, memory := noise(3, 8, 4)), module(*inputs, memory))


def test_a_module_is_taken_without_a_batch_axis_only_where_that_changes_nothing():
    module = network(lambda self, x: self.gru(x.view(1, -1, x.size(-1)))[0][0], gru=gru())
    assert_same(outputs(follow(module), (x := noise(9, 4))[None]), module(x)[None])
    with pytest.raises(EdgeGruError, match="log-softmax over time"):  # without one, it is over features
        follow(network(lambda self, x: self.gru(x)[0].log_softmax(1), gru=gru()))


def test_an_attribute_that_forward_rewrites_is_no_state_unless_it_follows_the_input():
    def forward(self, x):
        self.gain = self.gain.clamp(max=2)
        return self.gru(x * self.gain)[0]

    module = network(forward, gru=gru(), gain=torch.full((4,), 3.0))
    assert_same(outputs(follow(module), x := noise(2, 5, 4)), module(x))


def test_a_mask_with_gaps_stays_an_input():
    module = network(lambda self, x, mask: self.gru(x.masked_fill(~mask[..., None], 0))[0], gru=gru())
    source = follow(module, (noise(2, 9, 4), noise(2, 9) > 0))
    assert_same(outputs(source, x := noise(3, 5, 4), mask := noise(3, 5) > 0), module(x, mask))


def test_a_module_with_no_recurrent_layer_is_not_told_to_export_one():
    with pytest.raises(EdgeGruError, match=r"sort.*no recurrent layer") as refusal:
        follow(network(lambda self, x: self.fc(x).sort()[0], fc=nn.Linear(4, 2)))
    assert "--only" not in str(refusal.value)
