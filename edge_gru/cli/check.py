from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import edge_gru
from edge_gru import formatting
from edge_gru.cli import console, options
from edge_gru.data.next_tokens import is_own_text
from edge_gru.data.selection import Selection, SelectionKeywords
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
    floor, or if the reference does not give `expected`. A model that predicts its own tokens gets its
    perplexity on a text file, with or without a reference.
    """
    loaded, source = edge_gru.load(path), options.reference_from(reference, model, model_args)
    console.say_assumption(loaded, err=as_json)
    gates = {name: keywords.pop(name) for name in ("min_snr", "max_drop", "metric")}
    selection = Selection(**{name: keywords[name] for name in SelectionKeywords.__annotations__})
    has_threshold = gates["min_snr"] is not None or gates["max_drop"] is not None
    if source is None and not has_threshold and is_own_text(loaded, data, selection):
        _say_perplexity(loaded, data, as_json, keywords)
        return
    with console.progress_bars() as progress:
        found = edge_gru.check(loaded, data, source, progress=progress, **gates, **keywords)
    if as_json:
        console.say_json(verdict.as_json(found))
    else:
        console.say(f"{describe(found)}\n\n{verdict.outcome(found)}")
    sys.exit(0 if found.passed else console.MISSED)


def _say_perplexity(model: edge_gru.Model, text: Path, as_json: bool, keywords: dict[str, Any]) -> None:
    with console.progress_bars() as progress:
        found = edge_gru.perplexity(model, text, progress=progress, **keywords)
    if as_json:
        console.say_json({"metric": "perplexity", "int8": found.perplexity, **asdict(found)})
    else:
        figures = [
            ("Perplexity", formatting.significant(found.perplexity, 5)),
            ("Accuracy", f"{found.accuracy:.2%}"),
        ]
        console.say(
            f"INT8 alone, on {formatting.count(found.tokens, 'token')}\n{formatting.fields(figures)}\n\n"
            "To compare it with FP32, give --reference."
        )
