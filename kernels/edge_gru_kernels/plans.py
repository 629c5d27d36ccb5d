"""One trip into C. All that depends only on the inputs' shapes is worked out once, as a Plan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import FLOAT, aligned_bytes, as_whole_numbers
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Port
from edge_gru_kernels.runtime import Runtime, status_text
from edge_gru_kernels.states import Words

Shape = tuple[int, ...]
_KEPT_PLANS = 1024
_KEPT_WORKSPACE = 1 << 24  # bytes
_from_buffer = ffi.from_buffer


class Edge(NamedTuple):
    """How the runtime walks one contiguous array."""

    shape: Shape
    steps: int
    batch_stride: int
    step_stride: int
    rearranged: (
        Port | None
    )  # set where a step's features are not side by side, so the array is a copy as rows


def edge_of(port: Port, batch: int, steps: int, batched: bool) -> Edge:
    sizes = [batch if axis == BATCH else steps if axis == TIME else int(axis) for axis in port.axes]
    strides = {axis: math.prod(sizes[place + 1 :]) for place, axis in enumerate(port.axes)}
    last_named = max(place for place, axis in enumerate(port.axes) if isinstance(axis, str))
    if math.prod(sizes[last_named + 1 :]) != port.width:
        return Edge((batch, steps, port.width), steps, steps * port.width, port.width, port)
    shape = tuple(size for size, axis in zip(sizes, port.axes, strict=True) if batched or axis != BATCH)
    return Edge(shape, steps, strides[BATCH], strides.get(TIME, 0), None)


class Workspace:
    """Scratch, and state for calls that keep none."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.memory = _from_buffer(aligned_bytes(size))


class Call:
    """An egru_call for a run of a batch's sequences."""

    def __init__(self, runtime: Runtime, edges: Sequence[Edge], first: int, count: int) -> None:
        inputs = len(runtime.inputs)
        self.first = first
        self.skips = [first * edge.batch_stride * FLOAT.itemsize for edge in edges]
        self.all_buffers = ffi.new("egru_buffer[]", len(edges))
        self.buffers = list(self.all_buffers)
        for buffer, edge, skip in zip(self.buffers, edges, self.skips, strict=True):
            buffer.size = max(math.prod(edge.shape) * FLOAT.itemsize - skip, 0)
            buffer.batch_stride, buffer.step_stride, buffer.steps = (
                edge.batch_stride,
                edge.step_stride,
                edge.steps,
            )
        self.c = ffi.new(
            "egru_call *",
            (
                runtime.handle,
                self.all_buffers,
                self.all_buffers + inputs,
                inputs,
                len(runtime.outputs),
                count,
            ),
        )
        longest = max(
            (edge.steps for edge, port in zip(edges, runtime.inputs, strict=False) if port.is_sequence),
            default=0,
        )
        self.c.scratch_size = self.scratch_size = runtime.scratch_size(count, longest)
        self.tile_state_size = runtime.state_size(min(count, lib.EGRU_TILE))
        self.size = self.scratch_size + self.tile_state_size
        self.fresh_in: Any = None  # the workspace that the call last pointed at, if it kept no state

    def point(
        self, arrays: Sequence[NDArray[Any]], workspace: Workspace, lengths: Words | None, state: Words | None
    ) -> None:
        """The caller keeps all these alive while the call runs."""
        c = self.c
        for buffer, array, skip in zip(self.buffers, arrays, self.skips):  # noqa: B905 (strict costs 0.1 µs)
            buffer.data = _from_buffer(array) + skip if skip else _from_buffer(array)
        c.lengths = ffi.NULL if lengths is None else _from_buffer("uint32_t[]", lengths[self.first :])
        if state is not None:
            own = state[self.first :]
            c.scratch, c.from_start, c.state, c.state_size = (
                workspace.memory,
                0,
                _from_buffer(own),
                own.nbytes,
            )
            self.fresh_in = None
        elif self.fresh_in is not workspace:
            c.scratch, c.from_start = workspace.memory, 1
            c.state, c.state_size = workspace.memory + self.scratch_size, self.tile_state_size
            self.fresh_in = workspace if workspace.size <= _KEPT_WORKSPACE else None


class Plan:
    def __init__(self, runner: Runner, inputs: Sequence[NDArray[Any]], threads: int) -> None:
        runtime, ports = runner.runtime, runner.inputs
        if not isinstance(threads, int | np.integer) or threads < 1:
            raise EdgeGruError(f"threads must be a whole number from 1, not {threads!r}.")
        self.batched = ports[0].is_batched(inputs[0])
        if runner.layout_assumed and self.batched:
            _refuse_ambiguous(ports[0], inputs[0].shape)
        sizes = [
            port.to_rows(np.broadcast_to(0, x.shape)).shape[:2] for port, x in zip(ports, inputs, strict=True)
        ]
        self.batch = sizes[0][0]
        if any(batch != self.batch for batch, _ in sizes):
            raise EdgeGruError(
                f"The inputs hold {[batch for batch, _ in sizes]} sequences. Give each the same number."
            )
        self.steps = [steps for _, steps in sizes]
        self.inputs = [
            edge_of(port, self.batch, steps, self.batched)
            for port, steps in zip(ports, self.steps, strict=True)
        ]
        self.outputs = [
            edge_of(port, self.batch, runtime.output_steps(index, self.steps[entry["follows"]]), self.batched)
            for index, (port, entry) in enumerate(
                zip(runner.outputs, runtime.manifest["outputs"], strict=False)
            )
        ]
        self.rearranges = any(edge.rearranged for edge in self.inputs + self.outputs)
        parts = max(min(threads, self.batch), 1)
        cuts = [self.batch * part // parts for part in range(parts + 1)]
        self.calls = [
            Call(runtime, self.inputs + self.outputs, cuts[part], cuts[part + 1] - cuts[part])
            for part in range(parts)
        ]


class Runner:
    """Runs a model on arrays shaped as `inputs` and `outputs` say. Any number of threads may share one."""

    def __init__(
        self, runtime: Runtime, inputs: tuple[Port, ...], outputs: tuple[Port, ...], layout_assumed: bool
    ) -> None:
        self.runtime, self.inputs, self.outputs, self.layout_assumed = (
            runtime,
            inputs,
            outputs,
            layout_assumed,
        )
        # A thread takes a plan or a workspace out while it uses it, so neither needs a lock.
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._workspaces: list[Workspace] = []

    def run(
        self,
        inputs: list[NDArray[Any]],
        lengths: Any = None,
        threads: int = 1,
        state: Words | None = None,
        tap: tuple[int, NDArray[np.float32]] | None = None,
    ) -> list[NDArray[np.float32]]:
        """`inputs` come from `as_inputs`. `state` moves on in place; `tap` is a value and rows to receive it."""
        key = (threads, inputs[0].shape) if len(inputs) == 1 else (threads, *(x.shape for x in inputs))
        plan = (None if tap else self._plans.pop(key, None)) or Plan(self, inputs, threads)
        if state is not None and len(state) != plan.batch:
            raise EdgeGruError(
                f"The input holds {plan.batch} sequences, but the stream {len(state)}. Check the order of its axes, "
                f"{self.inputs[0].describe()}, or use model.stream(batch={plan.batch})."
            )
        counts = None if lengths is None else _as_lengths(lengths, plan.batch)
        outputs = [np.empty(edge.shape, FLOAT) for edge in plan.outputs]
        arrays = inputs
        if plan.rearranges:
            arrays = [
                np.ascontiguousarray(edge.rearranged.to_rows(x)) if edge.rearranged else x
                for edge, x in zip(plan.inputs, inputs, strict=True)
            ]
        if tap:
            status = self._run_tapped(plan.calls[0], arrays + outputs, counts, *tap)
        elif len(plan.calls) == 1:
            status = self._run_call(plan.calls[0], arrays + outputs, counts, state)
        else:
            status = self._run_in_threads(plan.calls, arrays + outputs, counts, state)
        if status:
            raise refusal(self.runtime, status, plan.steps[0], counts)
        if len(self._plans) >= _KEPT_PLANS:
            self._plans.clear()
        if not tap:
            self._plans[key] = plan
        if plan.rearranges:
            return [
                np.ascontiguousarray(edge.rearranged.from_rows(y, plan.batched)) if edge.rearranged else y
                for edge, y in zip(plan.outputs, outputs, strict=True)
            ]
        return outputs

    def _run_call(
        self, call: Call, arrays: list[NDArray[Any]], lengths: Words | None, state: Words | None
    ) -> int:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = Workspace(call.size)
        if workspace.size < call.size:
            workspace = Workspace(max(call.size, min(2 * workspace.size, _KEPT_WORKSPACE)))
        call.point(arrays, workspace, lengths, state)
        status: int = lib.egru_run(call.c)
        if workspace.size <= _KEPT_WORKSPACE:
            self._workspaces.append(workspace)
        return status

    def _run_in_threads(
        self, calls: list[Call], arrays: list[NDArray[Any]], lengths: Words | None, state: Words | None
    ) -> int:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(len(calls) - 1) as pool:
            others = [pool.submit(self._run_call, call, arrays, lengths, state) for call in calls[1:]]
            return max(
                self._run_call(calls[0], arrays, lengths, state), *(other.result() for other in others)
            )

    def _run_tapped(
        self,
        call: Call,
        arrays: list[NDArray[Any]],
        lengths: Words | None,
        value: int,
        rows: NDArray[np.float32],
    ) -> int:
        _, steps, width = rows.shape
        call.c.tap = buffer = ffi.new(
            "egru_buffer *", (_from_buffer(rows), rows.nbytes, steps * width, width)
        )
        call.c.tap_value = value
        status = self._run_call(call, arrays, lengths, None)
        ffi.release(buffer)
        return status


def refusal(runtime: Runtime, status: int, steps: int, lengths: Words | None = None) -> EdgeGruError:
    if status == lib.EGRU_NOT_FINITE:
        return EdgeGruError(
            "The input holds NaN, infinity or a number too large for float32. Remove or fill those steps."
        )
    if status == lib.EGRU_BAD_TOKEN:
        ranges = " and ".join(
            f"0 to {port.tokens - 1} in '{port.name}'" for port in runtime.inputs if port.tokens
        )
        return EdgeGruError(f"A token id is out of range. Use ids from {ranges}.")
    if status != lib.EGRU_BAD_LENGTH:
        return EdgeGruError(f"Cannot run {runtime.origin}: {status_text(status)}.")
    if lengths is not None and lengths.max(initial=0) > steps:
        return EdgeGruError(
            f"A value in `lengths` is out of range. Each must be from 0 to {steps}, the padded length."
        )
    for index, port in enumerate(runtime.inputs):
        if port.is_sequence and runtime.required_steps(index):
            return EdgeGruError(
                f"This model is built for sequences of exactly {runtime.required_steps(index)} steps in "
                f"'{port.name}'. Cut or pad them to that."
            )
    return EdgeGruError(
        "Inputs that the model combines step by step differ in length. Give them the same length."
    )


def _as_lengths(lengths: Any, batch: int) -> Words:
    counts = as_whole_numbers(lengths, "lengths", "numbers of steps")
    if counts.ndim > 1 or counts.size != batch:
        raise EdgeGruError(
            f"`lengths` has shape {counts.shape}. Give one length for each of the {batch} sequences."
        )
    return counts.reshape(batch)


def _refuse_ambiguous(port: Port, shape: Shape) -> None:
    if not port.tokens and len(shape) == 3 and shape[0] > 1 and shape[1] == 1:
        raise EdgeGruError(
            f"An input of shape {shape} could be {shape[0]} sequences of one step, or one time-first sequence, and "
            "this model's layout was assumed. Export it with --layout batch-first or --layout time-first, or give "
            f"one sequence as {(shape[0], shape[2])}."
        )
