"""Puts what a source leaves open to a user who is there to answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import get_args

from edge_gru_export.source import Layout
from edge_gru_export.undecided import Choice, Undecided, Way, as_flags

# Given a question and its answers, returns the index of the user's choice.
Ask = Callable[[str, Sequence[str]], int]

_FOLLOW = "Follow a class that has its layers? That runs the imports and definitions of its file."
_LAYOUTS = (
    "(batch, time, features), as with batch_first=True: --layout batch-first",
    "(time, batch, features), which is PyTorch's default: --layout time-first",
)


def answer(undecided: Undecided, ask: Ask, has_expected: bool) -> Choice | None:
    """None if no answer is right. Classes are offered first, as they leave nothing else to ask."""
    classes = [way for way in undecided.ways if "model" in way.options]
    others = [way for way in undecided.ways if way not in classes]
    if followed := _pick(ask, f"{undecided.problem}\n{_FOLLOW}", classes, "No"):
        return followed
    question = undecided.question if classes else f"{undecided.problem}\n{undecided.question}"
    # The ways carry a guess at the layout, unless `expected` has narrowed them.
    if has_expected or not any("layout" in way.options for way in others):
        return _pick(ask, question, others, "None of these")
    bare = [Way(way.label, {k: v for k, v in way.options.items() if k != "layout"}) for way in others]
    chosen = _pick(ask, question, bare, "None of these")
    return chosen and {**chosen, "layout": get_args(Layout)[ask("What shape is its input?", _LAYOUTS)]}


def _pick(ask: Ask, question: str, ways: Sequence[Way], otherwise: str) -> Choice | None:
    if not ways:
        return None
    place = ask(question, [*(f"{way.label}: {as_flags(way.options)}" for way in ways), otherwise])
    return ways[place].options if place < len(ways) else None
