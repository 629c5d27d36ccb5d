"""The networks whose accuracy is measured: each a PyTorch module with inputs, to be split in half."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import edge_gru
import public_models
from edge_gru_export.measure.snr import snr_db
from edge_gru_kernels.record import Optimize

Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class Case:
    """Arrays are batch first. `classifies` is for a first output of class scores.

    Where there is a `file`, it is what gets exported, and the module is only the reference.
    """

    module: nn.Module
    x: NDArray[Any]
    labels: NDArray[Any] | None = None
    lengths: NDArray[Any] | None = None
    state: NDArray[Any] | None = None  # (batch, hidden), for a decoder
    classifies: bool = False
    file: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def halves(self) -> tuple[Case, Case]:
        """The first and the second half of the sequences, or of a lone one's steps."""
        if len(self.x) == 1:
            first, second = np.array_split(self.x, 2, axis=1)
            return replace(self, x=first), replace(self, x=second)
        return self._take(slice(len(self.x) // 2)), self._take(slice(len(self.x) // 2, None))

    def export(self, with_data: bool, optimize: Optimize = "accuracy") -> edge_gru.Model:
        data = {"x": self.x} | ({} if self.lengths is None else {"lengths": self.lengths})
        options = self.options if self.file else {"example": self._take(slice(2))._example()}
        return edge_gru.export(
            self.file or self.module, data=data if with_data else None, optimize=optimize, **options
        )

    def run_int8(self, model: edge_gru.Model) -> Arrays:
        state = None if self.state is None else self.state[None]
        outputs = model.run(self.x, lengths=self.lengths, state=state)
        return [self._batch_first(rows) for rows in (outputs if isinstance(outputs, tuple) else [outputs])]

    def run_torch(self, module: nn.Module | None = None) -> Arrays:
        """The outputs of the case's module, or of a quantized copy, without the states that it returns."""
        module = self.module if module is None else module
        x, *others = self._arguments()
        with torch.no_grad():
            if isinstance(module, public_models.RnnoiseStep):
                state, steps = module.init_hidden(len(x)), []
                for frame in x.unbind(1):
                    *step, state = module(frame, state)
                    steps.append(step)
                return [torch.stack(output, 1).numpy() for output in zip(*steps, strict=True)]
            outputs = module(x, *others)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return [self._batch_first(rows.numpy()) for rows in (outputs if self.state is None else outputs[:1])]

    def _arguments(self) -> list[Tensor]:
        given = (self.x, self.lengths, None if self.state is None else self.state[None])
        return [torch.tensor(array) for array in given if array is not None]

    def _example(self) -> tuple[Any, ...] | None:
        x, *others = self._arguments()
        return None if isinstance(self.module, public_models.RnnoiseStep) else (x[:, :64], *others)

    def _batch_first(self, output: NDArray[Any]) -> NDArray[Any]:
        return output[0] if isinstance(self.module, public_models.G2pEncoder) else output

    def _take(self, part: slice) -> Case:
        labels, lengths, state = (
            None if rows is None else rows[part] for rows in (self.labels, self.lengths, self.state)
        )
        return replace(self, x=self.x[part], labels=labels, lengths=lengths, state=state)


class Recurrent(nn.Module):
    """A batch-first GRU with layers before and after it; the head sees every step, or the last."""

    def __init__(
        self, gru: nn.GRU, *head: nn.Module, last: bool = False, front: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.front, self.gru, self.head, self.last = front or nn.Identity(), gru, nn.Sequential(*head), last

    def forward(self, x: Tensor) -> Tensor:
        states = self.gru(self.front(x))[0]
        output: Tensor = self.head(states[:, -1] if self.last else states)
        return output


def worst_snr(expected: Arrays, outputs: Arrays) -> float:
    return min(snr_db(*pair) for pair in zip(expected, outputs, strict=True))


def _weights(path: Path, key: str | None = None) -> dict[str, Tensor]:
    # One training checkpoint keeps its history in a NumPy array.
    rebuild = np.zeros(0).__reduce__()[0]
    allowed: list[Any] = [
        (rebuild, "numpy.core.multiarray._reconstruct"),
        np.ndarray,
        np.dtype,
        np.dtypes.Float64DType,
    ]
    with torch.serialization.safe_globals(allowed):
        saved = torch.load(path, map_location="cpu", weights_only=True)
    return dict(saved[key] if key else saved)


def _layer(module: nn.Module, weights: dict[str, Tensor], name: str) -> Any:
    module.load_state_dict({key: weights[f"{name}.{key}"] for key in module.state_dict()})
    return module.eval()


def _sample(folder: Path, key: str = "x") -> NDArray[Any]:
    with np.load(folder / "sample.npz") as sample:
        return np.asarray(sample[key])


def _tape(file: str, key: str | None, models: Path) -> Case:
    weights = _weights(models / "tape" / file, key)
    gru = _layer(nn.GRU(1, 64, batch_first=True), weights, "GRU")
    module = Recurrent(gru, _layer(nn.Linear(64, 1), weights, "output"))
    return Case(
        module, _sample(models / "tape"), file=models / "tape" / file, options={"layers": "GRU,output"}
    )


def _pose(name: str, classes: int, models: Path) -> Case:
    folder = models / name
    weights = _weights(folder / "gru_model.pth")
    module = Recurrent(
        _layer(nn.GRU(34, 64, 2, batch_first=True), weights, "gru"),
        _layer(nn.BatchNorm1d(64), weights, "bn"),
        _layer(nn.Linear(64, 32), weights, "fc1"),
        nn.ReLU(),
        _layer(nn.Linear(32, 16), weights, "fc2"),
        nn.ReLU(),
        _layer(nn.Linear(16, classes), weights, "fc3"),
        nn.Softmax(-1) if classes > 1 else nn.Sigmoid(),
        last=True,
    )
    layers = f"gru,last,bn,fc1,relu,fc2,relu,fc3,{'softmax' if classes > 1 else 'sigmoid'}"
    case = Case(module, _sample(folder), _sample(folder, "labels"), classifies=True)
    return replace(case, file=folder / "gru_model.pth", options={"layers": layers})


def _pose_onnx(models: Path) -> Case:
    return replace(_pose("pose3", 3, models), file=models / "pose3" / "gru_model.onnx", options={})


def _rul_attention(models: Path) -> Case:
    folder = models / "rul_attention"
    return Case(public_models.load_rul_attention(folder), _sample(folder), _sample(folder, "labels"))


def _klon(models: Path) -> Case:
    def gates_reordered(values: Any) -> Tensor:
        update, reset, candidate = torch.tensor(values).chunk(3, -1)
        return torch.cat([reset, update, candidate], -1).t()

    file = models / "klon" / "centaur_50.json"
    layers = json.loads(file.read_bytes())["layers"]
    (inputs, recurrent, biases), (head, head_bias) = (layer["weights"] for layer in layers)
    gru, linear = nn.GRU(1, 8, batch_first=True), nn.Linear(8, 1)
    gru.load_state_dict(
        dict(zip(gru.state_dict(), map(gates_reordered, (inputs, recurrent, *biases)), strict=True))
    )
    linear.load_state_dict({"weight": torch.tensor(head).t(), "bias": torch.tensor(head_bias)})
    return Case(Recurrent(gru, linear), _sample(models / "klon"), file=file)


def _rnnoise(models: Path) -> Case:
    return Case(public_models.load_rnnoise(models / "rnnoise"), _sample(models / "rnnoise"))


def _g2p_encoder(models: Path) -> Case:
    folder = models / "g2p_en"
    letters, lengths = _sample(folder).astype(np.int64), _sample(folder, "lengths")
    return Case(public_models.load_g2p(folder)[0], letters, lengths=lengths)


def _g2p_decoder(models: Path) -> Case:
    """It is fed the first phonemes that FP32 chose, from the FP32 encoder's state."""
    folder = models / "g2p_en"
    chosen, state = _sample(folder, "pred_fp32").astype(np.int64), _g2p_encoder(models).run_torch()[0]
    long_enough = chosen[:, 6] > 0
    previous = np.insert(chosen[long_enough, :6], 0, public_models.G2P_START, axis=1)
    return Case(public_models.load_g2p(folder)[1], previous, state=state[long_enough], classifies=True)


def gtcrn_cases(models: Path) -> dict[str, Case]:
    file = models / "gtcrn" / "model_trained_on_dns3.tar"
    weights, cases = _weights(file, "model"), {}
    with np.load(models / "gtcrn" / "gru_inputs.npz") as inputs:
        for name, x in inputs.items():
            hidden, both_ways = (
                weights[f"{name}.weight_hh_l0"].shape[1],
                f"{name}.weight_hh_l0_reverse" in weights,
            )
            gru = nn.GRU(x.shape[-1], hidden, batch_first=True, bidirectional=both_ways)
            cases[name] = Case(
                Recurrent(_layer(gru, weights, name)),
                x,
                file=file,
                options={"only": name, "layout": "batch-first"},
            )
    return cases


# Each takes the folder of public models.
PUBLIC: dict[str, Callable[[Path], Case]] = {
    "tape best": partial(_tape, "best.pth", None),
    "tape running": partial(_tape, "running.pth", "model_state_dict"),
    "pose3": partial(_pose, "pose3", 3),
    "pose3 ONNX": _pose_onnx,
    "fall": partial(_pose, "fall", 1),
    "rul_attention": _rul_attention,
    "klon": _klon,
    "rnnoise": _rnnoise,
    "g2p_en encoder": _g2p_encoder,
    "g2p_en decoder": _g2p_decoder,
}
