"""Puts a checkpoint's tensors into the module that --model builds."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from edge_gru_export import limits
from edge_gru_export.readers.pytorch import read_module
from edge_gru_export.readers.pytorch.from_source_file import syntax
from edge_gru_export.readers.pytorch.from_source_file.fitting import Shapes
from edge_gru_export.readers.pytorch.from_source_file.interpreter import code_of
from edge_gru_export.readers.pytorch.from_source_file.other_scripts import OtherScripts
from edge_gru_export.readers.pytorch.from_source_file.pickled_attributes import restore, to_torch
from edge_gru_export.readers.pytorch.from_source_file.script import Script
from edge_gru_export.readers.pytorch.nested import leaves
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.state_dict.statement import take_statement
from edge_gru_export.readers.state_dict.weights import Child, Weights, merged, model_weights
from edge_gru_export.readers.untrusted_files.pickles import Stub, items_of
from edge_gru_export.readers.untrusted_files.tensors import Tensor, require_floats, require_readable
from edge_gru_export.source import ReadOptions, Source
from edge_gru_kernels.errors import EdgeGruError

_HYPERPARAMETERS = re.compile(r"(?i)arg|conf|cfg|param|opt$|options|settings|model_data")


class DoesNotFit(EdgeGruError):
    """The module's tensors are not the checkpoint's."""


class Checkpoint:
    def __init__(self, path: Path, root: object, options: ReadOptions) -> None:
        take_statement(path, root)  # the class says what runs
        self._sets, only = model_weights(path, root, options)
        self.path, self._options = path, replace(options, only=only)
        limits.check_weights(path, max(t.size for part in self._sets for t in part.tensors.values()))
        self.shapes = {key: tensor.shape for key, tensor in merged(self._sets).tensors.items()}
        self.hyperparameters = _saved_settings(root)
        self.other_scripts = cache(partial(OtherScripts, path))  # of a file and its class

    def shapes_for(self, module: nn.Module) -> tuple[Shapes, Shapes]:
        """The module's shapes, and those of the tensors that are meant for it."""
        tensors = self.set_for(module).tensors
        wanted = {key: tensor.shape for key, tensor in tensors.items() if not keys.is_bookkeeping(key)}
        own = {
            key: wanted.get(key, ()) if nn.parameter.is_lazy(slot) else tuple(slot.shape)
            for name, slot in module.state_dict(keep_vars=True).items()
            if not keys.is_bookkeeping(key := keys.unwrapped(name))
        }
        return own, wanted

    def read_into(self, module: nn.Module, twin: nn.Module, script: Script) -> Source:
        """The `twin` is built with other random numbers."""
        weights, model = self.set_for(module), str(self._options.model)
        _load(self.path, module, weights.tensors, model)
        for each in (module, twin):
            self._restore(each, weights.children)
        lost = _drawn(module, twin) | dict(_outside(module, script.layers)) | dict(_trained(module, script))
        # NaN shows whether an output depends on them. Whole numbers, such as a permutation, cannot hold it.
        is_read = not all(part.is_floating_point() for parts in lost.values() for part in parts)
        for part in [] if is_read else leaves(lost):
            part.detach().fill_(torch.nan)
        source = read_module(module.eval(), self._options)
        arrays = [a for node in source.graph.nodes for a in vars(node).values() if isinstance(a, np.ndarray)]
        if is_read or (lost and any(np.isnan(array).any() for array in arrays)):
            raise EdgeGruError(
                f"{model} draws {keys.listed(lost)} at random or trains it, and {self.path} does not hold "
                "the values. Export the live module, or save it: a tensor with register_buffer(), "
                "and layers in an nn.ModuleList."
            )
        return weights.describing(source, self._options.only)

    def _restore(self, module: nn.Module, children: Mapping[str, Child]) -> None:
        """A pickled module records its attributes, which outrank the script's as they do in torch.load()."""
        if children.get("", Child()).origin.rpartition(".")[2] != type(module).__name__:
            return
        told = self._options.model_args if isinstance(self._options.model_args, Mapping) else {}
        for name, layer in module.named_modules():
            child = children.get(name, Child())
            if child.torch_class not in ("", type(layer).__name__):
                raise DoesNotFit(
                    f"'{name}' is a {child.torch_class} in {self.path}, but a {type(layer).__name__} in "
                    f"{self._options.model}. Give the script that built it, or --model-args."
                )
            recorded = {key: value for key, value in child.attributes.items() if key not in told}
            restore(self.path, vars(layer), recorded)

    def set_for(self, module: nn.Module) -> Weights:
        """All the sets together, unless one alone is the module's."""
        wanted = {keys.unwrapped(key) for key in module.state_dict()}
        together = _without_prefix(merged(self._sets), wanted)
        alone = [_without_prefix(weights, wanted) for weights in self._sets]
        whole = [weights for weights in alone if wanted <= weights.tensors.keys()]
        if wanted <= together.tensors.keys() or not whole:
            return together
        if len(whole) > 1:
            places = [weights.place for weights in whole]
            raise EdgeGruError(
                f"{self.path} holds several sets of weights for this class ({keys.listed(places)}). "
                f"Choose one, as in --only {places[0]}."
            )
        return whole[0]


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


def _drawn(module: nn.Module, twin: nn.Module) -> dict[str, list[torch.Tensor]]:
    """The random numbers that no checkpoint holds."""
    others = dict(_unsaved(twin))
    return {key: parts for key, parts in _unsaved(module) if not all(map(torch.equal, parts, others[key]))}


def _trained(module: nn.Module, script: Script) -> Iterator[tuple[str, list[torch.Tensor]]]:
    """The unsaved tensors that take a gradient, and that an optimizer may have been given."""
    taken = syntax.taken_attributes(script.trees, script.definitions)
    found = [
        (key, parts)
        for key, parts in _unsaved(module)
        if key.rpartition(".")[2] in taken or not script.shows_training()
    ]
    found += [(name, [value]) for file in script.modules.values() for name, value in vars(file).items()]
    saved = set(map(id, module.parameters()))
    for key, parts in found:
        if own := [
            p for p in parts if isinstance(p, torch.Tensor) and p.requires_grad and id(p) not in saved
        ]:
            yield key, own


def _outside(module: nn.Module, layers: Mapping[str, Any]) -> Iterator[tuple[str, list[torch.Tensor]]]:
    held = set(map(id, module.parameters()))
    for line, layer in layers.items():
        parts = layer.parameters() if isinstance(layer, nn.Module) else ()
        own: list[torch.Tensor] = [
            part for part in parts if not (id(part) in held or nn.parameter.is_lazy(part))
        ]
        if own:
            yield f"the layer at {line}", own


def _unsaved(module: nn.Module) -> Iterator[tuple[str, list[torch.Tensor]]]:
    """What a state dict leaves out, down to arrays and the weights of layers in a plain list."""
    saved = module.state_dict(keep_vars=True)
    held = set(map(id, (*saved.values(), *module.parameters())))
    for owner, child in module.named_modules():
        code = code_of(type(child).forward)
        read = syntax.words(code.node) if code else ()
        for name, value in {**vars(child), **dict(child.named_buffers(recurse=False))}.items():
            key, parts = keys.joined(owner, name), leaves(value)
            is_recomputed = name == "_flat_weights" or f"{key}_g" in saved or f"{key}_orig" in saved
            if key in saved or name == "_buffers" or is_recomputed:
                continue
            parts += [each for part in parts if isinstance(part, nn.Module) for each in part.parameters()]
            parts += [torch.from_numpy(part) for part in parts if _can_share(part)]
            if name in read:  # a number that nothing reads may be the time of day
                parts.append(torch.tensor([hash(part) for part in parts if isinstance(part, int | float)]))
            yield key, [part for part in parts if isinstance(part, torch.Tensor) and id(part) not in held]


def _can_share(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fi" and min(value.strides, default=0) >= 0


def _without_prefix(weights: Weights, wanted: Collection[str]) -> Weights:
    """Drops the name under which a trainer held the module, such as "model."."""
    tensors, prefix = weights.tensors, []
    while not any(key in wanted for key in tensors):
        levels = [key.partition(".") for key in tensors]
        if len({first for first, _, _ in levels}) > 1 or not all(rest for _, _, rest in levels):
            return weights
        prefix.append(levels[0][0])
        tensors = {rest: tensor for (_, _, rest), tensor in zip(levels, tensors.values(), strict=True)}
    return replace(weights, tensors=tensors, prefix=tuple(prefix))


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
        values = {key: to_torch(tensor) for key, tensor in given.items()}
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
