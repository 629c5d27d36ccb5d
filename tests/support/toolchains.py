"""The compilers and emulators that tests build and run C with.

    toolchain = require("cortex-m4")
    program = toolchain.link([main_c, *toolchain.runtime()], tmp_path / "program")
    assert toolchain.run(program).returncode == 0

A test skips where a tool is missing, or fails if EDGE_GRU_REQUIRE_TOOLS=1.
"""

import functools
import os
import shutil
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

from edge_gru_export.bundle.targets import TARGETS, Target, words
from edge_gru_kernels import c_sources
from once import folder_for, store

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
_TIMEOUT = 900


def lacking(reason):
    (pytest.fail if os.environ.get("EDGE_GRU_REQUIRE_TOOLS") == "1" else pytest.skip)(reason)


def require_programs(*programs):
    for program in programs:
        if not shutil.which(program):
            lacking(f"{program} is not installed")


def check(command, **options):
    """Runs a command that must succeed, and returns what it printed."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT, **options)
    assert result.returncode == 0, f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}"
    return result.stdout


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    cflags: str = ""
    ldflags: str = ""
    launcher: str = ""
    is_microcontroller: bool = False
    pointer_bytes: int = 4
    binutils: str = ""

    def command(self, flags=(), include=None):
        includes = [f"-I{folder}" for folder in ([include] if include else c_sources.INCLUDE_FOLDERS)]
        return [self.compiler, *STRICT, "-O2", *words(self.cflags), *includes, *flags]

    def compile(self, sources, flags=(), include=None):
        """An object file for each source."""
        folder = Path(tempfile.mkdtemp(dir=store()))
        check([*self.command(flags, include), "-c", *sources], cwd=folder)
        return sorted(folder.iterdir())

    def runtime(self, *flags):
        """The whole runtime as object files, which are compiled once for each compiler and flags."""
        return _runtime(Toolchain(self.compiler, self.cflags), flags)

    def link(self, inputs, program, flags=(), include=None):
        """Builds a program from C sources and object files."""
        check([*self.command(flags, include), *inputs, *words(self.ldflags), "-o", program])
        return program

    def run(self, program, *arguments, **options):
        """A microcontroller's program takes no arguments."""
        command = [*words(self.launcher), program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT, **options)


def _runtime(toolchain, flags):
    command = [*toolchain.command(flags), "-c", *c_sources.SOURCES]
    return sorted(folder_for(command, lambda draft: check(command, cwd=draft)).iterdir())


def _toolchain(target, **changes):
    fields = asdict(target) | changes
    return Toolchain(launcher=fields.pop("run"), **fields)


TOOLCHAINS = {
    "gcc": _toolchain(Target("gcc", pointer_bytes=8)),
    "clang": _toolchain(Target("clang", pointer_bytes=8)),
    **{name: _toolchain(target) for name, target in TARGETS.items() if name != "x86-64"},
    "aarch64-no-dot": _toolchain(TARGETS["aarch64"], run="qemu-aarch64 -cpu cortex-a53"),
    "wasm-no-simd": _toolchain(TARGETS["wasm"], cflags="--target=wasm32-wasi"),
    "mingw": _toolchain(Target("x86_64-w64-mingw32-gcc", pointer_bytes=8)),  # builds, but cannot run here
}


@functools.cache
def _can_link(toolchain):
    """A compiler may be installed without its C library or linker."""
    command = [toolchain.compiler, *words(toolchain.cflags), *words(toolchain.ldflags), "-x", "c", "-"]
    source = b"#include <stdio.h>\nint main(void) { return 0; }\n"
    with tempfile.TemporaryDirectory() as folder:
        return not subprocess.run(command, input=source, cwd=folder, capture_output=True).returncode


def require(name):
    toolchain = TOOLCHAINS[name]
    require_programs(toolchain.compiler, *toolchain.launcher.split()[:1])
    if not _can_link(toolchain):
        lacking(f"{toolchain.compiler} lacks the C library or the linker for {name}")
    return toolchain
