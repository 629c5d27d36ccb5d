"""What reading, writing and giving away a value do to a script's modules and configurations.

One rule holds throughout: what code that does not run may have changed is unknown from then on.
"""

from __future__ import annotations

import re
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from edge_gru_export.readers.pytorch.from_source_file.memory import (
    ABSENT,
    WHOLE,
    Place,
    ScriptMemory,
    is_mutable,
    is_own,
    members,
    one_of,
)
from edge_gru_export.readers.pytorch.from_source_file.recipe import ANY_LAYER, MayBeChanged, Member, Recipe
from edge_gru_export.readers.pytorch.from_source_file.unknown import FAILURES, Unknown

_ONLY_FOR_TRAINING = ("requires_grad", "grad", "training")


class Effects(ScriptMemory):
    def __init__(self) -> None:
        super().__init__()
        self.recipes: list[Recipe] = []
        self.unseen = Recipe(nn.Module, {})  # takes the changes to a module whose building was not seen
        self.patches: list[str] = []  # the lines that change how a library's layers work
        self.network_members: set[str] = set()  # the attributes that the networks' classes set
        self.gaps = 0  # how often something did not run, or failed

    def any_layer(self) -> Member:
        """What an unknown object may be."""
        return Member([*self.recipes, self.unseen], (ANY_LAYER,))

    def member(self, owner: Any, key: Any, is_item: bool) -> Any:
        if isinstance(owner, Member):
            step = (key, is_item) if isinstance(key, int | str) and key != "__dict__" else ANY_LAYER
            return Member(owner._recipes, (*owner._route, step), self.line)
        if isinstance(owner, Unknown):
            modules = [choice for choice in owner._choices if isinstance(choice, Member)]  # or wraps them
            if not modules and not is_item and isinstance(key, str) and key in self.network_members:
                return self.member(self.any_layer(), key, False)
            held = [
                self.member(each, key, is_item) for each in (*modules, *filter(is_mutable, owner._choices))
            ]
            return Unknown(
                owner._name,
                failure=owner._failure,
                choices=[*held, *modules][:64],
                is_familiar=owner._is_familiar,
            )
        if isinstance(key, Unknown):
            return Unknown(choices=[place.get() for place in members(owner)] if is_item else ())
        try:
            return owner[key] if is_item else getattr(owner, key)
        except FAILURES:
            return Unknown()

    def set_member(self, owner: Any, key: Any, is_item: bool, value: Any) -> None:
        name = key if isinstance(key, str) and not is_item else ""
        if name in _ONLY_FOR_TRAINING:
            return
        if isinstance(owner, Member):
            if isinstance(key, int | str) and name != "data":
                self._change(self.member(owner, key, is_item), value)
            else:
                self.give_away(owner)
        elif isinstance(owner, Unknown):
            with self.perhaps():
                for choice in owner._choices:
                    self.set_member(choice, key, is_item, value)
            is_argument = any(owner is each for recipe in self.recipes for each in recipe.arguments.values())
            if isinstance(key, Unknown) and isinstance(value, nn.Module):
                self.give_away(self.any_layer())
            if name and not owner._choices and not is_argument:
                self._change(self.member(self.any_layer(), key, False), Unknown(line=self.line))
        elif is_mutable(owner):
            try:
                hash(key)  # fails for an unknown key, and for a slice
                self.write(Place(owner, key, is_item), value)
            except FAILURES:
                self.lose(owner)
            if isinstance(owner, nn.Module) or (is_item and not isinstance(owner, dict | list)):
                self.note(owner, WHOLE)
        elif isinstance(key, Unknown) or (
            name not in ("load", "save") and callable(getattr(owner, name, None))
        ):
            # A library is left as it is, which does no harm for such as torch.backends.cudnn.benchmark.
            library = getattr(owner, "__name__" if isinstance(owner, ModuleType) else "__module__", "")
            self.patches += [self.line] * bool(re.match(r"(torch|numpy|math)\b", library))

    def _change(self, member: Member, value: Any) -> None:
        if isinstance(value, Member) and (value._recipes, value._route) == (member._recipes, member._route):
            return
        for recipe in member._recipes:
            place = Place(recipe.changes, member._route)
            old = place.get()
            if not isinstance(value, MayBeChanged):
                # The weights may have been saved before this change, or between two.
                is_late = old is not ABSENT or recipe.is_saved or ANY_LAYER in member._route
                self.write(place, one_of([old, value], self.line) if is_late else value)
            elif old is ABSENT or (isinstance(old, MayBeChanged) and old._keeps_data):
                place.put(value)
            elif not isinstance(old, Unknown) or (isinstance(old, Member) and not old._route):
                self.give_away(old, keeps_data=value._keeps_data)

    def give_away(self, given: Any, keeps_modules: bool = False, keeps_data: bool = False) -> None:
        """To code that does not run, and that may change all but what it is known to keep."""
        for value in given._choices if type(given) is Unknown else [given]:
            if isinstance(value, Member) and not keeps_modules:
                self._change(value, MayBeChanged(self.line, keeps_data))
            is_kept = keeps_modules if isinstance(value, nn.Module) else keeps_data
            if is_mutable(value) and not (is_kept or is_function(value)):
                self.lose(value)


def is_function(value: object) -> bool:
    return isinstance(value, FunctionType | MethodType | partial) and is_own(getattr(value, "func", value))


def within(given: Any) -> list[Any]:
    """A value, and all that can be reached from it."""
    found, left = {}, [given]
    while left:
        if id(value := left.pop()) not in found:
            found[id(value)] = value
            if isinstance(value, Unknown):
                left += value._choices
            elif not isinstance(value, type | ModuleType | nn.Module):
                left += [place.get() for place in members(value)]
    return [*found.values()]
