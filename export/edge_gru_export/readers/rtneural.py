"""Reads RTNeural's JSON: a chain of layers with Keras's weight layout, run one sample at a time."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edge_gru_export import limits
from edge_gru_export.readers.keras import read_layers
from edge_gru_export.readers.keras.config import Layer
from edge_gru_export.readers.untrusted_files.damage import refusing_damage
from edge_gru_export.source import ReadOptions, Source
from edge_gru_kernels.errors import EdgeGruError

_AS_KERAS = (2, 15)
_FROM_KERAS = "Give the Keras file that it came from."
_KINDS = {
    "gru": "GRU",
    "lstm": "LSTM",
    "dense": "Dense",
    "time-distributed-dense": "Dense",
    "conv1d": "Conv1D",
    "batchnorm": "BatchNormalization",
    "prelu": "PReLU",
    "activation": "Activation",
}
# Some amplifier plug-ins apply these around the network. RTNeural itself does not.
_PLUG_IN_SETTINGS = ("in_skip", "in_gain", "out_gain", "skip")
_SETTINGS = ("activation", "kernel_size", "dilation", "groups", "epsilon", "name", "units", "filters")


def read_rtneural(path: Path, options: ReadOptions) -> Source:
    with refusing_damage(path):
        model = json.loads(path.read_bytes())
        if not {"in_shape", "layers"} <= model.keys():
            raise EdgeGruError(
                f"{path} is JSON, but not an RTNeural model, which has in_shape and layers. "
                "Give the checkpoint or the Keras file that it was made from."
            )
        if settings := [key for key in _PLUG_IN_SETTINGS if model.get(key)]:
            raise EdgeGruError(
                f"{path} sets {settings[0]}, which some plug-ins apply and RTNeural does not. "
                "Remove it from the file, and apply it in your own code."
            )
        limits.check_limit(path, len(model["layers"]), limits.MAX_LAYERS, "layers")
        shape = [None, None, int(math.prod(model["in_shape"][2:] or model["in_shape"][-1:]))]
        entry = Layer("InputLayer", "x", {"batch_shape": shape}, _AS_KERAS)
        chain = Layer("Sequential", path.stem, {}, _AS_KERAS, (entry, *_layers(model["layers"])))
        return read_layers(path, chain, "RTNeural JSON", options)


def _layers(entries: list[dict[str, Any]]) -> Iterator[Layer]:
    for place, entry in enumerate(entries):
        config = {key: value for key, value in entry.items() if key not in ("type", "shape", "weights")}
        config["activation"] = config.get("activation") or None
        weights = tuple(np.array(tensor, np.float64) for tensor in entry.get("weights", ()))
        kind = _KINDS.get(entry["type"], entry["type"] + " in RTNeural")
        layer = Layer(kind, f"{entry['type']}_{place}", config, _AS_KERAS, weights=weights)
        if entry["type"] in _KINDS and (others := [key for key in config if key not in _SETTINGS]):
            raise layer.refuse(f"sets {others[0]}, which RTNeural does not read", _FROM_KERAS)
        # RTNeural's exporter writes no name for an activation that it lacks.
        if config["activation"] in ("hard_sigmoid", "leaky_relu", *[None] * (kind == "Activation")):
            raise layer.refuse("does not say exactly which activation it was trained with", _FROM_KERAS)
        if kind in ("GRU", "LSTM"):
            if config["activation"] not in (None, "tanh"):
                raise layer.refuse(
                    f"was trained with {config['activation']}, but RTNeural runs it with tanh",
                    f"{_FROM_KERAS} To match RTNeural, remove the activation.",
                )
            config |= {"return_sequences": True, "reset_after": kind == "GRU" and weights[-1].ndim == 2}
        elif kind == "Conv1D":
            config |= {"padding": "causal", "dilation_rate": config.pop("dilation", 1)}
        elif kind == "BatchNormalization":
            config |= dict.fromkeys(("scale", "center"), len(weights) == 4)
        if kind != "Activation":
            config["use_bias"] = len(weights) > (2 if kind in ("GRU", "LSTM") else 1)
        yield layer
