"""Splits lines of text into cells, whatever separates them."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

from edge_gru.data.selection import Decimal
from edge_gru_kernels.errors import EdgeGruError

Row = tuple[int, list[str]]  # a line's number, from 1, and its cells
HEAD_ROWS = 200  # that the layout is worked out from
QUOTED = re.compile(r'"[^"]*"')


def find_delimiter(lines: Sequence[str], decimal: Decimal | None = None) -> str:
    """The separator that most lines have. Commas come late, as they may be decimal marks."""
    filled = list(itertools.islice((line for line in lines if line.strip()), HEAD_ROWS))
    bare = [QUOTED.sub("x", line).strip(" ") for line in filled]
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


def cell_at(row: Sequence[str], place: int) -> str:
    return row[place] if place < len(row) else ""
