from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edge_gru import formatting
from edge_gru.api import bundling
from edge_gru.cli import console, options
from edge_gru.reports import memory_text
from edge_gru_export.bundle import KINDS, TARGETS


@click.command(
    epilog=console.examples(
        "edge-gru bundle model.egru -o firmware/gru",
        "edge-gru bundle wake.egru -o firmware/gru --name wake --target cortex-m4",
        "edge-gru bundle model.egru -o ~/Arduino/libraries/gru --for arduino",
        "edge-gru bundle model.egru -o site --for web",
    )
)
@options.model_file
@click.option("-o", "--output", type=options.FILE, required=True, metavar="DIR", help="The folder to write.")
@click.option(
    "--for", "kind", type=click.Choice(list(KINDS)), default="c", show_default=True, help="What will use it."
)
@click.option("--name", metavar="NAME", help="The model's name in C.  [default: the file's stem]")
@click.option("--target", type=click.Choice(list(TARGETS)), help="The CPU that it is for.")
@click.option("--all-ops", is_flag=True, help="Keep every operation, to load other models at run time.")
@click.option(
    "--max-steps", type=options.COUNT, metavar="T", help="The longest sequence that NAME_run takes."
)
@options.as_json
def bundle(path: Path, output: Path, target: str | None, as_json: bool, **keywords: Any) -> None:
    """Write a folder of C sources, an Arduino library, or a module for the web.

    A second model with another name can go in the same folder, and shares its runtime.
    """
    made = bundling.bundle(path, output, target=target, **keywords)
    if as_json:
        console.say_json(asdict(made))
        return
    steps = formatting.count(made.max_steps, "step")
    call = "as a stream" if made.can_stream else f"a whole sequence at a call, with room for {steps}"
    lines = [("Model", f"{made.name}, {call}")]
    if others := [name for name in made.models if name != made.name]:
        lines.append(("Beside", ", ".join(others)))
    if made.memory:
        lines += memory_text.target_fields(made.memory)
    test = ["make", "-C", str(output), "test", *([f"TARGET={target}"] if target else [])]
    if keywords["kind"] == "c":
        lines.append(("Test it", shlex.join(test)))
    lines.append(("Use it", f"see {output / 'README.md'}"))
    console.say(f"Wrote {formatting.count(len(made.files), 'file')} to {output}\n{formatting.fields(lines)}")
