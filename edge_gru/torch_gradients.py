"""Stops a backward pass at a layer that runs outside PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edge_gru_kernels.errors import EdgeGruError


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: str, results: Sequence[Tensor], *_: Tensor | None) -> tuple[Tensor, ...]:
        context.layer = layer
        return tuple(results)

    @staticmethod
    def backward(context: Any, *_: Tensor) -> Any:
        raise EdgeGruError(
            f"{context.layer} has no gradients, so nothing before it would get any. Use the original module. "
            "To train only what follows it, call requires_grad_(False) on the layers before it."
        )


def without_gradients(layer: str, results: Sequence[Tensor], *inputs: Tensor | None) -> Sequence[Tensor]:
    """The results, through which a backward pass to any of the inputs raises."""
    if not any(x is not None and x.requires_grad for x in inputs):
        return results
    return _NoGradient.apply(layer, results, *inputs)  # type: ignore[no-untyped-call,no-any-return]
