"""Fills the templates, and turns names and numbers into C."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import jinja2

from edge_gru_export.bundle.targets import TEMPLATES
from edge_gru_kernels.errors import EdgeGruError

Fields = Mapping[str, Any]

_LONGEST_NAME = 48
# NAME.h must not hide a header of the C library, nor NAME_load be one of the runtime's functions.
_RESERVED = re.compile(
    r"egru(_.*)?|std(align|arg|atomic|bit|bool|def|int|io|lib|noreturn)|strings?|alloca|assert|complex|ctype"
    r"|endian|errno|fcntl|features|fenv|float|inttypes|limits|locale|malloc|math|memory|newlib|pthread|sched"
    r"|setjmp|signal|threads|time|unistd|wchar|wctype",
    re.IGNORECASE,
)


def render(template: str, fields: Fields) -> str:
    return _templates().get_template(f"{template}.in").render(fields)


@cache
def _templates() -> jinja2.Environment:
    """Nothing is escaped: a user's text gets in only as a `c_name`, or through `in_comment`."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(in_comment=in_comment, initializer=initializer, hexadecimal=hexadecimal)
    return templates


def is_c_name(name: str) -> bool:
    fits = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and len(name) <= _LONGEST_NAME
    return bool(fits) and not _RESERVED.fullmatch(name)


def c_name(given: str | None, stem: str) -> str:
    """The prefix of a model's files and functions: the one given, or else one like its file's."""
    if given is None:
        name = "_".join(re.findall(r"[A-Za-z0-9]+", stem))[: _LONGEST_NAME - len("model_")]
        return name if is_c_name(name) else f"model_{name}".rstrip("_")
    if not is_c_name(given):
        raise EdgeGruError(
            f"{given!r} cannot name a model in C. Give --name up to {_LONGEST_NAME} ASCII letters, digits "
            "and underscores that begin with a letter, and are neither egru nor a C header's name."
        )
    return given


def in_comment(text: str) -> str:
    return re.sub(r"[^\w .,:-]", "_", text[:_LONGEST_NAME], flags=re.ASCII)


def initializer(items: Iterable[object], columns: int = 8) -> str:
    """The lines between an array's braces."""
    words = [f"{item}," for item in items]
    lines = (" ".join(words[start : start + columns]) for start in range(0, len(words), columns))
    return textwrap.indent("\n".join(lines), "    ")


def hexadecimal(data: bytes) -> str:
    """Little-endian words, as an initializer."""
    return initializer(f"{word:#010x}" for word in memoryview(data).cast("I"))
