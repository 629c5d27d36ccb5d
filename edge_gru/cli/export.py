from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import click

from edge_gru.cli import console, options
from edge_gru.cli.inspect import description
from edge_gru.reports import formatting, model_text
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR


@click.command(
    epilog=console.examples(
        "edge-gru export model.pth",
        "edge-gru export model.pth --layers gru,last,fc1,relu,fc2",
        "edge-gru export model.pth --model train.py:Net --model-args '{\"hidden\": 64}'",
        "edge-gru export model.onnx --data sample.npz --min-snr 45 -o small.egru",
    )
)
@click.argument("source", metavar="MODEL", type=options.FILE)
@click.option("-o", "--output", type=options.FILE, metavar="OUT.egru", help="[default: MODEL's stem + .egru]")
@click.option(
    "--layers", metavar="gru,last,fc", help="A state dict's forward pass: its layers, and operations."
)
@options.module
@click.option(
    "--layout", type=click.Choice(["batch-first", "time-first"]), help="For sources that do not record it."
)
@click.option("--only", metavar="NAME", help="Take one recurrent layer out of a larger model.")
@click.option("--data", type=options.FILE, metavar="FILE", help="Real inputs, to round and to measure on.")
@options.selection
@click.option(
    "--min-snr",
    type=float,
    default=DEFAULT_MIN_SNR,
    show_default=True,
    metavar="DB",
    callback=options.finite,
    help="The error floor. With --data, missing it is exit status 1.",
)
@click.option(
    "--scales",
    type=click.Choice(["auto", "tensor", "row"]),
    default="auto",
    show_default=True,
    help="auto adds row scales and residuals only as the floor demands.",
)
@click.option("--gate-clamp", metavar="LO,HI", help="Bound the update gate. This changes the model.")
@click.option("--normalize", type=options.FILE, metavar="FILE", help="Store the inputs' mean and std.")
@click.option("--vocab", type=options.FILE, metavar="FILE", help="Store the input tokens.")
@click.option("--classes", type=options.FILE, metavar="FILE", help="Store the class names.")
@options.as_json
def export(source: Path, output: Path | None, as_json: bool, **keywords: Any) -> None:
    """Turn a trained model into an INT8 .egru file.

    MODEL is a PyTorch checkpoint, safetensors, ONNX, Keras or RTNeural file. No code in it is run.
    """
    from edge_gru.api import exporting

    output = output or Path(f"{source.stem}.egru")
    with console.progress_bars() as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", exporting.AssumedForwardWarning)  # the summary leads with it
        model = exporting.export(source, output, ask=console.asker(), progress=progress, **keywords)
    console.say_assumption(model, as_json, model_text.command_remedies(str(source), _kept_options()))
    if as_json:
        console.say_json({"output": str(output), **description(model)})
    else:
        console.say(f"Wrote {output}\n{formatting.fields(model_text.overview(model))}")


def _kept_options() -> list[str]:
    """The options that the user gave, so that a suggested command can be pasted as it is."""
    context = click.get_current_context()
    return [
        word
        for option in context.command.params
        if isinstance(option, click.Option) and option.name and not option.is_flag
        if context.get_parameter_source(option.name) is click.core.ParameterSource.COMMANDLINE
        for word in (option.opts[0], str(context.params[option.name]))
    ]
