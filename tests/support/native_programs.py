"""Builds the native test programs, and the models that they run."""

import functools
import platform
from pathlib import Path

import numpy as np
import pytest

from networks import FAMILIES, coarse_gru, file_of, network, plain_gru
from rate_networks import AT_RATES, WHOLE_ONLY, rate_file

NATIVE = Path(__file__).parents[1] / "kernels" / "native"
# Optimised, the instrumented vector backends take most of a minute to compile.
SANITIZED = ("-O0", "-gline-tables-only", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
FUZZED = (*SANITIZED, "-fsanitize=fuzzer-no-link")

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs an x86-64 host")


@functools.cache
def model_files(*hidden_sizes):
    """Every operation, at each size."""
    rng = np.random.default_rng(0)
    files = [file_of(plain_gru(rng), rng, classes=["low", "middle", "high"])]
    for hidden in hidden_sizes:
        for family in FAMILIES:
            vocab = list("abcdefghijk") if family == "tokens" else None
            files.append(file_of(network(family, rng, 1 + hidden % 7, hidden), rng, vocab=vocab))
    files += [coarse_gru(rng, 7, 44)[1]] * bool(hidden_sizes)
    return (*files, *(rate_file(name, rng)[1] for name in (AT_RATES | WHOLE_ONLY if hidden_sizes else ())))


def build(toolchain, name, folder, flags=(), runtime=None):
    """Links NAME.c with the harness, and with the runtime as `flags` compile it unless that is given."""
    sources = [NATIVE / f"{name}.c", NATIVE / "harness.c"]
    return toolchain.link([*sources, *(runtime or toolchain.runtime(*flags))], folder / name, flags)


def run_on_models(toolchain, program, files, *arguments):
    """Runs a program that reads models from its input, and returns the lines that it printed."""
    models = program.with_name("models")
    models.write_bytes(b"".join(files))
    with models.open("rb") as stream:
        result = toolchain.run(program, *arguments, stdin=stream)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()
