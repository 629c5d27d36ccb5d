"""Sends a script's imports of the project's own files to the interpreter, since those may train too."""

from __future__ import annotations

import builtins
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_PARENTS = 3  # scripts add their parents to sys.path, or are run from there


class ProjectImports:
    def __init__(self, script: Path, load: Callable[[Path], ModuleType]) -> None:
        self._roots = [*script.parents[:_PARENTS], Path.cwd()]
        self._load = load

    def add_root(self, folder: str) -> None:
        self._roots.append((self._roots[0] / folder).resolve())

    def is_at_hand(self, name: str) -> bool:
        """Whether importing this costs next to nothing."""
        top = name.partition(".")[0]
        return name in sys.modules or top in sys.stdlib_module_names or bool(self._find(top))

    def is_own(self, name: str) -> bool:
        return bool(self._find(name.partition(".")[0]))

    def import_(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top, *rest = name.split(".")
        if level and globals:
            place, rest = Path(globals["__file__"]).parents[level - 1], [top, *rest] if name else []
        elif found := self._find(top):
            place = found
        else:
            return builtins.__import__(name, None, None, fromlist or ())
        first = module = self._load(place)
        for part in rest:
            if not (child := _member(place, part)):
                raise ModuleNotFoundError(f"No module named '{name}'")
            vars(module).setdefault(part, self._load(child))
            place, module = child, self._load(child)
        for part in fromlist or ():
            if part not in vars(module) and (child := _member(place, part)):
                setattr(module, part, self._load(child))
        return module if fromlist else first

    def _find(self, top: str) -> Path | None:
        if not top or top.startswith("edge_gru") or top == "__future__":
            return None
        near = next(filter(None, (_member(root, top) for root in self._roots)), None)
        if near is None or (near.parent == self._roots[0] and source_of(near).exists()):
            return near
        installed = importlib.util.find_spec(top)
        origin = installed and installed.origin
        return near if not origin or Path(origin).resolve() == source_of(near) else None


def source_of(place: Path) -> Path:
    return place / "__init__.py" if place.is_dir() else place


def _member(folder: Path, name: str) -> Path | None:
    """A package, a module, or a folder without __init__.py: Python's own order."""
    package, file = folder / name, folder / f"{name}.py"
    if file.is_file() and not (package / "__init__.py").is_file():
        return file
    return package if package.is_dir() else None
