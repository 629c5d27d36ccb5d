"""The C runtime under sanitizers."""

import runpy

import pytest

from native_programs import FUZZED, NATIVE, build, model_files, run_on_models
from toolchains import check, require

pytestmark = pytest.mark.slow


def test_sizes_are_exact_and_bad_buffers_get_a_status(tmp_path):
    clang, files = require("clang"), model_files(18)
    assert len(run_on_models(clang, build(clang, "check_buffers", tmp_path, FUZZED), files)) == len(files)


def test_threads_share_a_model_without_a_race(tmp_path):
    clang, files = require("clang"), model_files(18)
    program = build(clang, "check_threads", tmp_path, ("-O0", "-fsanitize=thread", "-pthread"))
    assert len(run_on_models(clang, program, files)) == len(files)


def test_integer_float_conversions_equal_the_hardware(tmp_path):
    gcc = require("gcc")
    sources = [NATIVE / "check_floats.c", NATIVE / "harness.c"]
    check([gcc.link([*sources, *gcc.runtime(), "-lm"], tmp_path / "check_floats")])


def test_a_short_seeded_fuzz_finds_nothing(tmp_path):
    fuzz = runpy.run_path(str(NATIVE / "fuzz.py"))["fuzz"]
    assert fuzz(tmp_path, "-seed=1", "-runs=1000") >= 1000
