"""Runs the example scripts as a user would, and reads what they print."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from toolchains import require

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs in this process, since a new one takes longer to import PyTorch than most of them to train."""
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        with torch.enable_grad():  # restored afterwards, whatever the script sets
            runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def row(text, label):
    """The numbers that follow a label at the start of a line."""
    return [float(number) for number in re.search(rf"^{label} (.*)", text, re.MULTILINE)[1].split()]


def test_both_neighbours_of_a_word_come_out_near_one_half(example):
    top = {
        word: float(share) for share, word in re.findall(r"(\d\.\d+) +(\S+)", example("word_predictor.py"))
    }
    assert [top["喜欢"], top["人工智能"]] == pytest.approx([0.5, 0.5], abs=0.03)


def test_the_surname_example_compares_three_cells(example, tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "names").mkdir()
    for language, ending in [("Northern", "sson"), ("Southern", "etti")]:
        stems = ["".join(random.choice(list("abdegklmnoru"), 4)).title() for _ in range(300)]
        (tmp_path / f"names/{language}.txt").write_text("\n".join(stem + ending for stem in stems))
    text = example("surname_classifier.py", "names", "--epochs", "3", "--predict", "Åkesson", "Moretti")
    for cell in ("RNN", "LSTM", "GRU"):
        fp32_size, int8_size, _, int8_accuracy, *times = row(text, cell)
        assert int8_size < fp32_size and int8_accuracy > 95 and len(times) == 2
    assert "Åkesson: Northern" in text and "Moretti: Southern" in text


def test_the_surname_classifier_loses_at_most_a_fifth_of_a_point(example, shared):
    text = example("surname_classifier.py", shared / "data/names", "--cells", "GRU", "--epochs", "2")
    _, _, fp32, int8, *_ = row(text, "GRU")
    assert fp32 > 70 and fp32 - int8 <= 0.2


def test_the_streamed_forecast_beats_no_change_as_fp32_does(example):
    text = example("forecaster.py", "--steps", "60")
    for column in ("temperature", "load"):
        unchanged, fp32, int8 = row(text, column)
        assert int8 < 0.7 * unchanged and int8 == pytest.approx(fp32, rel=0.02)


def test_the_forecaster_reads_a_csv_file(example, shared):
    text = example(
        "forecaster.py", shared / "data/ett/ETTh1_first_4000h.csv", "--columns", "HUFL,OT", "--steps", "20"
    )
    _, fp32, int8 = row(text, "OT")
    assert int8 == pytest.approx(fp32, rel=0.02) and "MUFL" not in text


def test_the_demo_keeps_its_accuracy_at_a_fraction_of_the_size(tmp_path):
    command = [sys.executable, EXAMPLES / "demo/run.py", "--recordings", "500"]
    text = subprocess.check_output(command, cwd=tmp_path, text=True)
    (fp32_size, int8_size), (fp32, int8) = row(text, "Size, KiB"), row(text, "Accuracy, %")
    assert fp32 > 90 and abs(fp32 - int8) <= 0.5
    assert int8_size == pytest.approx((tmp_path / "build/motor.egru").stat().st_size / 1024, abs=0.01)
    assert int8_size < 0.7 * fp32_size


def test_the_demos_training_script_writes_a_checkpoint_like_the_one_that_ships(example, tmp_path):
    example("demo/train.py", "--steps", "5", "--output", "motor.pth")
    fresh, shipped = (torch.load(folder / "motor.pth") for folder in (tmp_path, EXAMPLES / "demo"))
    shapes = [{key: value.shape for key, value in each["state_dict"].items()} for each in (fresh, shipped)]
    assert (shapes[0], fresh["edge_gru"]) == (shapes[1], shipped["edge_gru"])


def test_the_transformer_example_keeps_its_accuracy_and_counts_its_work(example):
    text = example("transformer_decoder.py", "--steps", "200")
    fp32, int8 = row(text, "Whole dates right, %")
    assert fp32 > 60 and abs(fp32 - int8) <= 0.5 and len(row(text, "Encoder, one date, ms")) == 2
    gru, transformer = 2 * 3 * 64 * (128 + 64), 12 * 128**2 + 2 * 300 * 128
    assert row(text, "300 steps") == pytest.approx([300e-6 * gru, 300e-6 * transformer], abs=0.05)


def test_the_denoiser_cleans_as_well_in_int8(example):
    text = example("denoiser.py")
    (noisy,), (fp32,), (int8,) = (row(text, label) for label in ("noisy", "FP32", "INT8"))
    assert fp32 > noisy + 6
    assert int8 == pytest.approx(fp32, abs=0.05)


def test_the_keyword_spotter_prints_its_words_on_a_cortex_m4(example):
    require("cortex-m4")
    text = example("keyword_spotter.py")
    fp32, int8 = map(float, re.findall(r"([\d.]+) % right", text))
    assert fp32 > 95 and abs(fp32 - int8) <= 0.5
    assert re.findall(r"heard (\w+)", text) == ["yes", "no", "why", "wow"]
