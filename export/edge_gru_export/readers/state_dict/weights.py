"""Finds the model's weights among whatever else a checkpoint holds."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from edge_gru_export import limits
from edge_gru_export.readers.state_dict import keys
from edge_gru_export.readers.untrusted_files.pickles import Stub, items_of
from edge_gru_export.readers.untrusted_files.pth import as_tensor, unreadable
from edge_gru_export.readers.untrusted_files.tensors import Tensor
from edge_gru_export.source import ReadOptions, Source
from edge_gru_kernels.errors import EdgeGruError

_DEEPEST = 32
_LONGEST_KEY = 1000
_WEIGHTS_ALONE = "Save the model's state dict alone."
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_WEIGHT_HOOK = re.compile(r"torch\.nn\.utils\.(weight_norm\.WeightNorm|prune\.[A-Z]\w+)")
_USUAL_PLACE = re.compile(r"(model|module|net|network|state|dict|sd|weights|params|[._ ])*", re.IGNORECASE)
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|shadow)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Child:
    """A submodule. A pickled module shows its class and settings; a state dict, only that it exists."""

    origin: str = ""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    version: object = None  # in a state dict: 2 for PyTorch's batch and instance norms, and 1 for its others

    @property
    def torch_class(self) -> str:
        """Empty for a user's class, whose forward() could do anything."""
        return self.origin.rpartition(".")[2] if self.origin.startswith("torch.nn.modules.") else ""

    @property
    def is_custom(self) -> bool:
        return bool(self.origin) and not self.torch_class

    @property
    def has_hook(self) -> bool:
        """Whether code beside its class runs with it. The hooks that only rebuild a weight do not count."""
        hooks = [hook for key in _HOOKS for hook in items_of(self.attributes.get(key)).values()]
        is_known = (isinstance(hook, Stub) and _WEIGHT_HOOK.fullmatch(hook.origin) for hook in hooks)
        return "forward" in self.attributes or not all(is_known)


@dataclass(frozen=True, eq=False)
class Weights:
    tensors: dict[str, Tensor]
    children: dict[str, Child] = field(default_factory=dict)  # in the order of definition
    place: str = ""  # the key that leads here in the checkpoint
    others: tuple[str, ...] = ()  # the places of the sets that were passed over for this one
    prefix: tuple[str, ...] = ()  # the levels that were dropped from every key

    def describing(self, source: Source, only: str | None) -> Source:
        """Says which sets were not read. `only` is the part of the model that was chosen."""
        if not self.others:
            return source
        choices = tuple(keys.joined(place, only or "") for place in self.others)
        under = f"the weights under '{self.place}'" if self.place else "the model's weights"
        note = f"Read {under}, and not those under {keys.listed(self.others)}."
        note += f" For those, add --only {choices[0]}."
        return replace(source, notes=(note, *source.notes), other_weights=choices)

    @property
    def is_module(self) -> bool:
        return any(child.origin for child in self.children.values())


def model_weights(path: Path, root: object, options: ReadOptions) -> tuple[list[Weights], str | None]:
    """The sets that make up the model, and what is left of --only once it has picked among them."""
    sets, only = _choose(_find_weights(path, root), options.only)
    _refuse_hooks(path, merged(sets), None if options.layers else only)
    return sets, only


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


def _find_weights(path: Path, root: object) -> list[Weights]:
    """Every state dict or module that has layers; failing that, the largest set of tensors."""
    found = []
    size = 0
    for weights in _search(path, root, "", 0, set()):
        size += len(weights.tensors) + len(weights.children)
        limits.check_limit(path, size, limits.MAX_CHECKPOINT_PARTS, "parts or more", _WEIGHTS_ALONE)
        if weights.tensors:
            found.append(weights)
    if not found:
        raise EdgeGruError(
            f"{path} holds no PyTorch tensors by name. "
            "Save the model with torch.save(model.state_dict(), FILE)."
        )
    layered = [weights for weights in found if _has_layers(weights)]
    limits.check_limit(path, len(layered), limits.MAX_LAYERS, "sets of weights", _WEIGHTS_ALONE)
    return layered or [max(found, key=lambda weights: sum(t.size for t in weights.tensors.values()))]


def _choose(found: Sequence[Weights], only: str | None) -> tuple[list[Weights], str | None]:
    for weights in sorted(found, key=lambda weights: -len(weights.place)):
        if only and weights.place and keys.is_within(only, weights.place):
            return [weights], only[len(weights.place) + 1 :] or None
    copies: dict[object, list[Weights]] = {}
    plain = {t.shape for w in found if not _AVERAGED.search(w.place) for t in w.tensors.values()}
    for weights in found:
        if _AVERAGED.search(weights.place) and all(
            t.shape in plain for t in weights.tensors.values() if t.size > 1
        ):
            continue
        shapes = sorted((key, t.shape) for key, t in weights.tensors.items() if not keys.is_bookkeeping(key))
        copies.setdefault(tuple(shapes), []).append(weights)
    kept = [weights for same in copies.values() for weights in _main_copy(same)]
    twins = [weights for same in copies.values() if len(same) == 2 and _all_equal(same) for weights in same]
    others = tuple(weights.place for weights in found if weights not in (*kept, *twins))
    return [replace(weights, others=others) for weights in kept], only


def merged(sets: Sequence[Weights]) -> Weights:
    """Parts that were saved side by side, such as an encoder and its head, each under its own key."""
    if len(sets) == 1:
        return sets[0]
    return Weights(
        {keys.joined(part.place, key): tensor for part in sets for key, tensor in part.tensors.items()},
        {keys.joined(part.place, name): child for part in sets for name, child in part.children.items()},
        others=sets[0].others,
    )


def _main_copy(same: list[Weights]) -> list[Weights]:
    """Of several sets with the same shapes, the model's own where the keys tell; otherwise all of them."""
    usual = [weights for weights in same if _USUAL_PLACE.fullmatch(weights.place)]
    return usual[:1] if len(usual) == 1 or (usual and _all_equal(usual)) else same


def _all_equal(same: list[Weights]) -> bool:
    """Whether the sets are views of one model, as a module saved beside its state dict is."""
    first = same[0].tensors
    limits.check_weights("The checkpoint", len(same) * sum(tensor.size for tensor in first.values()))
    return all(
        tensor.dtype == other.tensors[key].dtype
        and tensor.load().tobytes() == other.tensors[key].load().tobytes()
        for other in same[1:]
        for key, tensor in first.items()
        if tensor.shape
    )


def _has_layers(weights: Weights) -> bool:
    """A loss function's lone vector of class weights does not count."""
    for key, tensor in weights.tensors.items():
        _, role = keys.split_key(key) or ("", "")
        if role in ("bias", "running_mean") or (role.startswith("weight") and len(tensor.shape) > 1):
            return True
    return False


def _search(path: Path, value: object, place: str, depth: int, seen: set[int]) -> Iterator[Weights]:
    if not isinstance(value, Stub | list) or id(value) in seen or depth > _DEEPEST:
        return
    seen.add(id(value))
    if isinstance(value, list):
        inside = {str(index): item for index, item in enumerate(value) if isinstance(item, Stub | list)}
    elif value.name.startswith("_rebuild_") or "param_groups" in (value.items or value.attributes):
        return  # a tensor, or an optimizer
    elif "_modules" in value.attributes:
        yield _flatten_module(path, value, place)
        return
    else:
        inside = value.items or value.attributes
        if id(inside) in seen or not inside:
            return
        seen.add(id(inside))
        yield _state_dict(path, inside, items_of(value.attributes.get("_metadata")), place)
    for key, item in inside.items():
        yield from _search(path, item, keys.joined(place, key[:_LONGEST_KEY]), depth + 1, seen)


def _state_dict(path: Path, items: Mapping[str, Any], metadata: Mapping[str, Any], place: str) -> Weights:
    tensors = {}
    for key, value in items.items():
        limits.check_limit(f"A key in {path}", len(key), _LONGEST_KEY, "characters", _WEIGHTS_ALONE)
        if tensor := as_tensor(path, value):
            tensors[key] = tensor
        elif isinstance(value, Stub | list) and not items_of(value) and "." in key and keys.split_key(key):
            tensors[key] = unreadable(value.origin if isinstance(value, Stub) else "a list")
    if len(tensors) < len(items):  # beside an epoch number, a lone value is a loss or a score
        tensors = {key: tensor for key, tensor in tensors.items() if tensor.shape or "." in key}
    children = {name: Child(version=items_of(entry).get("version")) for name, entry in metadata.items()}
    return _unwrapped(Weights(tensors, children, place))


def _flatten_module(path: Path, root: Stub, place: str) -> Weights:
    tensors: dict[str, Tensor] = {}
    children: dict[str, Child] = {}
    pending = [("", root)]
    visited = 0
    while pending:
        name, module = pending.pop()
        attributes = module.attributes
        children[name] = Child(module.origin, attributes)
        for key, value in (
            items_of(attributes.get("_parameters")) | items_of(attributes.get("_buffers"))
        ).items():
            if tensor := as_tensor(path, value):
                tensors[keys.joined(name, key)] = tensor
            visited += 1
        inner = items_of(attributes.get("_modules")).items()
        pending += [
            (keys.joined(name, key), child) for key, child in reversed(inner) if isinstance(child, Stub)
        ]
        visited += len(inner)
        # A module that contains itself would never end.
        limits.check_limit(f"A layer's name in {path}", len(name), _LONGEST_KEY, "characters")
        limits.check_limit(path, visited, limits.MAX_NODES, "parts or more")
    return _unwrapped(Weights(tensors, children, place))


def _unwrapped(weights: Weights) -> Weights:
    tensors = {keys.unwrapped(key): tensor for key, tensor in weights.tensors.items()}
    if len(tensors) < len(weights.tensors):
        return weights  # "module" is a name of the user's own here
    children: dict[str, Child] = {}
    for wrapped, child in weights.children.items():
        name = keys.unwrapped(f"{wrapped}.").rstrip(".")
        if not children.get(name, Child()).has_hook:  # a wrapper gives way to its module, but not its hook
            children[name] = child
    return replace(weights, tensors=tensors, children=children)
