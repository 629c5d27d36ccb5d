from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

import edge_gru
from edge_gru.cli import console, options
from edge_gru.reports import verdict
from edge_gru.reports.accuracy_text import describe


@click.command(
    epilog=console.examples(
        "edge-gru check model.egru --data sample.npz",
        "edge-gru check model.egru --data series.csv --window 96 --reference model.pth",
        "edge-gru check model.egru --data test.npz --min-snr 38 --max-drop 0.5 --json",
    )
)
@options.model_file
@options.data
@options.selection
@options.reference
@options.gates
@options.threads
@options.as_json
def check(
    path: Path,
    data: Path,
    reference: Path | None,
    model: str | None,
    model_args: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Measure the accuracy lost against FP32.

    FP32 is the --reference model, or else `expected` in the data. With `labels`, the task's own metric is
    compared too. Even with no threshold, the exit status is 1 if the SNR is over 10 dB under the export's
    floor, or if the reference does not give `expected`.
    """
    loaded, source = edge_gru.load(path), options.reference_from(reference, model, model_args)
    console.say_assumption(loaded, err=as_json)
    with console.progress_bars() as progress:
        found = edge_gru.check(loaded, data, source, progress=progress, **keywords)
    if as_json:
        console.say_json(verdict.as_json(found))
    else:
        console.say(f"{describe(found)}\n\n{verdict.outcome(found)}")
    sys.exit(0 if found.passed else console.MISSED)
