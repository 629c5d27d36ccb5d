"""`memory`: what a model needs at each batch size, from the C runtime's own size queries."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from edge_gru import wording
from edge_gru.models import ModelLike, as_model, record_of, usual_length
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

BATCHES = (1, 16, 32, 64, 128)
MAX_BATCH = 1 << 24  # where the search for the largest batch stops


@dataclass(frozen=True)
class MemoryRow:
    """Bytes. `total` is the sum of `weights` to `outputs`."""

    batch: int
    weights: int  # the model file, used in place
    packed: int  # the backend's own copy of the weights
    state: int
    scratch: int
    inputs: int
    outputs: int
    total: int
    fp32_total: int | None  # FP32 weights, with the same state and buffers


@dataclass(frozen=True)
class Footprint:
    backend: str
    length: int  # steps in one call
    fp32_weights: int | None
    rows: tuple[MemoryRow, ...]
    budget: int | None
    largest_batch: int | None  # that fits the budget; 0 if none does


def memory(
    model: ModelLike,
    batch: Sequence[int] = BATCHES,
    length: int | None = None,
    budget: int | str | None = None,
) -> Footprint:
    """By default a call is one step of a stream, or a whole sequence if the model cannot stream."""
    loaded = as_model(model)
    if length is None:
        length = usual_length(loaded) if loaded.stream_obstacle else 1
    steps = length
    if min(steps, *batch) < 1:
        raise EdgeGruError("Batch sizes and the length are counts. Give at least 1.")
    limit = parse_size(budget) if isinstance(budget, str) else budget
    largest = None
    if limit is not None:
        sizes = range(1, min(MAX_BATCH, limit // steps) + 1)  # each step of a sequence takes a byte at least
        largest = bisect_right(sizes, limit, key=lambda size: _row(loaded, size, steps).total)
    rows = tuple(_row(loaded, size, steps) for size in batch)
    return Footprint(loaded.backend, steps, record_of(loaded).get("fp32_bytes"), rows, limit, largest)


def parse_size(text: str) -> int:
    """256KiB and 256K are 262,144 bytes; 256kB is 256,000."""
    found = re.fullmatch(r"(\d+\.?\d*) ?(?:([kmg])(i?b?)|b?)", text.strip().lower())
    if not found:
        raise EdgeGruError(f"'{text}' is not a size. Write it as 256KiB, 1.5MiB, 64kB or a number of bytes.")
    base = 1000 if found[3] == "b" else 1024
    return int(float(found[1]) * base ** " kmg".index(found[2] or " "))


def _row(model: Model, batch: int, length: int) -> MemoryRow:
    need = model.memory(batch, length)
    buffers = need.state, need.scratch, need.inputs, need.outputs
    fp32 = record_of(model).get("fp32_bytes")
    total = need.weights + need.packed + sum(buffers)
    return MemoryRow(batch, need.weights, need.packed, *buffers, total, fp32 and fp32 + sum(buffers))


def caption(found: Footprint) -> str:
    return f"Bytes for {wording.count(found.length, 'step')} a call, on the {found.backend} backend"


def table(found: Footprint) -> list[list[str]]:
    """A header, and a row for each batch size."""
    headings = {
        "batch": "Batch",
        "weights": "Weights",
        **({"packed": "Packed"} if any(row.packed for row in found.rows) else {}),
        "state": "State",
        "scratch": "Scratch",
        "inputs": "Input",
        "outputs": "Output",
        "total": "Total",
        **({"fp32_total": "FP32 total"} if found.fp32_weights else {}),
    }
    return [list(headings.values()), *([f"{getattr(row, key):,}" for key in headings] for row in found.rows)]


def legend(found: Footprint) -> str:
    lines = ["Weights are the model file, which is read in place and can stay in flash."]
    if any(row.packed for row in found.rows):
        lines.append("Packed is this backend's own copy of them, which a microcontroller does not make.")
    if found.fp32_weights:
        lines.append(
            f"FP32 total is {found.fp32_weights:,} bytes of weights, with the same state and buffers."
        )
    return "\n".join(lines)
