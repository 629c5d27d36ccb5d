"""Reads weights that come without a forward pass: PyTorch checkpoints, safetensors, .npz and JSON."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from edge_gru_export import limits
from edge_gru_export.readers.recognise import Kind
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.forward import Forward
from edge_gru_export.readers.state_dict.outline import Outline
from edge_gru_export.readers.state_dict.parts import Part, find_parts
from edge_gru_export.readers.state_dict.statement import Statement, take_statement
from edge_gru_export.readers.state_dict.weights import Weights, choose, find_weights, merged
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
from edge_gru_kernels.errors import EdgeGruError

_KIND_NAMES = {"safetensors": "safetensors", "npz": "NumPy weights", "json": "PyTorch state dict as JSON"}


def read_checkpoint(path: Path, kind: Kind, options: ReadOptions) -> Source:
    with ExitStack() as opened:  # tensors are read from the archive only as they are used
        root = _open(path, kind, opened)
        stated = take_statement(path, root)
        sets, only = choose(find_weights(path, root), options.only)
        _refuse_hooks(path, merged(sets), None if options.layers else only)
        if options.model:
            from edge_gru_export.readers.state_dict.loading import read_with_class

            if options.layers:
                raise EdgeGruError("--model and --layers each give the forward pass. Leave one of them out.")
            return read_with_class(path, root, sets, replace(options, only=only))
        weights = merged(sets)
        limits.check_limit(path, len(weights.tensors), limits.MAX_TENSORS, "tensors", "Save one model alone.")
        parts = find_parts(weights)
        _require_recurrent(path, weights, parts)
        outline = _outline(path, parts, weights, only, ordered=kind != "safetensors")
        stated = Statement() if only else stated  # it describes the whole model
        name = _KIND_NAMES.get(kind, "pickled PyTorch module" if weights.is_module else "PyTorch state dict")
        options = replace(options, layout=options.layout or stated.layout)
        source = Forward(path, name, parts, outline, options).read(stated)
    return replace(source, notes=weights.notes + source.notes)


def _open(path: Path, kind: Kind, opened: ExitStack) -> object:
    if kind == "pickle":
        return open_pickle(path)
    if kind == "safetensors":
        return open_safetensors(path)
    if kind == "json":
        return open_json(path)
    archive = opened.enter_context(open_archive(path))
    return open_npz(path, archive) if kind == "npz" else open_zip(path, archive)


def _refuse_hooks(path: Path, weights: Weights, only: str | None) -> None:
    """A class that --model builds would not have them either."""
    scopes = (only and keys.matching(only, weights.children)) or [""]
    for name, child in weights.children.items():
        if child.has_hook and any(keys.is_within(name, scope) for scope in scopes):
            raise EdgeGruError(
                f"{f'Layer {name!r}' if name else 'The module'} in {path} has a forward hook or a replaced "
                "forward(), and the file does not record what that does. Export the live module in Python, "
                "with edge_gru.export(module), or remove the hook and save it again."
            )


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
