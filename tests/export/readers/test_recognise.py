import gzip
import io
import os
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from saved_networks import Bag, assert_computes, gru, read_every_step, refusal, simple


def zipped(**entries):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()


def write_npz(weights, path):
    with path.open("wb") as file:
        np.savez(file, **{key: tensor.numpy() for key, tensor in weights.items()})


WRITERS = {
    "zip": torch.save,
    "old": lambda weights, path: torch.save(weights, path, _use_new_zipfile_serialization=False),
    "safetensors": safetensors.torch.save_file,
    "npz": write_npz,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["model.onnx", "model.tar", "模型 1"])
def test_content_decides_and_not_the_extension(tmp_path, writer, name):
    net, forward = simple()
    WRITERS[writer](net.state_dict(), tmp_path / name)
    assert_computes(read_every_step(str(tmp_path / name)), forward)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"a,b\n1,2\n", "not a model file of a known kind"),
        (b"\x89PNG\r\n\x1a\n", "not a model file of a known kind"),
        (b"EGRU\1\0\0\0", "already an exported model"),
        (b"\x93NUMPY\1\0", "--data"),
        (b"\x1c\0\0\0TFL3", "LiteRT"),
        (gzip.compress(b"weights", mtime=0), "compressed"),
        (zipped(readme="hello"), "zip archive, but not a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_the_wrong_kind_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "model.pth").write_bytes(content)
    message = refusal(tmp_path / "model.pth")
    assert cause in message and "model.pth" in message


def test_missing_files_and_folders_are_told_apart(tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent.pth")
    assert "is a folder" in refusal(tmp_path)


def test_a_saved_model_is_named_as_such(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12\x09\x0a\x07\x22\x05serve")
    for path in (tmp_path, tmp_path / "saved_model.pb"):
        assert "is a TensorFlow SavedModel" in refusal(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "pipe or a device" in refusal(tmp_path / "pipe")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_refused_with_a_way_to_its_weights(tmp_path):
    torch.jit.script(nn.Linear(2, 2)).save(str(tmp_path / "model.pt"))
    assert "TorchScript" in refusal(tmp_path / "model.pt")


def test_an_object_that_is_no_module_is_refused():
    assert "torch.nn.Module" in refusal(simple()[0].state_dict())


@pytest.mark.parametrize("writer", WRITERS)
def test_every_truncation_is_refused(tmp_path, writer):
    path = tmp_path / "model"
    WRITERS[writer](simple()[0].state_dict(), path)
    whole = path.read_bytes()
    for length in [*range(9, len(whole), 13), len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path), length


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("key", ["gru.weight_hh_l0", "gru.bias_ih_l0", "bn.running_mean", "fc.weight"])
def test_non_finite_weights_are_refused_by_layer(tmp_path, key, value):
    weights = Bag(gru=gru(), bn=nn.BatchNorm1d(6), fc=nn.Linear(6, 3)).state_dict()
    weights[key].view(-1)[-1] = value
    torch.save(weights, tmp_path / "model.pth")
    message = refusal(tmp_path / "model.pth")
    assert "non-finite" in message and f"'{key.split('.')[0]}" in message
