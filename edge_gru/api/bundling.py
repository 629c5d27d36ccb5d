"""`bundle`: a model as a folder of C sources."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edge_gru.api.models import ModelLike, as_counts, as_model
from edge_gru.paths import PathLike
from edge_gru_export.bundle import TargetMemory, target_memory, write_bundle


@dataclass(frozen=True)
class Bundle:
    folder: Path
    name: str  # of the model in C
    files: tuple[Path, ...]
    models: tuple[str, ...]  # all that share the folder
    can_stream: bool
    max_steps: int  # in one call, if it cannot stream
    memory: TargetMemory | None  # where a target was named


def bundle(
    model: ModelLike,
    folder: PathLike,
    name: str | None = None,
    *,
    kind: str = "c",
    target: str | None = None,
    all_ops: bool = False,
    max_steps: int | None = None,
) -> Bundle:
    """Write the runtime and the model as C, with an example and a known-answer test.

    `kind` is the command's `--for`: "arduino" gives a library, and "web" an ES module and a page.
    Refuses a model whose forward pass was assumed, and never replaces a file that it did not write.
    """
    loaded = as_model(model)
    if max_steps is not None:
        (max_steps,) = as_counts("max_steps", max_steps)
    memory = None if target is None else target_memory(loaded, target, max_steps, all_ops=all_ops)
    made = write_bundle(loaded, folder, name, kind=kind, all_ops=all_ops, max_steps=max_steps)
    return Bundle(made.folder, made.name, made.files, made.models, made.can_stream, made.max_steps, memory)
