"""Finds out whether a module takes samples, by running it until it cuts them into frames."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from edge_gru_export.readers.pytorch.copies import fresh_copy
from edge_gru_export.readers.pytorch.sizes import function_name
from edge_gru_export.tracing.original import failing_as_source
from edge_gru_export.tracing.refusals import DoesNotRun
from edge_gru_kernels.ports import BATCH, TIME, Axes, Port

_FORMS: tuple[Axes, ...] = ((BATCH, TIME), (BATCH, 1, TIME), (BATCH, TIME, 1), (TIME,))
_SAMPLES, _MOST_CALLS = 2053, 100
_LEAST_SIZE = 8  # a network on the waveform may start with a convolution this short
_AFTER_FRAMES = {"gru", "lstm", "rnn_tanh", "rnn_relu", "linear", "matmul", "embedding"}


class FrameSizes(NamedTuple):
    size: int
    hop: int


def framings(module: nn.Module, dtype: torch.dtype) -> dict[Axes, FrameSizes]:
    """For each shape of a signal that forward() takes as far as its frames."""
    named = inspect.signature(module.forward).parameters.values()
    others = [
        None for each in named if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ][1:]
    found = {}
    for form in _FORMS:
        copy, samples = fresh_copy(module), torch.ones(Port("", form).shape(1, _SAMPLES), dtype=dtype)
        with suppress(DoesNotRun), failing_as_source(), _UntilFramed() as watcher:
            copy(samples, *others)
        if watcher.framing:
            found[form] = watcher.framing
    return found


class _UntilFramed(TorchFunctionMode):
    framing: FrameSizes | None = None
    calls = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        function, self.calls = function_name(func), self.calls + 1
        framing = _framing(function, args, kwargs or {})
        if framing and framing.size >= _LEAST_SIZE and framing.hop > 1 and max(args[0].shape) >= _SAMPLES:
            self.framing = framing
        if self.framing or function in _AFTER_FRAMES or self.calls > _MOST_CALLS:
            raise DoesNotRun("it has been run far enough")
        return func(*args, **kwargs or {})


def _framing(function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> FrameSizes | None:
    def given(place: int, *names: str) -> Any:
        return next((kwargs[name] for name in names if name in kwargs), [*args[place:], None][0])

    if function == "stft":
        return FrameSizes(args[1], given(2, "hop_length") or args[1] // 4)
    if function == "conv1d" and args[1].shape[1] == 1:
        return FrameSizes(args[1].shape[-1], int(np.max(given(3, "stride") or 1)))
    if function == "unfold":
        size = given(1 if "stride" in kwargs else 2, "size")
        return FrameSizes(int(np.max(size)), int(np.max(given(3, "step", "stride"))))
    return None
