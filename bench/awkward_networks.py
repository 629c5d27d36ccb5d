"""Small networks, trained or built on the spot, each with a trait that is hard on quantization."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from accuracy_cases import Case, Recurrent

# Over 20,000 weights, so that an export without data does not get a small model's extra care.
_FEATURES, _HIDDEN = 6, 84
_SEQUENCES, _STEPS = 256, 24


def loud_input() -> Case:
    """One input is 1,000 times the others, and its weights are as much smaller."""
    return _in_other_units(scale=1000, offset=0)


def large_offset() -> Case:
    """One input is an air pressure of 101,325 ± 30 Pa."""
    return _in_other_units(scale=30, offset=101_325)


def outlier_weight() -> Case:
    """One recurrent weight is 100 times the largest of the others."""
    module, x, labels = _standard_regressor()
    module = copy.deepcopy(module)
    weight = module.get_parameter("gru.weight_hh_l0").data
    weight[2 * _HIDDEN + 5, 9] = 100 * weight.abs().max()
    return Case(module, x, labels)


def unscaled_counter() -> Case:
    """Trained on a counter that reaches 300, beside features from 0 to 1."""
    rng = np.random.default_rng(1)
    x = rng.random((_SEQUENCES, _STEPS, _FEATURES), np.float32)
    x[..., 0] = rng.integers(300 - _STEPS + 2, size=(_SEQUENCES, 1)) + np.arange(_STEPS)
    labels = _target(np.concatenate([x[..., :1] / 150 - 1, 4 * x[..., 1:] - 2], -1))
    return Case(_train(_regressor(), x, labels, nn.functional.mse_loss), x, labels)


def slow_integrator() -> Case:
    """Update gates at pre-activations of 7 to 10, which remember for up to 22,000 of its 100,000 steps."""
    torch.manual_seed(2)
    module = Recurrent(nn.GRU(2, 16, batch_first=True), nn.Linear(16, 1))
    module.get_parameter("gru.bias_ih_l0").data[16:32] = torch.linspace(7, 10, 16)
    rng = np.random.default_rng(2)
    levels = rng.standard_normal((2, 20, 2)).repeat(5000, axis=1)
    return Case(module.eval(), (levels + 0.3 * rng.standard_normal(levels.shape)).astype(np.float32))


def character_model() -> Case:
    """Predicts the next letter of a text of invented words."""
    rng = np.random.default_rng(3)
    words = [[*rng.integers(1, 40, size=length), 0] for length in rng.integers(2, 8, size=80)]
    frequencies = 1 / np.arange(1, len(words) + 1)
    text = np.hstack(
        [words[word] for word in rng.choice(len(words), 4000, p=frequencies / frequencies.sum())]
    )
    windows = text[: _SEQUENCES * 41].reshape(_SEQUENCES, 41)
    torch.manual_seed(3)
    module = Recurrent(nn.GRU(16, 96, batch_first=True), nn.Linear(96, 40), front=nn.Embedding(40, 16))
    x, labels = windows[:, :-1], windows[:, 1:]
    _train(module, x, labels, lambda scores, ids: nn.functional.cross_entropy(scores.transpose(1, 2), ids))
    return Case(module, x, labels, classifies=True)


def _regressor() -> Recurrent:
    torch.manual_seed(0)
    return Recurrent(nn.GRU(_FEATURES, _HIDDEN, batch_first=True), nn.Linear(_HIDDEN, 1))


def _target(x: NDArray[np.float32]) -> NDArray[np.float32]:
    """Needs memory, a product of inputs, and the first feature."""
    earlier = np.pad(x, ((0, 0), (2, 0), (0, 0)))[:, :-2]
    target = x[..., :1] + earlier[..., 1:2] + np.tanh(x[..., 2:3] * x[..., 3:4])
    return np.asarray(target + 0.3 * np.random.default_rng(0).standard_normal(target.shape), np.float32)


@cache
def _standard_regressor() -> tuple[nn.Module, NDArray[np.float32], NDArray[np.float32]]:
    x = np.random.default_rng(0).standard_normal((_SEQUENCES, _STEPS, _FEATURES), np.float32)
    labels = _target(x)
    return _train(_regressor(), x, labels, nn.functional.mse_loss), x, labels


def _in_other_units(scale: float, offset: float) -> Case:
    """The same function of a first feature that is `scale` times larger, around `offset`."""
    module, x, labels = _standard_regressor()
    module, x = copy.deepcopy(module), x.copy()
    x[..., 0] = x[..., 0] * scale + offset
    column = module.get_parameter("gru.weight_ih_l0").data[:, 0]
    column /= scale
    module.get_parameter("gru.bias_ih_l0").data -= column * offset
    return Case(module, x, labels)


def _train(module: nn.Module, x: NDArray[Any], labels: NDArray[Any], loss: Callable[..., Any]) -> nn.Module:
    optimizer, rng = torch.optim.Adam(module.parameters(), 0.01), np.random.default_rng(0)
    for batch in rng.integers(len(x), size=(150, 16)):
        optimizer.zero_grad()
        loss(module(torch.tensor(x[batch])), torch.tensor(labels[batch])).backward()
        optimizer.step()
    return module.eval()


AWKWARD: dict[str, Callable[[], Case]] = {
    build.__name__.replace("_", " "): build
    for build in (
        loud_input,
        unscaled_counter,
        large_offset,
        outlier_weight,
        slow_integrator,
        character_model,
    )
}
