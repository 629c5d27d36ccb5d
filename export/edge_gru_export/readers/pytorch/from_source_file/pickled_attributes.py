"""Gives a built module the attributes that its pickle records, as torch.load() would."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.readers.untrusted_files.pickled_arrays import array_of
from edge_gru_export.readers.untrusted_files.pickles import Stub
from edge_gru_export.readers.untrusted_files.pth import as_tensor
from edge_gru_export.readers.untrusted_files.tensors import Tensor

_DEEPEST = 4


def restore(path: Path, built: dict[Any, Any], recorded: Mapping[str, Any], depth: int = 0) -> None:
    for key, old in built.items():
        if str(key) in recorded:
            built[key] = _restored(path, old, recorded[str(key)], depth + 1)


def _restored(path: Path, old: Any, value: Any, depth: int) -> Any:
    if depth > _DEEPEST or isinstance(old, nn.Module | nn.Parameter | type):
        return old
    if isinstance(value, int | float | str | None):
        return value
    if tensor := as_tensor(path, value):
        if not isinstance(old, torch.Tensor):
            return to_torch(tensor)
        return to_torch(tensor).to(old.dtype) if tensor.shape == old.shape else old  # or a batch's state
    if isinstance(value, list) and type(old) in (list, tuple):
        if len(old) == len(value):
            return type(old)(_restored(path, *pair, depth + 1) for pair in zip(old, value, strict=True))
        return type(old)(value) if all(isinstance(each, int | float | str) for each in value) else old
    if isinstance(value, Stub):
        with refusing_damage(path), suppress(ValueError):  # of a type that no model computes with
            if (array := array_of(value)) is not None:
                return array.copy()[()]
        if isinstance(old, dict) or hasattr(old, "__dict__"):  # a configuration
            restore(path, old if isinstance(old, dict) else vars(old), value.items or value.attributes, depth)
    return old


def to_torch(tensor: Tensor) -> torch.Tensor:
    array = tensor.load()
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("=")))
