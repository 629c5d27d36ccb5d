"""The values that decide how a module is built: its arguments, and the globals that its code reads."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.recipe import Pending, Recipe
from edge_gru_export.readers.pytorch.from_source_file.skimming import Skimmer
from edge_gru_export.readers.pytorch.from_source_file.unknown import Unknown, guess

_PLAIN = (int, float, str, type(None), type, Unknown)
# What inference does not depend on, by name.
_IDLE = {
    r"dropout|drop_?(p|prob|rate)$": 0.1,
    r"(^|_)device$": "cpu",
    r"cuda|gpu": False,
    r"^lr$|learning_rate|weight_decay": 0.001,
    r"^batch_?size$": 1,
}
_PADDING_ID = r"pad.*(id|ind|tok)"
_PRETRAINED = r"(emb.*|weights?_)matrix|emb.*(weights?|vectors)|pretrain|glove|^vectors$"
_LOSS_WEIGHTS = r"(class|pos|loss)_?weight|^weights?$"
_FIRST_GUESSES = {
    r"layers|depth|blocks|stacks|directions|heads?$": 1,
    r"bidir|(^|_)bi(_|$)|^(use|is|has)_|^bias$": False,
}
_FIRST_SIZE = 24  # has many divisors


@dataclass(frozen=True)
class Slot:
    path: str  # such as config.hidden_size
    value: Any  # as the script has it
    write: Callable[[Any], None]


class Settings:
    """Builds the module with other values. Those that are in neither `fixed` nor `values` are unknown."""

    def __init__(self, recipe: Recipe, skimmer: Skimmer) -> None:
        self._recipe, self._skimmer = recipe, skimmer
        self._seen: set[int] = set()
        self.slots: dict[str, Slot] = {}
        found = [*self._recipe_slots(recipe, "")]
        for module in skimmer.modules.values():
            found += self._members(module, "")
        for slot in found:  # an argument and a global may share a name
            path = next(p for p in (slot.path + "'" * n for n in range(len(found))) if p not in self.slots)
            self.slots[path] = slot
        self.values = {path: s.value for path, s in self.slots.items() if not isinstance(s.value, Unknown)}
        self.fixed: dict[str, Any] = {}  # by name: the user's word
        self.saved: Mapping[str, Any] = {}  # by name: what the checkpoint records
        self.idle: dict[str, Any] = dict(_IDLE)
        if not any(
            re.search(_PADDING_ID, word.lower()) for word in syntax.run_time_words(skimmer.definitions)
        ):
            self.idle[_PADDING_ID] = 0  # it only keeps a row of an embedding from being trained

    def use_blanks(
        self, stored: Mapping[str, tuple[int, ...]], blank: Callable[[tuple[int, ...]], Any]
    ) -> None:
        """Stands in for arrays from the data that the checkpoint then overwrites, such as a `mean`."""
        for key, shape in reversed(list(stored.items())):
            layer, _, own = key.lower().rpartition(".")
            if re.search("loss|criterion", layer):
                self.idle[_LOSS_WEIGHTS] = blank(shape)
            elif "emb" in layer and len(shape) == 2:
                self.idle[_PRETRAINED] = blank(shape)
            elif shape and not own.startswith(("weight", "bias", "running_")):
                self.idle[f"(^|_){re.escape(own.strip('_'))}$"] = blank(shape)

    def build(self, values: dict[str, Any], guessing: bool = False) -> Any:
        """When guessing, each unknown that is met is added to `values`."""
        find = partial(self._find, values, guessing)
        for path, slot in self.slots.items():
            slot.write(find(path))
        return self._recipe.build()

    def choices(self, path: str) -> tuple[Any, ...]:
        slot = self.slots.get(path)
        return slot.value._choices if slot and isinstance(slot.value, Unknown) else ()

    def _find(self, values: dict[str, Any], guessing: bool, path: str) -> Any:
        name, find = name_of(path), partial(self._find, values, guessing)
        if name in self.fixed:
            return self.fixed[name]
        if path not in values:
            idle = _by_name(self.idle, name)
            if name in self.saved or idle is not None:
                return self.saved.get(name, idle)
            if not guessing:
                cause = self.slots[path].value._cause if path in self.slots else ""
                return Unknown(path, cause, find=find)
            values[path] = next(iter(self.choices(path)), _by_name(_FIRST_GUESSES, name, _FIRST_SIZE))
        is_open = path not in self.values and type(values[path]) is int
        return guess(values[path], path, find) if is_open and guessing else values[path]

    def _recipe_slots(self, recipe: Recipe, prefix: str) -> Iterator[Slot]:
        for name, value in recipe.arguments.items():
            yield from self._slots(prefix + name, value, partial(recipe.arguments.__setitem__, name))
        for place, value in enumerate(recipe.extra):
            if isinstance(value, Pending):
                yield from self._recipe_slots(value.recipe, f"{prefix}{place}.")

    def _slots(self, path: str, value: Any, write: Callable[[Any], None]) -> Iterator[Slot]:
        if isinstance(value, _PLAIN) and not self._skimmer.is_own(value) and not _is_import(value):
            yield Slot(path, value, write)
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            if isinstance(value, Pending):
                yield from self._recipe_slots(value.recipe, f"{path}.")
            else:
                yield from self._members(value, f"{path}.")

    def _members(self, holder: Any, prefix: str) -> Iterator[Slot]:
        if isinstance(holder, list) and len(holder) <= 16:
            for place, value in enumerate(holder):
                yield from self._slots(f"{prefix}{place}", value, partial(holder.__setitem__, place))
            return
        if isinstance(holder, dict):
            items, write = holder, holder.__setitem__
        elif isinstance(holder, argparse.Namespace | SimpleNamespace) or self._skimmer.is_own(holder):
            self._seen.add(id(holder))
            is_plain = isinstance(holder, type | ModuleType)
            items = {**({} if is_plain else vars(type(holder))), **getattr(holder, "__dict__", {})}
            write = partial(setattr if is_plain else object.__setattr__, holder)
        else:
            return
        for key, value in list(items.items()):
            if key in self._skimmer.needed and not key.startswith("__"):
                yield from self._slots(prefix + key, value, partial(write, key))


def name_of(path: str) -> str:
    """What --model-args calls a setting."""
    path = path.replace("'", "")
    return path if path.endswith(")") or (path[-1].isdigit() and "." in path) else path.rpartition(".")[2]


def is_idle(name: str) -> bool:
    return _by_name(_IDLE, name) is not None


def _is_import(value: Any) -> bool:
    return isinstance(value, Unknown) and bool(value._cause) and bool(value._name)


def _by_name(table: Mapping[str, Any], name: str, default: Any = None) -> Any:
    return next((value for pattern, value in table.items() if re.search(pattern, name.lower())), default)
