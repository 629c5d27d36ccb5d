"""`bench`: latency and throughput on this machine, as a Python caller sees them."""

from __future__ import annotations

import platform
import sys
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru.api.models import ModelLike, as_argument, as_counts, as_model, usual_batches, usual_length
from edge_gru.api.reference import ReferenceLike, read_reference
from edge_gru.formatting import count
from edge_gru_export.measure.samples import Samples
from edge_gru_export.progress import Progress, no_progress
from edge_gru_export.source import Source
from edge_gru_kernels.errors import EdgeGruError, out_of_memory
from edge_gru_kernels.model import Model

SECONDS = 0.2
_TURNS = 3
_ONLY_WEIGHTS = (
    "FP32 is not timed, as the reference holds only weights. Give an ONNX file, or a PyTorch model's class "
    "with --model."
)
_SOURCE_ALONE = "FP32's times are of the source alone. INT8's include the steps before and after it."

_Timed = Callable[[], object]
_Rows = list[NDArray[Any]]  # each input as (batch, time, width)


@dataclass(frozen=True)
class Latency:
    p50_us: float
    p99_us: float


@dataclass(frozen=True)
class Throughput:
    """From the median time of a call. Steps are counted over all the batch's sequences."""

    batch: int
    steps_per_second: float
    fp32_steps_per_second: float | None


@dataclass(frozen=True)
class Timing:
    backend: str
    machine: str
    threads: int
    length: int  # of the sequences in `rows`
    latency_of: Literal["step", "hop", "sequence"]  # a sequence, if the model cannot stream
    latency: Latency
    fp32_latency: Latency | None
    rows: tuple[Throughput, ...]
    fp32_runtime: str | None  # the kind of source that was timed
    notes: tuple[str, ...]
    hop: int = 1  # steps in one
    sample_rate: int | None = None


def bench(
    model: ModelLike,
    reference: ReferenceLike | None = None,
    *,
    batch: int | Sequence[int] | None = None,
    length: int | None = None,
    threads: int = 1,
    seconds: float = SECONDS,
    progress: Progress = no_progress,
) -> Timing:
    """Time a model on random inputs, for `seconds` a figure; with `reference`, that module or file too."""
    loaded = as_model(model)
    sizes = as_counts("batch", usual_batches(loaded) if batch is None else batch)
    (steps,) = as_counts("length", usual_length(loaded) if length is None else length)
    source = None if reference is None else read_reference(loaded, reference)
    return time_model(loaded, source, sizes, steps, threads, seconds, progress)


def time_model(
    model: Model,
    source: Source | None,
    sizes: Sequence[int],
    steps: int,
    threads: int,
    seconds: float,
    progress: Progress,
) -> Timing:
    notes = [_ONLY_WEIGHTS] if source and not source.bind else []

    def timed(call: _Timed, inputs: _Rows) -> tuple[Latency, Latency | None]:
        if source and source.bind:
            with _limited_to(threads), redirect_stdout(None):  # a print in forward() is no result
                try:
                    theirs = source.bind(Samples(tuple(inputs)), threads)
                except EdgeGruError as error:
                    size, length, _ = inputs[0].shape
                    cause = str(error.__cause__ or error).partition("\n")[0]
                    notes.append(
                        "FP32 has no figure where the source cannot run in one call, as on a batch of "
                        f"{size} with {count(length, 'step')}: {cause}"
                    )
                else:
                    int8, fp32 = _latencies([call, theirs], seconds)
                    return int8, fp32
        return _latencies([call], seconds)[0], None

    progress("Timing", 0, len(sizes) + 1)
    streams = model.keeps_pace and not model.window
    hops = not (streams or model.window or model.stream_obstacle)
    single = _random_inputs(model, 1, 1 if streams else model.hop if hops else steps)
    latencies: tuple[Latency, Latency | None]
    if hops:  # FP32 has no stream to feed
        feed = partial(model.stream(1).feed, as_argument(_shaped(model, single)))
        latencies = _latencies([feed], seconds)[0], None
    else:
        latencies = timed(
            _step_call(model, single) if streams else _whole_call(model, single, threads), single
        )
    rows: list[Throughput] = []
    for size in sizes:
        progress("Timing", len(rows) + 1, len(sizes) + 1)
        inputs = _random_inputs(model, size, steps)
        ours, theirs = timed(_whole_call(model, inputs, threads), inputs)
        work = size * steps * 1e6
        rows.append(Throughput(size, work / ours.p50_us, work / theirs.p50_us if theirs else None))
    progress("Timing", 1, 1)
    return Timing(
        model.backend,
        f"{platform.system()} {platform.machine()}",
        threads,
        steps,
        "step" if streams else "hop" if hops else "sequence",
        *latencies,
        tuple(rows),
        source.kind if source and source.bind else None,
        (*notes[:1], *[_SOURCE_ALONE] * bool(source and source.bind and model.record.get("around"))),
        model.hop,
        model.record.get("sample_rate"),
    )


def _step_call(model: Model, inputs: _Rows) -> _Timed:
    frames = [rows.reshape(port.features) for port, rows in zip(model.inputs, inputs, strict=True)]
    return partial(model.stream().step, as_argument(frames))


def _whole_call(model: Model, inputs: _Rows, threads: int) -> _Timed:
    if model.record.get("layout_unstated"):  # `run` would refuse a batch
        return partial(model.run_rows, inputs, threads=threads)
    return partial(model.run, as_argument(_shaped(model, inputs)), threads=threads)


def _shaped(model: Model, inputs: _Rows) -> _Rows:
    return [
        np.ascontiguousarray(port.from_rows(rows)) for port, rows in zip(model.inputs, inputs, strict=True)
    ]


@contextmanager
def _limited_to(threads: int) -> Iterator[None]:
    """PyTorch takes every core unless it is told otherwise, and for the whole process."""
    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
            restore.enter_context(torch.no_grad())
        yield


def _random_inputs(model: Model, batch: int, steps: int) -> _Rows:
    generator = np.random.default_rng(0)
    shapes = [
        (
            batch,
            ((index and model.runtime.required_steps(index)) or steps) if port.is_sequence else 1,
            port.width,
        )
        for index, port in enumerate(model.inputs)
    ]
    try:
        return [
            generator.integers(port.tokens, size=shape, dtype=np.int32)
            if port.tokens
            else generator.standard_normal(shape, np.float32)
            for port, shape in zip(model.inputs, shapes, strict=True)
        ]
    except MemoryError as error:
        raise out_of_memory(error) from None


def _latencies(calls: Sequence[_Timed], seconds: float) -> list[Latency]:
    """The calls take turns, so that a busy spell of the machine falls on all alike."""
    clock = time.perf_counter_ns
    times = [array("q") for _ in calls]
    for _ in range(_TURNS):
        for call, taken in zip(calls, times, strict=True):
            deadline = clock() + seconds * 1e9 / _TURNS
            call()  # allocates buffers and fills caches
            while True:
                start = clock()
                call()
                taken.append(max((end := clock()) - start, 1))
                if end > deadline:
                    break
    return [Latency(*(np.percentile(taken, [50, 99]) / 1000).tolist()) for taken in times]
