"""The values that decide how a module is built: its arguments, and the globals that its code reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.interpreter import code_of
from edge_gru_export.readers.pytorch.from_source_file.memory import (
    ABSENT,
    WHOLE,
    Place,
    address,
    described,
    is_own,
    is_variables,
    members,
    one_of,
)
from edge_gru_export.readers.pytorch.from_source_file.recipe import ANY_LAYER, Recipe, recipe_of
from edge_gru_export.readers.pytorch.from_source_file.script import Script
from edge_gru_export.readers.pytorch.from_source_file.unknown import Needed, Unknown, guess

_PLAIN = (int, float, str, type(None), type, Unknown)
_MAX_LIST = 16  # the items of a longer one are data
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
    place: Place
    value: Any  # as the script has it


class ModuleSettings:
    """Builds the module with other values. Those that are in neither `fixed` nor `values` are unknown."""

    def __init__(self, recipe: Recipe, script: Script) -> None:
        self._recipe, self._script = recipe, script
        self._seen: set[int] = set()
        self.constants: list[Any] = []  # what the code reads besides the slots, such as arrays and functions
        # The constructor and forward() read a value at different times, so it has to hold from then on.
        self._writes = script.memory.writes_since(min(part.time for part in recipe.parts()))
        self._states, learned = syntax.states_and_learned(script.definitions)
        learned |= script.set_elsewhere()
        self.slots: dict[str, Slot] = {}  # by path, such as config.hidden_size
        found = [*self._recipe_slots(recipe, "")]
        changed = {} if script.shows_training() else dict(script.others.shared_changes())
        for path, slot in (slot for module in script.modules.values() for slot in self._members(module, "")):
            is_lost = (line := changed.get(name_of(path), "")) and not script.ignores(line)
            found.append((path, Slot(slot.place, Unknown(line=line)) if is_lost else slot))
        for path, slot in found:
            while path in self.slots:  # an argument and a global may share a name
                path += "'"
            self.slots[path] = slot
        self.values = {path: s.value for path, s in self.slots.items() if not isinstance(s.value, Unknown)}
        self.fixed: dict[str, Any] = {}  # by name: the user's word
        self.saved: Mapping[str, Any] = {}  # by name: for values that the script does not tell
        recipe.changes |= {(ANY_LAYER, (name, False)): Unknown(line=line) for name, line in learned.items()}
        self.idle: dict[str, Any] = dict(_IDLE)
        run = [
            each
            for each in syntax.methods(filter(syntax.is_network, script.definitions))
            if each.name != "__init__"
        ]
        if not any(re.search(_PADDING_ID, word.lower()) for each in run for word in syntax.words(each)):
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
            slot.place.put(find(path))
        return self._recipe.build(partial(self._settle, guessing))

    def doubt(self, path: str, choices: Iterable[Any]) -> None:
        del self.values[path]
        self.saved = {name: value for name, value in self.saved.items() if name != name_of(path)}
        self.slots[path] = Slot(self.slots[path].place, Unknown(choices=choices))

    def choices(self, path: str) -> list[Any]:
        slot = self.slots.get(path)
        choices = slot.value._choices if slot and isinstance(slot.value, Unknown) else ()
        return [choice for choice in choices if recipe_of(choice) or not isinstance(choice, Unknown)]

    def _find(self, values: dict[str, Any], guessing: bool, path: str) -> Any:
        name, find = name_of(path), partial(self._find, values, guessing)
        if name in self.fixed:
            return chosen(self.fixed[name], self.choices(path))
        if path not in values:
            idle = _by_name(self.idle, name)
            if name in self.saved or idle is not None:
                return chosen(self.saved.get(name, idle), self.choices(path))
            if not guessing:
                lost = self.slots[path].value if path in self.slots else None
                line, failure = (lost._line, lost._failure) if isinstance(lost, Unknown) else ("", "")
                unknown = Unknown(path, line or self._recipe.line, failure, self.choices(path))
                unknown._find = find
                unknown._is_plain_value = not any(f"{path}." in key or f"({path})" in key for key in values)
                return unknown
            values[path] = next(iter(self.choices(path)), _by_name(_FIRST_GUESSES, name, _FIRST_SIZE))
        is_open = path not in self.values and type(values[path]) is int
        return guess(values[path], path, find) if is_open and guessing else values[path]

    def _settle(self, guessing: bool, name: str, value: Any) -> Any:
        """The value for an attribute that the script changes."""
        value = self._script.memory.seen(value)
        if not isinstance(value, Unknown):
            return self.fixed.get(name, value)
        if name in self.fixed or name in self.saved:
            return chosen({**self.saved, **self.fixed}[name], value._choices)
        if guessing or name in self._states or is_idle(name) or self._script.ignores(value._line):
            return ABSENT
        unknown = Unknown(name, value._line, choices=value._choices if name else ())
        if not name:
            raise Needed(unknown)
        return unknown

    def _recipe_slots(self, recipe: Recipe, prefix: str) -> Iterator[tuple[str, Slot]]:
        for place in members(recipe.arguments):
            yield from self._slots(prefix + place.key, place)
        for index, value in enumerate((*recipe.extra, *recipe.changes.values())):
            if (part := recipe_of(value)) and part is not recipe:
                yield from self._recipe_slots(part, f"{prefix}{index}.")

    def _slots(self, path: str, place: Place) -> Iterator[tuple[str, Slot]]:
        writes = self._writes.get(address(place), [])
        olds = [write.old for write in writes if write.old is not ABSENT or not is_variables(place.holder)]
        value = self._script.memory.seen(place.get())
        if olds:
            value = one_of([*olds, value], writes[-1].line)
        if changes := self._writes.get(address(Place(value, WHOLE))):
            value = Unknown(line=changes[-1].line)
        is_import = isinstance(value, Unknown) and value._failure and value._name
        if isinstance(value, _PLAIN) and not (is_own(value) or is_import or recipe_of(value)):
            if not isinstance(place.holder, tuple):
                yield path, Slot(place, value)
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            self.constants.append(value)
            part = recipe_of(value)
            yield from self._recipe_slots(part, f"{path}.") if part else self._members(value, f"{path}.")

    def _members(self, holder: Any, prefix: str) -> Iterator[tuple[str, Slot]]:
        places = [*members(holder)]
        if is_own(type(holder)):  # a configuration may leave its values to its class
            places += [
                place for place in members(type(holder)) if place.key not in getattr(holder, "__dict__", ())
            ]
        for place in places:
            is_short_list = isinstance(holder, list | tuple) and len(holder) <= _MAX_LIST
            has_changed = (
                address(place) in self._writes or self._script.memory.seen(place.get()) is not place.get()
            )
            is_data = not (isinstance(holder, type) or is_variables(place.holder))
            if is_short_list or place.key in self._script.needed or (has_changed and is_data):
                yield from self._slots(f"{prefix}{place.key}", place)


def spelled(value: Any) -> Any:
    """How --model-args gives it."""
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, list | tuple):
        return [*map(spelled, value)]
    return code.line if (code := code_of(value)) else getattr(value, "__name__", None) or described(value)


def chosen(given: Any, choices: Iterable[Any]) -> Any:
    return next((choice for choice in choices if isinstance(given, str) and spelled(choice) == given), given)


def name_of(path: str) -> str:
    """What --model-args calls a setting."""
    path = path.replace("'", "")
    return path if path.endswith(")") or (path[-1].isdigit() and "." in path) else path.rpartition(".")[2]


def is_idle(name: str) -> bool:
    return _by_name(_IDLE, name) is not None


def _by_name(table: Mapping[str, Any], name: str, default: Any = None) -> Any:
    return next((value for pattern, value in table.items() if re.search(pattern, name.lower())), default)
