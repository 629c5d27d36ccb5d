"""Calls a Keras model's layers on symbolic tensors, in the order that its connections give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import Any

from edge_gru_export import tracing as s
from edge_gru_export.readers.keras import activations, feedforward, masks, operations, recurrent
from edge_gru_export.readers.keras.config import GET_AROUND, MODELS, Layer, LayerOutput, flatten, references
from edge_gru_export.readers.keras.files import SAVE_AGAIN
from edge_gru_export.readers.keras.use import Mask, Use
from edge_gru_export.readers.untrusted_files.tensors import already_integers
from edge_gru_export.tracing.search import Attempt

LAYERS: dict[str, Callable[[Use], Any]] = {**activations.LAYERS, **feedforward.LAYERS, **recurrent.LAYERS}


def ends(model: Layer, key: str) -> list[LayerOutput]:
    """A Functional model's "input_layers" or "output_layers"."""
    return flatten(references(model.config[key]))


@dataclass
class Follower:
    attempt: Attempt
    masks: dict[s.Symbolic, tuple[Mask, Layer]] = field(default_factory=dict)  # and who attached each

    def apply(self, layer: Layer, args: list[Any], kwargs: dict[str, Any] | None = None) -> Any:
        """The layer's output, or a list of them."""
        kwargs = dict(kwargs or {})
        args = args or [kwargs.pop(key) for key in ("inputs", "sequences") if key in kwargs]
        if not layer.is_operation and len(args) > 1 + (layer.kind in recurrent.LAYERS):
            raise layer.refuse("is called with arguments that have no keyword", "Name them, as in mask=...")
        found = (self.masks.get(x, (None, layer)) for x in flatten(args) if isinstance(x, s.Symbolic))
        attached = [masks.after_cast(mask, giver, layer) for mask, giver in found] or [None]
        mask = masks.incoming(layer, args, kwargs, attached[0])
        use = Use(layer, args, kwargs, mask, self.apply)
        if layer.kind in MODELS:
            use.honoured |= {"layers", "input_layers", "output_layers"}
            given = zip(flatten(args), flatten(kwargs.get("mask")), strict=False)
            self.masks |= {x: (mask, layer) for x, mask in given if mask}
            results = (self._sequential if layer.kind == "Sequential" else self._graph)(layer, args)
        else:
            masks.check(use, attached)
            with s.blame(layer.name, GET_AROUND):
                results = flatten(_lowering(layer)(use))
                results = [replace(result) for result in results]  # a mask belongs to one copy
                if mask := masks.outgoing(use, attached):
                    self.masks |= {x: (mask, layer) for x in results if x.ndim > 2}
        use.check_settings()
        self.attempt.progress += 1
        return results[0] if len(results) == 1 else results

    def _sequential(self, model: Layer, args: list[Any]) -> list[s.Symbolic]:
        x = args[0]
        for layer in model.children:
            if layer.kind != "InputLayer":
                x = self.apply(layer, [x])
        return flatten(x)

    def _graph(self, model: Layer, args: list[Any]) -> list[s.Symbolic]:
        layers = {layer.name: layer for layer in model.children}
        calls = {
            (layer.name, turn): call for layer in model.children for turn, call in enumerate(layer.calls)
        }
        needs = {key: _references([call.args, call.kwargs]) for key, call in calls.items()}
        outputs = ends(model, "output_layers")
        # A nested model's calls count from 1: everywhere in Keras 2, but only among the outputs in Keras 3.
        if model.version[0] >= 3:
            outputs = [
                replace(end, call=end.call - (layers[end.layer].kind == "Functional")) for end in outputs
            ]
        # Calls in other models may count too, so only the order of the numbers tells which is meant.
        used = {(end.layer, end.call) for needed in (outputs, *needs.values()) for end in needed}
        turns = {name: sorted(call for other, call in used if other == name) for name in layers}
        inputs = ends(model, "input_layers")
        for name, call in used:
            if name not in layers or len(turns[name]) != max(len(layers[name].calls), 1):
                raise model.refuse(f"does not record call {call} of its shared layer '{name}'", SAVE_AGAIN)
        by_name = isinstance(args[0], dict) and not isinstance(model.config["input_layers"], dict)
        if by_name and sorted(args[0]) != [end.layer for end in inputs]:
            raise model.refuse("takes a list of inputs, but is called with a dict", "Call it with a list.")
        done = {(end.layer, 0): [x] for end, x in zip(inputs, flatten(args), strict=True)}

        def key_of(reference: LayerOutput) -> tuple[str, int]:
            return reference.layer, turns[reference.layer].index(reference.call)

        def resolve(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: resolve(item) for key, item in value.items()}
            if isinstance(value, list):
                return [resolve(item) for item in value]
            return done[key_of(value)][value.output] if isinstance(value, LayerOutput) else value

        for key in TopologicalSorter(
            {key: map(key_of, needed) for key, needed in needs.items()}
        ).static_order():
            if key not in done:
                done[key] = flatten(
                    self.apply(layers[key[0]], resolve(calls[key].args), resolve(calls[key].kwargs))
                )
        return [resolve(output) for output in outputs]


def _references(nest: Any) -> list[LayerOutput]:
    return [leaf for leaf in flatten(nest) if isinstance(leaf, LayerOutput)]


def _lowering(layer: Layer) -> Callable[[Use], Any]:
    if layer.is_operation or layer.kind in operations.TENSORFLOW_LAYERS:
        return masks.OPERATIONS.get(layer.kind, operations.apply_operation)
    if layer.kind == "Lambda":
        raise layer.refuse(
            "holds Python code, which edge-gru never runs",
            "Write it with Keras's own layers or operations, or export the model to ONNX.",
        )
    if "." in layer.kind:
        raise layer.refuse("is not Keras's own class, and its code is not in the file")
    if layer.kind not in LAYERS:
        raise layer.refuse("is a kind of layer that edge-gru cannot run")
    return LAYERS[layer.kind]


def check_tensors(model: Layer) -> None:
    """Refuses what cannot be run, and then any layer with more or fewer tensors than it should hold."""
    for layer in model.walk():
        if layer.kind not in (*MODELS, "InputLayer", "StackedRNNCells") and not layer.tensor_counts:
            _lowering(layer)
    for layer in model.walk():
        if len(layer.weights) != (wanted := sum(layer.tensor_counts or ())):
            raise layer.refuse(
                f"has {len(layer.weights)} tensors in the file where its settings call for {wanted}",
                "Check that it is Keras's own layer, and that the model was built before it was saved.",
            )
        for weight in layer.weights[: (layer.tensor_counts or (0, 0))[0]]:
            if weight.dtype.kind in "iu":
                raise already_integers(f"'{layer.name}' is {weight.dtype}")
