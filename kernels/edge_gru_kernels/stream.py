"""Runs a model a step or a chunk at a time, keeping its state between calls."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import FLOAT, WORD, aligned_bytes, as_inputs, refuse_masked
from edge_gru_kernels.calls import Call, Edge, Shape, refusal
from edge_gru_kernels.errors import EdgeGruError, out_of_memory
from edge_gru_kernels.layouts import check_for_streams
from edge_gru_kernels.plans import Plans, as_lengths
from edge_gru_kernels.ports import Port
from edge_gru_kernels.states import State, States

if TYPE_CHECKING:
    from edge_gru_kernels.model import Model

_run, _run_into_row, _ndarray, _ALL = lib.egru_run_prepared, lib.run_into_row, np.ndarray, slice(None)
# Small results are rows of one array, all of which a caller keeps alive by keeping one.
_SHARED_ROWS, _SHARED_BYTES = 32, 16384
_BUSY = "Another thread is using this stream. Give each thread its own, from model.stream()."


def stream_count(batch: int | None) -> int:
    if batch is not None and (not isinstance(batch, int | np.integer) or batch < 1):
        raise EdgeGruError(f"batch must be a whole number from 1, not {batch!r}.")
    return int(batch or 1)


def other_batch(port: Port, given: int, held: int) -> EdgeGruError:
    return EdgeGruError(
        f"The input holds {given} sequences, but the stream {held}. Check the order of its axes, "
        f"{port.describe()}, or use model.stream(batch={given})."
    )


class _Continuing(Plans):
    def __init__(self, model: Model, states: States) -> None:
        super().__init__(
            model.runtime, model.inputs + model.outputs, check_for_streams(model.runtime.manifest)
        )
        self._states = states

    def states_for(self, batch: int) -> States:
        if batch != len(self._states.words):
            raise other_batch(self._ports[0], batch, len(self._states.words))
        return self._states


class Stream:
    """Steps, chunks and whole runs give the same bits. A refused call leaves the state as it was.

    An output that the model gives once for a whole sequence comes with every call, as if the sequence
    ended there.
    """

    def __init__(self, model: Model, batch: int | None = None) -> None:
        if model.stream_obstacle:
            raise EdgeGruError(
                f"This model cannot stream: {model.stream_obstacle}. Use run() on whole sequences."
            )
        if model.window:
            raise EdgeGruError("This model answers from a window. Make its stream with model.stream().")
        runtime, count = model.runtime, stream_count(batch)
        self.model, self.batch = model, None if batch is None else count
        self._states = runtime.states(count)
        self._plans = _Continuing(model, self._states)
        self._prepare_steps()

    def _prepare_steps(self) -> None:
        model, runtime, count = self.model, self.model.runtime, self.batch or 1
        # One step's call is built once, over buffers of its own: to copy a frame costs less than to point.
        self._make_buffers()
        edges = [Edge((count, port.width), 1, port.width, 0, None) for port in model.inputs + model.outputs]
        self._call = Call(runtime, edges, 0, count)
        self._call.settle(self._states.words)
        self._call.point(self._frames + self._results)
        # The latest of each output that comes once for a sequence, as (batch, width); NaN until there is one.
        self._answers = {
            index: self._results[index].reshape(count, port.width)
            for index, port in enumerate(model.outputs)
            if not port.is_sequence
        }
        self._forget_answers()
        # Holds the call while no thread is using the stream.
        self._idle = [self._call.prepared()]
        # Assigning to a memoryview checks type and shape as it copies. Only a vector of floats can use it.
        is_plain = (
            len(self._frames) == len(self._forms) == self._frames[0].ndim == 1 and not model.inputs[0].tokens
        )
        self._vector: Any = self._frames[0].data
        self._vector_type = _ndarray if is_plain else None  # not a subclass, whose buffer may hide a mask
        self._outlet = ffi.new("result_rows *", (self._idle[0], ffi.from_buffer(self._results[0])))
        self._lone_shape = self._results[0].shape if len(self._results) == 1 else None

    def __reduce__(self) -> tuple[Any, ...]:
        call = self._claim()
        try:
            held = [array.copy() for array in (self._states.words, *self._results)]
        finally:
            self._idle.append(call)
        return type(self), (self.model, self.batch), held

    def __setstate__(self, held: list[NDArray[Any]]) -> None:
        for array, values in zip((self._states.words, *self._results), held, strict=True):
            array[...] = values

    def step(self, frame: Any, out: Any = None) -> Any:
        """One step: (features,) in and out, or (batch, features). The result is a fresh array, or `out`.

        Features of several axes, such as (257, 2), may come flat or not, and the result's come the same way.
        """
        try:
            call = self._idle.pop()
        except IndexError:
            raise EdgeGruError(_BUSY) from None
        try:
            if type(frame) is not self._vector_type:
                if (results := self._take(frame)) is not self._results:
                    return self._answer(call, results, out)
            else:
                try:
                    self._vector[_ALL] = frame
                except (TypeError, ValueError, BufferError, NotImplementedError):
                    self._take(frame)
            if out is None:
                row = _run_into_row(self._outlet)
                return self._shared_rows[row] if row >= 0 else self._without_row(-1 - row)
            if not _fits(out, self._lone_shape):
                return self._answer(call, self._results, out)
            if status := _run(call):
                raise refusal(self.model.runtime, status, 1)
            out[...] = self._results[0]
            return out
        finally:
            self._idle.append(call)

    def feed(self, chunk: Any, lengths: Any = None) -> Any:
        """Several steps, shaped as for `Model.run`."""
        self.model.check_columns(chunk)
        inputs = as_inputs(chunk, self.model.inputs)
        call = self._claim()
        try:
            plan = self._plans.find(inputs, 1)
            outputs = plan.run(inputs, lengths)
            if self._answers:
                self._share_answers(
                    outputs, plan.steps if lengths is None else as_lengths(lengths, plan.batch)
                )
            return outputs
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            self._idle.append(call)

    def reset(self, rows: Any = None) -> None:
        """Returns to the start state: all sequences, or those that `rows` lists or masks."""
        call = self._claim()
        try:
            chosen = ... if rows is None else self._rows(rows)
            self._states.reset(chosen)
            self._forget_answers(chosen)
        finally:
            self._idle.append(call)

    @property
    def state(self) -> State:
        """A copy of the state, as `Model.run` returns it. Assigning one back resumes with the same bits."""
        call = self._claim()
        try:
            return self._read_state()
        finally:
            self._idle.append(call)

    @state.setter
    def state(self, state: State) -> None:
        call = self._claim()
        try:
            self._write_state(state)
            self._forget_answers()
        finally:
            self._idle.append(call)

    def _read_state(self) -> State:
        return self._states.read(self.batch is not None)

    def _write_state(self, state: State) -> None:
        self._states.write(state)

    def _forget_answers(self, rows: Any = ...) -> None:
        for answers in self._answers.values():
            answers[rows] = np.nan

    def _share_answers(self, outputs: Any, lengths: Any) -> None:
        """A sequence that got no steps repeats its latest answer."""
        for index, answers in self._answers.items():
            port, y = self.model.outputs[index], outputs[index] if isinstance(outputs, tuple) else outputs
            rows = port.to_rows(y)[:, 0]
            repeats = (np.asarray(lengths) == 0) & ~np.isnan(answers[:, 0])
            np.copyto(answers, rows, where=~repeats[:, None])
            if repeats.any():
                y[...] = port.from_rows(answers[:, None], port.is_batched(y))

    def _claim(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            raise EdgeGruError(_BUSY) from None

    def _shape(self, port: Port) -> tuple[int, ...]:
        features = (port.width,) if port.features else ()
        return features if self.batch is None else (self.batch, *features)

    def _rows(self, rows: Any) -> NDArray[np.intp]:
        count = self.batch or 1
        refuse_masked(rows, 1, "rows")
        try:
            listed = list(rows) if isinstance(rows, tuple | set | frozenset) else rows
            if isinstance(listed, bool | np.bool_):
                listed = [listed]
            chosen: NDArray[np.intp] = np.arange(count)[listed]
        except (IndexError, TypeError, ValueError):
            raise EdgeGruError(f"rows must list sequences from 0 to {count - 1}, or mask them.") from None
        if chosen.size == count > 2 and chosen.max() < 2:
            raise EdgeGruError(
                "rows holds a 0 or 1 for each sequence. Give a mask as booleans: astype(bool)."
            )
        return chosen

    def _make_buffers(self) -> None:
        """For one step, with views of them in which features keep their ports' own axes."""
        inputs, outputs, batch = self.model.inputs, self.model.outputs, (self.batch,) if self.batch else ()
        self._frames: list[NDArray[Any]] = [
            _aligned_zeros(self._shape(port), WORD if port.tokens else FLOAT) for port in inputs
        ]
        self._results: list[NDArray[Any]] = [_aligned_zeros(self._shape(port), FLOAT) for port in outputs]
        self._shaped_frames, self._shaped_results = (
            [
                array.reshape(*batch, *port.features) if port.features else array
                for array, port in zip(arrays, ports, strict=True)
            ]
            for arrays, ports in ((self._frames, inputs), (self._results, outputs))
        )
        has_axes = any(len(port.features) > 1 for port in inputs)
        self._forms: list[tuple[list[NDArray[Any]], list[NDArray[Any]]]] = [
            (self._shaped_frames, self._shaped_results)
        ] * has_axes + [(self._frames, self._results)]

    def _take(self, frame: Any) -> list[NDArray[np.float32]]:
        """Returns the arrays for the results, which keep their axes if the frame did."""
        ports, first = self.model.inputs, self._frames[0]
        if len(ports) == 1 and ports[0].tokens:
            if isinstance(frame, int | np.integer) and not first.ndim and 0 <= frame < ports[0].tokens:
                first[()] = frame
                return self._results
        elif len(ports) == 1 or (type(frame) in (tuple, list) and len(frame) == len(ports)):
            arrays = (frame,) if len(ports) == 1 else frame
            for targets, results in self._forms:
                for index, given in enumerate(arrays):  # zip with a keyword would take as long as the copies
                    target = targets[index]
                    if (
                        type(given) is not _ndarray
                        or given.shape != target.shape
                        or given.dtype is not target.dtype
                    ):
                        break
                    target[...] = given
                else:
                    return results
        self.model.check_columns(frame)
        return self._convert(as_inputs(frame, ports))

    def _convert(self, arrays: list[NDArray[Any]]) -> list[NDArray[np.float32]]:
        results = self._results
        for port, flat, shaped, given in zip(
            self.model.inputs, self._frames, self._shaped_frames, arrays, strict=True
        ):
            # A lone feature may go without its axis, and a lone sequence may have one.
            allowed = [flat.shape, shaped.shape, (1, *flat.shape) if self.batch is None else flat.shape]
            if port.width == 1 and port.features:
                allowed.append(flat.shape[:-1])
            if given.shape not in allowed:
                raise EdgeGruError(
                    f"One step of '{port.name}' has shape {shaped.shape} in this stream, not {given.shape}. "
                    "Use feed() for several steps, and model.stream(batch=N) for several sequences."
                )
            flat[...] = given.reshape(flat.shape)
            if given.shape == shaped.shape != flat.shape:
                results = self._shaped_results
        return results

    def _answer(self, call: Any, results: list[NDArray[np.float32]], out: Any) -> Any:
        """Runs the step that was taken, and gives its results in any form."""
        is_lone = len(results) == 1
        if out is not None:
            shapes, targets = [result.shape for result in results], (out,) if is_lone else out
            if not (
                isinstance(targets, tuple)
                and len(targets) == len(shapes)
                and all(map(_fits, targets, shapes))
            ):
                raise EdgeGruError(
                    f"`out` must be writable float32, of shape {' and '.join(map(str, shapes))}."
                )
        self._advance(call)
        if out is None:
            return results[0].copy() if is_lone else tuple([result.copy() for result in results])
        for target, result in zip(targets, results, strict=True):
            target[...] = result
        return out

    def _without_row(self, status: int) -> Any:
        """A copy of the results. It makes rows for the next ones, if they are small."""
        if status:
            raise refusal(self.model.runtime, status, 1)
        if not self._lone_shape:
            return self._copy_all() if len(self._results) > 1 else self._results[0].copy()
        outlet, result = self._outlet, self._results[0]
        if (count := min(_SHARED_BYTES // result.nbytes, _SHARED_ROWS)) > _SHARED_ROWS // 4:
            self._shared_rows = np.empty((count, *result.shape), FLOAT)
            outlet.rows, outlet.row_size, outlet.left = (
                ffi.from_buffer(self._shared_rows),
                result.nbytes,
                count,
            )
        return result.copy()

    def _advance(self, call: Any) -> None:
        if status := _run(call):
            raise refusal(self.model.runtime, status, 1)

    def _copy_all(self) -> tuple[NDArray[np.float32], ...]:
        return tuple([result.copy() for result in self._results])


def _aligned_zeros(shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    array = aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    array[...] = 0
    return array


def _fits(out: Any, shape: Shape | None) -> bool:
    return (
        isinstance(out, _ndarray)
        and out.shape == shape
        and (out.dtype is FLOAT or out.dtype == FLOAT)  # the first test is quicker, and nearly always enough
        and out.flags.writeable
    )
