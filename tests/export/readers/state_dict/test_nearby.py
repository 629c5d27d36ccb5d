"""A class near the checkpoint is found by reading text, and offered first."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import edge_gru
from front_door import python
from saved_networks import sequences, simple, undecided

NET = """
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.fc = nn.GRU(4, 6, batch_first=True), nn.Linear(6, 3)
    def forward(self, x):
        return self.fc(self.gru(x)[0].amax(1))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project/runs/best").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    torch.save(simple()[0].state_dict(), "runs/best/model.pth")


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def offered(path="runs/best/model.pth"):
    return [way.options["model"] for way in undecided(path).ways if "model" in way.options]


@pytest.mark.parametrize("name", ["runs/best/net.py", "runs/net.py", "my train.py", "src/net.py"])
def test_a_class_with_the_files_layers_comes_first(name):
    write(name, NET)
    assert undecided("runs/best/model.pth").ways[0].options == {"model": f"{Path(name)}:Net"}


def test_a_notebook_is_read_cell_by_cell():
    cells = [{"cell_type": "code", "source": [text]} for text in ("pip install x", "%time 1" + NET)]
    write("train.ipynb", json.dumps({"cells": cells}))
    write("broken.ipynb", "[]")
    write("broken.py", "def forward(")
    assert offered() == ["train.ipynb:Net"]


def test_a_trainers_prefix_hides_no_class():
    write("train.py", NET)
    torch.save({f"model.{key}": w for key, w in simple()[0].state_dict().items()}, "wrapped.pth")
    assert offered("wrapped.pth") == ["train.py:Net"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("GRU", "LSTM"), ("self.fc =", "self.out ="), ("super().__init__()", "self.more = nn.Linear(3, 3)")],
)
def test_a_class_with_other_layers_is_not_offered(old, new):
    write("train.py", NET.replace(old, new))
    assert not offered()


def test_nothing_is_run_or_imported():
    write("train.py", "open('ran', 'w')" + NET)
    result = python(
        "import sys, edge_gru\n"
        "try: edge_gru.export('runs/best/model.pth')\n"
        "except edge_gru.EdgeGruError as error: print(error, 'torch' in sys.modules)"
    )
    assert "model='train.py:Net'" in result.stdout and result.stdout.endswith("False\n")
    assert not Path("ran").exists()


def test_following_the_class_is_the_first_question_and_leaves_no_other():
    write("train.py", NET)
    asked = []
    model = edge_gru.export("runs/best/model.pth", ask=lambda _, answers: asked.append(answers) or 0)
    assert len(asked) == 1 and model.record["read"]["model"] == "Net"
    net = runpy.run_path("train.py")["Net"]()
    net.load_state_dict(torch.load("runs/best/model.pth"))
    np.testing.assert_allclose(model.run(sequences()), net(sequences()).detach(), atol=0.02)


def test_declining_every_offer_stops_the_export():
    write("train.py", NET)
    asked = []
    with pytest.raises(edge_gru.EdgeGruError, match=r"model='train\.py:Net'"):
        edge_gru.export(
            "runs/best/model.pth", ask=lambda _, answers: asked.append(answers) or len(answers) - 1
        )
    assert [answers[-1] for answers in asked] == ["No", "None of these"]
