"""Players and spectrograms of a model's audio, as data that a page can hold."""

from __future__ import annotations

import base64
import io
from typing import NamedTuple

import numpy as np
import soundfile
from matplotlib.image import imsave
from numpy.typing import NDArray

from edge_gru.accuracy.sounds import Sound

RANGE_DB = 80
_FRAME, _COLUMNS = 512, 400


class Track(NamedTuple):
    name: str
    audio: str
    picture: str


def tracks(sound: Sound) -> list[Track]:
    """With one gain and one scale of colours for all, and the error last."""
    waves = {**sound.tracks, "INT8 minus FP32": sound.tracks["INT8"] - sound.tracks["FP32"]}
    loudest = max(1, *(float(np.abs(wave).max()) for wave in waves.values()))
    levels = {name: _spectrogram(wave.mean(1)) for name, wave in waves.items()}
    top = max(float(level.max()) for level in levels.values())
    found = []
    for name, wave in waves.items():
        audio, picture = io.BytesIO(), io.BytesIO()
        soundfile.write(audio, wave / loudest, sound.rate, format="WAV", subtype="PCM_16")
        imsave(picture, levels[name], top - RANGE_DB, top, "magma", "jpeg", "lower")
        found.append(Track(name, _address("audio/wav", audio), _address("image/jpeg", picture)))
    return found


def _spectrogram(wave: NDArray[np.float32]) -> NDArray[np.float64]:
    """In decibels, as (bins, columns)."""
    starts = np.linspace(0, len(wave), _COLUMNS).astype(int)
    frames = np.pad(wave, _FRAME // 2)[starts[:, None] + np.arange(_FRAME)] * np.hanning(_FRAME)
    return np.asarray(20 * np.log10(np.abs(np.fft.rfft(frames)) + 1e-12).T)


def _address(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getbuffer()).decode()}"
