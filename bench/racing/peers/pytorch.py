"""PyTorch's own GRU, in FP32 and after `quantize_dynamic`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from accuracy_peers import pytorch_dynamic
from racing.cache import Cache
from racing.cells import Cell, Floats, Shape
from racing.peers.base import Run


def torch_gru(shape: Shape) -> nn.GRU:
    gru = nn.GRU(*shape).requires_grad_(False)
    for parameter, values in zip(gru.parameters(), chain(*shape.weights()), strict=True):
        parameter.copy_(torch.from_numpy(values))
    return gru.eval()


@dataclass(frozen=True)
class PyTorch:
    quantized: bool

    def enters(self, cell: Cell) -> bool:
        return True

    def load(self, cell: Cell, cache: Cache) -> Run:
        holder = nn.Sequential(torch_gru(cell.shape))  # quantize_dynamic replaces children only
        (gru,) = (pytorch_dynamic(holder) if self.quantized else holder).children()
        lengths = torch.from_numpy(cell.lengths())

        def run(x: Floats, state: Any) -> tuple[Floats, Any]:
            y, state = gru(torch.from_numpy(x), state)
            return y.numpy(), state

        def run_packed(x: Floats, state: Any) -> tuple[Floats, Any]:
            y, state = gru(pack_padded_sequence(torch.from_numpy(x), lengths, enforce_sorted=False), state)
            return pad_packed_sequence(y)[0].numpy(), state

        return run_packed if cell.ragged else run
