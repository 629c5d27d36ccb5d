"""Trains a keyword spotter on generated audio, and runs it from PCM to a word on an emulated Cortex-M4.

    python examples/keyword_spotter.py

Each "word" is a buzz whose two formants glide as in that word's vowel. The board needs make,
gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm; `--target host` needs only make and cc.
"""

from __future__ import annotations

import argparse
import subprocess
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import edge_gru

RATE, SAMPLES, FRAME, HOP, BANDS = 8000, 4096, 256, 128, 16
# Two formants in Hz, at the start and at the end.
WORDS = {
    "yes": ((300, 2200), (600, 1750)),
    "no": ((550, 1100), (350, 750)),
    "why": ((700, 1000), (350, 2100)),
    "wow": ((750, 1400), (400, 850)),
}
FEATURES = (
    f"stft({FRAME}, hop={HOP}), power, features(0, 128), bands({[128 // BANDS] * BANDS}), log(offset=1e-4)"
)

MAIN = """#include <stdio.h>
#include "spotter.h"
#include "clips.h"

static spotter_context context;

int main(void)
{
    if (spotter_init(&context))
        return 1;
    for (unsigned clip = 0; clip < sizeof clips / sizeof *clips; clip++) {
        float scores[SPOTTER_OUTPUT_WIDTH];
        egru_class best;
        spotter_reset(&context);
        /* A hop at a time, as from a microphone's buffer. */
        for (unsigned at = 0; at < sizeof *clips / sizeof **clips; at += SPOTTER_HOP)
            if (spotter_feed_pcm(&context, clips[clip] + at, SPOTTER_HOP, scores))
                return 1;
        spotter_top(&context, scores, &best, 1);
        printf("heard %s (%u%%)\\n", best.name, (unsigned)best.thousandths / 10);
    }
    return 0;
}
"""


class Spotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(BANDS, 24, batch_first=True), nn.Linear(24, len(WORDS))

    def forward(self, levels: Tensor) -> Tensor:
        scores: Tensor = self.head(self.gru(levels / 4)[0][:, -1])
        return scores


def spoken(words: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.float32]:
    """Each word at its own pitch, pace and level, in noise."""
    pitch, start, length, throat, level = random.random((5, len(words), 1, 1))
    time = np.arange(SAMPLES)
    progress = ((time - 1000 * start) / (2000 + 1000 * length)).clip(0, 1)
    first, last = np.array(list(WORDS.values()))[words].transpose(1, 0, 2)[..., None]
    formants = (first + (last - first) * progress) * (0.92 + 0.16 * throat)
    since_pulse = time % (40 + 40 * pitch).round()
    ringing = np.exp(-since_pulse / 15) * np.sin(2 * np.pi * formants * since_pulse / RATE)
    sound = (ringing * np.sin(np.pi * progress) ** 2 * (0.05 + 0.3 * level)).sum(1)
    return np.asarray(sound + random.normal(0, 0.004, sound.shape), np.float32)


def features(audio: NDArray[np.float32]) -> Tensor:
    """What FEATURES says, in PyTorch."""
    frames = nn.functional.pad(torch.tensor(audio), (FRAME - HOP, 0)).unfold(1, FRAME, HOP)
    power = torch.fft.rfft(frames * torch.hann_window(FRAME)).abs().square()
    return torch.log(power[..., :128].unflatten(2, (BANDS, -1)).mean(3) + 1e-4)


def train(steps: int, random: np.random.Generator) -> Spotter:
    words = random.integers(len(WORDS), size=512)
    levels, net = features(spoken(words, random)), Spotter()
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for batch in torch.randint(len(words), (steps, 32)):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(net(levels[batch]), torch.tensor(words)[batch]))
        optimizer.step()
    return net.eval().requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a keyword spotter, and runs it from PCM in C.")
    parser.add_argument("--steps", type=int, default=200, help="of training")
    parser.add_argument("--target", default="cortex-m4", help="the bundle's TARGET")
    parser.add_argument("--output", type=Path, default=Path("build/examples"), help="folder for the files")
    args = parser.parse_args()
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    net = train(args.steps, random)

    # With `expected`, the export proves that FEATURES is what training computed.
    audio = spoken(random.integers(len(WORDS), size=64), random)
    data = {"x": audio, "expected": net(features(audio))}
    model = edge_gru.export(net, data=data, before=FEATURES, rate=RATE, classes=list(WORDS))

    words = np.arange(200) % len(WORDS)
    audio = spoken(words, random)
    pcm = np.round(audio * 32768).astype(np.int16)
    for name, scores in (("FP32", net(features(audio)).numpy()), ("INT8", model.run(pcm))):
        print(f"{name} {100 * np.mean(scores.argmax(1) == words):.1f} % right")

    args.output.mkdir(parents=True, exist_ok=True)
    edge_gru.bundle(model, args.output / "spotter", name="spotter")
    clips = ",\n".join(f"{{{','.join(map(str, clip))}}}" for clip in pcm[: len(WORDS)])
    (args.output / "clips.h").write_text(f"static const int16_t clips[][{SAMPLES}] = {{\n{clips}}};\n")
    (args.output / "spot.c").write_text(MAIN)
    print(f"Said: {', '.join(WORDS)}. On {args.target}:")
    command = [
        "make",
        "-s",
        "-C",
        str(args.output / "spotter"),
        "run",
        "MAIN=../spot.c",
        f"TARGET={args.target}",
    ]
    print(subprocess.check_output(command, text=True), end="")


if __name__ == "__main__":
    main()
