"""What a file says of its own forward pass: under the key "edge_gru", or in GuitarML's `model_data`."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from edge_gru_export import limits
from edge_gru_export.readers.untrusted_files.pickles import Stub, items_of
from edge_gru_export.source import Layout
from edge_gru_kernels.errors import EdgeGruError

KEY = "edge_gru"
_GUITARML = {
    "model",
    "skip",
    "unit_type",
    "input_size",
    "output_size",
    "hidden_size",
    "num_layers",
    "bias_fl",
}


@dataclass(frozen=True)
class Statement:
    layers: str | None = None
    layout: Layout | None = None
    is_layout_open: bool = False  # where none is stated; otherwise `layers` are batch first, as --layers is
    skip: int = 0  # how many of the input's features are added to the output
    unknown: tuple[str, ...] = ()  # settings beside `layers` that could change the result


def take_statement(path: Path, root: object) -> Statement:
    """Removes the key, so that it does not count as one of the checkpoint's entries."""
    for entries in (items_of(root), root.attributes if isinstance(root, Stub) else {}):
        if KEY in entries:
            return _own(path, entries.pop(KEY))
    settings = items_of(items_of(root).get("model_data"))
    return _guitarml(path, settings) if "skip" in settings else Statement()


def _own(path: Path, value: object) -> Statement:
    fields: Any = items_of(value)
    if isinstance(value, str):  # as safetensors and .npz hold it
        with suppress(ValueError, RecursionError):
            fields = json.loads(value)
    if isinstance(fields, dict) and fields and fields.keys() <= {"layers", "layout"}:
        layers, layout = fields.get("layers"), fields.get("layout")
        if isinstance(layers, list) and all(isinstance(step, str) for step in layers):
            layers = ",".join(layers)
        if isinstance(layers, str | None) and layout in (None, *get_args(Layout)):
            return Statement(layers, layout)
    example = json.dumps({"layers": "gru,last,fc", "layout": "batch-first"})
    raise EdgeGruError(
        f"'{KEY}' in {path} cannot be read. Save it as {example}, and in safetensors or .npz as JSON text."
    )


def _guitarml(path: Path, settings: dict[str, Any]) -> Statement:
    """Its trainer takes batches with time first, and its plug-ins take one sequence."""
    skip = settings["skip"]
    if skip not in range(limits.MAX_COLUMNS):
        raise EdgeGruError(f"`skip` in {path} is not a number of input features. Make it 0 or 1.")
    unknown = sorted(settings.keys() - _GUITARML) + ["model"] * (
        settings.get("model", "SimpleRNN") != "SimpleRNN"
    )
    layers = "rec,lin" + f",add_input({int(skip)})" * bool(skip)
    return Statement(layers, is_layout_open=True, skip=int(skip), unknown=tuple(unknown))
