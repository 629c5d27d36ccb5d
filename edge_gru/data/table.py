"""CSV as spreadsheets save it: finds the table of numbers among titles, headers, dates and empty rows."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_gru.data import limits
from edge_gru.data.files import read_text
from edge_gru.data.numbers import decimal_mark, is_meant_as_number, parse_number
from edge_gru.data.selection import Decimal, Selection
from edge_gru_kernels.errors import EdgeGruError

Row = tuple[int, list[str]]  # a line's number, from 1, and its cells

_HEAD_ROWS = 200  # that the layout is worked out from
_TELLING_ROWS = 4  # fewer could lack whole numbers by chance
_BLOCK_LINES = 8192
_TIME = re.compile(r"(date|time|date[ _]?time|time[ _]?stamp|index|step)([ _]*[(\[_].*)?", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_SUMMARY = re.compile(r"(grand |sub)?(total|sum|average|mean)s?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    values: NDArray[np.float64]  # (rows, columns)
    names: list[str]  # each column's, or its number from 1

    @property
    def is_named(self) -> bool:
        return len(set(self.names)) == len(self.names) and not any(map(str.isdigit, self.names))


@dataclass(frozen=True)
class _Layout:
    headers: list[list[str]]
    first_line: int
    count: int  # of cells in a row
    numeric: list[int]  # the columns that hold numbers
    is_aligned: bool  # whether each name of the first header stands over its own column


def read_table(path: Path, selection: Selection, width: int, known: Sequence[str] = ()) -> Table:
    """The chosen columns; or those with the `known` names; or all that hold numbers.

    Columns of times are left out where `width` has no room for them.
    """
    # Only numbers matter here, so a header in a legacy encoding need not stop the reading.
    lines = read_text(path, limits.TABLE_BYTES, "replace").split("\n")
    lines = [_without_clutter(line) if line[:1] == "#" or line[-1:] == ";" else line for line in lines]
    delimiter = find_delimiter(lines, selection.decimal)
    layout = _layout(path, lines, delimiter)
    selection = selection.or_known(known, layout.headers)
    if layout.headers and not layout.is_aligned:
        if selection.has_names:
            raise EdgeGruError(
                f"The header of {path} does not have one name for each cell of line {layout.first_line}, so "
                "its names cannot be placed. Correct it, or give --columns as numbers, from 1."
            )
        layout = replace(layout, headers=[])
    header = layout.headers[0] if layout.headers else []
    timeless = [place for place in layout.numeric if not _TIME.fullmatch(_cell(header, place))]
    usual = timeless if len(timeless) == width else layout.numeric
    places = selection.places(layout.count, layout.headers) or usual
    names = [_cell(header, place) or str(place + 1) for place in places]

    start, body = layout.first_line, _without_summary(lines[layout.first_line - 1 :], delimiter)
    body = ["" if line[:2] == "# " else line for line in body]
    quoted = any('"' in line for line in body)
    decimal = selection.decimal or "."
    if selection.decimal is None and (delimiter != "," or quoted):
        cells = (_cell(row, place) for _, row in split_rows(body, delimiter) for place in places)
        decimal = decimal_mark(cells, delimiter == ";", path)
    parser = _Parser(path, delimiter, decimal, layout.count, places, names)
    # A quoted cell may run over several lines, so such a file is not cut into blocks.
    size = len(body) if quoted else _BLOCK_LINES
    blocks = [parser.parse(body[at : at + size], start + at) for at in range(0, len(body), size)]
    return Table(np.concatenate(blocks), names)


def find_delimiter(lines: Sequence[str], decimal: Decimal | None = None) -> str:
    """The separator that most lines have. Commas come late, as they may be decimal marks."""
    filled = list(itertools.islice((line for line in lines if line.strip()), _HEAD_ROWS))
    bare = [_QUOTED.sub("x", line).strip(" ") for line in filled]
    bare = [line for line in bare if re.search(r"\d", line)] or bare
    for delimiter in ";\t|" if decimal == "," else ";\t|,":
        if 2 * sum(delimiter in line for line in bare) > len(bare):
            return delimiter
    if 2 * sum(" " in line for line in bare) > len(bare):
        return " "
    return "\t"  # one column


def split_rows(lines: Sequence[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not empty, each without its empty last cells. "# " may start a header."""
    tidied = (line.removeprefix("# ").strip(" \x1a") + "\n" for line in lines)
    reader = csv.reader(tidied, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells or lines[reader.line_num - 1] == '""':  # how a lone column's missing value is saved
                yield first_line + reader.line_num - 1 - "".join(row).count("\n"), cells
    except csv.Error as error:
        line = first_line + reader.line_num - 1
        raise EdgeGruError(f"Line {line} is not CSV ({error}). Look for an unclosed quote.") from error


def _without_clutter(line: str) -> str:
    """Drops a comment that could be taken for data, and a semicolon that ends a row of commas."""
    if line.startswith("# "):
        words = re.split(r"[\s,;|]+", line[2:].strip())
        if 2 * sum(map(is_meant_as_number, words)) >= len(words):
            return ""
    return line.removesuffix(";") if line.count(";") == 1 and line.count(",") > 1 else line


def _layout(path: Path, lines: list[str], delimiter: str) -> _Layout:
    head = list(itertools.islice(split_rows(lines, delimiter), _HEAD_ROWS))
    found = [
        frozenset(place for place, cell in enumerate(row) if is_meant_as_number(cell)) for _, row in head
    ]
    patterns = Counter(places for places in reversed(found) if places)
    if not patterns:
        raise EdgeGruError(f"{path} has no numbers. Give one step on each row, with a column for each input.")
    usual = max(patterns, key=lambda places: (patterns[places], len(places)))
    start = found.index(usual)
    # A row with a gap is data, and gets a message. A header ends the search, so a title may hold numbers.
    while start and (found[start - 1] & usual or not head[start - 1][1]):
        if _is_header(head[start - 1][1], usual):
            break
        start -= 1
    if start > 1 and len(head[start - 1][1]) == 1 and re.search(r"(^| )-?\d+[.,]\d", head[start - 1][1][0]):
        start -= len(head[start][1]) == 1  # under the header of a lone column, a spoilt first value
    if len(head) > start + 1 and _numbers_the_columns(head[start][1], head[start + 1][1]):
        start += 1
    above = [(line, row) for line, row in head[:start] if len(row) > max(usual) or len(row) > 1]
    above.sort(key=lambda each: (-sum(map(bool, each[1])), not any(map(_TIME.fullmatch, each[1]))))
    headers, body = [row for _, row in above], [row for _, row in head[start:]]
    if not headers and not start and _may_name_the_columns(body):
        raise EdgeGruError(
            f"Line {head[0][0]} of {path} has the only whole numbers, so it could be a header or data. "
            "Delete it if it is a header; if not, put a line of names above it."
        )
    count, is_aligned = Counter(map(len, body)).most_common(1)[0][0], True
    if headers:
        # Empty names at the end are no shortfall. Between spaces, no name or cell can be empty.
        named = len(headers[0])
        if delimiter != " ":
            named += len(text := lines[above[0][0] - 1].rstrip(" ")) - len(text.rstrip(delimiter))
        if named == count - 1 and _counts_rows(body) and not _TIME.fullmatch(headers[0][0]):
            headers[0], named = ["", *headers[0]], count  # R gives its row names no cell in the header
        is_aligned = named == count or (named > count and delimiter != " ")
        count = max(count, len(headers[0]) * is_aligned)
    # A column with many gaps still holds numbers.
    numeric = [
        place
        for place in range(count)
        if 2 * sum(place in places for places in found[start:]) > sum(bool(_cell(row, place)) for row in body)
    ]
    if headers and _is_row_index(headers[0], body):
        numeric.remove(0)
    return _Layout(headers, head[start][0], count, numeric or sorted(usual), is_aligned)


def _is_header(row: list[str], numeric: frozenset[int]) -> bool:
    cells = [_cell(row, place) for place in numeric]
    words = sum(bool(cell) and not is_meant_as_number(cell) for cell in cells)
    numbers = sum(is_meant_as_number(cell) and any(map(str.isdigit, cell)) for cell in cells)
    return words > numbers or _numbers_the_columns(row, ["0.5"])


def _numbers_the_columns(row: list[str], following: list[str]) -> bool:
    """pandas heads unnamed columns 0, 1, 2 and so on, after an empty cell where it saves its index."""
    names = row if _cell(row, 0) else row[1:]
    counts = names == [str(place) for place in range(len(names))]
    return (
        counts
        and bool(names)
        and (names != row or len(row) > 2)
        and not all(cell.isdigit() for cell in following)
    )


def _may_name_the_columns(rows: list[list[str]]) -> bool:
    """Rising whole numbers over a table of fractions, as pandas heads a narrow one, or wavelengths do."""
    first, *others = rows
    if len(others) < _TELLING_ROWS or not all(cell.isdecimal() and len(cell) < 10 for cell in first):
        return False
    rises = all(int(a) < int(b) for a, b in itertools.pairwise(first)) and (len(first) > 1 or first == ["0"])
    return rises and not any(cell.lstrip("-").isdecimal() for row in others for cell in row)


def _is_row_index(header: list[str], body: list[list[str]]) -> bool:
    """Whether the first column is the unnamed one in which pandas and R number the rows."""
    return header[0] in ("", "Unnamed: 0") and all(_cell(row, 0).isdigit() for row in body)


def _counts_rows(body: list[list[str]]) -> bool:
    firsts = [_cell(row, 0) for row in body]
    return any(firsts == [str(start + at) for at in range(len(body))] for start in (0, 1))


def _without_summary(lines: list[str], delimiter: str) -> list[str]:
    """Drops the totals that a spreadsheet may have under its data."""
    end = len(lines)
    while end > 1 and (
        not lines[end - 1].strip(f" {delimiter}")
        or _SUMMARY.fullmatch(lines[end - 1].split(delimiter)[0].strip(' "'))
    ):
        end -= 1
    return lines[:end]


def _cell(row: Sequence[str], place: int) -> str:
    return row[place] if place < len(row) else ""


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
        bare = (_QUOTED.sub("", line) if '"' in line else line for line in lines)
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
            cell = _cell(cells, place)
            if (value := parse_number(cell, self.decimal)) is None:
                problem = f"has '{cell[:40]}', which is not a plain number," if cell else "has no value"
                raise EdgeGruError(
                    f"Line {line} of {self.path} {problem} in column '{name}'. "
                    "Correct it, delete the row, or choose other columns with --columns."
                )
            yield value
