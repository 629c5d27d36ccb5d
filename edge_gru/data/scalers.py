"""The fields of a fitted scikit-learn scaler: a live one, or one saved by pickle or joblib."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from edge_gru.data import limits
from edge_gru.paths import reading
from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.readers.untrusted_files.pickled_arrays import is_compressed, read_values, unpacked
from edge_gru_export.readers.untrusted_files.pickles import Stub
from edge_gru_kernels.errors import EdgeGruError

_KINDS = ("StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler")
_PICKLE = rb"\x80[\x02-\x05]|\(?c(copy_?reg|numpy[\w.]*)\n|\([dl]p\d+\n|[}\]]q[\x00\x01]"


def is_scaler(given: object) -> bool:
    return hasattr(given, "scale_") or (hasattr(given, "transform") and not hasattr(given, "keys"))


def scaler_fields(scaler: object, keyword: str) -> dict[str, Any]:
    """A subclass will do if it keeps `transform`, and so will a bare set of the same attributes."""
    if owner := next((kind for kind in type(scaler).__mro__ if "transform" in vars(kind)), None):
        _check_kind(keyword, f"{owner.__module__}.{owner.__name__}")
    return _fitted(keyword, vars(scaler))


def is_pickle(path: Path) -> bool:
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        start = file.read(64)
    return bool(re.match(_PICKLE, start)) or is_compressed(start)


def read_pickle(path: Path) -> object:
    """A scaler's fields, or plain lists, dicts and arrays. Nothing in the file is run."""
    with reading(path):
        limits.check_size(path, path.stat().st_size, limits.NAMES_BYTES)
        content = path.read_bytes()
    with refusing_damage(path):
        content = unpacked(content, limits.NAMES_BYTES + 1)
        limits.check_size(path, len(content), limits.NAMES_BYTES)
        if not re.match(_PICKLE, content):
            raise EdgeGruError(f"{path} is compressed. Unpack it, or save it with joblib.dump(compress=3).")
        found = read_values(content)
        if isinstance(found, Stub):
            _check_kind(path, found.origin)
            return _fitted(path, found.state)
    parts = found.values() if isinstance(found, dict) else found if isinstance(found, list) else ()
    if inner := next((part for part in parts if isinstance(part, Stub)), None):
        raise EdgeGruError(
            f"{path} holds a {inner.name} among other things. Save the scaler alone, "
            'or {"mean": ..., "std": ...} as lists or NumPy arrays.'
        )
    is_pair = (
        isinstance(found, list) and len(found) == 2 and all(isinstance(part, np.ndarray) for part in found)
    )
    return tuple(found) if is_pair else found


def _check_kind(source: object, origin: str) -> None:
    if not origin.startswith("sklearn.preprocessing.") or origin.rpartition(".")[2] not in _KINDS:
        raise EdgeGruError(
            f"{source} is a {origin}, and a model can store only (x - mean) / std. Give one of "
            f"scikit-learn's {', '.join(_KINDS)} by itself, or leave it out and do that scaling yourself."
        )


def _fitted(source: object, fields: dict[str, Any]) -> dict[str, Any]:
    if "scale_" not in fields:
        raise EdgeGruError(f"The scaler in {source} has not been fitted. Give the one that training used.")
    return fields
