"""Reads weights that come without a forward pass: PyTorch checkpoints, safetensors, .npz and JSON."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edge_gru_export import limits
from edge_gru_export.readers.recognise import Kind
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.forward import Forward
from edge_gru_export.readers.state_dict.outline import Outline
from edge_gru_export.readers.state_dict.parts import Part, find_parts
from edge_gru_export.readers.state_dict.statement import Statement, take_statement
from edge_gru_export.readers.state_dict.weights import Weights, merged, model_weights
from edge_gru_export.readers.untrusted_files.archives import open_archive
from edge_gru_export.readers.untrusted_files.json_tensors import open_json
from edge_gru_export.readers.untrusted_files.pth import open_pickle, open_zip
from edge_gru_export.readers.untrusted_files.tensors import (
    INTEGER_TYPES,
    already_integers,
    open_npz,
    open_safetensors,
    require_readable,
)
from edge_gru_export.source import ReadOptions, Source
from edge_gru_export.steps.vocabulary import RECURRENT
from edge_gru_export.tracing.refusals import refusal
from edge_gru_export.undecided import Undecided
from edge_gru_kernels.errors import EdgeGruError

_KIND_NAMES = {"safetensors": "safetensors", "npz": "NumPy weights", "json": "PyTorch state dict as JSON"}


@contextmanager
def open_checkpoint(path: Path, kind: Kind) -> Iterator[object]:
    """The file as plain data. Tensors are read from an archive only as they are used."""
    if kind in ("torch", "npz"):
        with open_archive(path) as archive:
            yield open_npz(path, archive) if kind == "npz" else open_zip(path, archive)
    else:
        yield {"pickle": open_pickle, "safetensors": open_safetensors, "json": open_json}[kind](path)


def read_checkpoint(path: Path, kind: Kind, root: object, options: ReadOptions) -> Source:
    stated = take_statement(path, root)
    sets, only = model_weights(path, root, options)
    weights = merged(sets)
    limits.check_limit(path, len(weights.tensors), limits.MAX_TENSORS, "tensors", "Save one model alone.")
    parts = find_parts(weights)
    _require_recurrent(path, weights, parts)
    outline = _outline(path, parts, weights, only, ordered=kind != "safetensors")
    stated = Statement() if only else stated  # it describes the whole model
    name = _KIND_NAMES.get(kind, "pickled PyTorch module" if weights.is_module else "PyTorch state dict")
    options = replace(options, layout=options.layout or stated.layout)
    try:
        return weights.describing(Forward(path, name, parts, outline, options).read(stated), only)
    except Undecided as undecided:
        trials = [
            replace(each, source=weights.describing(each.source, only)) for each in undecided.candidates
        ]
        raise undecided.among(trials) from None


def _require_recurrent(path: Path, weights: Weights, parts: list[Part]) -> None:
    if any(part.kind in RECURRENT for part in parts):
        return
    if {"x"} <= weights.tensors.keys():
        raise EdgeGruError(
            f"{path} holds sample data, not weights. Give the model first, and this with --data."
        )
    for key, tensor in weights.tensors.items():
        if "weight" in key:
            require_readable(key, tensor)
        if tensor.dtype in INTEGER_TYPES and len(tensor.shape) > 1 and "weight" in key:
            raise already_integers(f"'{key}' is {tensor.dtype}")
    for part in parts:
        if any("_hh" in role or "_ih" in role for role in part.tensors):
            raise EdgeGruError(
                f"Layer '{part.name}' in {path} {part.problem}. Check that the whole model was saved, "
                "or give its class with --model train.py:Net."
            )
    raise EdgeGruError(
        f"{path} holds no GRU, LSTM or RNN layer: its tensors are {keys.listed(weights.tensors, 8)}. "
        "If the cell is written by hand, give its class with --model train.py:Net."
    )


def _outline(path: Path, parts: list[Part], weights: Weights, only: str | None, ordered: bool) -> Outline:
    """`only` names a recurrent layer, or a submodule that has one."""
    if not only:
        limits.check_limit(path, len(parts), limits.MAX_LAYERS, "layers")
        return Outline(parts, weights.children, ordered=ordered)
    recurrent = [part.name for part in parts if part.kind in RECURRENT]
    owners = {
        ".".join(name.split(".")[: depth + 1]) for name in recurrent for depth in range(name.count(".") + 1)
    }
    found = keys.matching(only, sorted(owners))
    for part in parts:
        if not found and part.name == only and part.problem:
            raise refusal(only, part.problem)
    if len(found) != 1:
        problem = "could mean several layers" if found else "is not a recurrent layer"
        raise EdgeGruError(
            f"--only {only} {problem} of {path}. Choose from: {keys.listed(found or recurrent, 40)}."
        )
    (scope,) = found
    # PyTorch's own recurrent layers hold no others, so any inside one show a cell that was written by hand.
    inside = [part for part in parts if keys.is_within(part.name, scope)]
    limits.check_limit(f"'{scope}'", len(inside), limits.MAX_LAYERS, "layers")
    children = {name: child for name, child in weights.children.items() if keys.is_within(name, scope)}
    return Outline(inside, children, scope, ordered)
