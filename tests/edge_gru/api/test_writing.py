"""No failure loses a file."""

import os
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import edge_gru
from edge_gru_kernels.files import write_atomically
from front_door import Net, cli, python, refused

pytestmark = pytest.mark.usefixtures("here")
WRITERS = {
    "amp.egru": ["export", "series.pth", "--layers", "gru,fc"],
    "amp.npz": ["run", "series.egru", "x.npy"],
    "old.html": ["report", "series.egru", "--data", "series.npz"],
}


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("output", WRITERS)
def test_ctrl_c_while_writing_leaves_the_earlier_file(output, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    Path("old.html").write_text("earlier")
    before = contents()
    monkeypatch.setattr(os, "fsync", interrupt)
    assert "interrupted" in cli(*WRITERS[output], "-o", output, status=130).stderr
    assert contents() == before


@pytest.mark.parametrize("output", ["y.npy", "y.npz", "y.csv"])
def test_running_out_of_room_leaves_the_earlier_file(output):
    pytest.importorskip("resource")
    Path(output).write_text("earlier")
    before = contents()
    result = python(
        "import resource; from edge_gru.cli import main\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        f"main(['run', 'series.egru', 'x.npy', '-o', '{output}'])",
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert result.returncode == 2
    assert f"Cannot write {output}" in result.stderr
    assert contents() == before


def test_several_outputs_are_replaced_together_or_not_at_all(monkeypatch):
    save = np.save

    def fail_on_the_second(file, array):
        if array.ndim == 2:
            raise OSError(28, "No space left on device")
        save(file, array)

    Path("y.npy").write_text("earlier")
    before = contents()
    monkeypatch.setattr(np, "save", fail_on_the_second)
    assert "y_1.npy: No space" in refused("run", "heads.egru", "x.npy", "-o", "y.npy")
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "export series.pth -o series.pth",
        "export series.pth --data series.npz -o ./series.npz",
        "export series.pth --model train.py:Net -o train.py",
        "export series.pth --classes train.py -o train.py",
        "export series.pth --model other.py:Net -o train.py",
        "export series.pth -o link.egru",
        "report series.egru --data x.npy --reference series.pth --model train.py:Net -o train.py",
        "run series.egru x.npy -o x.npy",
        "run series.egru x.npy -o link.npy",
        "run heads.egru y_1.npy -o y.npy",
        "report series.egru --data series.npz -o series.egru",
        "report series.egru --data series.npz -o series.npz",
        "report series.egru --data x.npy --reference series.pth -o series.pth",
    ],
)
def test_no_command_overwrites_its_input(command):
    Path("train.py").write_text("a\nb\nc\n")
    Path("link.npy").symlink_to("x.npy")
    Path("link.egru").symlink_to("train.py")
    np.save("y_1.npy", np.load("x.npy"))
    before = contents()
    assert "would overwrite the input" in refused(*command.split())
    assert contents() == before


@pytest.mark.filterwarnings("ignore")
def test_a_report_leaves_alone_the_files_that_nobody_named():
    x = torch.as_tensor(np.load("x.npy"))
    torch.onnx.export(Net(last=False), (x[:1],), "m.onnx", dynamo=False)
    onnx.save(
        onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=256
    )
    before = contents()
    for output in ("m.data", "series.egru"):
        with pytest.raises(edge_gru.EdgeGruError, match="not a web page"):
            edge_gru.report(edge_gru.load("series.egru"), x, reference="m.onnx", output=output)
    assert contents() == before


def test_an_earlier_model_is_replaced_under_any_name():
    Path("amp.egru").rename("model.bin")
    edge_gru.export("series.pth", "model.bin", layers="gru,fc", layout="batch-first")
    assert Path("model.bin").read_bytes() == Path("series.egru").read_bytes()


@pytest.mark.parametrize("name", ["README.md", "edge-gru.json", "net.c"])
def test_a_bundle_does_not_replace_the_model_that_it_read(name):
    Path("series.egru").rename(name)
    before = contents()
    assert name in refused("bundle", name, "-o", ".", "--name", "net")
    assert contents() == before


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_replaced_file_keeps_its_permissions_and_links():
    Path("x.npy").chmod(0o640)
    Path("link").symlink_to("x.npy")
    write_atomically("link", "新")
    assert Path("link").is_symlink()
    assert Path("x.npy").read_bytes() == "新".encode()
    assert stat.S_IMODE(Path("x.npy").stat().st_mode) == 0o640
