"""A state dict holds no forward pass: what is offered, and what needs no answer."""

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from edge_gru_export.graph.nodes import Gru
from saved_networks import (
    Bag,
    assert_computes,
    gru,
    read_every_step,
    read_file,
    refusal,
    run,
    sequences,
    simple,
    suggested_layers,
    token_ids,
    undecided,
)


def candidate_for(path, forward):
    x = sequences()
    expected = forward(x).detach().numpy()
    for candidate in (each.source for each in undecided(path, search=True).candidates):
        if candidate.graph.outputs[0].port.is_sequence == (expected.ndim == 3):
            actual = run(candidate, x)
            if actual.shape == expected.shape and np.allclose(actual, expected, atol=1e-5):
                return candidate
    raise AssertionError("no candidate computes this forward pass")


def test_a_head_is_offered_with_the_usual_readouts_and_a_layout(save):
    ways = undecided(save(simple()[0].state_dict())).ways
    offered = ["gru,last,fc", "gru,fc", "gru,mean,fc", "gru,last,relu,fc", "gru,relu,fc"]
    assert [way.options for way in ways] == [{"layers": text, "layout": "batch-first"} for text in offered]


def test_a_file_with_no_head_leaves_only_its_layout_open(save):
    net = Bag(gru=gru(num_layers=2, bidirectional=True), drop=nn.Dropout())
    source = read_file(save(net.state_dict()))
    assert_computes(source, lambda x: net.gru(x)[0])
    assert source.layout_unstated and source.layers == "gru"
    assert not read_file(save(net.state_dict()), layers="gru").layout_unstated


@pytest.mark.parametrize("name", ["relu", "pool"])
def test_a_module_without_weights_counts_as_a_head(save, name):
    assert undecided(save(Bag(gru=gru(), **{name: nn.ReLU()}).state_dict())).ways


def test_a_plain_rnn_leaves_its_nonlinearity_to_confirm(save):
    net = Bag(rnn=nn.RNN(4, 5, nonlinearity="relu", batch_first=True))
    path = save(net.state_dict())
    assert candidate_for(path, lambda x: net.rnn(x)[0]).layers == "rnn(nonlinearity=relu)"
    assert all(text.startswith("rnn(nonlinearity=tanh)") for text in suggested_layers(refusal(path)))


@pytest.mark.parametrize("names", [("embedding", "fc"), ("encoder", "decoder"), ("z", "a")])
@pytest.mark.parametrize("bias", [True, False])
def test_an_embedding_is_told_from_a_linear_in_any_format(save, tmp_path, names, bias):
    table, head = nn.Embedding(11, 4), nn.Linear(6, 11, bias)
    net = Bag(**{names[0]: table, "rnn": gru(), names[1]: head})
    safetensors.torch.save_file(net.state_dict(), tmp_path / "model.safetensors")
    for path in (save(net.state_dict()), tmp_path / "model.safetensors"):
        assert_computes(read_every_step(path), lambda x: head(net.rnn(table(x))[0]), token_ids(11))


def test_a_head_without_a_bias_is_not_taken_for_an_embedding(save):
    net = Bag(fc=nn.Linear(6, 3, bias=False), gru=gru(6))
    assert_computes(
        read_every_step(save(net.state_dict())), lambda x: net.fc(net.gru(x)[0]), sequences(2, 9, 6)
    )


def test_numbered_grus_are_a_stack(save):
    net = Bag(gru1=gru(), gru2=gru(6, 5), fc=nn.Linear(5, 3))
    assert_computes(read_every_step(save(net.state_dict())), lambda x: net.fc(net.gru2(net.gru1(x)[0])[0]))


def test_an_activation_that_the_file_names_is_offered_first(save):
    net = Bag(gru=gru(), fc=nn.Linear(6, 3), tanh=nn.Tanh(), dropout=nn.Dropout())
    assert suggested_layers(refusal(save(net.state_dict())))[0] == "gru,last,tanh,fc"


@pytest.mark.parametrize(
    ("layers", "forward"),
    [
        ("gru,last,fc", lambda net, y: net.fc(y[:, -1])),
        ("gru,relu,fc", lambda net, y: net.fc(y.relu())),
        ("gru,last,relu,fc,sigmoid", lambda net, y: net.fc(y[:, -1].relu()).sigmoid()),
        ("gru,mean,fc,log_softmax", lambda net, y: net.fc(y.mean(1)).log_softmax(-1)),
    ],
)
def test_the_candidates_hold_the_usual_forward_passes(save, layers, forward):
    net = simple()[0]
    assert candidate_for(save(net.state_dict()), lambda x: forward(net, net.gru(x)[0])).layers == layers


def test_candidates_share_their_gru_so_that_trying_them_all_is_cheap(save):
    candidates = undecided(save(simple()[0].state_dict()), search=True).candidates
    grus = {node for each in candidates for node in each.source.graph.nodes if isinstance(node, Gru)}
    assert len(candidates) > 10 and len(grus) == 1


def last(net, x):
    return net.gru(x)[0][:, -1]


def head(*layers):
    return {"gru": gru(), "head": nn.Sequential(*layers)}


# What the file holds, the cause that the refusal gives, and the true forward pass.
INCOMPLETE = {
    "two linears": (
        {"gru": gru(), "fc1": nn.Linear(6, 5), "fc2": nn.Linear(5, 3)},
        "two Linear layers in a row (fc1, fc2)",
        lambda net, x: net.fc2(F.gelu(net.fc1(last(net, x)))),
    ),
    "norm between": (
        {"gru": gru(), "fc1": nn.Linear(6, 5), "bn": nn.BatchNorm1d(5), "fc2": nn.Linear(5, 3)},
        "two Linear layers in a row",
        lambda net, x: net.fc2(net.bn(net.fc1(last(net, x)).relu())),
    ),
    "projection": (
        {"project": nn.Linear(4, 5), "gru": gru(5), "fc": nn.Linear(6, 3)},
        "two layers in a row (project, gru)",
        lambda net, x: net.fc(last(net, net.project(x).tanh())),
    ),
    "gap before": (
        head(nn.ReLU(), nn.Linear(6, 3)),
        "a gap in a Sequential (head.0)",
        lambda net, x: net.head(last(net, x)),
    ),
    "gap after": (
        head(nn.Linear(6, 3), nn.Sigmoid()),
        "a gap in a Sequential (head.1)",
        lambda net, x: net.head(last(net, x)),
    ),
    "convolution": (
        {"conv": nn.Conv1d(4, 5, 3), "gru": gru(5), "fc": nn.Linear(6, 3)},
        "a convolution (conv)",
        lambda net, x: net.fc(last(net, net.conv(x.transpose(1, 2)).relu().transpose(1, 2))),
    ),
    "bidirectional": (
        {"gru": gru(bidirectional=True), "fc": nn.Linear(12, 3)},
        "a head on a bidirectional layer (gru)",
        lambda net, x: net.fc(torch.cat(list(net.gru(x)[1]), -1)),
    ),
    "wide head": (
        {"gru": gru(), "fc": nn.Linear(12, 3)},
        "another width",
        lambda net, x: net.fc(torch.cat([net.gru(x)[0].mean(1), net.gru(x)[0].amax(1)], -1)),
    ),
    "start state": (
        {"gru": gru(), "fc": nn.Linear(6, 3), "h0": nn.Parameter(torch.empty(1, 1, 6))},
        "belong to no layer (h0)",
        lambda net, x: net.fc(net.gru(x, net.h0.repeat(1, 2, 1))[0]),
    ),
    "class weights": (
        {"gru": gru(), "fc": nn.Linear(6, 3), "criterion": nn.CrossEntropyLoss(torch.ones(3))},
        "belong to no layer (criterion)",
        lambda net, x: net.fc(last(net, x)),
    ),
    "input scaling": (
        {"gru": gru(), "fc": nn.Linear(6, 3)}
        | {name: nn.Parameter(torch.empty(4)) for name in ("mean", "std")},
        "belong to no layer (mean, std)",
        lambda net, x: net.fc(last(net, (x - net.mean) / net.std)),
    ),
}


@pytest.mark.parametrize("case", INCOMPLETE)
def test_a_file_that_shows_something_missing_stops_with_commands_that_work(save, case):
    layers, cause, _ = INCOMPLETE[case]
    path = save(Bag(**layers).state_dict(), "my model.pth")
    message = refusal(path)
    assert cause in message and "--model" in message
    assert suggested_layers(message)
    for text in suggested_layers(message):
        assert read_file(path, layers=text).layers == text


@pytest.mark.parametrize("case", INCOMPLETE)
def test_a_search_offers_the_true_forward_pass_of_such_a_file(save, case):
    layers, _, forward = INCOMPLETE[case]
    net = Bag(**layers)
    path = save(net.state_dict())
    found = candidate_for(path, lambda x: forward(net, x))
    assert_computes(read_file(path, layers=found.layers), lambda x: forward(net, x))


def test_a_flattened_sequence_is_suggested_with_its_length(save):
    message = refusal(save(Bag(gru=gru(), fc=nn.Linear(54, 3)).state_dict()))
    assert suggested_layers(message) == ["gru,flatten(steps=9),fc", "gru,flatten(steps=9),relu,fc"]


def test_a_linear_that_fits_on_either_side_is_not_placed_by_guessing(save):
    message = refusal(save(Bag(fc=nn.Linear(6, 4), gru=gru()).state_dict()))
    assert {"gru,last,fc", "fc,relu,gru,last"} <= set(suggested_layers(message))


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (
            {"encoder": gru(), "decoder": gru(6), "fc": nn.Linear(6, 3)},
            "2 recurrent layers: encoder, decoder",
        ),
        ({"gru1": gru(), "gru2": gru(), "fc": nn.Linear(12, 3)}, "2 recurrent layers: gru1, gru2"),
        ({"gru": gru(), "a": nn.Linear(6, 1), "b": nn.Linear(6, 3)}, "no chain"),
        ({"gru": gru(), "attention": nn.MultiheadAttention(6, 2)}, "no chain"),
        ({"gru": gru(), "image": nn.Conv2d(1, 2, 3)}, "'image' is a 2-D convolution"),
    ],
)
def test_a_network_that_is_no_chain_points_to_only_and_convert(save, layers, cause):
    message = refusal(save(Bag(**layers).state_dict()), search=True)
    assert cause in message and "--only" in message and "edge_gru.torch.convert" in message


def test_only_takes_one_layer_or_one_submodule(save):
    speech = Bag(gru=gru(), fc=nn.Linear(6, 3))
    path = save(Bag(image=nn.Conv2d(1, 2, 3), speech=speech, other=Bag(gru=gru(6))).state_dict())
    assert_computes(read_file(path, only="speech.gru"), lambda x: speech.gru(x)[0])
    assert_computes(read_every_step(path, only="Speech"), lambda x: speech.fc(speech.gru(x)[0]))
    assert "could mean several" in refusal(path, only="gru")
    assert "Choose from: speech.gru, other.gru" in refusal(path, only="speech.fc")
    assert "leaves out speech.fc" in refusal(path, only="speech", layers="speech.gru")


def test_only_does_not_take_a_cell_with_layers_inside_for_a_plain_one(save):
    cell = nn.GRUCell(3, 4)
    cell.norm = nn.LayerNorm(12)
    assert "cell.norm" in refusal(save(nn.ModuleDict({"cell": cell}).state_dict()), only="cell")


def test_a_command_shows_each_setting_that_it_guesses(save):
    net = Bag(conv=nn.Conv1d(4, 5, 3), rnn=nn.RNN(5, 6), norm=nn.LayerNorm(6), fc=nn.Linear(6, 3))
    stop = undecided(save(net.state_dict()))
    assert "settings in brackets are guesses" in stop.problem
    shown = ("conv(padding=same,stride=1,dilation=1)", "rnn(nonlinearity=tanh)", "norm(kind=layer_norm)")
    assert stop.ways
    assert all(step in way.options["layers"] for way in stop.ways for step in shown)
