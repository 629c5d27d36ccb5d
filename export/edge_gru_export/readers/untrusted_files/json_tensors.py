"""A state dict saved as JSON, with each tensor as nested lists."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.readers.untrusted_files.pickles import Stub
from edge_gru_export.readers.untrusted_files.tensors import Tensor

_WEIGHT = re.compile(r"(^|[._])(weight|bias|w|b)(_(ih|hh)\w*)?$")


def open_json(path: Path) -> object:
    """The same plain data that a pickle gives."""

    with refusing_damage(path):
        return json.loads(path.read_bytes(), object_pairs_hook=_mapping)


def _mapping(pairs: list[tuple[str, Any]]) -> Stub:
    items = {key: _tensor(value) if isinstance(value, list) else value for key, value in pairs}
    weights = [key for key in items if _WEIGHT.search(key)]
    if any(isinstance(items[key], Tensor | list) for key in weights):
        if len(items) < len(pairs):
            raise ValueError("it gives a tensor twice")
        if broken := [key for key in weights if not isinstance(items[key], Tensor)]:
            raise ValueError(f"'{broken[0]}' is not an array of numbers with rows of equal length")
        # A tensor without axes is a bare float. Whole numbers beside the weights are counters.
        items |= {key: _tensor(value) for key, value in pairs if isinstance(value, float)}
    return Stub("builtins.dict", items=items)


def _tensor(value: object) -> object:
    """Anything but a regular array of numbers stays as it is."""
    cells = np.array(value, object)
    if not set(map(type, cells.reshape(-1))) <= {int, float}:
        return value
    array = cells.astype(np.float64)
    return Tensor(array.shape, "float64", lambda: array)
