"""What reaches the terminal: results on stdout; progress and questions on stderr."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click

from edge_gru import formatting
from edge_gru.reports import model_text
from edge_gru_export.progress import Progress, no_progress
from edge_gru_kernels.model import Model

if TYPE_CHECKING:  # it brings in the graph, which only an export needs
    from edge_gru.api.questions import Ask

MISSED = 1  # the exit status of a missed threshold
_BAR_STEPS = 1000


def say(text: str = "", err: bool = False) -> None:
    # Names come from strangers' files, and must not be able to drive the terminal.
    click.echo(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text), err=err)


def say_json(value: object) -> None:
    click.echo(json.dumps(_finite(value), indent=2, default=str))


def say_assumption(model: Model, err: bool = False) -> None:
    if text := model_text.assumption(model.record):
        say(text + "\n", err)


def examples(*commands: str) -> str:
    """An epilog for --help. \\b stops Click from rewrapping it."""
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


def asker() -> Ask | None:
    """A way to put a question to the user, if there is one to answer it."""
    return _ask if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each phase of the work, on a terminal only."""
    if not sys.stderr.isatty():
        yield no_progress
        return
    phase, bar = None, None
    with ExitStack() as shown:

        def progress(what: str, done: float, total: int) -> None:
            nonlocal phase, bar
            if bar is None or what != phase:
                shown.close()
                fresh = click.progressbar(length=_BAR_STEPS, label=f"{what:<24}", file=sys.stderr)
                phase, bar = what, shown.enter_context(fresh)
            bar.update(int(_BAR_STEPS * done / max(total, 1)) - bar.pos)

        yield progress


def _ask(question: str, answers: Sequence[str]) -> int:
    say(question, err=True)
    say(formatting.fields([(f"{number}.", answer) for number, answer in enumerate(answers, 1)]), err=True)
    return int(click.prompt("Answer", type=click.IntRange(1, len(answers)), err=True)) - 1


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
