"""Finds where a table starts, and its header, among titles and empty rows."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_gru.data.cells import HEAD_ROWS, Row, cell_at, split_rows
from edge_gru.data.columns import Column
from edge_gru.data.numbers import is_date, is_meant_as_number
from edge_gru_kernels.errors import EdgeGruError

_TELLING_ROWS = 4  # fewer could lack whole numbers by chance
_WHOLE = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True)
class TableLayout:
    headers: list[list[str]]
    first_line: int
    count: int  # of cells in a row
    is_aligned: bool  # whether each name of the first header stands over its own column


def find_layout(path: Path, lines: list[str], delimiter: str) -> TableLayout:
    head = list(itertools.islice(split_rows(lines, delimiter), HEAD_ROWS))
    found = [
        frozenset(place for place, cell in enumerate(row) if is_meant_as_number(cell)) for _, row in head
    ]
    patterns = Counter(places for places in reversed(found) if places)
    if not patterns:
        raise no_numbers(path)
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
    return TableLayout(headers, head[start][0], count, is_aligned)


def no_numbers(path: Path) -> EdgeGruError:
    return EdgeGruError(
        f"{path} has no numbers. Give one step on each row, "
        "with a column for each input, and no units in the cells."
    )


def _names_a_clock(name: str) -> bool:
    return Column(0, name, []).is_named_clock


def _is_header(row: list[str], numeric: frozenset[int]) -> bool:
    cells = [cell_at(row, place) for place in numeric]
    words = sum(bool(cell) and not is_meant_as_number(cell) for cell in cells)
    numbers = sum(is_meant_as_number(cell) and any(map(str.isdigit, cell)) for cell in cells)
    return words > numbers


def _has_numeric_header(rows: Sequence[Row], path: Path) -> bool:
    """Whether rising whole numbers head the table, as pandas numbers its columns and spectra do.

    There are two signs: they count from 0, and no other row is all whole numbers. One alone settles nothing.
    """
    (line, first), *others = rows
    has_stub = not is_meant_as_number(cell_at(first, 0))  # over a saved index, or else the row's own label
    names, below = first[has_stub:], [row[has_stub:] for _, row in others]
    if not others or not names or is_date(first[0]) or not all(map(_WHOLE.fullmatch, names)):
        return False
    numbers = list(map(int, names))
    if numbers != sorted(set(numbers)) or (len(numbers) == 1 and numbers != [0]):
        return False
    index = cell_at(others[0][1], 0)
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
    firsts = [cell_at(row, 0) for row in body]
    return any(firsts == [str(start + at) for at in range(len(body))] for start in (0, 1))
