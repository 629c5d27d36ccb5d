"""Finds how a script builds the module that --model names, and builds it at the checkpoint's sizes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import FunctionType
from typing import Any

from torch import nn

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.interpreter import ScriptCall, code_of
from edge_gru_export.readers.pytorch.from_source_file.library_calls import ACCELERATOR_WORDS, HAS_ACCELERATOR
from edge_gru_export.readers.pytorch.from_source_file.memory import ABSENT, described, is_own, one_of
from edge_gru_export.readers.pytorch.from_source_file.recipe import (
    MayBeChanged,
    Member,
    Recipe,
    recipe_of,
)
from edge_gru_export.readers.pytorch.from_source_file.script import (
    AS_NAMED,
    CELLS_AS_RUN,
    IGNORE_LINES,
    Script,
)
from edge_gru_export.readers.pytorch.from_source_file.settings import ModuleSettings, chosen, name_of
from edge_gru_export.readers.pytorch.from_source_file.unknown import Needed, Unknown
from edge_gru_export.readers.state_dict.keys import listed
from edge_gru_export.source import ReadOptions
from edge_gru_kernels.errors import EdgeGruError


class CannotBuild(EdgeGruError):
    """The module's constructor fails with these values."""


class _JsonObject(dict[str, Any]):
    """For constructors that expect a dict or a namespace."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


class ModuleBuilder:
    """Raises Needed for a value that nothing tells; with no name, for a line that may change the module."""

    def __init__(self, script: Script, options: ReadOptions, saved: Mapping[str, Any]) -> None:
        """`saved` has the checkpoint's hyperparameters."""
        self.script, self._model = script, options.model
        self._file, _, self._name = str(options.model).rpartition(":")
        self._named = dict(options.model_args) if isinstance(options.model_args, Mapping) else {}
        self._recipe = self._find_recipe(vars(script.load(Path(self._file).resolve())))
        self.named = self._named or self._by_name(options.model_args)
        self._has_accelerator = script.has_accelerator() if script.needed & ACCELERATOR_WORDS else None
        self.settings = self._settings(saved)
        for line in script.memory.patches:
            if not script.ignores(line):
                raise Needed(Unknown(line=line))
        used = syntax.reached({part.maker.__name__ for part in self._recipe.parts()}, script.definitions)
        for path in self.settings.slots:
            if name_of(path) in used | {"forward"}:
                self._definition(name_of(path), self.settings.choices(path))

    def fingerprint(self, values: Mapping[str, Any]) -> str:
        """Two readings of the script that agree in this give the same module."""
        read = None if self.script.needed & {"vars", "__dict__", "asdict", "getattr"} else self.script.needed
        return described(
            [Member([self._recipe]), self.settings.constants, dict(values), self._has_accelerator], read
        )

    def build(self, values: dict[str, Any]) -> nn.Module:
        try:
            module = self.settings.build(values)
        except (Exception, SystemExit) as error:  # the constructor is the user's code
            unset = {name_of(path) for path in self.settings.slots if path not in values} - {*self.named}
            hint = f" These have no value: {listed(sorted(map(repr, unset)))}." * bool(unset)
            raise CannotBuild(
                f"Building {self._model} failed with {type(error).__name__}: {error}.{hint} Give its "
                "arguments with --model-args JSON, or export the live module with edge_gru.export()."
            ) from error
        if not isinstance(module, nn.Module):
            raise CannotBuild(
                f"{self._model} gives a {type(module).__name__}. Name one that gives an nn.Module."
            )
        return module

    def note(self, values: Mapping[str, Any]) -> str:
        shown = ", ".join(
            f"{key}={value!r}" if isinstance(value, int | float | str | None) else f"{key}=..."
            for key, value in self._recipe.arguments.items()
        )
        own = self.settings.values
        fitted = [
            f"{name_of(path)}={v!r}"
            for path, v in values.items()
            if own.get(path) is not v and own.get(path) != v
        ]
        return f"Built as {self._name}({shown})." + f" The checkpoint's shapes gave {listed(fitted)}." * bool(
            fitted
        )

    def _find_recipe(self, names: dict[str, Any]) -> Recipe:
        script, name = self.script, self._name
        target = script.memory.seen(names.get(name))
        kinds = target._choices if type(target) is Unknown else (target,)
        parts = [part for each in kinds if (part := recipe_of(each))]
        if len(parts) == len(kinds) and len({described(part.maker) for part in parts}) == 1:
            return _merged(parts)
        if isinstance(target, nn.Module):
            return Recipe(lambda: target, {}, time=len(script.memory.log))
        self._check_target(target, names)
        for value in [*names.values()]:  # a launcher may be all that calls the function that matters
            code = code_of(value) if isinstance(value, FunctionType) and value is not target else None
            if code and not script.builds_target() and name in syntax.words(code.node):
                script.call(ScriptCall(value, is_whole=False), code.scope)
        recipes = [each for each in script.memory.recipes if script.is_target(each) or each.maker is target]
        maker = names[name] = self._definition(name, [*(recipe.maker for recipe in recipes), *kinds])
        recipes = [recipe for recipe in recipes if described(recipe.maker) == described(maker)]
        if not recipes:  # the call is elsewhere, and nothing says that it kept the defaults
            recipe = script.recipe_for(ScriptCall(maker, is_whole=False))
            return replace(recipe, time=len(script.memory.log), changes=script.memory.unseen.changes)
        recipe = replace(_merged(recipes), maker=maker)
        is_self_test = "__main__" in script.words and not script.words & {
            *syntax.TRAINS_OR_SAVES,
            "load_state_dict",
        }
        for key, value in recipe.arguments.items():
            if is_self_test and isinstance(value, int | float | str | None):
                recipe.arguments[key] = script.default(key, value)
        return recipe

    def _check_target(self, target: Any, names: Mapping[str, Any]) -> None:
        name, file = self._name, self._file
        if isinstance(target, Unknown) and not (target._choices and all(map(code_of, target._choices))):
            cause = target._failure or f"{target._line} is not valid Python, or needs code that is not run"
            raise EdgeGruError(
                f"'{name}' in {file} cannot be had: {cause}. Mend that, or give the module's class."
            )
        if not callable(target):
            classes = {
                key: value for key, value in names.items() if isinstance(value, type) and is_own(value)
            }
            found = [key for key, value in classes.items() if issubclass(value, nn.Module)]
            remedy = f"Give one of: {listed(found)}" if found else "Give the file that has the module's class"
            raise EdgeGruError(f"{file} defines no class or function '{name}'. {remedy}.")
        functions = [each for each in self.script.definitions if isinstance(each, syntax.FunctionNode)]
        if isinstance(target, FunctionType) and syntax.TRAINS_OR_SAVES & syntax.reached([name], functions):
            raise EdgeGruError(
                f"{name}() in {file} trains or saves, so it is not called. Give --model the module's class."
            )

    def _definition(self, name: str, kinds: Sequence[Any]) -> Any:
        """Of a class or function that may be defined more than once."""
        distinct = [*{described(kind): kind for kind in kinds}.values()]
        if len(distinct) < 2 or not all(map(code_of, distinct)):
            return kinds[-1] if kinds else None
        if not code_of(kind := chosen(self._named.get(name), distinct)):
            raise Needed(Unknown(name, choices=distinct))
        return kind

    def _by_name(self, given: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
        if len(given) > len(self._recipe.arguments):
            signature = inspect.signature(self._recipe.maker)
            raise EdgeGruError(f"--model-args has {len(given)} values, but {self._model} takes {signature}.")
        return dict(zip(self._recipe.arguments, given, strict=False))

    def _settings(self, saved: Mapping[str, Any]) -> ModuleSettings:
        recipe, script, signature = self._recipe, self.script, inspect.signature(self._recipe.maker)
        given = {key: _JsonObject(v) if isinstance(v, dict) else v for key, v in self.named.items()}
        # The script has had the values of its own options, and may have computed arguments from them.
        options = script.defaults.keys() & self._named if script.builds_target() else set()
        fixed = {
            key: value
            for key, value in given.items()
            if key not in {*options, IGNORE_LINES, HAS_ACCELERATOR, CELLS_AS_RUN, AS_NAMED}
        }
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        for key in fixed:
            old = recipe.arguments.get(key, ABSENT)
            if not isinstance(old, Unknown) and (old is not ABSENT or (takes_any and key != self._name)):
                recipe.arguments[key] = Unknown()
        settings = ModuleSettings(recipe, script)
        settings.fixed, settings.saved = fixed, {**saved, **given}
        for path, value in list(settings.values.items()):
            name = name_of(path)
            recorded = value if name in options else saved.get(name, value)
            if (
                recorded is not value
                and (value is None or type(recorded) is type(value))
                and recorded != value
            ):
                settings.values[path] = recorded
                if (
                    name in script.defaults and script.builds_target()
                ):  # it may be the option's, or the argument's
                    settings.doubt(path, [value, recorded])
        known = {*map(name_of, settings.slots), *script.words, self._name}
        if stray := [key for key in fixed if key.isidentifier() and key not in known]:
            raise EdgeGruError(f"--model-args has {listed(stray)}, but {self._model} takes {signature}.")
        return settings


def _merged(recipes: Sequence[Recipe]) -> Recipe:
    """Where a script builds the class in several ways, the checkpoint has to tell which is meant."""
    last = recipes[-1]

    def merged(part: Callable[[Recipe], dict[Any, Any]]) -> dict[Any, Any]:
        found = {}
        for key in dict.fromkeys(key for recipe in recipes for key in part(recipe)):
            values = [part(recipe).get(key, ABSENT) for recipe in recipes]
            passed = [value for value in values if isinstance(value, MayBeChanged)]
            is_only_passed = all(value is ABSENT or isinstance(value, MayBeChanged) for value in values)
            lines = [value._line for value in values if isinstance(value, Unknown) and value._line]
            found[key] = (
                min(passed, key=lambda value: value._keeps_data)
                if is_only_passed
                else one_of(values, [last.line, *lines][-1])
            )
        return found

    last.arguments, last.changes = merged(lambda each: each.arguments), merged(lambda each: each.changes)
    extras = one_of([recipe.extra for recipe in recipes], last.line)
    last.extra, last.time = (extras,) if isinstance(extras, Unknown) else extras, recipes[0].time
    return last
