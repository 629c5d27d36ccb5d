from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from edge_gru.api import predictions
from edge_gru.api.models import output_names, signature_of
from edge_gru.api.predictions import Output
from edge_gru.cli import console, options
from edge_gru.data.samples import load_inputs, text_inputs
from edge_gru.data.selection import Selection
from edge_gru.paths import check_output
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import load


@click.command(
    epilog=console.examples(
        "edge-gru run model.egru input.npy -o output.npy",
        "edge-gru run model.egru series.csv --columns load,temperature --window 24 -o forecast.csv",
        "edge-gru run surnames.egru --text Satoshi --top 3",
        "edge-gru run amp.egru dry.wav -o wet.wav",
    )
)
@options.model_file
@click.argument("data", metavar="INPUT", type=options.FILE, required=False)
@click.option("-o", "--output", type=options.FILE, metavar="OUT", help=".npy, .npz, .csv or .wav.")
@click.option("--text", multiple=True, metavar="TEXT", help="A sequence of tokens, in place of INPUT.")
@options.selection
@click.option("--top", type=options.COUNT, metavar="K", help="Name the K likeliest classes or tokens.")
@click.option("--raw", is_flag=True, help="Give numbers, even if the model holds names.")
@click.option("--index", is_flag=True, help="In CSV, add a header and each line's sequence and step.")
@options.threads
@options.backend
@options.as_json
def run(
    path: Path,
    data: Path | None,
    output: Path | None,
    text: tuple[str, ...],
    top: int | None,
    raw: bool,
    index: bool,
    threads: int,
    backend: str | None,
    as_json: bool,
    **selection: Any,
) -> None:
    """Run a model on a file of inputs.

    INPUT is .npy, .npz, CSV, audio or a folder of it, or text with a sequence on each line if the model holds
    a vocabulary. Without -o the results are printed as CSV. Further outputs go to OUT_1, OUT_2 and so on.
    """
    if (data is None) == (not text):
        raise click.UsageError("Give either an INPUT file or --text.")
    model = load(path, backend)
    written = predictions.output_paths(output, len(model.outputs)) if output else []
    for target in written:
        check_output(target, [path, data])
    if selection["stride"]:
        selection["window"] = selection["window"] or model.window
    if top and not model.classes and sum(size > 1 for size in model.outputs[0].features) > 1:
        raise EdgeGruError(
            f"Any axis of the output {model.outputs[0].describe()} could hold the classes. Leave out --top."
        )
    signature, chosen = signature_of(model), Selection(**selection)
    if data and model.vocab and not data.exists():
        raise EdgeGruError(f"There is no file {data}. To run on these very words, put --text before them.")
    inputs = load_inputs(data, signature, chosen) if data else text_inputs(text, signature, chosen)
    console.say_assumption(model, err=True)
    with console.progress_bars() as progress:
        outputs = predictions.predict(model, inputs, threads, progress)

    numbers = [str(number) for number in range(max(model.outputs[0].width, 2))] if top else None
    names = None if raw else output_names(model) or numbers
    tables = [predictions.indexed_csv(each) if index else predictions.plain_csv(each) for each in outputs]
    if names:
        tables[0] = predictions.named_csv(outputs[0], names, top or 1)
    if output:
        predictions.save(output, outputs, tables)
    if as_json:
        console.say_json(_as_json(outputs, written, names, top or 1))
    elif output:
        shapes = ", ".join(str(each.array.shape) for each in outputs)
        console.say(f"Wrote {', '.join(map(str, written))}: {shapes}")
    else:
        _print(outputs, tables)


def _print(outputs: Sequence[Output], tables: Sequence[Iterator[str]]) -> None:
    for output, table in zip(outputs, tables, strict=True):
        if len(outputs) > 1:
            console.say(f"# {output.port.name}")
        for lines in table:
            console.say(lines.removesuffix("\n"))


def _as_json(
    outputs: Sequence[Output], written: Sequence[Path], names: Sequence[str] | None, top: int
) -> dict[str, Any]:
    described = [{"name": output.port.name, "shape": output.array.shape} for output in outputs]
    clips = {"clips": outputs[0].inputs.clips} if outputs[0].inputs.clips else {}
    if written:
        return {**clips, "outputs": described, "files": [str(path) for path in written]}
    result: dict[str, Any] = {
        **clips,
        "outputs": [
            {**entry, "values": output.array.tolist()}
            for entry, output in zip(described, outputs, strict=True)
        ],
    }
    if names:
        result["predictions"] = [
            {
                **dict(zip(outputs[0].place_names, place, strict=True)),
                "top": [{"class": name, "probability": share} for name, share in ranking],
            }
            for place, ranking in predictions.rankings(outputs[0], names, top)
        ]
    return result
