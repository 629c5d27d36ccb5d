"""Checks on the files that a command is told to read and write."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_gru_kernels.errors import EdgeGruError

PathLike = str | os.PathLike[str]


def check_output(output: PathLike, inputs: Iterable[object]) -> None:
    """Refuse, before any long work, an output that is one of the input paths or has nowhere to go."""
    path = Path(output)
    if path.is_dir():
        raise EdgeGruError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise EdgeGruError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    for source in (Path(given) for given in inputs if isinstance(given, str | os.PathLike)):
        if path.is_file() and source.exists() and path.samefile(source):
            raise EdgeGruError(f"Writing {path} would overwrite the input {source}. Name another output.")


def model_script(model: str | None) -> str | None:
    """The FILE.py of --model FILE.py:NAME."""
    return model and model.rpartition(":")[0]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EdgeGruError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
