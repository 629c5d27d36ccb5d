"""A call that builds a module, kept so that it can be made with other sizes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from edge_gru_export.readers.pytorch.from_source_file.unknown import Unknown
from edge_gru_export.readers.pytorch.nested import mapped

KEEPS_MODULE = ("to", "cuda", "cpu", "float", "double", "half", "train", "eval")
_TENSORS = ("weight", "bias", "data", "grad", "requires_grad", "running_")  # the checkpoint settles these


@dataclass(frozen=True)
class _Item:
    key: object


Route = tuple[str | _Item, ...]  # from a module to one of its members, by attributes and items


@dataclass(eq=False)
class Recipe:
    maker: Callable[..., Any]
    arguments: dict[str, Any]  # by name, defaults included; any that the maker takes as **kwargs too
    extra: tuple[Any, ...] = ()  # what it takes as *args
    changes: dict[Route, Any] = field(default_factory=dict)  # made by the script afterwards

    def build(self) -> Any:
        arguments, extra, changes = mapped(_built, (self.arguments, self.extra, self.changes))
        leading = [
            arguments.pop(parameter.name)
            for parameter in inspect.signature(self.maker).parameters.values()
            if parameter.kind < parameter.VAR_POSITIONAL
        ]
        module = self.maker(*leading, *extra, **arguments)
        for (*route, last), value in changes.items():
            owner = reduce(_member, route, module)
            if isinstance(last, _Item):
                owner[last.key] = value
            else:
                setattr(owner, last, value)
        return module


class Pending:
    """What a script holds in place of a module that it would have built."""

    def __init__(self, recipe: Recipe) -> None:
        vars(self)["recipe"] = recipe

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self if name in KEEPS_MODULE else _Part(self.recipe, (name,))

    def __setattr__(self, name: str, value: Any) -> None:
        self.recipe.changes[(name,)] = value


class _Part(Unknown):
    """A member of a Pending, which the script may change, as in `model.head[1].pool = "mean"`."""

    def __init__(self, recipe: Recipe, route: Route) -> None:
        super().__init__()
        self._recipe, self._route = recipe, route

    def __getattr__(self, key: str) -> Any:
        is_part = not key.startswith(("_", *_TENSORS))
        return _Part(self._recipe, (*self._route, key)) if is_part else super().__getattr__(key)

    def __getitem__(self, key: object) -> Any:
        is_part = isinstance(key, int | str)
        return _Part(self._recipe, (*self._route, _Item(key))) if is_part else super().__getitem__(key)

    def __setattr__(self, key: str, value: Any) -> None:
        if key.startswith("_"):
            super().__setattr__(key, value)
        elif not key.startswith(_TENSORS):
            self._change(key, value)

    def __setitem__(self, key: object, value: Any) -> None:
        if isinstance(key, int | str):
            self._change(_Item(key), value)

    def _change(self, step: str | _Item, value: Any) -> None:
        if isinstance(value, Unknown):  # such as a shared layer, whose weights the checkpoint has twice
            self._recipe.changes.pop((*self._route, step), None)
        else:
            self._recipe.changes[(*self._route, step)] = value


def recipe_for(maker: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Recipe:
    signature = inspect.signature(maker)
    bound = signature.bind_partial(*args, **kwargs)
    bound.apply_defaults()
    recipe = Recipe(maker, {})
    for name, parameter in signature.parameters.items():
        value = bound.arguments.get(name, Unknown())
        if parameter.kind is parameter.VAR_POSITIONAL:
            recipe.extra = value
        else:
            recipe.arguments |= value if parameter.kind is parameter.VAR_KEYWORD else {name: value}
    return recipe


def common(recipes: Sequence[Recipe]) -> Recipe:
    """Where a script builds the class in several ways, the checkpoint has to tell which is meant."""
    last = recipes[-1]
    for name in last.arguments:
        values = {described(value): value for r in recipes for value in [r.arguments.get(name, Unknown())]}
        if len(values) > 1:
            known = tuple(value for value in values.values() if not isinstance(value, Unknown))
            last.arguments[name] = Unknown(choices=known)
    return last


def described(value: Any) -> str:
    if isinstance(value, Pending):
        recipe = value.recipe
        return repr(
            (recipe.maker.__name__, mapped(described, (recipe.arguments, recipe.extra, recipe.changes)))
        )
    return repr(getattr(value, "__dict__", value) if " object at " in repr(value) else value)


def _built(value: Any) -> Any:
    return value.recipe.build() if isinstance(value, Pending) else value


def _member(owner: Any, step: str | _Item) -> Any:
    return owner[step.key] if isinstance(step, _Item) else getattr(owner, step)
