"""Emulated instructions in a step of the user's model."""

import functools
from dataclasses import replace

import numpy as np
import pytest

import device
import edge_gru
from bundles import family_model, small_model
from edge_gru_export.bundle import TARGETS, multiply_adds, target_memory
from edge_gru_export.bundle.cost.instructions import counted
from edge_gru_export.bundle.targets import BOARDS
from front_door import Net
from other_cpus import riscv
from toolchains import require

pytestmark = pytest.mark.slow
MULTIPLY_ADDS = 3 * 128 * (57 + 128)


@functools.cache
def large_gru():
    return device.exported(57, 128, scales="tensor")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m33", "rv32imc", "aarch64", "rv64gcv"])
def test_the_counter_counts_a_loop_of_known_length(target, tmp_path):
    (tmp_path / "loop.c").write_text(r"""#include "counter.h"
    int main(void) {
        start_counting();
        for (int i = 0; i < 1000; i++) __asm__ volatile(".rept 98\nnop\n.endr");
        stop_counting();
        return 0; }
""")
    program = require(target).link([tmp_path / "loop.c"], tmp_path / "loop", ["-O1"], BOARDS)
    assert counted(TARGETS[target], program) == pytest.approx(100_000, abs=100)


def test_a_step_is_counted_after_a_warm_up_and_a_second_follows_from_the_rate():
    require("cortex-m4")
    model = small_model(inputs=1, outputs=1, record={"sample_rate": 48000})
    need = target_memory(model, "cortex-m4")
    steady = device.instructions(model, "cortex-m4", floats=True, level="-O2")
    assert need.instructions == pytest.approx(steady, rel=0.01)
    assert need.instructions_per_second == 48000 * need.instructions and need.note is None


def test_a_whole_sequence_gives_the_mean_of_its_steps():
    require("rv32imc")
    model = family_model("pooling")
    short, long = (target_memory(model, "rv32imc", steps) for steps in (20, 60))
    assert 3 * multiply_adds(model) < long.instructions == pytest.approx(short.instructions, rel=0.1)
    assert long.instructions_per_second is None


def test_a_window_is_counted_for_a_hop_in_which_all_of_it_runs():
    require("cortex-m4")
    windowed, plain = (
        target_memory(edge_gru.export(Net(), **w), "cortex-m4") for w in ({"window": 20, "hop": 4}, {})
    )
    assert windowed.hop == 4 and windowed.instructions == pytest.approx(20 * plain.instructions, rel=0.2)


def test_class_names_cost_code_and_a_missing_emulator_only_the_count(monkeypatch):
    require("cortex-m4")
    monkeypatch.setitem(TARGETS, "cortex-m4", replace(TARGETS["cortex-m4"], run="qemu-absent"))
    plain, named = (target_memory(small_model(classes=names), "cortex-m4") for names in (None, list("abc")))
    assert named.code > plain.code + 100 and named.stack
    assert (named.instructions, named.note) == (None, "Install qemu-absent to measure instructions.")


@pytest.mark.parametrize("data", [None, np.random.default_rng(0).normal(size=(8, 40, 57))])
def test_rv32imc_stays_near_a_load_a_multiply_and_an_add(data):
    require("rv32imc")
    model = device.exported(57, 128, data=data)
    assert 3 < target_memory(model, "rv32imc").instructions / MULTIPLY_ADDS <= 3.4


def test_rv64gcv_gains_from_longer_vectors(monkeypatch):
    require("rv64gcv")
    short = target_memory(large_gru(), "rv64gcv").instructions
    monkeypatch.setitem(TARGETS, "rv64gcv", riscv(256))
    assert MULTIPLY_ADDS / 32 < target_memory(large_gru(), "rv64gcv").instructions < 0.8 * short
    assert short <= 0.3 * MULTIPLY_ADDS
