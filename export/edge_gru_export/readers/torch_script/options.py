"""What else a script's command line might have said, where the checkpoint does not record it."""

from __future__ import annotations

import argparse
import ast
from collections.abc import Iterator
from typing import Any

from edge_gru_export.readers.torch_script.skimming import Skimmer

MAX_OTHERS = 4  # values that are tried for one option


def other_values(option: argparse.Action, skimmer: Skimmer) -> list[Any]:
    default = option.default
    values: list[Any] = []
    if option.choices:
        values = list(option.choices)
    elif isinstance(default, bool):
        values = [not default]
    elif isinstance(default, int | float):
        values = [default + 1]
    elif isinstance(default, str):
        values = list(dict.fromkeys(_compared_words(skimmer)))
        values = [*values[: MAX_OTHERS - 1], f"not {default}"] if values else []
    return [value for value in values if value != default][:MAX_OTHERS]


def _compared_words(skimmer: Skimmer) -> Iterator[str]:
    """As "mean" is in `if self.pool == "mean"`."""
    for node in (node for definition in skimmer.definitions for node in ast.walk(definition)):
        for part in ast.walk(node) if isinstance(node, ast.Compare | ast.MatchValue) else ():
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                yield part.value
