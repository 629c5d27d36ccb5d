"""The calls that may appear in a constant assignment, because they only compute a value."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import functools
import os.path
import pathlib
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from edge_gru_export.readers.pytorch.from_source_file.unknown import Unknown

# These only keep their arguments, which may therefore be unknown, or functions.
HOLDERS: tuple[Any, ...] = (
    *(dict, collections.OrderedDict, types.SimpleNamespace, argparse.Namespace, functools.partial),
    *(dataclasses.dataclass, dataclasses.field, collections.namedtuple, argparse.ArgumentParser),
)
_FUNCTIONS: tuple[Any, ...] = (
    *(abs, all, any, bool, enumerate, float, frozenset, getattr, hasattr, int, isinstance, len, list, max),
    *(min, pow, range, reversed, round, set, sorted, str, sum, tuple, vars, zip, chr, ord, divmod),
    *(pathlib.Path, os.path.join, os.path.dirname, os.path.abspath, dataclasses.asdict),
    *(np.array, np.asarray, np.arange, np.linspace, np.zeros, np.ones, np.float32, np.sqrt, np.log, np.prod),
    *(torch.tensor, torch.Tensor, torch.FloatTensor, torch.as_tensor, torch.from_numpy, torch.arange),
    *(torch.zeros, torch.ones, torch.eye, torch.linspace, torch.device),
)
_VALUES = (str, int, float, tuple, list, dict, set, frozenset)
_ARRAY_METHODS = ("to", "cuda", "cpu", "float", "astype", "view", "reshape", "unsqueeze", "tolist")
_PARSER_METHODS = ("add_argument", "add_argument_group", "add_mutually_exclusive_group", "set_defaults")
_PARSES = ("parse_args", "parse_known_args")
_NO_ACCELERATOR = (torch.cuda.is_available, torch.backends.mps.is_available, torch.cuda.device_count)


def is_one_of(function: object, functions: tuple[Any, ...]) -> bool:
    return any(function is other for other in functions)


def constant_call(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], settings: Mapping[str, Any]
) -> Any:
    """The call's result, or an Unknown where it is not made. `settings` stand for the command line."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if is_one_of(function, _NO_ACCELERATOR):
        return False
    if isinstance(owner, argparse.ArgumentParser) and name in _PARSES:
        parsed = _defaults(owner, settings)
        return parsed if name == "parse_args" else (parsed, [])
    if isinstance(owner, argparse._ActionsContainer) and name in _PARSER_METHODS:
        return function(*args, **kwargs)
    if is_one_of(function, HOLDERS):
        return function(*args, **kwargs)
    is_constant = (
        is_one_of(function, _FUNCTIONS)
        or getattr(function, "__module__", None) == "math"
        or (isinstance(owner, _VALUES) and isinstance(function, types.BuiltinMethodType))
        or (isinstance(owner, np.ndarray | torch.Tensor) and name in _ARRAY_METHODS)
    )
    if not is_constant:
        return Unknown()
    if any(isinstance(value, Unknown | types.FunctionType) for value in (*args, *kwargs.values())):
        raise ValueError("the arguments are not constants")
    return function(*args, **kwargs)


def command_line(function: object) -> list[argparse.Action]:
    """The options of the parser that this call would parse with."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    return _options(owner) if isinstance(owner, argparse.ArgumentParser) and name in _PARSES else []


def default_of(option: argparse.Action) -> Any:
    """Without parsing, which would exit on a required option and call each option's `type`."""
    value = Unknown() if option.required else option.default
    if isinstance(value, str) and not is_one_of(option.type, (None, str)):
        return option.type(value) if is_one_of(option.type, (int, float)) else Unknown()  # type: ignore[misc, operator]
    return value


def _options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [option for option in parser._actions if option.default is not argparse.SUPPRESS]


def _defaults(parser: argparse.ArgumentParser, settings: Mapping[str, Any]) -> argparse.Namespace:
    values = dict(parser._defaults)
    for option in _options(parser):
        values.setdefault(option.dest, default_of(option))
    return argparse.Namespace(**{name: settings.get(name, value) for name, value in values.items()})
