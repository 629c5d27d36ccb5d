"""Reads a pickle as plain data. Nothing that it names is imported or called: each object becomes a Stub.

PyTorch's `weights_only` loader refuses a checkpoint for any extra that it does not know, and cannot list
the classes of a module in the old format.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from edge_gru_export import limits

_MOST_ARGUMENTS = 16  # no call that matters has more
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_SEQUENCES = {
    "EMPTY_LIST",
    "EMPTY_TUPLE",
    "EMPTY_SET",
    "LIST",
    "TUPLE",
    "TUPLE1",
    "TUPLE2",
    "TUPLE3",
    "FROZENSET",
}


@dataclass(eq=False, repr=False)
class Stub:
    """A class or function by its dotted name, or the record of a call to one. Any mapping is one too."""

    origin: str
    args: list[Any] = field(default_factory=list)
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.origin.rpartition(".")[2]

    @property
    def attributes(self) -> dict[str, Any]:
        return items_of(self.state)


def items_of(value: object) -> dict[str, Any]:
    return value.items if isinstance(value, Stub) else {}


def unpickle(
    file: IO[bytes],
    persistent: Callable[[Any], object],
    called: Callable[[str], None],
    built: Callable[[Stub], None] = lambda _: None,
) -> Any:
    """The next object in `file`. Tuples and sets become lists, so that nothing nested is ever hashed.

    `persistent` resolves references to data outside the pickle, and `called` hears the name of each
    function that loading would have called. `built` sees each object that has just got its state, and may
    read what follows it in `file`. A malformed pickle raises ValueError or LookupError.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        if count > limits.MAX_PICKLE_STEPS:
            remedy = "Save the model's state dict alone."
            limits.check_limit("The checkpoint", count, limits.MAX_PICKLE_STEPS, "values or more", remedy)
        name = opcode.name
        if name == "MARK":
            marks.append(len(stack))
        elif name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[str(len(memo) if argument is None else argument)] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[str(argument)])
        elif name == "BINPERSID":
            stack.append(persistent(stack.pop()))
        elif name == "STOP":
            break
        else:
            taken = opcode.stack_before
            marked = pickletools.markobject in taken
            start = marks.pop() - taken.index(pickletools.markobject) if marked else len(stack) - len(taken)
            if start < 0:
                raise ValueError(f"{name} lacks its operands")
            operands = stack[start:]
            stack[start:] = [_apply(name, argument, operands, called)] * len(opcode.stack_after)
            if name == "BUILD":
                built(stack[-1])
    return stack.pop()


def _apply(name: str, argument: Any, operands: list[Any], called: Callable[[str], None]) -> Any:
    if name in _SEQUENCES:
        return operands
    match name, operands:
        case "GLOBAL", _:
            return Stub(argument.replace(" ", "."))
        case "STACK_GLOBAL", [str(module), str(attribute)]:
            return Stub(f"{module[:200]}.{attribute[:200]}")
        case (("REDUCE" | "NEWOBJ" | "NEWOBJ_EX"), [Stub(origin), list(args), *_]) | (
            "OBJ",
            [Stub(origin), *args],
        ):
            called(origin)
            return _construct(origin, args)
        case "INST", _:
            return _apply("OBJ", None, [Stub(argument.replace(" ", ".")), *operands], called)
        case "BUILD", [Stub() as target, state]:
            target.state = state
            return target
        case (("EMPTY_DICT" | "DICT"), _):
            return _set_items(Stub("builtins.dict"), operands)
        case (("SETITEM" | "SETITEMS"), [Stub() as target, *pairs]):
            return _set_items(target, pairs)
        case (("APPEND" | "APPENDS" | "ADDITEMS"), [list() | Stub() as target, *values]):
            (target.args if isinstance(target, Stub) else target).extend(values)
            return target
        case (("DUP" | "POP" | "POP_MARK" | "READONLY_BUFFER"), [first, *_]):
            return first
        case _, []:
            return _CONSTANTS.get(name, argument)
    raise ValueError(f"{name} has the wrong operands")


def _construct(origin: str, args: list[Any]) -> Stub:
    made = Stub(origin, args[:_MOST_ARGUMENTS])
    match origin, args:
        case "collections.OrderedDict", [list(pairs)]:  # as Python 2 saved it
            _set_items(made, [part for pair in pairs if isinstance(pair, list) for part in pair[:2]])
            pairs.clear()  # or one long list could be copied without end
    return made


def _set_items(target: Stub, flat: list[Any]) -> Stub:
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        target.items[str(key) if isinstance(key, str | int) else f"#{len(target.items)}"] = value
    return target
