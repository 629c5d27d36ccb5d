"""Runs the user's own module or file on samples, in batches that it takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru_export.graph.clocks import InputClock
from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_export.graph.nodes import Array, Graph
from edge_gru_export.measure.samples import Samples
from edge_gru_export.tracing.agreement import DoesNotRun, filler
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import Port

Rows = Mapping[str, NDArray[Any]]  # by the name of an input or an output
Lengths = NDArray[np.int64]
_VALUES_AT_ONCE = 2**24  # in all the tensors of one call


class WrongShape(DoesNotRun):
    """The source ran, but an output is not shaped as the graph's is."""


@dataclass(frozen=True)
class Original:
    """A source, with the way to call it that gave `graph`."""

    name: str
    graph: Graph
    call: Callable[[Rows, Lengths | None], Rows]  # a state that is left out starts as the model's does
    batch: int = 0  # the only batch size that it takes, if there is one
    takes_lengths: bool = False

    def run(self, samples: Samples) -> list[Array]:
        """Each output as rows. A source that knows no lengths gets each sequence without its padding."""
        graph, one = self.graph, samples.take(slice(1))
        results = [
            np.zeros((len(samples), real_steps(graph, end.node, one.inputs).shape[1], end.node.width), "f4")
            for end in graph.outputs
        ]
        lengths = samples.lengths
        lengths = np.full(len(samples), samples.inputs[0].shape[1]) if lengths is None else lengths
        for chosen in self._batches(lengths, max(rows.shape[1] for rows in (*samples.inputs, *results))):
            # Much code fails on a lone sequence, as after squeeze().
            filled = np.pad(chosen, (0, max((self.batch or 2) - len(chosen), 0)), "edge")
            parts = self._run_batch(samples.take(filled), lengths[filled])
            for result, part in zip(results, parts, strict=True):
                result[chosen, : part.shape[1]] = part[: len(chosen), : result.shape[1]]
        return results

    def _batches(self, lengths: Lengths, steps: int) -> Iterator[NDArray[np.intp]]:
        """The longest sequences come first, as packing may require."""
        size = self.batch or max(_VALUES_AT_ONCE // (self.graph.total_width * max(steps, 1)), 1)
        order = np.argsort(-lengths, kind="stable")
        kinds = lengths[order] > 0 if self.takes_lengths else lengths[order]
        for group in np.split(order, np.flatnonzero(np.diff(kinds)) + 1):
            yield from (group[start : start + size] for start in range(0, len(group), size))

    def _run_batch(self, samples: Samples, lengths: Lengths) -> list[NDArray[Any]]:
        graph, clock = self.graph, self.graph.inputs[0].node.clock
        if not lengths[0]:  # no framework runs an empty sequence, so the graph defines its result
            return evaluate(graph, samples.inputs, lengths)
        steps = (isinstance(clock, InputClock) and clock.required) or lengths[0]
        real = (np.arange(steps) < lengths[:, None])[..., None]
        inputs = {}
        for place, (end, rows) in enumerate(zip(graph.inputs, samples.inputs, strict=True)):
            is_ragged = end.node.clock == clock
            padding = 0 if place else filler(graph)
            inputs[end.name] = np.where(real, rows[:, :steps], padding) if is_ragged else rows
        try:
            outputs = self.call(inputs, lengths if self.takes_lengths else None)
        except DoesNotRun as error:
            raise EdgeGruError(
                f"{self.name} itself fails on the data, on a batch of {len(samples)} with {steps} steps "
                f"({error}). Give data that it runs on."
            ) from error
        return [outputs[end.name] for end in graph.outputs]


def as_rows(port: Port, array: NDArray[Any], batch: int) -> NDArray[Any]:
    """A source's output, whose axes are in the port's order but may be merged or squeezed."""
    steps, left = divmod(array.size, batch * port.width)
    if left or not (port.is_sequence or steps == 1):
        raise WrongShape(f"'{port.name}' has the shape {array.shape}")
    return port.to_rows(array.reshape(port.shape(batch, steps)))
