"""Reads Keras 2 and 3 models, as `.keras` or `.h5`, without Keras or TensorFlow."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from edge_gru_export import limits
from edge_gru_export import tracing as s
from edge_gru_export.graph.clocks import PER_SEQUENCE, Clock, InputClock
from edge_gru_export.graph.graph import Graph, Terminal
from edge_gru_export.graph.nodes import Input
from edge_gru_export.readers.keras import recurrent
from edge_gru_export.readers.keras.config import INERT, MODELS, Layer, flatten
from edge_gru_export.readers.keras.feedforward import HoldsIds
from edge_gru_export.readers.keras.files import holds_model, open_model
from edge_gru_export.readers.keras.follow import Follower, check_tensors, ends
from edge_gru_export.readers.keras.weights_alone import read_weights_alone
from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.source import ReadOptions, Source
from edge_gru_export.tracing import search
from edge_gru_export.tracing.refusals import no_such_layer
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.ports import BATCH, TIME, Port

# Primes larger than any size that a model states. No array of these sizes is made.
_BATCH, _STEPS = 999_983, 1_000_003
Shapes = dict[str, list[int]]  # without the batch axis, and with 0 for a length that is left open


@dataclass(frozen=True)
class _Timing:
    sequences: Mapping[str, int]  # the inputs that have a time axis, and its place after the batch's
    one_clock: bool
    fixed_length: bool


def read_keras(path: Path, options: ReadOptions) -> Source:
    with refusing_damage(path):
        if not holds_model(path):
            return read_weights_alone(path, options)
        model = open_model(path)
        return read_layers(path, model, f"Keras {model.version[0]} model", options)


def read_layers(path: Path, model: Layer, kind: str, options: ReadOptions) -> Source:
    if not any(_recurrent_layers(model)):
        kinds = ", ".join(dict.fromkeys(layer.kind for layer in model.walk()))
        raise EdgeGruError(
            f"{path} has no GRU, LSTM or SimpleRNN that is Keras's own, only {kinds}. "
            "If the recurrent layer is a class of yours, export the model to ONNX."
        )
    if options.only:
        model = _only(path, model, options.only)
    check_tensors(model)
    shapes = _input_shapes(model)
    graph = search.first_that_holds(path, _timings(shapes), partial(_follow, path, model, shapes, {}))
    if len(graph.inputs) > options.inputs:
        graph = s.tidy(s.own_states(graph))
    s.check_layout(path, graph, options.layout)
    shown = [layer for layer in model.children if layer.kind not in ("InputLayer", *INERT)]
    notes = s.state_notes(list(shapes), graph)
    if any(layer.config.get("stateful") for layer in model.walk()):
        notes.append(
            "The model is stateful. stream() carries its state from call to call; run() starts anew."
        )
    return Source(
        graph,
        kind,
        " -> ".join(f"{layer.name} ({layer.kind})" for layer in shown),
        sum({id(weight): weight.size for layer in model.walk() for weight in layer.weights}.values()),
        notes=tuple(notes),
    )


def _only(path: Path, model: Layer, name: str) -> Layer:
    found = {layer.name: layer for layer in _recurrent_layers(model)}
    if name not in found:
        raise no_such_layer(path, name, found)
    features = next(part.weights[0].shape[0] for part in found[name].walk() if part.weights)
    entry = Layer("InputLayer", "x", {"batch_shape": [None, None, features]}, model.version)
    return replace(model, kind="Sequential", children=(entry, found[name]))


def _recurrent_layers(model: Layer) -> Iterator[Layer]:
    for layer in model.children:
        if layer.kind in recurrent.LAYERS:
            yield layer
        elif layer.kind in (*MODELS, "TimeDistributed"):
            yield from _recurrent_layers(layer)


def _input_shapes(model: Layer) -> Shapes:
    entries = [model.children[0]]
    if model.kind != "Sequential":
        layers = {layer.name: layer for layer in model.children}
        entries = [layers[end.layer] for end in ends(model, "input_layers")]
    shapes = {}
    for entry in entries:
        stated = (
            part.config.get(key) for part in entry.walk() for key in ("batch_shape", "batch_input_shape")
        )
        shape = next(filter(None, stated), None) or model.config.get("build_input_shape")
        if not shape or len(shape) < 2 or shape[1:].count(None) > 1:
            raise entry.refuse(
                "does not state its input's features", "Start the model with keras.Input(shape)."
            )
        shapes[entry.name] = [size or 0 for size in shape[1:]]
    return shapes


def _timings(shapes: Shapes) -> Iterator[_Timing]:
    """An input of shape (batch, n) is one vector, or n steps of one number or id each.

    Time is the axis that is left open, or else the first. A spectrum, or channels first, has it later.
    """
    rank = max(len(shape) if all(shape) else 1 for shape in shapes.values())

    def places(shape: list[int], later: int) -> list[int | None]:
        if 0 in shape:
            return [shape.index(0)]
        return [None, 0] if len(shape) == 1 else [later if len(shape) == rank else 0]

    for later, fixed_length in itertools.product(range(min(rank, 3)), (False, True)):
        for choice in itertools.product(*(places(shape, later) for shape in shapes.values())):
            sequences = {name: place for name, place in zip(shapes, choice, strict=True) if place is not None}
            for one_clock in (False, True)[: 1 + (len(sequences) > 1)]:
                yield _Timing(sequences, one_clock, fixed_length)


def _follow(
    path: Path, model: Layer, shapes: Shapes, tokens: dict[str, int], timing: _Timing, attempt: search.Attempt
) -> Graph:
    inputs, steps = [], dict[Clock, int]()
    is_compared = any(layer.kind in ("Masking", "Any") for layer in model.walk())
    # Scaled up, a large mask value would overflow. Nor is a tiny number near it.
    keeps_tiny = is_compared and all(abs(layer.config.get("mask_value") or 0) < 1 for layer in model.walk())
    for name, shape in shapes.items():
        clock: Clock = PER_SEQUENCE
        axes: tuple[str | int, ...] = (BATCH, *shape)
        if name in timing.sequences:
            place = timing.sequences[name]
            attempt.doubt |= bool(place and shape[place])
            required = shape[place] if timing.fixed_length else 0
            clock = InputClock("time" if timing.one_clock or not steps else name, required)
            axes, steps[clock] = (BATCH, *shape[:place], TIME, *shape[place + 1 :]), required or _STEPS
        width = Port(name, axes).width
        limits.check_limit(f"The input '{name}'", width, limits.MAX_WIDTH, "features")
        ids = tokens.get(name, 0) if width == 1 else 0
        node = Input((), width, clock, ids, exact=is_compared, keeps_tiny=keeps_tiny, name=name)
        inputs.append(Terminal(name, node, axes))
    run = s.Run(_BATCH, steps)
    tensors = [run.tensor(terminal.node, terminal.axes) for terminal in inputs]
    try:
        results = flatten(Follower(attempt).apply(model, [tensors if len(tensors) > 1 else tensors[0]]))
    except HoldsIds as found:
        name, tokens[name] = found.args
        attempt.progress = 0
        return _follow(path, model, shapes, tokens, timing, attempt)
    outputs = tuple(
        result.terminal(name) for result, name in zip(results, _output_names(model), strict=False)
    )
    return s.finish(path, Graph(tuple(inputs), outputs), has_layer=True)


def _output_names(model: Layer) -> Iterator[str]:
    if model.kind == "Sequential":
        return (f"{model.children[-1].name}{f'_{place}' if place else ''}" for place in itertools.count())
    return (f"{end.layer}{f'_{end.output}' if end.output else ''}" for end in ends(model, "output_layers"))
