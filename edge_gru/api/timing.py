"""`bench`: latency and throughput on this machine, as a Python caller sees them."""

from __future__ import annotations

import platform
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru.api.extras import export_extra
from edge_gru.api.models import BATCHES, ModelLike, as_argument, as_counts, as_model, usual_length
from edge_gru.api.reference import ReferenceLike, read_reference
from edge_gru_export.progress import Progress, no_progress
from edge_gru_kernels.errors import out_of_memory
from edge_gru_kernels.model import Model

if TYPE_CHECKING:
    from edge_gru.api.float_session import FloatSession

SECONDS = 0.2
_TURNS = 3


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
    latency_of: Literal["step", "sequence"]  # a sequence, if the model cannot stream
    latency: Latency
    fp32_latency: Latency | None
    rows: tuple[Throughput, ...]
    fp32_runtime: str | None
    notes: tuple[str, ...]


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
    """Time a model on random inputs, for `seconds` a figure; with `reference`, FP32 on ONNX Runtime too."""
    loaded = as_model(model)
    batch, (steps,) = (
        as_counts("batch", BATCHES if batch is None else batch),
        as_counts("length", usual_length(loaded) if length is None else length),
    )
    session, notes = (None, ()) if reference is None else _float_session(loaded, reference, threads)

    def whole_call(inputs: list[NDArray[Any]]) -> Callable[[], object]:
        if loaded.record.get("layout_unstated"):  # `run` would refuse a batch
            return partial(loaded.run_rows, inputs, threads=threads)
        shaped = [
            np.ascontiguousarray(port.from_rows(rows))
            for port, rows in zip(loaded.inputs, inputs, strict=True)
        ]
        return partial(loaded.run, as_argument(shaped), threads=threads)

    def timed(call: Callable[[], object], inputs: list[NDArray[Any]]) -> tuple[Latency, Latency | None]:
        if session is None:
            return _latencies([call], seconds)[0], None
        ours, theirs = _latencies([call, partial(session.run, session.feed(inputs))], seconds)
        return ours, theirs

    progress("Timing", 0, len(batch) + 1)
    streams = loaded.stream_obstacle is None
    single = _random_inputs(loaded, 1, 1 if streams else steps)
    frames = [
        rows.reshape(port.features) for port, rows in zip(loaded.inputs, single, strict=True) if streams
    ]
    latencies = timed(
        partial(loaded.stream().step, as_argument(frames)) if streams else whole_call(single), single
    )
    rows: list[Throughput] = []
    for size in batch:
        progress("Timing", len(rows) + 1, len(batch) + 1)
        inputs = _random_inputs(loaded, size, steps)
        ours, theirs = timed(whole_call(inputs), inputs)
        work = size * steps * 1e6
        rows.append(Throughput(size, work / ours.p50_us, work / theirs.p50_us if theirs else None))
    progress("Timing", 1, 1)
    return Timing(
        loaded.backend,
        f"{platform.system()} {platform.machine()}",
        threads,
        steps,
        "step" if streams else "sequence",
        *latencies,
        tuple(rows),
        session.name if session else None,
        notes,
    )


def _float_session(
    model: Model, reference: ReferenceLike, threads: int
) -> tuple[FloatSession | None, tuple[str, ...]]:
    graph = read_reference(model, reference).graph
    with export_extra("Timing the reference model"):
        from edge_gru.api.float_session import FloatSession, NoFairBaselineError

        try:
            return FloatSession(graph, threads), ()
        except NoFairBaselineError as reason:
            return None, (str(reason),)


def _random_inputs(model: Model, batch: int, steps: int) -> list[NDArray[Any]]:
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


def _latencies(calls: Sequence[Callable[[], object]], seconds: float) -> list[Latency]:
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
