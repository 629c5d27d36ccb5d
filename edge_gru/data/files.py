"""Opens data files, recognised by their content. Nothing is ever unpickled."""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_gru.data import limits
from edge_gru.paths import reading
from edge_gru_kernels.errors import EdgeGruError

Kind = Literal["npy", "npz", "audio", "text"]

_SIGNATURES: dict[Kind, bytes] = {
    "npy": rb"\x93NUMPY",
    "npz": rb"PK(\x03\x04|\x05\x06)",
    "audio": rb"(RIFF|RIFX|RF64)....WAVE|riff\x2e\x91\xcf\x11|fLaC|OggS|FORM....AIF",
}
_NOT_DATA = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code if it were opened. Save its arrays with numpy.savez",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    rb"\x1f\x8b": "compressed. Unpack it first",
    rb"\Z": "empty. Save the data again",
}


def file_kind(path: Path) -> Kind:
    if path.is_fifo() or path.is_char_device():  # what is read here would be missing later
        raise EdgeGruError(f"{path} is a pipe or a device. Save the data as a file, and name that.")
    with reading(path), path.open("rb") as file:
        start = file.read(32)
    for signature, problem in _NOT_DATA.items():
        if re.match(signature, start):
            raise EdgeGruError(f"{path} is {problem}.")
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start, re.DOTALL)), "text")


def is_prose(path: Path) -> bool:
    """Text that is not a table."""
    return not path.is_dir() and file_kind(path) == "text" and path.suffix.lower() not in (".csv", ".tsv")


def read_npy(path: Path) -> NDArray[Any]:
    with _numpy_errors(path):
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def read_npz(path: Path, wanted: Container[str] | None = None) -> dict[str, NDArray[Any]]:
    """Every array by name; those not `wanted` are left empty. An archive's only array is always read."""
    with _numpy_errors(path), np.load(path, allow_pickle=False) as archive:
        members = archive.zip.infolist()
        if not all(member.filename.endswith(".npy") for member in members):
            raise EdgeGruError(
                f"{path} is a zip archive, such as a workbook or a PyTorch file, but not one of NumPy's. "
                "Save the data with numpy.savez, or as CSV."
            )
        names = [name for name in archive.files if wanted is None or name in wanted or len(members) == 1]
        size = sum(archive.zip.getinfo(f"{name}.npy").file_size for name in names)
        limits.check_size(path, size, limits.ARRAY_BYTES)
        return {name: np.asarray(archive[name]) if name in names else np.empty(0) for name in archive.files}


def read_text(path: Path, limit: int, errors: Literal["strict", "replace"] = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with newlines as \\n. `errors` is as for `bytes.decode`."""
    with reading(path):
        limits.check_size(path, path.stat().st_size, limit)
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        try:
            text = path.read_text(encoding, errors)
        except UnicodeError as error:
            raise EdgeGruError(f"{path} is not Unicode text ({error}). Save it as UTF-8.") from error
    if "\0" in text:
        raise EdgeGruError(
            f"{path} holds zero bytes, so it is damaged text or not a kind of file that edge-gru reads. "
            "Use .npz, .npy, .wav or text."
        )
    return text


def is_json(text: str, path: Path) -> bool:
    """A vocabulary may start with [PAD] or a lone bracket, so the first character alone does not tell."""
    if path.suffix.lower() == ".json":
        return True
    return bool(re.match(r"""\s*[\[{]\s*("[^\n]|'[^\n]|[-\d\[{])""", text)) and text.rstrip()[-1] in "]}"


def parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise EdgeGruError(f"{path} is not valid JSON ({error}). Write it with json.dump.") from error


@contextmanager
def _numpy_errors(path: Path) -> Iterator[None]:
    damage = (ValueError, EOFError, OverflowError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)
    try:
        with reading(path):
            yield
    except (*damage, MemoryError) as error:
        if "object" in str(error).lower():
            raise EdgeGruError(
                f"{path} holds Python objects, which could run code if they were opened. Save plain arrays; "
                "pad sequences to one length and add `lengths`."
            ) from error
        raise EdgeGruError(f"{path} is damaged, cut short or too large ({error}). Save it again.") from error
