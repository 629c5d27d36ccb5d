"""A model as the runtime's operations, before values have a place in scratch."""

from __future__ import annotations

from dataclasses import dataclass, field

from edge_gru_export.graph.clocks import Clock
from edge_gru_kernels.states import padded


@dataclass(eq=False)
class Value:
    width: int
    clock: Clock
    least_shift: int = 0  # that narrows it to 16 bits, where its format is known
    whole: Value | None = None  # the value whose storage this slice shares
    column: int = 0
    kept: bool = False  # for every step, since another scan reads it
    spare: int = 0  # words after it that its operation works in

    @property
    def owner(self) -> Value:
        return self.whole or self

    @property
    def stride(self) -> int:
        return padded(self.owner.width + self.owner.spare)

    def part(self, start: int, stop: int) -> Value:
        return Value(stop - start, self.clock, whole=self.owner, column=self.column + start)


# Bytes go into the DATA section, and so does a list, with each value as its number. The operation gets the
# offset.
Parameter = int | bytes | Clock | list[Value | int]


@dataclass(eq=False)
class Operation:
    code: str  # as in egru_code, without the prefix
    out: Value | None = None
    reads: tuple[Value, ...] = ()
    parameters: dict[str, Parameter] = field(default_factory=dict)  # named as in egru_parameters
    history: Operation | None = None  # the RETAIN that serves a window
