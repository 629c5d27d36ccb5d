"""Reads what `save_weights` writes. It has no forward pass or settings, so it is read as a state dict is."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from edge_gru_export import limits
from edge_gru_export.graph.nodes import Array
from edge_gru_export.readers.keras.files import SAVE_AGAIN, by_layer, by_path, release
from edge_gru_export.readers.keras.recurrent import pytorch_layout
from edge_gru_export.readers.state_dict.forward import Forward
from edge_gru_export.readers.state_dict.keys import listed
from edge_gru_export.readers.state_dict.outline import Outline
from edge_gru_export.readers.state_dict.parts import (
    CELL_ROLES,
    Part,
    as_kind,
    find_parts,
    other_kinds,
    with_doubt,
)
from edge_gru_export.readers.state_dict.statement import Statement
from edge_gru_export.readers.state_dict.weights import Weights
from edge_gru_export.readers.untrusted_files.tensors import Tensor
from edge_gru_export.source import ReadOptions, Source
from edge_gru_export.steps.language import Step
from edge_gru_export.steps.vocabulary import RECURRENT, Value
from edge_gru_export.tracing.refusals import no_such_layer
from edge_gru_export.undecided import Undecided
from edge_gru_kernels.errors import EdgeGruError

_INNER_FOLDER = re.compile(r"layers?|vars|cell|\w+_cell(_\d+)?|(forward|backward)_\w+")
# Layers whose tensors have the ranks of a Dense, a Conv1D or a LayerNormalization.
_LOOKALIKE = re.compile(r"depthwise|transpose|group_?norm|instance|einsum|p_?re_?lu|/alpha")
_ROLES = ("weight", "bias", "running_mean", "running_var")
_EPSILON = 1e-3  # Keras's default for both norms


class _Outline(Outline):
    has_head = True  # even a lone recurrent layer has activations that the file does not record


def read_weights_alone(path: Path, options: ReadOptions) -> Source:
    parts, is_ordered = _parts(path)
    recurrent = [part.name for part in parts if part.kind in RECURRENT]
    if not recurrent:
        raise EdgeGruError(f"{path} holds no Keras model, and no recurrent layer's weights. {SAVE_AGAIN}")
    if options.only and options.only not in recurrent:
        raise no_such_layer(path, options.only, recurrent)
    if options.layout == "time-first":
        raise EdgeGruError(f"{path} is from Keras, which is batch first. Leave out --layout.")
    outline = _Outline([part for part in parts if options.only in (None, part.name)], {}, ordered=is_ordered)
    forward = Forward(path, "Keras weights", parts, outline, replace(options, layout="batch-first"))
    forward.classes = []  # those are PyTorch's
    if options.layers:
        _refuse_pytorch_meanings(forward.parser.parse(options.layers), parts, options.search)
        return forward.read(Statement())
    problem = f"{path} holds Keras weights alone, and does not record the model's steps or activations."
    advice = (
        f"{SAVE_AGAIN} Or let --data tell, with an .npz file of x and expected.\n"
        f"Or give --layers, from {listed([part.name for part in parts])} and the steps between them. "
        f"Name a cell's activation if it is not tanh, as in {recurrent[0]}(activation=relu)."
    )
    try:
        forward.read(Statement())
    except Undecided as open_choice:
        ways, candidates = open_choice.ways, open_choice.candidates
        raise Undecided(problem, ways, candidates, "Which steps does it run?", advice) from None
    except EdgeGruError as error:
        problem += f" {error}"
    raise Undecided(problem, advice=advice)


def _refuse_pytorch_meanings(steps: list[Step], parts: list[Part], has_expected: bool) -> None:
    both_ways = {part.name for part in parts if part.is_bidirectional}
    for place, step in enumerate(steps):
        if step.kind == "last" and steps[place - 1].name in both_ways and not has_expected:
            raise EdgeGruError(
                "Without return_sequences, Bidirectional gives its final states, so write h_n in place of "
                "last. If the model does take x[:, -1], give --data with its outputs as expected."
            )
        if step.kind == "unsupported" or (place and step.kind == "embedding"):
            raise EdgeGruError(f"The weights alone do not tell what '{step.label}' is. {SAVE_AGAIN}")
        is_centred = step.given.get("padding") == "same" and step.given.get("stride", 1) != 1
        if is_centred or step.kind == "hard_sigmoid" or (step.kind == "leaky_relu" and not step.given):
            raise EdgeGruError(
                f"'{step.label}' in --layers has PyTorch's meaning, and Keras's differs. {SAVE_AGAIN} "
                "For leaky_relu, it is enough to give the slope, as in leaky_relu(0.3)."
            )


def _parts(path: Path) -> tuple[list[Part], bool]:
    """The file's layers, and whether it keeps them in the model's order, as only the older form does."""
    with h5py.File(path, "r") as file:
        stored = {key.removeprefix("layers/"): array for key, array in by_path(path, file).items()}
        is_ordered = any(key.startswith("layer_names") for key in file.attrs)
        is_old = is_ordered and ("keras_version" not in file.attrs or release(file) < (2, 3))
        if is_ordered:
            lists = by_layer(path, file).items()
            stored = {f"{outer}/{name}": array for outer, named in lists for name, array in named}
        if any("masking" in name for name in (*file, *file.get("layers", ()))):
            raise EdgeGruError(f"{path} has a Masking layer, and does not record its value. {SAVE_AGAIN}")
    limits.check_limit(path, len(stored), limits.MAX_TENSORS, "tensors")
    layers: dict[tuple[str, ...], dict[str, Array]] = {}
    for key, array in stored.items():
        outer, *inner = key.split("/")
        folders = [folder for folder in inner[:-1] if not _INNER_FOLDER.fullmatch(folder)]
        layers.setdefault((outer, *folders), {})[key] = array
    limits.check_limit(path, len(layers), limits.MAX_LAYERS, "layers")
    sizes = Counter(outer for outer, *_ in layers)
    names = (".".join(dict.fromkeys(key)) if sizes[key[0]] > 1 else key[0] for key in layers)
    return [
        _part(name, named, is_old) for name, named in zip(names, layers.values(), strict=True)
    ], is_ordered


def _part(name: str, named: dict[str, Array], is_old: bool) -> Part:
    """A setting is shown as "unknown" where the user must give it."""
    keys, (kernel, *rest) = " ".join(named).lower(), named.values()
    is_table = not rest and "emb" in keys and not re.search("kernel|dense", keys)
    is_cudnn = any(bias.shape == (2 * kernel.shape[-1],) for bias in rest[1:2])
    roles = {"weight": kernel} if is_table else dict(_roles(named, is_cudnn))
    tensors = {
        f"layer.{role}": Tensor(array.shape, array.dtype.name, partial(np.asarray, array))
        for role, array in (roles or {"bias": kernel}).items()  # a lone bias is no layer that can be run
    }
    (part,) = find_parts(Weights(tensors))
    if "linear" in other_kinds(part):
        part = as_kind(part, "embedding" if is_table else "linear")
    shown: dict[str, Value] = {"eps": _EPSILON} if part.kind.endswith("norm") else {}
    resets_before = part.kind == "gru" and any(bias.shape == kernel.shape[1:] for bias in rest[1:2])
    if part.kind == "gru":
        shown["reset_after"] = not resets_before if "bias_ih_l0" in roles else "unknown"
    if part.kind in ("gru", "lstm") and (is_old or resets_before) and not is_cudnn:
        shown["recurrent_activation"] = "unknown"  # the default was once the hard sigmoid
    return replace(with_doubt(part, name), name=name, shown=shown, guessed=False)


def _roles(named: dict[str, Array], is_cudnn: bool) -> Iterator[tuple[str, Array]]:
    """One layer's tensors under PyTorch's names, told by their ranks. Nothing for an unusual layer."""
    keys, arrays = " ".join(named).lower(), list(named.values())
    ranks = [array.ndim for array in arrays]
    if re.search("cell|recurrent_kernel", keys) and ranks[:2] == [2, 2]:
        sides = [[a for key, a in named.items() if ("/backward_" in key) == back] for back in (False, True)]
        for suffix, weights in zip(("_l0", "_l0_reverse"), sides, strict=True):
            if weights and max(map(len, sides)) <= 3:
                tensors = pytorch_layout(weights, is_cudnn)
                tensors += [np.zeros_like(tensors[-1])] * (len(tensors) == 3)
                yield from zip((role + suffix for role in CELL_ROLES), tensors, strict=False)
    elif _LOOKALIKE.search(keys):
        return
    elif ranks in ([2], [3], [2, 1], [3, 1]):
        yield from zip(_ROLES, [arrays[0].T, *arrays[1:]], strict=False)
    elif ranks == [1, 1, 1, 1] or (ranks == [1, 1] and not re.search("batch|moving", keys)):
        yield from zip(_ROLES, arrays, strict=False)
