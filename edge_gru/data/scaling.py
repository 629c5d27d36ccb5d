"""Reads --normalize: the scaling that a model's inputs had in training."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_gru.data import files, limits
from edge_gru.data.cells import find_delimiter, split_rows
from edge_gru.data.numbers import decimal_mark, is_meant_as_number, parse_number
from edge_gru.data.samples import as_array
from edge_gru.data.scalers import is_pickle, is_scaler, read_pickle, scaler_fields
from edge_gru.data.selection import Columns, Decimal, Selection, loosely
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
    "max_abs": ("max_abs",),
    "feature_range": ("feature_range", "target_range", "output_range", "scale_range"),
    "range": ("range",),
    "centres": ("with_mean", "with_centering"),
    "scales": ("with_std", "with_scaling"),
    "bends": ("clip", "log", "log1p", "log_transform", "lambdas", "quantiles"),
}
_STATISTICS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_NAME_LISTS = ("features", "feature_names", "feature_cols", "feature_names_in_", "columns", "cols", "names")
_FAR = 5  # standard deviations
_REMEDY = 'Give {"mean": [...], "std": [...]} as JSON or .npz, or a CSV file with rows named mean and std.'


class Scaling(NamedTuple):
    mean: Vector
    std: Vector
    names: list[str]  # of the inputs; empty unless it names them all


def load_scaling(
    given: object,
    width: int,
    decimal: Decimal | None = None,
    columns: Sequence[str] = (),
    are_chosen: bool = False,
) -> Scaling:
    """From a file, a pair, a mapping or a fitted scikit-learn scaler.

    `columns` are the inputs' names, where the data gives them. Those that `are_chosen` with --columns may
    be named otherwise than in training.
    """
    source, (mean, std, labels) = _load(given, "normalize", width, decimal)
    if {mean.size, std.size} - {1, width}:
        raise EdgeGruError(
            f"{source} has {mean.size} means and {std.size} deviations, and the model has {width} inputs. "
            "Give one of each for every input."
        )
    if len(labels) == 1 < width:
        raise EdgeGruError(
            f"{source} scales '{labels[0]}' alone, and the model has {width} inputs. Give the inputs' "
            "scaler; the target's goes with --denormalize."
        )
    if len(set(labels)) != width or any(not label or is_meant_as_number(label) for label in labels):
        labels = []
    ours, theirs = list(map(loosely, labels)), list(map(loosely, columns))
    could_be_shuffled = bool(ours and theirs) and width > 1 and not are_chosen
    if ours != theirs and (could_be_shuffled or set(ours) & set(theirs)):
        raise EdgeGruError(
            f"{source} lists other features ({', '.join(labels)}), or in another order, than the data "
            f"({', '.join(columns)}). "
            "Put both in the order of the model's inputs; --columns does that for the data."
        )
    return Scaling(np.resize(mean, width), np.resize(std, width), labels)


def load_target_scaling(
    given: object, features: tuple[int, ...], targets: Columns | None, decimal: Decimal | None
) -> Scaling:
    """For an output with these axes. `targets` are those of the scaler's columns that the model predicts."""
    width = math.prod(features)
    source, (mean, std, names) = _load(given, "denormalize", 2 if targets else width, decimal)
    count = max(mean.size, std.size)
    if {mean.size, std.size} - {1, count}:
        raise EdgeGruError(f"{source} has {mean.size} means and {std.size} deviations. Give as many of each.")
    try:
        places = Selection(targets).places(count, [names] if names else ()) if targets else list(range(count))
    except EdgeGruError as error:
        raise EdgeGruError(f"--targets does not fit {source}. {error}") from None
    if len(features) == 2 and len(places) < width and features.count(len(places)) == 1:  # beside a horizon
        places = (
            places * features[0] if features[1] == len(places) else np.repeat(places, features[1]).tolist()
        )
    has_one_target = features[1:] == (1,) and not targets  # at as many steps as the scaler has columns
    if len(places) != 1 and (len(places) != width or has_one_target):
        listed = f" ({', '.join(names[:24])})" if names else ""
        sizes = " x ".join(map(str, features)) or 1
        raise EdgeGruError(
            f"{'--targets' if targets else source} has {len(places)} columns, and the model has {sizes} "
            f"output(s). Choose one of the scaler's columns{listed} for each output, or one for them all, "
            "with --targets: by name, or by number from 1."
        )
    return Scaling(np.resize(mean, count)[places], np.resize(std, count)[places], [])


def _load(given: object, keyword: str, width: int, decimal: Decimal | None) -> tuple[str, Scaling]:
    """What to call it, and all that it holds."""
    source = str(given) if isinstance(given, str | os.PathLike) else keyword
    if isinstance(given, str | os.PathLike):
        given = _read(Path(given), decimal)
    elif is_scaler(given):
        given = scaler_fields(given, keyword)
    try:
        given = _by_statistic(given)
        names = _feature_names(given, source)
        mean, std = (
            _named(given, names, source)
            if isinstance(given, Mapping)
            else _unnamed(given, width, source, is_file=source != keyword)
        )
    except (ValueError, TypeError) as error:
        raise EdgeGruError(f"{source} does not hold lists of numbers ({error}). {_REMEDY}") from error
    return source, Scaling(mean, std, [str(name).strip() for name in names])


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
    if is_pickle(path):
        return read_pickle(path)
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
    keys = dict.fromkeys(key for entry in given.values() for key in entry)
    return {key: {name: entry.get(key) for name, entry in given.items()} for key in keys}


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
    for key in (key for key in given if _statistic(key) and given[key] is not None):
        name, vector = str(_statistic(key)), _vector(given[key], features)
        if key == "min_" and "scale_" in given:
            name = "offset"  # MinMaxScaler computes x * scale_ + min_
        if name == "bends" and vector.any():
            raise EdgeGruError(
                f"{source} has `{key}`, and a model can store only (x - mean) / std. Leave it out and do "
                "that scaling yourself, or in the module's forward()."
            )
        if not np.array_equal(found.setdefault(name, vector), vector, equal_nan=True):
            raise EdgeGruError(f"{source} gives the {name} twice, differently ('{key}'). {_REMEDY}")
    if "offset" in found:
        return -found["offset"] / found["scale"], 1 / found["scale"]
    if "max_abs" in found:
        return np.zeros(1), found.get("scale", found["max_abs"])
    ways = [way for way in (_standard(found), _min_max(found)) if way]
    if len(ways) > 1:
        raise EdgeGruError(
            f"{source} has both mean and std, and min and max. Keep the two that training used."
        )
    if not ways:
        raise EdgeGruError(f"{source} names no mean and std; it has: {', '.join(map(str, given))}. {_REMEDY}")
    return ways[0]


def _standard(found: Mapping[str, Vector]) -> tuple[Vector, Vector] | None:
    """scikit-learn keeps a mean even where it was told not to subtract one."""
    mean = found.get("mean") if np.all(found.get("centres", True)) else np.zeros(1)
    std = found.get("std", found.get("scale", np.sqrt(found["variance"]) if "variance" in found else None))
    std = std if np.all(found.get("scales", True)) else np.ones(1)
    return None if mean is None or std is None else (mean, std)


def _min_max(found: Mapping[str, Vector]) -> tuple[Vector, Vector] | None:
    if "min" not in found or "max" not in found:
        return None
    spans = found["max"] - found["min"]
    is_span = "range" not in found or (
        found["range"].size == spans.size and np.allclose(found["range"], spans)
    )
    low, high = found.get("feature_range", (0, 1) if is_span else found["range"])
    std = spans / (high - low)
    if "scale" in found and "mean" not in found and not np.allclose(found["scale"] * std, 1):
        return None  # it maps to some other range
    return found["min"] - low * std, std


def _unnamed(given: object, width: int, source: str, is_file: bool) -> tuple[Vector, Vector]:
    values = as_array(source, given).astype(np.float64)
    if values.shape == (2, 2) and width == 2 and is_file:
        raise EdgeGruError(f"{source} does not say whether its rows or its columns are the means. {_REMEDY}")
    if values.shape[:1] != (2,) and values.shape != (width, 2):
        raise EdgeGruError(f"{source} has shape {values.shape}, not a row of means and one of std. {_REMEDY}")
    mean, std = values if len(values) == 2 else values.T
    if is_file and (mean < std).all():
        raise EdgeGruError(f"{source} could hold means and std, or minima and maxima. Name them. {_REMEDY}")
    return mean.reshape(-1), std.reshape(-1)


def _vector(values: Any, features: list[Any]) -> Vector:
    listed = [values[name] for name in features] if hasattr(values, "keys") else values
    return as_array("normalize", listed).astype(np.float64).reshape(-1)
