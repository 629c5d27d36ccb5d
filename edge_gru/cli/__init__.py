"""The `edge-gru` command."""

from __future__ import annotations

import io
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from edge_gru import __version__
from edge_gru.cli import console
from edge_gru_kernels.errors import AccuracyError, EdgeGruError

_COMMANDS = ("export", "run", "generate", "inspect", "check", "memory", "bench", "report", "bundle")
_REFUSED, _INTERRUPTED = 2, 130
_DEBUG = "EDGE_GRU_DEBUG"


class _Commands(click.Group):
    """Turns every failure into one message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Each command is imported only when it is used, so that none slows another's start."""
        return getattr(import_module(f"edge_gru.cli.{cmd_name}"), cmd_name) if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        # A name must not fail on a console that lacks its letters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except (KeyboardInterrupt, click.Abort):
            _stop("interrupted", _INTERRUPTED)
        except Exception as error:
            if os.environ.get(_DEBUG):
                raise
            _stop(_message(error), console.MISSED if isinstance(error, AccuracyError) else _REFUSED)


def _message(error: Exception) -> str:
    if isinstance(error, EdgeGruError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use less data, shorter sequences or a smaller batch."
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free space."
    return f"Unexpected {type(error).__name__}: {error}\n  Set {_DEBUG}=1 to see where it arose."


def _stop(message: str, status: int) -> NoReturn:
    console.say(f"error: {message}", err=True)
    sys.exit(status)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=console.examples(
        "edge-gru export model.pth",
        "edge-gru run model.egru input.npy -o output.npy",
        "edge-gru check model.egru --data sample.npz --reference model.pth",
        "edge-gru bundle model.egru -o firmware/gru",
    ),
)
@click.version_option(__version__, message="edge-gru %(version)s")
def main() -> None:
    """Export a trained GRU to INT8 and run it fast, with the same bits on every CPU.

    Exit status: 0 done, 1 a threshold was missed, 2 bad usage or input.
    """
