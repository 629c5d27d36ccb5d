"""Times edge_gru.torch.convert beside PyTorch's FP32 and its quantize_dynamic, on one core.

python bench/torch_convert.py
"""

from __future__ import annotations

import timeit
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from accuracy_peers import pytorch_dynamic
from edge_gru.torch import convert

ROUNDS = 5
SECONDS = 0.03  # for each contender in each round


def cases() -> Iterator[tuple[nn.Module, dict[str, tuple[Any, ...]]]]:
    for inputs, hidden in ((8, 32), (40, 256)):
        steps = {f"batch {n}": (torch.randn(n, inputs), torch.rand(n, hidden)) for n in (1, 32)}
        yield nn.GRUCell(inputs, hidden), steps
    for inputs, hidden in ((8, 32), (64, 128)):
        calls: dict[str, tuple[Any, ...]] = {
            "one step": (torch.randn(1, 1, inputs), torch.rand(1, 1, hidden)),
            "100 steps": (torch.randn(100, 1, inputs),),
            "100 steps, batch 32": (torch.randn(100, 32, inputs),),
        }
        yield nn.GRU(inputs, hidden), calls
    packed = pack_sequence([torch.randn(20 + 7 * n % 40, 50) for n in range(16)], enforce_sorted=False)
    yield nn.GRU(50, 100, 2, bidirectional=True), {"packed, batch 16": (packed,)}


def microseconds(layers: list[nn.Module], arguments: tuple[Any, ...]) -> list[float]:
    timers = [timeit.Timer(partial(layer, *arguments)) for layer in layers]
    counts = [int(SECONDS / min(timer.repeat(3, 1))) + 1 for timer in timers]
    rounds = [[timer.timeit(n) / n for timer, n in zip(timers, counts, strict=True)] for _ in range(ROUNDS)]
    return [1e6 * min(times) for times in zip(*rounds, strict=True)]


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| Layer | Call | edge-gru, µs | Lead over FP32 | Over `quantize_dynamic` |\n|---|---|--:|--:|--:|")
    for layer, calls in cases():
        contenders = [convert(layer), layer.eval(), *pytorch_dynamic(nn.Sequential(layer)).children()]
        for call, arguments in calls.items():
            ours, fp32, dynamic = microseconds(contenders, arguments)
            print(
                f"| `{layer}` | {call} | {ours:,.1f} | {fp32 / ours:.1f}× | {dynamic / ours:.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
