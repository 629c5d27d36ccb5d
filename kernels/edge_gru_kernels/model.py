"""A loaded .egru model."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from edge_gru_kernels import generation
from edge_gru_kernels._native import lib
from edge_gru_kernels.arrays import FLOAT, as_input, refuse_other_columns
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.layouts import check_for_runs
from edge_gru_kernels.padding import CountingRunner
from edge_gru_kernels.plans import Plans
from edge_gru_kernels.ports import BATCH, TIME
from edge_gru_kernels.rate_stream import RateStream
from edge_gru_kernels.runner import Runner
from edge_gru_kernels.runtime import Runtime, backends
from edge_gru_kernels.sliding import SlidingStream, WindowRunner
from edge_gru_kernels.states import State
from edge_gru_kernels.stream import Stream

if TYPE_CHECKING:
    from edge_gru_kernels.record import Record

__all__ = ["Memory", "Model", "backends", "load"]


class Memory(NamedTuple):
    """Bytes, as the C runtime's size queries give them."""

    weights: int  # the file, less what `packed` stands in for
    packed: int  # the weights that are multiplied, in the backend's own order
    state: int
    scratch: int
    inputs: int
    outputs: int


def load(source: str | os.PathLike[str] | bytes, backend: str | None = None) -> Model:
    """Opens an .egru file, or its bytes, on one of `backends()`: by default the fastest."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(bytes(source), backend)
    if not isinstance(source, str | os.PathLike):
        raise EdgeGruError(
            f"load() takes the path of an .egru file or its bytes, not {type(source).__name__}."
        )
    try:
        with open(source, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            # Another kind of file may be huge, and is refused on its first bytes.
            data = file.read() if file.peek(4).startswith(b"EGRU") else file.read(4)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise EdgeGruError(f"Cannot read {os.fspath(source)}: {cause}. Check the path.") from None
    return Model(data, backend, os.fspath(source))


class Model:
    """Read-only, so threads can share it. Calls release the GIL."""

    def __init__(self, data: bytes, backend: str | None = None, origin: str = "the model") -> None:
        self.runtime = runtime = Runtime(data, backend, origin)
        self.file_size, self.backend, self._asked_backend = len(data), runtime.backend, backend
        self.inputs, self.outputs = runtime.inputs, runtime.outputs
        self.layers = tuple(runtime.manifest["layers"])
        self.window = runtime.window or None  # it answers from this many last steps, and a stream slides them
        self.stream_obstacle = None if self.window else runtime.manifest["stream_obstacle"]
        rates = None if self.window else runtime.manifest.get("rates")
        self.keeps_pace = not (self.stream_obstacle or rates)  # a stream gives a step for each that it takes
        self.hop = rates["hop"] if rates else runtime.hop or 1  # input steps between a stream's answers
        self.latency = rates["latency"] if rates else 0  # by which a stream's audio, or first output, lags
        ports = self.inputs + self.outputs
        padding_id = runtime.manifest.get("padding_id")
        self._runner = (
            Runner(runtime, ports, check_for_runs(runtime.manifest))
            if padding_id is None
            else CountingRunner(runtime, ports, padding_id)
        )
        self._row_ports = [
            port._replace(axes=(BATCH, TIME if port.is_sequence else 1, port.width)) for port in ports
        ]
        self._row_runner = Runner(runtime, self._row_ports)
        if self.window:
            self._runner = WindowRunner(runtime, ports, self._runner, padding_id)
            self._row_runner = WindowRunner(runtime, self._row_ports, self._row_runner, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.data, self._asked_backend, self.runtime.origin)

    def __repr__(self) -> str:
        ins, outs = (", ".join(port.describe() for port in ports) for ports in (self.inputs, self.outputs))
        return f"<edge_gru.Model {ins} -> {outs}, {self.file_size:,} bytes, {self.backend}>"

    @property
    def data(self) -> bytes:
        """The file, which is put together anew each time: only the packed copy holds its weights."""
        return self.runtime.file()

    @cached_property
    def record(self) -> Record:
        """How the export was made, and what it measured."""
        try:
            record: Record = json.loads(self.runtime.section("RCRD") or b"{}")
        except (ValueError, RecursionError):
            raise EdgeGruError(
                f"The export record in {self.runtime.origin} is damaged. Export it again."
            ) from None
        return record

    @cached_property
    def vocab(self) -> tuple[str, ...] | None:
        return self._names("VOCB")

    @cached_property
    def classes(self) -> tuple[str, ...] | None:
        return self._names("CLAS")

    def run(
        self, x: Any, lengths: Any = None, threads: int = 1, state: State = None, return_state: bool = False
    ) -> Any:
        """Runs a batch, or one unbatched sequence, in the source model's shapes.

        Returns float32, with zeros at padded steps: a tuple where there are several outputs, and
        (outputs, state) with `return_state`. `threads` splits the batch over cores.
        """
        if type(x) is not np.ndarray:
            self.check_columns(x)
        if state is None and not return_state:
            return self._runner.run(x, lengths, threads)
        if state is not None and "frames" in self.runtime.manifest["operations"]:
            raise EdgeGruError(
                "run() frames each signal from its start, so it cannot go on from a state. "
                "Use stream().feed()."
            )
        both = self._runner.resume(x, lengths, threads, state)
        return both if return_state else both[0]

    def check_columns(self, x: Any) -> None:
        """Refuses a data frame whose columns are not those of the export's data."""
        if hasattr(x, "keys") or hasattr(x, "columns"):
            refuse_other_columns(x, self.record.get("columns"))

    def stream(self, batch: int | None = None) -> Stream:
        return (SlidingStream if self.window else Stream if self.keeps_pace else RateStream)(self, batch)

    @overload
    def generate(
        self,
        prompt: str = "",
        max_tokens: int = ...,
        *,
        temperature: float | None = ...,
        top_k: int | None = ...,
        seed: int | None = ...,
        stop: str | int | None = ...,
    ) -> str: ...
    @overload
    def generate(
        self,
        prompt: Sequence[int],
        max_tokens: int = ...,
        *,
        temperature: float | None = ...,
        top_k: int | None = ...,
        seed: int | None = ...,
        stop: str | int | None = ...,
    ) -> list[int]: ...
    def generate(
        self,
        prompt: str | Sequence[int] = "",
        max_tokens: int = generation.USUAL_TOKENS,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
        stop: str | int | None = None,
    ) -> str | list[int]:
        """What follows a prompt of text, or of ids, up to the `stop` token.

        It is greedy unless `temperature`, `top_k` or `seed` is given. The same settings give the same text.
        """
        return generation.generate(self, prompt, max_tokens, temperature, top_k, seed, stop)

    def run_rows(
        self, inputs: Sequence[NDArray[Any]], lengths: Any = None, threads: int = 1
    ) -> list[NDArray[np.float32]]:
        """`run`, with every array as (batch, time, width) whatever the source's layout."""
        found = self._row_runner.run(inputs[0] if len(inputs) == 1 else tuple(inputs), lengths, threads)
        return list(found) if isinstance(found, tuple) else [found]

    def resume_rows(
        self, inputs: Sequence[NDArray[Any]], state: State, threads: int = 1
    ) -> tuple[list[NDArray[np.float32]], State]:
        """`run_rows` from a state, with the last state."""
        x = inputs[0] if len(inputs) == 1 else tuple(inputs)
        found, state = self._row_runner.resume(x, None, threads, state)
        return list(found) if isinstance(found, tuple) else [found], state

    def layer_rows(
        self, name: str, inputs: Sequence[NDArray[Any]], lengths: Any = None
    ) -> NDArray[np.float32]:
        """What one of `layers` gives inside the runtime, as (batch, time, width)."""
        if name not in self.layers:
            raise EdgeGruError(f"The model has no layer {name!r}. It has: {', '.join(self.layers)}.")
        layer = self.runtime.manifest["layers"][name]
        arrays = [as_input(rows, port) for rows, port in zip(inputs, self.inputs, strict=True)]
        steps = self.runtime.clock_steps(layer["clock"], arrays[layer["follows"]].shape[1])
        rows = np.zeros((len(arrays[0]), steps, layer["width"]), FLOAT)
        Plans(self.runtime, self._row_ports).find(arrays, 1).tap(arrays, lengths, layer["value"], rows)
        return rows

    def memory(self, batch: int = 1, steps: int = 1) -> Memory:
        """What a C program needs to run `batch` sequences, `steps` at a call."""
        if not all(isinstance(count, int | np.integer) and count >= 1 for count in (batch, steps)):
            raise EdgeGruError(
                f"The batch and the length must be whole numbers of at least 1, not {batch!r} and {steps!r}."
            )
        runtime = self.runtime
        inputs = sum(port.width * (steps if port.is_sequence else 1) for port in self.inputs)
        outputs = sum(
            port.width * runtime.output_steps(index, steps) for index, port in enumerate(self.outputs)
        )
        state, scratch = runtime.state_size(batch), runtime.scratch_size(batch, steps)
        if self.window:  # the network's own state lasts only for one answer
            state = batch * runtime.window_size() + runtime.state_size(min(batch, lib.EGRU_TILE))
            scratch = runtime.scratch_size(batch, self.window)
        step = batch * FLOAT.itemsize
        return Memory(len(runtime.kept), len(runtime.packed), state, scratch, inputs * step, outputs * step)

    def _names(self, tag: str) -> tuple[str, ...] | None:
        section = self.runtime.section(tag)
        return None if section is None else tuple(section.decode(errors="replace").split("\0")[:-1])
