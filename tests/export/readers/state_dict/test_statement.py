"""A checkpoint can state its own layers and layout."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import edge_gru
from saved_networks import Bag, assert_computes, gru, read_file, refusal, sequences

STATED = {"layers": "gru,last,fc", "layout": "time-first"}
WRITERS = {
    "nested": lambda net, path: torch.save({"model": net.state_dict(), "edge_gru": STATED}, path),
    "flat": lambda net, path: torch.save({**net.state_dict(), "edge_gru": STATED}, path),
    "module": lambda net, path: setattr(net, "edge_gru", STATED) or torch.save(net, path),
    "safetensors": lambda net, path: safetensors.torch.save_file(
        net.state_dict(), path, {"edge_gru": json.dumps(STATED), "format": "pt"}
    ),
    "npz": lambda net, path: np.savez(path, **net.state_dict(), edge_gru=json.dumps(STATED)),
    "json": lambda net, path: path.write_text(
        json.dumps({key: w.tolist() for key, w in net.state_dict().items()} | {"edge_gru": STATED})
    ),
}


@pytest.fixture
def net():
    return Bag(gru=gru(batch_first=False), fc=nn.Linear(6, 3))


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_can_state_its_forward_pass(net, tmp_path, kind):
    WRITERS[kind](net, tmp_path / "model.npz")
    assert_computes(read_file(tmp_path / "model.npz"), lambda x: net.fc(net.gru(x)[0][-1]))


def test_options_come_before_the_statement(net, save):
    path = save({"model": net.state_dict(), "edge_gru": STATED})
    assert_computes(read_file(path, layers="gru,fc"), lambda x: net.fc(net.gru(x)[0]))
    assert_computes(
        read_file(path, layout="batch-first"), lambda x: net.fc(net.gru(x.transpose(0, 1))[0][-1])
    )
    assert read_file(path, only="gru").layout_unstated


def test_a_stated_layout_is_not_asked_about(net, save):
    path, asked = save({"model": net.state_dict(), "edge_gru": {"layout": "time-first"}}), []
    model = edge_gru.export(path, ask=lambda question, _: asked.append(question) or 0)
    assert len(asked) == 1 and model.inputs[0].is_time_first


def test_expected_outputs_overrule_the_statement(net, save):
    path, x = save({"model": net.state_dict(), "edge_gru": STATED}), sequences()
    with pytest.raises(edge_gru.EdgeGruError, match="does not match"):
        edge_gru.export(path, data={"x": x, "expected": net.fc(net.gru(x)[0].mean(0))})


def test_the_key_hides_no_tensor(net, save):
    path = save({**net.state_dict(), "temperature": torch.tensor(2.0), "edge_gru": STATED})
    assert "leaves out temperature" in refusal(path)


@pytest.mark.parametrize(
    "stated", ["gru,fc", {}, {"layers": 3}, {"layout": "batch_first"}, {**STATED, "after": "softmax"}]
)
def test_a_statement_that_is_not_understood_is_refused(net, save, stated):
    assert "'edge_gru' in" in refusal(save({"model": net.state_dict(), "edge_gru": stated}))


def test_the_demo_needs_no_option():
    source = read_file(Path(__file__).parents[4] / "examples/demo/motor.pth")
    assert (source.layers, source.layout_unstated) == ("gru,last,fc", False)
