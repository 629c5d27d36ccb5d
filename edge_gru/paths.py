"""Checks on the files that a command is told to read and write."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from edge_gru_kernels.errors import EdgeGruError

PathLike = str | os.PathLike[str]


class FileKind(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    start: bytes  # a pattern

    def includes(self, path: Path) -> bool:
        if path.resolve().suffix.lower() in self.suffixes:
            return True
        with reading(path), path.open("rb") as file:
            return not (start := file.read(64)) or bool(re.match(self.start, start))


MODEL_FILE = FileKind("an edge-gru model", (".egru",), rb"EGRU")
WEB_PAGE = FileKind("a web page", (".html", ".htm"), rb"(?i)\s*<(!doctype )?html")


def check_output(output: PathLike, inputs: Iterable[object], kind: FileKind | None = None) -> None:
    """Refuse, before any long work, an output that would replace an input or has nowhere to go.

    A source brings in files that nobody named: external weights, a script's imports, its settings. So a
    command that reads one gives the `kind` that it writes, and replaces no file of another kind.
    """
    path = Path(output)
    if path.is_dir():
        raise EdgeGruError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise EdgeGruError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    for source in (Path(given) for given in inputs if isinstance(given, str | os.PathLike)):
        if path.is_file() and source.exists() and path.samefile(source):
            raise EdgeGruError(f"Writing {path} would overwrite the input {source}. Name another output.")
    if kind and path.is_file() and not kind.includes(path):
        raise EdgeGruError(
            f"Writing {path} would overwrite the input or some other file of yours: it is not {kind.name}. "
            "Name another output, or delete that file first."
        )


def model_script(model: str | None) -> str | None:
    """The FILE.py of --model FILE.py:NAME."""
    return model and model.rpartition(":")[0]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EdgeGruError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
