"""Collects a model's operations, with the scans and loops around them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock
from edge_gru_export.graph.nodes import Array
from edge_gru_export.writer.numbers import block_float
from edge_gru_export.writer.program import Operation, Parameter, Value
from edge_gru_kernels._native import lib

FROM_Q24, FROM_30_BITS = 9, 15  # the shifts that narrow such values to 16 bits
_OWN_LOOP = ("LSTM", "BAND_GRU", "RELU_GRU")


class Emitter:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._clock: Clock = PER_SEQUENCE
        self._own: set[Value] = set()  # made by the scan at hand
        self._loop_start: int | None = None

    @contextmanager
    def scan(self, clock: Clock, reverse: bool) -> Iterator[None]:
        self._clock, self._own = clock, set()
        start = len(self.operations)
        yield
        if count := len(self.operations) - start:
            parameters: dict[str, Parameter] = {"count": count, "clock": clock, "reverse": reverse}
            self.operations.insert(start, Operation("SCAN", parameters=parameters))

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Its operations advance together, a step at a time. Inside another, it adds nothing."""
        if self._loop_start is not None:
            yield
            return
        self._loop_start = len(self.operations)
        yield
        inside = self.operations[self._loop_start :]
        if len(inside) > 1 or inside[0].code not in _OWN_LOOP:
            self.operations.insert(self._loop_start, Operation("LOOP", parameters={"count": len(inside)}))
        self._loop_start = None

    def make(
        self, code: str, width: int, reads: tuple[Value, ...], narrowing: int = 0, /, **parameters: Parameter
    ) -> Value:
        out = Value(width, self._clock, narrowing)
        self._own.add(out)
        self.operations.append(Operation(code, out, reads, parameters))
        return out

    def act(self, code: str, value: Value, **parameters: Parameter) -> None:
        self.operations.append(Operation(code, None, (value,), parameters))

    def use(self, value: Value, width: int) -> Value:
        """The value in the scan at hand, spread to `width`."""
        value.owner.kept |= value.owner not in self._own
        return value if value.width == width else self.make("SPREAD", width, (value,))

    def constant(self, values: Array, width: int) -> Value:
        mantissas, exponent = block_float(np.broadcast_to(values, width))
        value = self.make("CONSTANT", width, (), mantissas_at=mantissas.tobytes(), exponent=exponent)
        if self._loop_start is not None:
            self.operations.insert(self._loop_start, self.operations.pop())
            self._loop_start += 1
        return value


def named(family: str, name: str) -> int:
    return int(getattr(lib, f"EGRU_{family}_{name.upper()}"))
