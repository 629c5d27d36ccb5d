"""Reads --normalize: the scaling that a model's inputs had in training."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.data import files, limits
from edge_gru.data.numbers import decimal_mark, is_meant_as_number, parse_number
from edge_gru.data.samples import as_array
from edge_gru.data.selection import Decimal
from edge_gru.data.table import find_delimiter, split_rows
from edge_gru_kernels.errors import EdgeGruError

Vector = NDArray[np.float64]

_SPELLINGS = {
    "mean": ("mean", "means", "mu", "average", "avg", "center", "centre", "x_mean"),
    "std": ("std", "stds", "sigma", "sd", "stdev", "stddev", "std_dev", "standard_deviation", "x_std"),
    "scale": ("scale",),
    "variance": ("var", "variance"),
    "min": ("min", "minimum", "data_min"),
    "max": ("max", "maximum", "data_max"),
}
_STATISTICS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_REMEDY = 'Give {"mean": [...], "std": [...]} as JSON or .npz, or a CSV file with rows named mean and std.'


def load_scaling(
    given: object, width: int, decimal: Decimal | None = None, columns: Sequence[str] = ()
) -> tuple[Vector, Vector]:
    """The mean and std of each input, from a file, a pair, a mapping or a fitted scikit-learn scaler.

    `columns` are the inputs' names, where the data gives them.
    """
    source = str(given) if isinstance(given, str | os.PathLike) else "normalize"
    if isinstance(given, str | os.PathLike):
        given = _read(Path(given), decimal, columns)
    elif hasattr(given, "scale_"):
        given = _scaler(given)
    try:
        mean, std = _named(given, source) if isinstance(given, Mapping) else _unnamed(given, width, source)
    except (ValueError, TypeError) as error:
        raise EdgeGruError(f"{source} does not hold lists of numbers ({error}). {_REMEDY}") from error
    if {mean.size, std.size} - {1, width}:
        raise EdgeGruError(
            f"{source} has {mean.size} means and {std.size} deviations, and the model has {width} inputs. "
            "Give one of each for every input."
        )
    return np.resize(mean, width), np.resize(std, width)


def _read(path: Path, decimal: Decimal | None, columns: Sequence[str]) -> object:
    kind = files.file_kind(path)
    if kind == "npz":
        return files.read_npz(path)
    if kind == "npy":
        return files.read_npy(path)
    text = files.read_text(path, limits.NAMES_BYTES, "replace")
    # Where each name last stands as a whole cell or key, since a title above may hold it too.
    cells = (re.finditer(rf'(?<![^\n\t,;|"]) *{re.escape(name)} *(?![^\n\t,;|"])', text) for name in columns)
    places = [max((cell.start() for cell in found), default=-1) for found in cells]
    if -1 not in places and places != sorted(places):
        raise EdgeGruError(
            f"{path} lists the features in another order than the data's ({', '.join(columns)}). "
            "Put both in the order of the model's inputs; --columns does that for the data."
        )
    return files.parse_json(text, path) if files.is_json(text, path) else _table(text, path, decimal)


def _table(text: str, path: Path, decimal: Decimal | None) -> object:
    """Statistics named at the start of their rows or the top of their columns, or bare numbers."""
    lines = text.split("\n")
    delimiter = find_delimiter(lines, decimal)
    rows = [row for _, row in split_rows(lines, delimiter) if row]
    mark = decimal or decimal_mark((cell for row in rows for cell in row), delimiter == ";", path)

    def numbers(name: str, cells: Sequence[str]) -> list[float | None]:
        values = [parse_number(cell, mark) for cell in cells]
        if None in values:
            cell = cells[values.index(None)]
            found = f"'{cell}', which is not a plain number," if cell else "an empty cell"
            raise EdgeGruError(f"{path} has {found} among its values of {name}. Correct it.")
        return values

    for index, row in enumerate(rows):
        if len(named := [place for place, cell in enumerate(row) if _statistic(cell)]) > 1:
            below = [other + [""] * len(row) for other in rows[index + 1 :]]
            return {row[place]: numbers(row[place], [other[place] for other in below]) for place in named}
    padding = [""] * max(map(len, rows), default=0)
    by_name = {name: row + padding for row in rows for name in row if _statistic(name)}
    if not by_name:
        values = ([cell for cell in row if is_meant_as_number(cell)] for row in rows)
        return [numbers("mean and std", cells) for cells in values if cells]
    places = {at for row in by_name.values() for at, cell in enumerate(row) if is_meant_as_number(cell)}
    return {name: numbers(name, [row[at] for at in sorted(places)]) for name, row in by_name.items()}


def _scaler(scaler: Any) -> tuple[Any, Any]:
    if hasattr(scaler, "min_"):  # MinMaxScaler computes x * scale_ + min_
        return -scaler.min_ / scaler.scale_, 1 / scaler.scale_
    centre = scaler.mean_ if getattr(scaler, "with_mean", False) else getattr(scaler, "center_", None)
    return 0 if centre is None else centre, 1 if scaler.scale_ is None else scaler.scale_


def _statistic(name: object) -> str | None:
    return _STATISTICS.get("_".join(str(name).lower().split()).strip("_:="))


def _named(given: Mapping[Any, Any], source: str) -> tuple[Vector, Vector]:
    if (
        given
        and all(isinstance(entry, Mapping) for entry in given.values())
        and not any(map(_statistic, given))
    ):
        given = {key: [entry.get(key) for entry in given.values()] for key in next(iter(given.values()))}
    found: dict[str, Vector] = {}
    for key in filter(_statistic, given):
        name, vector = str(_statistic(key)), _vector(given[key])
        if not np.array_equal(found.setdefault(name, vector), vector, equal_nan=True):
            raise EdgeGruError(f"{source} gives the {name} twice, differently ('{key}'). {_REMEDY}")
    if "mean" in found:
        for name in ("std", "scale", "variance"):
            if name in found:
                return found["mean"], np.sqrt(found[name]) if name == "variance" else found[name]
    if "min" in found and "max" in found:
        return found["min"], found["max"] - found["min"]
    raise EdgeGruError(f"{source} names no mean and std; it has: {', '.join(map(str, given))}. {_REMEDY}")


def _unnamed(given: object, width: int, source: str) -> tuple[Vector, Vector]:
    if isinstance(given, tuple) and len(given) == 2:
        return _vector(given[0]), _vector(given[1])
    values = as_array(source, given).astype(np.float64)
    if values.shape == (2, 2) and width == 2 and source != "normalize":
        raise EdgeGruError(f"{source} does not say whether its rows or its columns are the means. {_REMEDY}")
    if values.shape[:1] != (2,) and values.shape != (width, 2):
        raise EdgeGruError(f"{source} has shape {values.shape}, not a row of means and one of std. {_REMEDY}")
    mean, std = values if len(values) == 2 else values.T
    return mean.reshape(-1), std.reshape(-1)


def _vector(values: Any) -> Vector:
    listed = list(values.values()) if isinstance(values, Mapping) else values
    return as_array("normalize", listed).astype(np.float64).reshape(-1)
