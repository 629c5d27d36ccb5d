"""The order of a file's nodes, and what its refusals advise."""

import onnx
import pytest
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import edge_gru
from followed import network
from graph_runs import assert_outputs, read_graph, run_graph, snr
from onnx_models import Sketch, from_torch, noise, run_onnx


def test_a_file_that_was_converted_to_float16_exports(tmp_path):
    """The converter appends its casts to the end of the graph."""
    net = network(lambda m, x: m.fc(m.gru(x)[0]), gru=nn.GRU(6, 24, batch_first=True), fc=nn.Linear(24, 4))
    x = noise(1, 20, 6)
    path = from_torch(net, [x], tmp_path, open_axes=())
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)
    assert snr(net(torch.tensor(x)).detach().numpy(), edge_gru.export(path).run(x)) > 51


def branching(folder, order):
    sketch, arms = Sketch(), [Sketch(prefix=name) for name in "ab"]
    y = sketch.gru()
    ends = [arm.Neg(arm.Relu(y)) for arm in arms]
    for arm in arms:
        arm.nodes = arm.nodes[::order]
    is_narrow = sketch.Equal(sketch.Gather(sketch.Shape(y), 2), 1)
    result = sketch.If(is_narrow, then_branch=arms[0].graph(ends[0]), else_branch=arms[1].graph(ends[1]))
    sketch.nodes = sketch.nodes[::order]
    return sketch.save(folder, result)


def test_nodes_may_come_in_any_order_within_subgraphs_too(tmp_path):
    x = noise(9, 2, 3)
    expected = run_onnx(branching(tmp_path, 1), x)
    assert_outputs(run_graph(read_graph(branching(tmp_path, -1)), x), expected)


def test_nodes_that_feed_each_other_are_refused(tmp_path):
    sketch = Sketch()
    y = sketch.Add(sketch.gru(), "later")
    sketch.nodes.append(onnx.helper.make_node("Relu", [y], ["later"]))
    with pytest.raises(edge_gru.EdgeGruError, match="in a circle"):
        read_graph(sketch.save(tmp_path, y))


@pytest.mark.parametrize("is_recurrent", [True, False])
def test_a_refusal_advises_only_what_the_file_allows(is_recurrent, tmp_path):
    sketch = Sketch()
    x = sketch.input("x", ["time", "batch", 3])
    with pytest.raises(edge_gru.EdgeGruError, match=r"\(Tan\)") as refusal:
        read_graph(sketch.save(tmp_path, sketch.Tan(sketch.gru(x) if is_recurrent else x)))
    assert ("--only" in str(refusal.value)) == is_recurrent
    assert "torch" not in str(refusal.value).lower()
