"""One trip into C: an egru_call, the arrays that it walks, and what its refusals mean."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import FLOAT, aligned_bytes
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Port
from edge_gru_kernels.runtime import Runtime, status_text
from edge_gru_kernels.states import Words

Shape = tuple[int, ...]


class Edge(NamedTuple):
    """How the runtime walks one contiguous array."""

    shape: Shape
    steps: int
    batch_stride: int
    step_stride: int
    # Set where a step's features are not side by side, so that the array is a copy, as rows.
    rearranged: Port | None


def edge_of(port: Port, batch: int, steps: int, batched: bool) -> Edge:
    sizes = port.shape(batch, steps)
    strides = {axis: math.prod(sizes[place + 1 :]) for place, axis in enumerate(port.axes)}
    last_named = max(place for place, axis in enumerate(port.axes) if isinstance(axis, str))
    if math.prod(sizes[last_named + 1 :]) != port.width:
        return Edge((batch, steps, port.width), steps, steps * port.width, port.width, port)
    shape = tuple(size for size, axis in zip(sizes, port.axes, strict=True) if batched or axis != BATCH)
    return Edge(shape, steps, strides[BATCH], strides.get(TIME, 0), None)


class Call:
    """For `count` of a batch's sequences. The caller keeps alive whatever it is pointed at."""

    def __init__(self, runtime: Runtime, edges: Sequence[Edge], first: int, count: int) -> None:
        self._runtime, self._first = runtime, first
        self._skips = [first * edge.batch_stride * FLOAT.itemsize for edge in edges]
        self._array = array = ffi.new("egru_buffer[]", len(edges))
        self.buffers = list(array)
        for buffer, edge, skip in zip(self.buffers, edges, self._skips, strict=True):
            buffer.size = max(math.prod(edge.shape) * FLOAT.itemsize - skip, 0)
            buffer.batch_stride, buffer.step_stride = edge.batch_stride, edge.step_stride
            buffer.steps = edge.steps
        inputs, outputs = len(runtime.inputs), len(runtime.outputs)
        self.c = ffi.new("egru_call *", (runtime.handle, array, array + inputs, inputs, outputs, count))
        steps = [edge.steps for edge, port in zip(edges, runtime.inputs, strict=False) if port.is_sequence]
        self.c.scratch_size = runtime.scratch_size(count, max(steps, default=0))
        self._tile_state_size = runtime.state_size(min(count, lib.EGRU_TILE))
        self.size: int = self.c.scratch_size + self._tile_state_size

    def settle(self, words: Words | None, memory: NDArray[Any] | None = None) -> None:
        """Gives it `size` bytes to work in, by default new ones, and the batch's state if that is kept."""
        c = self.c
        self._memory = aligned_bytes(self.size) if memory is None else memory
        c.scratch = start = ffi.from_buffer(self._memory)
        if words is None:
            c.from_start, c.state, c.state_size = 1, start + c.scratch_size, self._tile_state_size
        else:
            own = words[self._first :]
            c.from_start, c.state, c.state_size = 0, ffi.from_buffer(own), own.nbytes

    def point(self, arrays: Sequence[NDArray[Any]], lengths: Words | None = None) -> None:
        """At the inputs, then the outputs."""
        for buffer, array, skip in zip(self.buffers, arrays, self._skips, strict=True):
            buffer.data = ffi.from_buffer(array) + skip if skip else ffi.from_buffer(array)
        self.c.lengths = ffi.NULL if lengths is None else ffi.from_buffer("uint32_t[]", lengths) + self._first

    def prepared(self) -> Any:
        """For egru_run_prepared, once it is settled and pointed."""
        prepared = ffi.new("egru_prepared *")
        if status := lib.egru_prepare(prepared, self.c):
            raise refusal(self._runtime, status, 1)
        return prepared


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
                f"'{port.name}'. Cut or pad them to that"
                + ", or export with training's length as --window" * ("frame_hop" in runtime.manifest)
                + "."
            )
        if port.is_sequence and (fewest := runtime.fewest_steps(index)):
            return EdgeGruError(
                f"This model needs at least {fewest} steps in '{port.name}': "
                "fewer do not fill its frames or slices. Give longer sequences."
            )
    return EdgeGruError(
        "Inputs that the model combines step by step differ in length. Give them the same length."
    )
