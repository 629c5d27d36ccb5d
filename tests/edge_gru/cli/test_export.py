import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

import edge_gru
from edge_gru_export.measure.snr import snr_db
from front_door import Net, cli, cli_json, fp32, refused

pytestmark = pytest.mark.usefixtures("here")


def snr_on(model, data):
    with np.load(data) as arrays:
        return snr_db(arrays["expected"], edge_gru.load(model).run(arrays["x"]))


def test_the_default_output_is_the_stem_in_the_current_folder():
    Path("runs").mkdir()
    Path("series.pth").rename("runs/best.v2.pth")
    assert "Wrote best.v2.egru" in cli("export", "runs/best.v2.pth", "--layers", "gru,fc").stdout
    assert snr_on("best.v2.egru", "series.npz") > 56


def test_an_unknown_forward_pass_stops_with_commands_that_work_in_a_shell():
    name = "-my 'best' $模型.pth"
    Path("classifier.pth").rename(name)
    message = refused("export", f"./{name}", "-o", "out put.egru", "--min-snr", 41, "--json")
    commands = re.findall(r"edge-gru (export .*)", message)
    assert len(commands) == 5 and not Path("out put.egru").exists()
    for command in reversed(commands):
        assert "--layout batch-first" in command
        assert json.loads(cli(*shlex.split(command)).stdout)["min_snr"] == 41
    assert snr_on("out put.egru", "classifier.npz") > 61


def test_python_gets_the_same_choices_as_keywords():
    with pytest.raises(edge_gru.EdgeGruError) as caught:
        edge_gru.export("classifier.pth")
    assert "edge_gru.export(..., layers='gru,last,fc', layout='batch-first')" in str(caught.value)


def test_layers_cannot_change_a_source_that_has_its_own_forward_pass():
    with pytest.raises(edge_gru.EdgeGruError, match="Leave out --layers"):
        edge_gru.export(Net(last=False), layers="gru,last,fc")


def test_expected_outputs_find_the_forward_pass():
    found = cli_json("export", "classifier.pth", "--data", "classifier.npz", "-o", "m.egru")
    assert (found["forward_assumed"], found["read"]["layers"]) == (False, "gru,last,fc")


def test_expected_outputs_find_a_head_that_is_declared_first_and_as_wide_as_the_input():
    torch.manual_seed(0)
    net = torch.nn.ModuleDict([("fc", torch.nn.Linear(8, 4)), ("gru", torch.nn.GRU(4, 8, batch_first=True))])
    x = torch.randn(20, 9, 4)
    torch.save(net.state_dict(), "head.pth")
    np.savez("head.npz", x=x.numpy(), expected=net.fc(net.gru(x)[0]).detach().numpy())
    assert cli_json("export", "head.pth", "--data", "head.npz")["read"]["layers"] == "gru,fc"


def test_a_missed_floor_is_status_1_and_leaves_the_earlier_file():
    before = Path("series.egru").read_bytes()
    assert "140" in cli("export", "series.pth", "--data", "series.npz", "--min-snr", 140, status=1).stderr
    assert Path("series.egru").read_bytes() == before


def test_stored_scaling_takes_raw_values():
    mean, std = np.array([101325, 0, -3, 20]), np.array([30, 1, 0.01, 5])
    Path("scaling.csv").write_text(
        "mean,std\n" + "".join(f"{a},{b}\n" for a, b in zip(mean, std, strict=True))
    )
    cli("export", "series.pth", "--layers", "gru,fc", "--normalize", "scaling.csv", "-o", "m.egru")
    raw = (np.load("x.npy") * std + mean).astype(np.float32)
    expected = fp32(Net(last=False), ((raw - mean) / std).astype(np.float32))
    assert snr_db(expected, edge_gru.load("m.egru").run(raw)) > 56


def test_columns_keep_the_order_that_they_had_at_export():
    x = np.load("x.npy").reshape(-1, 4)
    for name, order in [("train", [0, 1, 2, 3]), ("later", [3, 1, 0, 2])]:
        header = ",".join("abcd"[at] for at in order)
        np.savetxt(f"{name}.csv", x[:, order], delimiter=",", header=header, comments="")
    cli("export", "series.pth", "--layers", "gru,fc", "--data", "train.csv", "--window", 12, "-o", "m.egru")
    cli("run", "m.egru", "later.csv", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), edge_gru.load("m.egru").run(x))
    Path("later.csv").write_text(Path("later.csv").read_text().replace("d,b", "other,b"))
    assert "has no 'd'" in refused("run", "m.egru", "later.csv")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--gate-clamp", "0.5"], "two numbers"),
        (["--min-snr", "nan"], "finite"),
        (["--window", "5"], "Give --data"),
        (["--model-args", "{a: 1}"], "not JSON"),
        (["--data", "missing.npz"], "Cannot read missing.npz"),
        (["-o", "no/such/m.egru"], "no folder"),
        (["-o", "."], "is a folder"),
        (["--normalize", "nan.json"], "finite means"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    Path("nan.json").write_text('{"mean": [NaN, 0, null, 0], "std": 1}')
    assert cause in refused("export", "series.pth", "--layers", "gru,fc", *options)


def test_the_names_in_the_scaling_find_the_columns_and_scaled_data_is_refused():
    Path("scaling.csv").write_text(",a,b,c,d\nmean,100,0,0,0\nstd,2,1,1,1\n")
    export = ["export", "classifier.pth", "--layers", "gru,last,fc", "--normalize", "scaling.csv"]
    assert "scaled already" in refused(*export, "--data", "x.npy")
    cli(*export, "-o", "m.egru")
    Path("shuffled.csv").write_text("d,b,a,c\n3,1,104,-1\n0.5,2,98,1\n")
    cli("run", "m.egru", "shuffled.csv", "-o", "y.npy")
    expected = fp32(Net(), np.float32([[[2, 1, -1, 3], [-1, 2, 1, 0.5]]]))
    np.testing.assert_allclose(np.load("y.npy"), expected[0], atol=0.005)


def test_check_says_when_its_data_was_scaled_already():
    model = edge_gru.export("classifier.pth", layers="gru,last,fc", normalize=([100, 0, 0, 0], 2))
    x = np.load("x.npy")
    with pytest.raises(edge_gru.EdgeGruError, match="scaled already"):
        edge_gru.check(model, x, "classifier.pth")
    assert "scaled" not in str(edge_gru.check(model, 2 * x + [100, 0, 0, 0], "classifier.pth").notes)


def test_a_class_needs_no_data():
    Path("train.py").write_text(
        "from torch import nn\nclass Net(nn.Module):\n    def __init__(self, hidden):\n"
        "        super().__init__()\n        self.gru = nn.GRU(4, hidden, batch_first=True)\n"
        "        self.fc = nn.Linear(hidden, 3, bias=False)\n"
        "    def forward(self, x):\n        return self.fc(self.gru(x)[0])\nnet = Net(16)\n"
    )
    cli("export", "series.pth", "--model", "train.py:Net")
    assert snr_on("series.egru", "series.npz") > 45
