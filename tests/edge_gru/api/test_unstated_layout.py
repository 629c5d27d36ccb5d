"""A state dict with no head exports with no option, and takes a batch only once its layout is stated."""

from pathlib import Path

import numpy as np
import pytest
import torch

import edge_gru
from front_door import cli, refused


@pytest.fixture
def case(tmp_path, monkeypatch):
    """The model, and a time-first batch with PyTorch's output."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    gru, x = torch.nn.GRU(4, 16), torch.randn(20, 8, 4)
    torch.save(gru.state_dict(), "m.pth")
    return edge_gru.export("m.pth", "m.egru"), x.numpy(), gru(x)[0].detach().numpy()


def test_it_runs_one_sequence_streams_and_bundles(case):
    model, x, expected = case
    np.testing.assert_allclose(model.run(x[:, 0]), expected[:, 0], atol=0.02)
    np.testing.assert_array_equal(model.stream().feed(x[:, 0]), model.run(x[:, 0]))
    stream = model.stream(batch=8)
    np.testing.assert_allclose([stream.step(frame) for frame in x], expected, atol=0.02)
    assert edge_gru.bundle(model, "fw", "net").can_stream


def test_every_door_refuses_a_batch(case):
    model, x, _ = case
    np.save("x.npy", x)
    for call in (
        lambda: model.run(x),
        lambda: model.run(x[:1], return_state=True),
        lambda: model.stream(batch=8).feed(x[:8]),
        lambda: edge_gru.export("m.pth", data=x),
        lambda: edge_gru.check(model, x, "m.pth"),
    ):
        with pytest.raises(edge_gru.EdgeGruError, match="--layout time-first"):
            call()
    assert "--layout time-first" in refused("run", "m.egru", "x.npy")


def test_a_stated_layout_or_expected_outputs_allow_one(case):
    _, x, expected = case
    for options in ({"layout": "time-first"}, {"data": {"x": x, "expected": expected}}):
        np.testing.assert_allclose(edge_gru.export("m.pth", **options).run(x), expected, atol=0.02)


def test_the_commands_make_their_own_batches(case, monkeypatch):
    model, x, _ = case
    monkeypatch.setattr("edge_gru.api.running._PIECE_VALUES", 100)
    np.savetxt("x.csv", x[:, 0], delimiter=",")
    cli("run", "m.egru", "x.csv", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), model.run(x[:, 0]))
    cli("report", "m.egru", "--data", "x.csv", "--window", 5, "--reference", "m.pth", "-o", "r.html")
    assert "one sequence" in Path("r.html").read_text("utf-8")
