"""Writing files so that a failure leaves the earlier one whole."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from edge_gru_kernels.errors import EdgeGruError


def write_atomically(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Write all of `data`, or leave `path` as it was. Text is saved as UTF-8."""
    with open_atomically(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


@contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an exception."""
    given = Path(path)
    try:
        if given.exists() and not given.is_file():  # a device or pipe must be written to, not replaced
            with given.open("wb") as file:
                yield file
        else:
            with _replacement(given.resolve()) as file:
                yield file
    except OSError as error:
        raise EdgeGruError(
            f"Cannot write {given}: {error.strerror or error}. "
            "Name a file in a folder that exists, is writable and has room."
        ) from error


@contextmanager
def _replacement(target: Path) -> Iterator[BinaryIO]:
    # Not tempfile, whose files only their owner can read.
    draft = target.with_name(f".edge-gru-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
