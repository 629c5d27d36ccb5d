"""Trains a small convolutional-recurrent denoiser on generated audio, and streams it in INT8.

    python examples/denoiser.py

The "speech" is a gliding tone with harmonics that comes and goes. The network gives a gain for each bin.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import edge_gru

RATE, FRAME, HOP = 8000, 128, 64
WINDOW = torch.hann_window(FRAME)


class Denoiser(nn.Module):
    """From magnitudes to gains, both (batch, time, 65). Each frame sees only those before it."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Sequential(nn.ZeroPad2d((2, 2, 1, 0)), nn.Conv2d(1, 8, (2, 5), (1, 2)), nn.ReLU())
        self.gru = nn.GRU(8, 8, batch_first=True)
        self.up = nn.ConvTranspose2d(8, 1, (1, 5), (1, 2), (0, 2))

    def forward(self, magnitudes: Tensor) -> Tensor:
        features = self.down(torch.log(magnitudes + 0.1).unsqueeze(1))
        bands = features.permute(0, 3, 2, 1)  # one GRU follows each of the 33 bands
        remembered = self.gru(bands.flatten(0, 1))[0].reshape(bands.shape).permute(0, 3, 2, 1)
        return torch.sigmoid(self.up(features + remembered)).squeeze(1)


def generated(count: int, seconds: float) -> tuple[Tensor, Tensor]:
    """Clean sounds, and the same with noise."""
    time = torch.arange(int(seconds * RATE)) / RATE
    pitch, glide, rhythm, level = torch.rand(4, count, 1)
    phase = 2 * torch.pi * torch.cumsum(200 + 200 * pitch + 40 * torch.sin(5 * time + 6 * glide), 1) / RATE
    voice = torch.stack([torch.sin(harmonic * phase) / harmonic for harmonic in range(1, 6)]).sum(0)
    clean = voice * torch.sin(15 * time + 6 * rhythm).relu()
    return clean, clean + (0.2 + 0.3 * level) * torch.randn_like(clean)


def spectrum(audio: Tensor) -> Tensor:
    return torch.stft(audio, FRAME, HOP, window=WINDOW, return_complex=True).mT


def train(steps: int) -> Denoiser:
    net = Denoiser()
    optimizer = torch.optim.Adam(net.parameters(), lr=0.02)
    for _ in range(steps):
        clean, noisy = map(spectrum, generated(4, 0.25))
        optimizer.zero_grad()
        torch.autograd.backward((net(noisy.abs()) * noisy - clean).abs().square().mean())
        optimizer.step()
    return net.eval().requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small denoiser and streams it in INT8.")
    parser.add_argument("--steps", type=int, default=150, help="of training")
    parser.add_argument("--output", type=Path, default=Path("build/examples"), help="folder for the model")
    args = parser.parse_args()
    torch.manual_seed(0)
    net = train(args.steps)
    args.output.mkdir(parents=True, exist_ok=True)
    model = edge_gru.export(net, args.output / "denoiser.egru", data=spectrum(generated(8, 1)[1]).abs())

    clean, noisy = generated(1, 4)
    frames, stream = spectrum(noisy), model.stream()
    int8 = torch.tensor(np.array([stream.step(frame) for frame in frames[0].abs().numpy()]))
    print("Signal-to-noise ratio in dB")
    for name, gains in (("noisy", 1), ("FP32", net(frames.abs())), ("INT8", int8)):
        error = torch.istft((frames * gains).mT, FRAME, HOP, window=WINDOW) - clean
        print(f"{name:<8}{10 * torch.log10(clean.square().sum() / error.square().sum()):6.2f}")


if __name__ == "__main__":
    main()
