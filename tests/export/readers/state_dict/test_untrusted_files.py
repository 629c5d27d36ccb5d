"""A checkpoint from a stranger runs no code, and costs little to refuse."""

import contextlib
import io
import os
import pickle
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from edge_gru_export import limits
from edge_gru_kernels.errors import EdgeGruError
from saved_networks import Bag, assert_computes, gru, read_every_step, read_file, refusal, simple


class Call:
    """Loading this with pickle calls the function."""

    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def cheap_refusal(path, **options):
    tracemalloc.start()
    try:
        message = refusal(path, **options)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
    return message


@pytest.mark.parametrize("old_format", [False, True])
def test_a_pickle_that_would_run_a_command_is_reported_and_runs_nothing(save, tmp_path, old_format):
    marker = tmp_path / "ran"
    for call in (Call(os.system, f"echo > {marker}"), Call(exec, f"open({str(marker)!r}, 'w').close()")):
        path = save({"model": simple()[0].state_dict(), "extra": call}, old_format=old_format)
        assert "Nothing was run" in refusal(path)
        assert not marker.exists()


@pytest.mark.parametrize("old_format", [False, True])
def test_no_other_function_is_called_either(save, tmp_path, old_format):
    net, forward = simple()
    marker = tmp_path / "ran"
    path = save({"model": net.state_dict(), "extra": Call(Path.touch, marker)}, old_format=old_format)
    assert_computes(read_every_step(path), forward)
    assert not marker.exists()
    torch.load(path, weights_only=False)
    assert marker.exists()


def test_no_module_is_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("thing = 1")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "model.pth").write_bytes(b"\x80\x02cplanted\nthing\n.")
    assert "no PyTorch tensors" in refusal(tmp_path / "model.pth")
    assert "planted" not in sys.modules


def test_pickled_objects_in_an_npz_stay_unread(tmp_path):
    net, forward = simple()
    extra = np.array([Call(Path.touch, tmp_path / "ran")], object)
    np.savez(tmp_path / "model.npz", extra=extra, **{k: v.numpy() for k, v in net.state_dict().items()})
    assert_computes(read_every_step(tmp_path / "model.npz"), forward)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("entry", ["model/data.pkl", "weight.npy", "model.weights.h5"])
def test_an_archive_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path, entry):
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(entry, bytes(2 * limits.SMALL_ARCHIVE_BYTES))
    assert "bytes once unpacked" in cheap_refusal(tmp_path / "model")


def test_an_entry_is_unpacked_no_further_than_it_claims(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", bytes(2**26))
        archive.getinfo("model/data.pkl").file_size = 100
    assert "damaged" in cheap_refusal(tmp_path / "model")


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "model.pth").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert "the limit is" in cheap_refusal(tmp_path / "model.pth")


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize(("hidden", "cause"), [(100_000, "the limit is"), (4000, "claims the shape")])
def test_tensors_that_claim_huge_shapes_are_refused(save, old_format, hidden, cause):
    one = torch.ones(1)
    weights = {"weight_ih_l0": one.expand(3 * hidden, 1), "weight_hh_l0": one.expand(3 * hidden, hidden)}
    assert cause in cheap_refusal(save(weights, old_format=old_format))


def test_an_npz_header_that_claims_a_huge_shape_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**6,) * 2}
    )
    with zipfile.ZipFile(tmp_path / "model.npz", "w") as archive:
        archive.writestr("weight_hh_l0.npy", header.getvalue())
    assert "claims more values" in cheap_refusal(tmp_path / "model.npz")


def test_a_safetensors_header_that_claims_a_huge_shape_is_refused(tmp_path):
    header = b'{"w":{"dtype":"F32","shape":[1000000,1000000],"data_offsets":[0,4000000000000]}}'
    (tmp_path / "model").write_bytes(len(header).to_bytes(8, "little") + header)
    assert "damaged" in cheap_refusal(tmp_path / "model")


def test_too_many_layers_and_too_many_columns_are_refused(save):
    deep = nn.GRU(1, 1, limits.MAX_LAYERS + 1, bias=False)
    assert "layers, and the limit is" in refusal(save(deep.state_dict()))
    assert "inputs, and the limit is" in refusal(save(nn.GRU(limits.MAX_COLUMNS + 1, 1).state_dict()))


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x02}K\x01" + b"2\x86" * 200 + b"K\x01s.",  # a key whose hash has 2**200 terms
        b"\x80\x02K\x01" + b"\x85" * 100_000 + b".",  # nested very deep
        b"\x80\x02Nr\xff\xff\xff\xff.",  # remembered under a huge number
    ],
    ids=["doubling", "deep", "memo"],
)
def test_pickles_built_to_exhaust_the_reader_do_not(tmp_path, content):
    (tmp_path / "model.pth").write_bytes(content)
    assert "no PyTorch tensors" in cheap_refusal(tmp_path / "model.pth")


def test_a_pickle_with_too_many_values_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PICKLE_STEPS", 1000)
    (tmp_path / "model.pth").write_bytes(pickle.dumps(list(range(2000))))
    assert "the limit is 1,000" in refusal(tmp_path / "model.pth")


def test_a_module_that_contains_itself_is_refused(save):
    net = simple()[0]
    net._modules["again"] = net
    assert "the limit is" in cheap_refusal(save(net))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("old_format", [False, True])
def test_corrupted_files_are_read_or_refused_and_never_crash(save, old_format):
    net = Bag(front=nn.Sequential(nn.Conv1d(4, 4, 3), nn.MaxPool1d(2)), gru=gru(), fc=nn.Linear(6, 3))
    path = save(net.state_dict() if not old_format else net, old_format=old_format)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    generator = np.random.default_rng(0)
    read = 0
    for _ in range(300):
        damaged = whole.copy()
        damaged[generator.integers(len(whole))] = generator.integers(256)
        path.write_bytes(damaged.tobytes())
        with contextlib.suppress(EdgeGruError):
            read += bool(read_file(path, layers="front.0(padding=valid),gru,fc"))
    assert 0 < read < 300
