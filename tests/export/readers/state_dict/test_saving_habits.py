"""Checkpoints as people save them all read as the same network."""

import argparse
import collections
import copy
import datetime
import pathlib
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from saved_networks import (
    Bag,
    assert_computes,
    gru,
    read_every_step,
    read_file,
    refusal,
    simple,
)

both_formats = pytest.mark.parametrize("old_format", [False, True])


class Settings:
    def __init__(self):
        self.rate, self.itself = 0.1, self


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def shifted(weights):
    return {key: value + 0.25 for key, value in weights.items()}


@both_formats
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_harmless_extras_of_any_class_are_passed_over(save, old_format, protocol):
    net, forward = simple()
    optimizer = torch.optim.Adam(net.parameters(), lr=0)
    forward(torch.ones(1, 2, 4)).sum().backward()
    optimizer.step()
    checkpoint = {
        "epoch": np.int64(3),
        "loss": torch.tensor(0.5),
        "confusion": torch.ones(3, 3),
        "history": np.arange(4.0),
        "args": argparse.Namespace(folder=pathlib.Path("runs"), device=torch.device("cpu"), kind=nn.GRU),
        "settings": Settings(),
        "counts": collections.defaultdict(list, {(1, 2): [3], None: {4, 5}}),
        "recent": collections.deque([b"bytes", bytearray(2), frozenset([1]), 2**100, 1j]),
        "when": datetime.datetime(2020, 1, 1),
        "optimizer": optimizer.state_dict(),
        "optimizer_object": optimizer,
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
        "criterion": nn.CrossEntropyLoss(weight=torch.ones(3)),
        "random": torch.get_rng_state(),
        "some key": {"deeper": [net.state_dict()]},
    }
    assert_computes(
        read_every_step(save(checkpoint, old_format=old_format, pickle_protocol=protocol)), forward
    )


def test_extras_may_stand_among_the_weights(save):
    net, forward = simple()
    assert_computes(
        read_every_step(save({**net.state_dict(), "epoch": 3, "loss": torch.tensor(0.1)})), forward
    )


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod.", "model.", "net._orig_mod."])
def test_prefixes_need_not_be_typed(save, prefix):
    net, forward = simple()
    path = save({"state_dict": prefixed(prefix, net.state_dict())})
    for layers in ("gru,fc", f"{prefix}gru,{prefix}fc"):
        assert_computes(read_file(path, layers=layers), forward)


@both_formats
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_keep_their_values(save, tmp_path, old_format, dtype):
    net, forward = simple()
    weights = copy.deepcopy(net.to(dtype).state_dict())
    net.float()
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    assert_computes(read_every_step(save(weights, old_format=old_format)), forward)
    assert_computes(read_every_step(tmp_path / "model.safetensors"), forward)


@both_formats
def test_cuda_weights_are_views_of_one_buffer_on_another_device(save, monkeypatch, old_format):
    net, forward = simple()
    weights = net.state_dict()
    flat = torch.cat([tensor.reshape(-1) for tensor in weights.values()])
    pieces = flat.split([tensor.numel() for tensor in weights.values()])
    views = {key: piece.view_as(weights[key]) for key, piece in zip(weights, pieces, strict=True)}
    views["fc.weight"] = weights["fc.weight"].T.contiguous().T
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    path = save(views, old_format=old_format)
    assert b"cuda:1" in path.read_bytes()
    assert_computes(read_every_step(path), forward)


def test_a_big_endian_archive_is_read(save, tmp_path):
    net, forward = simple()
    with zipfile.ZipFile(save(net.state_dict())) as little, zipfile.ZipFile(tmp_path / "big", "w") as big:
        for name in little.namelist():
            content = b"big" if name.endswith("/byteorder") else little.read(name)
            big.writestr(
                name, np.frombuffer(content, "<f4").byteswap().tobytes() if "/data/" in name else content
            )
    assert_computes(read_every_step(tmp_path / "big"), forward)


@pytest.mark.parametrize("protocol", [2, 4])
def test_parameters_written_by_pickle_itself_are_read(tmp_path, protocol):
    net, forward = simple()
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(dict(net.named_parameters()), protocol))
    assert_computes(read_every_step(tmp_path / "model.pkl"), forward)


@pytest.mark.parametrize(("main", "other"), [("model", "ema"), ("gen", "gen_ema"), ("state_dict", "best")])
def test_the_models_own_weights_are_preferred_and_the_others_can_be_chosen(save, main, other):
    net, forward = simple()
    path = save({other: shifted(net.state_dict()), main: net.state_dict()})
    source = read_every_step(path)
    assert_computes(source, forward)
    assert f"--only {other}" in source.notes[0]
    net.load_state_dict(shifted(net.state_dict()))
    assert_computes(read_every_step(path, only=other), forward)


def test_averaged_weights_alone_are_the_model(save):
    net, forward = simple()
    averaged = torch.optim.swa_utils.AveragedModel(net)
    assert_computes(read_every_step(save({"ema": averaged.state_dict(), "epoch": 1})), forward)


def test_a_module_beside_its_own_state_dict_is_one_model(save):
    net, forward = simple()
    assert_computes(read_every_step(save({"model": net, "state_dict": net.state_dict()})), forward)


@pytest.mark.parametrize("names", [("actor", "critic"), ("model", "state_dict")])
def test_two_models_that_differ_are_not_chosen_between(save, names):
    net, forward = simple()
    path = save({names[0]: net.state_dict(), names[1]: shifted(net.state_dict())})
    assert f"--only {names[0]}\n" in refusal(path)
    assert_computes(read_every_step(path, only=names[0]), forward)


def test_a_head_saved_under_its_own_key_is_not_lost(save):
    net, forward = simple()
    assert_computes(
        read_every_step(save({"model": net.gru.state_dict(), "head": net.fc.state_dict()})), forward
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [
        nn.utils.weight_norm,
        parametrizations.weight_norm,
        lambda layer, name: parametrizations.weight_norm(layer, name, dim=None),
        lambda layer, name: parametrizations.weight_norm(layer, name, dim=1),
        lambda layer, name: prune.l1_unstructured(layer, name, 0.5),
    ],
)
def test_weight_norm_and_pruning_are_folded_in(save, change):
    net = Bag(cell=change(nn.GRUCell(4, 6), "weight_hh"), fc=change(nn.Linear(6, 3), "weight"))
    source = read_file(save(net.state_dict()), layers="cell,last,fc")
    assert_computes(source, lambda x: net.fc(net.cell(x[:, 1], net.cell(x[:, 0]))), torch.ones(3, 2, 4))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_integer_weights_are_named_as_such(save, dtype):
    weights = {key: (value * 100).to(dtype) for key, value in simple()[0].state_dict().items()}
    assert "integers ('gru.weight_ih_l0' is int" in refusal(save(weights))


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_that_pytorch_quantized_is_named_as_such(save):
    net = torch.ao.quantization.quantize_dynamic(simple()[0], {nn.GRU, nn.Linear})
    assert "quantized to integers" in refusal(save(net.state_dict()))


@pytest.mark.parametrize(
    "change",
    [torch.Tensor.to_sparse, torch.Tensor.numpy, lambda t: t.to("meta"), lambda t: t.to(torch.float8_e4m3fn)],
)
def test_a_weight_that_cannot_be_read_is_refused_and_not_dropped(save, change):
    weights = Bag(gru=gru(), fc=nn.Linear(6, 3, bias=False)).state_dict()
    weights["fc.weight"] = change(weights["fc.weight"])
    assert "'fc" in refusal(save(weights))


def test_files_without_a_recurrent_layer_say_what_they_hold(save, tmp_path):
    assert "no GRU, LSTM or RNN layer: its tensors are weight, bias" in refusal(
        save(nn.Linear(2, 2).state_dict())
    )
    assert "no PyTorch tensors" in refusal(save({"epoch": 3}))
    np.savez(tmp_path / "sample.npz", x=np.zeros((2, 3, 4)))
    assert "--data" in refusal(tmp_path / "sample.npz")


def test_reading_a_checkpoint_does_not_import_pytorch(save):
    script = (
        "import sys; from edge_gru_export.readers import read;"
        "from edge_gru_export.source import ReadOptions;"
        "print(read(sys.argv[1], ReadOptions(layers='gru,fc')).layers, 'torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script, save(simple()[0])], capture_output=True, text=True)
    assert result.stdout.split() == ["gru,fc", "False"]


def test_a_negated_view_keeps_its_sign(save):
    net, forward = simple()
    views = {key: torch.complex(value, -value).conj().imag for key, value in net.state_dict().items()}
    assert all(view.is_neg() for view in views.values())
    assert_computes(read_every_step(save(views)), forward)


@pytest.mark.parametrize(("change", "kind"), [("numpy", "numpy"), ("to_sparse", "sparse")])
def test_weights_that_are_not_dense_tensors_are_named_as_that(save, change, kind):
    weights = {key: getattr(value, change)() for key, value in simple()[0].state_dict().items()}
    assert kind in refusal(save(weights)).partition("is stored as")[2]


class Halves(nn.Module):
    def forward(self, first, second):
        return first + second

    def right_inverse(self, weight):
        return weight / 2, weight / 2


PARAMETRIZED = {
    "bias": lambda fc: parametrize.register_parametrization(fc, "bias", nn.Tanh()),
    "two tensors": lambda fc: parametrize.register_parametrization(fc, "weight", Halves()),
    "after weight_norm": lambda fc: parametrize.register_parametrization(
        parametrizations.weight_norm(fc), "weight", nn.Tanh()
    ),
    "orthogonal": parametrizations.orthogonal,
    "spectral": parametrizations.spectral_norm,
    "spectral, by a hook": nn.utils.spectral_norm,
}


@pytest.mark.parametrize("layers", [None, "gru,fc"])
@pytest.mark.parametrize("case", PARAMETRIZED)
def test_an_unknown_parametrization_is_refused(save, case, layers):
    net = simple()[0]
    PARAMETRIZED[case](net.fc)
    assert "'fc' has an unknown parametrization" in refusal(save(net.state_dict()), layers=layers)


def test_a_checkpoint_needs_no_checksums(save):
    net, forward = simple()
    torch.serialization.set_crc32_options(False)
    try:
        path = save(net.state_dict())
    finally:
        torch.serialization.set_crc32_options(True)
    assert not any(entry.CRC for entry in zipfile.ZipFile(path).infolist())
    assert_computes(read_file(path, layers="gru,fc"), forward)


@pytest.mark.parametrize("gain", [1, 2.2])
@pytest.mark.parametrize(("cell", "cast"), [(nn.GRU, ""), (nn.GRU, "rnn."), (nn.LSTM, ""), (nn.LSTM, "rnn.")])
def test_weights_that_a_cast_has_wiped_out_are_refused(save, cell, cast, gain):
    weights = Bag(rnn=cell(4, 6), fc=nn.Linear(6, 3)).state_dict()
    weights |= {key: (gain * w).to(torch.int8).float() for key, w in weights.items() if key.startswith(cast)}
    assert "mostly zero" in refusal(save(weights), layers="rnn,fc")
