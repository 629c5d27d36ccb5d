"""What a running function of the user's has at hand, and where it may cut a Python list short."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from edge_gru_export.tracing.checking import SHORT

_SLICES = ("BINARY_SLICE", "STORE_SLICE")  # from Python 3.12
_SUBSCRIPTS = ("BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR", "BINARY_OP")
_CUTTING_NAMES = {"slice", "islice", "deque", "map"}


def at_hand(frame: FrameType) -> Iterator[tuple[dict[Any, Any], Any, Any]]:
    """Each value that the function's words lead to, as in self.config["keep"], after its holder and key."""
    code = frame.f_code
    words = [*code.co_names, *(word for word in code.co_consts if isinstance(word, str))]
    own = dict(enumerate([*_constants(code), *frame.f_locals.values()]))
    left: list[tuple[dict[Any, Any], list[Any]]] = [(own, [*own]), (frame.f_globals, words)]
    opened = set()
    while left:
        holder, keys = left.pop()
        for key in (key for key in keys if key in holder):
            yield holder, key, (value := holder[key])
            if id(value) not in opened:
                opened.add(id(value))
                left += _members(value, words)


@lru_cache(maxsize=1024)
def _constants(code: CodeType) -> list[Any]:
    """From Python 3.14, a small number is part of its instruction, and a slice may be one constant."""
    small = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_SMALL_INT"]
    parts = [part for each in code.co_consts for part in (each if type(each) is tuple else [each])]
    bounds = [bound for part in parts if type(part) is slice for bound in (part.start, part.stop)]
    return [*code.co_consts, *small, *bounds]


def functions_of(frame: FrameType) -> set[FunctionType]:
    """The running function, where it is a method or its caller has it at hand."""
    kinds = type(frame.f_locals.get("self")).__mro__
    near = [vars(kind).get(frame.f_code.co_name) for kind in kinds]
    near += [value for *_, value in at_hand(frame.f_back or frame)]
    functions = (
        each.__func__ if isinstance(each, MethodType | staticmethod | classmethod) else each for each in near
    )
    return {each for each in functions if type(each) is FunctionType and each.__code__ is frame.f_code}


def _members(value: Any, words: list[str]) -> Iterator[tuple[dict[Any, Any], list[Any]]]:
    """What cannot be written to, such as a class or a tuple, comes as a copy."""
    if isinstance(value, dict):
        yield value, words
    elif isinstance(value, list | tuple):
        yield dict(enumerate(value[:SHORT])), [*range(SHORT)]
    elif not (isinstance(value, ModuleType) and value.__name__.partition(".")[0] in ("torch", "numpy")):
        attributes = getattr(value, "__dict__", {})
        yield attributes if isinstance(attributes, dict) else dict(attributes), words
        yield (
            {
                key: item
                for kind in type(value).__mro__[::-1]
                for key, item in vars(kind).items()
                if key in words
            },
            words,
        )
        if isinstance(attributes.get("_modules"), dict):
            yield attributes["_modules"], words


@lru_cache(maxsize=1024)
def cuts(code: CodeType) -> list[range]:
    """The offsets of each slice that a list could take, unless its bounds are small constants.

    An empty range stands for a function that cuts, or for an import, whose functions go unwatched.
    """
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    found = [range(0) for step in steps if step.opname == "IMPORT_NAME"]
    found += [range(0) for _ in _CUTTING_NAMES.intersection(code.co_names)]
    for place, (step, following) in enumerate(itertools.pairwise(steps)):
        before = steps[place - 1]
        if step.opname in _SLICES:
            bounds = [*map(_constant, steps[place - 2 : place])]
        elif step.opname in _SUBSCRIPTS and before.opname == "BUILD_SLICE":
            bounds = [*map(_constant, steps[place - 1 - before.argval : place - 1])]
        elif step.opname in _SUBSCRIPTS and isinstance(before.argval, slice):  # from Python 3.14
            bounds = [before.argval.start, before.argval.stop]
        else:
            continue
        if not all(bound is None or (isinstance(bound, int) and abs(bound) < SHORT) for bound in bounds):
            found.append(range(step.offset, following.offset))
    return found


def _constant(step: dis.Instruction) -> object:
    return step.argval if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") else step


@lru_cache(maxsize=1024)
def has_leading_float(code: CodeType) -> bool:
    """As in 0.01 * steps, where the float computes the result and an int's class has no say."""
    return any(has_leading_float(each) for each in code.co_consts if type(each) is CodeType) or any(
        type(_constant(step)) is float
        and not following.opname.startswith(("BINARY_", "INPLACE_", "COMPARE_"))
        for step, following in itertools.pairwise(dis.get_instructions(code))
    )
