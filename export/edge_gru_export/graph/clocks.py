"""Time bases. Values on one clock have the same number of steps, and can be combined step by step."""

from __future__ import annotations

from dataclasses import dataclass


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


@dataclass(frozen=True)
class SequenceClock:
    """One vector for the whole sequence, such as a last step or a mean."""


Clock = InputClock | FixedClock | ResampledClock | SequenceClock
PER_SEQUENCE = SequenceClock()


def is_sequence(clock: Clock | None) -> bool:
    return clock not in (None, PER_SEQUENCE)
