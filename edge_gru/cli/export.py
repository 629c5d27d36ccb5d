from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

import click

from edge_gru import formatting
from edge_gru.cli import console, options
from edge_gru.cli.inspect import description
from edge_gru.reports import model_text
from edge_gru_export.measure.snr import DEFAULT_MIN_SNR
from edge_gru_export.undecided import Choice, Undecided, as_flags
from edge_gru_kernels.model import Model


@click.command(
    epilog=console.examples(
        "edge-gru export model.pth",
        "edge-gru export model.pth --layers gru,last,fc1,relu,fc2",
        "edge-gru export model.pth --model train.py:Net --model-args '{\"hidden\": 64}'",
        "edge-gru export model.onnx --data sample.npz --min-snr 45 -o small.egru",
        "edge-gru export model.onnx --data sample.npz --optimize speed",
    )
)
@click.argument("source", metavar="MODEL", type=options.FILE)
@click.option("-o", "--output", type=options.FILE, metavar="OUT.egru", help="[default: MODEL's stem + .egru]")
@click.option(
    "--layers", metavar="gru,last,fc", help="A state dict's forward pass: its layers, and operations."
)
@options.module
@click.option(
    "--layout",
    type=click.Choice(["batch-first", "time-first"]),
    help="For sources that do not record it.  [default with --layers: batch-first]",
)
@click.option("--only", metavar="NAME", help="Take one recurrent layer out of a larger model.")
@click.option("--before", metavar="STEPS", help="What runs on the raw input, in the language of --layers.")
@click.option("--after", metavar="STEPS", help="What runs on the first output, such as multiply(12.5).")
@click.option(
    "--fix",
    metavar="NAME=VALUE",
    multiple=True,
    callback=lambda context, parameter, pairs: ",".join(pairs) or None,
    help="Give a scalar input of an ONNX file its value.",
)
@click.option("--data", type=options.FILE, metavar="PATH", help="Real inputs, to round and to measure on.")
@options.selection
@click.option(
    "--hop",
    type=options.COUNT,
    metavar="STEPS",
    help="Between a stream's answers from its window.  [default: 1]",
)
@click.option(
    "--rate", type=options.COUNT, metavar="HZ", help="Store the sample rate.  [default: that of --data]"
)
@click.option(
    "--min-snr",
    type=float,
    default=DEFAULT_MIN_SNR,
    show_default=True,
    metavar="DB",
    callback=options.finite,
    help="The error floor, on --data or else on probes. Missing it is exit status 1.",
)
@click.option(
    "--scales",
    type=click.Choice(["auto", "tensor", "row"]),
    default="auto",
    show_default=True,
    help="auto adds row scales and residuals only as the floor demands.",
)
@click.option(
    "--optimize",
    type=click.Choice(["accuracy", "speed", "size"]),
    default="accuracy",
    show_default=True,
    help="speed and size give the fastest or smallest model that holds --min-snr on --data.",
)
@click.option(
    "--budget", metavar="SIZE", help="The most accurate file that is no larger, as 64KiB. Needs --data."
)
@click.option("--gate-clamp", metavar="LO,HI", help="Bound the update gate. This changes the model.")
@click.option("--normalize", type=options.FILE, metavar="FILE", help="Store the inputs' mean and std.")
@click.option("--denormalize", type=options.FILE, metavar="FILE", help="Undo the targets' scaling.")
@click.option("--targets", metavar="A,B,2-5", help="The columns of that scaler which the model predicts.")
@click.option("--vocab", type=options.FILE, metavar="FILE", help="Store the input tokens.")
@click.option("--classes", type=options.FILE, metavar="FILE", help="Store the class names.")
@options.as_json
def export(source: Path, output: Path | None, as_json: bool, **keywords: Any) -> None:
    """Turn a trained model into an INT8 .egru file.

    MODEL is a PyTorch checkpoint, safetensors, ONNX, Keras or RTNeural file. No code in it is run.
    A state dict does not record its forward pass: a terminal asks for it, and elsewhere the
    export stops with commands to paste.
    """
    from edge_gru.api import exporting

    output = output or Path(f"{source.stem}.egru")
    try:
        with console.progress_bars() as progress:
            model = exporting.export(source, output, ask=console.asker(), progress=progress, **keywords)
    except Undecided as undecided:
        raise undecided.spelled(_command) from None
    if as_json:
        console.say_json({"output": str(output), **description(model)})
    else:
        console.say(
            f"Wrote {output}\n{formatting.fields(model_text.overview(model) + _unimproved(model, keywords))}"
        )


def _unimproved(model: Model, keywords: dict[str, Any]) -> formatting.Fields:
    """Such a file is the default's to the byte, so its record cannot say this."""
    if "optimized" in model.record or (keywords["optimize"] == "accuracy" and keywords["budget"] is None):
        return []
    if keywords["optimize"] == "accuracy":
        return [("Optimized", "nothing that fits the budget is more accurate than the default export")]
    return [
        ("Optimized", "nothing cheaper than the default export holds the floor; a lower --min-snr may help")
    ]


def _command(chosen: Choice) -> str:
    """The user's own command with these options, to paste as it is."""
    context = click.get_current_context()
    given = {
        name: str(value)
        for name, value in context.params.items()
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
    }
    source, flags = given.pop("source"), " --json" * bool(given.pop("as_json", None))
    if "model" in chosen:  # a class takes the place of the steps
        given.pop("layers", None)
    source = f"./{source}" if source.startswith("-") else source
    return f"edge-gru export {shlex.quote(source)} {as_flags({**given, **chosen})}{flags}"
