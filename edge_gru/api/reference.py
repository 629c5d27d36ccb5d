"""Reads the FP32 model that an INT8 one is compared with, as it was read for the export."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from edge_gru.extras import export_extra
from edge_gru.paths import PathLike
from edge_gru_export.undecided import Undecided
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

if TYPE_CHECKING:
    from torch import nn

    from edge_gru_export.source import Source

ModelArgs = Mapping[str, Any] | Sequence[Any] | str


@dataclass(frozen=True)
class Reference:
    """A source model, with what a model file cannot record of how to read it."""

    source: PathLike | nn.Module
    model: str | None = None  # FILE.py:NAME
    model_args: ModelArgs | None = None  # by default, the export's
    example: Any = None


ReferenceLike: TypeAlias = "Reference | PathLike | nn.Module"


def as_reference(given: ReferenceLike) -> Reference:
    return given if isinstance(given, Reference) else Reference(given)


def read_reference(exported: Model, given: ReferenceLike) -> Source:
    reference = as_reference(given)
    refuse_converted(reference.source)
    recorded = exported.record.get("read")
    if recorded is None:
        raise EdgeGruError("The model file does not record how it was exported. Export it again.")
    around = exported.record.get("around", {})
    is_file = isinstance(reference.source, str | os.PathLike)
    lacks_class = recorded["model"] and not reference.model
    needs_class = f"The export used --model, so the reference needs --model FILE.py:{recorded['model']}."
    with export_extra("Reading the reference model"):
        from edge_gru_export.readers import read
        from edge_gru_export.source import ReadOptions
        from edge_gru_export.steps.around import Wrapper

        wrapper = Wrapper(around)
        features = wrapper.features()
        options = ReadOptions(
            layers=recorded["layers"] if is_file and not reference.model else None,
            is_recorded=bool(recorded["layers"]),
            layout=recorded["layout"],
            only=recorded["only"],
            model=reference.model,
            model_args=parse_model_args(reference.model_args or recorded["model_args"]),
            fix=recorded.get("fix", {}) if is_file and not reference.model else {},
            inputs=len(exported.inputs),
            shapes=() if "before" in around else tuple(port.shape(1, 1) for port in exported.inputs),
            frame=features.x.width if features else 0,
            example=reference.example,
        )
        try:
            source = read(reference.source, options)
        except Undecided as undecided:  # its own ways forward are options of `export`
            other_source = (
                f"{undecided.problem}\nThe model was exported from another source, so give that one as the "
                "reference, or this one's class with --model FILE.py:NAME and any --model-args."
            )
            raise EdgeGruError(needs_class if lacks_class else other_source) from None
    if lacks_class and source.run is None:
        raise EdgeGruError(needs_class)
    source = wrapper.wrap(source)
    for role, ours, theirs in (
        ("takes", exported.inputs, source.graph.inputs),
        ("gives", exported.outputs, source.graph.outputs),
    ):
        shapes = [(port.width, port.tokens, port.is_sequence) for port in ours]
        # Data is read in the INT8 model's layout, so the figures would not show that the source has another.
        is_swapped = role == "takes" and source.run and ours[0].is_time_first != theirs[0].port.is_time_first
        if is_swapped or shapes != [
            (end.port.width, end.port.tokens, end.port.is_sequence) for end in theirs
        ]:
            raise EdgeGruError(
                f"The reference {role} {', '.join(end.port.describe() for end in theirs)}, but the INT8 "
                f"model {role} {', '.join(port.describe() for port in ours)}. "
                "Give the model that it was exported from, or export again from this one."
            )
    return source


def refuse_converted(source: PathLike | nn.Module) -> None:
    if hasattr(source, "modules"):
        from edge_gru.torch_layers import Int8Layer

        if any(isinstance(layer, Int8Layer) for layer in source.modules()):
            raise EdgeGruError("This module was converted, so its FP32 weights are gone. Give the original.")


def parse_model_args(given: ModelArgs | None) -> Mapping[str, Any] | Sequence[Any]:
    if not isinstance(given, str):
        return given or {}
    remedy = """Give a JSON object or list, such as '{"hidden_size": 64}'."""
    try:
        arguments = json.loads(given)
    except ValueError as error:
        raise EdgeGruError(f"--model-args is not JSON ({error}). {remedy}") from error
    if not isinstance(arguments, dict | list):
        raise EdgeGruError(f"--model-args is {given}. {remedy}")
    return arguments
