"""Which part of a data file to use, and how to cut it into sequences."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict, get_args

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels.errors import EdgeGruError

Columns = str | Sequence[str | int]
Decimal = Literal[".", ","]
RowOrder = Literal["file", "reversed"]

_SPAN = re.compile(r"(\d+)(?:-(\d+))?")


class SelectionKeywords(TypedDict, total=False):
    """`Selection`'s fields, as keywords of the functions that take data."""

    columns: Columns | None
    window: int | None
    stride: int | None
    decimal: Decimal | None
    row_order: RowOrder | None


@dataclass(frozen=True)
class Selection:
    columns: Columns | None = None  # names, or numbers from 1; ranges such as "2-5"
    window: int | None = None
    stride: int | None = None  # by default, windows do not overlap
    decimal: Decimal | None = None  # for a CSV file that does not show which it uses
    row_order: RowOrder | None = None  # for a CSV file whose dates do not run forwards

    def __post_init__(self) -> None:
        if self.stride is not None and self.window is None:
            raise EdgeGruError("--stride is the step between windows. Give --window too.")
        if any(size is not None and size < 1 for size in (self.window, self.stride)):
            raise EdgeGruError("--window and --stride count steps. Give at least 1.")
        if self.decimal not in (None, ".", ","):
            raise EdgeGruError(f"--decimal is '{self.decimal}'. Give a point or a comma.")
        if self.row_order not in (None, *get_args(RowOrder)):
            raise EdgeGruError(f"--row-order is '{self.row_order}'. Give 'file' or 'reversed'.")

    def places(self, count: int, headers: Sequence[Sequence[str]] = ()) -> list[int]:
        """The chosen columns, from 0, of a table with `count` columns under these header rows."""
        listed = self._listed()
        places = [place for column in listed for place in _find(column, count, headers)]
        if all(column.isdecimal() and 1 <= int(column) <= count for column in listed):
            for column, place in zip(listed, places, strict=True):
                if int(column) != place + 1:
                    raise EdgeGruError(
                        f"--columns {column} could be a number from 1, or the name of column {place + 1}. "
                        f"Give ranges, which count from 1: {column}-{column} or {place + 1}-{place + 1}."
                    )
        return places

    @property
    def has_names(self) -> bool:
        return not all(map(_SPAN.fullmatch, self._listed()))

    def _listed(self) -> list[str]:
        given = self.columns or ()
        chosen = next(csv.reader([given], skipinitialspace=True)) if isinstance(given, str) else given
        return [str(column).strip() for column in chosen]

    def or_known(self, known: Sequence[str], headers: Sequence[Sequence[str]]) -> Selection:
        """Where no columns were chosen, the `known` names, unless the table names no columns."""
        present = {loosely(name) for header in headers for name in header}
        missing = [name for name in known if loosely(name) not in present]
        if self.columns or not known or all(name.isdecimal() for name in present if name):
            return self
        if missing:
            raise EdgeGruError(
                f"The model was exported with the columns {', '.join(known)}, and the data has no "
                f"'{missing[0]}'. Rename its column, or choose them all in that order with --columns."
            )
        return replace(self, columns=known)

    def windows(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Each sequence's whole windows, in order. For one sequence this copies nothing."""
        if self.window is None:
            return rows
        if self.window > rows.shape[1]:
            raise EdgeGruError(
                f"--window is {self.window}, but the data has {rows.shape[1]} steps. Give a shorter window."
            )
        every = np.lib.stride_tricks.sliding_window_view(rows, self.window, axis=1)
        kept = every[:, :: self.stride or self.window].swapaxes(2, 3)
        return kept.reshape(-1, self.window, rows.shape[2])


def _find(column: str, count: int, headers: Sequence[Sequence[str]]) -> range:
    span = _SPAN.fullmatch(column)
    for spelling in (str.strip, loosely):
        for header in headers:
            found = [place for place, name in enumerate(header[:count]) if spelling(name) == spelling(column)]
            if len(found) > 1:
                raise EdgeGruError(f"Several columns are named '{column}'. Choose by number, from 1.")
            if found:
                return range(found[0], found[0] + 1)
    if span and 1 <= int(span[1]) <= int(span[2] or span[1]) <= count:
        return range(int(span[1]) - 1, int(span[2] or span[1]))
    names = f", or by name: {', '.join(name for name in headers[0] if name)}" if headers else ""
    raise EdgeGruError(f"The data has no column '{column}'. Choose by number, from 1 to {count}{names}.")


def loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
