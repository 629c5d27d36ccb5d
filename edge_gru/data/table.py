"""Reads a series from CSV as spreadsheets save it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_gru.data import limits
from edge_gru.data.cells import HEAD_ROWS, QUOTED, cell_at, find_delimiter, split_rows
from edge_gru.data.columns import Column, input_places
from edge_gru.data.files import read_text
from edge_gru.data.numbers import decimal_mark, is_meant_as_number, parse_number
from edge_gru.data.row_order import check_one_series, check_row_order, tells_time
from edge_gru.data.selection import Decimal, Selection
from edge_gru.data.table_layout import TableLayout, find_layout, no_numbers
from edge_gru_kernels.errors import EdgeGruError

_BLOCK_LINES = 8192
_COUNT_ROWS = 2000  # in which a count may start again
_TOTAL = re.compile(r'"?(grand |sub)?totals?\b', re.IGNORECASE)
_SUMMARY = re.compile(r"(grand |sub)?(total|sum|average|mean)s?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    values: NDArray[np.float64]  # (rows, columns)
    names: list[str]  # each column's, or its number from 1
    is_one_series: bool = False  # as its times or the user say


def are_names(names: Sequence[str]) -> bool:
    return len(set(names)) == len(names) and not any(map(str.isdigit, names))


def read_table(
    path: Path, selection: Selection, width: int, known: Sequence[str] = (), rows_are_sequences: bool = False
) -> Table:
    """The chosen columns; or those with the `known` names; or the only ones that can be the inputs.

    `width` is the number of inputs, or 0 where any number will do. Empty rows are passed over only
    where they cannot be missing values, as in a series whose rows have times.
    """
    # Only numbers matter here, so a header in a legacy encoding need not stop the reading.
    lines = read_text(path, limits.TABLE_BYTES, "replace").split("\n")
    lines = [_without_clutter(line) if line[:1] == "#" or line[-1:] == ";" else line for line in lines]
    delimiter = find_delimiter(lines, selection.decimal)
    layout = find_layout(path, lines, delimiter)
    selection = selection.or_known(known, layout.headers)
    if layout.headers and not layout.is_aligned:
        if selection.has_names:
            raise EdgeGruError(
                f"The header of {path} does not have one name for each cell of line {layout.first_line}, so "
                "its names cannot be placed. Correct it, or give --columns as numbers, from 1."
            )
        layout = replace(layout, headers=[])
    start, body = layout.first_line, _without_summary(lines[layout.first_line - 1 :], delimiter)
    columns = _columns(body, delimiter, layout)
    is_series = layout.count > 1 and not rows_are_sequences
    may_have_gaps = is_series and (selection.row_order or any(map(tells_time, columns)))
    if not may_have_gaps and (gap := _first_gap(body, delimiter)):
        raise EdgeGruError(
            f"Line {start + gap} of {path} is empty, and leaving it out would shift the rows after it. "
            "Fill it in, or delete it." + " To pass over empty rows, give --row-order file." * is_series
        )
    maybe_totals = itertools.compress(enumerate(body, start), map(_TOTAL.match, body))
    if total := next((number for number, line in maybe_totals if _summary_word(line, delimiter)), None):
        raise EdgeGruError(f"Line {total} of {path} is a total, with more rows under it. Delete it.")
    body = ["" if line[:2] == "# " else line for line in body]
    places = selection.places(layout.count, layout.headers) or input_places(columns, width, path)
    names = [columns[place].name or str(place + 1) for place in places]
    if not places:
        raise no_numbers(path)
    if selection.row_order is None:
        check_row_order(columns, path)
    if selection.row_order is None and is_series:
        spread = _columns(body[:: len(body) // HEAD_ROWS + 1], delimiter, layout)
        has_count = not may_have_gaps and len(places) < layout.count
        for sample in (_columns(body, delimiter, layout, _COUNT_ROWS) if has_count else columns, spread):
            check_one_series([column for column in sample if column.place not in places], path)

    quoted = any('"' in line for line in body)
    decimal = selection.decimal or "."
    if selection.decimal is None and (delimiter != "," or quoted):
        cells = (cell_at(row, place) for _, row in split_rows(body, delimiter) for place in places)
        decimal = decimal_mark(cells, delimiter == ";", path)
    parser = _Parser(path, delimiter, decimal, layout.count, places, names)
    # A quoted cell may run over several lines, so such a file is not cut into blocks.
    size = len(body) if quoted else _BLOCK_LINES
    blocks = [parser.parse(body[at : at + size], start + at) for at in range(0, len(body), size)]
    return Table(
        np.concatenate(blocks)[:: -1 if selection.row_order == "reversed" else 1],
        names,
        bool(may_have_gaps or selection.row_order),
    )


def _without_clutter(line: str) -> str:
    """Empties a comment that could be taken for data, and drops a semicolon that ends a row of commas."""
    if line.startswith("# "):
        words = re.split(r"[\s,;|]+", line[2:].strip())
        if 2 * sum(map(is_meant_as_number, words)) >= len(words):
            return "# "
    return line.removesuffix(";") if line.count(";") == 1 and line.count(",") > 1 else line


def _without_summary(lines: list[str], delimiter: str) -> list[str]:
    """Drops the totals that a spreadsheet may have under its data. "Average" may also be a row's grade."""
    end = len(lines)
    while end > 1 and (not lines[end - 1].strip(f" {delimiter}") or _summary_word(lines[end - 1], delimiter)):
        end -= 1
    ending = {_summary_word(line, delimiter) for line in lines[end:]} - {None}
    is_grade = ending and any(_summary_word(line, delimiter) in ending for line in lines[:end])
    return lines if is_grade else lines[:end]


def _summary_word(line: str, delimiter: str) -> str | None:
    word = line.partition(delimiter)[0].strip(' "')
    return word if _SUMMARY.fullmatch(word) else None


def _columns(body: list[str], delimiter: str, layout: TableLayout, most: int = HEAD_ROWS) -> list[Column]:
    """Sampled at the first rows, and at the last, as a date may not change for a long time."""
    lines = [line for line in body if line[:2] != "# "]
    rows = [row for _, row in itertools.islice(split_rows(lines, delimiter), most)]
    if len(rows) == most and len(lines) > most:
        rows += [
            row
            for _, row in split_rows(lines[-1:], delimiter)
            if len(row) == len(rows[-1]) and row != rows[-1]
        ]
    return [
        Column(
            place,
            cell_at(layout.headers[0], place) if layout.headers else None,
            [cell for row in rows if (cell := cell_at(row, place))],
        )
        for place in range(layout.count)
    ]


def _first_gap(body: list[str], delimiter: str) -> int | None:
    """The place of the first empty line among the rows, unless there is one after every row."""
    blanks = f" {delimiter}\x1a"
    if all(line.strip(blanks) for line in body):
        return None
    filled = [at for at, line in enumerate(body) if line.strip(blanks)]
    spaces = [after - before for before, after in itertools.pairwise(filled)]
    if set(spaces) == {2} and len(spaces) > 1:  # as the csv module may save on Windows
        return None
    return next((at + 1 for at, space in zip(filled, spaces, strict=False) if space > 1), None)


@dataclass(frozen=True)
class _Parser:
    path: Path
    delimiter: str
    decimal: Decimal
    count: int
    places: list[int]
    names: list[str]

    def parse(self, lines: list[str], first_line: int) -> NDArray[np.float64]:
        with suppress(ValueError):
            return self._plain(lines)
        cells = (value for row in split_rows(lines, self.delimiter, first_line) for value in self._row(*row))
        return np.fromiter(cells, np.float64).reshape(-1, len(self.places))

    def _plain(self, lines: list[str]) -> NDArray[np.float64]:
        """NumPy's parser, which is many times faster, for lines with nothing unusual in them."""
        lines = [stripped for line in lines if (stripped := line.strip(" "))]
        bare = (QUOTED.sub("", line) if '"' in line else line for line in lines)
        if not lines or any(line.count(self.delimiter) != self.count - 1 for line in bare):
            raise ValueError("ragged")
        if self.decimal == "," and self.delimiter != ",":
            swapped = str.maketrans(",.", ".,")
            lines = [line.translate(swapped) for line in lines]
        elif self.decimal == ",":
            raise ValueError("quoted")
        values = np.loadtxt(
            lines, delimiter=self.delimiter, comments=None, usecols=self.places, ndmin=2, quotechar='"'
        )
        if not np.isfinite(values).all():
            raise ValueError("missing")
        return values

    def _row(self, line: int, cells: list[str]) -> Iterator[float]:
        if len(cells) > self.count:
            raise EdgeGruError(
                f"Line {line} of {self.path} has {len(cells)} cells, and the others have {self.count}. "
                "Look for a stray separator, or a comma inside a number."
            )
        for place, name in zip(self.places, self.names, strict=True):
            cell = cell_at(cells, place)
            if (value := parse_number(cell, self.decimal)) is None:
                problem = f"has '{cell[:40]}', which is not a plain number," if cell else "has no value"
                raise EdgeGruError(
                    f"Line {line} of {self.path} {problem} in column '{name}'. "
                    "Correct it, delete the row, or choose other columns with --columns."
                )
            yield value
