"""How a reader says that a source leaves something open, and what would settle it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from edge_gru_kernels.errors import EdgeGruError

if TYPE_CHECKING:  # every command imports this module, and the graph is slow to import
    from edge_gru_export.source import Source

Choice = Mapping[str, Any]  # fields of ReadOptions, which take the place of the user's


@dataclass(frozen=True)
class Way:
    """An answer to offer the user."""

    label: str
    options: Choice


@dataclass(frozen=True)
class TrialAnswer:
    """An answer to try on the data's `expected`, and what reading with it gives."""

    options: Choice
    source: Source


def as_flags(options: Choice) -> str:
    """As a shell takes them."""
    words = []
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}", value if isinstance(value, str) else json.dumps(value)]
    return shlex.join(words)


class Undecided(EdgeGruError):
    """The export goes on only if the user picks one of `ways`, or `expected` one of `candidates`."""

    def __init__(
        self,
        problem: str,
        ways: Sequence[Way] = (),
        candidates: Sequence[TrialAnswer] = (),  # plainest first
        question: str = "Which is it?",
        advice: str = "",  # what to do if none of the ways is right
        spell: Callable[[Choice], str] = as_flags,
    ) -> None:
        self.problem, self.ways, self.candidates = problem, ways, candidates
        self.question, self.advice = question, advice
        width = max((len(way.label) + 1 for way in ways), default=0)
        listed = [f"  {way.label + ':':<{width}}  {spell(way.options)}" for way in ways]
        super().__init__("\n".join([problem, *listed, advice]).rstrip())

    def among(self, candidates: Sequence[TrialAnswer]) -> Undecided:
        return Undecided(self.problem, self.ways, candidates, self.question, self.advice)

    def spelled(self, spell: Callable[[Choice], str]) -> Undecided:
        """With each way as the command or the call to paste."""
        return Undecided(self.problem, self.ways, (), self.question, self.advice, spell)
