"""ONNX's Fourier transforms, and files that a PyTorch module calls, against ONNX Runtime."""

import pickle

import numpy as np
import pytest
import torch

import edge_gru
from edge_gru.torch import OnnxModule
from edge_gru_kernels.errors import EdgeGruError
from followed import follow, network, outputs
from graph_runs import read_graph, run_graph, snr
from onnx_models import Sketch, noise, run_onnx


@pytest.mark.parametrize(("has_window", "onesided"), [(True, 1), (False, 0)])
def test_stft_is_followed_at_any_length(has_window, onesided, tmp_path):
    s = Sketch()
    window = s.HannWindow(32) if has_window else ""
    bins = s.STFT(s.input("x", ["batch", "time", 1]), 12, window, 32, onesided=onesided)
    frames = s.Transpose(s.Reshape(bins, [0, 0, -1]), perm=[1, 0, 2])
    path, x = s.save(tmp_path, s.gru(frames, 34 if onesided else 64)), noise(3, 205, 1)
    assert snr(run_onnx(path, x)[0], run_graph(read_graph(path), x)[0]) > 80


@pytest.mark.parametrize(
    ("parts", "size", "settings"),
    [
        (1, 8, {"onesided": 1}),
        (1, 12, {}),
        (2, 6, {}),
        (2, 8, {"inverse": 1}),
        (2, 14, {"inverse": 1, "onesided": 1}),
    ],
)
def test_dft_is_followed(parts, size, settings, tmp_path):
    s = Sketch()
    frames = s.Reshape(s.gru(hidden=8 * parts), [0, 0, 8, parts])
    path, x = s.save(tmp_path, s.DFT(frames, size, **settings), opset=20), noise(9, 2, 3)
    assert snr(run_onnx(path, x)[0], run_graph(read_graph(path), x)[0]) > 80


def test_a_nearest_resize_takes_onnx_runtimes_step_at_every_length(tmp_path):
    s = Sketch()
    x = s.input("x", ["batch", 3, "time"])
    pooled = s.MaxPool(x, kernel_shape=[1], strides=[8])
    settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    path = s.save(
        tmp_path, s.gru(s.Transpose(s.Resize(pooled, "", "", s.Shape(x), **settings), perm=[2, 0, 1]))
    )
    graph = read_graph(path)
    for steps in range(160, 260):
        x = noise(1, 3, steps)
        assert snr(run_onnx(path, x)[0], run_graph(graph, x)[0]) > 80


def one_step(folder):
    s = Sketch()
    x, state = s.input("x", [1, 1, 17]), s.input("h", [1, 1, 17])
    new = s.GRU(x, *s.cell("GRU", 17, 17), "", state, hidden_size=17, outputs=2)[1]
    return s.save(folder, s.Sigmoid(new), new)


def whole_sequence(folder):
    s = Sketch()
    steps = s.Transpose(s.Reshape(s.input("x", [1, "time", 17]), [1, -1, 17]), perm=[1, 0, 2])
    return s.save(folder, s.Sigmoid(s.Transpose(s.gru(steps, 17, 17), perm=[1, 0, 2])))


def masking(self, x):
    z = torch.stft(x, 32, 8, window=torch.hann_window(32), pad_mode="constant", return_complex=True)
    masked = z * self.file(z.abs().mT).mT
    return torch.istft(masked, 32, 8, window=torch.hann_window(32), length=x.shape[1])


@pytest.mark.parametrize("write", [one_step, whole_sequence])
def test_a_module_takes_in_the_file_that_it_calls(write, tmp_path):
    module, x = network(masking, file=OnnxModule(write(tmp_path))), noise(3, 203)
    source = follow(module)
    assert snr(module(torch.tensor(x)).numpy(), outputs(source, x)[0]) > 80
    assert source.parameters >= 6 * 17 * 17


def test_a_one_step_file_runs_over_time_and_survives_pickling(tmp_path):
    path, x = one_step(tmp_path), noise(2, 5, 17)
    found = pickle.loads(pickle.dumps(OnnxModule(path)))(torch.tensor(x))
    state = np.zeros((1, 1, 17), np.float32)
    for step in range(5):
        wanted, state = run_onnx(path, x[1:, step : step + 1], state)
        np.testing.assert_allclose(found[1, step], wanted.ravel(), atol=1e-6)


def test_wrong_arguments_are_refused_with_what_the_file_takes(tmp_path):
    path, x = one_step(tmp_path), torch.zeros(1, 2, 17)
    for call in (
        lambda: OnnxModule(path)(y=x),
        lambda: OnnxModule(path)(x, x, x),
        lambda: OnnxModule(path)(x[..., :5]),
        lambda: OnnxModule(path, states={"h": "nothing"}),
    ):
        with pytest.raises(EdgeGruError, match=r"takes 'x' \[1, 1, 17\]"):
            call()
    with pytest.raises(EdgeGruError, match=r"absent\.onnx"):
        OnnxModule(tmp_path / "absent.onnx")
    with pytest.raises(EdgeGruError, match="does not start with"):
        module = network(
            lambda self, x: masking(self, x) + self.file(x.unfold(1, 17, 8).transpose(0, 1)).sum()
        )
        module.file = OnnxModule(path)
        edge_gru.export(module, example=torch.zeros(2, 200))


def test_a_time_first_file_keeps_its_memory(tmp_path):
    s = Sketch()
    path, x = s.save(tmp_path, s.gru(s.input("x", ["time", "batch", 3]), 3)), noise(9, 2, 3)
    module = network(lambda self, x: 2 * self.file(x), file=OnnxModule(path))
    wanted = 2 * run_onnx(path, x)[0]
    np.testing.assert_allclose(module(torch.tensor(x)), wanted, atol=1e-6)
    assert snr(wanted, edge_gru.export(module, example=torch.tensor(x)).run(x)) > 38


def test_a_batch_is_not_joined_along_another_axis_than_its_own(tmp_path):
    s = Sketch()
    steps = s.Transpose(s.input("x", [1, "time", 3]), perm=[1, 0, 2])
    module = OnnxModule(s.save(tmp_path, s.gru(steps)))  # gives (time, 1, hidden)
    assert module(torch.zeros(1, 9, 3)).shape == (9, 1, 4)
    with pytest.raises(EdgeGruError, match="does not start with the batch"):
        module(torch.zeros(2, 9, 3))


def test_a_file_of_whole_sequences_is_not_run_a_step_at_a_time(tmp_path):
    s = Sketch()
    steps, state = (
        s.Transpose(s.input("x", ["batch", "time", 3]), perm=[1, 0, 2]),
        s.input("h", [1, "batch", 5]),
    )
    states, last = s.GRU(
        steps, *s.cell("GRU", 3, 5), "", state, hidden_size=5, direction="reverse", outputs=2
    )
    path, x, h = s.save(tmp_path, states, last), noise(2, 9, 3), noise(1, 2, 5)
    with pytest.raises(EdgeGruError, match=r"whole sequences.*Give 'h'"):
        OnnxModule(path)(torch.tensor(x))
    found = OnnxModule(path)(torch.tensor(x), torch.tensor(h))[0]
    np.testing.assert_allclose(found, run_onnx(path, x, h)[0], atol=1e-6)


def test_a_one_step_file_may_have_a_free_batch_but_not_a_turned_frame(tmp_path):
    s = Sketch()
    frame, state = s.Reshape(s.input("x", ["batch", 3, 2]), [1, -1, 6]), s.input("h", [1, "batch", 5])
    new = s.GRU(frame, *s.cell("GRU", 6, 5), "", state, hidden_size=5, outputs=2)[1]
    module, x = OnnxModule(s.save(tmp_path, s.Sigmoid(new), new)), torch.tensor(noise(2, 4, 3, 2))
    assert torch.equal(module(x), module(x.flatten(2)))
    with pytest.raises(EdgeGruError, match="another order"):
        module(x.mT)
