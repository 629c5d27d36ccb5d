"""A footprint in words and tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edge_gru import formatting
from edge_gru.api.footprint import Footprint

if TYPE_CHECKING:
    from edge_gru_export.bundle import TargetMemory


def caption(found: Footprint) -> str:
    where = f"in a bundle for {found.target.target}" if found.target else f"on the {found.backend} backend"
    return f"Bytes for {formatting.count(found.length, 'step')} a call, {where}"


def each_hop(hop: int) -> str:
    return "a step" if hop == 1 else f"for each hop of {hop:,} steps"


def target_fields(needs: TargetMemory) -> formatting.Fields:
    def parts(total: int, **sizes: int | None) -> str:
        return f"{total:,} bytes: " + ", ".join(f"{size:,} {name}" for name, size in sizes.items() if size)

    handle = needs.ram - needs.state - needs.scratch - needs.packed
    ram = parts(needs.ram, state=needs.state, scratch=needs.scratch, packed=needs.packed, handle=handle)
    lines = [("Flash", parts(needs.flash, weights=needs.weights, code=needs.code)), ("RAM", ram)]
    if needs.stack is not None:
        lines.append(("Stack", f"{needs.stack:,} bytes more"))
    if needs.instructions is not None:
        each_second = needs.instructions_per_second
        pace = f", so {each_second / 1e6:,.1f} million a second at the stored rate" if each_second else ""
        work = f"{needs.instructions:,} emulated instructions {each_hop(needs.hop)}"
        lines.append(("Time", work + pace))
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
        lines = [
            "Packed is the matrices, in this backend's own order. Weights are the rest of the file.",
            "A microcontroller reads the whole file in place, from flash: see --target.",
        ]
    if found.fp32_weights:
        lines.append(
            f"FP32 total is {found.fp32_weights:,} bytes of weights, with the same state and buffers."
        )
    return "\n".join(lines)
