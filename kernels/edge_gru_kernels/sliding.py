"""For a model that answers from its last steps. The C runtime slides a stream's window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import WORD, as_input
from edge_gru_kernels.calls import Call, Edge, refusal
from edge_gru_kernels.errors import EdgeGruError, out_of_memory
from edge_gru_kernels.layouts import check_for_streams
from edge_gru_kernels.padding import counted_lengths
from edge_gru_kernels.plans import as_lengths
from edge_gru_kernels.ports import Port
from edge_gru_kernels.runner import Runner
from edge_gru_kernels.runtime import Runtime
from edge_gru_kernels.states import State
from edge_gru_kernels.stream import Stream, other_batch, stream_count

if TYPE_CHECKING:
    from edge_gru_kernels.model import Model


def last_steps(
    rows: NDArray[Any], lengths: NDArray[Any] | None, window: int
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Each sequence's last real steps, up to `window` of them, and how many that is."""
    if rows.shape[1] <= window:
        return rows, lengths
    if lengths is None:
        return rows[:, -window:], None
    steps = np.maximum(lengths - window, 0)[:, None] + np.arange(window)
    return rows[np.arange(len(rows))[:, None], steps], np.minimum(lengths, window)


class WindowRunner(Runner):
    def __init__(
        self, runtime: Runtime, ports: Sequence[Port], whole: Runner, padding_id: int | None
    ) -> None:
        super().__init__(runtime, ports)
        self._runtime, self._whole, self._padding_id = runtime, whole, padding_id

    def run(self, x: Any, lengths: Any, threads: int) -> Any:
        port = self._inputs[0]
        x = as_input(x, port)
        batch, steps = port.sizes(x.shape)
        if steps > self._runtime.window:
            rows = port.to_rows(x)
            if lengths is not None and (lengths := as_lengths(lengths, batch)).max(initial=0) > steps:
                raise refusal(self._runtime, lib.EGRU_BAD_LENGTH, steps, lengths)
            if lengths is None and self._padding_id is not None:
                lengths = counted_lengths(rows, self._padding_id)
            rows, lengths = last_steps(rows, lengths, self._runtime.window)
            x = port.from_rows(rows, port.is_batched(x))
        return self._whole.run(x, lengths, threads)

    def resume(
        self, x: Any, lengths: Any, threads: int, state: State, exact: bool = True
    ) -> tuple[Any, State]:
        raise EdgeGruError(
            f"This model answers from its last {self._runtime.window} steps, and a carried state would "
            "remember more. Use stream(), or export it without --window."
        )


class SlidingStream(Stream):
    """Every call gives the latest answer: what `Model.run` gives for the steps up to the last hop.

    Hops are counted so that one ends the first full window, and the very first step is answered too.
    """

    def __init__(self, model: Model, batch: int | None = None) -> None:
        runtime, count, (port,) = model.runtime, stream_count(batch), model.inputs
        self.model, self.batch = model, None if batch is None else count
        try:
            self._windows = np.zeros((count, runtime.window_size() // WORD.itemsize), WORD)
        except MemoryError as error:
            raise out_of_memory(error) from None
        self._make_buffers()
        edges = [
            Edge((count, each.width), runtime.window, each.width, port.width, None)
            for each in (port, *model.outputs)
        ]
        self._call = Call(runtime, edges, 0, count)
        self._call.settle(None)
        self._call.point(self._frames + self._results)
        self._memory, self._idle = ffi.from_buffer(self._windows), [self._call.c]

    def __reduce__(self) -> tuple[Any, ...]:
        return SlidingStream, (self.model, self.batch), [self.state]

    def __setstate__(self, held: list[NDArray[Any]]) -> None:
        self.state = held[0]

    def step(self, frame: Any, out: Any = None) -> Any:
        call = self._claim()
        try:
            return self._answer(call, self._take(frame), out)
        finally:
            self._idle.append(call)

    def feed(self, chunk: Any, lengths: Any = None) -> Any:
        (port,), count = self.model.inputs, len(self._windows)
        self.model.check_columns(chunk)
        x = as_input(chunk, port)
        if check := check_for_streams(self.model.runtime.manifest):
            check(port, x.shape)
        rows = np.ascontiguousarray(port.to_rows(x))
        if len(rows) != count:
            raise other_batch(port, len(rows), count)
        call = self._claim()
        try:
            self._slide(rows, rows.shape[1], None if lengths is None else as_lengths(lengths, count))
            results = [
                each.from_rows(y.reshape(count, 1, -1), port.is_batched(x))
                for each, y in zip(self.model.outputs, self._copy_all(), strict=True)
            ]
        finally:
            self._idle.append(call)
        return results[0] if len(results) == 1 else tuple(results)

    def reset(self, rows: Any = None) -> None:
        call = self._claim()
        try:
            self._windows[... if rows is None else self._rows(rows)] = 0
        finally:
            self._idle.append(call)

    @property
    def ready(self) -> Any:
        """Whether a whole window has come: a bool, or one for each sequence of a batch."""
        return self._for_each(self._field("filled") == self.model.window)

    @property
    def fresh(self) -> Any:
        """Whether the last call made a new answer."""
        return self._for_each(self._field("answered_at") > 0)

    @property
    def state(self) -> State:
        """A copy of the window, to be assigned back."""
        call = self._claim()
        try:
            return self._windows.copy()
        finally:
            self._idle.append(call)

    @state.setter
    def state(self, state: State) -> None:
        if not (isinstance(state, np.ndarray) and (state.shape, state.dtype) == (self._windows.shape, WORD)):
            raise EdgeGruError(
                "This model answers from a window, so its stream's state is the steps that it holds. Assign "
                "one that such a stream gave, or export without --window to carry a hidden state."
            )
        call = self._claim()
        try:
            self._windows[...] = state
        finally:
            self._idle.append(call)

    def _advance(self, call: Any) -> None:
        self._slide(self._frames[0], 1)

    def _slide(self, rows: NDArray[Any], steps: int, lengths: NDArray[np.int32] | None = None) -> None:
        call, buffer = self._call.c, self._call.buffers[0]
        buffer.data, buffer.size, buffer.steps = ffi.from_buffer(rows), rows.nbytes, steps
        buffer.batch_stride = steps * buffer.step_stride
        call.lengths = ffi.NULL if lengths is None else ffi.from_buffer("uint32_t[]", lengths)
        if status := lib.egru_slide(call, self._memory, self._windows.nbytes):
            raise refusal(self.model.runtime, status, steps, lengths)

    def _field(self, name: str) -> NDArray[np.int32]:
        return self._windows[:, ffi.offsetof("egru_window", name) // WORD.itemsize]

    def _for_each(self, flags: NDArray[np.bool_]) -> Any:
        return bool(flags[0]) if self.batch is None else flags
