from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edge_gru import formatting
from edge_gru.api import timing
from edge_gru.cli import console, options
from edge_gru.reports import speed_text
from edge_gru_kernels.model import load


@click.command(
    epilog=console.examples(
        "edge-gru bench model.egru",
        "edge-gru bench model.egru --reference model.onnx --batch 1,64 --threads 2",
    )
)
@options.model_file
@options.reference
@options.batch
@click.option(
    "--length", type=options.COUNT, metavar="T", help="Steps in each sequence.  [default: 100, or 100 frames]"
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=timing.SECONDS,
    show_default=True,
    callback=options.finite,
    metavar="S",
    help="How long to time each figure.",
)
@options.threads
@options.backend
@options.as_json
def bench(
    path: Path,
    reference: Path | None,
    model: str | None,
    model_args: str | None,
    backend: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Measure latency and throughput on this machine.

    With --reference, your own ONNX file, or your module (give --model), is timed beside it.
    """
    loaded, source = load(path, backend), options.reference_from(reference, model, model_args)
    console.say_assumption(loaded, err=as_json)
    with console.progress_bars() as progress:
        found = timing.bench(loaded, source, progress=progress, **keywords)
    if as_json:
        console.say_json({**asdict(found), "forward_assumed": loaded.record.get("forward_assumed", False)})
    else:
        times = formatting.table(speed_text.latency_table(found), left=1)
        latency = f"Latency of one {speed_text.timed_unit(found)}\n{times}"
        table = formatting.table(speed_text.throughput_table(found))
        rates = f"Throughput on sequences of {formatting.count(found.length, 'step')}\n{table}"
        console.say("\n\n".join([speed_text.caption(found), latency, rates, *speed_text.notes(found)]))
