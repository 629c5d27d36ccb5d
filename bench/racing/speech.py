"""Times the speech networks a frame at a call, beside ONNX Runtime; and an LSTM beside a GRU."""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import nn

import edge_gru
from racing.cache import Cache
from racing.clock import Call, median_seconds
from racing.peers.onnx_runtime import open_session
from racing.race import ACCURATE, UnfairRaceError, relative_error
from speech_networks import RATE, Array, Inputs, Network, hann, int8_outputs

_FRAMES = 100
_HOP = 256  # GTCRN's
_SECONDS = 6  # of audio, to export on


@dataclass(frozen=True)
class SpeechResult:
    """Times are for one frame. `peer` is the faster of ONNX Runtime's FP32 and, if accurate, its INT8."""

    name: str
    ours_us: float
    peer_us: float
    peer: str
    lead: float
    error: float


def time_speech(name: str, network: Network, audio: Array, cache: Cache, rounds: int) -> SpeechResult:
    model = edge_gru.load(cache.export(name, lambda: network.export(audio[: _SECONDS * RATE])))
    inputs = network.inputs(audio[_SECONDS * RATE : 2 * _SECONDS * RATE])
    expected = network.fp32(inputs)[0]
    error = _checked_error(name, expected, int8_outputs(model, inputs)[0])
    rows = [port.to_rows(x)[0, :_FRAMES] for port, x in zip(model.inputs, inputs.values(), strict=True)]
    assert isinstance(network.source, Path)
    files = {
        "FP32": network.source,
        "INT8": cache.peer_file(f"{name}-int8.onnx", partial(_int8, network.source)),
    }
    calls = {"ours": _streamed(model, rows)}
    for peer, file in files.items():
        if relative_error(expected, network.fp32(inputs, open_session(file))[0]) <= ACCURATE:
            calls[peer] = _frame_by_frame(network, file, model, inputs, rows)
    return _result(name, calls, rounds, error)


def time_denoiser(name: str, network: Network, audio: Array, cache: Cache, rounds: int) -> SpeechResult:
    """GTCRN from a hop of samples to a hop of samples. The peer's transforms are NumPy's, in float32."""
    assert isinstance(network.source, Path)
    export = partial(
        edge_gru.export,
        network.source,
        data=audio[: _SECONDS * RATE],
        before=f"stft({2 * _HOP}, hop={_HOP}, window=sqrt_hann)",
        after="istft",
    )
    stream, session = edge_gru.load(cache.export(name, export)).stream(), open_session(network.source)
    hops = list(audio[_SECONDS * RATE :][: _FRAMES * _HOP].astype(np.float32).reshape(-1, _HOP))
    window = np.sqrt(hann(2 * _HOP)).astype(np.float32)

    def spectra() -> Iterator[Array]:
        frame = np.zeros_like(window)
        for hop in hops:
            frame[:_HOP], frame[_HOP:] = frame[_HOP:], hop
            yield np.fft.rfft(frame * window).astype(np.complex64, copy=False).view(np.float32)

    def theirs() -> list[Array]:
        tail: Array = np.zeros(_HOP, np.float32)
        cleaned = []
        for spectrum in network.steps(session, spectra()):
            frame = np.fft.irfft(spectrum.reshape(-1).view(np.complex64)) * window
            cleaned.append(tail + frame[:_HOP])
            tail = frame[_HOP:]
        return cleaned

    def ours() -> list[Array]:
        return list(map(stream.feed, hops))

    error = _checked_error(name, np.array(theirs()[1:]), np.array(ours()[1:]))
    return _result(name, {"ours": ours, "FP32, NumPy's FFT": theirs}, rounds, error)


def _checked_error(name: str, expected: Array, found: Array) -> float:
    error = relative_error(expected, found)
    if not error <= ACCURATE:
        raise UnfairRaceError(f"{name}: edge-gru's relative error is {error:.3f}, above {ACCURATE}.")
    return error


def _result(name: str, calls: dict[str, Call], rounds: int, error: float) -> SpeechResult:
    times = {label: 1e6 * seconds / _FRAMES for label, seconds in median_seconds(calls, rounds).items()}
    ours, peer = times.pop("ours"), min(times, key=times.__getitem__)
    return SpeechResult(name, ours, times[peer], peer, times[peer] / ours, error)


def time_cells(hidden: int, cache: Cache, rounds: int) -> dict[str, float]:
    """Microseconds for a streamed step of an LSTM and of a GRU, with as many inputs as units."""

    def export(kind: Callable[..., nn.Module]) -> edge_gru.Model:
        torch.manual_seed(0)
        return edge_gru.export(kind(hidden, hidden, batch_first=True), scales="row", min_snr=30)

    rows = [np.random.default_rng(0).standard_normal((_FRAMES, hidden), np.float32)]
    calls = {
        name: _streamed(edge_gru.load(cache.export(f"{name}-{hidden}", partial(export, kind))), rows)
        for name, kind in (("LSTM", nn.LSTM), ("GRU", nn.GRU))
    }
    return {name: 1e6 * seconds / _FRAMES for name, seconds in median_seconds(calls, rounds).items()}


def _streamed(model: edge_gru.Model, rows: list[Array]) -> Call:
    frames, stream = list(zip(*rows, strict=True) if len(rows) > 1 else rows[0]), model.stream()
    return lambda: deque(map(stream.step, frames), 0)


def _frame_by_frame(
    network: Network, file: Path, model: edge_gru.Model, inputs: Inputs, rows: list[Array]
) -> Call:
    """A file with no state inputs starts anew at each frame, which costs it less than carrying them would."""
    if network.frame:
        session, frames = open_session(file), list(rows[0])
        return lambda: deque(network.steps(session, frames), 0)
    single = onnx.load(file)
    for dim in (dim for entry in single.graph.input for dim in entry.type.tensor_type.shape.dim):
        dim.dim_value = dim.dim_value or 1  # so that it can fold all work on shapes away
    session = open_session(single.SerializeToString())
    outputs = [end.name for end in session.get_outputs()]
    feeds: list[dict[str, Any]] = [
        {
            name: port.from_rows(x[None, None, step]).copy()
            for name, port, x in zip(inputs, model.inputs, rows, strict=True)
        }
        for step in range(_FRAMES)
    ]
    return lambda: deque(map(partial(session.run, outputs), feeds), 0)


def _int8(source: Path) -> bytes:
    """Products and LSTMs. Its integer convolutions are slower than FP32's."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "int8.onnx"
        quantize_dynamic(source, file, ["MatMul", "LSTM"], extra_options={"EnableSubgraph": True})
        return file.read_bytes()
