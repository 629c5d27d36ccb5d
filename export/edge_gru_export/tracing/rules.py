"""A reader's table of rules, which maps its framework's spellings to the operations of this package.

A rule is a function. Its parameters are the framework's, so a setting that it does not name is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from edge_gru_export.tracing.maths import logarithm, multiply, power, square_root
from edge_gru_export.tracing.refusals import Unsupported

Rule = Callable[..., Any]
_signature = cache(inspect.signature)
# Functions of one tensor that the frameworks spell alike.
COMMON_RULES: dict[str, Rule] = {
    "negative": lambda x: multiply(x, -1),
    "square": partial(power, exponent=2),
    "reciprocal": partial(power, exponent=-1),
    "sqrt": square_root,
    "rsqrt": partial(power, exponent=-0.5),
    "log": lambda x: logarithm(x),
    "log2": lambda x: logarithm(x, 2),
    "log10": lambda x: logarithm(x, 10),
    "log1p": lambda x: logarithm(x, plus=1),
}


def spellings(table: Mapping[str, Rule]) -> dict[str, Rule]:
    """Each key is one or more spellings, with spaces between them."""
    return {word: rule for words, rule in table.items() for word in words.split()}


def apply_rule(rule: Rule, args: Sequence[Any], settings: Mapping[str, Any], **context: Any) -> Any:
    """The rule also gets those of `context` that it names. An argument that is None takes its default."""
    parameters = _signature(rule).parameters
    takes_any = any(entry.kind is entry.VAR_KEYWORD for entry in parameters.values())
    if not takes_any and (unknown := [key for key in settings if key not in parameters]):
        raise Unsupported(f"has the setting {unknown[0]}")
    given = list(args)
    for place, entry in enumerate(list(parameters.values())[: len(given)]):
        if given[place] is None and entry.default is not entry.empty:
            given[place] = entry.default
    return rule(*given, **settings, **{key: value for key, value in context.items() if key in parameters})
