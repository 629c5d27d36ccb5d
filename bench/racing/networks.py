"""The whole networks that are timed. Those that are not public have seeded weights and inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from accuracy_cases import PUBLIC, Case, Recurrent, gtcrn_cases

_SAMPLES, _STEPS, _INPUTS, _HIDDEN, _CLASSES = 32, 100, 16, 64, 10


class _States(nn.Module):
    def __init__(self, kind: type[nn.RNNBase], inputs: int, hidden: int, bidirectional: bool = False) -> None:
        super().__init__()
        build: Any = kind
        self.rnn = build(inputs, hidden, batch_first=True, bidirectional=bidirectional)

    def forward(self, x: Tensor) -> Tensor:
        states: Tensor = self.rnn(x)[0]
        return states


class _Last(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, -1]


class _Mean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


class _Swap(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2)


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(_HIDDEN, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, x: Tensor) -> Tensor:
        pooled: Tensor = (self.score(x).softmax(1) * x).sum(1)
        return pooled


def networks(shared: Path | None) -> Iterator[tuple[str, Callable[[], Case]]]:
    """Names, each with a function that loads the network."""
    torch.manual_seed(0)
    for name, (x, layers) in (_examples() | _layer_kinds()).items():
        yield name, partial(Case, nn.Sequential(*layers).eval(), x)
    if shared:
        models = shared / "models"
        for name, load in PUBLIC.items():
            yield f"public {name}", partial(_unpadded, load, models)
        for name, case in gtcrn_cases(models).items():
            yield f"public gtcrn {name}", partial(Case, case.module, case.x)


def _unpadded(load: Callable[[Path], Case], models: Path) -> Case:
    """One sequence needs no packing, which would cost ONNX Runtime a sort."""
    case = load(models)
    if case.lengths is None:
        return case
    encoder: Any = case.module
    length = int(np.median(case.lengths))
    module = Recurrent(encoder.gru, last=True, front=encoder.embedding)
    return Case(module, case.x[case.lengths == length, :length])


def _floats(steps: int, width: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((_SAMPLES, steps, width), np.float32)


def _ids(steps: int, vocabulary: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(vocabulary, size=(_SAMPLES, steps))


def _examples() -> dict[str, tuple[NDArray[Any], list[nn.Module]]]:
    """The layers and lengths of the scripts in examples/."""
    letters = np.eye(57, dtype=np.float32)[_ids(8, 57)]
    return {
        "example demo": (_floats(64, 3), [_States(nn.GRU, 3, 64), _Last(), nn.Linear(64, 4)]),
        "example forecaster": (_floats(96, 2), [_States(nn.GRU, 2, 32), nn.Linear(32, 2)]),
        "example word predictor": (
            _ids(1, 10),
            [nn.Embedding(10, 10), _States(nn.GRU, 10, 10), _Last(), nn.Linear(10, 10)],
        ),
        **{
            f"example surnames {kind.__name__}": (
                letters,
                [_States(kind, 57, 128), _Last(), nn.Linear(128, 18), nn.LogSoftmax(-1)],
            )
            for kind in (nn.RNN, nn.LSTM, nn.GRU)
        },
    }


def _layer_kinds() -> dict[str, tuple[NDArray[Any], list[nn.Module]]]:
    x = _floats(_STEPS, _INPUTS)
    gru, head = _States(nn.GRU, _INPUTS, _HIDDEN), nn.Linear(_HIDDEN, _CLASSES)
    convolutions = [nn.Conv1d(_INPUTS, 32, 5, padding=2), nn.ReLU(), nn.Conv1d(32, _INPUTS, 3, 2), nn.ReLU()]
    return {
        "layer LSTM": (x, [_States(nn.LSTM, _INPUTS, _HIDDEN), head]),
        "layer RNN": (x, [_States(nn.RNN, _INPUTS, _HIDDEN), head]),
        "layer bidirectional": (x, [_States(nn.GRU, _INPUTS, _HIDDEN // 2, bidirectional=True), head]),
        "layer Conv1d": (x, [_Swap(), *convolutions, _Swap(), gru, _Last(), head]),
        "layer MaxPool1d": (x, [gru, _Swap(), nn.MaxPool1d(2), _Swap(), head]),
        "layer AvgPool1d": (x, [_Swap(), nn.AvgPool1d(4, 2), _Swap(), gru, head]),
        "layer mean pooling": (x, [gru, _Mean(), head]),
        "layer LayerNorm": (x, [gru, nn.LayerNorm(_HIDDEN), head]),
        "layer attention pooling": (x, [gru, _Attention(), head]),
        "layer softmax head": (x, [gru, nn.Linear(_HIDDEN, 256), nn.Softmax(-1)]),
        "layer embedding": (_ids(_STEPS, 5000), [nn.Embedding(5000, _INPUTS), gru, _Last(), head]),
    }
