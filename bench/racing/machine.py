"""Describes this machine, and measures how fast one of its cores can multiply."""

from __future__ import annotations

import os
import platform
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from timeit import repeat
from typing import Any

from cffi import FFI

import edge_gru

_ROUNDS = 500_000
_DECLARATIONS = """
const char *instruction(void);
int64_t multiply_add(int64_t rounds);
int repeat_call(void *run, void *call, int count);
"""


@dataclass(frozen=True)
class Machine:
    system: str
    backend: str
    instruction: str
    ceiling: float  # multiply-adds a second, on operands that are already in registers
    versions: dict[str, str]

    def __str__(self) -> str:
        return (
            f"{self.system}, {self.backend} backend. "
            f"Ceiling: {self.ceiling / 1e9:.0f} G multiply-adds a second ({self.instruction})."
        )


@cache
def loops() -> Any:
    """loops.c, compiled for this CPU."""
    ffi = FFI()
    ffi.cdef(_DECLARATIONS)
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("loops.c"), f"{folder}/loops.so"
        command = [os.environ.get("CC", "cc"), "-O2", native, "-shared", "-fPIC", str(source), "-o", library]
        subprocess.run(command, check=True)
        return ffi.dlopen(library)


def measure_machine() -> Machine:
    library = loops()
    products = library.multiply_add(_ROUNDS)
    return Machine(
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        edge_gru.backends()[0],
        str(FFI().string(library.instruction()), "ascii"),  # type: ignore[arg-type]
        products / min(repeat(lambda: library.multiply_add(_ROUNDS), number=1, repeat=50)),
        {name: version(name) for name in ("numpy", "torch", "onnxruntime", "ai-edge-litert")},
    )
