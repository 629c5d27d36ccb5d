from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

import edge_gru
from edge_gru.cli import console, options
from edge_gru.reports import verdict


@click.command(
    epilog=console.examples(
        "edge-gru report model.egru --data sample.npz -o report.html",
        "edge-gru report model.egru --data test.npz --reference model.pth --max-drop 0.5 -o report.html",
    )
)
@options.model_file
@options.data
@click.option(
    "-o", "--output", type=options.FILE, default="report.html", show_default=True, metavar="OUT.html"
)
@options.selection
@options.reference
@options.gates
@options.as_json
def report(
    path: Path,
    data: Path,
    output: Path,
    reference: Path | None,
    model: str | None,
    model_args: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Write accuracy, memory and speed as one self-contained HTML page."""
    source = options.reference_from(reference, model, model_args)
    loaded = edge_gru.load(path)
    console.say_assumption(loaded, err=as_json)
    with console.progress_bars() as progress:
        found = edge_gru.report(path, data, source, output=output, progress=progress, **keywords)
    if as_json:
        console.say_json({"output": str(output), **verdict.as_json(found)})
    else:
        console.say(f"Wrote {output}\n{verdict.outcome(found)}")
    sys.exit(0 if found.passed else console.MISSED)
