"""Time bases. Values on one clock have the same number of steps, and can be combined step by step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np


@dataclass(frozen=True)
class InputClock:
    """As many steps as the caller gives. Inputs that name the same clock must be equally long."""

    name: str = "time"
    required: int = 0  # the only length that the model is defined for, if there is one


@dataclass(frozen=True)
class FixedClock:
    steps: int


@dataclass(frozen=True)
class ResampledClock:
    """(parent's length + grow) // stride steps, and at most `limit` if that is set. Empty stays empty."""

    parent: Clock
    grow: int
    stride: int
    limit: int = 0
    late: int = 0  # tells apart clocks of one length that a stream serves this many steps later


@dataclass(frozen=True)
class ExpandedClock:
    """parent's length * stride + grow steps. Empty stays empty."""

    parent: Clock
    stride: int
    grow: int = 0
    as_input: bool = False  # a whole sequence is cut or padded to its input's length


@dataclass(frozen=True)
class SequenceClock:
    """One vector for the whole sequence, such as a last step or a mean."""


Clock = InputClock | FixedClock | ResampledClock | ExpandedClock | SequenceClock
DerivedClock = ResampledClock | ExpandedClock
PER_SEQUENCE = SequenceClock()


def is_sequence(clock: Clock | None) -> bool:
    return clock not in (None, PER_SEQUENCE)


def root_of(clock: Clock | None) -> Clock | None:
    return root_of(clock.parent) if isinstance(clock, DerivedClock) else clock


def length_on(clock: Clock | None, given: Callable[[InputClock], Any]) -> Any:
    """How many steps the clock has, from how many the inputs are `given`: numbers, or arrays of them."""
    match clock:
        case InputClock():
            return given(clock)
        case ResampledClock():
            parent = length_on(clock.parent, given)
            steps = np.maximum((parent + clock.grow) // clock.stride, 0) * (parent > 0)
            return np.minimum(steps, clock.limit) if clock.limit else steps
        case ExpandedClock(as_input=False):
            parent = length_on(clock.parent, given)
            return np.maximum(parent * clock.stride + clock.grow, 0) * (parent > 0)
    return clock.steps if isinstance(clock, FixedClock) else 1


def period_of(clock: Clock | None) -> Fraction:
    """How many of its root's steps pass for each of its own."""
    if not isinstance(clock, DerivedClock):
        return Fraction(1)
    return period_of(clock.parent) * Fraction(clock.stride) ** (-1 if isinstance(clock, ExpandedClock) else 1)
