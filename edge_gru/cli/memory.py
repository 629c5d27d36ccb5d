from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edge_gru import formatting
from edge_gru.api import footprint
from edge_gru.api.footprint import Footprint
from edge_gru.cli import console, options
from edge_gru.reports import memory_text
from edge_gru_export.bundle import TARGETS
from edge_gru_kernels.model import load


@click.command(
    epilog=console.examples(
        "edge-gru memory model.egru",
        "edge-gru memory model.egru --batch 1,8 --length 100",
        "edge-gru memory model.egru --budget 256KiB",
        "edge-gru memory model.egru --target cortex-m4",
    )
)
@options.model_file
@options.batch
@click.option(
    "--length", type=options.COUNT, metavar="T", help="Steps in one call.  [default: 1, if it streams]"
)
@click.option("--budget", metavar="SIZE", help="Find the largest batch that fits; exit 1 if none does.")
@click.option(
    "--target", type=click.Choice(list(TARGETS)), help="Show a bundle's flash, RAM and time on this CPU."
)
@options.backend
@options.as_json
def memory(path: Path, backend: str | None, as_json: bool, **keywords: Any) -> None:
    """Show the bytes needed at each batch size, beside FP32.

    With --target, a batch is that many streams of a bundle, and --budget is for their RAM.
    """
    if backend and keywords["target"]:
        raise click.UsageError("--backend is for this machine, and --target for another. Give one of them.")
    model = load(path, backend)
    found = footprint.memory(model, **keywords)
    console.say_assumption(model, err=as_json)
    if as_json:
        console.say_json({**asdict(found), "forward_assumed": model.record.get("forward_assumed", False)})
    else:
        console.say("\n\n".join(_describe(found)))
    sys.exit(console.MISSED if found.largest_batch == 0 else 0)


def _describe(found: Footprint) -> list[str]:
    table = formatting.table(memory_text.table(found))
    if found.target:
        parts = [
            f"{memory_text.caption(found)}\n{formatting.fields(memory_text.target_fields(found.target))}"
        ]
        parts += [table] if any(row.batch > 1 for row in found.rows) else []
    else:
        parts = [memory_text.caption(found), table, memory_text.legend(found)]
    if found.budget is None:
        return parts
    budget = formatting.size(found.budget) + (" of RAM" if found.target else "")
    if found.largest_batch:
        return [*parts, f"The largest batch that fits in {budget} is {found.largest_batch:,}."]
    remedy = " --backend scalar packs nothing, and takes less; for a microcontroller, name its --target."
    has_remedy = found.rows[0].packed and not found.target
    return [*parts, f"FAILED: not even one sequence fits in {budget}.{remedy if has_remedy else ''}"]
