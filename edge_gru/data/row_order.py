"""Tells from a table's dates whether its rows are one series, and run forwards in time."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge_gru.data.columns import Column
from edge_gru.data.numbers import MONTHS, is_date
from edge_gru.data.stacked import counts_each_series, wraps_round
from edge_gru_kernels.errors import EdgeGruError

Moment = Sequence[float]  # its largest unit first

_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*([ap]m)?")
# The places of the year, the month and the day, or of as many as a date has.
_FIELD_ORDERS = [(), (0,), (0, 1), (1, 0), (0, 1, 2), (2, 1, 0), (2, 0, 1)]
_FEW_ROWS = 2
_FEW_FALLS = 2  # such as at midnight, or where summer time ends
_SERIES_NAME = re.compile(
    r"id|ticker|symbol|(subject|user|patient|participant|station|device|sensor|engine|machine|unit|store|shop"
    r"|item|series|sequence|session|recording|trial|trip|track|unique)( ?(id|no|nb?r|num|number|name|code))?"
)
_MAY_BE_STATE = ("id", "engine", "machine", "session", "recording", "trip", "track")
_PART_OF_TIME = re.compile(
    r"\b(season|quarter|qtr|month|week|(week)?day|dow|hour|time|shift|session|period|part|half|slot|am ?pm)\b"
)


def check_row_order(columns: Sequence[Column], path: Path) -> None:
    """The first column of times that changes decides, by the reading of it that falls least."""
    for column in _dates_first(columns):
        moves = [_falls_and_rises(moments) for moments in _readings(column)]
        falls, rises = min(moves, default=(0, 0))
        if falls > _FEW_FALLS and rises > _FEW_FALLS and rises / 4 < falls < 4 * rises:
            raise EdgeGruError(
                f"The rows of {path} are not in the order of column {column.title}. Sort them, with one "
                "series in a file, or give --row-order file to take them as they are."
            )
        if falls > rises:
            raise EdgeGruError(
                f"Column {column.title} of {path} has the newest row first. Give --row-order reversed to "
                "start from the oldest, or --row-order file if the model was trained on them as they are."
            )
        if rises:
            return


def check_one_series(columns: Sequence[Column], path: Path) -> None:
    """`columns` are those that are not inputs."""
    clocks = (
        each for each in _dates_first(columns) if tells_time(each) or each.words in ("month", "week", "day")
    )
    clock = next((column for column in clocks if len(set(column.cells)) > 1), None)
    for column in columns:
        is_restarted = column is clock and tells_time(column) and _starts_again(column)
        is_shown = _takes_turns(column, clock) if clock else counts_each_series(column)
        if _is_key(column) or is_restarted or is_shown:
            raise EdgeGruError(
                f"Column {column.title} of {path} shows several series in one table, and each would run on "
                "from the one before. Save one series in a file, or all as an .npz batch. To take the rows "
                "as they are, give --row-order file."
            )


def tells_time(column: Column) -> bool:
    return column.is_named_clock or any(True for _ in _readings(column))


def _dates_first(columns: Sequence[Column]) -> list[Column]:
    """A time of day, or of sunrise, says little beside them."""
    return sorted(columns, key=lambda column: "date" not in column.words or not column.is_named_time)


def _is_key(column: Column) -> bool:
    """A state, such as an engine's on and off, has two values or comes back to earlier ones."""
    count = len(set(column.cells))
    if column.words in _MAY_BE_STATE and not 2 < count == len(list(itertools.groupby(column.cells))):
        return False
    is_named = _SERIES_NAME.fullmatch(column.words) and "." not in "".join(column.cells)
    return bool(is_named) and 1 < count <= len(column.cells) / 2


def _takes_turns(column: Column, clock: Column) -> bool:
    """Whether each time comes once for each of a few words, such as the names of cities."""
    rows = len(clock.cells)
    is_name = not (column.numbers or _PART_OF_TIME.search(column.words) or any(map(is_date, column.cells)))
    if len(column.cells) != rows or not (is_name or column.words == "id"):
        return False
    repeat = all(2 * len(set(each.cells)) <= rows for each in (column, clock))
    return repeat and len(set(zip(clock.cells, column.cells, strict=True))) == rows


def _starts_again(column: Column) -> bool:
    """Whether it falls back over half of the way, on every reading. One without a year just wraps round."""
    if column.numbers:
        if column.is_named_time and wraps_round(column):
            return False
        readings: list[Sequence[Moment]] = [[[number] for number in column.numbers]]
    else:
        day, _ = _fields(column.cells[0])
        readings = list(_readings(column)) if len(day) > 2 or max(day, default=0) > 31 else []
    return bool(readings) and all(
        any(moment < moments[at // 2] for at, moment in enumerate(moments) if at > _FEW_ROWS)
        for moments in ([tuple(moment) for moment in reading] for reading in readings)
    )


def _falls_and_rises(moments: Sequence[Moment]) -> tuple[int, int]:
    pairs = list(itertools.pairwise(map(tuple, moments)))
    return sum(after < before for before, after in pairs), sum(after > before for before, after in pairs)


def _readings(column: Column) -> Iterator[Sequence[Moment]]:
    if column.numbers:
        is_named = column.is_named_time or column.words == "year"
        if column.is_unix_time or column.is_compact_date or (column.runs_one_way and is_named):
            yield [[number] for number in column.numbers]
        return
    dates = [_fields(cell) for cell in column.cells if is_date(cell)]
    if 2 * len(dates) <= len(column.cells):
        return
    size = min(len(day) for day, _ in dates)
    for order in (order for order in _FIELD_ORDERS if len(order) == size):
        days = [[day[place] for place in order] for day, _ in dates]
        if all(max(day[1:], default=0) <= 31 and (len(day) < 3 or day[1] <= 12) for day in days):
            for read in (days, map(_with_century, days)):
                yield [[*day, *time] for day, (_, time) in zip(read, dates, strict=True)]


def _with_century(day: list[int]) -> list[int]:
    """As strptime takes a year of two digits: from 1969."""
    return [day[0] + 100, *day[1:]] if len(day) > 1 and day[0] < 69 else day


def _fields(cell: str) -> tuple[list[int], list[float]]:
    """A date's numbers as they are written, and its time of day."""
    cell, time = cell.lower(), []
    if clock := _CLOCK.search(cell):
        hour, minute, second, fraction, half = clock.groups("")
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        time = [hours, int(minute), float(f"{second}.{fraction}0")]
        cell = cell[: clock.start()] or cell[clock.end() :]
    parts = re.findall("|".join([r"\d{1,4}", *MONTHS]), cell)[:3]
    return [MONTHS.index(part) + 1 if part in MONTHS else int(part) for part in parts], time
