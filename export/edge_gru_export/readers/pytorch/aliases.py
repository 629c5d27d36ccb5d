"""Carries a change that is made in place to the other tensors that share its memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edge_gru_export.graph import layers
from edge_gru_export.graph.gathers import take
from edge_gru_export.tracing import Symbolic
from edge_gru_export.tracing.tensor import MERGED
from edge_gru_kernels.ports import TIME


@dataclass(frozen=True)
class Write:
    tensor: Tensor
    part: Tensor  # of the tensor, that changed
    value: Any  # what the tensor has stood for since

    def reaches(self, other: Tensor) -> bool:
        if other.element_size() != self.part.element_size():
            return True
        return bool(np.isin(_addresses(other), _addresses(self.part)).any())

    def applied(self, other: Tensor, old: object) -> Symbolic | None:
        """The other tensor's new value, if the change is to the same features at each of its steps."""
        new = self.value
        if not (isinstance(old, Symbolic) and isinstance(new, Symbolic)) or other.dtype != self.tensor.dtype:
            return None
        pace = _pace(other, old)
        if pace != _pace(self.tensor, new) or any(MERGED in axis for axis in pace):
            return None
        if TIME in pace and old.node.clock != new.node.clock:
            return None
        places = dict(zip(_first_step(self.tensor, new), new.columns.flat, strict=True))
        changed = np.array([places.get(address, -1) for address in _first_step(other, old)])
        if (changed >= 0).all():
            return old.holding(take(new.node, changed))
        columns = np.where(changed < 0, old.columns.reshape(-1), changed + old.node.width)
        return old.holding(take(layers.concat([old.node, new.node]), columns))


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else id(tensor)


def _addresses(tensor: Tensor) -> NDArray[np.intp]:
    places = np.indices(tensor.shape, sparse=True)
    return np.asarray(sum(map(np.multiply, places, tensor.stride()), tensor.storage_offset()))


def _pace(tensor: Tensor, value: Symbolic) -> dict[str, int]:
    """How far apart its sequences and its steps lie."""
    return {
        axis: step for axis, step in zip(value.axes, tensor.stride(), strict=True) if isinstance(axis, str)
    }


def _first_step(tensor: Tensor, value: Symbolic) -> list[int]:
    return [*_addresses(tensor[tuple(map(slice, value.columns.shape))]).flat]
