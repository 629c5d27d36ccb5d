"""DeepFilterNet 3, a published denoiser of three ONNX files, as one model from audio to audio.

    python examples/deepfilternet3.py FOLDER noisy.wav

FOLDER is models/DeepFilterNet3_onnx.tar.gz from github.com/Rikorose/DeepFilterNet, unpacked. The audio is
48 kHz mono.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import edge_gru
from edge_gru.torch import OnnxModule

FRAME, HOP = 960, 480
LOW_BINS, TAPS, LOOK_AHEAD = 96, 5, 2
BAND_WIDTHS = torch.tensor(
    [
        2,
        2,
        2,
        2,
        2,
        2,
        2,
        2,
        2,
        2,
        2,
        2,
        2,
        5,
        5,
        7,
        7,
        8,
        10,
        12,
        13,
        15,
        18,
        20,
        24,
        28,
        31,
        37,
        42,
        50,
        56,
        67,
    ]
)
WINDOW = torch.sin(torch.pi / 2 * torch.sin(torch.pi * (torch.arange(FRAME) + 0.5) / FRAME) ** 2)
BAND_OF_BIN = torch.arange(len(BAND_WIDTHS)).repeat_interleave(BAND_WIDTHS)
BAND_MEANS = F.one_hot(BAND_OF_BIN) / BAND_WIDTHS


class DeepFilterNet(nn.Module):
    """(batch, samples) in and out. A stream's output lags by three hops, two of them for the look-ahead."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.encoder = OnnxModule(folder / "enc.onnx")
        self.gain_decoder = OnnxModule(folder / "erb_dec.onnx")
        self.filter_decoder = OnnxModule(folder / "df_dec.onnx")

    def forward(self, audio: Tensor) -> Tensor:
        padded = F.pad(audio, (HOP, 0))
        spectrum = torch.fft.rfft(padded.unfold(1, FRAME, HOP) * WINDOW / FRAME)
        low, high = spectrum[..., :LOW_BINS], spectrum[..., LOW_BINS:]

        levels = 10 * torch.log10(spectrum.abs().square() @ BAND_MEANS + 1e-10)
        levels = (levels - running_mean(levels, -60, -90)) / 40
        shapes = torch.view_as_real(low / running_mean(low.abs(), 1e-3, 1e-4).sqrt())
        e0, e1, e2, e3, emb, c0, _ = self.encoder(early(levels[:, None]), early(shapes.permute(0, 3, 1, 2)))

        gains = self.gain_decoder(emb=emb, e3=e3, e2=e2, e1=e1, e0=e0)[:, 0]
        taps = torch.view_as_complex(self.filter_decoder(emb=emb, c0=c0)[0].unflatten(-1, (TAPS, 2)))
        around = F.pad(low, (0, 0, TAPS - 1 - LOOK_AHEAD, LOOK_AHEAD)).unfold(1, TAPS, 1)
        cleaned = torch.cat([(taps * around).sum(-1), high * gains[..., BAND_OF_BIN[LOW_BINS:]]], -1)

        frames = torch.fft.irfft(cleaned) * WINDOW * FRAME
        summed = F.fold(frames.mT, (1, padded.shape[1]), (1, FRAME), stride=(1, HOP))
        return summed[:, 0, 0, HOP:]


def running_mean(values: Tensor, lowest: float, highest: float) -> Tensor:
    """Along time. It starts on a line, from its value at the lowest frequency to that at the highest."""
    mean = torch.linspace(lowest, highest, values.shape[-1]).expand(len(values), -1)
    return torch.stack([mean := 0.99 * mean + 0.01 * frame for frame in values.unbind(1)], 1)


def early(features: Tensor) -> Tensor:
    """The network sees each frame before the one that it cleans is due."""
    return F.pad(features, (0, 0, -LOOK_AHEAD, LOOK_AHEAD))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("audio", type=Path, help="noisy speech, on which the export is measured")
    parser.add_argument("--output", type=Path, default=Path("deepfilternet3.egru"))
    options = parser.parse_args()
    print(edge_gru.export(DeepFilterNet(options.folder), options.output, data=options.audio, rate=48_000))


if __name__ == "__main__":
    main()
