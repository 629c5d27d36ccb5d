"""Tensors inside the tuples, lists and dicts that forward() takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def leaves(value: Any) -> list[Any]:
    return [leaf for _, leaf in named_leaves(value)]


def named_leaves(value: Any, name: str = "") -> list[tuple[str, Any]]:
    """Each leaf, with the key or field that is nearest to it."""
    if is_dataclass(value) and not type(value).__module__.startswith("edge_gru"):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return [leaf for key, item in value.items() for leaf in named_leaves(item, str(key))]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in named_leaves(item, name)]
    return [(name, value)]


def mapped(function: Callable[[Any], Any], value: Any, whole: type | tuple[()] = ()) -> Any:
    """A container of the type `whole` counts as a leaf."""
    if isinstance(value, whole):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(function, item, whole) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(function, item, whole) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)
