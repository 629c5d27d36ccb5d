"""The GRU, LSTM and RNN operators, with every attribute."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as conformance

import edge_gru
from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, count_states, read_graph, run_graph, snr
from onnx_models import Sketch, from_torch, noise, run_onnx


@pytest.fixture(scope="module")
def conformance_cases():
    # Importing an operator's module registers its cases; collecting all operators takes far longer.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import gru, lstm, rnn  # noqa: F401
    return {case.name: case for case in conformance._NodeTestCases}


def with_weights_stored(case, folder):
    """The cases pass their weights as inputs."""
    model, ((x, *weights), _) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    names = [entry.name for entry in model.graph.input[1:]]
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, names))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", x


@pytest.mark.parametrize("operator", ["gru", "lstm", "rnn"])
def test_the_conformance_cases_pass(operator, conformance_cases, tmp_path):
    names = [name for name in conformance_cases if f"_{operator}_" in name and "peepholes" not in name]
    assert len(names) >= (6 if operator == "gru" else 3)
    for case in map(conformance_cases.get, names):
        path, x = with_weights_stored(case, tmp_path)
        expected = case.data_sets[0][1]
        assert_outputs(run_graph(read_graph(path), x), expected, 1e-5)
        if operator == "gru":
            results = edge_gru.export(path, tmp_path / "model.egru").run(x)
            assert_outputs(results if len(expected) > 1 else [results], expected, 5e-3)


def test_weights_that_are_inputs_are_refused(conformance_cases, tmp_path):
    onnx.save(conformance_cases["test_gru_defaults"].model, tmp_path / "model.onnx")
    with pytest.raises(EdgeGruError, match="takes its weights from the input 'W'"):
        read_graph(tmp_path / "model.onnx")


GATE_FUNCTIONS = [("Sigmoid",), ("HardSigmoid", 0.3, 0.45), ("HardSigmoid", 0.2, 0.5)]
CANDIDATE_FUNCTIONS = [
    *[("Tanh",), ("Relu",), ("Softsign",), ("Softplus",), ("LeakyRelu", 0.2), ("Elu", 0.7)],
    *[("ScaledTanh", 0.8, 1.5), ("Affine", 0.4, 0.1)],
]


def random_layer(seed, folder, layout):
    """A file with a random operator, and a function that makes inputs for it."""
    sketch = Sketch(seed)
    random = sketch.random

    def pick(*options):
        return options[random.integers(len(options))]

    operator, features, hidden = pick("GRU", "GRU", "GRU", "LSTM", "RNN"), pick(1, 3, 17), pick(1, 2, 7, 33)
    settings = {
        "direction": pick("forward", "reverse", "bidirectional"),
        "hidden_size": hidden,
        "layout": layout,
    }
    sides = 1 + (settings["direction"] == "bidirectional")
    if operator == "GRU":
        settings["linear_before_reset"] = pick(0, 1)
    if pick(0, 0, 1):
        settings["clip"] = pick(0.5, 2.0)
    if operator == "RNN":
        settings["activations"] = [pick("Tanh", "Relu") for _ in range(sides)]
    elif pick(0, 1):
        roles = [GATE_FUNCTIONS, CANDIDATE_FUNCTIONS, CANDIDATE_FUNCTIONS][: 2 + (operator == "LSTM")]
        chosen = [pick(*role) for role in roles * sides]
        settings["activations"] = [function[0] for function in chosen]
        for place, key in enumerate(("activation_alpha", "activation_beta"), 1):
            if values := [function[place] for function in chosen if len(function) > place]:
                settings[key] = values
    first, second, bias = sketch.cell(operator, features, hidden, sides)
    x = sketch.input("x", ["batch", "time", features] if layout else ["time", "batch", features])
    lengths = sketch.input("lengths", ["batch"], TensorProto.INT32) if pick(0, 1) else ""
    starts = []
    for _ in range((1 + (operator == "LSTM")) * pick(0, 1)):
        learned = 2 * random.normal(size=(sides, 1, hidden)).astype(np.float32)
        batch = sketch.Gather(sketch.Shape(x), [1 - layout])
        shape = sketch.Concat(*([batch, [sides]] if layout else [[sides], batch]), [hidden], axis=0)
        starts.append(sketch.Expand(learned.swapaxes(0, layout), shape))
    add = getattr(sketch, operator)
    ends = add(
        x,
        first,
        second / 2,
        pick(bias, bias, ""),
        lengths,
        *starts,
        outputs=2 + (operator == "LSTM"),
        **settings,
    )
    return sketch.save(folder, *ends), features, bool(lengths)


@pytest.mark.parametrize("seed", range(80))
def test_a_random_operator_matches_onnx_runtime(seed, tmp_path):
    path, features, is_ragged = random_layer(seed, tmp_path, 0)
    x = noise((1, 2, 9, 20)[seed % 4], 5, features)
    lengths = np.array([1, len(x), 0, len(x) // 2, 1], np.int32) if is_ragged else None
    expected = run_onnx(path, x, *[lengths] * is_ragged)
    assert_outputs(run_graph(read_graph(path), x, lengths=lengths), expected)
    # ONNX Runtime lacks layout=1, which moves the axes and changes nothing else.
    path, _, _ = random_layer(seed, tmp_path, 1)
    moved = [expected[0].transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in expected[1:])]
    assert_outputs(run_graph(read_graph(path), x.swapaxes(0, 1), lengths=lengths), moved)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_operator_keeps_its_accuracy_in_int8(seed, tmp_path):
    path, features, is_ragged = random_layer(seed, tmp_path, 0)
    x, lengths = noise(30, 5, features), np.array([30, 7, 1, 19, 30], np.int32) if is_ragged else None
    results = edge_gru.export(path, tmp_path / "model.egru").run(x, lengths=lengths)
    assert min(map(snr, run_onnx(path, x, *[lengths] * is_ragged), results)) > 61


@pytest.mark.parametrize("seed", range(12))
def test_a_random_pytorch_layer_matches_pytorch_with_any_start_state(seed, tmp_path):
    torch.manual_seed(seed)
    features, hidden, depth = (2, 11, 1)[seed % 3], (4, 9)[seed % 2], 1 + seed % 4
    settings = {"bias": seed % 5 > 0, "batch_first": seed % 4 < 2, "bidirectional": seed % 3 == 1}
    layer = (torch.nn.RNN if seed % 6 == 5 else torch.nn.GRU)(features, hidden, depth, **settings)
    x, levels = noise(6, 13, features), depth * (1 + settings["bidirectional"])
    start = 1.5 * noise(levels, x.shape[not settings["batch_first"]], hidden)
    path = from_torch(layer, (x[:2, :2], start[:, :2]), tmp_path)
    expected = [y.detach().numpy() for y in layer(torch.tensor(x), torch.tensor(start))]
    results = edge_gru.export(path, tmp_path / "model.egru").run(x, state=start, return_state=True)
    assert min(map(snr, expected, results)) > 44
    assert_outputs(run_graph(read_graph(path), x), [layer(torch.tensor(x))[0].detach().numpy()])


def test_an_lstms_two_states_keep_their_order(tmp_path):
    sketch = Sketch()
    x, *starts = (
        sketch.input("x", ["time", "batch", 3]),
        *(sketch.input(name, [2, "batch", 4]) for name in "ab"),
    )
    settings = {"hidden_size": 4, "direction": "bidirectional", "outputs": 3}
    path = sketch.save(tmp_path, *sketch.LSTM(x, *sketch.cell("LSTM", 3, 4, 2), "", *starts, **settings))
    x, state = noise(7, 5, 3), tuple(noise(2, 2, 5, 4))
    y, (h, c) = edge_gru.export(path, tmp_path / "model.egru").run(x, state=state, return_state=True)
    assert min(map(snr, run_onnx(path, x, *state), (y, h, c))) > 59


@pytest.mark.parametrize("after", [0, 1])
def test_a_usual_gru_is_a_product_and_the_fused_node(after, tmp_path):
    sketch = Sketch()
    graph = read_graph(
        sketch.save(tmp_path, sketch.gru(linear_before_reset=after, activations=["Sigmoid", "Tanh"]))
    )
    assert (count_states(graph), len(graph.nodes)) == ((1, 0), 3)


@pytest.mark.parametrize("kind", [np.float16, np.float64])
def test_other_float_types_are_read(kind, tmp_path):
    paths = []
    for folder, dtype in ((tmp_path, kind), (tmp_path / "plain", np.float32)):
        folder.mkdir(exist_ok=True)
        sketch = Sketch()
        x = sketch.input("x", ["time", "batch", 3], onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        weights = [tensor.astype(kind).astype(dtype) for tensor in sketch.cell("GRU", 3, 4)]
        paths.append(sketch.save(folder, sketch.GRU(x, *weights, hidden_size=4)))
    assert_outputs(run_graph(read_graph(paths[0]), noise(7, 2, 3)), run_onnx(paths[1], noise(7, 2, 3)))


REFUSED = {
    "activation ThresholdedRelu": ("GRU", [], {"activations": ["Sigmoid", "ThresholdedRelu"]}),
    "setting output_sequence": ("GRU", [], {"output_sequence": 1}),
    "sequence_lens that are not an input": ("GRU", [np.array([5, 2], np.int32)], {}),
    "input_forget": ("LSTM", [], {"input_forget": 1}),
    "peepholes": ("LSTM", ["", "", "", noise(1, 12)], {}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(cause, tmp_path):
    sketch, (operator, inputs, settings) = Sketch(), REFUSED[cause]
    x = sketch.input("x", [5, 2, 3])
    y = getattr(sketch, operator)(
        x, *sketch.cell(operator, 3, 4), *inputs, name="odd", hidden_size=4, **settings
    )
    with pytest.raises(EdgeGruError, match=f"Layer 'odd'.*{cause}"):
        read_graph(sketch.save(tmp_path, y))
