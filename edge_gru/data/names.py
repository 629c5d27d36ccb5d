"""Reads --vocab and --classes: a name for each id."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from edge_gru.api.paths import PathLike
from edge_gru.data import files, limits
from edge_gru.data.numbers import is_meant_as_number
from edge_gru.data.table import split_rows
from edge_gru_kernels.errors import EdgeGruError

Names = PathLike | Iterable[str] | Mapping[Any, Any]

_HEADINGS = {"token", "word", "vocab", "vocabulary", "class", "classes", "label", "name", "class_name"}
_ID = re.compile(r"\d{1,12}(\.0+)?")
_PADDING = "<pad>"


def load_names(given: Names, size: int, option: str) -> tuple[str, ...]:
    """The first way of reading `given` that yields the `size` names that the model needs."""
    source = Path(given) if isinstance(given, str | os.PathLike) else option
    # A class name may hold a space. A token cannot, as text is split at spaces.
    column_marks = "\t;, " if option == "--vocab" else "\t;,"
    readings = _file(source, size, column_marks) if isinstance(source, Path) else _value(given, size)
    counts = []
    for names in readings:
        if len(names) == size:
            return tuple(names)
        counts.append(len(names))
    found = (
        f"has {min(counts, key=lambda count: abs(count - size))} names" if counts else "has no list of names"
    )
    raise EdgeGruError(
        f"{source} {found}, and {option} needs {size} for this model. Give one on each line in the order of "
        "their ids, special tokens included, or a JSON list, or a JSON object of names and ids."
    )


def _file(path: Path, size: int, column_marks: str) -> Iterator[Sequence[str]]:
    kind = files.file_kind(path)
    if kind in ("npy", "npz"):
        arrays = files.read_npz(path).values() if kind == "npz" else [files.read_npy(path)]
        yield from (
            array.astype(str).tolist() for array in arrays if array.dtype.kind in "US" and array.ndim == 1
        )
        return
    text = files.read_text(path, limits.NAMES_BYTES)
    if files.is_json(text, path):
        yield from _value(files.parse_json(text, path), size)
    else:
        yield from _text(text.split("\n"), size, column_marks)


def _value(value: Any, size: int) -> Iterator[Sequence[str]]:
    """A list, names with their ids either way round, or such a thing inside a JSON object."""
    if isinstance(value, Mapping):
        yield from _by_id([(str(key), str(entry)) for key, entry in value.items()], size, value)
        for entry in value.values():
            if isinstance(entry, Mapping | list):
                yield from _value(entry, size)
    elif isinstance(value, Iterable):
        yield [str(entry) for entry in value if not isinstance(entry, Mapping | list)]


def _text(lines: list[str], size: int, column_marks: str) -> Iterator[Sequence[str]]:
    filled = [line for line in lines if line.strip()]
    for delimiter in "\t;,: ":
        if 2 * sum(delimiter in line.strip() for line in filled) <= len(filled):
            continue
        # In a tab-separated vocabulary, a quote is a token like any other.
        quotes_are_text = delimiter in "\t " and any(line.count('"') % 2 for line in filled)
        rows = [line.split(delimiter) for line in filled] if quotes_are_text else _cells(filled, delimiter)
        if len(rows) == 1:
            yield rows[0]
        pairs = [(row[0], row[1]) for row in rows if len(row) > 1]
        numbered = [pair for pair in pairs if _ID.fullmatch(pair[0]) or _ID.fullmatch(pair[1])]
        if numbered and numbered == pairs[-len(numbered) :]:  # under any titles and header
            by_id = [names for names in _by_id(numbered, size) if len(set(names)) == len(names)]
            yield from by_id
            if by_id:
                return
        scored = [name for name, score in pairs if is_meant_as_number(score)]
        if delimiter in column_marks and len(scored) >= max(len(rows) - 1, 2):  # counts beside the names
            yield scored
            return
    names = [_unquoted(line.strip()) for line in filled]
    yield names
    yield [_unquoted(line.strip()) or line for line in lines if line]  # a space may be a token
    if names and _HEADINGS & {names[0].lower(), names[0].lower().removesuffix("s")}:
        yield names[1:]
    if len(filled) == 1:
        yield list(filled[0])  # an alphabet


def _cells(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = (row for _, row in split_rows(lines, delimiter) if row)
    return [row[next(place for place, cell in enumerate(row) if cell) :] for row in rows]


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def _by_id(
    pairs: list[tuple[str, str]], size: int, mapping: Mapping[Any, Any] | None = None
) -> Iterator[Sequence[str]]:
    # Where both sides are digits, the side that the mapping holds as integers is the ids.
    ids_first = mapping is None or all(isinstance(entry, str) for entry in mapping.values())
    for side in (0, 1) if ids_first else (1, 0):
        if pairs and all(_ID.fullmatch(pair[side]) for pair in pairs):
            names = {int(pair[side].partition(".")[0]): pair[1 - side] for pair in pairs}
            first = min(names)
            if first <= 1 and sorted(names) == list(range(first, first + len(pairs))):
                # Keras numbers words from 1, and keeps 0 for padding.
                padding = [_PADDING] if first == 1 and len(names) == size - 1 else []
                yield padding + [names[index] for index in sorted(names)]
