"""The FP32 side of a comparison: the reference's float graph, or the data's `expected`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_gru.accuracy.tally import Tally
from edge_gru.data.samples import layout_hint, numbered
from edge_gru_export.graph import nodes as g
from edge_gru_export.graph.evaluate import evaluate, real_steps
from edge_gru_export.measure.samples import Samples
from edge_gru_export.writer import named_layers
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model
from edge_gru_kernels.ports import same_but_for_ones

CHUNK_VALUES = 1 << 23  # held at a time, in all layers
_LAYER_SEQUENCES = 256


def float_outputs(graph: g.Graph, samples: Samples) -> list[NDArray[Any]]:
    """A lone long sequence goes in pieces, where the graph can carry its state from one to the next."""
    piece = _piece_steps(graph)
    steps = samples.inputs[0].shape[1]
    length = steps if samples.lengths is None else int(samples.lengths[0])
    if len(samples) > 1 or steps <= piece or not length or not _can_resume(graph):
        return evaluate(graph, samples.inputs, samples.lengths)
    states = [node for node in graph.nodes if isinstance(node, g.Gru | g.Delay)]
    ends = tuple(g.Terminal("", node.feed if isinstance(node, g.Delay) else node, ()) for node in states)
    watched = g.Graph(graph.inputs, graph.outputs + ends)
    outputs = [np.zeros((1, steps if end.port.is_sequence else 1, end.node.width)) for end in graph.outputs]
    resumed = watched
    for start in range(0, length, piece):
        stop = min(start + piece, length)
        values = evaluate(resumed, [samples.inputs[0][:, start:stop]])
        for output, rows, end in zip(outputs, values, graph.outputs, strict=False):
            output[:, slice(start, stop) if end.port.is_sequence else slice(None)] = rows
        last = (rows[0, -1].copy() for rows in values[len(outputs) :])
        resumed = _starting_from(watched, dict(zip(states, last, strict=True)))
    return outputs


def layer_tallies(model: Model, graph: g.Graph, samples: Samples) -> list[Tally]:
    """Each layer's error, on as many evenly spread sequences as fit in one chunk."""
    piece, steps = _piece_steps(graph), samples.inputs[0].shape[1]
    count = min(len(samples), _LAYER_SEQUENCES, max(piece // steps, 1))
    filled = np.arange(len(samples)) if samples.lengths is None else np.flatnonzero(samples.lengths)
    part = samples.take(np.unique(filled[np.arange(count) * len(filled) // count]))
    inputs, lengths = part.inputs, part.lengths
    if steps > piece and _can_resume(graph):
        inputs, lengths = (inputs[0][:, :piece],), None if lengths is None else np.minimum(lengths, piece)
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
        if same_but_for_ones(array.shape, shape):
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


def _piece_steps(graph: g.Graph) -> int:
    return max(CHUNK_VALUES // graph.total_width, 1)


def _can_resume(graph: g.Graph) -> bool:
    def carries(node: g.Node) -> bool:
        if isinstance(node, g.Gru | g.Delay):
            return not node.reverse and not g.is_seeded(node) and getattr(node, "steps", 1) == 1
        return (
            node.kind == "last" if isinstance(node, g.Reduce) else not isinstance(node, g.Window | g.Repeat)
        )

    return len(graph.inputs) == 1 and all(map(carries, graph.nodes))


def _starting_from(graph: g.Graph, states: dict[g.Gru | g.Delay, NDArray[Any]]) -> g.Graph:
    def change(original: g.Node, copy: g.Node) -> g.Node:
        if not isinstance(original, g.Gru | g.Delay):
            return copy
        kept = copy.sources[:1] if isinstance(original, g.Gru) else ()
        return replace(copy, sources=(*kept, g.Constant((), states[original])))

    return graph.rewrite(change)
