"""What else a script's command line might have said, where the checkpoint does not record it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.fitting import other_cells
from edge_gru_export.readers.pytorch.from_source_file.script import Default

MAX_OTHERS = 4  # values that are tried for one option
_PATH = re.compile(r"[/\\]|\.[a-z]")


def rival_values(name: str, default: Default, trees: Sequence[ast.AST]) -> list[Any]:
    value, values = default.value, list(default.choices)
    if values:
        return [other for other in values if other != value]
    if isinstance(value, bool):
        values = [not value]
    elif isinstance(value, int | float):  # one of these passes a range's check, and 0 may switch it off
        values = [value + 1, value * 2 if isinstance(value, int) else value / 2, type(value)(0)]
    elif isinstance(value, list | tuple):
        values = [
            type(value)(item + 1 if isinstance(item, int | float) else item for item in value),
            value[:-1],
        ]
    elif value is None:
        values = [2] if default.kind in (int, float) else [*_words(name, value, trees)[: MAX_OTHERS - 1], 2]
    elif isinstance(value, str) and not _PATH.search(value):
        values = other_cells(value) or [*_words(name, value, trees)[: MAX_OTHERS - 1], f"not {value}"]
    return [other for index, other in enumerate(values) if other not in (value, *values[:index])]


def _words(name: str, default: str | None, trees: Sequence[ast.AST]) -> list[str]:
    """From the places that tell words apart: first those that mention the option or its default."""
    places = [place for tree in trees for place in _tests(tree)]
    places.sort(key=lambda place: not {name, default} & set().union(*map(syntax.words, place)))
    parts = (part for place in places for node in place for part in ast.walk(node))
    words = (part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str))
    return [word for word in dict.fromkeys(words) if word != default]


def _tests(tree: ast.AST) -> Iterator[list[ast.AST]]:
    """The expressions of each comparison, `match` and dict."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=ast.Name("__name__")):
                continue
            case ast.Compare():
                yield [node]
            case ast.Match():
                yield [node.subject, *(case.pattern for case in node.cases)]
            case ast.Dict():
                yield [*filter(None, node.keys)]
