"""`memory`: what a model needs at each batch size, from the C runtime's own size queries."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from edge_gru import wording
from edge_gru.models import BATCHES, ModelLike, as_counts, as_model, usual_length
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

if TYPE_CHECKING:
    from edge_gru_export.bundle import TargetMemory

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
    needs = None if target is None else target_needs(loaded, target, length)
    steps = needs.steps if needs else length or (usual_length(loaded) if loaded.stream_obstacle else 1)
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


def target_needs(model: Model, target: str, max_steps: int | None) -> TargetMemory:
    from edge_gru_export.bundle import TARGETS, target_memory

    if target not in TARGETS:
        raise EdgeGruError(f"There is no target '{target}'. Choose one of: {', '.join(TARGETS)}.")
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


def caption(found: Footprint) -> str:
    where = f"in a bundle for {found.target.target}" if found.target else f"on the {found.backend} backend"
    return f"Bytes for {wording.count(found.length, 'step')} a call, {where}"


def target_fields(needs: TargetMemory) -> wording.Fields:
    def parts(total: int, **sizes: int | None) -> str:
        return f"{total:,} bytes: " + ", ".join(f"{size:,} {name}" for name, size in sizes.items() if size)

    handle = needs.ram - needs.state - needs.scratch - needs.packed
    ram = parts(needs.ram, state=needs.state, scratch=needs.scratch, packed=needs.packed, handle=handle)
    lines = [("Flash", parts(needs.flash, weights=needs.weights, code=needs.code)), ("RAM", ram)]
    if needs.stack is not None:
        lines.append(("Stack", f"{needs.stack:,} bytes more"))
    if needs.code is not None:
        lines.append(("Measured", f"with {needs.compiler}"))
    return [*lines, *([("Note", needs.note)] if needs.note else [])]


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
        lines.append("Packed is this backend's own copy of them. A microcontroller makes none: see --target.")
    if found.fp32_weights:
        lines.append(
            f"FP32 total is {found.fp32_weights:,} bytes of weights, with the same state and buffers."
        )
    return "\n".join(lines)
