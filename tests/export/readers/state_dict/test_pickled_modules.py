"""Whole modules are opened without their class, and their children's settings are honoured."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from saved_networks import (
    Bag,
    assert_computes,
    gru,
    read_every_step,
    read_file,
    refusal,
    sequences,
    simple,
    suggested_layers,
)


class TakeLast(nn.Module):
    def forward(self, result):
        return result[0][:, -1]


class OwnGru(nn.GRU):
    def forward(self, x):
        return super().forward(3 * x)


class OwnLinear(nn.Linear):
    def forward(self, x):
        return super().forward(x).relu()


class OwnSequential(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def triple(module, inputs, output=None):
    return 3 * inputs[0]


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_the_layout_is_read_although_the_class_is_gone(save, old_format, batch_first):
    net = Bag(gru=gru(batch_first=batch_first), dropout=nn.Dropout(), fc=nn.Linear(6, 3))
    path = save(nn.DataParallel(net), old_format=True)
    if old_format:
        path.write_bytes(path.read_bytes().replace(b"saved_networks", b"gone_for_good_"))
    source = read_every_step(path if old_format else save(nn.DataParallel(net)))
    assert_computes(source, lambda x: net.fc(net.gru(x)[0]))
    assert source.graph.inputs[0].port.is_time_first != batch_first


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_class_of_the_users_may_swap_axes_before_its_layer(save, batch_first):
    net = Bag(gru=gru(batch_first=batch_first))
    assert read_file(save(net)).layout_unstated
    assert read_file(save(net), layers="gru,last").layout_unstated != batch_first
    for source in (read_file(save(net), only="gru"), read_file(save(net.gru), layers="gru,last")):
        assert not source.layout_unstated
        assert source.graph.inputs[0].port.is_time_first != batch_first


def test_a_bare_layer_shows_all_that_there_is_to_know(save):
    net = Bag(rnn=nn.RNN(4, 5, nonlinearity="relu"))
    source = read_file(save(net.rnn))
    assert_computes(source, lambda x: net.rnn(x)[0])
    assert not source.layout_unstated


@pytest.mark.parametrize("old_format", [False, True])
def test_sequentials_give_their_order_and_their_members_settings(save, old_format):
    front = nn.Sequential(
        nn.Conv1d(4, 8, 3, stride=2, padding=2, dilation=2, groups=2, padding_mode="replicate"),
        nn.BatchNorm1d(8, eps=0.1),
        nn.ELU(0.5),
        nn.MaxPool1d(2, ceil_mode=True),
    )
    inner = nn.Sequential(nn.LayerNorm(5, eps=0.2), nn.LeakyReLU(0.3), nn.Dropout())
    tail = [nn.LayerNorm(5, elementwise_affine=False), nn.Linear(5, 3), nn.LogSoftmax(-1)]
    net = Bag(front=front, gru=gru(8), head=nn.Sequential(nn.Linear(6, 5), inner, *tail))
    path = save(net, old_format=old_format)

    def states(x):
        return net.gru(net.front(x.transpose(1, 2)).transpose(1, 2))[0]

    assert_computes(read_every_step(path), lambda x: net.head(states(x)), sequences(2, 17, 4))
    source = read_file(path, layers="front,gru,last,head")
    assert_computes(source, lambda x: net.head(states(x)[:, -1]), sequences(2, 17, 4))


def test_a_softmax_along_axis_one_shows_that_the_head_reads_one_step(save):
    net = Bag(gru=gru(), head=nn.Sequential(nn.Linear(6, 3), nn.Softmax(1)))
    offered = suggested_layers(refusal(save(net)))
    assert all("last" in text or "mean" in text for text in offered)
    assert_computes(read_file(save(net), layers=offered[0]), lambda x: net.head(net.gru(x)[0][:, -1]))


def test_an_activation_with_no_known_place_stops_the_export(save):
    net = Bag(gru=gru(), fc=nn.Linear(6, 3), act=nn.LeakyReLU(0.3), softmax=nn.LogSoftmax(1))
    path = save(net)
    text = suggested_layers(refusal(path))[0]
    assert text == "gru,last,act,fc,softmax"
    assert_computes(
        read_file(path, layers=text), lambda x: net.softmax(net.fc(net.act(net.gru(x)[0][:, -1])))
    )


def test_a_module_of_the_users_own_in_a_sequential_is_a_gap(save):
    net = Bag(net=nn.Sequential(gru(), TakeLast(), nn.Linear(6, 3))).net
    path = save(net)
    message = refusal(path)
    assert "a gap in a Sequential (1)" in message
    assert_computes(read_file(path, layers=suggested_layers(message)[0]), net)
    assert "does not record what '1' does" in refusal(path, layers="0,1,2")


@pytest.mark.parametrize("layer", [OwnGru(4, 6), OwnSequential(gru())])
def test_a_subclass_is_not_taken_for_pytorchs_own_layer(save, layer):
    assert "what their forward() does" in refusal(save(layer))


@pytest.mark.parametrize(
    "layers",
    [{"gru": OwnGru(4, 6)}, {"fc": OwnLinear(6, 6)}, {"fc": OwnSequential(nn.Linear(6, 6))}],
)
def test_naming_a_subclass_does_not_say_what_it_does(save, layers):
    message = refusal(save(Bag(**{"gru": gru(), "fc": nn.Linear(6, 6), **layers})), layers="gru,fc")
    assert f"is a {type(*layers.values()).__module__}.Own" in message and "--model" in message


def test_the_user_can_say_what_a_subclass_does(save):
    net = Bag(gru=OwnGru(4, 6, batch_first=True), fc=OwnLinear(6, 3))
    source = read_file(save(net), layers="multiply(3),gru(kind=gru),fc(kind=linear),relu")
    assert_computes(source, lambda x: net.fc(net.gru(x)[0]))


@pytest.mark.parametrize("options", [{}, {"layers": "gru,head"}, {"model": "train.py:Net"}])
@pytest.mark.parametrize("register", ["register_forward_pre_hook", "register_forward_hook"])
@pytest.mark.parametrize("place", ["", "module", "module.gru", "module.head", "module.head.1"])
def test_a_hook_anywhere_stops_the_export(save, place, register, options):
    net = nn.DataParallel(Bag(gru=gru(), head=nn.Sequential(nn.Linear(6, 3), nn.Dropout())))
    getattr(net.get_submodule(place), register)(triple)
    assert "has a forward hook" in refusal(save(net), **options)


def test_a_forward_that_was_replaced_on_one_layer_stops_the_export(save):
    layer = gru()
    layer.forward = triple
    assert "replaced forward()" in refusal(save(layer))


def test_a_hook_outside_the_chosen_layer_does_not(save):
    net = simple()[0]
    net.fc.register_forward_hook(triple)
    assert_computes(read_file(save(net), only="gru"), lambda x: net.gru(x)[0])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_hooks_of_weight_norm_and_pruning_are_followed(save):
    net, forward = simple()
    nn.utils.weight_norm(net.fc)
    for _ in range(2):
        prune.l1_unstructured(net.fc, "bias", 1)
    assert_computes(read_file(save(net), layers="gru,fc"), forward)


@pytest.mark.parametrize(
    "layer", [nn.GroupNorm(2, 6), nn.ConvTranspose1d(6, 6, 3), nn.BatchNorm1d(6, track_running_stats=False)]
)
def test_layers_that_only_look_familiar_are_refused_by_name(save, layer):
    message = refusal(save(Bag(gru=gru(), odd=layer)), layers="gru,odd")
    assert "'odd'" in message and type(layer).__name__ in message


def test_a_buffer_that_a_state_dict_would_hide_is_noticed(save):
    net = Bag(gru=gru(), fc=nn.Linear(6, 3))
    net.register_buffer("gain", torch.ones(3), persistent=False)
    assert "belong to no layer (gain)" in refusal(save(net))
