from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from edge_gru.cli import console, options
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.generation import USUAL_TOKENS, predicts_own_tokens
from edge_gru_kernels.model import load

_LINE_BREAK = r"\n"  # which is hard to type


@click.command(
    epilog=console.examples(
        'edge-gru generate model.egru --prompt "To be"',
        'edge-gru generate model.egru --prompt "the" --temperature 0.8 --top-k 20 --seed 7 --stop "<eos>"',
    )
)
@options.model_file
@click.option("--prompt", default="", metavar="TEXT", help="What to go on from; ids, without a vocabulary.")
@click.option(
    "--max-tokens",
    type=options.COUNT,
    default=USUAL_TOKENS,
    show_default=True,
    metavar="N",
    help="The most to add.",
)
@click.option(
    "--temperature", type=float, metavar="T", help="0 is greedy.  [default: 1 with the next two, else 0]"
)
@click.option("--top-k", type=options.COUNT, metavar="K", help="Draw from the K likeliest tokens only.")
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same text.  [default: 0]")
@click.option("--stop", metavar="TOKEN", help=f"End before this token. {_LINE_BREAK} is a line break.")
@options.backend
@options.as_json
def generate(
    path: Path, prompt: str, stop: str | None, backend: str | None, as_json: bool, **settings: Any
) -> None:
    """Continue a text, with a model that predicts its own tokens.

    Only the new text is printed. Python and a bundle give the same.
    """
    model = load(path, backend)
    console.say_assumption(model, err=True)
    if model.vocab or not predicts_own_tokens(model):
        is_break = stop == _LINE_BREAK and stop not in (model.vocab or ())
        text = model.generate(prompt, stop="\n" if is_break else stop, **settings)
    else:
        ids = model.generate(_ids(prompt), stop=next(iter(_ids(stop or "")), None), **settings)
        text = " ".join(map(str, ids))
    if as_json:
        console.say_json({"prompt": prompt, "text": text})
    else:
        console.say(text)


def _ids(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() and len(word) < 10 for word in words):
        raise EdgeGruError("This model has no vocabulary. Give token ids, or export it with --vocab FILE.")
    return list(map(int, words))
