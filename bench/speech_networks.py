"""Published speech networks: their sources, the inputs that each takes from audio, and what FP32 gives."""

from __future__ import annotations

import wave
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import edge_gru
from racing.peers.onnx_runtime import open_session

Array = NDArray[Any]
Inputs = dict[str, Array]
RATE = 16_000


class ResetBeforeGru(nn.Module):
    """TensorFlow's GRUCell over (batch, time, inputs)."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.gates = nn.Linear(inputs + hidden, 2 * hidden)
        self.candidate = nn.Linear(inputs + hidden, hidden)

    def forward(self, x: Tensor) -> Tensor:
        state, states = x.new_zeros(len(x), self.candidate.out_features), []
        for step in x.unbind(1):
            reset, update = self.gates(torch.cat([step, state], 1)).sigmoid().chunk(2, 1)
            fresh = self.candidate(torch.cat([step, reset * state], 1)).tanh()
            states.append(state := update * state + (1 - update) * fresh)
        return torch.stack(states, 1)


class KeywordCrnn(nn.Module):
    """Arm's small CRNN: the chances of 12 words, from (batch, time, 10) cepstra."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 48, (10, 4), 2)
        self.grus = nn.Sequential(ResetBeforeGru(192, 60), ResetBeforeGru(60, 60))
        self.head = nn.Sequential(nn.Linear(60, 84), nn.ReLU(), nn.Linear(84, 12), nn.Softmax(-1))

    def forward(self, x: Tensor) -> Any:
        steps = self.conv(x.unsqueeze(1)).relu().permute(0, 2, 3, 1).flatten(2)
        return self.head(self.grus(steps)[:, -1])


class _NormedConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.block = nn.Sequential(nn.BatchNorm2d(inputs), convolution, nn.LeakyReLU(0.1))

    def forward(self, x: Tensor) -> Any:
        return self.block(x)


class Gpvad(nn.Module):
    """The chances of no speech and of speech for every four frames of (batch, time, 64) log-mels."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [_NormedConvolution(1, 32), nn.LPPool2d(4, (2, 4))]
        for inputs, steps in ((32, 2), (128, 1)):
            layers += [
                _NormedConvolution(inputs, 128),
                _NormedConvolution(128, 128),
                nn.LPPool2d(4, (steps, 4)),
            ]
        self.features = nn.Sequential(*layers)
        self.gru = nn.GRU(128, 128, batch_first=True, bidirectional=True)
        self.outputlayer = nn.Linear(256, 2)

    def forward(self, x: Tensor) -> Any:
        states, _ = self.gru(self.features(x.unsqueeze(1)).transpose(1, 2).flatten(2))
        return self.outputlayer(states).sigmoid().clamp(1e-7, 1)


def load_keyword_crnn(folder: Path) -> nn.Module:
    module, saved = KeywordCrnn(), np.load(folder / "weights_extracted.npz")
    cells = [f"rnn.multi_rnn_cell.cell_{level}.gru_cell" for level in (0, 1)]
    names = [
        f"{cell}.{part}.{kind}"
        for cell in cells
        for part in ("gates", "candidate")
        for kind in ("kernel", "bias")
    ]
    arrays = [saved[name].T for name in ("Variable", *names, "fcw", "Variable_1", "Variable_2", "Variable_3")]
    tensors = map(torch.tensor, [saved["W"].transpose(3, 2, 0, 1), *arrays])
    module.load_state_dict(dict(zip(module.state_dict(), tensors, strict=True)))
    return module.eval()


def load_gpvad(folder: Path) -> nn.Module:
    module = Gpvad()
    module.load_state_dict(torch.load(folder / "model.pth", "cpu", weights_only=True))
    return module.eval()


def read_audio(path: Path) -> Array:
    with wave.open(str(path)) as file:
        return np.asarray(np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768)


def resampled(audio: Array, rate: int) -> Array:
    whole = np.pad(audio, (0, -len(audio) % RATE))
    stretched = np.fft.irfft(np.fft.rfft(whole), len(whole) * rate // RATE) * rate / RATE
    return np.asarray(stretched[: len(audio) * rate // RATE])


def frames(audio: Array, size: int, hop: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(audio, size, -1)[..., ::hop, :]


def hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1]


def gtcrn_spectrum(audio: Array) -> Array:
    spectrum = np.fft.rfft(frames(np.pad(audio, 256, "reflect"), 512, 256) * np.sqrt(hann(512)))
    return np.stack([spectrum.real, spectrum.imag], -1)[None]


def gtcrn_audio(spectrum: Array) -> Array:
    halves = (np.fft.irfft(spectrum[0] @ [1, 1j]) * np.sqrt(hann(512))).reshape(-1, 2, 256)
    return np.ravel(halves[:-1, 1] + halves[1:, 0])


@dataclass(frozen=True)
class Network:
    source: Path | nn.Module
    features: Callable[[Array], Inputs]  # from audio at `RATE`
    frame: tuple[int, ...] = ()  # the shape of its first input, for a file that computes one step
    fix: Mapping[str, int] = field(default_factory=dict)

    def inputs(self, audio: Array) -> Inputs:
        return {name: np.ascontiguousarray(x, np.float32) for name, x in self.features(audio).items()}

    def export(self, audio: Array) -> edge_gru.Model:
        inputs = self.inputs(audio)
        return edge_gru.export(self.source, data=inputs, fix=self.fix)

    def fp32(self, inputs: Inputs, session: Any = None) -> list[Array]:
        """`session` runs in place of the source file."""
        if isinstance(self.source, nn.Module):
            with torch.no_grad():
                return [self.source(torch.from_numpy(inputs["x"])).numpy()]
        if self.frame:
            steps = np.stack(list(self.steps(session or self._session, inputs["x"][0])))
            return [steps.reshape(1, len(steps), *(steps[0].squeeze().shape or [1]))]
        return list((session or self._session).run(None, inputs))

    def steps(self, session: Any, x: Iterable[Array]) -> Iterator[Array]:
        """The first output for each frame. The others are the next states."""
        first, *states = (end for end in session.get_inputs() if end.name not in self.fix)
        feed = {
            end.name: np.zeros([n if isinstance(n, int) else 1 for n in end.shape], np.float32)
            for end in states
        }
        names, outputs = list(feed), [end.name for end in session.get_outputs()]
        feed |= {name: np.array(value) for name, value in self.fix.items()}
        for frame in x:
            feed[first.name] = frame.reshape(self.frame)
            result, *after = session.run(outputs, feed)
            feed.update(zip(names, after))  # noqa: B905 (strict is slower)
            yield result

    @cached_property
    def _session(self) -> Any:
        assert isinstance(self.source, Path)
        return open_session(self.source)


def int8_outputs(model: edge_gru.Model, inputs: Inputs) -> list[Array]:
    first, *others = inputs.values()
    found = model.run((first, *others) if others else first)
    return list(found) if isinstance(found, tuple) else [found]


def speech_networks(folder: Path) -> dict[str, Network]:
    """`folder` holds one for each network."""

    def stored(network: str, name: str) -> Any:
        return np.load(folder / network / "sample.npz")[name]

    def dtln_spectrum(audio: Array) -> Array:
        return np.fft.rfft(frames(np.pad(audio, (384, 0)), 512, 128))[None]

    def dtln_masked(audio: Array) -> Inputs:
        return {"x": np.fft.irfft(dtln_spectrum(audio) * dtln.fp32(dtln.inputs(audio))[0])}

    def decoder(file: str, *names: str) -> Network:
        def encoded(audio: Array) -> Inputs:
            outputs = ("e0", "e1", "e2", "e3", "emb", "c0", "lsnr")
            results = dict(zip(outputs, encoder.fp32(encoder.inputs(audio)), strict=True))
            return {name: results[name] for name in names}

        return Network(folder / "deepfilternet3" / file, encoded)

    dtln = Network(
        folder / "dtln/model_1.onnx", lambda audio: {"x": np.abs(dtln_spectrum(audio))}, (1, 1, 257)
    )
    encoder = Network(
        folder / "deepfilternet3/enc.onnx",
        lambda audio: _deepfilternet(audio, stored("deepfilternet3", "erb_widths")),
    )
    return {
        "gtcrn": Network(
            folder / "gtcrn/gtcrn_simple.onnx", lambda audio: {"x": gtcrn_spectrum(audio)}, (1, 257, 1, 2)
        ),
        "silero": Network(folder / "silero/silero_vad.onnx", _silero, (1, 576), {"sr": RATE}),
        "dtln 1": dtln,
        "dtln 2": Network(folder / "dtln/model_2.onnx", dtln_masked, (1, 1, 512)),
        "nsnet2": Network(folder / "nsnet2/nsnet2-20ms-baseline.onnx", _nsnet2),
        "deepfilternet3 enc": encoder,
        "deepfilternet3 erb_dec": decoder("erb_dec.onnx", "emb", "e3", "e2", "e1", "e0"),
        "deepfilternet3 df_dec": decoder("df_dec.onnx", "emb", "c0"),
        "kws_crnn": Network(
            load_keyword_crnn(folder / "kws_crnn"), lambda audio: _cepstra(audio, stored("kws_crnn", "mel"))
        ),
        "gpvad": Network(
            load_gpvad(folder / "gpvad"),
            lambda audio: log_mels(resampled(audio, 22_050), stored("gpvad", "mel")),
        ),
    }


def _silero(audio: Array) -> Inputs:
    return {"x": frames(np.pad(audio, (64, -len(audio) % 512)), 576, 512)[None]}


def _nsnet2(audio: Array) -> Inputs:
    power = np.abs(np.fft.rfft(frames(audio, 320, 160) * np.sqrt(np.hanning(320)))) ** 2
    return {"input": np.log10(np.maximum(power, 1e-12))[None]}


def _cepstra(audio: Array, mel: Array) -> Inputs:
    """Of a second that starts every tenth of one."""
    bands = np.abs(np.fft.rfft(frames(frames(audio, RATE, RATE // 10), 640, 320) * hann(640), 1024)) @ mel
    cosines = np.cos(np.pi * np.outer(np.arange(40) + 0.5, np.arange(10)) / 40)
    return {"x": np.log(np.maximum(bands, 1e-12)) @ cosines * np.sqrt(2 / 40)}


def log_mels(audio: Array, mel: Array) -> Inputs:
    cut = frames(np.pad(audio, 1024, "reflect"), 2048, 441)
    return {"x": np.log(np.abs(np.fft.rfft(cut * np.pad(hann(882), 583))) ** 2 @ mel.T + 2.22e-16)[None]}


def _deepfilternet(audio: Array, widths: Array) -> Inputs:
    def running_mean(values: Array, mean: Array) -> Array:
        return np.stack([mean := 0.99 * mean + 0.01 * row for row in values])

    window = np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(960) + 0.5) / 960) ** 2)
    spectrum = np.fft.rfft(frames(np.pad(resampled(audio, 48_000), (480, 0)), 960, 480) * window) / 960
    levels = 10 * np.log10(
        np.add.reduceat(np.abs(spectrum) ** 2, np.cumsum(widths) - widths, 1) / widths + 1e-10
    )
    low = spectrum[:, :96] / np.sqrt(running_mean(np.abs(spectrum[:, :96]), np.linspace(1e-3, 1e-4, 96)))
    return {
        "feat_erb": (levels - running_mean(levels, np.linspace(-60, -90, 32)))[None, None, 2:] / 40,
        "feat_spec": np.stack([low.real, low.imag])[None, :, 2:],
    }
