"""Streams of a model whose outputs come at another rate than its input, such as frames of audio."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_gru_kernels._native import ffi, lib
from edge_gru_kernels.arrays import WORD, as_inputs
from edge_gru_kernels.errors import EdgeGruError, out_of_memory
from edge_gru_kernels.states import State
from edge_gru_kernels.stream import Stream

_ready_steps, _MOST_STEPS = lib.egru_ready_steps, lib.EGRU_MAX_STEPS


class RateStream(Stream):
    """`feed` takes any number of steps and gives those that are ready.

    Its state is the model's arrays and then one of integers, which holds the unfinished frames.
    """

    def _prepare_steps(self) -> None:
        runtime, words = self.model.runtime, self._states.words
        self._results, self._answers, self._idle = [], {}, [None]
        self._unfinished = words[:, runtime.manifest["rates"]["first_word"] : -1]
        self._progress = words[:, -runtime.handle.summary.clock_count : -1]  # how far into a frame
        self._count, self._words = ffi.new("uint32_t *"), ffi.from_buffer(words)
        self._handle, self._inputs = runtime.handle, self.model.inputs
        self._indices = range(len(self.model.outputs))
        self._timed = next(at for at, port in enumerate(self.model.inputs) if port.is_sequence)

    def step(self, frame: Any, out: Any = None) -> Any:
        raise EdgeGruError(
            f"This model's outputs do not come step for step: it answers every {self.model.hop} steps. "
            "Give feed() any number of steps, and it returns what is ready."
        )

    def feed(self, chunk: Any, lengths: Any = None) -> Any:
        if lengths is not None:
            raise EdgeGruError(
                "The sequences of a stream with several rates advance together. Leave out `lengths`, and "
                "give each its own stream."
            )
        if type(chunk) is not np.ndarray:
            self.model.check_columns(chunk)
        inputs = as_inputs(chunk, self._inputs)
        x = inputs[self._timed]
        steps = min(len(x) if x.ndim == 1 else self._inputs[self._timed].sizes(x.shape)[1], _MOST_STEPS)
        call = self._claim()
        try:
            ready: tuple[int, ...] = ()
            for index in self._indices:
                _ready_steps(self._handle, self._words, index, steps, self._count)
                ready += (self._count[0],)
            return self._plans.find(inputs, 1, ready).run(inputs, None)
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            self._idle.append(call)

    def reset(self, rows: Any = None) -> None:
        if (
            rows is not None
            and self._progress.any()
            and len(set(self._rows(rows).flat)) < len(self._progress)
        ):
            raise EdgeGruError(
                "The other sequences are part of the way into a frame, and a batch advances together. Reset "
                "them all, or give each its own stream."
            )
        super().reset(rows)

    def _read_state(self) -> State:
        arrays = super()._read_state()
        unfinished = self._unfinished if self.batch else self._unfinished[0]
        return (*(arrays if isinstance(arrays, tuple) else [arrays]), unfinished.copy())

    def _write_state(self, state: State) -> None:
        is_whole = (
            isinstance(state, tuple | list) and len(state) > 0 and np.size(state[-1]) == self._unfinished.size
        )
        if not is_whole or np.asarray(state[-1]).dtype != WORD:
            raise EdgeGruError(
                "This stream's state ends with the unfinished frames. Give it as `stream.state` returns it."
            )
        *arrays, unfinished = state
        super()._write_state(arrays[0] if len(arrays) == 1 else arrays)
        self._unfinished[...] = np.reshape(unfinished, self._unfinished.shape)
