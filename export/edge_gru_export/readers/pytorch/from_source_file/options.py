"""What else a script's command line might have said, where the checkpoint does not record it."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Iterator
from typing import Any

from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.constants import default_of
from edge_gru_export.readers.pytorch.from_source_file.fitting import other_cells
from edge_gru_export.readers.pytorch.from_source_file.skimming import Skimmer

MAX_OTHERS = 4  # values that are tried for one option
_PATH = re.compile(r"[/\\]|\.[a-z]")


def other_values(option: argparse.Action, skimmer: Skimmer) -> list[Any]:
    default = default_of(option)
    values: list[Any] = []
    if option.choices:
        values = list(option.choices)
    elif isinstance(default, bool):
        values = [not default]
    elif isinstance(default, int | float):
        values = [default + 1, 0] if default == 1 else [default + 1]  # 1 may be a flag
    elif isinstance(default, list | tuple) and all(isinstance(item, int | float) for item in default):
        values = [type(default)(item + 1 for item in default)]
    elif default is None and option.type in (int, float):
        values = [option.type(2)]
    elif default is None:
        values = _words(option.dest, default, skimmer)
    elif isinstance(default, str) and not _PATH.search(default):
        words = [*_words(option.dest, default, skimmer)[: MAX_OTHERS - 1], f"not {default}"]
        values = other_cells(default) or words
    return [value for value in values if value != default][:MAX_OTHERS]


def _words(name: str, default: str | None, skimmer: Skimmer) -> list[str]:
    """From the places that tell words apart: first those that mention the option or its default."""
    places = [place for tree in skimmer.trees for place in _tests(tree)]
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
