"""Stops differentiation at a layer that runs outside PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad

from edge_gru_kernels.errors import EdgeGruError

_is_transformed = torch._C._are_functorch_transforms_active
_unpack_dual: Any = forward_ad.unpack_dual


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


def values_of(layer: str, x: Tensor) -> NDArray[Any]:
    """NumPy would drop a tangent without a word."""
    if _is_transformed() or (forward_ad._current_level >= 0 and _unpack_dual(x).tangent is not None):
        raise EdgeGruError(
            f"{layer} has no gradients, so it gives no tangent and cannot run inside a torch.func transform. "
            "Use the original module."
        )
    return x.numpy(force=True)
