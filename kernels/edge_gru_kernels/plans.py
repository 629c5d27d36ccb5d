"""Runs a model on arrays. All that depends only on their shapes is worked out once, as a Plan."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import FLOAT, aligned_bytes, as_whole_numbers
from edge_gru_kernels.calls import Call, edge_of, refusal
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.layouts import ShapeCheck
from edge_gru_kernels.ports import Port
from edge_gru_kernels.runtime import Runtime
from edge_gru_kernels.states import States, Words

_KEPT_PLANS, _KEPT_BYTES = 1024, 1 << 24
_empty, _from_buffer = np.empty, ffi.from_buffer


class Plan:
    """For one thread at a time."""

    def __init__(
        self,
        runtime: Runtime,
        ports: Sequence[Port],
        inputs: Sequence[NDArray[Any]],
        threads: int,
        ready: tuple[int, ...] = (),
    ) -> None:
        """`ports` are the inputs, then the outputs, whose steps a stream with rates gives as `ready`."""
        if not isinstance(threads, int | np.integer) or threads < 1:
            raise EdgeGruError(f"threads must be a whole number from 1, not {threads!r}.")
        self._runtime, self.batched = runtime, ports[0].is_batched(inputs[0])
        batches, steps = zip(
            *(port.sizes(x.shape) for port, x in zip(ports, inputs, strict=False)), strict=True
        )
        if len(set(batches)) > 1:
            raise EdgeGruError(f"The inputs hold {list(batches)} sequences. Give each the same number.")
        self.batch, self.steps = batches[0], steps[0]
        follows = [entry["follows"] for entry in runtime.manifest["outputs"][: len(runtime.outputs)]]
        steps += ready or tuple(
            runtime.output_steps(index, steps[given]) for index, given in enumerate(follows)
        )
        edges = [
            edge_of(port, self.batch, count, self.batched) for port, count in zip(ports, steps, strict=True)
        ]
        self._inputs, self._outputs = edges[: len(inputs)], edges[len(inputs) :]
        self._rearranges = any(edge.rearranged for edge in edges)
        parts = max(min(threads, self.batch), 1)
        cuts = [self.batch * part // parts for part in range(parts + 1)]
        self._calls = [Call(runtime, edges, first, end - first) for first, end in pairwise(cuts)]
        self.size = sum(call.size for call in self._calls)
        self.states: States | None = None
        self._run = lib.egru_feed if ready else lib.egru_run
        self._is_plain = len(edges) == 2 and parts == 1 and not self._rearranges
        self._source, self._target = self._calls[0].buffers[0], self._calls[0].buffers[-1]
        self._shape, self._c = edges[-1].shape, self._calls[0].c

    def settle(self, states: States | None, memory: NDArray[np.uint8]) -> None:
        """With `states`, runs go on from them; without, each begins afresh."""
        self.states = states
        starts = accumulate((call.size for call in self._calls), initial=0)
        for call, start in zip(self._calls, starts, strict=False):
            call.settle(states.words if states else None, memory[start:])

    def run(self, inputs: list[NDArray[Any]], lengths: Any) -> Any:
        """Returns an array, or a tuple where there are several outputs."""
        if self._is_plain and lengths is None:  # the usual call, in the fewest steps
            y = _empty(self._shape, FLOAT)
            self._source.data, self._target.data = _from_buffer(inputs[0]), _from_buffer(y)
            if status := self._run(self._c):
                raise refusal(self._runtime, status, self.steps)
            return y
        outputs = [_empty(edge.shape, FLOAT) for edge in self._outputs]
        if self._rearranges:
            inputs = [
                np.ascontiguousarray(edge.rearranged.to_rows(x)) if edge.rearranged else x
                for edge, x in zip(self._inputs, inputs, strict=True)
            ]
        self._call(inputs + outputs, None if lengths is None else as_lengths(lengths, self.batch))
        if self._rearranges:
            outputs = [
                np.ascontiguousarray(edge.rearranged.from_rows(y, self.batched)) if edge.rearranged else y
                for edge, y in zip(self._outputs, outputs, strict=True)
            ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def tap(self, inputs: list[NDArray[Any]], lengths: Any, value: int, rows: NDArray[np.float32]) -> None:
        """Fills `rows` with an inner value, in a plan of one thread."""
        _, steps, width = rows.shape
        buffer = ffi.new("egru_buffer *", (_from_buffer(rows), rows.nbytes, steps * width, width))
        self._c.tap, self._c.tap_value = buffer, value
        try:
            self.run(inputs, lengths)
        finally:
            self._c.tap = ffi.NULL

    def _call(self, arrays: list[NDArray[Any]], lengths: Words | None) -> None:
        try:
            for call in self._calls:
                call.point(arrays, lengths)
            status = self._run(self._c) if len(self._calls) == 1 else self._call_in_threads()
        finally:
            self._c.lengths = ffi.NULL
        if status:
            raise refusal(self._runtime, status, self.steps, lengths)

    def _call_in_threads(self) -> int:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(len(self._calls) - 1) as pool:
            others = [pool.submit(self._run, call.c) for call in self._calls[1:]]
            return int(max(self._run(self._c), *(other.result() for other in others)))


class Plans:
    """One thread's plans, which share their working memory."""

    def __init__(self, runtime: Runtime, ports: Sequence[Port], check: ShapeCheck | None = None) -> None:
        self._runtime, self._ports, self._check = runtime, ports, check
        self._plans: dict[Any, Plan] = {}
        self._memory = aligned_bytes(0)

    def find(self, inputs: list[NDArray[Any]], threads: int, ready: tuple[int, ...] = ()) -> Plan:
        key = (inputs[0].shape if len(inputs) == 1 else tuple(x.shape for x in inputs), threads, ready)
        try:
            return self._plans[key]
        except (KeyError, TypeError):
            pass
        if self._check:
            self._check(self._ports[0], inputs[0].shape)
        plan = Plan(self._runtime, self._ports, inputs, threads, ready)
        states = self.states_for(plan.batch)
        if plan.size + (states.words.nbytes if states else 0) > _KEPT_BYTES:
            plan.settle(states, aligned_bytes(plan.size))
            return plan
        if plan.size > len(self._memory) or len(self._plans) >= _KEPT_PLANS:
            self._plans.clear()
            self._memory = aligned_bytes(min(2 * plan.size, _KEPT_BYTES))
        plan.settle(states, self._memory)
        self._plans[key] = plan
        return plan

    def states_for(self, batch: int) -> States | None:
        """What a plan for `batch` sequences goes on from; None to begin afresh."""
        return None


def as_lengths(lengths: Any, batch: int) -> Words:
    counts = as_whole_numbers(lengths, "lengths", "numbers of steps")
    if counts.ndim > 1 or counts.size != batch:
        raise EdgeGruError(
            f"`lengths` has shape {counts.shape}. Give one length for each of the {batch} sequences."
        )
    return counts.reshape(batch)
