"""Arguments and options that several commands take."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from edge_gru.api.models import BATCHES
from edge_gru.api.reference import Reference
from edge_gru.data.selection import RowOrder
from edge_gru_export.measure.metrics import Metric

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(path_type=Path, readable=False)
COUNT = click.IntRange(min=1)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("give a finite number.")
    return value


def batch_sizes(context: click.Context, parameter: click.Parameter, value: str | None) -> list[int] | None:
    return None if value is None else [COUNT(size, parameter, context) for size in value.split(",")]


def reference_from(source: Path | None, model: str | None, model_args: str | None) -> Reference | None:
    if source is None and (model or model_args):
        raise click.UsageError("--model and --model-args describe the reference. Give --reference MODEL too.")
    return None if source is None else Reference(source, model, model_args)


model_file = click.argument("path", metavar="MODEL.egru", type=FILE)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
threads = click.option("--threads", type=COUNT, default=1, metavar="N", help="Split each batch over N cores.")
backend = click.option("--backend", metavar="NAME", help="The kernels to use.  [default: the fastest]")
module = together(
    click.option("--model", metavar="FILE.py:NAME", help="The class or function that builds the module."),
    click.option("--model-args", metavar="JSON", help="Its arguments, as a JSON object or list."),
)
reference = together(
    click.option("--reference", type=FILE, metavar="MODEL", help="The FP32 model that was exported."), module
)
data = click.option(
    "--data", type=FILE, required=True, metavar="FILE", help="Inputs, with any labels and expected outputs."
)
gates = together(
    click.option("--min-snr", type=float, callback=finite, metavar="DB", help="Exit 1 under this SNR."),
    click.option(
        "--max-drop",
        type=click.FloatRange(min=0),
        callback=finite,
        metavar="PERCENT",
        help="Exit 1 if the task's metric is worse than FP32's by more than this, beyond noise.",
    ),
    click.option(
        "--metric",
        type=click.Choice(get_args(Metric)),
        help="The metric to judge.  [default: from the labels]",
    ),
)
batch = click.option(
    "--batch",
    callback=batch_sizes,
    metavar="N,N",
    help=f"Batch sizes.  [default: {','.join(map(str, BATCHES))}]",
)
selection = together(
    click.option("--columns", metavar="A,B,2-5", help="The data's columns to use: names, or numbers from 1."),
    click.option(
        "--window",
        type=COUNT,
        metavar="STEPS",
        help="Cut a series into sequences this long. An export stores it if each has one answer.",
    ),
    click.option("--stride", type=COUNT, metavar="STEPS", help="Between windows.  [default: the window]"),
    click.option(
        "--decimal",
        type=click.Choice([".", ","]),
        help="The decimal mark, where a CSV file does not show it.",
    ),
    click.option(
        "--row-order",
        type=click.Choice(get_args(RowOrder)),
        help="How to take a CSV file's rows, where its dates do not run forwards.",
    ),
)
