"""Small PyTorch networks to save, and the comparison of what is read back with PyTorch's own result."""

import re
import shlex

import numpy as np
import pytest
import torch
from torch import nn

from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.readers import read
from edge_gru_export.source import ReadOptions
from edge_gru_export.undecided import Undecided
from edge_gru_kernels.errors import EdgeGruError


class Bag(nn.Module):
    """Holds named layers, each with distinct random values. The test spells out the forward pass."""

    def __init__(self, **layers):
        super().__init__()
        for name, layer in layers.items():
            setattr(self, name, layer)
        generator = torch.Generator().manual_seed(0)
        for name, tensor in self.state_dict().items():
            if tensor.is_floating_point() and not name.endswith("_mask"):
                tensor.uniform_(*((0.5, 1.5) if name.endswith("_var") else (-0.6, 0.6)), generator=generator)
        self.eval()


def gru(inputs=4, hidden=6, **settings):
    return nn.GRU(inputs, hidden, **{"batch_first": True, **settings})


def simple():
    """A GRU and a Linear, and their forward pass with an output at every step."""
    net = Bag(gru=gru(), fc=nn.Linear(6, 3))
    return net, lambda x: net.fc(net.gru(x)[0])


def sequences(*shape):
    """Batch, time and features all differ, so that no axis can pass for another."""
    return torch.randn(shape or (2, 9, 4), generator=torch.Generator().manual_seed(1))


def token_ids(vocabulary):
    return torch.randint(vocabulary, (2, 9), generator=torch.Generator().manual_seed(1))


def read_file(path, **options):
    return read(path, ReadOptions(**options))


def undecided(path, **options):
    with pytest.raises(Undecided) as caught:
        read_file(path, **options)
    return caught.value


def read_every_step(path, **options):
    """Reads a file whose forward pass is open, as a user would who picks an output at every step."""
    way = next(way for way in undecided(path, **options).ways if way.label == "At every step")
    return read_file(path, **{**options, **way.options})


def run(source, x, lengths=None):
    """The graph's output in the source's own shape."""
    graph = source.graph
    (rows,) = evaluate(graph, [graph.inputs[0].port.to_rows(np.asarray(x))], lengths)
    return graph.outputs[0].port.from_rows(rows)


def assert_computes(source, forward, x=None):
    x = sequences() if x is None else x
    with torch.no_grad():
        expected = forward(x).numpy()
    actual = run(source, x)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def refusal(path, **options):
    with pytest.raises(EdgeGruError) as caught:
        read_file(path, **options)
    return str(caught.value)


def suggested_layers(message):
    """The --layers value of each command in a refusal, as a shell would pass it."""
    commands = [shlex.split(command) for command in re.findall(r"(?m)^  .*?: +(.*--layers.*)", message)]
    return [words[words.index("--layers") + 1] for words in commands]
