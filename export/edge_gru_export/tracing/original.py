"""The user's own module or file, which a graph is checked and measured against."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import InputClock
from edge_gru_export.graph.evaluate import Lengths, evaluate, real_steps
from edge_gru_export.graph.graph import Graph
from edge_gru_export.graph.nodes import Array
from edge_gru_export.measure.samples import Samples, real_lengths
from edge_gru_export.tracing.branches import Margins
from edge_gru_export.tracing.padding import filler
from edge_gru_export.tracing.refusals import WAY_FORWARD, DoesNotRun
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import Port

Rows = Mapping[str, NDArray[Any]]  # by the name of an input
_VALUES_AT_ONCE = 2**24  # in all the tensors of one call


class WrongShape(DoesNotRun):
    """The source ran, but an output is not shaped as the graph's is."""


@contextmanager
def failing_as_source() -> Iterator[None]:
    """For the user's code and for ONNX Runtime, whose errors share no base class."""
    try:
        yield
    except Exception as error:
        raise DoesNotRun(f"{type(error).__name__}: {error}") from error


@dataclass(frozen=True, kw_only=True)
class Original(ABC):
    """A source, with the way to call it that gave `graph`. A state that is left out starts as usual."""

    name: str
    graph: Graph
    batch: int = 0  # the batch size that it was made for, if there is one
    is_single: bool = False  # it is known to be for one sequence, and may ignore the others of a batch
    takes_lengths: bool = False
    padding_id: int | None = None  # set if it counts the lengths of its first input from this id
    flags: frozenset[str] = frozenset()  # the inputs that hold zeros and ones
    way_forward: str = WAY_FORWARD
    fewest_steps: int = 0  # at which the check found that the graph holds

    @abstractmethod
    def call(self, inputs: Rows, lengths: Lengths | None) -> list[NDArray[Any]]:
        """The rows of each of the graph's outputs. Raises DoesNotRun."""

    @abstractmethod
    def margins(self, inputs: Rows, lengths: Lengths | None) -> Margins:
        """The comparisons of sizes that such a call makes, up to where it fails if it does."""

    @abstractmethod
    def bare_call(self, inputs: Rows, lengths: Lengths | None, threads: int) -> Callable[[], object]:
        """One call as the user would make it. Raises DoesNotRun if it would take several."""

    @property
    def padding(self) -> int:
        """What the first input is padded with."""
        return filler(self.graph) if self.padding_id is None else self.padding_id

    def bind(self, samples: Samples, threads: int) -> Callable[[], object]:
        """A call with its arguments ready, to be timed."""
        try:
            call = self.bare_call(*self.padded(samples), threads)
            call()
        except Exception as error:  # the source is the user's code
            raise self._failure(samples, error) from error
        return call

    def padded(self, samples: Samples) -> tuple[Rows, Lengths | None]:
        """The samples as the source expects them: no longer than the longest, and with its own padding."""
        ends, lengths = self.graph.inputs, real_lengths(samples)
        clock = ends[0].node.clock
        steps = (isinstance(clock, InputClock) and clock.required) or lengths.max()
        steps = samples.inputs[0].shape[1] if samples.lengths is None else steps
        real = (np.arange(steps) < lengths[:, None])[..., None]
        inputs = {
            end.name: np.where(real, rows[:, :steps], self.padding * (end is ends[0]))
            if end.node.clock == clock
            else rows
            for end, rows in zip(ends, samples.inputs, strict=True)
        }
        return inputs, lengths if self.takes_lengths else None

    def run(self, samples: Samples) -> list[Array]:
        """Each output as rows. A source that knows no lengths gets each sequence without its padding."""
        graph, one = self.graph, samples.take(slice(1))
        results = [
            np.zeros((len(samples), real_steps(graph, end.node, one.inputs).shape[1], end.node.width), "f4")
            for end in graph.outputs
        ]
        steps = max(rows.shape[1] for rows in (*samples.inputs, *results))
        for chosen in self._batches(real_lengths(samples), steps):
            # Much code fails on a lone sequence, as after squeeze().
            filled = np.pad(chosen, (0, max((self.batch or 2) - len(chosen), 0)), "edge")
            for result, part in zip(results, self._run_batch(samples.take(filled)), strict=True):
                result[chosen, : part.shape[1]] = part[: len(chosen), : result.shape[1]]
        return results

    def _batches(self, lengths: Lengths, steps: int) -> Iterator[NDArray[np.intp]]:
        """The longest sequences come first, as packing may require."""
        size = self.batch or max(_VALUES_AT_ONCE // (self.graph.total_width * max(steps, 1)), 1)
        order = np.argsort(-lengths, kind="stable")
        kinds = lengths[order] > 0 if self.takes_lengths else lengths[order]
        for group in np.split(order, np.flatnonzero(np.diff(kinds)) + 1):
            yield from (group[start : start + size] for start in range(0, len(group), size))

    def _run_batch(self, samples: Samples) -> list[NDArray[Any]]:
        if not real_lengths(samples).any():  # no framework runs an empty sequence
            return evaluate(self.graph, samples.inputs, samples.lengths)
        try:
            return self.call(*self.padded(samples))
        except DoesNotRun as error:
            raise self._failure(samples, error) from error

    def _failure(self, samples: Samples, error: Exception) -> EdgeGruError:
        return EdgeGruError(
            f"{self.name} itself fails on the data, on a batch of {len(samples)} with "
            f"{real_lengths(samples).max()} steps ({error}). Give data that it runs on."
        )


def as_rows(port: Port, array: NDArray[Any], batch: int) -> NDArray[Any]:
    """A source's output, whose axes are in the port's order but may be merged or squeezed."""
    steps, left = divmod(array.size, batch * port.width)
    if left or not (port.is_sequence or steps == 1):
        raise WrongShape(f"'{port.name}' has the shape {array.shape}")
    return port.to_rows(array.reshape(port.shape(batch, steps)))
