"""GPVAD, a published voice detector, as one model from audio to a probability for each frame.

    python examples/gpvad.py model.pth speech.wav

model.pth is pretrained_models/sre/model.pth from github.com/RicherMans/Datadriven-GPVAD. The audio is
22,050 Hz mono. The network reads both ways in time, so the model does not stream.
"""

from __future__ import annotations

import argparse
from collections import OrderedDict
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import edge_gru

RATE, FRAME, WINDOW, HOP, BANDS = 22_050, 2048, 882, 441, 64


class Gpvad(nn.Module):
    """From (batch, samples) to (batch, frames, 2): the chances of no speech and of speech."""

    def __init__(self, checkpoint: Path) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(block(1, 32), nn.LPPool2d(4, (2, 4))),
            *(block(32, 128), block(128, 128), nn.LPPool2d(4, (2, 4))),
            *(block(128, 128), block(128, 128), nn.LPPool2d(4, (1, 4))),
        )
        self.gru = nn.GRU(128, 128, batch_first=True, bidirectional=True)
        self.outputlayer = nn.Linear(256, 2)
        self.window, self.mel = torch.hann_window(WINDOW), slaney_bands()
        self.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True))

    def forward(self, audio: Tensor) -> Tensor:
        spectrum = torch.stft(audio, FRAME, HOP, WINDOW, self.window, return_complex=True).mT
        levels = torch.log(spectrum.abs().square() @ self.mel + 2.22e-16)
        states, _ = self.gru(self.features(levels[:, None]).transpose(1, 2).flatten(2))
        chances = self.outputlayer(states).sigmoid().clamp(1e-7, 1)
        return F.interpolate(chances.mT, levels.shape[1], mode="linear").mT


def block(inputs: int, outputs: int) -> nn.Module:
    layers = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.LeakyReLU(0.1)
    return nn.Sequential(OrderedDict(block=nn.Sequential(*layers)))


def slaney_bands() -> Tensor:
    """Triangles of equal area, on a scale that is linear up to 1 kHz (15 mels) and logarithmic above."""
    growth = torch.tensor(6.4, dtype=torch.float64).log() / 27
    mels = torch.linspace(0, 1, BANDS + 2, dtype=torch.float64) * (
        15 + torch.tensor(RATE / 2000).log() / growth
    )
    edges = torch.where(mels < 15, mels * 200 / 3, 1000 * torch.exp(growth * (mels - 15)))
    bins = torch.arange(FRAME // 2 + 1)[:, None] * RATE / FRAME
    rising, falling = (bins - edges[:-2]) / edges.diff()[:-1], (edges[2:] - bins) / edges.diff()[1:]
    return (torch.minimum(rising, falling).relu() * 2 / (edges[2:] - edges[:-2])).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("audio", type=Path, help="speech with pauses, on which the export is measured")
    parser.add_argument("--output", type=Path, default=Path("gpvad.egru"))
    options = parser.parse_args()
    print(edge_gru.export(Gpvad(options.checkpoint), options.output, data=options.audio, rate=RATE))


if __name__ == "__main__":
    main()
