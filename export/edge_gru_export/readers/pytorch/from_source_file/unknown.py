"""Stands for a value that a script only has once it really runs, such as the size of its data."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any, NoReturn

from edge_gru_export.readers.pytorch.nested import leaves

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_SPREADS = ("call", "neg", "invert", "eq", "ne", "lt", "le", "gt", "ge", *_OPERATORS)
_DEMANDS = ("bool", "int", "float", "index", "iter", "hash", "str", "format", "array", "mro_entries")


class Needed(BaseException):
    """An Unknown was used. This passes the handlers that take any Exception for a wrong guess."""

    def __init__(self, unknown: Unknown) -> None:
        self.unknown = unknown


FAILURES = (Exception, Needed, SystemExit)  # of the user's code


class Members:
    """Makes `config.size`, `config["size"]` and `len(vocab)` settings of their own."""

    _name: str
    _find: Callable[[str], Any]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self._find(f"{self._name}.{key}")

    def __getitem__(self, key: object) -> Any:
        return self._find(f"{self._name}.{key}")

    def __len__(self) -> int:
        return int(self._find(f"len({self._name})"))

    def __deepcopy__(self, memo: object) -> Members:
        return self


class Unknown(Members):
    """What is computed from it is unknown too, and whatever needs its value raises Needed."""

    def __init__(
        self,
        name: str = "",
        line: str = "",
        failure: str = "",
        choices: Iterable[Any] = (),
        is_familiar: bool = False,
    ) -> None:
        self._name = name
        self._line = line  # where the script's value was lost
        self._failure = failure  # of the import or definition that should have given it
        self._choices = tuple(choices)  # values that it is known to have had, or may have
        self._is_familiar = is_familiar  # it comes from a well-known package
        self._find = lambda _: Unknown(name, line, failure, is_familiar=is_familiar)
        self._is_plain_value = True  # as against a configuration, whose members are found one by one

    def __repr__(self) -> str:
        return "?"

    def _described(self, read: Container[str] | None) -> str:
        return "?"

    @classmethod
    def __torch_function__(cls, func: object, types: object, args: Any = (), kwargs: Any = None) -> NoReturn:
        given = leaves((args, kwargs))
        raise Needed(next((value for value in given if isinstance(value, cls)), cls("a tensor's size")))


def compared(value: Any) -> Any:
    """Python offers no hook for `is None` or isinstance(), so the script's functions call this first."""
    if isinstance(value, Unknown) and value._is_plain_value:
        raise Needed(value)
    return value


class GuessedSize(int, Members):
    """A size to try, which also passes for the configuration or the data that sizes are taken from."""

    def __iter__(self) -> NoReturn:
        raise TypeError(f"'{self._name}' is not known to be a list")


def guess(value: int, name: str, find: Callable[[str], Any]) -> GuessedSize:
    made = GuessedSize(value)
    made._name, made._find = name, find
    return made


def _spread(self: Unknown, *args: object, **kwargs: object) -> Unknown:
    return Unknown(self._name, self._line, self._failure, is_familiar=self._is_familiar)


def _demand(self: Unknown, *args: object, **kwargs: object) -> NoReturn:
    raise Needed(self)


for _method in (*_SPREADS, *(f"r{operator}" for operator in _OPERATORS)):
    setattr(Unknown, f"__{_method}__", _spread)
for _method in _DEMANDS:
    setattr(Unknown, f"__{_method}__", _demand)
