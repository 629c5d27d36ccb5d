"""The layers of a Keras model, from the JSON that Keras 2 or 3 wrote. Nothing in it is imported or run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from edge_gru_export.graph.nodes import Array
from edge_gru_export.readers.keras import namesakes
from edge_gru_kernels.errors import EdgeGruError

MODELS = ("Sequential", "Functional", "Model")
ARITHMETIC = ("Add", "Subtract", "Average", "Multiply", "Maximum", "Minimum")
_SPATIAL = ("SpatialDropout1D", "SpatialDropout2D")
_DROPOUTS = ("Dropout", "AlphaDropout", "GaussianDropout", *_SPATIAL)
INERT = ("Identity", "ActivityRegularization", "GaussianNoise", *_DROPOUTS)
_BARE_LAYERS = ("InputLayer", *_SPATIAL, *MODELS)  # like operations, these save no "trainable"
GET_AROUND = "Save the model without it, or export its recurrent layers one by one with --only."
USE_LENGTHS = "Build the model without masking, load the same weights, and give padded batches with lengths=."


@dataclass(frozen=True)
class LayerOutput:
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


@dataclass(frozen=True)
class LayerCall:
    args: list[Any]
    kwargs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Layer:
    kind: str
    name: str
    config: dict[str, Any]
    version: tuple[int, ...]  # of the Keras that wrote it
    children: tuple[Layer, ...] = ()  # a model's layers, or what a wrapper wraps
    calls: tuple[LayerCall, ...] = ()
    weights: tuple[Array, ...] = field(default=(), repr=False)
    is_operation: bool = False  # such as keras.ops.add, which shares its class name with a layer
    is_shared: bool = False  # marked wherever it appears again, but not always where it first does

    @cached_property
    def likeness(self) -> str:
        """Equal wherever one layer appears. Layers of different models may be alike by chance."""
        return re.sub(r", 'shared_object_id': \d+", "", f"{self.kind} {self.config}")

    @property
    def tensor_counts(self) -> tuple[int, int] | None:
        """How many trainable tensors and how many statistics it holds, if it is known to hold any."""
        config = self.config
        affine = config.get("scale", True) + config.get("center", True) if "Norm" in self.kind else 0
        match re.sub(r"^CuDNN|Cell$|\dD(Transpose)?$", "", self.kind):
            case "Dense" | "Conv" | "DepthwiseConv":
                return 1 + config.get("use_bias", True), 0
            case "GRU" | "LSTM" | "SimpleRNN" | "SeparableConv":
                return 2 + config.get("use_bias", True), 0
            case "Embedding" | "PReLU" | "RMSNormalization":
                return 1, 0
            case "LayerNormalization":
                return 1 if config.get("rms_scaling") else affine, 0
            case "GroupNormalization":
                return affine, 0
            case "BatchNormalization":
                return affine, 2
            case "Normalization":
                return 0, 3 if config.get("mean") is None else 0
        return None

    def walk(self) -> Iterator[Layer]:
        yield self
        for child in self.children:
            yield from child.walk()

    def refuse(self, problem: str, remedy: str = GET_AROUND) -> EdgeGruError:
        return EdgeGruError(f"Layer '{self.name}' ({self.kind}) {problem}. {remedy}")


def parse_layer(entry: dict[str, Any], version: tuple[int, ...]) -> Layer:
    kind, config = str(entry["class_name"]), _decode(entry["config"])
    if isinstance(config, list):  # a Sequential, before Keras 2.2.3
        config = {"layers": config}
    is_operation = version[0] >= 3 and "trainable" not in config and kind not in _BARE_LAYERS
    if "module" in entry:
        is_built_in = str(entry["module"]).partition(".")[0] in ("keras", "tf_keras", "tensorflow")
    else:
        is_built_in = is_operation or namesakes.is_saved_as_built_in(kind, config, version)
    if not is_built_in:  # it must not pass for Keras's class of that name
        kind = f"{entry.get('module') or '__main__'}.{kind}"
    for key in {"activation", "recurrent_activation"} & config.keys():
        if not namesakes.exists(str(config[key]), version):
            config[key] = f"__main__.{config[key]}"
    return Layer(
        kind,
        str(entry.get("name") or config.get("name", kind.lower())),
        config,
        version,
        tuple(parse_layer(child, version) for child in _children(kind, config)),
        tuple(_call(node) for node in entry.get("inbound_nodes", ())),
        is_operation=is_operation and "." not in kind,
        is_shared="shared_object_id" in entry,
    )


def references(value: Any) -> Any:
    """Turns each [layer, call, output] in a nest of lists and dicts into a LayerOutput."""
    match value:
        case ["_CONSTANT_VALUE", -1, constant, *_]:
            return constant
        case [str(layer), int(call), int(output), *_]:
            return LayerOutput(layer, call, output)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return references(history)
        case list():
            return [references(item) for item in value]
        case dict():
            return {key: references(item) for key, item in value.items()}
    return value


def flatten(nest: Any) -> list[Any]:
    """The leaves of a nest of lists and dicts, in Keras's order."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    return [leaf for item in nest for leaf in flatten(item)] if isinstance(nest, list) else [nest]


def _children(kind: str, config: dict[str, Any]) -> list[dict[str, Any]]:
    if kind in MODELS:
        return list(config["layers"])
    if kind == "Bidirectional":
        forward = config["layer"]
        turned = {**forward["config"], "go_backwards": not forward["config"].get("go_backwards")}
        return [forward, config.get("backward_layer") or {**forward, "config": turned}]
    if kind == "StackedRNNCells":
        return list(config["cells"])
    return [config[key] for key in ("layer", "cell") if kind in ("TimeDistributed", "RNN") and key in config]


def _call(node: Any) -> LayerCall:
    node = _decode(node)
    if isinstance(node, dict) and "args" in node:
        return LayerCall(references(node["args"]), references(node.get("kwargs", {})))
    # Keras 2 stores the first argument's tensors, each followed by the call's keywords.
    first = node
    while not (isinstance(first, list) and isinstance(first[0], str)):
        first = next(iter(first.values() if isinstance(first, dict) else first))
    tensors = references(node)
    alone = isinstance(tensors, list) and len(tensors) == 1 and first is not node
    return LayerCall([tensors[0] if alone else tensors], references(first[3]) if len(first) > 3 else {})


def _decode(value: Any) -> Any:
    """Undoes the wrapping of the Python values that JSON lacks."""
    match value:
        case {"class_name": "__tuple__", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items},
        }:
            return _decode(items)
        case {"class_name": "__tuple__", "config": list(items)}:
            return _decode(items)
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": items}}:
            return items
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": bounds}:
            return _decode(bounds)
        case {"start": start, "stop": stop, "step": step}:
            return slice(start, stop, step)
        case list():
            return [_decode(item) for item in value]
        case dict():
            return {key: _decode(item) for key, item in value.items()}
    return value
