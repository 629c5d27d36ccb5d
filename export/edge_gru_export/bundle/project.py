"""What a bundle holds: each model's own files, and the runtime and build files that they share."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edge_gru_export.bundle.answers import with_known_answers
from edge_gru_export.bundle.folder import Folder
from edge_gru_export.bundle.image import ALL_OPERATIONS, flash_image, operation_names, paired
from edge_gru_export.bundle.interface import describe, longest_call, require_room_for_windows
from edge_gru_export.bundle.targets import TARGETS, TEMPLATES
from edge_gru_export.bundle.text import Fields, c_name, render
from edge_gru_kernels import c_sources
from edge_gru_kernels._native import lib
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.model import Model

_BOARD_FILES = ("cortex_m.c", "cortex_m.ld", "wasi.mjs")
_MODEL_FILES = {
    "{}.h": "model.h",
    "{}.c": "model.c",
    "{}_dsp.inc": "model_dsp.inc",
    "examples/{}_example.c": "example.c",
    "tests/{}_test.c": "test.c",
}


@dataclass(frozen=True)
class Bundle:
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
    all_ops: bool = False,
    max_steps: int | None = None,
) -> Bundle:
    """Writes a model as C. Others that the folder holds stay there, and share its runtime."""
    if model.record.get("forward_assumed"):
        layers = model.record["read"]["layers"]
        confirm = f", or with --layers {layers} if that is right" if layers else ""
        raise EdgeGruError(
            f"The forward pass of {model.runtime.origin} is a guess, which must not reach firmware:\n\n"
            f"{model.record['forward']}\n\nExport again with --model{confirm}."
        )
    require_room_for_windows(model, longest_call(model, max_steps))
    return write_sources(model, Path(folder), name, all_ops, max_steps)


def write_sources(
    model: Model, folder: Path, name: str | None, all_ops: bool, max_steps: int | None
) -> Bundle:
    origin = Path(model.runtime.origin)
    name = c_name(name, origin.stem if origin.suffix else "")
    target = Folder(folder)
    # Deleting a model's source takes it out of the folder.
    present = {path.stem for path in folder.glob("*.c")} - {name}
    others = {other: operations for other, operations in target.models.items() if other in present}
    if twin := next((other for other in others if other.lower() == name.lower()), None):
        raise EdgeGruError(f"{folder} holds a model named {twin}. Give --name {twin}, or a different name.")

    steps = longest_call(model, max_steps)
    models = {**others, name: ALL_OPERATIONS if all_ops else lib.egru_operations(model.runtime.handle)}
    fields = _model_fields(model, name, steps, all_ops)
    files = {**_model_files(fields), **_runtime_files(models), **_build_files(models, fields)}
    target.write(files, models, {path.format(other) for other in others for path in _MODEL_FILES})
    written = tuple(target.path / path for path in files)
    return Bundle(target.path, name, written, tuple(sorted(models)), not model.stream_obstacle, steps)


def _model_fields(model: Model, name: str, steps: int, all_ops: bool) -> Fields:
    image = flash_image(model)
    return {
        **with_known_answers(model, describe(model, name, steps)),
        "all_ops": all_ops,
        "image": image,
        "paired_image": paired(image),
    }


def _model_files(fields: Fields) -> dict[str, bytes]:
    return {path.format(fields["name"]): render(text, fields).encode() for path, text in _MODEL_FILES.items()}


def _runtime_files(models: Mapping[str, int]) -> dict[str, bytes]:
    operations = 0
    for used in models.values():
        operations |= used
    fields = {"operations": operations, "names": operation_names(operations)}
    files = {f"runtime/{name}": path.read_bytes() for name, path in c_sources.FILES.items()}
    return {**files, "runtime/egru_config.h": render("egru_config.h", fields).encode()}


def _build_files(models: Mapping[str, int], newest: Fields) -> dict[str, bytes]:
    sources = [path.name for path in c_sources.SOURCES]
    fields = {**newest, "models": sorted(models), "sources": sources, "targets": TARGETS}
    return {
        **{name: render(name, fields).encode() for name in ("Makefile", "CMakeLists.txt", "README.md")},
        **{f"boards/{name}": (TEMPLATES / name).read_bytes() for name in _BOARD_FILES},
    }
