"""A bundle's Makefile and CMakeLists.txt, as a user runs them."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bundles import family_model, small_model
from edge_gru_export.bundle import write_bundle
from edge_gru_export.bundle.targets import words
from toolchains import STRICT, check, require, require_programs

pytestmark = pytest.mark.slow
QUICK = f"CFLAGS=-O0 {' '.join(STRICT)}"


@pytest.fixture
def folder(tmp_path):
    require_programs("make")
    return write_bundle(small_model(classes=["same"] * 3), tmp_path / "a folder's [name]", "net").folder


def make(folder, *arguments):
    return check(["make", "-s", "-C", folder, *arguments])


def test_make_tests_every_model_and_runs_its_example(folder):
    require("gcc")
    write_bundle(family_model("decoder"), folder, "whole", max_steps=9)
    printed = make(folder, "test", "example", QUICK)
    assert "PASS net" in printed and "PASS whole" in printed
    assert printed.count("(same)") == 3 and "y1[" in printed
    make(folder, "clean")
    assert not [path for path in (folder / "build").rglob("*") if path.is_file()]


@pytest.mark.parametrize(("target", "backend"), [("cortex-m55", "helium"), ("wasm", "wasm-simd")])
def test_a_target_brings_its_compiler_and_emulator(folder, target, backend):
    require(target)
    printed = make(folder, "test", "example", f"TARGET={target}", QUICK)
    assert f"on the backend {backend}" in printed and "(same)" in printed


@pytest.mark.parametrize("flags", ["-Os -flto", "-O0 -fPIC", "-O0 -mfloat-abi=soft"])
def test_a_target_takes_the_users_flags(folder, flags):
    require("cortex-m4")
    assert "PASS net" in make(folder, "test", "TARGET=cortex-m4", f"CFLAGS={flags} {' '.join(STRICT)}")


def test_no_models_name_gets_in_the_way_of_the_build(folder):
    require("cortex-m4")
    for name in "board", "Makefile":
        write_bundle(small_model(), folder, name)
    os.utime(folder / "Makefile", (0, 0))
    assert make(folder, "test", "TARGET=cortex-m4", QUICK).count("PASS") == 3


def test_make_honours_the_users_toolchain_and_fails_with_the_test(folder):
    m4 = require("cortex-m4")
    flags = [
        f"CC={m4.compiler}",
        f"CFLAGS={m4.cflags}",
        f"LDFLAGS={shlex.join(words(m4.ldflags))}",
        f"RUN={m4.launcher}",
    ]
    assert "on the backend dsp" in make(folder, "test", *flags)
    test = folder / "tests/net_test.c"
    test.write_text(test.read_text().replace("y_exponent = -", "y_exponent = -1"))
    result = subprocess.run(["make", "-C", folder, "test", *flags], capture_output=True, text=True)
    assert result.returncode and "FAIL net" in result.stdout


def test_the_manuals_program_runs_on_an_emulated_board(tmp_path):
    require("cortex-m4")
    page = (Path(__file__).parents[3] / "docs/firmware.md").read_text("utf-8")
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    model = small_model(inputs=4)
    printed = make(
        write_bundle(model, tmp_path / "gru").folder, "run", "MAIN=../main.c", "TARGET=cortex-m4", QUICK
    )
    x = np.outer([0, 0.25, 0.5], [1, 0, 0, 0])
    assert printed.split() == [f"{y:.4f}" for y in model.run(x)[:, 0]]


def test_mingw_names_its_program(folder):
    make(folder, "test", f"CC={require('mingw').compiler}", "RUN=test -f", QUICK)


def test_an_unknown_target_is_refused(folder):
    result = subprocess.run(["make", "-C", folder, "test", "TARGET=m4"], capture_output=True, text=True)
    assert result.returncode and "cortex-m4" in result.stderr


def cmake(source, build):
    require_programs("cmake", "make")
    check(
        [
            "cmake",
            "-S",
            source,
            "-B",
            build,
            "-DCMAKE_BUILD_TYPE=Debug",
            f"-DCMAKE_C_COMPILER={require('gcc').compiler}",
        ]
    )
    check(["cmake", "--build", build])


def test_cmake_builds_a_bundle_on_its_own(folder, tmp_path):
    cmake(folder, tmp_path / "build")
    assert "0 tests failed out of 1" in check(["ctest"], cwd=tmp_path / "build")


def test_two_folders_in_a_cmake_project_of_cpp_alone_share_one_runtime(tmp_path):
    require_programs("g++")
    write_bundle(small_model(), tmp_path / "first", "first")
    write_bundle(family_model("loops"), tmp_path / "second", "second")
    (tmp_path / "app.cpp").write_text(
        '#include "first.h"\n#include "second.h"\n'
        "static first_context first;\nstatic second_context second;\n"
        "int main() { return first_init(&first) || second_init(&second); }\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app CXX)\n"
        "add_subdirectory(first)\nadd_subdirectory(second)\n"
        "add_executable(app app.cpp)\n"
        "target_link_libraries(app egru::first egru::second)\n"
        "add_subdirectory(check)\n"
    )
    (tmp_path / "check").mkdir()
    (tmp_path / "check/CMakeLists.txt").write_text(
        "project(check C)\nadd_executable(check ../second/tests/second_test.c)\n"
        "target_link_libraries(check egru::first egru::second)\n"
    )
    cmake(tmp_path, tmp_path / "build")
    check([tmp_path / "build/app"])
    assert check([tmp_path / "build/check/check"]).startswith("PASS second")
