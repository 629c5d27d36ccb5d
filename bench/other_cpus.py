"""Compares the NEON and WebAssembly backends with scalar C on the same target.

    python bench/other_cpus.py arm
    python bench/other_cpus.py wasm

It needs the `export` extra, and the compilers and emulators that .ci/run installs.
"""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click

from device import exported
from edge_gru.reports import formatting
from edge_gru_export.bundle import TARGETS
from edge_gru_export.bundle.targets import words
from edge_gru_kernels import c_sources

SHAPES = [(8, 32), (57, 128), (64, 256)]
CALLS = {"stream": (1, 1), "batch of 12": (12, 2)}  # sequences and steps

# From a launcher, a program with its first arguments, and a model file.
Measure = Callable[[list[str], list[str], bytes], float]


def microseconds(launcher: list[str], program: list[str], file: bytes) -> float:
    return float(subprocess.check_output([*launcher, *program, "0.3"], input=file))


def instructions(launcher: list[str], program: list[str], file: bytes) -> float:
    """QEMU's log lists a block's instructions before its first run, and names the block at every run."""
    command = [*launcher, "-d", "in_asm,exec,nochain", *program, "0"]
    log = subprocess.run(command, input=file, capture_output=True, check=True).stderr
    sizes: dict[bytes, int] = {}
    listed = marks = total = 0
    for line in log.splitlines():
        if line.startswith(b"0x"):
            listed += 1
        elif line.startswith(b"Trace"):
            block = line.split()[2]
            sizes[block], listed = listed or sizes[block], 0
            marks += line.endswith(b" mark")
            total += sizes[block] * (marks == 1)
    batch, steps = map(int, program[-2:])
    return total / (batch * steps)


def _rows(target: str, backends: Sequence[str], measure: Measure, form: str) -> Iterator[list[str]]:
    cpu = TARGETS[target]
    with tempfile.TemporaryDirectory() as folder:
        program = str(Path(folder, "program"))
        sources = [Path(__file__).with_suffix(".c"), *c_sources.SOURCES]
        flags = [
            *words(cpu.cflags),
            "-O3",
            *(f"-I{path}" for path in c_sources.INCLUDE_FOLDERS),
            *words(cpu.ldflags),
        ]
        subprocess.run([cpu.compiler, *flags, *sources, "-o", program], check=True)
        for inputs, hidden in SHAPES:
            file = exported(inputs, hidden, scales="tensor").runtime.data
            for name, call in CALLS.items():
                scalar, *others = (
                    measure(words(cpu.run), [program, backend, *map(str, call)], file)
                    for backend in ("scalar", *backends)
                )
                compared = (f"{cost:{form}} ({scalar / cost:.1f}x)" for cost in others)
                yield [f"{inputs} x {hidden}", name, f"{scalar:{form}}", *compared]


def _report(title: str, target: str, backends: Sequence[str], measure: Measure, form: str) -> None:
    table = [["Input x hidden", "Call", "scalar", *backends], *_rows(target, backends, measure, form)]
    click.echo(f"{title}\n\n{formatting.table(table)}\n")


@click.command(help=__doc__)
@click.argument("family", type=click.Choice(["arm", "wasm"]))
def main(family: str) -> None:
    if family == "wasm":
        _report("Microseconds for one step under Node.", "wasm", ["wasm-simd"], microseconds, ".2f")
        return
    for target, backends in {"aarch64": ["neon", "neon-dot"], "armv7": ["neon"]}.items():
        title = f"Emulated instructions in one step on {target}. They are not cycles."
        _report(title, target, backends, instructions, ",.0f")


if __name__ == "__main__":
    main()
