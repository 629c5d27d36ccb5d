"""The arguments that the user gave as an example for forward(), or left to be worked out."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from edge_gru_export.graph.signals import frame_of
from edge_gru_export.measure.samples import Samples
from edge_gru_export.readers.pytorch.convention import (
    Convention,
    unpacked,
)
from edge_gru_export.readers.pytorch.nested import mapped
from edge_gru_export.readers.pytorch.original import OriginalModule
from edge_gru_kernels.errors import EdgeGruError
from edge_gru_kernels.padding import counted_lengths

NOT_GIVEN = object()
STATE_NAME = re.compile(
    r"(?i)hid|state|memory|carry|cache|buf|^(prev|last|init)?_?[hc][xnst]?_?(\d|prev|tm1|in|init)?$"
)
_MAX_STEPS = 2048  # that are checked


@dataclass(frozen=True)
class Example:
    values: Mapping[str, Any]  # for each argument that is passed: its example, or NOT_GIVEN
    positional: int  # how many of them go by position

    @property
    def is_given(self) -> bool:
        return any(value is not NOT_GIVEN for value in self.values.values())

    def samples(self, original: OriginalModule) -> Samples | None:
        """Its start, as rows for the graph's inputs."""
        convention, ends = original.convention, original.graph.inputs
        inputs = [self.rows(convention, name) for name in convention.data]
        if len(ends) > len(inputs) or len({len(rows) for rows in inputs}) > 1:
            return None
        if not all(rows.size and np.isfinite(rows).all() for rows in inputs):
            return None
        steps = None if convention.fixed_length else _MAX_STEPS * min(frame_of(original.graph)[0], 32)
        samples = Samples(tuple(rows[: original.batch or 3, :steps] for rows in inputs))
        if convention.padding_id is None:
            return samples
        lengths = counted_lengths(samples.inputs[0], convention.padding_id)
        return Samples(tuple(original.padded(replace(samples, lengths=lengths))[0].values()), lengths)

    def rows(self, convention: Convention, name: str) -> NDArray[Any]:
        """Empty for an input that has no example."""
        port, value = convention.port(name), self.values[name]
        if value is NOT_GIVEN:
            return np.empty((0, 0, 0))
        array = unpacked(not port.is_time_first, value).to(convention.data[name].dtype).numpy()
        return port.to_rows(array[None] if convention.feedback else array)


def read_example(module: nn.Module, example: Any) -> Example:
    signature = inspect.signature(module.forward)
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    example = () if example is None else example
    if isinstance(example, list) and isinstance(next(iter(example), None), Tensor | np.ndarray):
        example = tuple(example)
    is_several = isinstance(example, tuple) and not isinstance(example, PackedSequence)
    keywords = dict(example) if isinstance(example, Mapping) else {}
    values = () if keywords else example if is_several else (example,)
    try:
        signature.bind_partial(*values, **keywords)
    except TypeError as error:
        raise EdgeGruError(f"The example does not fit forward{signature}: {error}.") from None
    starred = (p.name for p in signature.parameters.values() if p.kind is p.VAR_POSITIONAL)
    stem = next(filter(STATE_NAME.search, starred), "x")
    names = itertools.chain((p.name for p in named), (f"{stem}{place}" for place in itertools.count()))
    given = dict(zip(names, values if values or keywords else [NOT_GIVEN], strict=False))
    positional = len(given)
    for parameter in named[positional:]:
        is_state = parameter.default is None and STATE_NAME.search(parameter.name)
        if parameter.name in keywords or parameter.default is parameter.empty or is_state:
            given[parameter.name] = NOT_GIVEN
    return Example({name: _as_tensors(value) for name, value in (given | keywords).items()}, positional)


def marks_ends(mask: Tensor) -> bool:
    """Whether zeros and ones change at most once along time, and every sequence starts alike."""
    if mask.ndim < 2 or mask.shape[2:].numel() > 1 or not ((mask == 0) | (mask == 1)).all():
        return False
    padding = (mask != mask.flatten()[0]).reshape(mask.shape[:2]).long()
    return any(not rows[:, 0].any() and bool((rows.diff() >= 0).all()) for rows in (padding, padding.T))


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list) and value and not isinstance(value[0], int | Tensor | np.ndarray | tuple):
        value = np.asarray(value)

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            leaf = torch.tensor(leaf.copy())
        if isinstance(leaf, Tensor) and not leaf.numel():
            raise EdgeGruError(f"The example has shape {tuple(leaf.shape)}. Give one that is not empty.")
        if isinstance(leaf, Tensor) and leaf.is_complex():
            raise EdgeGruError(
                "The example is complex, and a model takes real numbers. Give torch.view_as_real(x), and "
                "begin forward() with torch.view_as_complex."
            )
        return leaf.detach().cpu() if isinstance(leaf, Tensor) else leaf

    return mapped(convert, value)
