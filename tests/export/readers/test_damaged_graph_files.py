"""ONNX, Keras and RTNeural files that are cut short, altered, oversized or of the wrong kind."""

import json
import subprocess
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import edge_gru
from edge_gru_kernels.errors import EdgeGruError
from graph_runs import assert_outputs, read_graph, run_graph, unpack_fixture
from onnx_models import Sketch, noise, run_onnx

FILES = ["convolved.onnx", "stack.keras", "stack.h5"]


def assert_refused_cheaply(path, cause):
    read_graph(unpack_fixture("classifier.onnx", path.parent)[0])  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(EdgeGruError, match=cause):
            read_graph(path)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_anywhere_is_refused(name, tmp_path):
    path, _, _ = unpack_fixture(name, tmp_path)
    whole = path.read_bytes()
    for size in np.linspace(0, len(whole) - 1, 25).astype(int):
        path.write_bytes(whole[:size])
        with pytest.raises(EdgeGruError, match=r"is empty|truncated or damaged"):
            read_graph(path)


def test_an_altered_onnx_file_is_refused_or_still_matches_onnx_runtime(tmp_path):
    path, x, _ = unpack_fixture("branches.onnx", tmp_path)
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in random.integers(len(whole), size=60):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            graph = read_graph(path)
        except EdgeGruError:
            refused += 1
        else:
            model = onnx.load(path)
            del model.graph.value_info[:]
            assert_outputs(run_graph(graph, x), run_onnx(model.SerializeToString(), x), 1e-3)
    assert 0 < refused < 60


def test_the_command_gives_one_message_and_status_2(tmp_path):
    path, _, _ = unpack_fixture("classifier.onnx", tmp_path)
    path.write_bytes(path.read_bytes()[:900])
    command = [sys.executable, "-m", "edge_gru", "export", path]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "truncated or damaged" in " ".join(result.stderr.split()) and "Traceback" not in result.stderr
    assert not list(tmp_path.glob("*.egru"))


def with_external_data(folder, location=None):
    (folder / "model").mkdir()
    sketch, options = (
        Sketch(),
        {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 64},
    )
    path = sketch.save(folder / "model", sketch.gru(), **options)
    if location:
        model = onnx.load(path, load_external_data=False)
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(model.SerializeToString())
    return path, folder / "model" / "weights.bin"


def test_external_data_is_read_from_the_models_folder(tmp_path):
    path, _ = with_external_data(tmp_path)
    assert_outputs(run_graph(read_graph(path), noise(7, 2, 3)), run_onnx(path, noise(7, 2, 3)))


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_models_folder_is_refused(way, tmp_path):
    outside = tmp_path / "outside.bin"
    path, data = with_external_data(tmp_path, {"parent": "../outside.bin", "absolute": str(outside)}.get(way))
    data.rename(outside)
    data.symlink_to(outside)
    with pytest.raises(EdgeGruError, match="outside the model's folder"):
        read_graph(path)


def test_external_data_is_not_overwritten(tmp_path):
    path, data = with_external_data(tmp_path)
    with pytest.raises(EdgeGruError, match="would overwrite the input"):
        edge_gru.export(path, data)
    model, before = edge_gru.export(path), data.read_bytes()
    with pytest.raises(EdgeGruError, match="would overwrite"):
        edge_gru.report(model, np.ones(model.inputs[0].shape(8, 9), np.float32), reference=path, output=data)
    assert data.read_bytes() == before


def test_external_data_that_is_short_or_missing_is_refused(tmp_path):
    path, data = with_external_data(tmp_path)
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(EdgeGruError, match=r"weights\.bin is truncated"):
        read_graph(path)
    data.unlink()
    with pytest.raises(EdgeGruError, match=r"'weights\.bin', which is missing"):
        read_graph(path)


def doubled(sketch, y):
    for _ in range(40):
        y = sketch.Concat(y, y, axis=2)
    return y


def claimed(sketch, y):
    sketch.stored.append(TensorProto(name="huge", data_type=TensorProto.FLOAT, dims=[2**20, 2**20]))
    return sketch.Add(y, "huge")


def outer_product(sketch, y):
    wide = sketch.Tile(y, [1, 1, 20_000])
    return sketch.Mul(sketch.Unsqueeze(wide, [2]), sketch.Unsqueeze(wide, [3]))


OVERSIZED = {
    "constant": lambda sketch, y: sketch.Add(y, sketch.ConstantOfShape([2**15, 2**15])),
    "range": lambda sketch, y: sketch.Add(y, sketch.Range(0.0, 1e10, 1.0)),
    "tiled": lambda sketch, y: sketch.Tile(y, [1, 1, 2**30]),
    "expanded": lambda sketch, y: sketch.Expand(y, [2**30, 1, 1, 1]),
    "padded": lambda sketch, y: sketch.Pad(y, [0, 0, 0, 0, 0, 2**30]),
    "padded in time": lambda sketch, y: sketch.Pad(y, [2**30, 0, 0, 0, 0, 0]),
    "pooled": lambda sketch, y: sketch.MaxPool(
        sketch.Transpose(y, perm=[1, 2, 0]), kernel_shape=[2**21], pads=[2**20] * 2
    ),
    "doubled": doubled,
    "claimed": claimed,
    "outer product": outer_product,
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_small_onnx_file_that_asks_for_much_is_refused(name, tmp_path):
    sketch = Sketch()
    assert_refused_cheaply(
        sketch.save(tmp_path, OVERSIZED[name](sketch, sketch.gru())), "far beyond|the limit is"
    )


def test_a_huge_stated_length_is_refused_only_where_the_model_is_tied_to_it(tmp_path):
    sketch = Sketch()
    y = sketch.gru(sketch.input("x", [2**31, 1, 3]))
    assert run_graph(read_graph(sketch.save(tmp_path, y)), noise(7, 2, 3))[0].shape == (7, 2, 4)
    assert_refused_cheaply(sketch.save(tmp_path, sketch.Slice(y, [5], [2**62], [0])), "the limit is")


def test_functions_that_multiply_are_refused(tmp_path):
    sketch = Sketch()
    model = onnx.load(sketch.save(tmp_path, sketch.f39(sketch.gru(), domain="own")))
    model.opset_import.append(helper.make_opsetid("own", 1))
    for level in range(40):
        inner = {"op_type": f"f{level - 1}", "domain": "own"} if level else {"op_type": "Relu"}
        nodes = [helper.make_node(inputs=[a], outputs=[b], **inner) for a, b in ("ab", "bc")]
        model.functions.append(helper.make_function("own", f"f{level}", "a", "c", nodes, model.opset_import))
    onnx.save(model, tmp_path / "model.onnx")
    assert_refused_cheaply(tmp_path / "model.onnx", "operations, and the limit is")


def diverged(sketch):
    return sketch.MatMul(sketch.gru(), np.full((4, 2), np.nan, np.float32))


def quantized(sketch):
    return sketch.MatMul(sketch.gru(), sketch.DequantizeLinear(np.ones((4, 2), np.int8), 0.1))


UNUSABLE = {
    "non-finite weights": diverged,
    "already cast to integers": quantized,
    "has no GRU": lambda sketch: sketch.MatMul(sketch.input("x", ["batch", "time", 3]), sketch.weights(3, 2)),
    "only a batch size and a length may be open": lambda sketch: sketch.gru(
        sketch.Relu(sketch.input("x", list("abc")))
    ),
    r"\(Run\) is a kind of operator": lambda sketch: sketch.Run(sketch.gru(), domain="own"),
    "before ONNX Runtime optimised it": lambda sketch: sketch.FastGelu(sketch.gru(), domain="com.microsoft"),
    "training mode": lambda sketch: sketch.Dropout(sketch.gru(), 0.5, np.array(True)),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_onnx_file_is_refused_with_the_cause(cause, tmp_path):
    sketch = Sketch()
    with pytest.raises(EdgeGruError, match=cause):
        read_graph(sketch.save(tmp_path, UNUSABLE[cause](sketch)))


def test_a_keras_archive_bomb_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("model.weights.h5", bytes(2**26))
    assert_refused_cheaply(tmp_path / "bomb.keras", "bytes once unpacked")


def replace_kernel(file, **dataset):
    group = file["model_weights/gru"]
    name = group.attrs["weight_names"][0]
    shape = group.pop(name).shape
    group.create_dataset(name, **{"shape": shape, "dtype": "f4", **dataset})


def add_a_tensor(file):
    group = file["model_weights/gru"]
    group["bias_2"] = np.ones(3)
    group.attrs["weight_names"] = [*group.attrs["weight_names"], "bias_2"]


ALTERED = {
    "bytes once unpacked": lambda file: replace_kernel(file, shape=(2**16, 2**16), compression="gzip"),
    "external storage": lambda file: replace_kernel(file, external=[("elsewhere.bin", 0, 10**4)]),
    "HDF5 link": lambda file: file.__setitem__("link", h5py.ExternalLink("elsewhere.h5", "/")),
    "cast or quantized to integers": lambda file: replace_kernel(file, dtype="i1"),
    "non-finite weights": lambda file: replace_kernel(file, fillvalue=np.nan),
    "has 4 tensors in the file": add_a_tensor,
    "no Keras model": lambda file: file.attrs.pop("model_config"),
}


@pytest.mark.parametrize("cause", ALTERED)
def test_an_altered_hdf5_file_is_refused_with_the_cause(cause, tmp_path):
    path, _, _ = unpack_fixture("stack.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        ALTERED[cause](file)
    assert_refused_cheaply(path, cause)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"in_shape": [null, null, 1], "layers": [{"type": "gr', "truncated or damaged"),
        ('{"a":' * 100_000, "truncated or damaged"),
        ('{"model_data": {}, "state_dict": {}}', "not an RTNeural model"),
        (json.dumps({"in_shape": [1], "layers": [{"type": "activation"}] * 2000}), "the limit is"),
        (
            json.dumps({"in_shape": [2**40], "layers": [{"type": "gru", "weights": [[1], [1]]}]}),
            "the limit is",
        ),
    ],
    ids=range(5),
)
def test_json_that_is_no_rtneural_model_is_refused(text, cause, tmp_path):
    (tmp_path / "model.json").write_text(text)
    assert_refused_cheaply(tmp_path / "model.json", cause)
