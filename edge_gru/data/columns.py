"""Which of a table's columns are a model's inputs, where nobody has said."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from edge_gru.data.numbers import MARKS, is_meant_as_number, is_quantity, parse_number
from edge_gru_kernels.errors import EdgeGruError

_UNIT = r"( (in )?([munµμ]?s|secs?|seconds|min|h|hours|utc|unix|epoch|step|idx|index|no))?"
# These are matched with a name's words: see `Column.words`.
_TIME = re.compile(rf"(unix )?(date|time|date ?time|time ?stamp){_UNIT}")
_INDEX = re.compile(r"index|step|unnamed 0( \d)?")
_MAY_COUNT = re.compile(
    r"\b(time\w*|date|ts?|epoch|elapsed|uptime|millis|micros|[mu]s|secs?|seconds|ticks?|year|frame|samples?"
    r"|row|seq|step|index|idx|n[or]?|zeit|temps|tiempo|时间|時間)\b"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?")
_LABEL = re.compile(r"(.* )?(labels?|class|id)|label .*|category|activity|gesture|ground truth")
_TARGET = re.compile(r"y|y true|targets?|outputs?")
_REMARK = re.compile(r"(note|comment|remark)s?")
_TELLING_ROWS = 8  # fewer could rise by chance
_UNIX_TIME = 1e9  # in seconds, since 2001


@dataclass(frozen=True)
class Column:
    place: int  # from 0
    name: str | None  # None in a table without a header
    cells: list[str]  # of a sample of the rows, without the empty ones

    @property
    def title(self) -> str:
        return f"'{self.name}'" if self.name else str(self.place + 1)

    @cached_property
    def words(self) -> str:
        """The name in lower case, with spaces between its words and without a unit in brackets."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[(\[].*", " ", self.name or "")
        return " ".join(re.findall(r"[^\W_]+", spaced.lower()))

    @cached_property
    def numbers(self) -> list[float]:
        """Empty unless every cell is one."""
        for mark in MARKS:
            found = [number for cell in self.cells if (number := parse_number(cell, mark)) is not None]
            if len(found) == len(self.cells):
                return found
        return []

    @cached_property
    def changes(self) -> list[float]:
        return [after - before for before, after in itertools.pairwise(self.numbers)]

    @property
    def is_named_time(self) -> bool:
        return bool(_TIME.fullmatch(self.words))

    @property
    def is_named_clock(self) -> bool:
        return self.is_named_time or bool(_INDEX.fullmatch(self.words))

    @property
    def may_count(self) -> bool:
        return bool(_MAY_COUNT.search(self.words))

    @property
    def is_compact_date(self) -> bool:
        """Such as 20240313, whatever its name."""
        return bool(self.cells) and all(map(_COMPACT_DATE.fullmatch, self.cells))

    @property
    def runs_one_way(self) -> bool:
        return min(self.changes, default=0) >= 0 or max(self.changes) <= 0

    @property
    def keeps_rising(self) -> bool:
        return len(self.numbers) >= _TELLING_ROWS and min(self.changes) > 0

    @property
    def counts_in_ones(self) -> bool:
        return set(self.changes) == {1} and self.numbers[0].is_integer()

    @property
    def is_unix_time(self) -> bool:
        return self.runs_one_way and any(self.changes) and min(self.numbers) >= _UNIX_TIME


def input_places(columns: Sequence[Column], width: int, path: Path) -> list[int]:
    """The columns that are neither words nor the table's own clock. `width` is 0 where any number will do.

    A column whose numbers are spoilt or missing stays among them, so that it gets a message.
    """
    filled = [column.place for column in columns if column.cells] or [0]
    found = [column for column in columns if _holds_values(column, filled[0] < column.place < filled[-1])]
    clocks = [column for column in found if _is_clock(column)]
    inputs = [column for column in found if not _is_clock(column)]
    if clocks and len(inputs) < max(width, 1):
        raise _doubt(path, clocks[0], "a time or an index", found)
    if len(inputs) == width or not width:
        for column in inputs:
            if role := _other_role(column, inputs):
                raise _doubt(path, column, role, inputs)
    return [column.place for column in inputs]


def _holds_values(column: Column, is_inside: bool) -> bool:
    if not column.cells:  # under a header, a column with no name either is only a gap
        return is_inside if column.name is None else bool(column.name) and not _REMARK.fullmatch(column.words)
    if _REMARK.fullmatch(column.words) or column.is_named_time:
        return bool(column.numbers)
    # A lone dash or "none" among words is one more word.
    return all(map(is_meant_as_number, column.cells)) or any(map(is_quantity, column.cells))


def _is_clock(column: Column) -> bool:
    """Both the name and the values must say so. pandas and R leave their row numbers unnamed."""
    if not column.place and column.name in ("", "Unnamed: 0"):
        return all(map(str.isdigit, column.cells))
    return column.is_named_clock and column.runs_one_way


def _other_role(column: Column, inputs: Sequence[Column]) -> str | None:
    is_axis = column.words == "y" and any(each.words in ("x", "z") for each in inputs)
    if _LABEL.fullmatch(column.words) or (
        _TARGET.fullmatch(column.words) and len(inputs) > 1 and not is_axis
    ):
        return "a label or an id"
    counts = column.keeps_rising and (not column.words or column.counts_in_ones)
    leads = column is inputs[0] and counts and not all(each.keeps_rising for each in inputs)
    may_count = column.may_count and column.runs_one_way and any(column.changes)
    is_time = column.is_named_clock or column.is_unix_time or column.is_compact_date
    if is_time or leads or (may_count and len(column.cells) > 2):
        return "a time or an index"
    return None


def _doubt(path: Path, column: Column, role: str, chosen: Sequence[Column]) -> EdgeGruError:
    first, last = chosen[0].place + 1, chosen[-1].place + 1
    listed = ",".join(str(each.place + 1) for each in chosen)
    return EdgeGruError(
        f"Column {column.title} of {path} looks like {role}, and would be taken as an input. "
        "Choose the inputs with --columns, or add any that is missing. If it is an input, give "
        f"--columns {f'{first}-{last}' if last - first + 1 == len(chosen) else listed}"
    )
