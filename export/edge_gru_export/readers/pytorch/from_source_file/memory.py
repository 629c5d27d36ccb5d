"""Logs what a script writes. That tells what a value was earlier, and what code that may not run changed."""

from __future__ import annotations

import argparse
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from edge_gru_export.readers.pytorch.from_source_file.unknown import Unknown

MODULE_PREFIX = "edge_gru_script."
_ADDRESS = re.compile(rf" at 0x\w+|{MODULE_PREFIX}\d+")
ABSENT = object()
WHOLE, CREATED = object(), object()  # in place of a key: a value was changed in place, or made
_MUTABLE = (dict, list, set, argparse.Namespace, SimpleNamespace, np.ndarray, torch.Tensor, torch.nn.Module)


class Variables(dict[str, Any]):
    """Those of a function's call, or of a class's body."""


@dataclass(frozen=True, eq=False)
class Place:
    holder: Any
    key: Any
    is_item: bool = True  # or else an attribute

    def get(self) -> Any:
        try:
            return self.holder[self.key] if self.is_item else getattr(self.holder, self.key)
        except (LookupError, AttributeError):
            return ABSENT

    def put(self, value: Any) -> None:
        if self.is_item:
            self.holder[self.key] = value
        else:
            setattr(self.holder, self.key, value)


@dataclass(frozen=True)
class Write:
    place: Place
    old: Any
    line: str


class ScriptMemory:
    def __init__(self) -> None:
        self.line = ""  # of the statement at hand
        self.log: list[Write] = []
        self._lost: dict[int, tuple[Any, Unknown]] = {}

    def write(self, place: Place, value: Any) -> None:
        old = place.get()
        place.put(value)
        self.log.append(Write(place, old, self.line))

    def note(self, holder: Any, event: object) -> None:
        self.log.append(Write(Place(holder, event), ABSENT, self.line))

    def lose(self, holder: Any, line: str = "") -> None:
        """From now on it reads as unknown, under any of its names."""
        if is_variables(holder) or isinstance(holder, type | ModuleType):  # code reads these directly
            for place in members(holder):
                if isinstance(old := place.get(), (int, float, str, tuple, type(None), *_MUTABLE)):
                    self.write(place, Unknown(line=line or self.line, choices=[old]))
        else:
            self._lost.setdefault(_identity(holder), (holder, Unknown(line=line or self.line)))

    def seen(self, value: Any) -> Any:
        lost = self._lost.get(_identity(value))
        return lost[1] if lost else value

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """Around code that may or may not have run."""
        start = len(self.log)
        try:
            yield
        finally:
            self.doubt_since(start)

    def doubt_since(self, start: int) -> None:
        """The writes since then may not have been made. That cannot matter to what was created since."""
        writes = self.log[start:]
        new = {_identity(write.place.holder) for write in writes if write.place.key is CREATED}
        for write in writes:
            place = write.place
            if _identity(place.holder) in new or (write.old is ABSENT and is_variables(place.holder)):
                continue
            is_longer = write.old is ABSENT and isinstance(place.key, int)  # as a vocabulary grows
            if place.key is WHOLE or is_longer:
                self.lose(place.holder, write.line)
            else:
                place.put(one_of([write.old, place.get()], write.line))

    def writes_since(self, start: int) -> dict[tuple[int, Any], list[Write]]:
        """By `address`."""
        found: dict[tuple[int, Any], list[Write]] = {}
        for write in self.log[start:]:
            found.setdefault(address(write.place), []).append(write)
        return found


def address(place: Place) -> tuple[int, Any]:
    return _identity(place.holder), place.key


def one_of(values: list[Any], line: str) -> Any:
    """The last value if all are alike. Otherwise it is unknown which holds."""

    def key(value: Any) -> tuple[str, bool]:
        return described(value), type(value) is Unknown and value._is_familiar

    if len(set(map(key, values))) == 1:
        return values[-1]
    each = (choice for v in values for choice in (v._choices or [v] if type(v) is Unknown else [v]))
    return Unknown(line=line, choices={key(v): v for v in each if v is not ABSENT}.values())


def described(value: Any, read: Container[str] | None = None, depth: int = 8) -> str:
    """Text that is the same for values that are alike, in this reading of the script and in another.

    Of an object's attributes, only those count that are `read`.
    """
    if isinstance(value, Unknown):
        return value._described(read)
    if isinstance(value, property | staticmethod | classmethod):
        value = value.fget if isinstance(value, property) else value.__func__
    if code := getattr(value, "__dict__", {}).get("__edge_gru_code__"):
        return str(code.text) + (described(code.enclosed(), read, depth - 1) if depth else "")
    if isinstance(value, np.ndarray | torch.Tensor):
        return repr(value.tolist())
    if depth and not isinstance(value, type | ModuleType) and (places := [*members(value)]):
        is_whole = read is None or isinstance(value, dict | list | tuple)
        parts = [
            (p.key, described(p.get(), read, depth - 1)) for p in places if is_whole or p.key in (read or ())
        ]
        return f"{type(value).__name__}({', '.join(f'{key}: {text}' for key, text in parts)})"
    return (
        _ADDRESS.sub("", repr(value))
        if isinstance(value, type) or not is_own(value)
        else type(value).__name__
    )


def members(holder: Any) -> Iterator[Place]:
    if isinstance(holder, list | tuple):
        yield from (Place(holder, index) for index in range(len(holder)))
    elif isinstance(holder, dict):
        yield from (Place(holder, key) for key in [*holder] if not str(key).startswith("__"))
    elif isinstance(holder, type) and is_own(holder):
        yield from (Place(holder, key, False) for key in [*vars(holder)] if not key.startswith("__"))
    elif isinstance(holder, argparse.Namespace | SimpleNamespace) or is_own(holder):
        yield from members(getattr(holder, "__dict__", {}))


def is_own(value: object) -> bool:
    """Whether this is one of the project's modules, classes or functions, or an object of such a class."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return isinstance(name, str) and name.startswith(MODULE_PREFIX)


def is_mutable(value: object) -> bool:
    return isinstance(value, (*_MUTABLE, argparse._ActionsContainer)) or is_own(value)


def is_variables(holder: object) -> bool:
    return isinstance(holder, Variables) or (isinstance(holder, dict) and "__builtins__" in holder)


def _identity(holder: Any) -> int:
    """An object and its vars() are one, as are an array and its views."""
    if type(holder) is torch.Tensor:
        return holder.untyped_storage().data_ptr()
    if isinstance(holder, np.ndarray) and holder.base is not None:
        return _identity(holder.base)
    has_vars = not isinstance(holder, dict | type) and type(holder).__dictoffset__
    return id(getattr(holder, "__dict__", holder) if has_vars else holder)
