"""Every backend gives scalar's bits, on every CPU that there is a compiler and an emulator for."""

from dataclasses import replace
from pathlib import Path

import pytest

from edge_gru_kernels import c_sources
from edge_gru_kernels.runtime import backends
from native_programs import FUZZED, NATIVE, SANITIZED, build, model_files, on_x86, run_on_models
from toolchains import check, lacking, require, require_programs

pytestmark = pytest.mark.slow


def check_backends(toolchain, program):
    """The backends that were compared with scalar, and the models' digests."""
    names, *digests = run_on_models(toolchain, program, model_files(3, 18))
    assert len(set(digests)) == len(model_files(3, 18))
    return names.split(), digests


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    gcc = require("gcc")
    return check_backends(gcc, build(gcc, "check_backends", tmp_path_factory.mktemp("host")))


def test_this_cpu_is_checked_on_all_its_backends(host):
    assert host[0] == list(backends())


def test_no_primitive_passes_the_end_of_a_buffer(host, tmp_path):
    clang = require("clang")
    assert check_backends(clang, build(clang, "check_backends", tmp_path, FUZZED)) == host


def test_a_lean_build_gives_the_same_bits_within_its_smaller_scratch(host, tmp_path):
    clang = require("clang")
    program = build(clang, "check_backends", tmp_path, (*SANITIZED, "-DEGRU_LEAN=1"))
    assert check_backends(clang, program) == (["scalar"], host[1])


@on_x86
@pytest.mark.parametrize(("name", "stem"), [("avx512-vnni", "egru_avx512"), ("avx-vnni", "egru_avx_vnni")])
def test_vnni_in_emulation(name, stem, host, tmp_path):
    gcc = require("gcc")
    if not Path("/usr/include/simde").exists():
        lacking("SIMDe is not installed")
    others = [file for file in gcc.runtime() if file.stem != stem]
    flags = ["-O1", "-Wno-psabi", f"-I{NATIVE / 'emulated'}", f'-DBACKEND="{stem}.c"']
    emulated = gcc.compile([NATIVE / "emulated/vnni.c"], flags)
    names, digests = check_backends(gcc, build(gcc, "check_backends", tmp_path, runtime=others + emulated))
    assert name in names
    assert digests == host[1]


CLANG = {"compiler": "clang", "cflags": "--target=aarch64-linux-gnu"}
EMULATED = {
    "aarch64": ("aarch64", {}, ["neon-dot", "neon"]),
    "aarch64-no-dot": ("aarch64-no-dot", {}, ["neon"]),
    "aarch64-clang": (
        "aarch64",
        CLANG,
        ["neon-dot", "neon"],
    ),
    "armv7": ("armv7", {}, ["neon"]),
    "armv7-detected": ("armv7", {"cflags": ""}, ["neon"]),
    "armv7-no-neon": ("armv7", {"cflags": "", "launcher": "qemu-arm -cpu cortex-a9,neon=off"}, []),
    "rv64gcv": ("rv64gcv", {}, ["rvv"]),
    "rv64gcv-512": (
        "rv64gcv",
        {"launcher": "qemu-riscv64 -cpu rv64,v=true,vext_spec=v1.0,vlen=512"},
        ["rvv"],
    ),
    "wasm": ("wasm", {}, ["wasm-simd"]),
}


@pytest.mark.parametrize("case", EMULATED)
def test_other_cpus_choose_their_backends_and_give_the_same_bits(case, host, tmp_path):
    name, changes, expected = EMULATED[case]
    toolchain = replace(require(name), **changes)
    require_programs(toolchain.compiler)
    names, digests = check_backends(toolchain, build(toolchain, "check_backends", tmp_path))
    assert names == [*expected, "scalar"]
    assert digests == host[1]


def test_clang_cl_compiles_the_x86_backends(tmp_path):
    """No Windows SDK is here, so a small header stands in for its C library."""
    (tmp_path / "string.h").write_text(
        "#include <stddef.h>\nvoid *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);\n"
    )
    includes = [f"-I{folder}" for folder in (tmp_path, *c_sources.INCLUDE_FOLDERS)]
    driver = [require("clang").compiler, "--driver-mode=cl", "--target=x86_64-pc-windows-msvc"]
    dots = {"egru_avx2.c": "vpmaddwd", "egru_avx_vnni.c": "{vex}\tvpdpbusd", "egru_avx512.c": "vpdpbusd"}
    for name, instruction in dots.items():
        flags = ["/Od", "/WX", "/clang:-ffreestanding", "/c", "/FA", "/Fabackend.s"]
        check([*driver, *flags, *includes, "--", c_sources.FILES[name]], cwd=tmp_path)
        assert instruction in (tmp_path / "backend.s").read_text()


@on_x86
def test_a_compiler_from_before_avx_vnni_leaves_that_backend_out():
    gcc, sources = require("gcc"), [c_sources.FILES[name] for name in ("egru_avx_vnni.c", "egru_select.c")]
    symbols = check(["nm", *gcc.compile(sources, ["-U__GNUC__", "-D__GNUC__=10"])])
    assert "egru_avx2_backend" in symbols
    assert "egru_avx_vnni_backend" not in symbols
