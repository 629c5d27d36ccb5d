"""The FP32 side of a comparison: the reference, or the data's `expected`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.accuracy.tally import Tally
from edge_gru.data.samples import layout_hint, numbered
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.signals import samples_a_frame, takes_signal
from edge_gru_export.graph.streaming import keeps_pace
from edge_gru_export.measure.samples import Samples, normalize_samples
from edge_gru_export.measure.splitting import first_steps, takes_any_length
from edge_gru_export.source import Source
from edge_gru_export.writer import named_layers
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import same_but_for_ones
from edge_gru_kernels.record import NormalizeRecord, Record

CHUNK_VALUES = 1 << 23  # held at a time, in all layers
_LAYER_SEQUENCES = 256
_LAYER_FRAMES = 64  # at least, so that every convolution and pool has an output


@dataclass(frozen=True)
class Baseline:
    """The reference, with the input scaling that the model stores."""

    source: Source
    scaling: NormalizeRecord | None
    exported: Graph  # what was quantized, with any gate clamp
    unclamped: Graph

    @classmethod
    def of(cls, source: Source, record: Record) -> Baseline:
        from edge_gru_export.pipeline import reference_graph

        exported = reference_graph(source, record)
        free = reference_graph(source, {**record, "gate_clamp": None}) if record["gate_clamp"] else exported
        return cls(source, record["normalize"], exported, free)

    def outputs(self, samples: Samples) -> Sequence[NDArray[Any]]:
        """The source's own, if it can run."""
        if self.source.run is None:
            return float_outputs(self.unclamped, samples)
        return self.source.run(normalize_samples(samples, self.scaling))


def float_outputs(graph: Graph, samples: Samples) -> list[NDArray[Any]]:
    """A lone long sequence goes in pieces, if the graph can stream."""
    piece, steps = _piece_steps(graph), samples.inputs[0].shape[1]
    length = steps if samples.lengths is None else int(samples.lengths[0])
    if len(samples) > 1 or steps <= piece or not length or not keeps_pace(graph):
        return evaluate(graph, samples.inputs, samples.lengths)
    outputs = [np.zeros((1, steps if end.port.is_sequence else 1, end.node.width)) for end in graph.outputs]
    carried: dict[g.Node, g.Array] = {}
    for start in range(0, length, piece):
        span = slice(start, min(start + piece, length))
        inputs = [
            rows[:, _steps_of(end, span)] for end, rows in zip(graph.inputs, samples.inputs, strict=True)
        ]
        values = evaluate(graph, inputs, carried=carried)
        for end, output, rows in zip(graph.outputs, outputs, values, strict=True):
            output[:, _steps_of(end, span)] = rows
    return outputs


def _steps_of(end: Terminal, span: slice) -> slice:
    return span if end.port.is_sequence else slice(None)


def layer_tallies(model: Model, graph: Graph, samples: Samples) -> list[Tally]:
    """Each layer's error, on as many evenly spread sequences as fit in one chunk."""
    piece, steps = _piece_steps(graph), samples.inputs[0].shape[1]
    count = min(len(samples), _LAYER_SEQUENCES, max(piece // steps, 1))
    filled = np.arange(len(samples)) if samples.lengths is None else np.flatnonzero(samples.lengths)
    part = samples.take(np.unique(filled[np.arange(count) * len(filled) // count]))
    if keeps_pace(graph) or (takes_signal(graph) and takes_any_length(graph)):
        part = first_steps(graph, part, max(piece, _LAYER_FRAMES * samples_a_frame(graph)))
    inputs, lengths = part.inputs, part.lengths
    layers = {name: node for name, node in named_layers(graph).items() if name in model.layers}
    tallies = []
    for (name, node), fp32 in zip(
        layers.items(), evaluate(graph, inputs, lengths, layers.values()), strict=True
    ):
        int8 = model.layer_rows(name, inputs, lengths)
        if int8.shape == fp32.shape:  # a reference of another size has nothing to say of this layer
            tallies.append(Tally(name))
            tallies[-1].add(fp32, int8, real_steps(graph, node, inputs, lengths))
    return tallies


def expected_rows(
    model: Model, samples: Samples, shapes: Sequence[tuple[int, int, int]]
) -> tuple[NDArray[Any], ...]:
    """`expected` as rows. `shapes` are those of the model's outputs, as rows."""
    fitted = []
    for index, (array, port, rows) in enumerate(zip(samples.expected, model.outputs, shapes, strict=False)):
        batch, steps, width = rows
        shape = port.shape(batch, steps)
        is_flattened = same_but_for_ones(array.shape, (batch * steps, width)) and port.axes[-1] == width
        if same_but_for_ones(array.shape, shape) or is_flattened:
            fitted.append(port.to_rows(array.reshape(shape)))
            continue
        if steps > 1 and same_but_for_ones(array.shape, (batch, width)):
            remedy = (
                "It has one result for each sequence, and the model gives one at every step. "
                "Export again with this file as --data, which finds the forward pass."
            )
        elif sorted(array.shape) == sorted(shape) or len(array) == samples.inputs[0].shape[1]:
            remedy = layout_hint(model.inputs[0])
        else:
            remedy = "Save the FP32 model's own outputs for x."
        raise EdgeGruError(
            f"`{numbered('expected', index)}` has shape {array.shape}, and the model gives {shape}. {remedy}"
        )
    return tuple(fitted)


def _piece_steps(graph: Graph) -> int:
    return max(CHUNK_VALUES // graph.total_width, 1)
