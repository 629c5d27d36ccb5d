from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path

import click

from edge_gru import footprint, wording
from edge_gru.cli import console, options
from edge_gru.footprint import Footprint
from edge_gru.models import record_of
from edge_gru_kernels.model import load


@click.command(
    epilog=console.examples(
        "edge-gru memory model.egru",
        "edge-gru memory model.egru --batch 1,8 --length 100",
        "edge-gru memory model.egru --budget 256KiB",
    )
)
@options.model_file
@options.batch
@click.option(
    "--length", type=options.COUNT, metavar="T", help="Steps in one call.  [default: 1, if it streams]"
)
@click.option("--budget", metavar="SIZE", help="Find the largest batch that fits; exit 1 if none does.")
@options.backend
@options.as_json
def memory(
    path: Path, batch: list[int], length: int | None, budget: str | None, backend: str | None, as_json: bool
) -> None:
    """Show the bytes needed at each batch size, beside FP32."""
    model = load(path, backend)
    found = footprint.memory(model, batch, length, budget)
    console.say_assumption(model, err=as_json)
    if as_json:
        console.say_json({**asdict(found), "forward_assumed": record_of(model).get("forward_assumed", False)})
    else:
        console.say(_describe(found))
    sys.exit(console.MISSED if found.largest_batch == 0 else 0)


def _describe(found: Footprint) -> str:
    parts = [footprint.caption(found), wording.table(footprint.table(found)), footprint.legend(found)]
    if found.budget is not None and found.largest_batch is not None:
        budget = wording.size(found.budget)
        remedy = (
            " The scalar backend needs no packed copy: try --backend scalar." if found.rows[0].packed else ""
        )
        parts.append(
            f"The largest batch that fits in {budget} is {found.largest_batch:,}."
            if found.largest_batch
            else f"FAILED: not even one sequence fits in {budget}.{remedy}"
        )
    return "\n\n".join(parts)
