"""Helpers for the tests that read live PyTorch modules."""

import numpy as np
import torch
from torch import nn

from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.readers import read
from edge_gru_export.source import ReadOptions


def network(forward, **parts):
    """A module in eval mode, from a forward function and its layers. Every weight is random."""
    module = type("Net", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(module, name, part)
    return randomised(module)


def randomised(module, seed=0):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            if tensor.is_floating_point():
                tensor.uniform_(*((0.5, 2) if name.endswith("_var") else (-0.6, 0.6)), generator=generator)
    return module.eval()


def noise(*shape, seed=1):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def follow(module, example=None, **options):
    return read(module, ReadOptions(example=example, **options))


def outputs(source, *inputs, lengths=None):
    """The float graph's outputs, in the shapes of its ports."""
    graph = source.graph
    rows = [end.port.to_rows(np.asarray(x)) for end, x in zip(graph.inputs, inputs, strict=True)]
    results = evaluate(graph, rows, None if lengths is None else np.asarray(lengths))
    return [end.port.from_rows(result) for end, result in zip(graph.outputs, results, strict=True)]


def assert_same(got, expected):
    expected = [expected] if isinstance(expected, torch.Tensor) else expected
    assert [array.shape for array in got] == [tuple(tensor.shape) for tensor in expected]
    for array, tensor in zip(got, expected, strict=True):
        np.testing.assert_allclose(array, tensor.detach().numpy(), rtol=1e-4, atol=2e-5)


def count(source, kind):
    return sum(isinstance(node, kind) for node in source.graph.nodes)
