import re

import numpy as np
import pytest
import torch
from torch import nn

import edge_gru
from bits import assert_same_bits
from edge_gru_export.measure.samples import Samples
from edge_gru_export.pipeline import Options, convert
from edge_gru_export.source import ReadOptions
from edge_gru_kernels.errors import AccuracyError, EdgeGruError
from front_door import Net, cli, cli_json, fp32, refused
from graph_runs import snr
from networks import FAMILIES, network, rows_for
from small_graphs import source_of


class Redundant(nn.Module):
    """Its weights are of full rank, but its three inputs and one output leave most of them unused."""

    def __init__(self, cell, hidden=48):
        super().__init__()
        torch.manual_seed(0)
        self.rnn, self.fc = cell(3, hidden, 2, batch_first=True), nn.Linear(hidden, 1)

    def forward(self, x):
        return self.fc(self.rnn(x)[0])


def sequences(seed, width=3):
    return np.random.default_rng(seed).standard_normal((32, 24, width), np.float32)


def export(net, width=3, **options):
    return edge_gru.export(net, example=sequences(0, width), data={"x": sequences(0, width)}, **options)


def unseen_snr(net, model, width=3):
    return snr(fp32(net, sequences(1, width)), model.run(sequences(1, width)))


def tensors(model, key):
    return {tensor["name"]: tensor[key] for tensor in model.record["tensors"] if key in tensor}


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "goal"), [(nn.GRU, "speed"), (nn.LSTM, "speed"), (nn.GRU, "size")])
def test_a_redundant_network_gets_low_rank_cells_and_holds_the_floor_on_new_data(cell, goal):
    net = Redundant(cell).eval()
    default, model = export(net), export(net, optimize=goal)
    assert any(name.endswith("recurrent.basis") for name in tensors(model, "shape"))
    assert bool(tensors(model, "bits")) == (goal == "size")
    size, work, _ = model.record["optimized"]["default"]
    assert size == len(default.data) > 1.3 * len(model.data)
    assert work == (3 if cell is nn.GRU else 4) * 48 * (3 + 3 * 48) + 48
    assert model.record["optimized"]["work"] < 0.7 * work
    assert unseen_snr(net, model) >= 40
    assert model.layers == default.layers
    for backend in edge_gru.backends():
        assert_same_bits(edge_gru.load(model.data, backend).run(sequences(1)), model.run(sequences(1)))


def test_a_network_of_full_rank_gets_byte_operands_and_no_larger_a_file():
    torch.manual_seed(0)
    net = Net(64, 64, last=False, hidden=64).eval()
    model = export(net, 64, optimize="speed")
    assert tensors(model, "operand_bits")["gru.recurrent.rz"] == 8
    assert len(model.data) <= len(export(net, 64).data)
    assert unseen_snr(net, model, 64) >= 40


@pytest.mark.slow
def test_a_large_network_gets_4_bit_weights_where_its_gates_matter_least():
    torch.manual_seed(0)
    net = Net(64, 64, last=False, hidden=128).eval()
    model = export(net, 64, optimize="speed")
    assert tensors(model, "coarse_rows")["gru.recurrent.rz"] >= 128
    assert "gru.recurrent.n" not in tensors(model, "coarse_rows")
    assert len(model.data) <= len(export(net, 64).data)
    assert unseen_snr(net, model, 64) >= 40


@pytest.mark.slow
def test_a_loop_keeps_an_eighth_of_its_directions_however_few_the_data_needs():
    shapes = tensors(export(Redundant(nn.GRU, 96).eval(), optimize="speed", min_snr=10), "shape")
    assert shapes["rnn.l1.recurrent.basis"] == [12, 96]
    assert shapes["rnn.l1.input.basis"] == [4, 96]


def test_a_network_of_full_rank_gets_low_bits_for_size():
    torch.manual_seed(0)
    net = Net(48, 48, last=False, hidden=48).eval()
    model = export(net, 48, min_snr=20, optimize="size")
    assert tensors(model, "bits")
    assert len(model.data) < 0.85 * len(export(net, 48, min_snr=20).data)
    assert unseen_snr(net, model, 48) >= 20


def test_a_few_steps_of_data_support_only_a_few_directions():
    net, x = Redundant(nn.GRU).eval(), sequences(0)[:4, :16]
    shapes = tensors(edge_gru.export(net, example=x, data={"x": x}, optimize="speed", min_snr=15), "shape")
    assert {shape[0] for name, shape in shapes.items() if name.endswith("basis")} == {4}


def test_with_nothing_to_gain_the_file_is_the_default():
    net = Net(3, hidden=4).eval()
    assert export(net, optimize="speed").data == export(net).data


@pytest.mark.slow
def test_a_budget_is_filled_and_a_larger_one_is_more_accurate():
    net, budgets = Redundant(nn.GRU).eval(), (10_500, 13_000, 22_000)
    models = [export(net, budget=budget) for budget in budgets]
    assert all(0.8 * each < len(model.data) <= each for model, each in zip(models, budgets, strict=True))
    low, middle, high = (unseen_snr(net, model) for model in models)
    assert 38 < low < middle - 3 < high - 6


@pytest.mark.slow
def test_a_budget_that_misses_the_floor_names_one_that_fits():
    net = Net(24, 24, last=False, hidden=32).eval()
    with pytest.raises(AccuracyError, match=r"fits in --budget 7,168 bytes reaches") as caught:
        export(net, 24, budget="7KiB")
    floor = int(re.search(r"Lower --min-snr to (-?\d+)", str(caught.value))[1])
    model = export(net, 24, budget="7KiB", min_snr=floor)
    assert len(model.data) <= 7168
    assert unseen_snr(net, model, 24) == pytest.approx(floor, abs=4)
    with pytest.raises(AccuracyError, match="No floor fits"):
        export(net, 24, budget=1000)


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"low_rank"}))
def test_every_kind_of_node_can_be_optimized(family):
    rng = np.random.default_rng(0)
    graph = network(family, rng, inputs=3, hidden=32)
    samples = Samples(tuple(rows_for(graph, rng, 12, 10)))
    default, small = (
        convert(source_of(graph), ReadOptions(), samples, Options(min_snr=10, optimize=goal))
        for goal in ("accuracy", "size")
    )
    assert len(small) <= len(default)
    assert edge_gru.load(small).record["snr_db"] >= 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimize": "fast"}, "accuracy, speed, size"),
        ({"optimize": "size", "scales": "row"}, "Leave out --scales"),
        ({"budget": "big"}, "is not a size"),
        ({"budget": -5}, "is not a size"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(EdgeGruError, match=message):
        export(Net(3).eval(), **options)


def test_data_that_cannot_be_split_is_refused():
    x = sequences(0)[:1, :1]
    with pytest.raises(EdgeGruError, match="too short to hold any of it out"):
        edge_gru.export(Net(3).eval(), example=sequences(0), data={"x": x}, optimize="size", min_snr=10)


@pytest.mark.slow
def test_the_commands_show_what_was_done_and_the_trade(tmp_path):
    net, source, data, out = Redundant(nn.GRU), *(tmp_path / name for name in ("m.pth", "x.npz", "m.egru"))
    torch.save(net.state_dict(), source)
    np.savez(data, x=sequences(0), expected=fp32(net, sequences(0)))
    command = "export", source, "--layers", "rnn,fc", "-o", out
    assert "--data" in refused(*command, "--optimize", "speed")
    assert "No floor fits" in cli(*command, "--data", data, "--budget", "1KiB", status=1).stderr
    assert not out.exists()
    summary = cli(*command, "--data", data, "--optimize", "size").stdout
    assert re.search(r"for size \(\d low-rank layers?, \d+ low-bit.*default.*this file", summary, re.DOTALL)
    assert re.search(r"recurrent\.basis +\d+ x 48 +INT\d", cli("inspect", out).stdout)
    assert cli_json("inspect", out)["optimized"]["goal"] == "size"
    cli("check", out, "--data", data)
    cli("report", out, "--data", data, "--reference", source, "-o", tmp_path / "report.html")
    assert "low-rank layer" in (tmp_path / "report.html").read_text(encoding="utf-8")
