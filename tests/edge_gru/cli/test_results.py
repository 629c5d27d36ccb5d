"""inspect, check, memory, bench and bundle: their JSON keys, words and exit statuses."""

from pathlib import Path

import numpy as np
import pytest
import torch

import edge_gru
from front_door import AWKWARD_NAMES, Net, cli, cli_json, refused
from toolchains import require

pytestmark = pytest.mark.usefixtures("here")
COMMANDS = ["export", "run", "inspect", "check", "memory", "bench", "report", "bundle"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command):
    assert f"  {command} " in cli("--help").stdout
    assert f"edge-gru {command} " in cli(command, "-h").stdout.partition("Examples:")[2]


def test_version_and_unknown_commands():
    assert cli("--version").stdout == f"edge-gru {edge_gru.__version__}\n"
    assert "No such command" in refused("console")


def test_inspect_says_what_the_file_holds():
    found = cli_json("inspect", "classifier.egru")
    assert (found["forward_assumed"], found["classes"]) == (False, AWKWARD_NAMES)
    assert found["bytes"] == Path("classifier.egru").stat().st_size
    assert found["multiply_adds"] == 3 * 16 * (4 + 16) + 3 * 16
    assert "x (batch, time, 4)" in cli("inspect", "classifier.egru").stdout


@pytest.mark.parametrize(
    "words", [["inspect"], ["memory"], ["bench", "--seconds", 0], ["check", "--data", "series.npz"]]
)
def test_every_report_repeats_an_assumed_forward_pass(words):
    assert cli(*words, "assumed.egru").stdout.startswith("This forward pass is assumed")
    assert cli_json(*words, "assumed.egru")["forward_assumed"] is True


def test_names_cannot_drive_the_terminal():
    edge_gru.export("classifier.pth", "m.egru", layers="gru,last,fc", classes=["\x1b]0;title\a", "b", "c"])
    assert r"\x1b]0;title\x07, b, c" in cli("inspect", "m.egru").stdout


def test_check_is_a_gate():
    check = "check", "classifier.egru", "--data", "classifier.npz"
    found = cli_json(*check, "--min-snr", 30, "--max-drop", 5)
    assert (found["passed"], found["metric"], found["fp32"]) == (True, "accuracy", 1.0)
    assert found["snr_db"] > 59
    assert found["int8"] > 0.95
    assert cli_json(*check, "--min-snr", 140, status=1)["passed"] is False
    assert (
        "Most of the error arises at layer"
        in cli(*check, "--min-snr", 140, "--reference", "classifier.pth", status=1).stdout
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--data", "x.npy"], "nothing to compare"),
        (["--data", "series.npz", "--max-drop", 1], "need labels"),
        (["--data", "classifier.npz"], "one result for each sequence"),
        (["--data", "x.npy", "--reference", "amp.pth"], "The reference takes"),
        (["--data", "x.npy", "--model", "train.py:Net"], "Give --reference"),
    ],
)
def test_check_refuses_what_it_cannot_compare(words, cause):
    assert cause in refused("check", "series.egru", *words)


def test_memory_rows_add_up():
    rows = cli_json("memory", "series.egru")["rows"]
    assert [row["batch"] for row in rows] == [1, 16, 32, 64, 128]
    in_place = cli_json("memory", "series.egru", "--backend", "scalar")["rows"][0]
    assert (in_place["weights"], in_place["packed"]) == (Path("series.egru").stat().st_size, 0)
    for row in rows:
        assert row["weights"] <= Path("series.egru").stat().st_size <= row["weights"] + row["packed"]
        assert (row["inputs"], row["outputs"]) == (16 * row["batch"], 12 * row["batch"])
        assert row["state"] >= 4 * 16 * row["batch"]
        parts = ("weights", "packed", "state", "scratch", "inputs", "outputs")
        assert row["total"] == sum(row[part] for part in parts)


def test_a_budget_gives_the_very_largest_batch():
    largest = cli_json("memory", "series.egru", "--budget", "256KiB")["largest_batch"]
    fits, next_up = cli_json("memory", "series.egru", "--batch", f"{largest},{largest + 1}")["rows"]
    assert fits["total"] <= 256 * 1024 < next_up["total"]
    assert "not even one" in cli("memory", "series.egru", "--budget", "1kB", status=1).stdout
    assert "not a size" in refused("memory", "series.egru", "--budget", "lots")


@pytest.mark.slow
def test_memory_for_a_target_counts_ram_apart_from_flash():
    memory = "memory", "series.egru", "--target", "cortex-m4"
    found = cli_json(*memory, "--budget", "64KiB")
    needs, (row,) = found["target"], found["rows"]
    assert (row["packed"], row["state"]) == (0, needs["state"])
    assert needs["flash"] == needs["weights"] + (needs["code"] or 0)
    assert 0 <= 65536 - (needs["stack"] or 0) - found["largest_batch"] * needs["ram"] < needs["ram"]
    assert f"{needs['ram']:,} bytes" in cli(*memory, "--budget", "64", status=1).stdout


@pytest.mark.filterwarnings("ignore")
def test_bench_times_both_models():
    torch.onnx.export(
        Net(), (torch.zeros(2, 9, 4),), "m.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": [0, 1]}
    )
    bench = "bench", "classifier.egru", "--reference", "m.onnx", "--batch", "1,3", "--seconds", 0
    found = cli_json(*bench)
    assert 0 < found["latency"]["p50_us"] <= found["latency"]["p99_us"]
    assert [row["batch"] for row in found["rows"]] == [1, 3]
    assert np.min([[row["steps_per_second"], row["fp32_steps_per_second"]] for row in found["rows"]]) > 0
    assert "Speed-up" in cli(*bench).stdout


def test_bundle_writes_a_folder_that_models_share():
    assert "make -C 'my fw' test" in cli("bundle", "series.egru", "-o", "my fw").stdout
    found = cli_json("bundle", "amp.egru", "-o", "my fw", "--name", "fuzz", "--all-ops")
    assert sorted(found["models"]) == ["fuzz", "series"]
    assert all(Path(name).is_file() for name in found["files"])
    assert Path("my fw/Makefile").is_file()
    assert "make" not in cli("bundle", "amp.egru", "-o", "library", "--for", "arduino").stdout
    assert Path("library/library.properties").is_file()


@pytest.mark.slow
def test_bundle_for_a_target_says_what_it_needs():
    printed = cli("bundle", "series.egru", "-o", "fw", "--target", "cortex-m4").stdout
    assert f"{edge_gru.memory('series.egru', target='cortex-m4').target.ram:,} bytes" in printed
    with pytest.raises(edge_gru.EdgeGruError, match="cortex-m4"):
        edge_gru.bundle("series.egru", "other", target="z80")
    assert not Path("other").exists()


@pytest.mark.slow
def test_bundle_counts_the_code_that_all_ops_brings():
    require("cortex-m4")
    usual, whole = (
        edge_gru.bundle("series.egru", "fw", target="cortex-m4", all_ops=on) for on in (False, True)
    )
    assert whole.memory.code > 1.5 * usual.memory.code


def test_bundle_refuses_a_guess():
    assert "--layers gru,fc" in refused("bundle", "assumed.egru", "-o", "fw")
    assert not Path("fw").exists()
