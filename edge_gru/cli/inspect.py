from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from edge_gru import formatting
from edge_gru.cli import console, options
from edge_gru.reports import memory_text, model_text
from edge_gru_export.bundle import multiply_adds
from edge_gru_kernels.model import Model, load


@click.command(epilog=console.examples("edge-gru inspect model.egru", "edge-gru inspect model.egru --json"))
@options.model_file
@options.as_json
def inspect(path: Path, as_json: bool) -> None:
    """Show what a model holds, and how it was exported."""
    model = load(path)
    console.say_assumption(model, err=as_json)
    if as_json:
        console.say_json(description(model))
        return
    record = model.record
    work = f"{multiply_adds(model):,} multiply-adds {memory_text.each_hop(model.hop)}"
    source = [("Source", record["source"])] if "source" in record else []
    lines = [
        *source,
        *model_text.overview(model, with_streams=True),
        ("Work", work),
        ("Backend", model.backend),
    ]
    for label, names in (("Classes", model.classes), ("Tokens", model.vocab)):
        if names:
            lines.append((label, ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")))
    console.say(f"{path}\n{formatting.fields(lines)}")
    if record.get("tensors"):
        console.say("\n" + formatting.table(model_text.tensor_table(record), left=3))


def description(model: Model) -> dict[str, Any]:
    return {
        "forward_assumed": False,
        "measured_against": "reading",  # as in every file of version 0.1
        **model.record,
        "bytes": model.file_size,
        "inputs": [port._asdict() for port in model.inputs],
        "outputs": [
            {**port._asdict(), **measured}
            for port, measured in zip(
                model.outputs, model.record.get("outputs", [{}] * len(model.outputs)), strict=True
            )
        ],
        "layers": model.layers,
        "streams": model.stream_obstacle is None,
        "stream_obstacle": model.stream_obstacle,
        "window": model.window,
        "hop": model.hop if model.window or model.hop > 1 else None,
        "latency": None if model.stream_obstacle else model.latency,
        "sample_rate": model.record.get("sample_rate"),
        "multiply_adds": multiply_adds(model),
        "backend": model.backend,
        "vocab": model.vocab,
        "classes": model.classes,
    }
