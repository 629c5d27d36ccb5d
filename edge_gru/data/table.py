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
from edge_gru.data.columns import Column, input_places
from edge_gru.data.files import read_text
from edge_gru.data.numbers import decimal_mark, is_date, is_meant_as_number, parse_number
from edge_gru.data.row_order import check_row_order
from edge_gru.data.selection import Decimal, Selection
from edge_gru_kernels.errors import EdgeGruError

Row = tuple[int, list[str]]  # a line's number, from 1, and its cells

_HEAD_ROWS = 200  # that the layout is worked out from
_TELLING_ROWS = 4  # fewer could lack whole numbers by chance
_BLOCK_LINES = 8192
_WHOLE = re.compile(r"[0-9]{1,9}")
_QUOTED = re.compile(r'"[^"]*"')
_TOTAL = re.compile(r'"?(grand |sub)?totals?\b', re.IGNORECASE)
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
    is_aligned: bool  # whether each name of the first header stands over its own column


def read_table(
    path: Path, selection: Selection, width: int, known: Sequence[str] = (), rows_are_sequences: bool = False
) -> Table:
    """The chosen columns; or those with the `known` names; or the only ones that can be the inputs.

    `width` is the number of inputs, or 0 where any number will do.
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
    start, body = layout.first_line, _without_summary(lines[layout.first_line - 1 :], delimiter)
    columns = _columns(body, delimiter, layout)
    if (layout.count == 1 or rows_are_sequences) and (gap := _first_gap(body, delimiter)):
        raise EdgeGruError(
            f"Line {start + gap} of {path} is empty, and leaving it out would shift the rows after it. "
            "Fill it in, or delete it."
        )
    if total := next((start + at for at, line in enumerate(body) if _is_total(line, delimiter)), None):
        raise EdgeGruError(f"Line {total} of {path} is a total, with more rows under it. Delete it.")
    body = ["" if line[:2] == "# " else line for line in body]
    places = selection.places(layout.count, layout.headers) or input_places(columns, width, path)
    names = [columns[place].name or str(place + 1) for place in places]
    if not places:
        raise _no_numbers(path)
    if selection.row_order is None:
        check_row_order(columns, path)

    quoted = any('"' in line for line in body)
    decimal = selection.decimal or "."
    if selection.decimal is None and (delimiter != "," or quoted):
        cells = (_cell(row, place) for _, row in split_rows(body, delimiter) for place in places)
        decimal = decimal_mark(cells, delimiter == ";", path)
    parser = _Parser(path, delimiter, decimal, layout.count, places, names)
    # A quoted cell may run over several lines, so such a file is not cut into blocks.
    size = len(body) if quoted else _BLOCK_LINES
    blocks = [parser.parse(body[at : at + size], start + at) for at in range(0, len(body), size)]
    return Table(np.concatenate(blocks)[:: -1 if selection.row_order == "reversed" else 1], names)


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
        raise _no_numbers(path)
    usual = max(patterns, key=lambda places: (patterns[places], len(places)))
    start = found.index(usual)
    # A row with a gap is data, and gets a message. A header ends the search, so a title may hold numbers.
    while start and (found[start - 1] & usual or not head[start - 1][1]):
        if _is_header(head[start - 1][1], usual):
            break
        start -= 1
    if start > 1 and len(head[start - 1][1]) == 1 and re.search(r"(^| )-?\d+[.,]\d", head[start - 1][1][0]):
        start -= len(head[start][1]) == 1  # under the header of a lone column, a spoilt first value
    above = [(line, row) for line, row in head[:start] if len(row) > max(usual) or len(row) > 1]
    # Words that name every column leave no doubt about the row under them. A title does.
    if all(len(row) < len(head[start][1]) for _, row in above) and _has_numeric_header(head[start:], path):
        above, start = [*above, head[start]], start + 1
    above.sort(key=lambda each: (-sum(map(bool, each[1])), not any(map(_names_a_clock, each[1]))))
    headers, body = [row for _, row in above], [row for _, row in head[start:]]
    count, is_aligned = Counter(map(len, body)).most_common(1)[0][0], True
    if headers:
        # Empty names at the end are no shortfall. Between spaces, no name or cell can be empty.
        named = len(headers[0])
        if delimiter != " ":
            named += len(text := lines[above[0][0] - 1].rstrip(" ")) - len(text.rstrip(delimiter))
        if named == count - 1 and _counts_rows(body) and not _names_a_clock(headers[0][0]):
            headers[0], named = ["", *headers[0]], count  # R gives its row names no cell in the header
        is_aligned = named == count or (named > count and delimiter != " ")
        count = max(count, len(headers[0]) * is_aligned)
    return _Layout(headers, head[start][0], count, is_aligned)


def _names_a_clock(name: str) -> bool:
    return Column(0, name, []).is_named_clock


def _no_numbers(path: Path) -> EdgeGruError:
    return EdgeGruError(
        f"{path} has no numbers. Give one step on each row, "
        "with a column for each input, and no units in the cells."
    )


def _is_header(row: list[str], numeric: frozenset[int]) -> bool:
    cells = [_cell(row, place) for place in numeric]
    words = sum(bool(cell) and not is_meant_as_number(cell) for cell in cells)
    numbers = sum(is_meant_as_number(cell) and any(map(str.isdigit, cell)) for cell in cells)
    return words > numbers


def _has_numeric_header(rows: Sequence[Row], path: Path) -> bool:
    """Whether rising whole numbers head the table, as pandas numbers its columns and spectra do.

    There are two signs: they count from 0, and no other row is all whole numbers. One alone settles nothing.
    """
    (line, first), *others = rows
    has_stub = not is_meant_as_number(_cell(first, 0))  # over a saved index, or else the row's own label
    names, below = first[has_stub:], [row[has_stub:] for _, row in others]
    if not others or not names or is_date(first[0]) or not all(map(_WHOLE.fullmatch, names)):
        return False
    numbers = list(map(int, names))
    if numbers != sorted(set(numbers)) or (len(numbers) == 1 and numbers != [0]):
        return False
    index = _cell(others[0][1], 0)
    heads_index = has_stub and (is_date(index) or is_meant_as_number(index) or (index and not first[0]))
    counts = numbers == list(range(len(numbers))) and (len(numbers) > 2 or heads_index)
    stands_out = not any(all(_WHOLE.fullmatch(cell.lstrip("-")) for cell in row) for row in below)
    if counts and (stands_out or heads_index):
        return True
    if counts or (stands_out and len(others) >= _TELLING_ROWS):
        raise EdgeGruError(
            f"Line {line} of {path} has rising whole numbers, so it could be a header or data. "
            "Delete it if it is a header; if not, put a line of names above it."
        )
    return False


def _counts_rows(body: list[list[str]]) -> bool:
    firsts = [_cell(row, 0) for row in body]
    return any(firsts == [str(start + at) for at in range(len(body))] for start in (0, 1))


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


def _is_total(line: str, delimiter: str) -> bool:
    return bool(_TOTAL.match(line) and _summary_word(line, delimiter))


def _columns(body: list[str], delimiter: str, layout: _Layout) -> list[Column]:
    """Sampled at the first rows, and at the last, as a date may not change for a long time."""
    lines = [line for line in body if line[:2] != "# "]
    rows = [row for _, row in itertools.islice(split_rows(lines, delimiter), _HEAD_ROWS)]
    if len(rows) == _HEAD_ROWS and len(lines) > _HEAD_ROWS:
        rows += [
            row
            for _, row in split_rows(lines[-1:], delimiter)
            if len(row) == len(rows[-1]) and row != rows[-1]
        ]
    return [
        Column(
            place,
            _cell(layout.headers[0], place) if layout.headers else None,
            [cell for row in rows if (cell := _cell(row, place))],
        )
        for place in range(layout.count)
    ]


def _first_gap(body: list[str], delimiter: str) -> int | None:
    """The place of the first empty line among the rows, unless there is one after every row."""
    filled = [at for at, line in enumerate(body) if line.strip(f" {delimiter}\x1a")]
    spaces = [after - before for before, after in itertools.pairwise(filled)]
    if set(spaces) == {2} and len(spaces) > 1:  # as the csv module may save on Windows
        return None
    return next((at + 1 for at, space in zip(filled, spaces, strict=False) if space > 1), None)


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
