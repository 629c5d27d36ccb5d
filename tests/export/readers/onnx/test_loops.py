"""Files from tf2onnx, and Loop and Scan as other tools write them."""

import numpy as np
import pytest
from onnx import TensorProto

import edge_gru
from edge_gru_export.graph.nodes import Normalize, Window
from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, count_states, read_graph, run_graph, snr, unpack_fixture
from onnx_models import Sketch, noise, run_onnx


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("classifier", (2, 0)),
        ("tagger", (2, 0)),
        ("branches", (2, 0)),
        ("convolved", (1, 0)),
        ("mixed", (2, 4)),
    ],
)
def test_files_from_tf2onnx_match_tensorflow(name, states, tmp_path):
    path, x, expected = unpack_fixture(f"{name}.onnx", tmp_path)
    graph = read_graph(path)
    kind = np.int64 if name == "tagger" else x.dtype  # Keras takes ids as floats
    assert_outputs(run_graph(graph, x.astype(kind)), expected)
    assert count_states(graph) == states
    if name != "classifier":  # which states its length
        longer = np.concatenate([x, x[::-1, :5]], 1)
        assert_outputs(run_graph(graph, longer.astype(kind)), run_onnx(path, longer))


@pytest.mark.parametrize("name", ["keras3_bidirectional", "keras3_masked"])
def test_files_from_keras_3_match_onnx_runtime(name, tmp_path):
    path, _, _ = unpack_fixture(f"{name}.onnx", tmp_path)
    x = np.arange(65).reshape(5, 13) ** 2 % 7 if "masked" in name else noise(5, 13, 3)
    graph, expected = read_graph(path), run_onnx(path, x.astype(np.float32))
    assert_outputs(run_graph(graph, x), expected)
    assert not any(isinstance(node, Window) and node.anchor == "mirror" for node in graph.nodes)
    assert any(isinstance(node, Normalize) for node in graph.nodes) == ("masked" not in name)
    assert snr(expected[0], edge_gru.export(path, tmp_path / "model.egru").run(x)) > 64


def gru_step(body, x, h):
    from_input = body.Split(
        body.Add(body.MatMul(x, body.weights(3, 12)), body.weights(12)), outputs=3, axis=1
    )
    from_state = body.Split(body.Gemm(h, body.weights(4, 12), body.weights(12)), outputs=3, axis=1)
    reset, update = (body.Sigmoid(body.Add(from_input[gate], from_state[gate])) for gate in (0, 1))
    fresh = body.Tanh(body.Add(from_input[2], body.Mul(reset, from_state[2])))
    return body.Add(fresh, body.Mul(update, body.Sub(h, fresh)))


def start_of(sketch, batch_axis=1):
    batch = sketch.Gather(sketch.Shape("x"), [batch_axis])
    return sketch.Expand(sketch.weights(1, 4), sketch.Concat(batch, [4], axis=0))


@pytest.mark.parametrize(("axis", "backward", "prepend"), [(0, 0, 0), (1, 1, 0), (1, 1, 1), (0, 0, 1)])
def test_a_scan_in_either_direction_becomes_the_fused_gru(axis, backward, prepend, tmp_path):
    sketch, body = Sketch(), Sketch(1, "body.")
    h, step = body.input("h", ["batch", 4]), body.input("step", ["batch", 3])
    new = gru_step(body, step, h)
    settings = {"scan_input_axes": [axis], "scan_input_directions": [backward], "num_scan_inputs": 1}
    settings |= {"scan_output_axes": [axis], "scan_output_directions": [prepend]}
    x = sketch.input("x", [None, None, 3])
    ends = sketch.Scan(
        start_of(sketch, 1 - axis), x, body=body.graph(new, body.Relu(new)), outputs=2, **settings
    )
    path = sketch.save(tmp_path, *ends)
    graph = read_graph(path)
    assert_outputs(run_graph(graph, noise(5, 8, 3)), run_onnx(path, noise(5, 8, 3)))
    assert count_states(graph) == (1, 0)


def loop(folder, pick=lambda body, turn, length: turn, trips=lambda sketch, length: length):
    sketch, body = Sketch(), Sketch(1, "body.")
    length = sketch.Gather(sketch.Shape(sketch.input("x", ["time", "batch", 3])), 0)
    turn, going = body.input("turn", [], TensorProto.INT64), body.input("going", [], TensorProto.BOOL)
    new = gru_step(body, body.Gather("x", pick(body, turn, length)), body.input("h", ["batch", 4]))
    inner = body.graph(body.Identity(going), new, body.Identity(new))
    ends = sketch.Loop(trips(sketch, length), np.array(True), start_of(sketch), body=inner, outputs=2)
    return sketch.save(folder, *ends)


WALKS = {
    "forward": lambda body, turn, length: turn,
    "backward": lambda body, turn, length: body.Sub(body.Sub(length, 1), turn),
}


@pytest.mark.parametrize("walk", WALKS)
def test_a_loop_in_either_direction_becomes_the_fused_gru(walk, tmp_path):
    path = loop(tmp_path, WALKS[walk])
    graph = read_graph(path)
    assert_outputs(run_graph(graph, noise(8, 5, 3)), run_onnx(path, noise(8, 5, 3)))
    assert count_states(graph) == (1, 0)


ODD_LOOPS = {
    "stops early": {"trips": lambda sketch, length: sketch.Sub(length, 1)},
    "never ends": {
        "trips": lambda sketch, length: "",
        "pick": lambda body, turn, length: body.Mod(turn, length),
    },
    "stays on a step": {"pick": lambda body, turn, length: body.Min(turn, 2)},
}


@pytest.mark.parametrize("name", ODD_LOOPS)
def test_a_loop_that_does_not_walk_its_sequence_once_is_refused(name, tmp_path):
    with pytest.raises(EdgeGruError, match="could not be followed exactly"):
        read_graph(loop(tmp_path, **ODD_LOOPS[name]))
