"""Compares the NEON, RISC-V and WebAssembly backends with scalar C on the same target.

    python bench/other_cpus.py arm
    python bench/other_cpus.py riscv
    python bench/other_cpus.py wasm

It needs the `export` extra, and the compilers and emulators that .ci/run installs.
"""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import click

from device import exported
from edge_gru import formatting
from edge_gru_export.bundle import TARGETS
from edge_gru_export.bundle.cost.instructions import counted
from edge_gru_export.bundle.targets import BOARDS, Target, words
from edge_gru_kernels import c_sources

SHAPES = [(8, 32), (57, 128), (64, 256)]
CALLS = {"stream": (1, 1), "batch of 12": (12, 2)}  # sequences and steps


def riscv(bits: int) -> Target:
    """With vectors of that length."""
    return replace(TARGETS["rv64gcv"], run=TARGETS["rv64gcv"].run.replace("vlen=128", f"vlen={bits}"))


EMULATED = {
    "arm": {"aarch64": (TARGETS["aarch64"], ["neon", "neon-dot"]), "armv7": (TARGETS["armv7"], ["neon"])},
    "riscv": {f"rv64gcv with vectors of {bits} bits": (riscv(bits), ["rvv"]) for bits in (128, 256)},
}

# From a target, a program, its first arguments and a model file.
Measure = Callable[[Target, Path, list[str], IO[bytes]], float]


def microseconds(cpu: Target, program: Path, arguments: list[str], file: IO[bytes]) -> float:
    return float(subprocess.check_output([*words(cpu.run), program, *arguments, "0.3"], stdin=file))


def instructions(cpu: Target, program: Path, arguments: list[str], file: IO[bytes]) -> float:
    batch, steps = map(int, arguments[-2:])
    return counted(cpu, program, *arguments, "0", stdin=file) / (batch * steps)


def _rows(cpu: Target, backends: Sequence[str], measure: Measure, form: str) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        program, file = Path(folder, "program"), Path(folder, "model.egru")
        sources = [Path(__file__).with_suffix(".c"), *c_sources.SOURCES]
        flags = [
            *words(cpu.cflags),
            "-O3",
            *(f"-I{path}" for path in (BOARDS, *c_sources.INCLUDE_FOLDERS)),
            *words(cpu.ldflags),
        ]
        subprocess.run([cpu.compiler, *flags, *sources, "-o", program], check=True)
        for inputs, hidden in SHAPES:
            file.write_bytes(exported(inputs, hidden, scales="tensor").data)
            for name, call in CALLS.items():
                costs = []
                for backend in "scalar", *backends:
                    with file.open("rb") as stream:
                        costs.append(measure(cpu, program, [backend, *map(str, call)], stream))
                scalar, *others = costs
                compared = (f"{cost:{form}} ({scalar / cost:.1f}x)" for cost in others)
                yield [f"{inputs} x {hidden}", name, f"{scalar:{form}}", *compared]


def _report(title: str, cpu: Target, backends: Sequence[str], measure: Measure, form: str) -> None:
    table = [["Input x hidden", "Call", "scalar", *backends], *_rows(cpu, backends, measure, form)]
    click.echo(f"{title}\n\n{formatting.table(table)}\n")


@click.command(help=__doc__)
@click.argument("family", type=click.Choice(["arm", "riscv", "wasm"]))
def main(family: str) -> None:
    if family == "wasm":
        _report("Microseconds for one step under Node.", TARGETS["wasm"], ["wasm-simd"], microseconds, ".2f")
        return
    for name, (cpu, backends) in EMULATED[family].items():
        title = f"Emulated instructions in one step on {name}. They are not cycles."
        _report(title, cpu, backends, instructions, ",.0f")


if __name__ == "__main__":
    main()
