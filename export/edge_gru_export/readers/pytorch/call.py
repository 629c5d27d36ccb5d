"""What a rule for a PyTorch function is given, and how rules are registered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from edge_gru_export.tracing import Run
from edge_gru_export.tracing.rolling import Roller


@dataclass(frozen=True)
class Call:
    """A rule takes this, then the function's own arguments, with tensors as Symbolic or NumPy arrays."""

    function: str  # without the underscores of in-place and special methods
    layer: str  # the owner of the weights, or else the module that is running
    result: Any  # what PyTorch gave
    from_floats: bool  # whether the first argument was a floating-point tensor
    roller: Roller

    @property
    def run(self) -> Run:
        return self.roller.run


Rule = TypeVar("Rule", bound=Callable[..., Any])


class Rules(dict[str, Callable[..., Any]]):
    def __call__(self, *functions: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(functions, rule))
            return rule

        return register


def spread(values: tuple[Any, ...], *named: Any) -> list[int]:
    """The sizes or axes of f(1, 2), f((1, 2)) and f(dims=(1, 2)) alike."""
    given = values or named
    return [int(value) for value in (given[0] if isinstance(given[0], list | tuple) else given)]
