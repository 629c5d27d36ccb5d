"""Runs a model over a whole data file in pieces, so that memory is bounded and progress shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.measure.samples import Samples
from edge_gru_kernels.model import Model

Rows = list[NDArray[np.float32]]  # each output as (batch, time, width)

_PIECE_VALUES = 1 << 20  # of input and output in one call
_PIECE_WORK = 1 << 33  # multiply-adds in one call, which Ctrl-C cannot interrupt
_FEWEST_SEQUENCES = 8  # for each thread; the kernels gain from taking several at once


def output_shapes(model: Model, samples: Samples) -> list[tuple[int, int, int]]:
    runtime = model.runtime
    followed = (samples.inputs[entry["follows"]].shape[1] for entry in runtime.manifest["outputs"])
    return [
        (len(samples), runtime.output_steps(index, steps), port.width)
        for index, (port, steps) in enumerate(zip(model.outputs, followed, strict=True))
    ]


def run_samples(model: Model, samples: Samples, threads: int, report: Callable[[float], None]) -> Rows:
    """`report` is told how many of the sequences are done."""
    results = [np.empty(shape, np.float32) for shape in output_shapes(model, samples)]
    steps = samples.inputs[0].shape[1]
    step_values = sum(rows[0].size for rows in (*samples.inputs, *results)) // steps + 1
    piece_steps = min(_PIECE_VALUES // step_values, _PIECE_WORK // model.file_size)
    for start, part in samples.chunks(max(piece_steps // steps, _FEWEST_SEQUENCES * threads)):
        is_whole = not model.keeps_pace or model.window or part.lengths is not None
        count = 1 if is_whole else len(part) * steps // (piece_steps + 1)
        for span, outputs in _pieces(model, part, min(count, steps // 2), threads):
            for result, rows, port in zip(results, outputs, model.outputs, strict=True):
                result[start : start + len(part), span if port.is_sequence else slice(None)] = rows
            report(start + len(part) * (span.stop or steps) / steps)
    return results


def _pieces(model: Model, samples: Samples, count: int, threads: int) -> Iterator[tuple[slice, Rows]]:
    """The outputs for each of `count` spans of time, with the state carried from one to the next."""
    if count <= 1:
        yield slice(None), model.run_rows(samples.inputs, samples.lengths, threads)
        return
    steps, state = samples.inputs[0].shape[1], None
    for index in range(count):
        span = slice(steps * index // count, steps * (index + 1) // count)
        inputs = [
            rows[:, span] if port.is_sequence else rows
            for port, rows in zip(model.inputs, samples.inputs, strict=True)
        ]
        outputs, state = model.resume_rows(inputs, state, threads)
        yield span, outputs
