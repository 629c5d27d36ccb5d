"""Each word of --layers computes what PyTorch does."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import edge_gru
from edge_gru_export.graph.nodes import Gru
from saved_networks import (
    Bag,
    assert_computes,
    gru,
    read_file,
    refusal,
    run,
    sequences,
    simple,
    suggested_layers,
    token_ids,
)


def channels_last(layer, x):
    return layer(x.transpose(1, 2)).transpose(1, 2)


@pytest.mark.parametrize(
    ("cell", "depth", "bidirectional", "bias"),
    list(itertools.product([nn.GRU, nn.LSTM, nn.RNN], [1, 12], [False, True], [True, False])),
)
def test_recurrent_layers_match_pytorch(save, cell, depth, bidirectional, bias):
    net = Bag(rnn=cell(4, 5, depth, bias=bias, bidirectional=bidirectional, batch_first=True))
    source = read_file(save(net.state_dict()), layers="rnn")
    assert_computes(source, lambda x: net.rnn(x)[0])
    assert source.parameters == sum(tensor.numel() for tensor in net.parameters())
    fused = sum(isinstance(node, Gru) for node in source.graph.nodes)
    assert fused == (depth * (1 + bidirectional) if cell is nn.GRU else 0)


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.LSTMCell, nn.RNNCell])
def test_a_cell_runs_over_time(save, cell):
    net = Bag(cell=cell(4, 5))

    def forward(x):
        state = None
        for step in x.unbind(1):
            state = net.cell(step, state)
        return state[0] if cell is nn.LSTMCell else state

    assert_computes(read_file(save(net.state_dict()), layers="cell,last"), forward)


def test_an_rnn_can_be_given_relu_and_says_when_tanh_is_taken(save):
    net = Bag(rnn=nn.RNN(4, 5, nonlinearity="relu", batch_first=True))
    path = save(net.state_dict())
    assert_computes(read_file(path, layers="rnn(nonlinearity=relu)"), lambda x: net.rnn(x)[0])
    assert "tanh" in read_file(path, layers="rnn").notes[0]


READOUTS = {
    "last": lambda y, h: y[:, -1],
    "first": lambda y, h: y[:, 0],
    "h_n": lambda y, h: torch.cat([h[-2], h[-1]], -1),
    "h_n,sum_directions": lambda y, h: h[-2] + h[-1],
    "sum_directions": lambda y, h: y[..., :6] + y[..., 6:],
    "mean": lambda y, h: y.mean(1),
    "max": lambda y, h: y.amax(1),
    "sum": lambda y, h: y.sum(1),
    "last + mean + max": lambda y, h: torch.cat([y[:, -1], y.mean(1), y.amax(1)], -1),
}


@pytest.mark.parametrize("words", READOUTS)
def test_readouts_match_pytorch_and_ignore_padding(save, words):
    net = Bag(gru=gru(num_layers=2, bidirectional=True))
    source = read_file(save(net.state_dict()), layers=f"gru,{words}")
    assert_computes(source, lambda x: READOUTS[words](*net.gru(x)))
    x = sequences()
    alone = READOUTS[words](*net.gru(x[1:, :4])).detach().numpy()[0]
    np.testing.assert_allclose(run(source, x, np.array([9, 4]))[1][: len(alone)], alone, atol=1e-5)


def test_last_on_a_bidirectional_layer_points_to_h_n(save):
    source = read_file(save(Bag(gru=gru(bidirectional=True)).state_dict()), layers="gru,last")
    assert "h_n" in source.notes[0]


FUNCTIONS = {
    "relu": F.relu,
    "ReLU6": F.relu6,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "exp": torch.exp,
    "abs": torch.abs,
    "elu": F.elu,
    "elu(0.5)": lambda x: F.elu(x, 0.5),
    "selu": F.selu,
    "gelu": F.gelu,
    "gelu(approximate='tanh')": lambda x: F.gelu(x, approximate="tanh"),
    "swish": F.silu,
    "mish": F.mish,
    "LeakyReLU": F.leaky_relu,
    "leaky_relu(0.2)": lambda x: F.leaky_relu(x, 0.2),
    "softplus(beta=2)": lambda x: F.softplus(x, 2),
    "softsign": F.softsign,
    "hardtanh(-0.1, 0)": lambda x: F.hardtanh(x, -0.1, 0),
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "logsigmoid": F.logsigmoid,
    "softmax": lambda x: x.softmax(-1),
    "log-softmax": lambda x: x.log_softmax(-1),
    "dropout(0.5)": lambda x: x,
    "add(2),divide(-4)": lambda x: (x + 2) / -4,
    "flatten(steps=9)": lambda x: x.flatten(1),
    "max_pool(2)": lambda x: channels_last(nn.MaxPool1d(2), x),
    "MaxPool1d(3, 2, 1)": lambda x: channels_last(nn.MaxPool1d(3, 2, 1), x),
    "max_pool(2, ceil_mode=True)": lambda x: channels_last(nn.MaxPool1d(2, ceil_mode=True), x),
    "avg_pool(3, stride=1, padding=1)": lambda x: channels_last(nn.AvgPool1d(3, 1, 1), x),
    "avg_pool(3,2,1,count_include_pad=false)": lambda x: channels_last(
        nn.AvgPool1d(3, 2, 1, False, False), x
    ),
    "channels_first": lambda x: x.transpose(1, 2),
}


@pytest.mark.parametrize("words", FUNCTIONS)
def test_operations_match_pytorch_and_their_recorded_text_reads_back(save, words):
    net, forward = simple()
    path = save(net.state_dict())
    source = read_file(path, layers=f"gru,fc,multiply(8),{words}")
    for each in (source, read_file(path, layers=source.layers)):
        assert_computes(each, lambda x: FUNCTIONS[words](8 * forward(x)))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"padding": 2, "stride": 2},
        {"padding": "same", "dilation": 3},
        {"padding": "valid", "groups": 2, "bias": False},
        {"padding": 1, "padding_mode": "reflect"},
        {"padding": 2, "padding_mode": "circular"},
    ],
)
def test_convolutions_take_pytorchs_settings(save, settings):
    net = Bag(conv=nn.Conv1d(4, 8, 4, **settings), gru=gru(8))
    words = ", ".join(f"{name}={value}" for name, value in settings.items() if name != "bias")
    source = read_file(save(net.state_dict()), layers=f"conv({words}),relu,gru")
    assert_computes(source, lambda x: net.gru(channels_last(net.conv, x).relu())[0])


def test_a_causal_convolution_on_a_channels_first_input(save):
    net = Bag(conv=nn.Conv1d(4, 8, 3, dilation=2), gru=gru(8))
    source = read_file(save(net.state_dict()), layers="channels_first,conv(causal,dilation=2),gru")
    assert_computes(
        source, lambda x: net.gru(net.conv(F.pad(x, (4, 0))).transpose(1, 2))[0], sequences(2, 4, 9)
    )


@pytest.mark.parametrize(
    ("layer", "word"),
    [
        (nn.BatchNorm1d(6), "norm"),
        (nn.BatchNorm1d(6, eps=0.1, affine=False), "norm(eps=0.1)"),
        (nn.LayerNorm(6, eps=0.1), "norm(0.1,kind=layer_norm)"),
        (nn.LayerNorm(6, bias=False), "norm(kind=layer_norm)"),
        (nn.RMSNorm(6), "norm(kind=rms_norm)"),
        (nn.PReLU(), "norm"),
        (nn.PReLU(6), "norm(kind=prelu)"),
    ],
)
def test_norms_and_prelu_match_pytorch(save, layer, word):
    net = Bag(gru=gru(), norm=layer)
    source = read_file(save(net.state_dict()), layers=f"gru,last,{word}")
    assert_computes(source, lambda x: net.norm(net.gru(x)[0][:, -1]))


def test_a_norm_without_a_bias_could_be_either_kind(save):
    net = Bag(gru=gru(), norm=nn.RMSNorm(6))
    path, x = save(net.state_dict()), sequences()
    assert "norm(kind=rms_norm)" in refusal(path, layers="gru,norm")
    model = edge_gru.export(path, data={"x": x, "expected": net.norm(net.gru(x)[0])})
    assert model.record["read"]["layers"] == "gru,norm(kind=rms_norm)"


@pytest.mark.parametrize("name", ["norm", "layer2", "kiln"])
@pytest.mark.parametrize("layers", ["gru,{}", "gru,last,{}", "{},gru"])
def test_a_norm_whose_name_does_not_say_its_kind_is_not_guessed(save, name, layers):
    path = save(Bag(gru=gru(6), **{name: nn.GroupNorm(2, 6)}).state_dict())
    message = refusal(path, layers=layers.format(name))
    assert suggested_layers(message) == [layers.format(f"{name}(kind=layer_norm)")]


def test_expected_shows_that_a_norm_is_no_layer_norm(save):
    net, x = Bag(gru=gru(), norm=nn.GroupNorm(2, 6)), sequences()
    data = {"x": x, "expected": net.norm(net.gru(x)[0][:, -1])}
    with pytest.raises(edge_gru.EdgeGruError, match="does not match"):
        edge_gru.export(save(net.state_dict()), layers="gru,last,norm", data=data)


@pytest.mark.parametrize("step", ["ln", "ln(kind=layer_norm)"])
@pytest.mark.parametrize(
    "norm", [nn.InstanceNorm1d(6, affine=True), nn.BatchNorm1d(6, track_running_stats=False)]
)
def test_a_state_dicts_versions_show_a_norm_without_statistics(save, norm, step):
    path = save(Bag(gru=gru(), ln=norm).state_dict())
    assert "without running statistics" in refusal(path, layers="gru,ln")
    assert "'ln'" in refusal(path, layers=f"gru,{step}")


def test_a_terminal_or_a_pickled_module_tells_a_norms_kind(save):
    net, x = Bag(gru=gru(), norm=nn.LayerNorm(6)), sequences()
    for model in (
        edge_gru.export(save(net.state_dict()), layers="gru,norm", ask=lambda *_: 0),
        edge_gru.export(save(net), layers="gru,norm"),
    ):
        torch.testing.assert_close(torch.tensor(model.run(x)), net.norm(net.gru(x)[0]), atol=0.03, rtol=0)


@pytest.mark.parametrize("name", ["ln", "ln_f", "out_ln2", "layer_norm", "LayerNorm1"])
def test_a_name_can_say_that_a_norm_is_a_layer_norm(save, name):
    norm = nn.LayerNorm(6)
    net = Bag(conv=nn.Conv1d(4, 6, 1), **{name: norm}, gru=gru(6))
    source = read_file(save(net.state_dict()), layers=f"conv,{name},gru")
    assert_computes(source, lambda x: net.gru(norm(net.conv(x.mT).mT))[0])


def test_widths_can_say_that_a_convolution_is_plain(save):
    front = nn.Sequential(nn.Conv1d(4, 5, 3, padding=1), nn.Conv1d(5, 6, 1, bias=False))
    net = Bag(front=front, gru=gru(6))
    source = read_file(save(net.state_dict()), layers="front.0(padding=1),front.1,gru")
    assert_computes(source, lambda x: net.gru(front(x.mT).mT)[0])
    path = save(Bag(front=nn.ConvTranspose1d(4, 6, 3, bias=False), gru=gru(6)).state_dict())
    assert "takes 6 features but gets 4" in refusal(path, layers="front,gru")


def test_a_depthwise_convolution_could_be_transposed_too(save):
    path = save(Bag(front=nn.ConvTranspose1d(4, 4, 3, groups=4), gru=gru()).state_dict())
    assert "or a transposed one" in refusal(path, layers="front(groups=4),gru")


@pytest.mark.parametrize(
    ("norm", "kind"),
    [
        (nn.LayerNorm(6), "layer_norm"),
        (nn.LayerNorm(6, bias=False), "layer_norm"),
        (nn.RMSNorm(6), "rms_norm"),
    ],
)
def test_expected_tells_the_kind_that_layers_leaves_open(save, norm, kind):
    net, x = Bag(gru=gru(), norm=norm), sequences()
    data = {"x": x, "expected": norm(net.gru(x)[0])}
    model = edge_gru.export(save(net.state_dict()), layers="gru,norm", data=data)
    assert model.record["read"]["layers"] == f"gru,norm(kind={kind})"


@pytest.mark.parametrize("layers", ["gru,{}(padding=1)", "gru,relu,{}", "{},gru"])
@pytest.mark.parametrize("name", ["back", "deconv", "upconv1", "conv_t"])
def test_a_convolution_that_could_be_transposed_is_not_guessed(save, name, layers):
    path = save(Bag(gru=gru(6), **{name: nn.ConvTranspose1d(6, 6, 3, padding=1)}).state_dict())
    assert "or a transposed one" in refusal(path, layers=layers.format(name))


@pytest.mark.parametrize("step", ["out_conv(padding=1)", "back(padding=same)", "back(padding=1,kind=conv)"])
def test_a_name_a_padding_or_a_kind_says_that_a_convolution_is_plain(save, step):
    conv = nn.Conv1d(6, 6, 3, padding=1)
    net = Bag(gru=gru(), **{step.partition("(")[0]: conv})
    source = read_file(save(net.state_dict()), layers=f"gru,{step}")
    assert_computes(source, lambda x: conv(net.gru(x)[0].mT).mT)


def test_a_group_norm_is_not_taken_for_a_layer_norm(save):
    assert "'gn'" in refusal(save(Bag(gru=gru(), gn=nn.GroupNorm(2, 6)).state_dict()), layers="gru,last,gn")


def test_an_embedding_can_serve_as_the_head_too(save):
    net = Bag(embedding=nn.Embedding(11, 6), gru=gru(6))
    source = read_file(save(net.state_dict()), layers="embedding,gru,embedding")
    assert_computes(source, lambda x: net.gru(net.embedding(x))[0] @ net.embedding.weight.T, token_ids(11))


def test_a_square_matrix_can_be_declared_an_embedding(save):
    net = Bag(table=nn.Embedding(4, 4), gru=gru())
    assert "or an Embedding" in refusal(save(net.state_dict()), layers="table,gru")
    source = read_file(save(net.state_dict()), layers="table(kind=embedding),gru")
    assert_computes(source, lambda x: net.gru(net.table(x))[0], token_ids(4))


def test_learned_start_states_may_lie_outside_plus_and_minus_one(save):
    starts = {name: nn.Parameter(torch.empty(4, 1, 5)) for name in ("h0", "c0")}
    net = Bag(lstm=nn.LSTM(4, 5, 2, bidirectional=True, batch_first=True), **starts)
    net.h0.data *= 5
    source = read_file(save(net.state_dict()), layers="lstm(start=h0,start_cell=c0)")
    assert_computes(source, lambda x: net.lstm(x, (net.h0.repeat(1, 2, 1), net.c0.repeat(1, 2, 1)))[0])


@pytest.mark.parametrize(
    "text",
    [
        " GRU , Last,ReLU , FC ",
        "gru last relu fc",
        "gru -> last_step -> nn.ReLU() -> self.fc,",
        "['gru', 'last', 'relu', 'fc']",
        "gru，last，F.relu，dropout1，fc",
    ],
)
def test_spelling_is_free(save, text):
    assert read_file(save(simple()[0].state_dict()), layers=text).layers == "gru,last,relu,fc"


def test_a_layer_named_like_an_operation_leaves_the_operation_within_reach(save):
    net = Bag(gru=gru(), last=nn.Linear(6, 3))
    source = read_file(save(net.state_dict()), layers="gru,F.last,last")
    assert_computes(source, lambda x: net.last(net.gru(x)[0][:, -1]))
    assert source.layers == "gru,F.last,last"


def test_a_tensor_named_like_an_operation_does_not_hide_it(save):
    net = Bag(gru=gru(), mean=nn.Parameter(torch.empty(1, 1, 4)))
    source = read_file(save(net.state_dict()), layers="subtract(mean),gru,mean")
    assert_computes(source, lambda x: net.gru(x - net.mean)[0].mean(1))


def test_a_sequential_with_a_gap_cannot_be_named_as_a_whole(save):
    net = Bag(gru=gru(), head=nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3)))
    assert "what head.1 is" in refusal(save(dict(net.state_dict())), layers="gru,head")


def test_time_first_layout_moves_both_ends(save):
    net = Bag(gru=gru(batch_first=False), fc=nn.Linear(6, 3))
    path = save(net.state_dict())
    assert_computes(read_file(path, layout="time-first", layers="gru,fc"), lambda x: net.fc(net.gru(x)[0]))
    source = read_file(path, layout="time-first", layers="gru,last,fc")
    assert_computes(source, lambda x: net.fc(net.gru(x)[0][-1]))
    assert "x = x[-1]" in source.forward
    assert not source.layout_unstated


def test_every_tensor_is_used_or_declared_unused(save):
    net, forward = simple()
    path = save(net.state_dict() | {"criterion.weight": torch.ones(3), "steps": torch.ones(2)})
    assert "leaves out fc, criterion, steps" in refusal(path, layers="gru")
    assert_computes(read_file(path, layers="gru,fc,unused(criterion),unused(steps)"), forward)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gru,lst,fc", "Did you mean 'last'?"),
        ("fc,gru", "'gru' takes 4 features but gets 3"),
        ("gru,fc,fc", "'fc' takes 6 features but gets 3"),
        ("last,gru,fc", "needs a sequence"),
        ("gru,last,mean,fc", "needs a sequence"),
        ("fc", "names no recurrent layer"),
        ("gru,fc,h_n", "no recurrent layer just before"),
        ("gru,sum_directions,fc", "no bidirectional layer"),
        ("gru,fc(3", "cannot read"),
        ("gru,fc,relu(3)", "has no settings"),
        ("gru,fc,elu(beta=1)", "Its settings are alpha"),
        ("gru,fc,elu(much)", "Give a number"),
        ("gru,fc,softmax(dim=1)", "not over the features"),
        ("gru,max_pool,fc", "kernel_size"),
        ("gru,max_pool(60000),fc", "the limit is"),
        ("gru,flatten,fc", "the length of the input"),
        ("gru,channels_first,fc", "first or last"),
        ("gru(start=h0),fc", "lone tensors"),
        ("gru,fc,unused(other)", "the file's layers or tensors"),
    ],
)
def test_mistakes_are_named(save, text, cause):
    assert cause in refusal(save(simple()[0].state_dict()), layers=text)


@pytest.mark.parametrize("lost", ["gru.bias_hh_l1", "gru.weight_ih_l0_reverse", "_l1"])
def test_a_stack_with_a_tensor_or_a_layer_missing_is_refused(save, lost):
    weights = Bag(gru=gru(num_layers=3, bidirectional=True)).state_dict()
    assert "lacks" in refusal(save({key: value for key, value in weights.items() if lost not in key}))


def test_an_lstm_with_a_projection_is_refused_by_name(save):
    assert "proj_size" in refusal(save(Bag(lstm=nn.LSTM(4, 6, proj_size=3)).state_dict()))


@pytest.mark.parametrize("steps", [1, 2])
def test_a_convolution_longer_than_a_set_length_is_refused(save, steps):
    net = Bag(conv=nn.Conv1d(4, 4, 3), gru=gru(), fc=nn.Linear(8, 2))
    assert "larger than its input" in refusal(save(net.state_dict()), layers=f"conv,gru,flatten({steps}),fc")
