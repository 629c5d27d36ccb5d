"""Runs the `edge-gru` command, and holds the networks that its tests export."""

import json
import subprocess
import sys

import torch
from click.testing import CliRunner
from torch import nn

from edge_gru.cli import main

AWKWARD_NAMES = ['=1+1 "quoted", too', "<script>alert(1)</script>", "走 路"]


class Net(nn.Module):
    def __init__(self, inputs=4, outputs=3, last=True, tokens=0, hidden=16):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(tokens, inputs) if tokens else nn.Identity()
        self.gru = nn.GRU(inputs, hidden, batch_first=True)
        self.fc = nn.Linear(hidden, outputs, bias=False)
        self.last = last

    def forward(self, x):
        states = self.gru(self.embedding(x))[0]
        return self.fc(states[:, -1] if self.last else states)


class TwoHeads(Net):
    def __init__(self):
        super().__init__()
        self.level = nn.Linear(16, 1)

    def forward(self, x):
        states = self.gru(x)[0]
        return self.fc(states), self.level(states[:, -1])


def fp32(net, x):
    with torch.no_grad():
        given = net(torch.as_tensor(x))
    return tuple(each.numpy() for each in given) if isinstance(given, tuple) else given.numpy()


def cli(*words, status=0):
    result = CliRunner().invoke(main, [str(word) for word in words], env={"EDGE_GRU_DEBUG": None})
    assert result.exit_code == status, result.output
    assert "Unexpected" not in result.stderr, result.stderr
    return result


def cli_json(*words, status=0):
    return json.loads(cli(*words, "--json", status=status).stdout)


def refused(*words):
    """The message of a command that must stop with status 2."""
    return cli(*words, status=2).stderr


def python(code, **options):
    """Runs `code` in a fresh interpreter."""
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, encoding="utf-8", timeout=300, **options
    )
