"""Two common INT8 recipes, applied to a PyTorch module."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence


def pytorch_dynamic(module: nn.Module) -> nn.Module:
    """`quantize_dynamic` with its defaults, on PyTorch's own kernels."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it is deprecated
        quantized: nn.Module = torch.ao.quantization.quantize_dynamic(module)  # type: ignore[no-untyped-call]
    return quantized


def per_row_dynamic(module: nn.Module) -> nn.Module:
    """LiteRT's recipe, simulated in float: a scale for each row of weights, and 8 bits for each vector that
    they multiply, with a range and zero point of its own. Embeddings, gates and states stay in FP32."""
    module = copy.deepcopy(module)
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, _RowLinear(child.weight, child.bias))
            elif isinstance(child, nn.GRU):
                setattr(parent, name, _RowGru(child))
    return module


class _RowLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        scales = (weight.detach().abs().amax(1, keepdim=True) / 127).clamp(min=1e-30)
        self.weight, self.bias = (weight.detach() / scales).round() * scales, bias
        self.out_features = len(weight)

    def forward(self, x: Tensor) -> Tensor:
        low, high = x.amin(-1, keepdim=True).clamp(max=0), x.amax(-1, keepdim=True).clamp(min=0)
        step = ((high - low) / 255).clamp(min=1e-30)
        return nn.functional.linear((x / step).round() * step, self.weight, self.bias)


class _RowGru(nn.Module):
    """Batch first. Given a packed sequence, only its final states are of use."""

    def __init__(self, gru: nn.GRU) -> None:
        super().__init__()
        self.hidden, self.directions = gru.hidden_size, 1 + gru.bidirectional
        cells: Any = gru.all_weights
        self.cells = [(_RowLinear(w_ih, b_ih), _RowLinear(w_hh, b_hh)) for w_ih, w_hh, b_ih, b_hh in cells]

    def forward(self, x: Tensor | PackedSequence, start: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x, lengths = pad_packed_sequence(x, batch_first=True) if isinstance(x, PackedSequence) else (x, None)
        finals, scans = [], []
        for index, (project, recur) in enumerate(self.cells):
            reverse = index % self.directions == 1
            state, states = torch.zeros(len(x), self.hidden) if start is None else start[index], []
            for given in project(x.flip(1) if reverse else x).unbind(1):
                kept, edge = recur(state), 2 * self.hidden
                reset, update = torch.sigmoid(given[:, :edge] + kept[:, :edge]).chunk(2, -1)
                state = torch.lerp(torch.tanh(given[:, edge:] + reset * kept[:, edge:]), state, update)
                states.append(state)
            scan = torch.stack(states, 1)
            finals.append(state if lengths is None else scan[torch.arange(len(x)), lengths - 1])
            scans.append(scan.flip(1) if reverse else scan)
            if len(scans) == self.directions:
                x, scans = torch.cat(scans, -1), []
        return x, torch.stack(finals)
