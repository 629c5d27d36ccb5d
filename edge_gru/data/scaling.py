"""Reads --normalize: the scaling that a model's inputs had in training."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_gru.data import files, limits
from edge_gru.data.numbers import decimal_mark, is_meant_as_number, parse_number
from edge_gru.data.samples import as_array
from edge_gru.data.selection import Decimal
from edge_gru.data.table import find_delimiter, split_rows
from edge_gru_export.measure.samples import Samples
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
_NAME_LISTS = ("features", "feature_names", "feature_cols", "columns", "cols", "names")
_FAR = 5  # standard deviations
_REMEDY = 'Give {"mean": [...], "std": [...]} as JSON or .npz, or a CSV file with rows named mean and std.'


class Scaling(NamedTuple):
    mean: Vector
    std: Vector
    names: list[str]  # of the inputs; empty unless it names them all


def load_scaling(
    given: object, width: int, decimal: Decimal | None = None, columns: Sequence[str] = ()
) -> Scaling:
    """From a file, a pair, a mapping or a fitted scikit-learn scaler.

    `columns` are the inputs' names, where the data gives them.
    """
    source = str(given) if isinstance(given, str | os.PathLike) else "normalize"
    if isinstance(given, str | os.PathLike):
        given = _read(Path(given), decimal)
    elif hasattr(given, "scale_"):
        given = _scaler(given)
    try:
        given = _by_statistic(given)
        names = _feature_names(given, source)
        mean, std = (
            _named(given, names, source) if isinstance(given, Mapping) else _unnamed(given, width, source)
        )
    except (ValueError, TypeError) as error:
        raise EdgeGruError(f"{source} does not hold lists of numbers ({error}). {_REMEDY}") from error
    if {mean.size, std.size} - {1, width}:
        raise EdgeGruError(
            f"{source} has {mean.size} means and {std.size} deviations, and the model has {width} inputs. "
            "Give one of each for every input."
        )
    labels = [str(name).strip() for name in names]
    if len(set(labels)) != width or any(not label or is_meant_as_number(label) for label in labels):
        labels = []
    if columns and sorted(labels) == sorted(columns) and labels != list(columns):
        raise EdgeGruError(
            f"{source} lists the features in another order than the data's ({', '.join(columns)}). "
            "Put both in the order of the model's inputs; --columns does that for the data."
        )
    if isinstance(given, Mapping) and {"mean", "std", "min", "max"} <= set(map(_statistic, given)):
        raise EdgeGruError(
            f"{source} has both mean and std, and min and max. Keep the two that training used."
        )
    return Scaling(np.resize(mean, width), np.resize(std, width), labels)


def scaled_already(samples: Samples, mean: ArrayLike, std: ArrayLike) -> str | None:
    """What to say of data that sits near zero, far from where the means say. Padding would look the same."""
    rows = samples.inputs[0]
    if samples.lengths is not None or rows.dtype.kind != "f":
        return None
    mean, std = np.resize(mean, rows.shape[-1]), np.resize(std, rows.shape[-1])
    part = rows[:: len(rows) // 256 + 1, :: rows.shape[1] // 256 + 1].astype(np.float64)
    centre, far = part.mean((0, 1)), np.abs(mean) > _FAR * std
    if far.any() and (np.abs(centre) < np.minimum(np.abs(mean) / 2, 1))[far].all() and part.std() < 2:
        place = int(far.argmax())
        return (
            f"The data seems to be scaled already: input {place + 1} averages {centre[place]:.3g}, and its "
            f"mean in --normalize is {mean[place]:.3g}. Give raw data, as the device will see it."
        )
    return None


def _read(path: Path, decimal: Decimal | None) -> object:
    kind = files.file_kind(path)
    if kind == "npz":
        return files.read_npz(path)
    if kind == "npy":
        return files.read_npy(path)
    text = files.read_text(path, limits.NAMES_BYTES, "replace")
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
            found = {row[place]: numbers(row[place], [other[place] for other in below]) for place in named}
            return found | _names_among([other[place] for other in below] for place in range(len(row)))
    padding = [""] * max(map(len, rows), default=0)
    by_name = {name: row + padding for row in rows for name in row if _statistic(name)}
    if not by_name:
        values = ([cell for cell in row if is_meant_as_number(cell)] for row in rows)
        return [numbers("mean and std", cells) for cells in values if cells]
    places = {at for row in by_name.values() for at, cell in enumerate(row) if is_meant_as_number(cell)}
    found = {name: numbers(name, [row[at] for at in sorted(places)]) for name, row in by_name.items()}
    return found | _names_among([(row + padding)[at] for at in sorted(places)] for row in rows)


def _names_among(lines: Iterable[list[str]]) -> dict[str, Any]:
    """The first row or column that has a word of its own for each feature."""
    for cells in lines:
        if len(set(cells)) == len(cells) and all(cell and not is_meant_as_number(cell) for cell in cells):
            return {"features": cells}
    return {}


def _scaler(scaler: Any) -> dict[str, Any]:
    names = {"features": getattr(scaler, "feature_names_in_", ())}
    if hasattr(scaler, "min_"):  # MinMaxScaler computes x * scale_ + min_
        return {"mean": -scaler.min_ / scaler.scale_, "std": 1 / scaler.scale_, **names}
    centre = scaler.mean_ if getattr(scaler, "with_mean", False) else getattr(scaler, "center_", None)
    return {
        "mean": 0 if centre is None else centre,
        "std": 1 if scaler.scale_ is None else scaler.scale_,
        **names,
    }


def _statistic(name: object) -> str | None:
    return _STATISTICS.get("_".join(str(name).lower().split()).strip("_:="))


def _by_statistic(given: object) -> object:
    """Turns a pair, or an entry for each feature, into an entry for each statistic."""
    if isinstance(given, tuple) and len(given) == 2:
        return dict(zip(("mean", "std"), given, strict=True))
    if not isinstance(given, Mapping) or not given or any(map(_statistic, given)):
        return given
    if not all(isinstance(entry, Mapping) for entry in given.values()):
        return given
    return {
        key: {name: entry.get(key) for name, entry in given.items()} for key in next(iter(given.values()))
    }


def _feature_names(given: object, source: str) -> list[Any]:
    """From the keys of the statistics, which may be dicts or pandas Series, or from a list beside them."""
    if not isinstance(given, Mapping):
        return []
    keyed = [list(given[key].keys()) for key in filter(_statistic, given) if hasattr(given[key], "keys")]
    if any(set(names) != set(keyed[0]) for names in keyed):
        raise EdgeGruError(f"The statistics in {source} name different features. Give each for all of them.")
    listed = (np.ravel(given[key]).tolist() for key in _NAME_LISTS if key in given)
    return next(iter(keyed), None) or next(listed, [])


def _named(given: Mapping[Any, Any], features: list[Any], source: str) -> tuple[Vector, Vector]:
    found: dict[str, Vector] = {}
    for key in filter(_statistic, given):
        name, vector = str(_statistic(key)), _vector(given[key], features)
        if not np.array_equal(found.setdefault(name, vector), vector, equal_nan=True):
            raise EdgeGruError(f"{source} gives the {name} twice, differently ('{key}'). {_REMEDY}")
    if "mean" in found:
        for name in ("std", "scale", "variance"):
            if name in found:
                return found["mean"], np.sqrt(found[name]) if name == "variance" else found[name]
    if "min" in found and "max" in found:
        low, high = _vector(given.get("feature_range", (0, 1)), [])
        std = (found["max"] - found["min"]) / (high - low)
        return found["min"] - low * std, std
    raise EdgeGruError(f"{source} names no mean and std; it has: {', '.join(map(str, given))}. {_REMEDY}")


def _unnamed(given: object, width: int, source: str) -> tuple[Vector, Vector]:
    values = as_array(source, given).astype(np.float64)
    if values.shape == (2, 2) and width == 2 and source != "normalize":
        raise EdgeGruError(f"{source} does not say whether its rows or its columns are the means. {_REMEDY}")
    if values.shape[:1] != (2,) and values.shape != (width, 2):
        raise EdgeGruError(f"{source} has shape {values.shape}, not a row of means and one of std. {_REMEDY}")
    mean, std = values if len(values) == 2 else values.T
    return mean.reshape(-1), std.reshape(-1)


def _vector(values: Any, features: list[Any]) -> Vector:
    listed = [values[name] for name in features] if hasattr(values, "keys") else values
    return as_array("normalize", listed).astype(np.float64).reshape(-1)
