"""The language of steps needs no checkpoint."""

import numpy as np
import pytest
import torch

from edge_gru_export.graph.evaluate import evaluate
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Input
from edge_gru_export.steps.language import Parser, as_text
from edge_gru_export.steps.operations import apply
from edge_gru_kernels.errors import EdgeGruError


def test_operations_alone_are_read_written_and_built():
    steps = Parser("--after").parse("mul(12.5) -> F.celu(2); dropout, add_input, mean + max")
    assert as_text(steps) == "multiply(12.5),celu(alpha=2),add_input,mean+max"
    node = start = Input((), 3)
    for step in steps:
        node = apply(step, node, start)
    graph = Graph((Terminal("x", start, ("batch", "time", 3)),), (Terminal("y", node, ("batch", 6)),))
    x = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    y = torch.celu(12.5 * x, 2) + x
    (actual,) = evaluate(graph, [x.numpy()], None)
    np.testing.assert_allclose(actual[:, 0], torch.cat([y.mean(1), y.amax(1)], -1), atol=1e-5)


def test_a_mistake_names_the_option():
    with pytest.raises(EdgeGruError, match=r"'rellu' in --after is not an operation\. Did you mean 'relu'"):
        Parser("--after").parse("rellu")
