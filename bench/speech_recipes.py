"""The speech networks from audio to their answer: steps around each, or an example's module, and FP32."""

from __future__ import annotations

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edge_gru
from speech_networks import RATE, Array, Network, frames, gtcrn_audio, log_mels, resampled, speech_networks

_EXAMPLES = Path(__file__).parents[1] / "examples"


@dataclass(frozen=True)
class Recipe:
    network: Network
    before: str
    after: str
    samples: Callable[[Array], Array]  # the model's input, from audio at `RATE`
    fp32: Callable[[Array], Array]  # the published answer to that input
    rate: int = RATE

    def export(self, audio: Array) -> edge_gru.Model:
        source, x, fix = self.network.source, self.samples(audio), self.network.fix
        return edge_gru.export(source, data=x, before=self.before, after=self.after, fix=fix, rate=self.rate)


def speech_recipes(folder: Path) -> dict[str, Recipe]:
    networks = speech_networks(folder)

    def answer(name: str, audio: Array) -> Array:
        return networks[name].fp32(networks[name].inputs(audio))[0]

    def whole(hop: int) -> Callable[[Array], Array]:
        return lambda audio: audio[: len(audio) // hop * hop]

    def as_recorded(audio: Array, rate: int) -> Array:
        return np.asarray(np.round(resampled(audio, rate) * 32768) / 32768)

    def nsnet2(audio: Array) -> Array:
        window = np.sqrt(np.hanning(320))
        masked = np.fft.rfft(frames(audio, 320, 160) * window) * answer("nsnet2", audio)[0].clip(1e-4, 1)
        first, second = np.split(np.fft.irfft(masked) * window, 2, 1)
        return np.ravel(np.pad(first, ((0, 1), (0, 0))) + np.pad(second, ((1, 0), (0, 0))))

    def gpvad(audio: Array) -> Array:
        x = log_mels(audio, np.load(folder / "gpvad/sample.npz")["mel"])["x"]
        return np.asarray(networks["gpvad"].fp32({"x": x.astype(np.float32)})[0][0])

    def example(name: str, kind: str, weights: str, hop: int, rate: int) -> Recipe:
        module = runpy.run_path(str(_EXAMPLES / f"{name}.py"))[kind](folder / name / weights).eval()
        network = Network(module, lambda x: {"x": x[None]})
        return Recipe(
            network,
            "",
            "",
            lambda audio: whole(hop)(as_recorded(audio, rate)),
            lambda x: network.fp32(network.inputs(x))[0][0],
            rate,
        )

    return {
        "gtcrn": Recipe(
            networks["gtcrn"],
            "stft(512, hop=256, window=sqrt_hann, padding=reflect)",
            "istft",
            whole(256),
            lambda audio: gtcrn_audio(answer("gtcrn", audio)),
        ),
        "silero": Recipe(
            networks["silero"],
            "frames(576, hop=512)",
            "",
            whole(512),
            lambda audio: answer("silero", audio)[0],
        ),
        "nsnet2": Recipe(
            networks["nsnet2"],
            "stft(320, hop=160, window=sqrt_hann, periodic=false, padding=end), power, log10(floor=1e-12)",
            "clip(1e-4, 1), mask, irfft, window(sqrt_hann, periodic=false), overlap_add",
            whole(160),
            nsnet2,
        ),
        "kws_crnn": Recipe(
            networks["kws_crnn"],
            "tensorflow.mfcc(window_size=640, stride=320, dct_coefficient_count=10)",
            "",
            lambda audio: frames(audio, RATE, RATE // 10),
            lambda clips: np.concatenate([answer("kws_crnn", clip) for clip in clips]),
        ),
        "gpvad, not interpolated": Recipe(
            networks["gpvad"],
            "stft(2048, hop=441, length=882, padding=reflect), power, mel(64, 22050), log(offset=2.22e-16)",
            "",
            lambda audio: as_recorded(audio, 22_050),
            gpvad,
            22_050,
        ),
        "gpvad": example("gpvad", "Gpvad", "model.pth", 1, 22_050),
        "dtln": example("dtln", "Dtln", "", 128, RATE),
        "deepfilternet3": example("deepfilternet3", "DeepFilterNet", "", 480, 48_000),
    }
