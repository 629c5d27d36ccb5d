"""What each way of calling edge-gru costs. Every measurement returns figures by name."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import edge_gru
from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import aligned_bytes
from racing.cache import Cache
from racing.cells import STEPS, Cell, Shape
from racing.clock import Call, median_seconds
from racing.machine import loops
from racing.peers.ours import exported

Figures = dict[str, float]
_SMALL, _MEDIUM = Shape(8, 32, 1), Shape(57, 128, 1)
_CALLS = 1000
_START_UP = """
import sys, time, numpy
start = time.perf_counter()
import edge_gru
imported = time.perf_counter()
edge_gru.load(sys.argv[1])
print(imported - start, time.perf_counter() - imported)
"""


def step(cache: Cache, rounds: int) -> Figures:
    model = edge_gru.load(exported(_SMALL, cache))
    stream, frame, out = model.stream(), Cell(_SMALL).x()[0, 0], np.zeros(_SMALL.hidden, np.float32)

    def nothing() -> None:
        pass

    def empty_calls() -> None:
        for _ in range(_CALLS):
            nothing()

    def steps() -> None:
        for _ in range(_CALLS):
            stream.step(frame)

    def steps_into() -> None:
        for _ in range(_CALLS):
            stream.step(frame, out)

    # The struct holds bare pointers, so all that it points at stays in scope here.
    state, scratch = model.runtime.states(1).words, aligned_bytes(model.runtime.scratch_size(1, 1))
    ends = [(ffi.from_buffer(array), array.nbytes, array.size, array.size, 1) for array in (frame, out)]
    buffers = ffi.new("egru_buffer[]", ends)
    call = ffi.new("egru_call *", (model.runtime.handle, buffers, buffers + 1, 1, 1, 1))
    call.state, call.state_size = ffi.from_buffer(state), state.nbytes
    call.scratch, call.scratch_size = ffi.from_buffer(scratch), scratch.nbytes
    in_c = partial(loops().repeat_call, ffi.addressof(lib, "egru_run"), call, _CALLS)
    if status := in_c():
        raise RuntimeError(f"egru_run returned status {status}")

    calls: dict[str, Call] = {
        "empty Python call": empty_calls,
        "C call": in_c,
        "step": steps,
        "step(out=)": steps_into,
    }
    ns = {name: 1e9 * seconds / _CALLS for name, seconds in median_seconds(calls, rounds).items()}
    ns["step adds"] = ns["step"] - ns["C call"]
    return {f"{_SMALL} {name}, ns": value for name, value in ns.items()}


def feed(cache: Cache, rounds: int) -> Figures:
    figures: Figures = {}
    for shape in (_SMALL, _MEDIUM):
        model, x = edge_gru.load(exported(shape, cache)), Cell(shape).x()[:, 0]
        calls = {
            (kind, steps): partial(call, x[:steps])
            for kind, call in (("feed", model.stream().feed), ("run", model.run))
            for steps in (1, 10, STEPS)
        }
        seconds = median_seconds(
            {f"{kind} of {steps}": call for (kind, steps), call in calls.items()}, rounds
        )
        figures |= {f"{shape} {name}, µs a call": 1e6 * value for name, value in seconds.items()}
    return figures


def threads(cache: Cache, rounds: int) -> Figures:
    cell = Cell(_MEDIUM, batch=512)
    model, x = edge_gru.load(exported(cell.shape, cache)), cell.x()
    halves = [half.copy() for half in np.split(x, 2, axis=1)]
    with ThreadPoolExecutor(2) as pool:
        calls: dict[str, Call] = {
            "whole": partial(model.run, x),
            "split": partial(model.run, x, threads=2),
            "in turn": lambda: list(map(model.run, halves)),
            "at once": lambda: list(pool.map(model.run, halves)),
        }
        seconds = median_seconds(calls, rounds)
    return {
        f"{cell} speed-up with threads=2": seconds["whole"] / seconds["split"],
        f"{cell} speed-up with two Python threads": seconds["in turn"] / seconds["at once"],
    }


def start_up(cache: Cache, rounds: int) -> Figures:
    """In fresh processes, after one that fills the file and bytecode caches."""
    command = [sys.executable, "-c", _START_UP, str(exported(_MEDIUM, cache))]
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    runs = [subprocess.check_output(command, env=settings).split() for _ in range(rounds + 1)][1:]
    importing, loading = (1e3 * statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return {"import beyond NumPy, ms": importing, f"{_MEDIUM} load, ms": loading}


def size(cache: Cache, rounds: int) -> Figures:
    """The three packages' files, without bytecode."""
    specs = [find_spec(name) for name in ("edge_gru", "edge_gru_export", "edge_gru_kernels")]
    files = [file for spec in specs if spec and spec.origin for file in Path(spec.origin).parent.rglob("*")]
    return {"installed, MB": sum(f.stat().st_size for f in files if f.is_file() and f.suffix != ".pyc") / 1e6}


def long_sequence(cache: Cache, rounds: int) -> Figures:
    """The C runtime has no heap, so tracemalloc sees all that a run allocates."""
    figures: Figures = {}
    for steps in (10**4, 10**6):
        model = edge_gru.load(exported(_SMALL, cache))
        x = np.random.default_rng(1).standard_normal((steps, _SMALL.inputs), np.float32)
        tracemalloc.start()
        output_bytes = model.run(x).nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        start, label = time.perf_counter(), f"{_SMALL} run of {steps:,}"
        model.run(x)
        figures[f"{label}, µs a step"] = 1e6 * (time.perf_counter() - start) / steps
        figures[f"{label}, KiB beyond input and output"] = (peak - output_bytes) / 1024
    return figures


MEASUREMENTS: dict[str, Callable[[Cache, int], Figures]] = {
    "step": step,
    "feed": feed,
    "threads": threads,
    "start-up": start_up,
    "size": size,
    "long": long_sequence,
}
