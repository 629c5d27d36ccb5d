"""--model FILE.ipynb:NAME on cells that only Jupyter runs."""

import json

import pytest
import torch

from saved_networks import assert_computes, read_file, refusal

NET = """from torch import nn
class Net(nn.Module):
    def __init__(self, by):
        super().__init__()
        self.gru, self.by = nn.GRU(4, 6, batch_first=True), (by
            % 5)
    def forward(self, x):
        return self.gru(x * self.by)[0]
"""
BUILD = "net = Net(by)"
CELLS = {
    "an automagic": ["pip install numpy", "cd ..", "ls", "by = 3", BUILD],
    "an indented cell": [" by = 2\n a = 1", " !ls\nby = 3", BUILD],
    "help": ["nn.GRU?", "??nn.GRU\nby = 3", BUILD, "net.gru?"],
    "the shell": ["!pip install \\\n  numpy\nfiles = !ls\nif files:\n    !echo it's {files}\nby = 3", BUILD],
    "timing": ["%%time\nby = 2", "%time by = 3", "%%capture out\n" + BUILD],
    "other languages": ["by = 3", "%%bash\nby=4\necho $by", "%%html\n<b>net.by</b>", BUILD],
    "await": ["by = 3\nawait fetch()\nasync with session() as s:\n    pass", BUILD],
    "a cell that cannot matter": ["by = 3", BUILD, "Now we train the net!", "print 'done'", "plot(losses"],
    "another script": ["%run setup.py", "by = 3", BUILD],
    "Windows line ends": ["%matplotlib inline\r\nby = 3\r\n", BUILD],
}


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(NET, names)
    torch.manual_seed(0)
    torch.save((net := names["Net"](3)).state_dict(), "m.pth")
    return net


def notebook(folder, cells, counts=()):
    code = [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in (NET, *cells)]
    for cell, count in zip(code, counts, strict=False):
        cell["execution_count"] = count
    (folder / "n.IPYNB").write_text(json.dumps({"nbformat": 4, "cells": code}))
    return "n.IPYNB:Net"


@pytest.mark.parametrize("cells", CELLS.values(), ids=CELLS)
def test_a_notebook_gives_its_module(net, tmp_path, cells):
    assert_computes(read_file("m.pth", model=notebook(tmp_path, cells)), net)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["by = 2", "by = 3\nprint by", BUILD], "needs 'by', which n.IPYNB:cell 3:1 leaves unknown"),
        (["by = 2", "%run setup.py", BUILD], "needs 'by', which n.IPYNB:cell 3:1 leaves unknown"),
        (["by = 2", BUILD, "net.by = 3\nprint 'done'"], "n.IPYNB:cell 4:1 may change the module"),
    ],
)
def test_a_cell_that_cannot_be_read_and_could_matter_is_named(net, tmp_path, cells, cause):
    assert cause in refusal("m.pth", model=notebook(tmp_path, cells))


@pytest.mark.parametrize("counts", [(1, 3, 2, 4), (1, 2, None, 3)])
def test_cells_that_ran_in_another_order_are_not_taken_from_the_top(net, tmp_path, counts):
    model = notebook(tmp_path, ["by = 3", "by = 2", BUILD], counts)
    assert "cells_as_run" in refusal("m.pth", model=model)
    assert_computes(read_file("m.pth", model=model, model_args={"cells_as_run": True}), net)
    from_the_top = read_file("m.pth", model=model, model_args={"cells_as_run": False})
    net.by = 2
    assert_computes(from_the_top, net)


@pytest.mark.parametrize("counts", [(2, 1, 3, 4), (9, 2, 3, 4), (1, 9, 3, 4), (1, None, 2, None)])
def test_an_order_that_changes_nothing_needs_no_option(net, tmp_path, counts):
    model = notebook(tmp_path, ["by = 3", BUILD, "print(net)"], counts)
    assert_computes(read_file("m.pth", model=model), net)
