"""Puts a checkpoint's tensors into the module that --model builds."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from edge_gru_export import limits
from edge_gru_export.readers.pytorch import read_module
from edge_gru_export.readers.pytorch.copies import kept_tensors
from edge_gru_export.readers.pytorch.from_source_file import read_with_script
from edge_gru_export.readers.pytorch.from_source_file.fitting import Shapes
from edge_gru_export.readers.pytorch.from_source_file.reading import Checkpoint, DoesNotFit
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.weights import Weights, merged
from edge_gru_export.readers.untrusted_files.pickles import Stub, items_of
from edge_gru_export.readers.untrusted_files.tensors import Tensor, require_floats, require_readable
from edge_gru_export.source import ReadOptions, Source
from edge_gru_kernels.errors import EdgeGruError

_HYPERPARAMETERS = re.compile(r"(?i)arg|conf|cfg|param|opt$|options|settings|model_data")


def read_with_class(path: Path, root: object, sets: Sequence[Weights], options: ReadOptions) -> Source:
    limits.check_weights(path, max(tensor.size for part in sets for tensor in part.tensors.values()))
    shapes = {key: tensor.shape for key, tensor in merged(sets).tensors.items()}
    checkpoint = Checkpoint(
        _saved_settings(root), shapes, partial(_shapes, path, sets), partial(_read_into, path, sets, options)
    )
    return read_with_script(checkpoint, options)


def _read_into(
    path: Path, sets: Sequence[Weights], options: ReadOptions, module: nn.Module, twin: nn.Module
) -> Source:
    weights = _set_for(path, sets, module)
    _load(path, module, weights.tensors, str(options.model))
    lost = _spoil_unsaved(module, twin)
    source = read_module(module.eval(), options)
    arrays = [a for node in source.graph.nodes for a in vars(node).values() if isinstance(a, np.ndarray)]
    if lost and any(np.isnan(array).any() for array in arrays):
        raise EdgeGruError(
            f"{options.model} draws {keys.listed(lost)} at random, and {path} does not hold what it was "
            "trained with. Export the live module, or save it with register_buffer()."
        )
    return replace(source, notes=(*weights.notes, *source.notes))


def _saved_settings(root: object) -> dict[str, Any]:
    """The plain values beside the weights, and those under a key such as `args` or `hyper_parameters`."""
    top = items_of(root)
    groups = [top]
    for key, value in top.items():
        if isinstance(value, Stub) and _HYPERPARAMETERS.search(key):
            groups.append(value.items or value.attributes)
    return {
        key: value for group in groups for key, value in group.items() if isinstance(value, int | float | str)
    }


def _shapes(path: Path, sets: Sequence[Weights], module: nn.Module) -> tuple[Shapes, Shapes]:
    """The module's shapes, and those of the tensors that are meant for it."""
    tensors = _set_for(path, sets, module).tensors
    wanted = {key: tensor.shape for key, tensor in tensors.items() if not keys.is_bookkeeping(key)}
    own = {
        key: wanted.get(key, ()) if nn.parameter.is_lazy(slot) else tuple(slot.shape)
        for name, slot in module.state_dict(keep_vars=True).items()
        if not keys.is_bookkeeping(key := keys.unwrapped(name))
    }
    return own, wanted


def _spoil_unsaved(module: nn.Module, twin: nn.Module) -> list[str]:
    """Fills random tensors that no checkpoint holds with NaN, which shows if an output depends on them."""
    saved, others, lost = module.state_dict(), kept_tensors(twin), []
    for (owner, name), parts in kept_tensors(module).items():
        key = keys.joined(owner, name)
        is_weight = f"{key}_g" in saved or f"{key}_orig" in saved  # recomputed at each call
        if key not in saved and not is_weight and not all(map(torch.equal, parts, others[owner, name])):
            lost.append(key)
            for part in parts:
                part.detach().fill_(torch.nan)
    return lost


def _set_for(path: Path, sets: Sequence[Weights], module: nn.Module) -> Weights:
    """All the sets together, unless one alone is the module's."""
    wanted = {keys.unwrapped(key) for key in module.state_dict()}
    together = _without_prefix(merged(sets), wanted)
    alone = [_without_prefix(weights, wanted) for weights in sets]
    whole = [weights for weights in alone if wanted <= weights.tensors.keys()]
    if wanted <= together.tensors.keys() or not whole:
        return together
    if len(whole) > 1:
        raise EdgeGruError(
            f"{path} holds several sets of weights for this class ({keys.listed([w.place for w in whole])}). "
            f"Choose one, as in --only {whole[0].place}."
        )
    return whole[0]


def _without_prefix(weights: Weights, wanted: Collection[str]) -> Weights:
    """Drops the name under which a trainer held the module, such as "model."."""
    tensors = weights.tensors
    while not any(key in wanted for key in tensors):
        levels = [key.partition(".") for key in tensors]
        if len({first for first, _, _ in levels}) > 1 or not all(rest for _, _, rest in levels):
            return weights
        tensors = {rest: tensor for (_, _, rest), tensor in zip(levels, tensors.values(), strict=True)}
    return replace(weights, tensors=tensors)


def _load(path: Path, module: nn.Module, tensors: dict[str, Tensor], class_name: str) -> None:
    slots = module.state_dict(keep_vars=True)
    own_key = {keys.unwrapped(key): key for key in slots} | {key: key for key in slots}
    given = {own_key.get(key, key): tensor for key, tensor in tensors.items() if not keys.is_bookkeeping(key)}
    limits.check_weights(path, sum(tensor.size for tensor in given.values()))
    problems = []
    for key, tensor in given.items():
        slot = slots.get(key)
        (require_floats if slot is not None and slot.is_floating_point() else require_readable)(key, tensor)
        if slot is not None and not nn.parameter.is_lazy(slot) and tuple(slot.shape) != tensor.shape:
            problems.append(f"'{key}' is {tensor.shape} in the file but {tuple(slot.shape)} in the class")
    if not problems:
        values = {key: _to_torch(tensor) for key, tensor in given.items()}
        result = module.load_state_dict(values, strict=False)
        filled = {id(slots[key]) for key in given if key in slots}  # safetensors stores tied weights once
        missing = [
            k for k in result.missing_keys if id(slots.get(k)) not in filled and not keys.is_bookkeeping(k)
        ]
        buffers = dict(module.named_buffers())  # a pickled module holds those that a state dict leaves out
        extra = [key for key in result.unexpected_keys if key not in buffers]
        problems += [f"the file lacks {keys.listed(missing, 6)}"] * bool(missing)
        problems += [f"the class has no place for {keys.listed(extra, 6)}"] * bool(extra)
    if problems:
        raise DoesNotFit(
            f"{path} does not fit {class_name}: {'; '.join(problems[:3])}. Check that this is the class that "
            "was trained, and give the same sizes with --model-args."
        )


def _to_torch(tensor: Tensor) -> torch.Tensor:
    array = tensor.load()
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("=")))
