"""Calls a Keras model's layers on symbolic tensors, in the order that its connections give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import Any

from edge_gru_export import tracing as s
from edge_gru_export.readers.keras import activations, feedforward, masks, operations, recurrent
from edge_gru_export.readers.keras.config import MODELS, Layer, Reference, flatten, references
from edge_gru_export.readers.keras.files import weight_counts
from edge_gru_export.readers.keras.settings import Use
from edge_gru_export.tracing.trials import Trial

LAYERS: dict[str, Callable[[Use], Any]] = {**activations.LAYERS, **feedforward.LAYERS, **recurrent.LAYERS}


def ends(model: Layer, key: str) -> list[Reference]:
    """A Functional model's "input_layers" or "output_layers"."""
    return flatten(references(model.config[key]))


@dataclass
class Follower:
    trial: Trial
    masks: masks.Masks = field(default_factory=dict)

    def apply(self, layer: Layer, args: list[Any], kwargs: dict[str, Any] | None = None) -> Any:
        """The layer's output, or a list of them."""
        kwargs = dict(kwargs or {})
        given_mask = flatten(kwargs.pop("mask", None))[0]
        if layer.kind in MODELS:
            if kwargs.get("training"):
                raise layer.refuse("is called with training=True, which edge-gru cannot honour")
            if given_mask is not None:
                self.masks[flatten(args)[0]] = given_mask
            results = (
                self._sequential(layer, args) if layer.kind == "Sequential" else self._graph(layer, args)
            )
        else:
            lower = _lowering(layer)
            mask = masks.incoming(layer, args, self.masks)
            # Keras 3 hands a layer its input's mask only if that input is the one tensor in the call.
            is_withheld = layer.version[0] >= 3 and any(flatten([args[1:], kwargs.get("initial_state")]))
            use = Use(
                layer, args, kwargs, given_mask or (None if is_withheld else mask), self.trial, self.apply
            )
            with s.blame(layer.name):
                results = [replace(result) for result in flatten(lower(use))]  # a mask belongs to one copy
                self.masks |= {x: kept for x in results if (kept := masks.outgoing(use, use.mask or mask, x))}
            use.check_settings()
        self.trial.progress += 1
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
        first: dict[str, int] = {}
        for reference in (*outputs, *(reference for needed in needs.values() for reference in needed)):
            first[reference.layer] = min(reference.call, first.get(reference.layer, reference.call))
        done = {
            (end.layer, 0): [x] for end, x in zip(ends(model, "input_layers"), flatten(args), strict=True)
        }

        def key_of(reference: Reference) -> tuple[str, int]:
            return reference.layer, reference.call - first[reference.layer]

        def resolve(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: resolve(item) for key, item in value.items()}
            if isinstance(value, list):
                return [resolve(item) for item in value]
            return done[key_of(value)][value.output] if isinstance(value, Reference) else value

        for key in TopologicalSorter(
            {key: map(key_of, needed) for key, needed in needs.items()}
        ).static_order():
            if key not in done:
                done[key] = flatten(
                    self.apply(layers[key[0]], resolve(calls[key].args), resolve(calls[key].kwargs))
                )
        return [resolve(output) for output in outputs]


def _references(nest: Any) -> list[Reference]:
    return [leaf for leaf in flatten(nest) if isinstance(leaf, Reference)]


def _lowering(layer: Layer) -> Callable[[Use], Any]:
    if layer.is_operation or layer.kind in operations.TENSORFLOW_LAYERS:
        return operations.apply_operation
    if layer.kind == "Masking":
        raise layer.refuse(
            "compares inputs with an exact value, which quantizing them blurs", masks.USE_LENGTHS
        )
    if layer.kind == "Lambda":
        raise layer.refuse(
            "holds Python code, which edge-gru never runs",
            "Write it with Keras's own layers or operations, or export the model to ONNX.",
        )
    if layer.kind not in LAYERS:
        raise layer.refuse("is a kind of layer that edge-gru cannot run")
    return LAYERS[layer.kind]


def check_tensors(model: Layer) -> None:
    """Refuses what cannot be run, and then any layer with more or fewer tensors than it should hold."""
    for layer in model.walk():
        if layer.kind not in (*MODELS, "InputLayer", "StackedRNNCells") and not weight_counts(layer):
            _lowering(layer)
    for layer in model.walk():
        if len(layer.weights) != (wanted := sum(weight_counts(layer) or ())):
            raise layer.refuse(
                f"has {len(layer.weights)} tensors in the file where its settings call for {wanted}",
                "Check that it is Keras's own layer, that it is not shared between models, and that the "
                "model was built before it was saved.",
            )
