"""A module that a script builds: the call and what it then does to the result, to redo with other sizes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from edge_gru_export.readers.pytorch.from_source_file.memory import (
    ABSENT,
    Place,
    described,
    is_mutable,
    is_own,
)
from edge_gru_export.readers.pytorch.from_source_file.unknown import Unknown
from edge_gru_export.readers.pytorch.nested import leaves, mapped

Access = tuple[Any, bool]  # a key, and whether it is an item's or an attribute's
Route = tuple[Access, ...]  # from a module to one of its members
ANY_LAYER: Access = (..., True)


class MayBeChanged(Unknown):
    """Stands among a recipe's changes for a member that was given to code that does not run."""

    def __init__(self, line: str, keeps_data: bool) -> None:
        super().__init__(line=line)
        self._keeps_data = keeps_data  # that code is known to leave arrays and lists alone


@dataclass(eq=False)
class Recipe:
    maker: Callable[..., Any]
    arguments: dict[str, Any]  # by name, defaults included; any that the maker takes as **kwargs too
    extra: tuple[Any, ...] = ()  # what it takes as *args
    line: str = ""
    time: int = 0  # the length of the memory's log at the call
    changes: dict[Route, Any] = field(default_factory=dict)
    is_saved: bool = False

    def parts(self) -> Iterator[Recipe]:
        """This one, and those of the modules that go into it."""
        yield self
        for value in leaves((self.arguments, self.extra, self.changes)):
            if (part := recipe_of(value)) and part is not self:
                yield from part.parts()

    def build(self, settle: Callable[[str, Any], Any]) -> Any:
        """`settle` is given each change's name and value, and gives the value to use, or ABSENT."""

        def built(value: Any) -> Any:
            return part.build(settle) if (part := recipe_of(value)) else value

        arguments, extra = mapped(built, (self.arguments, self.extra))
        parameters = inspect.signature(self.maker).parameters.values()
        leading = [arguments.pop(each.name) for each in parameters if each.kind < each.VAR_POSITIONAL]
        module = self.maker(*leading, *extra, **arguments)
        if not isinstance(module, nn.Module):
            return module
        for route, value in self.changes.items():
            if isinstance(value, Member) and value._recipes == (self,):  # such as a layer that is shared
                value = next((place.get() for place, _ in _places(module, value._route)), value)
            for place, name in list(_places(module, route)):
                _change(module, place, name, mapped(built, value), settle)
        return module


class Member(Unknown):
    """What a script holds in place of a module that it would have built, or of a member of one."""

    def __init__(self, recipes: Sequence[Recipe], route: Route = (), line: str = "") -> None:
        super().__init__(line=line)
        self._recipes, self._route = tuple(recipes), route

    def _described(self, read: Container[str] | None) -> str:
        recipe = recipe_of(self)
        return (
            described([recipe.maker, recipe.arguments, recipe.extra, recipe.changes], read) if recipe else "?"
        )


def recipe_of(value: object) -> Recipe | None:
    return value._recipes[0] if isinstance(value, Member) and not value._route else None


def _places(module: nn.Module, route: Route) -> Iterator[tuple[Place, str]]:
    """Where a route ends, or meets a tensor, each with the name of the nearest attribute."""
    places = [(Place([module], 0), "")]
    for step in route:
        further = []
        for place, name in places:
            value = place.get()
            if step == ANY_LAYER and isinstance(value, nn.Module):
                further += [(Place([layer], 0), name) for layer in value.modules()]
            elif step == ANY_LAYER or isinstance(value, torch.Tensor) or _unwraps(value, step):
                further.append((place, name))
            elif value is not ABSENT and (step[1] or ANY_LAYER not in route or hasattr(value, step[0])):
                further.append((Place(value, *step), step[0] if isinstance(step[0], str) else name))
        places = further
    yield from places


def _unwraps(value: object, step: tuple[Any, bool]) -> bool:
    """The script's DataParallel and torch.compile are left out, so their member is the module itself."""
    return isinstance(value, nn.Module) and step[0] in ("module", "_orig_mod") and not hasattr(value, step[0])


def _change(
    module: nn.Module, place: Place, name: str, value: Any, settle: Callable[[str, Any], Any]
) -> None:
    old = place.get()
    is_tensor, is_layer = isinstance(old, torch.Tensor), isinstance(old, nn.Module)
    if is_tensor and value is not None and any(old is t for t in module.state_dict(keep_vars=True).values()):
        return  # the checkpoint settles it
    if (
        name == "bias"
        and isinstance(value, Unknown)
        and isinstance(old, bool | None)
        and not is_own(type(place.holder))
    ):
        return  # whether one of PyTorch's layers has a bias shows in the checkpoint too
    is_exposed = is_mutable(old) and not callable(old)
    if isinstance(value, MayBeChanged) and not is_layer and (value._keeps_data or not is_exposed):
        return
    if isinstance(value, Member) and isinstance(old, nn.Embedding | nn.Linear):
        return  # shared with another module, so the checkpoint has its weights twice
    if isinstance(value, Unknown) and (is_layer or (callable(old) and not isinstance(old, Unknown))):
        name = ""  # no value could stand for it
    if (value := settle(name, value)) is not ABSENT:
        place.put(torch.tensor(value).to(old) if is_tensor and isinstance(value, list) else value)


def bound(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    default: Callable[[str, Any], Any] | None = None,
) -> Recipe:
    """`default` stands between a parameter and its default, where not all of the call is known."""
    signature = inspect.signature(function)
    given = signature.bind_partial(*args, **kwargs).arguments
    recipe = Recipe(function, {})
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            recipe.extra = given.get(name, ())
        elif parameter.kind is parameter.VAR_KEYWORD:
            recipe.arguments |= given.get(name, {})
        elif name in given or parameter.default is parameter.empty:
            recipe.arguments[name] = given.get(name, Unknown())
        else:
            recipe.arguments[name] = default(name, parameter.default) if default else parameter.default
    return recipe
