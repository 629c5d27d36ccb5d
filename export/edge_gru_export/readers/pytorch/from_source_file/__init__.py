"""Builds the module that --model FILE.py:NAME names, without running the script that defines it."""

from __future__ import annotations

import inspect
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from edge_gru_export.readers.pytorch.copies import OnCpu
from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.constants import default_of
from edge_gru_export.readers.pytorch.from_source_file.fitting import Fitter, Shapes
from edge_gru_export.readers.pytorch.from_source_file.options import other_values
from edge_gru_export.readers.pytorch.from_source_file.recipe import (
    Pending,
    Recipe,
    common,
    described,
    recipe_for,
)
from edge_gru_export.readers.pytorch.from_source_file.settings import Settings, is_idle, name_of
from edge_gru_export.readers.pytorch.from_source_file.skimming import Skimmer
from edge_gru_export.readers.pytorch.from_source_file.unknown import Needed, Unknown
from edge_gru_export.readers.state_dict.keys import listed
from edge_gru_export.source import ReadOptions
from edge_gru_kernels.errors import EdgeGruError

_TRAINS_OR_SAVES = {"backward", "fit", "save", "save_file", "save_checkpoint"}


@dataclass(frozen=True)
class Built:
    module: nn.Module
    twin: nn.Module  # built again with other random numbers
    note: str
    # The script's command-line options that were taken at their defaults, each with other values.
    open_options: Iterator[tuple[str, Any, list[Any]]]


class _Options(dict[str, Any]):
    """A JSON object, for constructors that expect a dict or a namespace."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


@contextmanager
def build_module(
    options: ReadOptions,
    saved: Mapping[str, Any],
    shapes_of: Callable[[nn.Module], tuple[Shapes, Shapes]],
    stored: Shapes,
) -> Iterator[Built]:
    """`saved` has the checkpoint's hyperparameters; see Fitter for the rest. The module runs until exit."""
    file, _, name = str(options.model).rpartition(":")
    if not file or not name.isidentifier():
        raise EdgeGruError(
            f"--model is '{options.model}'. Give a file and a class in it, as in train.py:Net."
        )
    named = dict(options.model_args) if isinstance(options.model_args, Mapping) else {}
    script = Path(file).resolve()
    with closing(Skimmer(script, name, {**saved, **named})) as skimmer:
        try:
            with _contained():
                recipe = _recipe(skimmer, skimmer.load(script), file, name)
                open_options = _open_options(
                    skimmer, described(Pending(recipe)), script, name, {**saved, **named}
                )
                settings = _settings(skimmer, recipe, options, saved)
                values = Fitter(settings, shapes_of).fit(stored)
                module, twin = (_build(settings, values, options) for _ in range(2))
            yield Built(module, twin, _note(name, recipe, settings, values), open_options)
        except Needed as needed:
            raise _lacks(options, needed.unknown) from None


@contextmanager
def _contained() -> Iterator[None]:
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()), torch.random.fork_rng([]), OnCpu():
        warnings.simplefilter("ignore")
        yield


def _recipe(skimmer: Skimmer, script: ModuleType, file: str, name: str) -> Recipe:
    """How the script itself builds the module, where it does."""
    target = vars(script).get(name)
    if isinstance(target, Pending):
        return target.recipe  # type: ignore[no-any-return]
    if isinstance(target, nn.Module):
        return Recipe(lambda: target, {})
    if isinstance(target, Unknown):
        cause = target._cause or "it takes more than imports, definitions and constants"
        raise EdgeGruError(
            f"'{name}' in {file} cannot be had: {cause}. Mend that, or give the module's class."
        )
    if not callable(target):
        networks = [
            key
            for key, value in vars(script).items()
            if isinstance(value, type) and issubclass(value, nn.Module) and skimmer.is_own(value)
        ]
        remedy = (
            f"Give one of: {listed(networks)}" if networks else "Give the file that has the module's class"
        )
        raise EdgeGruError(f"{file} defines no class or function '{name}'. {remedy}.")
    functions = {
        value: definition
        for value in vars(script).values()
        if isinstance(value, FunctionType) and (definition := skimmer.definition(value))
    }
    if target in functions and _TRAINS_OR_SAVES & syntax.reached([name], functions.values()):
        raise EdgeGruError(
            f"{name}() in {file} trains or saves, so it is not called. Give --model the module's class."
        )
    for function, definition in functions.items():  # a launcher may be all that calls the one that matters
        if not any(r.maker is target for r in skimmer.recipes) and name in syntax.words(definition):
            skimmer.call(function, **({} if function is target else _doubted(function)))
    recipes = [recipe for recipe in skimmer.recipes if recipe.maker is target]
    if recipes:
        return common(recipes)
    recipe = recipe_for(target, (), {})
    if skimmer.uses_target:  # as in Net(**config): the defaults may not be what it was given
        recipe.arguments |= _doubted(target)
    return recipe


def _doubted(function: Callable[..., Any]) -> dict[str, Unknown]:
    """The plain defaults of a function whose call was not seen, which the checkpoint has to confirm."""
    defaults = recipe_for(function, (), {}).arguments
    return {
        key: Unknown(choices=(value,))
        for key, value in defaults.items()
        if isinstance(value, int | float | str)
    }


def _open_options(
    skimmer: Skimmer, usual: str, script: Path, name: str, told: Mapping[str, Any]
) -> Iterator[tuple[str, Any, list[Any]]]:
    """Those that reach the module: its code reads them, or its arguments change with them."""

    def reaches(key: str, value: Any) -> bool:
        with _contained(), closing(Skimmer(script, name, {**told, key: value})) as again:
            try:
                changed = described(Pending(_recipe(again, again.load(script), str(script), name))) != usual
            except (EdgeGruError, Needed):
                changed = True
        is_dropped = _builds(skimmer, name) and not _builds(again, name)  # the value picks another network
        return (changed or key in skimmer.needed) and not is_dropped

    for key, option in skimmer.options.items():
        others = [] if key in told or is_idle(key) else other_values(option, skimmer)
        others = [value for value in others if reaches(key, value)]
        if others:
            yield key, default_of(option), others


def _builds(skimmer: Skimmer, name: str) -> bool:
    return any(recipe.maker.__name__ == name for recipe in skimmer.recipes)


def _settings(skimmer: Skimmer, recipe: Recipe, options: ReadOptions, saved: Mapping[str, Any]) -> Settings:
    given, signature = options.model_args, inspect.signature(recipe.maker)
    if not isinstance(given, Mapping):
        if len(given) > len(recipe.arguments):
            raise EdgeGruError(
                f"--model-args has {len(given)} values, but {options.model} takes {signature}."
            )
        given = dict(zip(recipe.arguments, given, strict=False))
    given = {key: _Options(value) if isinstance(value, dict) else value for key, value in given.items()}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    recipe.arguments |= {key: Unknown() for key in given if takes_any or key in recipe.arguments}
    settings = Settings(recipe, skimmer)
    settings.fixed, settings.saved = given, saved
    for path, value in settings.values.items():
        recorded = saved.get(name_of(path), value)
        settings.values[path] = recorded if value is None or type(recorded) is type(value) else value
    known = {*map(name_of, settings.slots), *skimmer.words}
    if stray := [key for key in given if key.isidentifier() and key not in known]:
        raise EdgeGruError(f"--model-args has {listed(stray)}, but {options.model} takes {signature}.")
    return settings


def _build(settings: Settings, values: dict[str, Any], options: ReadOptions) -> nn.Module:
    try:
        module = settings.build(values)
    except (Exception, SystemExit) as error:  # the constructor is the user's code
        unset = [
            path for path in settings.slots if path not in values and name_of(path) not in settings.fixed
        ]
        hint = f" These have no value: {listed({repr(name_of(path)): 0 for path in unset})}." * bool(unset)
        raise EdgeGruError(
            f"Building {options.model} failed with {type(error).__name__}: {error}.{hint} Give its arguments "
            "with --model-args JSON, or export the live module with edge_gru.export(module, path)."
        ) from error
    if not isinstance(module, nn.Module):
        raise EdgeGruError(
            f"{options.model} gives a {type(module).__name__}. Name one that gives an nn.Module."
        )
    return module


def _lacks(options: ReadOptions, unknown: Unknown) -> EdgeGruError:
    name = name_of(unknown._name or "a value")
    if unknown._cause:
        return EdgeGruError(f"{options.model} needs '{name}', but {unknown._cause}. Install or mend it.")
    return EdgeGruError(
        f"{options.model} needs '{name}', which is not a constant of the script and does not show in the "
        f"""checkpoint. Give it, as in --model-args '{{"{name}": ...}}', or export the live module with """
        "edge_gru.export(module, path)."
    )


def _note(name: str, recipe: Recipe, settings: Settings, values: Mapping[str, Any]) -> str:
    """Arguments that leave no trace in the weights are the user's to check."""
    shown = ", ".join(
        f"{key}={value!r}" if isinstance(value, int | float | str | None) else f"{key}=..."
        for key, value in recipe.arguments.items()
    )
    fitted = [
        f"{name_of(path)}={value!r}" for path, value in values.items() if settings.values.get(path) != value
    ]
    return f"Built as {name}({shown})." + f" The checkpoint's shapes gave {listed(fitted)}." * bool(fitted)
