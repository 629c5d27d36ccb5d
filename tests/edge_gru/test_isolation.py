"""What the package needs, and what it touches."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from front_door import python
from onnx_models import from_torch

pytestmark = pytest.mark.usefixtures("here")

BASE_INSTALL = """
import sys

class BaseInstall:
    def find_spec(self, name, path, target=None):
        top = name.partition(".")[0]
        base = {"numpy", "cffi", "_cffi_backend", "pycparser", "click", "colorama", "jinja2", "markupsafe",
                *sys.stdlib_module_names}
        if top not in base and not top.startswith(("edge_gru", "_sysconfig")):
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)

sys.meta_path.insert(0, BaseInstall())
"""
NO_NETWORK = """
import os, sys

def stop_at_the_network(event, arguments):
    is_local = event in ("socket.__new__", "socket.gethostname")
    if event.startswith(("socket.", "urllib.", "http.")) and not is_local:
        os.write(2, event.encode())
        os._exit(99)  # an exception could be caught

sys.addaudithook(stop_at_the_network)
os.environ.pop("ORT_DISABLE_TELEMETRY")
"""
COMMANDS = """
import json
from click.testing import CliRunner
from edge_gru.cli import main
results = [CliRunner().invoke(main, command.split()) for command in {commands!r}]
print(json.dumps([[result.exit_code, result.output] for result in results]))
"""


def run_all(prelude, commands, ending=""):
    result = python(prelude + COMMANDS.format(commands=commands) + ending)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_base_install_runs_and_measures_a_model():
    np.savetxt("x.csv", np.load("x.npy")[0], delimiter=",")
    commands = [
        "--help",
        "run series.egru x.npy -o y.npy",
        "run series.egru x.csv",
        "inspect series.egru",
        "memory series.egru --budget 1MiB",
        "bench series.egru --seconds 0",
        "check classifier.egru --data classifier.npz --min-snr 30 --max-drop 5",
        "bundle series.egru -o firmware",
    ]
    for command, (status, output) in zip(commands, run_all(BASE_INSTALL, commands), strict=True):
        assert status == 0, (command, output)


def test_the_base_install_says_what_to_install_for_the_rest():
    onnx.save(onnx.helper.make_model(onnx.GraphProto(name="empty")), "m.onnx")
    commands = [
        "export series.pth -o m.egru",
        "bench series.egru --reference m.onnx",
        "report series.egru --data series.npz",
    ]
    for command, (status, output) in zip(commands, run_all(BASE_INSTALL, commands), strict=True):
        assert status == 2, (command, output)
        assert 'pip install "edge-gru[export]"' in output


def test_loading_and_running_import_neither_the_exporter_nor_the_cli():
    result = python(
        "import sys, numpy, edge_gru\n"
        "edge_gru.load('series.egru').run(numpy.zeros((3, 4)))\n"
        "print(*sys.modules)"
    )
    loaded = result.stdout.split()
    assert [name for name in loaded if name.partition(".")[0] == "edge_gru"] == ["edge_gru"]
    assert not {"edge_gru_export", "click", "torch"} & set(loaded)


def test_no_command_contacts_the_network():
    file = from_torch(torch.nn.GRU(2, 3), [torch.zeros(5, 4, 2)], Path())
    commands = [
        f"export {file} -o onnx.egru",
        "export classifier.pth --data classifier.npz -o m.egru",
        "report m.egru --data classifier.npz --reference classifier.pth",
        "run m.egru x.npy",
        "bundle m.egru -o firmware",
    ]
    ending = "assert 'onnxruntime' in sys.modules and os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    assert [status for status, _ in run_all(NO_NETWORK, commands, ending)] == [0] * len(commands)


def test_the_network_watch_can_fail():
    assert python(NO_NETWORK + "sys.audit('socket.connect', None, None)").returncode == 99
