"""The speed benchmarks run, and keep the race fair. Nothing here depends on a time."""

import json
import math
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import speed
from racing import cells
from racing.cache import Cache
from racing.cells import Cell, Shape
from racing.peers import ENTRANTS, OURS
from racing.peers.pytorch import PyTorch, torch_gru
from racing.race import ACCURATE, UnfairRaceError, race

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    def figures(*arguments):
        output = tmp_path / "figures.json"
        common = ["--rounds", "1", "--cache", str(tmp_path), "--json", str(output)]
        result = CliRunner().invoke(speed.main, [*arguments, *common], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(output.read_text())

    return figures


class Wrong(PyTorch):
    def load(self, cell, cache):
        y = cell.expected() * (1 + 2 * ACCURATE)
        return lambda x, state: (y, None)


def test_the_reference_is_pytorchs_gru():
    cell = Cell(Shape(3, 5, 2), batch=2)
    np.testing.assert_allclose(cell.expected(), torch_gru(cell.shape)(torch.tensor(cell.x()))[0], atol=1e-6)


def test_every_entrant_computes_the_same_gru(run, tmp_path):
    chart = tmp_path / "race.svg"
    found = run("race", "3x5x2:step", "3x5x2:batch1", "3x5x2:ragged3", "--chart", str(chart))
    counted = {name for cell in found["cells"] for name in cell["times_us"]}
    # Signed 8-bit products saturate on some CPUs.
    assert counted >= {name for name in ENTRANTS if "-s8" not in name}
    for cell in found["cells"]:
        assert max(error for name, error in cell["errors"].items() if "fp32" in name) < 1e-5
        peers = [time for name, time in cell["times_us"].items() if name != OURS]
        assert cell["lead"] == min(peers) / cell["times_us"][OURS]
    assert "3×5×2, ragged3" in "".join(ElementTree.parse(chart).getroot().itertext())


def test_an_inaccurate_entrant_does_not_count(monkeypatch, tmp_path):
    cell, cache = Cell(Shape(3, 5, 1)), Cache(tmp_path)
    monkeypatch.setitem(ENTRANTS, "wrong", Wrong(quantized=False))
    assert race(cell, ["wrong", "torch-fp32"], cache, 1, 1.0).times_us.keys() == {OURS, "torch-fp32"}
    monkeypatch.setitem(ENTRANTS, OURS, Wrong(quantized=False))
    with pytest.raises(UnfairRaceError):
        race(cell, ["torch-fp32", "torch-int8"], cache, 1, 1.0)


def test_cells_are_named_without_loss_and_drawn_from_the_seed():
    every = cells.standard() + cells.odd() + cells.drawn(10, seed=1)
    assert [Cell.parse(str(cell)) for cell in every] == every
    assert cells.drawn(10, seed=1) == cells.drawn(10, seed=1) != cells.drawn(10, seed=2)


def test_whole_models_agree_with_onnx_runtime(run):
    found = run("models", "--only", "^example word|^layer Conv1d")["models"]
    assert [model["name"] for model in found] == ["example word predictor", "layer Conv1d"]
    assert all(0 < model["error"] < 0.02 for model in found)


def test_a_public_step_module_is_streamed(run, shared):
    (found,) = run("models", "--shared", str(shared), "--only", "rnnoise")["models"]
    assert found["streamed"]
    assert 0 < found["error"] < 0.02


def test_every_interface_gives_figures(run):
    figures = run("interfaces")["figures"]
    assert all(map(math.isfinite, figures.values()))
    assert {"8x32x1 step adds, ns", "import beyond NumPy, ms", "installed, MB"} <= figures.keys()


def test_the_speech_table_holds_a_streamed_network_and_the_cells(run, shared):
    figures = run("speech", "--shared", str(shared), "--only", "silero|LSTM 32")
    (silero,) = figures["networks"]
    assert silero["error"] < ACCURATE
    assert silero["lead"] == pytest.approx(silero["peer_us"] / silero["ours_us"])
    assert set(figures["cells"]["LSTM 32"]) == {"LSTM", "GRU"}
