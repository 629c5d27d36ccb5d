"""PyTorch modules for the public models whose files do not say how their weights are used.

Each loader takes the model's folder and returns the module, ready to run or to export.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

G2P_START, G2P_END, G2P_MAX_STEPS = 2, 3, 20
RNNOISE_SCALE = 1 / 256
NoiseState = tuple[Tensor, Tensor, Tensor]


class RulAttention(nn.Module):
    """An engine's remaining life, and the chance that it is near failure, from (batch, time, 20)."""

    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(20, 128, num_layers=2, batch_first=True)
        self.attention = nn.Sequential(nn.Linear(128, 64), nn.Tanh(), nn.Linear(64, 1))
        self.shared_fc = nn.Sequential(*_hidden_layer(128, 64), *_hidden_layer(64, 32))
        self.rul_head = nn.Sequential(*_hidden_layer(32, 16), nn.Linear(16, 1))
        self.class_head = nn.Sequential(*_hidden_layer(32, 16), nn.Linear(16, 1), nn.Sigmoid())

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        states, _ = self.gru(x)
        weights = self.attention(states).softmax(dim=1)
        features = self.shared_fc((weights * states).sum(dim=1))
        return self.rul_head(features), self.class_head(features)


class ReluGruCell(nn.Module):
    """Gates z, r, n, with the reset before the product and a ReLU candidate."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.input = nn.Linear(inputs, 3 * hidden)
        self.gates = nn.Linear(hidden, 2 * hidden, bias=False)
        self.candidate = nn.Linear(hidden, hidden, bias=False)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        gates, fresh = self.input(x).split(self.gates.out_features, dim=-1)
        update, reset = torch.sigmoid(gates + self.gates(state)).chunk(2, dim=-1)
        return update * state + (1 - update) * torch.relu(fresh + self.candidate(reset * state))


class RnnoiseStep(nn.Module):
    """One frame of RNNoise: 22 band gains and the chance of speech, from 42 features."""

    def __init__(self) -> None:
        super().__init__()
        self.input_dense = nn.Linear(42, 24)
        self.vad_gru = ReluGruCell(24, 24)
        self.noise_gru = ReluGruCell(24 + 24 + 42, 48)
        self.denoise_gru = ReluGruCell(24 + 48 + 42, 96)
        self.denoise_output = nn.Linear(96, 22)
        self.vad_output = nn.Linear(24, 1)

    def init_hidden(self, batch: int) -> NoiseState:
        return torch.zeros(batch, 24), torch.zeros(batch, 48), torch.zeros(batch, 96)

    def forward(self, x: Tensor, state: NoiseState) -> tuple[Tensor, Tensor, NoiseState]:
        dense = torch.tanh(self.input_dense(x))
        vad = self.vad_gru(dense, state[0])
        noise = self.noise_gru(torch.cat([dense, vad, x], dim=-1), state[1])
        denoise = self.denoise_gru(torch.cat([vad, noise, x], dim=-1), state[2])
        return self.denoise_output(denoise).sigmoid(), self.vad_output(vad).sigmoid(), (vad, noise, denoise)


class G2pEncoder(nn.Module):
    """Letters, (batch, time), to the decoder's start state, (1, batch, 256)."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(29, 256)
        self.gru = nn.GRU(256, 256, batch_first=True)

    def forward(self, letters: Tensor, lengths: Tensor) -> Tensor:
        embedded = self.embedding(letters)
        packed = nn.utils.rnn.pack_padded_sequence(embedded, lengths, batch_first=True, enforce_sorted=False)
        state: Tensor = self.gru(packed)[1]
        return state


class G2pDecoder(nn.Module):
    """Phonemes so far, (batch, time), to the scores of each next one."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(74, 256)
        self.gru = nn.GRU(256, 256, batch_first=True)
        self.fc = nn.Linear(256, 74)

    def forward(self, phonemes: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        states, state = self.gru(self.embedding(phonemes), state)
        return self.fc(states), state


def load_rul_attention(folder: Path) -> RulAttention:
    module = RulAttention()
    module.load_state_dict(torch.load(folder / "best_gru_model.pth", map_location="cpu", weights_only=True))
    return module.eval()


def load_rnnoise(folder: Path) -> RnnoiseStep:
    module = RnnoiseStep()
    weights: dict[str, Tensor] = {}
    with np.load(folder / "weights_extracted.npz") as file:
        stored = {name: torch.tensor(file[name].T * RNNOISE_SCALE) for name in file}
    for name, layer in module.named_children():
        linear = name
        if isinstance(layer, ReluGruCell):
            linear = f"{name}.input"
            recurrent = stored[f"{name}_recurrent_weights"]
            edge = layer.gates.out_features
            weights |= {
                f"{name}.gates.weight": recurrent[:edge],
                f"{name}.candidate.weight": recurrent[edge:],
            }
        weights |= {f"{linear}.weight": stored[f"{name}_weights"], f"{linear}.bias": stored[f"{name}_bias"]}
    module.load_state_dict(weights)
    return module.eval()


def load_g2p(folder: Path) -> tuple[G2pEncoder, G2pDecoder]:
    with np.load(folder / "checkpoint20.npz") as file:
        stored = {name: torch.tensor(file[name]) for name in file}

    def half(prefix: str) -> dict[str, Tensor]:
        gru = {
            f"gru.{kind}_{side}_l0": stored[f"{prefix}_{kind[0]}_{side}"]
            for kind in ("weight", "bias")
            for side in ("ih", "hh")
        }
        return {"embedding.weight": stored[f"{prefix}_emb"], **gru}

    encoder, decoder = G2pEncoder(), G2pDecoder()
    encoder.load_state_dict(half("enc"))
    decoder.load_state_dict(half("dec") | {"fc.weight": stored["fc_w"], "fc.bias": stored["fc_b"]})
    return encoder.eval(), decoder.eval()


def spell_out(step: Callable[[NDArray[np.int64], Any], tuple[Any, Any]], state: Any) -> NDArray[np.int64]:
    """Greedy phonemes, (batch, 20), with zeros after the end mark.

    `step` takes ids, (batch, 1), and a state, and returns the scores and the next state.
    """
    ids = np.full((state.shape[1], 1), G2P_START)
    chosen, ended = [], np.zeros_like(ids, bool)
    for _ in range(G2P_MAX_STEPS):
        scores, state = step(ids, state)
        ids = np.asarray(scores).argmax(-1)
        chosen.append(np.where(ended, 0, ids))
        ended |= ids == G2P_END
    return np.hstack(chosen)


def _hidden_layer(inputs: int, outputs: int) -> tuple[nn.Module, ...]:
    return nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout()
