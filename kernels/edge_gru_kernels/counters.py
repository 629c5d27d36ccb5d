"""Keeps an LSTM that counts up and down short of where its c stops, since it would come back too early."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_gru_kernels.arrays import as_inputs, as_numbers
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import Port
from edge_gru_kernels.rate_stream import RateStream
from edge_gru_kernels.runner import Runner
from edge_gru_kernels.runtime import Runtime
from edge_gru_kernels.states import State
from edge_gru_kernels.stream import Stream

LARGEST_COUNT = 2**16


def _require_room(state: State, steps: int) -> None:
    """A cell moves by at most 1 in a step."""
    parts = () if state is None else state if isinstance(state, tuple | list) else (state,)
    count = max((float(np.abs(as_numbers(part, "state")).max(initial=0)) for part in parts), default=0)
    if count + steps > LARGEST_COUNT:
        raise EdgeGruError(
            f"A cell of this model's LSTM counts up and down, and edge-gru counts to {LARGEST_COUNT:,}. "
            f"From {count:,.0f}, {steps:,} more step(s) could pass that. Feed a stream shorter pieces, or "
            "start again from a fresh state."
        )


def _steps(x: Any, ports: Sequence[Port], runtime: Runtime) -> int:
    """The most that a cell can take, which for a signal is one for each hop."""
    arrays = zip(ports, as_inputs(x, tuple(ports)), strict=True)
    given = max(len(array) if array.ndim == 1 else port.sizes(array.shape)[1] for port, array in arrays)
    return -(-given // int(runtime.manifest.get("frame_hop") or 1))


class CounterRunner(Runner):
    def __init__(self, runtime: Runtime, inputs: Sequence[Port], inner: Runner) -> None:
        self._runtime, self._inputs, self._inner = runtime, tuple(inputs), inner

    def run(self, x: Any, lengths: Any, threads: int) -> Any:
        _require_room(None, _steps(x, self._inputs, self._runtime))
        return self._inner.run(x, lengths, threads)

    def resume(
        self, x: Any, lengths: Any, threads: int, state: State, exact: bool = True
    ) -> tuple[Any, State]:
        _require_room(state, _steps(x, self._inputs, self._runtime))
        return self._inner.resume(x, lengths, threads, state, exact)


class CounterStream(Stream):
    def step(self, frame: Any, out: Any = None) -> Any:
        _require_room(self._states.read(True), 1)
        return super().step(frame, out)

    def feed(self, chunk: Any, lengths: Any = None) -> Any:
        _require_room(self._states.read(True), _steps(chunk, self.model.inputs, self.model.runtime))
        return super().feed(chunk, lengths)


class CounterRateStream(CounterStream, RateStream):
    pass
