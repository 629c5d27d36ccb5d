"""Reads --vocab and --classes: a name for each id."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_gru.data import files, limits
from edge_gru.data.cells import split_rows
from edge_gru.data.numbers import is_meant_as_number, is_quantity
from edge_gru.paths import PathLike
from edge_gru_kernels.errors import EdgeGruError

Names = PathLike | Iterable[str] | Mapping[Any, Any]

_ID = re.compile(r"\d{1,12}(\.0+)?")
_PADDING = "<pad>"
_NAME_HEADING = re.compile(
    r"(token|word|vocab(ulary)?|class(es)?|label|category|(\w+[ _])?name)s?", re.IGNORECASE
)
_CLASS_HEADING = re.compile(r"class(es)?|labels?|(class|label)[ _]?names?", re.IGNORECASE)
_ID_HEADING = re.compile(
    r"((class|label|token|word|category)[ _]?)?(id|idx|index|code)|label|class|target", re.IGNORECASE
)
_COUNT_HEADING = re.compile(
    r"(.*[ _])?(count|freq|frequency|support|sample|total|weight|score)s?|n", re.IGNORECASE
)
_ROW_NUMBERS = ("", "Unnamed: 0")  # as pandas heads them
_NAMES_KEY = {"--vocab": "vocab|token|word|char|itos|stoi", "--classes": "class|label|categor"}
_REMEDY = (
    "Give one on each line in the order of their ids, special tokens included, or a JSON list, or a JSON "
    "object of names and ids."
)


def load_names(given: Names, size: int, option: str) -> tuple[str, ...]:
    """The first way of reading `given` that yields the `size` names that the model needs."""
    source = Path(given) if isinstance(given, str | os.PathLike) else option
    if isinstance(given, set | frozenset):
        raise EdgeGruError(f"{option} is a set, which has no order. Give a list, in the order of the ids.")
    reader = _Reader(source, size, option)
    counts = []
    for names in reader.file(source) if isinstance(source, Path) else reader.value(given):
        if len(names) == size:
            return tuple(names)
        counts.append(len(names))
    found = (
        f"has {min(counts, key=lambda count: abs(count - size))} names" if counts else "has no list of names"
    )
    raise EdgeGruError(f"{source} {found}, and {option} needs {size} for this model. {_REMEDY}")


@dataclass(frozen=True)
class _Reader:
    """Each method yields the lists of names that its input could be, of any length."""

    source: object
    size: int
    option: str

    def file(self, path: Path) -> Iterator[Sequence[str]]:
        kind = files.file_kind(path)
        if kind in ("npy", "npz"):
            arrays = files.read_npz(path) if kind == "npz" else {"": files.read_npy(path)}
            texts = {
                key: array for key, array in arrays.items() if array.dtype.kind in "US" and array.ndim == 1
            }
            yield from self.value({key: array.astype(str).tolist() for key, array in texts.items()})
            return
        text = files.read_text(path, limits.NAMES_BYTES)
        if files.is_json(text, path):
            yield from self.value(files.parse_json(text, path))
        else:
            yield from self._text(text.split("\n"))

    def value(self, value: Any) -> Iterator[Sequence[str]]:
        """A list, names with their ids either way round, or such a thing inside a JSON object."""
        if isinstance(value, Mapping):
            yield from self._keyed(value)
            inner = [(str(key), entry) for key, entry in value.items() if isinstance(entry, Mapping | list)]
            found = [(key, names) for key, entry in inner for names in self.value(entry)]
            fitting = [(key, names) for key, names in found if len(names) == self.size]
            apt = [each for each in fitting if re.search(_NAMES_KEY[self.option], each[0].lower())]
            yield from self._only(apt or fitting) or (names for _, names in found)
        elif isinstance(value, Iterable):
            yield [str(entry) for entry in value if not isinstance(entry, Mapping | list)]

    def _keyed(self, mapping: Mapping[Any, Any]) -> list[Sequence[str]]:
        if any(isinstance(entry, Mapping | list) for entry in mapping.values()):
            return []
        keys, entries = list(map(str, mapping)), list(map(str, mapping.values()))
        # Where both sides are digits, the side that the mapping holds as integers is the ids.
        if all(isinstance(entry, str) for entry in mapping.values()):
            return self._by_id(keys, entries) or self._by_id(entries, keys)
        return self._by_id(entries, keys) or self._by_id(keys, entries)

    def _text(self, lines: list[str]) -> Iterator[Sequence[str]]:
        filled = [line for line in lines if line.strip()]
        for delimiter in "\t;,:= ":
            if 2 * sum(delimiter in line.strip() for line in filled) <= len(filled):
                continue
            # In a tab-separated vocabulary, a quote is a token like any other.
            if delimiter in "\t " and any(line.count('"') % 2 for line in filled):
                rows = [line.split(delimiter) for line in filled]
            else:
                rows = [row for _, row in split_rows(filled, delimiter) if row]
            if delimiter == " " and self.option == "--classes" and len(rows) > 1:
                rows = [_beside_its_id(row) for row in rows]
            if len(rows) == 1:
                yield [cell for cell in rows[0] if cell]
            # A class name may hold a space. A token cannot, as text is split at spaces.
            is_plain = delimiter in "\t;," or (delimiter, self.option) == (" ", "--vocab")
            if len(rows) > 1 and (found := self._table(rows, is_plain)):
                yield from found
                return
        names = [_unquoted(line.strip()) for line in filled]
        if not (names and self.option == "--classes" and _CLASS_HEADING.fullmatch(names[0])):
            yield names
            yield [_unquoted(line.strip()) or line for line in lines if line]  # a space may be a token
        if names and _NAME_HEADING.fullmatch(names[0]):
            yield names[1:]
        if len(filled) == 1:
            yield list(filled[0])  # an alphabet

    def _table(self, rows: list[list[str]], is_plain: bool) -> list[Sequence[str]]:
        """Names beside their ids or counts. Unless `is_plain`, the separator could be part of a name."""
        header, columns = _header_and_columns(rows)
        numeric = [place for place, cells in enumerate(columns) if all(map(_is_number, cells))]
        for cells in () if numeric or not is_plain else columns:
            if 2 * sum(map(_is_number, cells)) > len(cells):
                row = rows[next(at for at, cell in enumerate(cells) if not _is_number(cell)) - len(cells)]
                raise EdgeGruError(
                    f"The row {row} of {self.source} lacks the number that others have. Correct it."
                )
        worded = [place for place, cells in enumerate(columns) if place not in numeric and any(cells)]
        headed = [place for place in worded or numeric if _NAME_HEADING.fullmatch(header[place])]
        if not (numeric or (headed and is_plain)) or len(columns) < 2:
            return []
        distinct = [place for place in headed or worded if len(set(columns[place])) == len(columns[place])]
        not_ids = [place for place in numeric if not self._by_id(columns[place], columns[place])]
        place = (distinct or headed or worded or not_ids or numeric[-1:])[0]
        if _COUNT_HEADING.fullmatch(header[place]):
            raise EdgeGruError(f"{self.source} has counts ('{header[place]}') and no names. {_REMEDY}")
        if not is_plain and len(set(columns[place])) < len(columns[place]):
            return []
        others = [
            other for other in numeric if other != place and not _COUNT_HEADING.fullmatch(header[other])
        ]
        stated = [other for other in others if _ID_HEADING.fullmatch(header[other])]
        unnamed = [other for other in others if header[other] not in _ROW_NUMBERS]
        for group in (stated,) if stated else (unnamed, others):
            found = [
                (header[other] or f"column {other + 1}", names)
                for other in group
                for names in self._by_id(columns[other], columns[place])
            ]
            if found:
                return self._only(found)
        if stated:
            raise EdgeGruError(
                f"The ids in {self.source} ('{header[stated[0]]}') skip or repeat a number. Number the names "
                "from 0, as the model does."
            )
        return [columns[place]] if is_plain else []

    def _by_id(self, ids: Sequence[str], names: Sequence[str]) -> list[Sequence[str]]:
        """The names in order, if the ids count from 0 or 1."""
        if not ids or not all(map(_ID.fullmatch, ids)):
            return []
        numbered = sorted(zip((int(cell.partition(".")[0]) for cell in ids), names, strict=True))
        first = numbered[0][0]
        if first > 1 or [number for number, _ in numbered] != list(range(first, first + len(ids))):
            return []
        # Keras numbers words from 1, and keeps 0 for padding.
        padding = [_PADDING] if first == 1 and len(ids) == self.size - 1 else []
        return [padding + [name for _, name in numbered]]

    def _only(self, found: list[tuple[str, Sequence[str]]]) -> list[Sequence[str]]:
        for key, names in found:
            if list(names) != list(found[0][1]):
                raise EdgeGruError(
                    f"{self.source} gives {self.option} in two ways, by '{found[0][0]}' and by '{key}'. "
                    "Keep the one that training used."
                )
        return [names for _, names in found[:1]]


def _header_and_columns(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """The body starts under any titles, where the column with the most numbers has its first."""
    count = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    columns = [list(cells) for cells in zip(*((row + [""] * count)[:count] for row in rows), strict=True)]
    most = max(sum(map(_is_number, cells)) for cells in columns)
    if 2 * most >= len(rows):
        numeric = (list(map(_is_number, cells)) for cells in columns)
        start = max(flags.index(True) for flags in numeric if sum(flags) == most)
    else:
        start = int(any(map(_NAME_HEADING.fullmatch, rows[0])))
    return [cells[start - 1] if start else "" for cells in columns], [cells[start:] for cells in columns]


def _is_number(cell: str) -> bool:
    """A class may be named "none" or "true"."""
    return is_meant_as_number(cell) and is_quantity(cell)


def _beside_its_id(words: list[str]) -> list[str]:
    """Keeps a name of several words whole, as in "9 traffic light"."""
    if len(words) < 3:
        return words
    return [words[0], " ".join(words[1:])] if _ID.fullmatch(words[0]) else [" ".join(words[:-1]), words[-1]]


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name
