"""--fix, and the operators on a frequency axis that PyTorch's exporters do not write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import edge_gru
from graph_runs import assert_outputs, read_graph, run_graph

X = np.random.default_rng(0).normal(size=(7, 2, 6)).astype(np.float32)
CHOICE = """
    wide = Constant<value = int64 {16000}>()
    is_wide = Equal(rate, wide)
    z = If(is_wide) <
        then_branch = a () => (float[T, B, 6] bent) { bent = Tanh(x) },
        else_branch = b () => (float[T, B, 6] bent) { bent = Relu(x) }
    >
"""


def saved(folder, body, inputs="", features=6):
    """`body` makes z from x, and a GRU follows."""
    model = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        net (float[T, B, 6] x{inputs}) => (float[T, 1, B, 2] y) {{
            {body}
            y = GRU<hidden_size = 2>(z, W, R)
        }}"""
    )
    random = np.random.default_rng(1)
    for name, shape in {"W": (1, 6, features), "R": (1, 6, 2), "K": (1, 1, 1, 5)}.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(size=shape).astype("f"), name))
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


@pytest.mark.parametrize("rate", [8000, 16000])
def test_the_value_chooses_the_branch(rate, tmp_path):
    path = saved(tmp_path, CHOICE, ", int64 rate")
    expected = onnxruntime.InferenceSession(path).run(None, {"x": X, "rate": np.array(rate)})
    assert_outputs(run_graph(read_graph(path, fix={"rate": rate}), X), expected)


@pytest.mark.parametrize(
    ("fix", "cause"),
    [
        (None, "--fix rate=VALUE"),
        ("sr=16000", "no scalar input 'sr'.*one of: rate"),
        ({"x": 1}, "no scalar input 'x'"),
        ("rate=0.5", "int64, which cannot hold 0.5"),
        ("rate", "names and numbers"),
        ({"rate": np.nan}, "names and numbers"),
    ],
)
def test_a_missing_or_bad_value_is_refused(fix, cause, tmp_path):
    with pytest.raises(edge_gru.EdgeGruError, match=cause):
        edge_gru.export(saved(tmp_path, CHOICE, ", int64 rate"), fix=fix)


@pytest.mark.parametrize(
    "operator",
    [
        'ConvTranspose<strides = [1, 2], auto_pad = "SAME_UPPER">(picture, K)',
        'ConvTranspose<strides = [1, 2], auto_pad = "SAME_LOWER">(picture, K)',
        'Resize<mode = "nearest">(picture, , twice)',
        'Resize<mode = "linear", coordinate_transformation_mode = "asymmetric">(picture, , twice)',
    ],
)
def test_bands_are_doubled(operator, tmp_path):
    body = f"""
        second = Constant<value = int64[1] {{1}}>()
        twice = Constant<value = float[4] {{1, 1, 1, 2}}>()
        swapped = Transpose<perm = [1, 0, 2]>(x)
        picture = Unsqueeze(swapped, second)
        doubled = {operator}
        flat = Squeeze(doubled, second)
        z = Transpose<perm = [1, 0, 2]>(flat)
    """
    path = saved(tmp_path, body, features=12)
    assert_outputs(run_graph(read_graph(path), X), onnxruntime.InferenceSession(path).run(None, {"x": X}))
