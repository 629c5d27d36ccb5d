"""What a bundle holds: each model's own files, and the runtime and build files that they share."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path

from edge_gru_export.bundle.answers import with_known_answers
from edge_gru_export.bundle.folder import Folder
from edge_gru_export.bundle.image import (
    ALL_OPERATIONS,
    common_widths,
    flash_image,
    operation_names,
    operations_of,
    paired,
    records_to_inline,
    width_bits,
)
from edge_gru_export.bundle.interface import describe, longest_call, require_room_for_windows
from edge_gru_export.bundle.kinds import KINDS
from edge_gru_export.bundle.targets import TARGETS
from edge_gru_export.bundle.text import Fields, c_name
from edge_gru_export.bundle.web import web_files
from edge_gru_kernels import c_sources
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model


@dataclass(frozen=True)
class BundleFolder:
    folder: Path
    name: str
    files: tuple[Path, ...]
    models: tuple[str, ...]  # all that share the folder
    can_stream: bool
    max_steps: int  # in one call, if it cannot


def write_bundle(
    model: Model,
    folder: str | os.PathLike[str],
    name: str | None = None,
    *,
    kind: str = "c",
    all_ops: bool = False,
    max_steps: int | None = None,
) -> BundleFolder:
    """Writes a model as C. Others that the folder holds stay there, and share its runtime."""
    if kind not in KINDS:
        raise EdgeGruError(f"There is no bundle for {kind!r}. Choose one of: {', '.join(KINDS)}.")
    if kind == "web" and all_ops:
        raise EdgeGruError("A module for the web cannot load other models. Leave out --all-ops.")
    if model.record.get("forward_assumed"):
        layers = model.record["read"]["layers"]
        confirm = f", or with --layers {layers} if that is right" if layers else ""
        raise EdgeGruError(
            f"The forward pass of {model.runtime.origin} is a guess, which must not reach firmware:\n\n"
            f"{model.record['forward']}\n\nExport again with --model{confirm}."
        )
    require_room_for_windows(model, longest_call(model, max_steps))
    return write_sources(model, Path(folder), name, all_ops, max_steps, kind)


def write_sources(
    model: Model, folder: Path, name: str | None, all_ops: bool, max_steps: int | None, kind: str = "c"
) -> BundleFolder:
    origin = Path(model.runtime.origin)
    name = c_name(name, origin.stem if origin.suffix else "")
    target, layout = Folder(folder, kind), KINDS[kind]
    others = {
        other: operations
        for other, operations in target.models.items()
        if other != name and (folder / layout.holds(other)[0]).exists()
    }
    if twin := next((other for other in others if other.lower() == name.lower()), None):
        raise EdgeGruError(f"{folder} holds a model named {twin}. Give --name {twin}, or a different name.")

    steps = longest_call(model, max_steps)
    fields = _model_fields(model, name, steps, all_ops)
    operations = ALL_OPERATIONS if all_ops else operations_of(fields["paired_image"])
    models = {**others, name: operations | width_bits(fields["image"])}
    fields = {**fields, **_shared_fields(models)}
    files = web_files(model, fields) if kind == "web" else layout.files(fields)
    target.write(files, models, {path for other in others for path in layout.holds(other)})
    written = tuple(target.path / path for path in files)
    return BundleFolder(target.path, name, written, tuple(sorted(models)), not model.stream_obstacle, steps)


def _model_fields(model: Model, name: str, steps: int, all_ops: bool) -> Fields:
    image = flash_image(model)
    return {
        **with_known_answers(model, describe(model, name, steps)),
        "all_ops": all_ops,
        "records": records_to_inline(image) if model.keeps_pace and not (all_ops or model.window) else {},
        "op_count": model.runtime.handle.summary.op_count,
        "block_slots": max(model.runtime.handle.clocks[0].slots, 1),
        "image": image,
        "paired_image": paired(image),
    }


def _shared_fields(models: Mapping[str, int]) -> Fields:
    needs = reduce(or_, models.values())
    return {
        "models": sorted(models),
        "operations": needs & ALL_OPERATIONS,
        "common_widths": common_widths(needs),
        "operation_names": operation_names(needs),
        "sources": [path.name for path in c_sources.SOURCES],
        "targets": TARGETS,
    }
