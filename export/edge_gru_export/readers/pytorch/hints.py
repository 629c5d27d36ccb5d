"""What a module's layers and settings suggest about its arguments, where no example shows them."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edge_gru_export.readers.pytorch.convention import (
    State,
    tensors_in,
)
from edge_gru_export.readers.pytorch.copies import fresh_copy, kept_tensors
from edge_gru_export.readers.pytorch.framing import FrameSizes, framings
from edge_gru_export.readers.pytorch.nested import leaves, mapped
from edge_gru_export.tracing.original import failing_as_source
from edge_gru_export.tracing.refusals import DoesNotRun
from edge_gru_export.tracing.search import long_enough, unused_primes
from edge_gru_kernels.ports import BATCH, TIME, Axes, Port

NO_START = State(lambda module, batch: None)
_MAX_WIDTHS, _MAX_LENGTHS = 14, 4
_MOST_FRAMES = 100
_FEW_BANDS = 13  # as many as a free batch size may be
_USUAL_BANDS = (
    257,
    161,
    129,
    40,
    64,
    80,
    128,
    32,
    10,
    13,
    20,
    16,
    12,
    24,
    48,
    96,
    201,
    256,
    481,
    513,
    65,
    33,
    17,
    8,
)
_START_METHOD = re.compile(
    r"(?i)^_?(get_?)?(init|initial|initiali[sz]e|zero|begin|default)_?(hid|state|h0?$)"
)
_WIDTH_SETTINGS = ("input_size", "in_features", "in_channels", "num_features", "input_dim")


@dataclass(frozen=True)
class Hints:
    module: nn.Module
    input_shapes: Sequence[Sequence[int]] = ()  # as the example or the data shows them

    @cached_property
    def dtype(self) -> torch.dtype:
        return next((p.dtype for p in self.module.parameters() if p.is_floating_point()), torch.float32)

    @cached_property
    def tables(self) -> list[int]:
        sizes = {child.num_embeddings for child in self.module.modules() if isinstance(child, nn.Embedding)}
        return sorted(sizes, reverse=True)

    @cached_property
    def widths(self) -> list[int]:
        children = list(self.module.modules())
        stated = [getattr(child, setting, None) for child in children for setting in _WIDTH_SETTINGS]
        widths = [width for width in stated if isinstance(width, int)]
        shapes = [tuple(weight.shape) for weight in self.module.parameters() if weight.ndim == 2]
        # A cell may multiply the input and the state, side by side, by the matrices of several gates.
        sides = [*shapes[:2], *(shape[::-1] for shape in shapes[:2])]
        shares = [
            columns - rows // gates for rows, columns in sides for gates in (1, 2, 3, 4) if not rows % gates
        ]
        sums = [first + second for first, second in itertools.combinations(widths[:3], 2)]
        embedded = sum(child.embedding_dim for child in children if isinstance(child, nn.Embedding))
        rests = [width - embedded for width in widths[:1] if embedded]
        halves = [width // 2 for width in widths[:1] if not width % 2]
        spans = [child.kernel_size[-1] for child in children[:2] if isinstance(child, nn.Conv2d)]
        likely = [*spans, *widths[:2], *rests, *widths[:4], *(side[1] for side in sides), *shares]
        likely += [*halves, *widths, *sums]
        return [width for width in dict.fromkeys(likely) if width > 0][:_MAX_WIDTHS]

    @cached_property
    def spectra(self) -> list[Axes]:
        """The first usual shape of a spectrum on which a module with a 2-D convolution runs."""
        first = next((child for child in self.module.modules() if isinstance(child, nn.Conv2d)), None)
        if first is None:
            return []
        steps = max(long_enough(self._windows(np.min)), 2 * max(first.kernel_size)) | 1
        copy, channels = fresh_copy(self.module), first.in_channels
        for bands in dict.fromkeys([*self._settings("mel|freq|bin|band|mfcc"), *_USUAL_BANDS]):
            forms: list[Axes] = [
                (TIME, bands),
                (channels, TIME, bands),
                (channels, bands, TIME),
                (bands, TIME),
            ]
            for form in [*forms, (bands, TIME, 2), (TIME, bands, 2)]:
                with suppress(DoesNotRun), failing_as_source():
                    for length in (steps, 2 * steps):
                        copy(torch.ones(Port("", (BATCH, *form)).shape(1, length), dtype=self.dtype))
                    return [(BATCH, *form)]
        return []

    @cached_property
    def framings(self) -> dict[Axes, FrameSizes]:
        return framings(self.module, self.dtype)

    def own_starts(self) -> list[State]:
        return [
            State(partial(_own_start, name)) for name in dir(type(self.module)) if _START_METHOD.search(name)
        ]

    def layer_starts(self) -> list[State]:
        """Zeros in the shapes that the layers suggest, with 0 for the batch size."""
        shapes = [
            _state_shapes(c) for c in self.module.modules() if isinstance(c, nn.RNNBase | nn.RNNCellBase)
        ]
        sizes = [
            getattr(child, name, None)
            for child in self.module.modules()
            for name in ("hidden_size", "out_features")
        ]
        sizes += [weight.shape[-1] for weight in self.module.parameters()]
        rows = [torch.zeros(0, size) for size in dict.fromkeys(sizes) if isinstance(size, int)][:4]
        if len(shapes) > 1:
            shapes.insert(0, list(shapes))
            if all(isinstance(shape, Tensor) and shape.ndim == 2 for shape in shapes[1:]):
                shapes += [torch.cat(shapes[0], -1), torch.zeros(len(shapes[0]), *shapes[1].shape)]
        templates = [*shapes, *rows, *((row, row) for row in rows[:2])]
        return [*(State(partial(zeros_like, template, -2)) for template in templates), NO_START]

    def batch_sizes(self) -> list[int]:
        kept = [
            part.shape[-2] for part in tensors_in([*kept_tensors(self.module).values()]) if part.ndim == 3
        ]
        return [*self._settings("batch"), *kept[:1]]

    def lengths(self) -> list[int]:
        """Those that the module may be made for."""
        children = list(self.module.modules())
        outputs = [c.hidden_size * (1 + c.bidirectional) for c in children if isinstance(c, nn.RNNBase)]
        flattened = [c.in_features for c in children if isinstance(c, nn.Linear)]
        lengths = self._settings("len|window|step|look|lag|frames|^t$")
        lengths += [width // hidden for width in flattened for hidden in outputs if not width % hidden]
        lengths += [c.num_features for c in children if isinstance(c, nn.BatchNorm1d)] + flattened
        return [length for length in dict.fromkeys(lengths) if 1 < length <= 4096][:_MAX_LENGTHS]

    def free_sizes(self, shortest: int, count: int, framing: FrameSizes | None = None) -> list[int]:
        """A batch size and `count` lengths that the module has no other use for."""
        tensors = [*self.module.parameters(), *self.module.buffers()]
        used = [*(size for tensor in tensors for size in tensor.shape), *self._settings("")]
        # No layer need show the count of bands, and a state for each would pass for one for each sequence.
        used += [size for shape in self.input_shapes for size in shape[2:] if size <= _FEW_BANDS]
        batch, shortest = next(unused_primes(used, 5)), max(shortest, long_enough(self._windows(np.max)))
        if framing:
            frames = next(unused_primes([*used, batch], min(shortest, _MOST_FRAMES)))
            shortest = max(shortest, frames * framing.hop + framing.size + framing.hop // 3)
        return [batch, *itertools.islice(unused_primes([*used, batch], shortest), count)]

    def _windows(self, pick: Callable[[Any], Any]) -> list[tuple[int, int]]:
        return [_window(child, pick) for child in self.module.modules() if hasattr(child, "kernel_size")]

    def _settings(self, pattern: str) -> list[int]:
        items = [item for child in self.module.modules() for item in vars(child).items()]
        return [n for name, n in items if type(n) is int and n > 0 and re.search(pattern, name.lower())]


def zeros_like(template: Any, axis: int | None, module: nn.Module, batch: int) -> Any:
    def zeros(part: Tensor) -> Tensor:
        shape = list(part.shape)
        if axis is not None and len(shape) > 1:
            shape[axis] = batch
        elif batch > 1:
            shape = [batch, *shape]
        return torch.zeros(shape, dtype=next(module.parameters(), part).dtype)

    return mapped(zeros, template)


def _own_start(method: str, module: nn.Module, batch: int) -> Any:
    """The start state from a method such as init_hidden(batch_size), or zeros where that is random."""
    function = getattr(module, method)
    parameters = inspect.signature(function).parameters.values()
    wanted = [p.name for p in parameters if p.default is p.empty or re.search("(?i)batch|bsz", p.name)]
    first, second = (
        function(**{name: "cpu" if "dev" in name else batch for name in wanted}) for _ in range(2)
    )
    is_steady = all(map(torch.equal, leaves(first), leaves(second)))
    return mapped(lambda part: part.detach().clone() * is_steady, first)


def _window(layer: nn.Module, pick: Callable[[Any], Any]) -> tuple[int, int]:
    """The span, less the padding, and the stride of a convolution or a pool. `pick` takes one axis's."""
    settings = [getattr(layer, name, None) for name in ("kernel_size", "dilation", "stride", "padding")]
    if not type(layer).__module__.startswith("torch.") or isinstance(settings[3], str):
        return 1, 1
    kernel, dilation, stride, padding = (int(pick(size or 0)) for size in settings)
    return (kernel - 1) * (dilation or 1) + 1 - 2 * padding, stride or kernel


def _state_shapes(layer: nn.RNNBase | nn.RNNCellBase) -> Any:
    stacked = [layer.num_layers * (1 + layer.bidirectional)] if isinstance(layer, nn.RNNBase) else []
    state = torch.zeros(*stacked, 0, layer.hidden_size)
    narrowed = state[..., : getattr(layer, "proj_size", 0) or None]
    return (narrowed, state) if isinstance(layer, nn.LSTM | nn.LSTMCell) else state
