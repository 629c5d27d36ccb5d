"""DTLN, a published denoiser of two ONNX files, as one model from audio to audio.

    python examples/dtln.py FOLDER noisy.wav

FOLDER holds model_1.onnx and model_2.onnx from github.com/breizhn/DTLN. The audio is 16 kHz mono.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import edge_gru
from edge_gru.torch import OnnxModule

FRAME, HOP = 512, 128


class Dtln(nn.Module):
    """(batch, samples) in and out. A stream's output lags by FRAME - HOP samples."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.masker = OnnxModule(folder / "model_1.onnx")
        self.refiner = OnnxModule(folder / "model_2.onnx")

    def forward(self, audio: Tensor) -> Tensor:
        padded = F.pad(audio, (FRAME - HOP, FRAME - 1))
        spectrum = torch.fft.rfft(padded.unfold(1, FRAME, HOP))
        frames = self.refiner(torch.fft.irfft(spectrum * self.masker(spectrum.abs())))
        summed = F.fold(frames.mT, (1, padded.shape[1]), (1, FRAME), stride=(1, HOP))
        return summed[:, 0, 0, FRAME - HOP : FRAME - HOP + audio.shape[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("audio", type=Path, help="noisy speech, on which the export is measured")
    parser.add_argument("--output", type=Path, default=Path("dtln.egru"))
    options = parser.parse_args()
    print(edge_gru.export(Dtln(options.folder), options.output, data=options.audio, rate=16_000))


if __name__ == "__main__":
    main()
