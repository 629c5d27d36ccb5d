"""One reading of a script, and of the checkpoint into the module that it builds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edge_gru_export.readers.pytorch.copies import contained
from edge_gru_export.readers.pytorch.from_source_file.audio_loading import reads_integers
from edge_gru_export.readers.pytorch.from_source_file.building import ModuleBuilder
from edge_gru_export.readers.pytorch.from_source_file.checkpoint import Checkpoint
from edge_gru_export.readers.pytorch.from_source_file.fitting import Fitter
from edge_gru_export.readers.pytorch.from_source_file.imports import source_of
from edge_gru_export.readers.pytorch.from_source_file.script import IGNORE_LINES, Script
from edge_gru_export.readers.pytorch.from_source_file.unknown import Needed, Unknown
from edge_gru_export.readers.state_dict.weights import Weights
from edge_gru_export.source import ReadOptions, Source
from edge_gru_kernels.errors import EdgeGruError


@dataclass(frozen=True)
class ScriptReading:
    source: Source
    builder: ModuleBuilder
    class_name: str
    weights: Weights
    fingerprints: tuple[str, str]  # with the script's sizes, and with the checkpoint's


class Unchanged(Exception):
    """Another value of an option gives the same module, or has the script build some other one."""


class Lacking(Exception):
    """The module needs a value that nothing tells. `is_fitted` if it could be built at all."""

    def __init__(self, unknown: Unknown, named: Mapping[str, Any], script: Script, is_fitted: bool) -> None:
        self.unknown, self.named, self.script, self.is_fitted = unknown, named, script, is_fitted


def read_once(
    checkpoint: Checkpoint,
    options: ReadOptions,
    rival: Mapping[str, Any] | None = None,
    usual: ScriptReading | None = None,
) -> ScriptReading:
    """With `rival` on the script's command line, to compare with the `usual` reading."""
    named, is_fitted = _named(options), True
    with closing(_script(checkpoint, options, rival or {})) as script:
        try:
            with contained():
                builder = ModuleBuilder(script, options, checkpoint.hyperparameters)
                named, before = builder.named, builder.fingerprint(builder.settings.values)
                is_dropped = usual and usual.builder.script.builds_target() and not script.builds_target()
                if usual and (is_dropped or before == usual.fingerprints[0]):
                    raise Unchanged
                fitted = Fitter(builder.settings, checkpoint.shapes_for).fit(checkpoint.shapes)
                values, is_fitted = builder.settings.values if fitted is None else fitted, fitted is not None
                module, twin = builder.build(values), builder.build(values)
            after = builder.fingerprint(values)
            if usual and after == usual.fingerprints[1]:
                return usual
            source = checkpoint.read_into(module, twin, script)
        except Needed as needed:
            raise Lacking(needed.unknown, named, script, is_fitted) from None
    files = source.files | {*filter(Path.is_file, map(source_of, script.modules))}
    notes = builder.note(values), *source.notes
    source = replace(source, notes=notes, files=files, reads_integers=reads_integers(script.trees))
    return ScriptReading(source, builder, type(module).__name__, checkpoint.set_for(module), (before, after))


def reaching(
    checkpoint: Checkpoint, options: ReadOptions, usual: ScriptReading, names: Sequence[str]
) -> list[str]:
    """Those of the script's options that may reach the module: it is not the same if they are unknown."""
    script = _script(checkpoint, options, {name: Unknown() for name in names})
    with closing(script), contained(), suppress(EdgeGruError, Needed):
        builder = ModuleBuilder(script, options, checkpoint.hyperparameters)
        if builder.fingerprint(builder.settings.values) == usual.fingerprints[0]:
            return []
    if len(names) < 2:
        return list(names)
    halves = names[: len(names) // 2], names[len(names) // 2 :]
    return [name for half in halves for name in reaching(checkpoint, options, usual, half)]


def _named(options: ReadOptions) -> dict[str, Any]:
    named = dict(options.model_args) if isinstance(options.model_args, Mapping) else {}
    if not isinstance(named.get(IGNORE_LINES, []), list | tuple):
        raise EdgeGruError(f'--model-args has {IGNORE_LINES}, which takes a list such as ["train.py:12"].')
    return named


def _script(checkpoint: Checkpoint, options: ReadOptions, rival: Mapping[str, Any]) -> Script:
    file, _, name = str(options.model).rpartition(":")
    if not file or not name.isidentifier():
        raise EdgeGruError(
            f"--model is '{options.model}'. Give a file and a class in it, as in train.py:Net."
        )
    path, told = Path(file).resolve(), {**checkpoint.hyperparameters, **_named(options), **rival}
    return Script(path, name, told, checkpoint.other_scripts(path, name))
