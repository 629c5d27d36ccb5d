"""`memory`: what a model needs at each batch size, from the C runtime's own size queries."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from edge_gru.api.models import BATCHES, ModelLike, as_counts, as_model, usual_length
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

if TYPE_CHECKING:
    from edge_gru_export.bundle import TargetMemory

MAX_BATCH = 1 << 24  # where the search for the largest batch stops


@dataclass(frozen=True)
class MemoryRow:
    """Bytes. `total` is the sum of `weights` to `outputs`."""

    batch: int
    weights: int  # the model file, less what `packed` stands in for
    packed: int  # the weights that are multiplied, in the backend's own order
    state: int
    scratch: int
    inputs: int
    outputs: int
    total: int
    fp32_total: int | None  # FP32 weights, with the same state and buffers


@dataclass(frozen=True)
class Footprint:
    backend: str | None  # None for a target
    length: int  # steps in one call
    fp32_weights: int | None
    rows: tuple[MemoryRow, ...]
    budget: int | None
    largest_batch: int | None  # that fits the budget; 0 if none does
    target: TargetMemory | None  # flash and RAM for one stream of a bundle


def memory(
    model: ModelLike,
    batch: int | Sequence[int] | None = None,
    length: int | None = None,
    budget: int | str | None = None,
    target: str | None = None,
) -> Footprint:
    """By default a call is one step of a stream, or a whole sequence if the model cannot stream.

    With a `target`, such as "cortex-m4", a batch is that many streams of a bundle, and `budget` is their RAM.
    """
    loaded = as_model(model)
    sizes = as_counts("batch", (1 if target else BATCHES) if batch is None else batch)
    if length is not None:
        (length,) = as_counts("length", length)
    limit = parse_size(budget) if isinstance(budget, str) else budget
    needs = None if target is None else _target_needs(loaded, target, length)
    steps = (
        needs.steps
        if needs
        else length
        or (usual_length(loaded) if loaded.stream_obstacle else 1 if loaded.keeps_pace else loaded.hop)
    )
    row = partial(_row, loaded, steps, needs)
    if limit is None:
        largest = None
    elif needs:
        largest = max(int(limit) - (needs.stack or 0), 0) // needs.ram
    else:
        # Each step of a sequence takes a byte at least.
        tried = range(1, min(MAX_BATCH, int(limit) // steps) + 1)
        largest = bisect_right(tried, limit, key=lambda size: row(size).total)
    backend, fp32 = None if needs else loaded.backend, loaded.record.get("fp32_bytes")
    return Footprint(backend, steps, fp32, tuple(map(row, sizes)), limit, largest, needs)


def _target_needs(model: Model, target: str, max_steps: int | None) -> TargetMemory:
    from edge_gru_export.bundle import target_memory

    return target_memory(model, target, max_steps)


def parse_size(text: str) -> int:
    """256KiB and 256K are 262,144 bytes; 256kB is 256,000."""
    found = re.fullmatch(r"(\d+\.?\d*) ?(?:([kmg])(i?b?)|b?)", text.strip().lower())
    if not found:
        raise EdgeGruError(f"'{text}' is not a size. Write it as 256KiB, 1.5MiB, 64kB or a number of bytes.")
    base = 1000 if found[3] == "b" else 1024
    return int(float(found[1]) * base ** " kmg".index(found[2] or " "))


def _row(model: Model, length: int, target: TargetMemory | None, batch: int) -> MemoryRow:
    need = model.memory(batch, length)
    if target:  # each stream of a bundle has buffers of its own
        packed, state, scratch = (batch * size for size in (target.packed, target.state, target.scratch))
        need = need._replace(weights=target.weights, packed=packed, state=state, scratch=scratch)
    buffers = need.state, need.scratch, need.inputs, need.outputs
    fp32 = model.record.get("fp32_bytes")
    total = need.weights + need.packed + sum(buffers)
    return MemoryRow(batch, need.weights, need.packed, *buffers, total, fp32 and fp32 + sum(buffers))
