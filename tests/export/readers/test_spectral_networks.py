"""Networks with a frequency axis, through PyTorch's reader and both of its ONNX exporters."""

import numpy as np
import pytest
import torch
from torch import nn

import edge_gru
from edge_gru_export.graph.nodes import Sweep
from followed import assert_same, count, follow, network, noise, outputs, randomised
from graph_runs import assert_outputs, read_graph, run_graph, snr
from onnx_models import from_torch
from spectral_networks import NETWORKS, Gtcrn, GtcrnFlatStep, GtcrnStep

pytestmark = pytest.mark.filterwarnings("ignore")
NOT_CAUSAL = ("SeparableSpotter", "EventDetector")


def case(name):
    """The module, an example, and an input of another batch size and length."""
    kind, shape = NETWORKS[name]
    return randomised(kind()), noise(*shape), noise(3, *(22 if size == 12 else size for size in shape[1:]))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_module_exports_with_its_data_as_the_example(name):
    module, _, x = case(name)
    model = edge_gru.export(module, data=noise(16, *x.shape[1:], seed=2))
    found = model.run(x.numpy())
    assert snr(module(x).detach().numpy(), found) > 38
    if name not in NOT_CAUSAL:
        stream, axis = model.stream(batch=3), x.shape.index(22)
        chunks = [stream.feed(chunk.numpy()) for chunk in x.split([1, 8, 13], axis)]
        np.testing.assert_array_equal(np.concatenate(chunks, found.shape.index(22)), found)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_module_is_followed_from_an_example(name):
    module, example, x = case(name)
    assert_same(outputs(follow(module, example), x), module(x))


@pytest.mark.parametrize("name", ["Dpcrn", "Gtcrn", "Cruse", "EventDetector"])
def test_a_module_is_followed_without_one(name):
    module = case(name)[0]
    source = follow(module)
    x = noise(*source.graph.inputs[0].port.shape(3, 22))
    assert_same(outputs(source, x), module(x))


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NETWORKS)
def test_its_onnx_file_is_read(name, dynamo, tmp_path):
    module, example, x = case(name)
    if dynamo:
        x, open_axes = noise(*example.shape, seed=3), ()
    else:
        open_axes = (0, example.shape.index(12))
    graph = read_graph(from_torch(module, [example], tmp_path, dynamo, open_axes))
    assert_outputs(run_graph(graph, x), [module(x).detach()])


@pytest.mark.parametrize("route", ["module", "onnx"])
@pytest.mark.parametrize("kind", [GtcrnStep, GtcrnFlatStep])
def test_a_step_with_caches_gives_what_the_whole_sequence_does(kind, route, tmp_path):
    step, x = randomised(kind()), noise(2, 17, 15, 2)
    example = (x[:1, :, :1], *map(torch.zeros, kind.CACHES))
    if route == "module":
        graph = follow(step, example).graph
    else:
        names = ["x", *(f"cache_{letter}" for letter in "abc"[: len(kind.CACHES)])]
        results = [f"{name}_out" for name in names]
        graph = read_graph(
            from_torch(step, example, tmp_path, open_axes=(), input_names=names, output_names=results)
        )
    assert_outputs(run_graph(graph, x.transpose(1, 2)), [randomised(Gtcrn())(x).transpose(1, 2).detach()])


def test_several_sets_of_bands_are_each_swept():
    def forward(self, x):
        swept = self.across(x.reshape(-1, 4, 3))[0]
        return self.along(swept.reshape(len(x), -1, 24))[0]

    module = network(forward, across=nn.GRU(3, 3, batch_first=True), along=nn.GRU(24, 4, batch_first=True))
    source, x = follow(module, noise(2, 12, 24)), noise(3, 9, 24)
    assert count(source, Sweep) == 2
    assert_same(outputs(source, x), module(x))


def test_the_last_cell_state_across_bands_is_refused():
    def forward(self, x):
        memory = self.across(x.flatten(0, 1))[1][1]
        return self.along(memory.reshape(len(x), -1, 4))[0]

    module = network(forward, across=nn.LSTM(3, 4, batch_first=True), along=nn.GRU(4, 4, batch_first=True))
    with pytest.raises(edge_gru.EdgeGruError, match=r"'across'.*last cell state"):
        follow(module, noise(2, 12, 6, 3))


def test_a_second_input_with_an_open_length_is_a_sequence_whatever_its_name(tmp_path):
    module = network(lambda self, x, c0: self.gru(x)[0] + c0[:, 0], gru=nn.GRU(3, 4, batch_first=True))
    axes = {"x": {1: "steps"}, "c0": {2: "steps"}}
    example = noise(1, 12, 3), noise(1, 2, 12, 4)
    graph = read_graph(from_torch(module, example, tmp_path, input_names=list(axes), dynamic_axes=axes))
    assert graph.inputs[1].axes == ("batch", 2, "time", 4)


def test_a_batch_is_not_taken_for_bands(tmp_path):
    module = network(lambda self, x: self.gru(x - x.mean(0))[0], gru=nn.GRU(3, 4, batch_first=True))
    with pytest.raises(edge_gru.EdgeGruError, match="batch"):
        follow(module, noise(4, 12, 3))
    with pytest.raises(edge_gru.EdgeGruError, match="batch"):
        read_graph(from_torch(module, [noise(4, 12, 3)], tmp_path, open_axes=(1,)))
